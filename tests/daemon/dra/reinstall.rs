//! These tests cover a daemon that finds what an uninstalled one has left.

use std::fs;
use std::os::unix::net::UnixListener;
use std::time::Instant;

use super::*;

const RECORD: &str = "state/default/dra.claims.json";

/// Returns a cluster whose daemon was stopped while the pod `old` had the claim `claim` on the
/// first VF. Another pod shows that the kubelet knows its pods.
pub(super) fn uninstalled() -> Cluster {
    let mut cluster = cluster("");
    cluster.kubelet.run("bystander", &[]);
    cluster.kubelet.run("old", &["claim"]);
    cluster.allocate("claim", &[FIRST]);
    cluster.api.reserve_claim("claim", "old");
    cluster.registry.prepare("claim").unwrap();
    assert!(cluster.daemon.stop(Signal::SIGTERM).success());
    cluster
}

/// Returns a config that does not wait out a pod's grace period.
fn impatient(driver: &str) -> String {
    format!("dra.release_after = \"1s\"\n{}", config("").replace(DRIVER, driver))
}

impl Cluster {
    /// Ends the pod `old` and its claim, with no call to a driver.
    fn delete_by_force(&self) {
        self.kubelet.end("old");
        self.api.delete_claim("claim");
    }

    /// Starts a daemon that has neither `[dra]` nor credentials, as the chart then installs it.
    fn reinstall_without_dra(&mut self, args: &[&str]) {
        fs::remove_file(self.rig.path("kubeconfig")).unwrap();
        self.rig.env.push(("NODE_NAME", "".into()));
        self.rig.config(&sriov(&entry(VFS, "sriov", "")));
        self.daemon = self.rig.daemon_with(args);
    }

    fn edit_record(&self, edit: impl FnOnce(&mut Value)) {
        let path = self.rig.path(RECORD);
        let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        edit(&mut record["claims"][0]);
        put(&path, record.to_string());
    }

    /// Waits until the daemon has asked the kubelet twice more, and so has judged its claims.
    fn await_judgement(&self) {
        let before = self.kubelet.pod_lists();
        eventually_eq(true, || self.kubelet.pod_lists() >= before + 2);
    }

    fn has_found_stale_claims(&self) -> bool {
        !self.daemon.records("seem to have ended").is_empty()
    }
}

#[test]
fn the_first_claim_after_a_reinstall_gets_the_device_of_one_that_has_ended() {
    let mut cluster = uninstalled();
    cluster.delete_by_force();
    cluster.rig.config(&impatient(DRIVER));
    cluster.revive();
    cluster.prepare("new", &[FIRST]).unwrap();
    assert_eq!((cluster.claims(), cluster.claim_specs().len()), (vec!["new prepared".into()], 1));
}

#[test]
fn a_claim_takes_the_place_of_an_earlier_one_of_its_name() {
    let mut cluster = uninstalled();
    cluster.edit_record(|claim| claim["uid"] = json!("an-earlier-uid"));
    cluster.revive();
    cluster.registry.prepare("claim").unwrap();
    assert_eq!(cluster.claims(), ["claim prepared"]);
    assert_eq!(cluster.rig.json(&["status"])["claims"][0]["uid"], "uid-claim");
}

#[test]
fn a_reinstall_under_another_driver_name_gets_all_devices_and_leaves_no_dead_socket() {
    let mut cluster = uninstalled();
    cluster.delete_by_force();
    let dead = cluster.rig.path("kubelet/plugins_registry/devplugd-0123456789@01234567.sock");
    let foreign = cluster.rig.path("kubelet/plugins_registry/another-driver.sock");
    [&dead, &foreign].iter().for_each(|socket| drop(UnixListener::bind(socket).unwrap()));
    cluster.rig.config(&impatient("next.example.com"));
    cluster.daemon = cluster.rig.daemon();
    cluster.daemon.expect_count("released a claim", 1);
    eventually_eq(["next.example.com"], || cluster.registry.drivers());
    eventually_eq(vec![json!("next.example.com"); 2], || {
        Vec::from_iter(cluster.devices().iter().map(|(_, spec)| spec["driver"].clone()))
    });
    assert_eq!((dead.exists(), foreign.exists()), (false, true));
}

#[test]
fn a_reinstall_without_dra_gets_all_devices_and_turns_ready() {
    let mut cluster = uninstalled();
    cluster.delete_by_force();
    let start = Instant::now();
    cluster.reinstall_without_dra(&[]);
    cluster.kubelet.expect(VFS, BOTH);
    assert!(start.elapsed().as_secs() >= 30, "the pod may run on for its grace period");
    eventually_eq(0, || cluster.rig.run(&["probe", "ready"]).status);
    assert_eq!((cluster.claims().len(), cluster.claim_specs().len()), (0, 0));
}

#[test]
fn a_reinstall_without_dra_keeps_a_claim_that_a_pod_may_have() {
    let in_container = |_: &Cluster| {};
    let in_init_container = |cluster: &Cluster| cluster.kubelet.run("old", &[]);
    let in_init_container_of_an_unrecorded_pod = |cluster: &Cluster| {
        cluster.kubelet.run("old", &[]);
        cluster.edit_record(|claim| drop(claim.as_object_mut().unwrap().remove("pods")));
    };
    let after_kubelet_restart =
        |cluster: &Cluster| cluster.kubelet.faults(|faults| faults.pods_unknown = true);
    let cases: [fn(&Cluster); 4] = [
        in_container,
        in_init_container,
        in_init_container_of_an_unrecorded_pod,
        after_kubelet_restart,
    ];
    for (index, arrange) in cases.iter().enumerate() {
        let mut cluster = uninstalled();
        arrange(&cluster);
        cluster.reinstall_without_dra(&[]);
        cluster.kubelet.expect(VFS, SECOND);
        cluster.await_judgement();
        assert!(!cluster.has_found_stale_claims(), "case {index}");
        assert_eq!(cluster.claims(), ["claim prepared"], "case {index}");
    }
}

#[test]
fn static_pods_do_not_show_that_the_kubelet_knows_its_pods() {
    let mut cluster = uninstalled();
    cluster.delete_by_force();
    cluster.kubelet.end("bystander");
    cluster.kubelet.run(&format!("etcd-{}", Rig::NODE), &[]);
    cluster.revive();
    cluster.await_judgement();
    assert!(!cluster.has_found_stale_claims());
    cluster.kubelet.run("bystander", &[]);
    eventually_eq(true, || cluster.has_found_stale_claims());
}

#[test]
fn a_claim_that_the_api_has_lost_stays_while_its_pod_runs() {
    let mut cluster = uninstalled();
    cluster.api.delete_claim("claim");
    cluster.rig.config(&impatient(DRIVER));
    cluster.revive();
    cluster.prepare("orphan", &[SECOND]).unwrap();
    cluster.api.delete_claim("orphan");
    cluster.daemon.expect_log("released a claim", "claim", "default/orphan");
    assert_eq!(cluster.claims(), ["claim prepared"]);
    cluster.kubelet.end("old");
    eventually_eq(0, || cluster.claims().len());
}

#[test]
fn another_instance_without_dra_offers_a_claimed_device_only_when_the_pod_has_ended() {
    let mut cluster = uninstalled();
    let record = fs::read(cluster.rig.path(RECORD)).unwrap();
    cluster.reinstall_without_dra(&["--instance=next"]);
    cluster.kubelet.expect(VFS, SECOND);
    cluster.await_judgement();
    assert_eq!(cluster.kubelet.seen(VFS).summary(), SECOND);
    assert_eq!(cluster.rig.run(&["probe", "ready", "--instance=next"]).status, 0);
    cluster.delete_by_force();
    cluster.await_judgement();
    assert_eq!(cluster.kubelet.seen(VFS).summary(), SECOND, "the pod may run on for a while");
    cluster.daemon.kill();
    cluster.daemon = cluster.rig.daemon_with(&["--instance=next"]);
    cluster.kubelet.expect(VFS, BOTH);
    assert_eq!(cluster.daemon.records("for a stopped instance").len(), 0);
    assert_eq!(fs::read(cluster.rig.path(RECORD)).unwrap(), record);
    assert_eq!(cluster.claim_specs().len(), 1);
}

#[test]
fn another_instance_with_another_driver_publishes_no_device_that_a_pod_has() {
    let mut cluster = uninstalled();
    cluster.api.wipe();
    cluster.rig.config(&impatient("next.example.com"));
    cluster.daemon = cluster.rig.daemon_with(&["--instance=next"]);
    cluster.expect(SECOND);
    cluster.delete_by_force();
    cluster.expect(BOTH);
}

#[test]
fn another_instance_with_the_same_driver_takes_over_the_claim_and_then_its_device() {
    let mut cluster = uninstalled();
    cluster.daemon = cluster.rig.daemon_with(&["--instance=next"]);
    assert_eq!(cluster.container("claim", None).0["PCIDEVICE_EXAMPLE_COM_VF"], FIRST);
    cluster.registry.unprepare("claim").unwrap();
    cluster.delete_by_force();
    cluster.prepare("new", &[FIRST]).unwrap();
}
