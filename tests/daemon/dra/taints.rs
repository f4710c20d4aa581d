//! These tests check the taints of unhealthy devices, and what happens without their feature gate.

use super::*;

const NO_EXECUTE: &str = "taint = \"NoExecute\"";
const NO_CARRIER: &str = "unhealthy=its-PF-ens1f0-has-no-carrier";

impl Cluster {
    /// Waits until the devices have these taints, each as `NAME=VALUE:EFFECT+EFFECT`.
    #[track_caller]
    fn expect_taints(&self, expected: [&str; 2]) {
        let describe = |(device, _): (Value, Value)| {
            let Some(taints) = device["taints"].as_array() else { return String::new() };
            let text = |taint: &Value, key: &str| taint[key].as_str().unwrap().to_owned();
            let name = text(&taints[0], "key").replace(&format!("{DRIVER}/"), "");
            let effects = Vec::from_iter(taints.iter().map(|taint| text(taint, "effect")));
            format!("{name}={}:{}", text(&taints[0], "value"), effects.join("+"))
        };
        eventually_eq(expected, || Vec::from_iter(self.devices().into_iter().map(describe)));
    }
}

#[test]
fn an_unhealthy_device_stays_with_its_reason_and_the_time_of_its_taint() {
    let mut cluster = cluster_with(&[TAINTS], "");
    cluster.rig.json(&["cordon", SECOND, "--reason=„Optik“ / see #12"]);
    cluster.expect_taints(["", "cordoned=it-is-cordoned-Optik-see-12:NoSchedule"]);
    let added = cluster.devices()[1].0["taints"][0]["timeAdded"].clone();
    cluster.rig.tree.carrier(PF, "ens1f0", false);
    cluster.expect_taints([
        &format!("{NO_CARRIER}:NoSchedule"),
        "cordoned=it-is-cordoned-Optik-see-12-its-PF-ens1f0-has-no-carrier:NoSchedule",
    ]);
    cluster.crash();
    cluster.daemon.expect_count("the slices are published", 1);
    assert_eq!(cluster.devices()[1].0["taints"][0]["timeAdded"], added);
    assert_eq!(cluster.relay.writes(), ["POST", "PUT", "PUT"]);
    assert_eq!(cluster.limitation(TAINTS), None);
}

#[test]
fn no_execute_is_for_a_device_that_has_failed_or_is_gone_and_not_for_a_backend_that_is_down() {
    let rig = rig_with_vfs("");
    let backend = format!("{QUICK}\ngrace = \"0s\"\nwait_for = \"$RIG/ready\"");
    put(&rig.config(&config(NO_EXECUTE).replace(QUICK, &backend)).path("ready"), "");
    let cluster = Cluster::start_with(rig, &[TAINTS]);
    cluster.expect(BOTH);
    cluster.prepare("claim", &[FIRST]).unwrap();
    let attributes = cluster.devices()[0].0["attributes"].clone();

    std::fs::remove_file(cluster.rig.path("ready")).unwrap();
    eventually_eq(json!([format!("{DRIVER}/unavailable"), "NoSchedule", null]), || {
        let taints = cluster.devices()[0].0["taints"].clone();
        json!([taints[0]["key"], taints[0]["effect"], taints[1]])
    });
    put(&cluster.rig.path("ready"), "");
    cluster.expect_taints(["", ""]);

    cluster.rig.tree.remove_vf(PF, 0);
    cluster.expect_taints(["unhealthy=it-is-gone:NoSchedule+NoExecute", ""]);
    assert_eq!(cluster.devices()[0].0["attributes"], attributes);
    cluster.registry.unprepare("claim").unwrap();
    cluster.expect(SECOND);
}

#[test]
fn a_claim_that_tolerates_the_taint_gets_the_device() {
    let cluster = cluster_with(&[TAINTS], "");
    cluster.rig.json(&["cordon", FIRST, "--reason=optics"]);
    cluster.expect_taints(["cordoned=it-is-cordoned-optics:NoSchedule", ""]);
    let [cordoned, unhealthy] = ["cordoned", "unhealthy"].map(|name| format!("{DRIVER}/{name}"));
    for (toleration, is_tolerated) in [
        (json!({ "key": unhealthy, "operator": "Exists" }), false),
        (json!({ "key": cordoned, "operator": "Exists", "effect": "NoExecute" }), false),
        (json!({ "key": cordoned, "operator": "Equal", "value": "other" }), false),
        (json!({ "key": cordoned, "operator": "Equal", "value": "it-is-cordoned-optics" }), true),
        (json!({ "operator": "Exists" }), true),
    ] {
        let mut result = cluster.result("main", FIRST);
        result["tolerations"] = json!([toleration]);
        cluster.api.put_claim("claim", json!({ "results": [result] }));
        assert_eq!(cluster.registry.prepare("claim").is_ok(), is_tolerated, "{toleration}");
        cluster.registry.unprepare("claim").unwrap();
    }
    // An early scheduler leaves the tolerations in the request.
    cluster.allocate("early", &[FIRST]);
    let exactly = json!({ "deviceClassName": "vf", "tolerations": [{ "operator": "Exists" }] });
    let requests = json!({ "requests": [{ "name": "main", "exactly": exactly }] });
    cluster.api.edit_claim("early", |claim| claim["spec"]["devices"] = requests);
    cluster.registry.prepare("early").unwrap();
}

#[test]
fn a_large_pool_fits_the_limit_for_taints_and_one_fault_is_one_write() {
    let cluster = cluster_with(&[TAINTS], "");
    let far = "0000:5e:00.0";
    cluster.rig.tree.pf(far, "ens2f0", 0);
    let last = Vec::from_iter((0..127).map(|index| cluster.rig.tree.vf(far, index, Some("iavf"))))
        .pop()
        .unwrap();
    eventually_eq((129, 3), || (cluster.devices().len(), cluster.api.slices().len()));
    cluster.daemon.await_scans("sriov");
    for id in [FIRST, &last] {
        let before = cluster.relay.writes().len();
        cluster.rig.json(&["cordon", id, "--reason=optics"]);
        let is_tainted =
            |(device, _): &(Value, Value)| super::id(device) == id && device["taints"].is_array();
        eventually_eq(true, || cluster.devices().iter().any(is_tainted));
        cluster.daemon.await_scans("sriov");
        assert_eq!(cluster.relay.writes()[before..], ["PUT"]);
    }
}

#[test]
fn without_the_gate_an_unhealthy_device_is_left_out_and_status_says_so() {
    let cluster = cluster(NO_EXECUTE);
    cluster.rig.json(&["cordon", SECOND, "--reason=optics"]);
    cluster.expect(FIRST);
    assert_eq!(
        cluster.relay.writes(),
        ["POST", "PUT"],
        "it was never published as if it were free"
    );
    cluster.expect_limitation(TAINTS, "no pod of example.com/vf is deleted");

    cluster.api.set_gates(&[TAINTS]);
    cluster.expect_taints(["", "cordoned=it-is-cordoned-optics:NoSchedule+NoExecute"]);
    cluster.expect(BOTH);
    // The stored taint stays when the gate is turned off, and the scheduler then ignores it.
    cluster.api.set_gates(&[]);
    cluster.expect(FIRST);
}

#[test]
fn a_taint_that_one_server_of_several_drops_is_noticed_in_the_reply() {
    let cluster = cluster_with(&[TAINTS], "");
    cluster.api.set_gates_unseen(&[]);
    cluster.rig.json(&["cordon", SECOND, "--reason=optics"]);
    cluster.expect(FIRST);
    cluster.expect_limitation(TAINTS, "unhealthy devices leave the ResourceSlices");
}
