//! Keeps the manual true.

use std::fs;
use std::path::{Path, PathBuf};

use crate::*;

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn page(name: &str) -> String {
    fs::read_to_string(checkout().join(name)).unwrap()
}

/// The configs in the manual.
pub fn examples() -> Vec<String> {
    let of_page = |name: &str| {
        let text = page(&format!("{name}.md"));
        let blocks = text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        Some(Vec::from_iter(blocks.map(str::to_owned))).filter(|all| !all.is_empty()).unwrap()
    };
    [
        "README",
        "docs/configuration",
        "docs/dra",
        "docs/metrics",
        "docs/nvidia",
        "docs/sriov",
        "docs/udev",
    ]
    .map(of_page)
    .concat()
}

fn in_yaml(name: &str) -> String {
    let text = page(name);
    let lines = text.split_once("\nconfig: |\n").unwrap().1.lines();
    Vec::from_iter(lines.take_while(|line| line.is_empty() || line.starts_with(' '))).join("\n")
}

/// The configs that are shipped.
pub fn samples() -> Vec<String> {
    let files = fs::read_dir(checkout().join("deploy/samples")).unwrap();
    let files = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    files.chain([in_yaml("deploy/chart/presets/gpu-operator.yaml")]).collect()
}

#[test]
fn every_example_and_sample_is_valid() {
    let rig = rig();
    for config in examples().iter().chain(&samples()) {
        let outcome = rig.config(config).run(&["check"]);
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""), "{config}");
    }
    // It warns that it offers nothing.
    assert_eq!(rig.config(&in_yaml("deploy/chart/values.yaml")).run(&["check"]).status, 0);
}

#[test]
fn the_tutorial_shows_the_example_as_it_is() {
    let example = format!("```rust\n{}```", page("backends/example/src/lib.rs"));
    assert!(page("docs/writing-a-backend.md").contains(&example));
}

#[test]
fn every_command_and_flag_is_documented() {
    let (manual, rig) = (page("docs/commands.md"), rig());
    let overview = rig.run(&["--help"]).stdout;
    let lines =
        overview.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let mut help = String::new();
    for command in
        lines.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help")
    {
        assert!(manual.contains(&format!("`devplugd {command}")), "{command}");
        help += &rig.run(&[command, "--help"]).stdout;
    }
    help.extend(["sriov", "nvidia"].map(|what| rig.run(&["import", what, "--help"]).stdout));
    let flags = help.split(|c: char| !c.is_alphanumeric() && c != '-');
    for flag in flags.filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(manual.contains(&format!("`{flag}")), "{flag}");
    }
}
