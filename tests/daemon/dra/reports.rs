//! These tests check what other programs learn of a claim: its status and its metadata files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::*;

const STATUS: &str = "DRAResourceClaimDeviceStatus";
const DIR: &str = "/var/run/kubernetes.io/dra-device-attributes";

impl Cluster {
    /// Waits until the condition `Ready` of each of our devices has this status, reason and message.
    #[track_caller]
    fn expect_ready(&self, claim: &str, expected: &[&str]) {
        eventually_eq(expected.to_vec(), || {
            let entries = self.api.claim(claim)["status"]["devices"].take();
            let ours =
                entries.as_array().into_iter().flatten().filter(|one| one["driver"] == DRIVER);
            let line = |entry: &Value| {
                let ready =
                    entry["conditions"].as_array()?.iter().find(|one| one["type"] == "Ready")?;
                Some(
                    ["status", "reason", "message"]
                        .map(|key| ready[key].as_str().unwrap())
                        .join(" ")
                        .trim()
                        .to_owned(),
                )
            };
            Vec::from_iter(ours.filter_map(line))
        });
    }

    fn patches(&self) -> usize {
        self.relay.requests().iter().filter(|line| line.starts_with("PATCH")).count()
    }

    /// Returns the host's path of each of a container's mounts, by its path in the container.
    fn mounts(&self, claim: &str, request: Option<&str>) -> BTreeMap<String, PathBuf> {
        let edits = self.edits(&[(claim, request)]);
        let mounts = edits.iter().filter_map(|one| one["mounts"].as_array()).flatten();
        let paths = |mount: &Value| {
            assert_eq!(mount["options"][2], "ro");
            (
                mount["containerPath"].as_str().unwrap().to_owned(),
                mount["hostPath"].as_str().unwrap().into(),
            )
        };
        mounts.map(paths).collect()
    }
}

fn objects(file: &PathBuf) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&fs::read(file).unwrap()).into_iter().flatten().collect()
}

#[test]
fn a_claims_status_follows_its_devices_and_keeps_what_others_wrote() {
    let mut cluster = cluster("");
    cluster.allocate("claim", &[FIRST, SECOND]);
    let mut ours = cluster.result("main", FIRST);
    ours.as_object_mut().unwrap().remove("request");
    ours["networkData"] = json!({ "interfaceName": "net1" });
    let theirs = json!({ "driver": "other.example.com", "pool": "p", "device": "d", "future": 1 });
    cluster.api.edit_claim("claim", |claim| claim["status"]["devices"] = json!([theirs, ours]));
    cluster.registry.prepare("claim").unwrap();
    cluster.expect_ready("claim", &["True Prepared", "True Prepared"]);

    let api = cluster.api.clone();
    cluster.relay.before("PATCH", move || {
        api.edit_claim("claim", |claim| claim["status"]["devices"][0]["future"] = json!(2))
    });
    cluster.rig.json(&["cordon", SECOND, "--reason=optics"]);
    cluster.expect_ready("claim", &["True Prepared", "False Cordoned it is cordoned: optics"]);
    let entries = cluster.api.claim("claim")["status"]["devices"].take();
    assert_eq!(
        (&entries[0]["future"], &entries[1]["networkData"]),
        (&json!(2), &ours["networkData"])
    );
    assert_eq!(entries[1]["data"], json!({ "id": FIRST, "resource": VFS }));

    cluster.crash();
    cluster.daemon.await_scans("sriov");
    assert_eq!(cluster.patches(), 3, "one of them met the conflict");
    cluster.rig.tree.remove_vf(PF, 0);
    cluster.expect_ready(
        "claim",
        &["False Unhealthy it is gone", "False Cordoned it is cordoned: optics"],
    );
}

#[test]
fn a_refused_claims_status_has_the_reason() {
    let cluster = cluster("");
    cluster.prepare("old", &[FIRST]).unwrap();
    cluster.prepare("new", &[FIRST]).unwrap_err();
    cluster.expect_ready("new", &["False Refused 0000:3b:02.0 is held by the claim default/old"]);
    cluster.registry.unprepare("old").unwrap();
    cluster.registry.prepare("new").unwrap();
    cluster.expect_ready("new", &["True Prepared"]);
}

#[test]
fn a_status_that_is_dropped_or_forbidden_is_reported_and_not_sent_again() {
    let cluster = cluster("");
    cluster.api.drop_claim_status();
    cluster.prepare("dropped", &[FIRST]).unwrap();
    cluster.expect_limitation(STATUS, "the feature gate is off");
    cluster.api.forbid("/status");
    cluster.prepare("forbidden", &[SECOND]).unwrap();
    cluster.expect_limitation(STATUS, "may not patch resourceclaims/status");
    cluster.daemon.await_scans("sriov");
    assert_eq!(cluster.patches(), 2);
}

#[test]
fn status_says_so_while_no_class_serves_an_extended_resource() {
    let cluster = cluster("extended_resource = true");
    cluster.api.put_class("other", json!({ "extendedResourceName": "example.com/other" }));
    cluster.expect_limitation("DRAExtendedResource", "extendedResourceName example.com/vf, so");
    cluster.api.put_class("vf", json!({ "extendedResourceName": VFS }));
    eventually_eq(None, || cluster.limitation("DRAExtendedResource"));
}

#[test]
fn each_request_has_a_metadata_file_that_changes_in_place_and_goes_with_its_claim() {
    let cluster = cluster("");
    let results = [cluster.result("a/first", FIRST), cluster.result("b", SECOND)];
    cluster.api.put_claim("claim", json!({ "results": results }));
    let path =
        |request: &str| format!("{DIR}/resourceclaims/claim/{request}/{DRIVER}-metadata.json");
    assert_eq!(Vec::from_iter(cluster.mounts("claim", None).into_keys()), ["a", "b"].map(path));
    let [(inside, file)] = Vec::from_iter(cluster.mounts("claim", Some("b"))).try_into().unwrap();
    assert_eq!((inside, fs::metadata(&file).unwrap().mode() & 0o777), (path("b"), 0o644));
    let (device, spec) = cluster.devices().remove(1);
    assert_eq!(device["attributes"]["resource.kubernetes.io/pciBusID"]["string"], SECOND);
    let device = json!({ "driver": DRIVER, "pool": spec["pool"]["name"], "name": device["name"], "attributes": device["attributes"] });
    let expected = ["v1beta1", "v1alpha1"].map(|version| json!({
        "apiVersion": format!("metadata.resource.k8s.io/{version}"), "kind": "DeviceMetadata",
        "metadata": { "name": "claim", "namespace": "default", "uid": "uid-claim", "generation": 1 },
        "requests": [{ "name": "b", "devices": [device] }],
    }));
    assert_eq!(objects(&file), expected);

    // An open file keeps its inode, as a mount does.
    let mounted = fs::File::open(&file).unwrap();
    cluster.rig.tree.remove_vf(PF, 1);
    eventually_eq(0, || cluster.claim_specs().len());
    cluster.rig.tree.vf(PF, 1, Some("vfio-pci"));
    eventually_eq(json!(["vfio-pci", true]), || {
        let last = objects(&file).pop().unwrap_or_default();
        let generation = last["metadata"]["generation"].as_u64();
        json!([
            last["requests"][0]["devices"][0]["attributes"]["driver"]["string"],
            generation > Some(1)
        ])
    });
    assert_eq!(fs::metadata(&file).unwrap().ino(), mounted.metadata().unwrap().ino());
    cluster.registry.unprepare("claim").unwrap();
    assert!(!file.parent().unwrap().exists());
}

#[test]
fn a_claim_from_a_template_has_its_file_under_the_pods_name_for_it_unless_the_files_are_off() {
    let cluster = cluster("");
    cluster.allocate("vm-gpu-x7", &[FIRST]);
    let annotations = json!({ "resource.kubernetes.io/pod-claim-name": "gpu" });
    cluster.api.edit_claim("vm-gpu-x7", |claim| claim["metadata"]["annotations"] = annotations);
    let file = &cluster.mounts("vm-gpu-x7", None)
        [&format!("{DIR}/resourceclaimtemplates/gpu/main/{DRIVER}-metadata.json")];
    assert_eq!(objects(file)[1]["podClaimName"], "gpu");
    cluster.rig.config(&format!("dra.metadata_files = false\n{}", config("")));
    eventually_eq(0, || cluster.mounts("vm-gpu-x7", None).len());
}
