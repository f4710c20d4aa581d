//! These tests cover `devplugd import generic`.

use super::*;

const IMAGE: &str = "image: ghcr.io/squat/generic-device-plugin";
const FUSE: &str = "{name: fuse, groups: [{count: 10, paths: [{path: /dev/fuse}]}]}";

/// Returns what [`FUSE`] becomes.
fn fuse(domain: &str) -> String {
    format!(
        "name = 'fuse'; pair_by = 'order'; id = 'sha1'; copies = 10; \
         files = [{{ path = '/dev/fuse', permissions = 'rwm' }}]; \
         name = '{domain}/fuse'; match = {{ bundle = 'fuse' }}"
    )
}

/// Returns a config file with the device `x`, which has one group.
fn with_group(group: &str) -> String {
    format!("domain: a.io\ndevices:\n- name: x\n  groups:\n  - {group}")
}

#[test]
fn each_group_becomes_a_bundle_and_each_device_an_entry() {
    let theirs = "\
devices:
- name: serial
  groups:
  - count: 0
    paths:
    - {path: ' /dev/ttyS*', mountPath: /dev/serial/, permissions: wr, optional: true, limit: 2}
    - {path: /opt/firmware, type: Mount, readOnly: true}
  - count: 2
    usb: [{vendor: 1a6e, product: 089a, serial: ABC}, {vendor: '18D1', product: '9302'}]
";
    let ours = r#"[backend.udev]

[[backend.udev.bundle]]
name = "serial"
pair_by = "order"
id = "sha1"
files = [
  { path = "/dev/ttyS*", container_path = "/dev/serial/", permissions = "rw", optional = true, limit = 2 },
  { path = "/opt/firmware", mount = true, read_only = true },
]

[[backend.udev.bundle]]
name = "serial"
id = "sha1"
copies = 2
usb = [{ vendor = "1a6e", product = "089a", serial = "ABC" }, { vendor = "18d1", product = "9302" }]

[[resource]]
name = "squat.ai/serial"
backend = "udev"
match = { bundle = "serial" }
"#;
    let outcome = import("generic --domain squat.ai", theirs);
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), (ours, ""));
}

#[test]
fn every_way_to_give_the_plugin_its_devices_reads_alike() {
    let json = r#"{"Name": "fuse", "groups": [{"count": 10, "paths": [{"path": "/dev/fuse"}]}]}"#;
    let file = format!("domain: a.io\nlog-level: debug\ndevices: [{FUSE}]");
    let app_template = "controllers:\n  main:\n    containers:\n      app:\n        image: {repository: \
         ghcr.io/squat/generic-device-plugin, tag: latest}\n        args: [--config, /c/config.yaml]\n\
         persistence:\n  config: {type: configMap, name: settings}\n";
    let settings = config_map("settings", "config.yaml", &file);
    for text in [
        file.clone(),
        format!("{{\"domain\": \"a.io\", \"devices\": [{json},]}}"),
        "domain = 'a.io'\n[[devices]]\nname = 'fuse'\n[[devices.groups]]\ncount = 10\npaths = [{ path = '/dev/fuse' }]".into(),
        daemon_set("d", &format!("{IMAGE}\nargs:\n- --domain\n- a.io\n- --device\n- |\n  {FUSE}")),
        daemon_set("d", &format!("image: mirror.example.com/gdp\ncommand: [/gdp, --domain=a.io, '--device={json}']")),
        daemon_set("d", &format!("{IMAGE}\nenv: [{{name: DOMAIN, value: a.io}}]\nargs: [--device, '{FUSE}']")),
        daemon_set("d", &format!("{IMAGE}\nenv: [{{name: D, value: a.io}}]\nargs: ['--domain=$(D)', --device, '{FUSE}']")),
        format!("{}---\n{settings}", daemon_set("d", &format!("{IMAGE}\nargs: [--config=/c/config.yaml]"))),
        format!("{app_template}---\n{settings}"),
        format!("{app_template}configMaps:\n  config:\n    data:\n      config.yaml: |\n{}", indent(&file, 8)),
        format!("deviceDomain: a.io\nconfig:\n  enabled: true\n  data: |\n    devices: [{FUSE}]"),
        format!(
            "image: {{repository: squat/generic-device-plugin}}\nworkload:\n  main:\n    podSpec:\n      \
             containers:\n        main:\n          args: [--domain, a.io, --device, '{FUSE}']"
        ),
        daemon_set("d", &format!("{IMAGE}\nenv: [{{name: D, value: a}}, {{name: COUNT, value: '10'}}]\nargs: ['--domain=$(D).io', --device, '{}']", FUSE.replace("10", "$(COUNT)"))),
        daemon_set("d", &format!("{IMAGE}\ncommand: [sh, -c]\nargs:\n- |\n  set -e\n  exec /gdp --domain a.io \\\n    --device '{json}'")),
        format!("kind: Kustomization\npatches:\n- patch: |\n    - op: replace\n      path: /spec/template/spec/containers/0/args\n      value: [--domain, a.io, --device, '{FUSE}']"),
        format!("extraArgs: [--domain, a.io, --device, '{FUSE}']"),
        settings.clone(),
    ] {
        assert_eq!(converted("generic", &text, &[]), fuse("a.io"), "{text}");
        assert_eq!(converted("generic --domain b.io", &text, &[]), fuse("b.io"), "{text}");
    }
    refused("generic", app_template, &["ConfigMap \"settings\""]);
    let with_file = format!("{app_template}---\n{file}");
    assert_eq!(converted("generic", &with_file, &["it counts all the same"]), fuse("a.io"));
    refused(
        "generic",
        &daemon_set("d", "image: other\nargs: [--device, /dev/sda]"),
        &["no config"],
    );
}

#[test]
fn the_images_version_gives_the_default_domain_or_the_import_asks() {
    let with_tag =
        |tag: &str| daemon_set("d", &format!("{IMAGE}{tag}\nargs: [--device, '{FUSE}']"));
    for (tag, domain) in
        [(":0.1.0", "squat.ai"), (":0.2.0@sha256:ab", "devic.es"), (":arm64-v1.0.0", "devic.es")]
    {
        assert_eq!(converted("generic", &with_tag(tag), &[]), fuse(domain));
    }
    let tags = ["", ":latest", "@sha256:0123", ":36bfc606bba2064de6ede0ff2764cbb52edff70d"];
    // A chart's defaults can set the domain, whatever the image's version.
    let values = format!("{IMAGE}:0.2.0\nconfig:\n  data: |\n    devices: [{FUSE}]");
    for text in tags.map(with_tag).into_iter().chain([format!("devices: [{FUSE}]"), values]) {
        refused("generic", &text, &["squat.ai", "devic.es", "`--domain`"]);
    }
    let from_secret = "env: [{name: DOMAIN, valueFrom: {secretKeyRef: {name: s, key: k}}}]";
    refused(
        "generic",
        &with_tag(&format!(":0.2.0\n{from_secret}")),
        &["not in this file", "`--domain`"],
    );
}

#[test]
fn a_usb_id_without_quotes_means_what_worked_or_else_what_was_meant() {
    for (is_flag, ids, expected, warning) in [
        (true, "1209, product: 7523", "'1209', product = '7523'", ""),
        (true, "0403, product: 6001", "'0403', product = '6001'", "here it means \"0403\""),
        (true, "0x1a86, product: 04e8", "'1a86', product = '04e8'", "here it means \"1a86\""),
        (false, "0x1a86, product: 29987", "'1a86', product = '7523'", ""),
        (false, "6790, product: 29987", "'1a86', product = '7523'", "put it in quotes"),
        (false, "1a86, product: 7523", "'1a86', product = '7523'", "here it means \"7523\""),
        (false, "'1e71', product: 2e99", "'1e71', product = '2e99'", "here it means \"2e99\""),
    ] {
        let group = format!("{{usb: [{{vendor: {ids}}}]}}");
        let args = format!("{IMAGE}:0.2.0\nargs: [--device, '{{name: x, groups: [{group}]}}']");
        let text = if is_flag { daemon_set("d", &args) } else { with_group(&group) };
        let toml = converted(
            "generic",
            &text,
            &Vec::from_iter([warning].into_iter().filter(|w| !w.is_empty())),
        );
        assert!(toml.contains(&format!("usb = [{{ vendor = {expected} }}]")), "{ids}: {toml}");
    }
}

#[test]
fn what_the_plugin_ignores_or_refuses_is_named_with_its_place() {
    let count_beside_name = with_group("paths: [{path: /dev/a}]\n  count: 5");
    let toml = converted("generic", &count_beside_name, &["theirs:6:3", "an item of `groups`"]);
    assert!(!toml.contains("copies"), "{toml}");
    converted("generic", &with_group("paths: [{path: /dev/a, mountPth: /b}]"), &["`mountPath`"]);
    converted(
        "generic",
        &with_group("paths: [{path: /dev/a, readOnly: true}]"),
        &["`type: Mount`"],
    );
    let twice =
        format!("domain: a.io\ndevices: [{FUSE}, {}]", FUSE.replace("/dev/fuse", "/dev/cuse"));
    assert_eq!(converted("generic", &twice, &["here twice"]).matches("a.io/fuse").count(), 1);
    for (group, message) in [
        ("paths: [{path: /dev/a, type: Socket}]", "use one of `Device`, `Mount`"),
        ("paths: [{path: dev/a}]", "not an absolute path"),
        ("paths: [{path: '/dev/serial/by-id/${STICK}'}]", "a template's placeholder"),
        ("paths: [/dev/a]", "write `path:`"),
        ("paths: [{path: /dev/a, permissions: rwx}]", "not a set of permissions"),
        ("{count: 1000000, paths: [{path: /dev/a}]}", "holds 4 MiB"),
        ("{count: -1, paths: [{path: /dev/a}]}", "expected a whole number"),
        ("{paths: [{path: /dev/a}], usb: [{vendor: a, product: b}]}", "both `paths` and `usb`"),
        ("usb: [{vendor: '1a86'}]", "`product` is missing"),
        ("usb: [{vendor: '1a86:7523'}]", "\"7523\" under `product`"),
    ] {
        refused("generic", &with_group(group), &[message, "theirs:5:"]);
    }
    let args = format!("{IMAGE}:0.2.0\nargs: [--device, '{FUSE}', --device, '{{groups: []}}']");
    refused("generic", &daemon_set("d", &args), &["theirs [--device 2]:1:1", "no `name`"]);
    refused("generic", "[[devices]]\nname = fuse", &["not TOML", "theirs:2"]);
    refused("generic", FUSE, &["a list under `devices`"]);
}

#[test]
fn a_key_chooses_among_the_containers_of_one_release_or_pod() {
    let container =
        |domain: &str| format!("{IMAGE}, args: [--domain, {domain}, --device, '{FUSE}']");
    let (a, b) = (container("a.io"), container("b.io"));
    let values = format!(
        "controllers:\n  one: {{containers: {{app: {{{a}}}}}}}\n  two: {{containers: {{app: {{{b}}}}}}}"
    );
    let pod = format!(
        "kind: Pod\nmetadata: {{name: p}}\nspec: {{containers: [{{name: a, {a}}}, {{name: b, {b}}}]}}"
    );
    for (text, first, second) in [(values, "one/app", "two/app"), (pod, "p/a", "p/b")] {
        refused("generic", &text, &[&format!("`--key` among {first}, {second}")]);
        assert_eq!(converted(&format!("generic --key {second}"), &text, &[]), fuse("b.io"));
    }
}
