//! These tests check the manual's examples and links.

use std::fs;
use std::path::{Path, PathBuf};

use crate::*;

/// Pages are looked for in the root and under these directories, which leaves out build output.
const SOURCE_DIRECTORIES: [&str; 6] =
    ["backends", "crates", "deploy", "docs", "tests", "udev-rules"];

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn page(name: &str) -> String {
    fs::read_to_string(checkout().join(name)).unwrap()
}

/// Returns the paths of the Markdown files in the checkout, relative to its root.
fn pages() -> Vec<String> {
    fn pages_in(directory: &Path, pages: &mut Vec<String>) {
        for entry in fs::read_dir(checkout().join(directory)).unwrap().map(Result::unwrap) {
            let path = directory.join(entry.file_name());
            if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(path.display().to_string());
            } else if entry.file_type().unwrap().is_dir()
                && SOURCE_DIRECTORIES.iter().any(|source| path.starts_with(source))
            {
                pages_in(&path, pages);
            }
        }
    }
    let mut pages = Vec::new();
    pages_in(Path::new(""), &mut pages);
    pages
}

/// Returns the first config on a page that has `part`, with settings for frequent scans.
#[track_caller]
pub fn example(name: &str, part: &str) -> String {
    let text = page(&format!("docs/{name}.md"));
    let mut blocks = text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.find(|block| block.contains(part)).unwrap().replacen('\n', &format!("\n{QUICK}\n"), 1)
}

/// Returns the configs in the manual, which are the `toml` blocks of all its pages.
pub fn examples() -> Vec<String> {
    let of_page = |name: &str| {
        let text = page(name);
        let blocks = text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        Vec::from_iter(blocks.map(str::to_owned))
    };
    for name in ["configuration", "dra", "metrics", "nvidia", "sriov", "udev"] {
        assert!(!of_page(&format!("docs/{name}.md")).is_empty(), "{name} has no example");
    }
    assert!(!of_page("README.md").is_empty(), "the README has no example");
    pages().iter().flat_map(|name| of_page(name)).collect()
}

fn in_yaml(name: &str) -> String {
    let text = page(name);
    let lines = text.split_once("\nconfig: |\n").unwrap().1.lines();
    Vec::from_iter(lines.take_while(|line| line.is_empty() || line.starts_with(' '))).join("\n")
}

/// Returns the configs that are shipped in `deploy/`.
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
    // The chart's default config passes, with a warning that it offers nothing.
    assert_eq!(rig.config(&in_yaml("deploy/chart/values.yaml")).run(&["check"]).status, 0);
}

#[test]
fn the_tutorial_shows_the_example_as_it_is() {
    let example = format!("```rust\n{}```", page("backends/example/src/lib.rs"));
    assert!(page("docs/writing-a-backend.md").contains(&example));
}

/// Returns the lines of a page that are outside its code blocks.
fn prose(text: &str) -> impl Iterator<Item = &str> {
    let mut is_code = false;
    text.lines().filter(move |line| {
        is_code ^= line.trim_start().starts_with("```");
        !is_code
    })
}

/// Returns the targets of a page's inline links, except for those that leave the checkout.
fn relative_links(text: &str) -> Vec<&str> {
    let targets = prose(text).flat_map(|line| line.split("](").skip(1));
    let targets = targets.map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.contains("://")).collect()
}

/// Returns the anchors that GitHub gives to a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    prose(text).filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for name in pages() {
        let source = checkout().join(&name);
        for link in relative_links(&page(&name)) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { source.clone() } else { source.with_file_name(path) };
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|one| one == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = page("README.md");
    let rows = readme.split_once("\n## Documentation\n").unwrap().1.lines();
    let listed = Vec::from_iter(rows.filter(|row| row.starts_with('|')).flat_map(relative_links));
    let mut missing = pages();
    assert!(missing.iter().any(|name| name == "docs/quick-start.md"), "{missing:?}");
    missing.retain(|name| name != "README.md" && !listed.contains(&name.as_str()));
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn every_command_and_flag_is_documented() {
    let (manual, rig) = (page("docs/commands.md"), rig());
    let overview = rig.run(&["--help"]).stdout;
    let lines =
        overview.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let mut help = String::new();
    let commands = lines.filter(|line| !line.ends_with(':'));
    for command in commands.filter_map(|line| line.split_whitespace().next()) {
        assert!(manual.contains(&format!("`devplugd {command}")), "{command}");
        help += &rig.run(&[command, "--help"]).stdout;
    }
    help.extend(["sriov", "nvidia"].map(|what| rig.run(&["import", what, "--help"]).stdout));
    let flags = help.split(|c: char| !c.is_alphanumeric() && c != '-');
    for flag in flags.filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(manual.contains(&format!("`{flag}")), "{flag}");
    }
}
