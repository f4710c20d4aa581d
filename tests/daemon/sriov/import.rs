//! These tests cover `devplugd import sriov`.

use devplug_testkit::Outcome;

use super::*;

fn import(rig: &Rig, text: impl AsRef<[u8]>, flags: &[&str]) -> Outcome {
    put(&rig.path("theirs"), text);
    rig.run(&[&["import", "sriov", rig.path("theirs").to_str().unwrap()], flags].concat())
}

/// Returns a config with the one pool `p`, whose other JSON members are `rest`.
fn pool(rest: &str) -> String {
    format!(r#"{{"resourceList": [{{"resourceName": "p", {rest}}}]}}"#)
}

#[test]
fn the_toml_is_tidy() {
    let theirs = r#"{"resourceList": [
        {"resourceName": "dpdk", "excludeTopology": true, "additionalInfo": {"*": {"token": "a"}, "0000:3b:02.2": {"token": "b"}},
         "selectors": [{"pfNames": ["ens1f0#0,2-3", "ens1f1#0,2-3"], "drivers": ["vfio-pci"]}, {"pciAddresses": ["0000:00:06.0"]},
                       {"vendors": ["15b3", "8086"], "isRdma": true}]},
        {"resourceName": "fec", "resourcePrefix": "a.io", "deviceType": "accelerator", "selectors": {"devices": ["0d5d"]}}]}"#;
    let outcome = import(&rig(), theirs, &["--resource-prefix", "b.io", "--use-cdi"]);
    let ours = r#"[backend.sriov]
classes = ["accelerator", "network"]
aux_types = []

[[resource]]
name = "b.io/dpdk"
backend = "sriov"
match = [
  { class = "network", driver = "vfio-pci", pf_name = ["ens1f0", "ens1f1"], vf_index = "0,2-3" },
  { class = "network", pci_address = "0000:00:06.0" },
]
options = { extra = { token = "a" }, extra_by_address = { "0000:3b:02.2" = { token = "b" } } }
topology = false
cdi = true

[[resource]]
name = "b.io/dpdk"
backend = "sriov"
match = { class = "network", vendor = ["15b3", "8086"], rdma = true }
options.rdma = true
options.extra = { token = "a" }
options.extra_by_address = { "0000:3b:02.2" = { token = "b" } }
topology = false
cdi = true

[[resource]]
name = "a.io/fec"
backend = "sriov"
match = { class = "accelerator", device = "0d5d" }
cdi = true
"#;
    assert_eq!((outcome.status, outcome.stdout.as_str(), outcome.stderr.as_str()), (0, ours, ""));
}

#[test]
fn each_selector_takes_its_devices_and_a_misread_one_what_it_means() {
    let rig = zoo();
    let (aux, accelerator) =
        (r#""deviceType": "auxNetDevice","#, r#""deviceType": "accelerator","#);
    for (rest, selectors, expected, warning) in [
        (
            "",
            r#"{"vendors": ["8086"], "devices": ["154c"], "drivers": ["iavf"]}"#,
            "3b:02.0 3b:02.1",
            "",
        ),
        ("", r#"{"vendors": ["15b3", "1af4"]}"#, "00:06.0", ""),
        (
            "",
            r#"{"PCIADDRESSES": ["0000:af:00.0"], "pfNames": null, "drivers": [], "vdpaType": "", "IsRdma": false,}"#,
            "af:00.0",
            "",
        ),
        ("", r#"{"pfNames": ["ENS1F0#1-2", "enP1p0#0", "idle0"]}"#, "3b:02.1 3b:02.2 5e:02.0", ""),
        ("", r#"{"pfNames": ["ens1f0#0-2"], "rootDevices": ["0000:3b:00.0#2-3"]}"#, "3b:02.2", ""),
        (
            "",
            r#"{"linkTypes": ["infiniband"], "pKeys": ["0x8001"], "isRdma": true}"#,
            "86:02.0",
            "",
        ),
        (
            "",
            r#"[{"vdpaType": "virtio"}, {"acpiIndexes": ["101"], "needVhostNet": true}]"#,
            "00:06.0 5e:02.2",
            "",
        ),
        ("", r#"{"ddpProfiles": ["ICE COMMS Package"]}"#, "", ""),
        (
            r#""SelectorObjs": null, "rootDevices": null,"#,
            r#"{"drivers": ["vfio-pci"]}"#,
            "3b:02.2",
            "",
        ),
        (accelerator, r#"{"drivers": ["vfio-pci"]}"#, "b1:00.0", ""),
        (
            aux,
            r#"{"vendors": ["15b3"], "pfNames": ["enP1p0#1-5"], "auxTypes": ["sf"]}"#,
            "mlx5_core.sf.4",
            "",
        ),
        (
            "",
            r#"{"pfNames": ["ens1f0#0", "ens1f0#2-3"]}"#,
            "3b:02.0 3b:02.2 3b:02.3",
            "only the first item",
        ),
        ("", r#"{"pfNames": ["ens1f0#0, 2"]}"#, "3b:02.0 3b:02.2", r#"the indexes "0,2""#),
        ("", r#"{"pfNames": ["ens1f0#1-0"]}"#, "3b:02.0 3b:02.1", r#"the indexes "0-1""#),
        ("", r#"{"vendors": ["0x1AF4"]}"#, "00:06.0", r#"it means "1af4""#),
        ("", r#"{"vendors": "1af4"}"#, "00:06.0", "should be a list"),
        ("", r#"{"pciAddresses": ["00:06.0"]}"#, "00:06.0", r#"it means "0000:00:06.0""#),
        ("", r#"{"pKeys": ["8001"]}"#, "86:02.0", r#"it means "0x8001""#),
        ("", r#"{"pfNames": ["ens*"], "drivers": ["i?vf"]}"#, "", "no glob"),
        (
            r#""IsRdma": true,"#,
            r#"{"acpiIndexes": ["101"]}"#,
            "00:06.0",
            "`IsRdma` has no effect here",
        ),
        (accelerator, r#"{"acpiIndexes": ["5"]}"#, "", "ignores `acpiIndexes`"),
        (r#""description": "x","#, r#"{"acpiIndexes": ["101"]}"#, "00:06.0", "it is left out"),
        (aux, r#"{"auxTypes": ["eth"]}"#, "", "refuses all types but `sf`"),
        (aux, r#"{"isRdma": true}"#, "mlx5_core.sf.4", "read as `sf`"),
    ] {
        let outcome = import(&rig, pool(&format!(r#"{rest} "selectors": {selectors}"#)), &[]);
        assert!(
            outcome.stderr.contains(warning) && outcome.stderr.is_empty() == warning.is_empty(),
            "{selectors}: {outcome:?}"
        );
        let taken = ids(&rig.config(&outcome.stdout).devices(), "intel.com/p");
        assert_eq!(taken.join(" ").replace("0000:", ""), expected, "{selectors}");
    }
}

#[test]
fn pools_of_different_types_keep_to_their_own() {
    let rig = zoo();
    let theirs = r#"{"resourceList": [{"resourceName": "net", "selectors": {"drivers": ["mlx5_core", "vfio-pci"]}},
        {"resourceName": "fec", "deviceType": "accelerator", "selectors": {}},
        {"resourceName": "sf", "deviceType": "auxNetDevice", "selectors": {"auxTypes": ["sf"]}}]}"#;
    let survey = rig.config(&import(&rig, theirs, &[]).stdout).devices();
    assert_eq!(
        ["net", "fec", "sf"].map(|name| ids(&survey, &format!("intel.com/{name}")).len()),
        [5, 1, 2]
    );
}

#[test]
fn what_could_widen_a_pool_is_an_error_that_names_its_place() {
    let rig = rig();
    for (theirs, message) in [
        (pool("\n\"selectors\": {\"pfName\": [\"a\"]}"), "theirs:2:15"),
        (pool(r#""selectors": {"pfName": ["a"]}"#), "did you mean `pfNames`"),
        (pool(r#""selector": {"pfNames": ["a"]}"#), "did you mean `selectors`"),
        (pool(r#""selectors": {}, "pfNames": ["a"]"#), "belongs within `selectors`"),
        (pool(r#""selectors": {}, "pfName": ["a"]"#), "belong within `selectors`"),
        (pool(r#""selectors": {}, "deviceTyp": "accelerator""#), "did you mean `deviceType`"),
        (pool(r#""selectors": {"pfNames": ""}"#), "this is empty"),
        (pool(r#""selectors": {"drivers": false}"#), "this is empty"),
        (pool(r#""selectors": {"isRdma": ""}"#), "`true` or `false`"),
        (pool(r#""selectors": []"#), "no `selectors`"),
        (pool(r#""selectors": [null]"#), "expected an object"),
        (pool(r#""selectors": {"pfNames": [""]}"#), "this is empty"),
        (pool(r#""selectors": {"pfNames": ["a#x"]}"#), "no indexes"),
        (
            pool(r#""selectors": {"pfNames": ["a#1"], "rootDevices": ["0000:3b:00.0#2"]}"#),
            "no index in common",
        ),
        (pool(r#""selectors": {"vendors": ["intel"]}"#), "not a hex ID"),
        (pool(r#""selectors": {"isRdma": true, "vdpaType": "vhost"}"#), "exclude each other"),
        (pool(r#""selectors": {}, "deviceType": "gpu""#), "use one of"),
        (pool(r#""selectors": {}, "resourcePrefix": "My Co""#), "lower-case DNS name"),
        (
            r#"{"resourceList": [{"resourceName": "a{driver}", "selectors": {}}]}"#.into(),
            "not a resource name",
        ),
        (r#"{"resourcesList": []}"#.into(), "did you mean `resourceList`"),
        ("{\"resourceList\": [“a”]}".into(), "curly quotes"),
        ("[".repeat(100_000), "nesting depth"),
        (String::new(), "the file is empty"),
    ] {
        let outcome = import(&rig, &theirs, &[]);
        assert!(
            outcome.status == 2 && outcome.stdout.is_empty() && outcome.stderr.contains(message),
            "{message}: {outcome:?}"
        );
    }
}

#[test]
fn a_configmap_or_a_file_from_any_editor_reads_like_the_clean_file() {
    let rig = rig();
    let clean = pool(r#""selectors": {"drivers": ["iavf"]}"#);
    let expected = import(&rig, &clean, &[]).stdout;
    let yaml = format!(
        "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\ndata:\n  config.json: |\n    {clean}\n---\nkind: DaemonSet\nspec: {{}}\n---\n"
    );
    let by_node =
        json!({ "kind": "ConfigMap", "data": { "a": r#"{"resourceList":null}"#, "b": clean } });
    let list = json!({ "kind": "List", "items": [by_node] }).to_string();
    for (theirs, flags) in [
        (format!("\u{feff}// pools\r\n{}\r\n", clean.replace(']', ",]")), &[][..]),
        (yaml.replace('\n', "\r\n"), &[]),
        (by_node.to_string(), &["--key", "b"]),
        (list.clone(), &["--key", "b"]),
    ] {
        let outcome = import(&rig, &theirs, flags);
        assert_eq!((&outcome.stdout, outcome.stderr.as_str()), (&expected, ""), "{theirs}");
    }
    assert!(import(&rig, &list, &[]).stderr.contains("choose with `--key` among a, b"));
    assert_eq!(import(&rig, &list, &["--key", "a"]).status, 0);
    assert!(
        import(&rig, yaml.replace("drivers", "driver"), &[])
            .stderr
            .contains("theirs [config.json]:1:")
    );
    assert!(
        import(&rig, yaml.replace("  name", "\tname"), &[]).stderr.contains("no valid manifest")
    );
}

#[test]
fn text_stays_text_and_a_template_gets_a_name() {
    let rig = rig();
    let theirs = json!({ "resourceList": [{
        "resourceName": "{{ .FEC_NAME }}", "selectors": { "drivers": ["a\"]\n[x"] },
        "additionalInfo": { "*": { "a.b\n": "\"\u{1b}\\" } },
    }] });
    let outcome = import(&rig, theirs.to_string(), &[]);
    assert!(
        outcome.stderr.contains("placeholder") && !outcome.stdout.contains('\u{1b}'),
        "{outcome:?}"
    );
    assert!(
        rig.config(&outcome.stdout)
            .run(&["check"])
            .stdout
            .ends_with("valid\n  intel.com/FEC_NAME from sriov\n")
    );
}
