//! These tests cover the kinds of file that every importer takes, and `devplugd import generic`.

mod files;
mod generic;
mod nvidia;
mod nvidia_maps;
mod rdma;
mod sriov;

use devplug_testkit::{Outcome, put};

use crate::*;

/// Imports `text`. The first of the `words` is the plugin, and the others are flags.
fn import(words: &str, text: &str) -> Outcome {
    let rig = rig();
    put(&rig.path("theirs"), text);
    let path = rig.path("theirs").display().to_string();
    rig.run(&Vec::from_iter(["import"].into_iter().chain(words.split(' ')).chain([&*path])))
}

/// Returns the TOML on one line, without the lines that every entry has. The import must succeed,
/// with a warning that has each of `warnings`, or with none if there are none.
#[track_caller]
fn converted(words: &str, text: &str, warnings: &[&str]) -> String {
    let outcome = import(words, text);
    assert!(
        outcome.status == 0
            && outcome.stderr.is_empty() == warnings.is_empty()
            && warnings.iter().all(|warning| outcome.stderr.contains(warning)),
        "{warnings:?}\n{text}\n{}",
        outcome.stderr
    );
    let lines = outcome.stdout.lines().map(str::trim);
    let lines = lines.filter(|line| !line.starts_with(['[', 'b']) && !line.is_empty());
    Vec::from_iter(lines).join("; ").replace('"', "'")
}

#[track_caller]
fn refused(words: &str, text: &str, messages: &[&str]) {
    let Outcome { status, stdout, stderr } = import(words, text);
    assert!(
        status == 2 && stdout.is_empty() && messages.iter().all(|one| stderr.contains(one)),
        "{messages:?}\n{text:.2000}\n{stdout}{stderr}"
    );
}

fn indent(text: &str, spaces: usize) -> String {
    text.lines().map(|line| format!("{:spaces$}{line}\n", "")).collect()
}

fn config_map(name: &str, key: &str, text: &str) -> String {
    let head = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n");
    format!("{head}data:\n  {key}: |\n{}", indent(text, 4))
}

/// Returns a DaemonSet with one container, which mounts the ConfigMap `settings`.
fn daemon_set(name: &str, container: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {{name: {name}}}\nspec:\n  template:\n    \
         spec:\n      volumes: [{{name: a, configMap: {{name: settings}}}}]\n      \
         containers:\n      - name: main\n{}",
        indent(container, 8)
    )
}
