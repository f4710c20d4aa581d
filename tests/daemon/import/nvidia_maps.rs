//! These tests cover a map of NVIDIA's configs, among which a node's label chooses.

use super::files::{flux, releases};
use super::*;

const LABEL: &str = "nvidia.com/device-plugin.config";
const TYPICAL: &str = r#"# A node's label nvidia.com/device-plugin.config chooses its entries.
# A node that no entry selects offers no GPUs.

# This needs access to the API server, and also writes GPU Feature Discovery's labels.
[cluster]

[backend.nvidia]

# The config "default", also for an empty label.
[[resource]]
name = "nvidia.com/gpu"
backend = "nvidia"
node_selector = "nvidia.com/device-plugin.config in (default,)"
match = { kind = "gpu" }

# The config "default", for nodes without the label.
[[resource]]
name = "nvidia.com/gpu"
backend = "nvidia"
node_selector = "!nvidia.com/device-plugin.config"
match = { kind = "gpu" }

# The config "shared".
[[resource]]
name = "nvidia.com/gpu"
backend = "nvidia"
node_selector = "nvidia.com/device-plugin.config=shared"
match = { kind = "gpu" }
replicas = 4
"#;

fn shared(replicas: u32) -> String {
    format!("sharing: {{timeSlicing: {{resources: [{{name: gpu, replicas: {replicas}}}]}}}}")
}

/// Returns a map in YAML, with each config as text.
fn map(configs: &[(&str, &str)]) -> String {
    configs.iter().map(|(key, text)| format!("{key}: |\n{}", indent(text, 2))).collect()
}

/// Returns a map in which each config has its own number of replicas, from 2 on.
fn numbered(keys: &[&str]) -> String {
    keys.iter().zip(2..).map(|(key, replicas)| map(&[(key, &shared(replicas))])).collect()
}

fn chart(settings: &str, map: &str) -> String {
    format!("config:\n  {settings}\n  map:\n{}", indent(map, 4))
}

fn bare(map: &str) -> String {
    format!("kind: ConfigMap\nmetadata: {{name: settings}}\ndata:\n{}", indent(map, 2))
}

fn with_sidecar(sidecar: &str, map: &str) -> String {
    let plugin = "image: nvcr.io/nvidia/k8s-device-plugin\nenv: [{name: CONFIG_FILE, value: /c/a}]";
    format!("{}      - {{{sidecar}}}\n---\n{}", daemon_set("d", plugin), bare(map))
}

/// Returns each entry's selector, with `L` for the label, and its replicas. The import must tell
/// of `[cluster]`, and have one more warning for each of `warnings`.
#[track_caller]
fn selectors(words: &str, text: &str, warnings: &[&str]) -> String {
    let Outcome { status, stdout, stderr } = import(words, text);
    let cluster = "needs access to the API server and also writes GPU Feature Discovery's labels";
    assert!(
        status == 0
            && warnings.iter().chain([&cluster]).all(|warning| stderr.contains(warning))
            && stderr.matches("warning: ").count() == warnings.len() + 1,
        "{warnings:?}\n{text}\n{stderr}"
    );
    let config: toml::Table = stdout.parse().unwrap();
    let entries = config["resource"].as_array().unwrap().iter().map(|entry| {
        let selector = entry["node_selector"].as_str().unwrap().replace(LABEL, "L");
        format!("{selector}: {}", entry.get("replicas").map_or(1, |n| n.as_integer().unwrap()))
    });
    Vec::from_iter(entries).join("; ")
}

#[test]
fn every_form_of_a_typical_map_gives_the_same_config() {
    let map = map(&[("default", "version: v1"), ("shared", &shared(4))]);
    let sidecar = "command: [config-manager], env: [{name: DEFAULT_CONFIG, value: null}, \
                   {name: FALLBACK_STRATEGIES, value: 'named,single'}]";
    let mut forms = releases("nvidia-device-plugin", &chart("", &map));
    forms.extend([
        bare(&map),
        format!("{}---\n{}", bare(&map), bare(&map)),
        format!("config: {{name: settings}}\n---\n{}", bare(&map)),
        with_sidecar(sidecar, &map),
    ]);
    for text in forms {
        let outcome = import("nvidia", &text);
        assert_eq!(outcome.stdout, TYPICAL, "{text}\n{}", outcome.stderr);
    }
    let manual = std::fs::read_to_string(crate::docs::checkout().join("docs/migrating.md"));
    assert!(manual.unwrap().contains(TYPICAL));
}

#[test]
fn the_operators_settings_override_each_config_and_its_fallback_is_empty() {
    let mps =
        "flags: {migStrategy: mixed}\nsharing: {mps: {resources: [{name: gpu, replicas: 2}]}}";
    let map = map(&[("a100", &shared(8)), ("default", mps), ("h100", &shared(8))]);
    let settings = "driver: {enabled: true}\ncdi: {enabled: true}\ndevicePlugin:\n  \
                    mps: {root: /var/mps}\n  config:\n    name: settings\n";
    let entry = |comment: &str, selector: &str, sharing: &str| {
        format!(
            "\n# {comment}.\n[[resource]]\nname = \"nvidia.com/gpu\"\nbackend = \"nvidia\"\n\
             node_selector = \"{}\"\n{sharing}cdi = true\ncdi_annotation = true\n",
            selector.replace('L', LABEL)
        )
    };
    let expected = [
        TYPICAL.split_inclusive("[backend.nvidia]\n").next().unwrap(),
        "driver_root = \"/run/nvidia/driver\"\nmps_root = \"/var/mps\"\n",
        &entry("The configs \"a100\", \"h100\"", "L in (a100,h100)", "replicas = 8\n"),
        &entry("The config \"default\"", "L=default", "replicas = 2\nmax_request = 1\n"),
        "options = { mps = true }\n",
        &entry("The plugin's defaults, for nodes with an empty label", "L=", ""),
        &entry("The plugin's defaults, for nodes without the label", "!L", ""),
    ];
    let mut forms = releases("gpu-operator", &format!("{settings}    data:\n{}", indent(&map, 6)));
    forms.push(format!("kind: ClusterPolicy\nspec:\n{}---\n{}", indent(settings, 2), bare(&map)));
    for text in forms {
        let outcome = import("nvidia", &text);
        assert_eq!(outcome.stdout, expected.concat(), "{text}\n{}", outcome.stderr);
    }
}

#[test]
fn a_node_without_the_label_gets_the_default_or_else_the_first_fallback() {
    let (named, unnamed) = (numbered(&["a", "default"]), numbered(&["a", "b"]));
    let (first, second) =
        ("L in (a,): 2; !L: 2; L=default: 3", "L=a: 2; L in (default,): 3; !L: 3");
    let empty = "L=a: 2; L=default: 3; L=: 1; !L: 1";
    let of_sidecar = |rest: &str| with_sidecar(&format!("name: config-manager, {rest}"), &named);
    for (words, text, expected) in [
        ("nvidia", chart("", &named), second),
        ("nvidia", chart("default: a", &named), first),
        ("nvidia", chart("fallbackStrategies: [single, empty, named]", &named), empty),
        ("nvidia --env=DEFAULT_CONFIG=", chart("default: a", &named), second),
        ("nvidia --env=DEFAULT_CONFIG=a", bare(&named), first),
        ("nvidia --env=FALLBACK_STRATEGIES=empty", bare(&named), empty),
        ("nvidia", of_sidecar("env: [{name: DEFAULT_CONFIG, value: a}]"), first),
        (
            "nvidia",
            of_sidecar("args: [--fallback-strategies=named, --fallback-strategies=empty]"),
            second,
        ),
        (
            "nvidia",
            of_sidecar("args: [--default-config=a, --node-label=x.io/y]"),
            &first.replace('L', "x.io/y"),
        ),
    ] {
        assert_eq!(selectors(words, &text, &[]), expected, "{text}");
    }
    assert_eq!(selectors("nvidia", &chart("", &unnamed), &["get no GPUs"]), "L=a: 2; L=b: 3");
    assert_eq!(selectors("nvidia", &bare(&named), &["get the config \"default\""]), second);
    assert_eq!(
        selectors("nvidia", &bare(&unnamed), &["get the plugin's defaults"]),
        "L=a: 2; L=b: 3; L=: 1; !L: 1"
    );

    refused("nvidia", &chart("default: defalt", &named), &["theirs:2:12", "mean `default`"]);
    refused("nvidia", &chart("fallbackStrategies: [emty]", &named), &["theirs:2", "mean `empty`"]);
    refused("nvidia --env=NODE_LABEL=a,b", &bare(&named), &["this name; it is in NODE_LABEL"]);
    let elsewhere = of_sidecar("env: [{name: DEFAULT_CONFIG, valueFrom: {secretKeyRef: {}}}]");
    refused("nvidia", &elsewhere, &["--env DEFAULT_CONFIG=VALUE"]);
}

#[test]
fn every_key_of_the_map_counts_or_is_named() {
    let long = "x".repeat(64);
    let keys = chart("default: _base", &numbered(&["_base", "a.yaml", "b-", &long]));
    assert_eq!(
        selectors("nvidia", &keys, &["the value \"b-\"", &format!("the value \"{long}\"")]),
        "L=: 2; !L: 2; L=a.yaml: 3"
    );
    refused("nvidia", &bare(&numbered(&["_a", "_b"])), &["choose one with `--key`"]);

    let others = map(&[
        ("blank", "# Nothing is set."),
        ("typo", "version: v1\nsharng: {}"),
        ("README", "Ask before you change these."),
    ]);
    assert_eq!(
        selectors(
            "nvidia --env=DEFAULT_CONFIG=a",
            &bare(&(numbered(&["a"]) + &others)),
            &["did you mean `sharing`", "\"README\" is no config"]
        ),
        "L in (a,): 2; !L: 2; L in (blank,typo): 1"
    );
}

#[test]
fn each_mistake_is_named_once_with_its_key_and_line() {
    let broken =
        map(&[("b", "version: v1\nflags: {migStrategy: mixd}"), ("c", "version: v1\nflags: [")]);
    let broken = numbered(&["a"]) + &broken;
    for text in [bare(&broken), chart("", &broken)] {
        refused("nvidia", &text, &["theirs [b]:2:22", "theirs [c]", "in the config \"c\""]);
        assert_eq!(import("nvidia --key a", &text).status, 0);
    }
    let trees = chart("", "a: {version: v1}\nb: {version: v2}");
    refused("nvidia", &trees, &["theirs:5:18", "in the config \"b\""]);

    let values = chart("default: a", &numbered(&["a", "b"]));
    let stderr = import("nvidia", &format!("migStrategy: mixd\n{values}")).stderr;
    assert_eq!((stderr.matches("error: ").count(), stderr.contains("theirs:1:14")), (1, true));
    selectors("nvidia --env=MIG_STRATEGIE=none", &values, &["did you mean `MIG_STRATEGY`"]);
}

#[test]
fn configs_must_agree_on_the_backends_settings() {
    let rooted =
        |root: &str, replicas| format!("{}\nflags: {{nvidiaDriverRoot: {root}}}", shared(replicas));
    let values = chart("default: a", &map(&[("a", &shared(2)), ("b", &rooted("/opt", 3))]));
    let message = "is not set in the config \"a\" and \"/opt\" in the config \"b\"";
    refused("nvidia", &values, &[message, "theirs [b]:2:27", "--env NVIDIA_DRIVER_ROOT=VALUE"]);
    selectors("nvidia --env=NVIDIA_DRIVER_ROOT=/", &values, &[]);
    selectors("nvidia", &values.replace("/opt", "/"), &[]);

    let both = map(&[("a", &rooted("/opt", 2)), ("b", &rooted("/opt", 3))]);
    let values = chart("fallbackStrategies: [empty]", &both);
    selectors("nvidia", &values, &["all nodes share that table"]);
    assert!(import("nvidia", &values).stdout.contains("nvidia]\ndriver_root = \"/opt\"\n\n"));

    let mps = both.replace("nvidiaDriverRoot", "mpsRoot").replacen("/opt", "/var", 1);
    selectors("nvidia", &chart("default: a", &mps.replacen("timeSlicing", "mps", 1)), &[]);
    refused("nvidia", &chart("default: a", &mps.replace("timeSlicing", "mps")), &["`mpsRoot` is"]);
}

#[test]
fn a_map_that_needs_no_label_gives_a_config_without_cluster() {
    let plain = "name = 'nvidia.com/gpu'; match = { kind = 'gpu' }; replicas = 2";
    let same = map(&[("a", &shared(2)), ("b", &shared(2))]);
    for text in [bare(&same), chart("default: a", &same)] {
        assert_eq!(converted("nvidia", &text, &["the same effect"]), plain);
    }
    let with_empty = chart("fallbackStrategies: [empty]", &same);
    assert_eq!(selectors("nvidia", &with_empty, &[]), "L in (a,b): 2; L=: 1; !L: 1");
    let with_text = numbered(&["a"]) + &map(&[("README", "Ask first.")]);
    assert_eq!(converted("nvidia", &bare(&with_text), &[]), plain);
    let no_sidecar = with_sidecar("name: other", &numbered(&["a", "b"]));
    assert_eq!(converted("nvidia", &no_sidecar, &["the default one, \"a\""]), plain);
}

#[test]
fn a_key_chooses_one_config_and_a_releases_name_its_map() {
    let plain = "name = 'nvidia.com/gpu'; match = { kind = 'gpu' }; replicas = 3";
    let release = |name: &str, keys: &[&str]| {
        let values = indent(&chart("default: a", &numbered(keys)), 2);
        flux("nvdp", &format!("values:\n{values}")).replace("name: r", &format!("name: {name}"))
    };
    let both = format!("{}---\n{}", release("x", &["a", "b"]), release("z", &["b", "a"]));
    refused("nvidia", &both, &["`--key` among x, z"]);
    assert_eq!(selectors("nvidia --key z", &both, &[]), "L=b: 2; L in (a,): 3; !L: 3");
    assert_eq!(converted("nvidia --key x/b", &both, &[]), plain);
    assert_eq!(
        converted("nvidia --key settings", &bare(&numbered(&["a", "settings"])), &[]),
        plain
    );
}
