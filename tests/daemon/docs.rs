//! Keeps the manual true.

use std::fs;
use std::path::Path;

use devplug_sdk::Backend;

use crate::*;

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)).unwrap()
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
fn every_attribute_option_and_flag_is_documented() {
    for (name, description) in [
        ("docs/nvidia.md", devplug_nvidia::Nvidia::describe()),
        ("docs/sriov.md", devplug_sriov::Sriov::describe()),
        ("docs/udev.md", devplug_udev::Udev::describe()),
    ] {
        for field in
            [description.attributes, description.options, description.resource_options].concat()
        {
            assert!(
                page(name).contains(&format!("`{}`", field.name)),
                "{name} lacks {}",
                field.name
            );
        }
    }
    let help = rig().run(&["run", "--help"]).stdout;
    for flag in help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(page("docs/commands.md").contains(&format!("`{flag}`")), "{flag}");
    }
}
