//! Keeps the manual true.

use std::fs;
use std::path::{Path, PathBuf};

use devplug_sdk::Backend;

use crate::*;

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn page(name: &str) -> String {
    fs::read_to_string(checkout().join(name)).unwrap()
}

#[test]
fn every_example_config_is_valid() {
    let rig = rig();
    for name in
        ["README.md", "docs/configuration.md", "docs/nvidia.md", "docs/sriov.md", "docs/udev.md"]
    {
        let text = page(name);
        let examples: Vec<&str> = text.split("```toml\n").skip(1).collect();
        assert!(!examples.is_empty(), "{name}");
        for example in examples {
            let outcome = rig.config(example.split("```").next().unwrap()).run(&["check"]);
            assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""), "{name}");
        }
    }
}

#[test]
fn every_config_that_is_shipped_is_valid() {
    let in_yaml = |name: &str| {
        let text = page(name);
        let lines = text.split_once("\nconfig: |\n").unwrap().1.lines();
        Vec::from_iter(lines.take_while(|line| line.is_empty() || line.starts_with(' '))).join("\n")
    };
    let samples = fs::read_dir(checkout().join("deploy/samples")).unwrap();
    let mut configs: Vec<String> =
        samples.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    configs.push(in_yaml("deploy/chart/presets/gpu-operator.yaml"));
    let rig = rig();
    for config in configs {
        let outcome = rig.config(&config).run(&["check"]);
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
fn every_attribute_option_and_flag_is_documented() {
    for (name, description) in [
        ("docs/nvidia.md", devplug_nvidia::Nvidia::describe()),
        ("docs/sriov.md", devplug_sriov::Sriov::describe()),
        ("docs/udev.md", devplug_udev::Udev::describe()),
    ] {
        let fields = [description.attributes, description.options, description.resource_options];
        let words = fields
            .concat()
            .into_iter()
            .flat_map(|field| field.choices.into_iter().chain([field.name]));
        for word in words.chain(description.checks.into_iter().map(|check| check.name)) {
            assert!(page(name).contains(&format!("`{word}`")), "{name} lacks {word}");
        }
    }
    let commands = [
        &["run", "--help"][..],
        &["sriovdp", "--help"],
        &["verify", "--help"],
        &["probe", "--help"],
        &["copy-libraries", "--help"],
        &["import", "sriov", "--help"],
        &["import", "nvidia", "--help"],
    ];
    let help = commands.map(|args| rig().run(args).stdout).concat();
    let flags = help.split(|c: char| c.is_whitespace() || c == '[');
    for flag in flags.filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(page("docs/commands.md").contains(&format!("`{flag}`")), "{flag}");
    }
}
