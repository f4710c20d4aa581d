//! These tests share devices among claims.

use devplug_testkit::{FakeNvml, Gpus};

use super::*;

const CAPACITY: &str = "DRAConsumableCapacity";

#[test]
fn a_claim_consumes_one_replica_and_none_of_the_memory() {
    let rig = rig();
    let _nvml = rig.gpus(Gpus::TwoRoots);
    let gpus = entry("nvidia.com/gpu", "nvidia", &format!("{VIA}\nreplicas = 1024"));
    rig.config(&format!("{DRA}[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{gpus}"));
    let cluster = Cluster::start_with(rig, &[CAPACITY]);
    cluster.expect(&format!("{} {}", FakeNvml::uuid(0), FakeNvml::uuid(1)));
    let (gpu, _) = cluster.devices().remove(0);
    assert_eq!(gpu["allowMultipleAllocations"], true);
    assert_eq!(
        gpu["capacity"],
        json!({
            "memory": { "value": "40Gi", "requestPolicy": { "default": "0" } },
            "replicas": { "value": "1024", "requestPolicy": { "default": "1", "validValues": ["1"] } },
        })
    );
    assert_eq!(cluster.limitation(CAPACITY), None);
}

#[test]
fn as_many_claims_as_replicas_get_a_device_whatever_the_scheduler_has_counted() {
    let mut cluster = cluster_with(&[CAPACITY], "replicas = 3");
    let share = |id: &str| {
        let mut result = cluster.result("main", FIRST);
        result["shareID"] = json!(id);
        result
    };
    cluster.api.put_claim("twice", json!({ "results": [share("x"), share("y")] }));
    let twice = cluster.registry.prepare("twice").unwrap();
    assert_eq!(Vec::from_iter(twice.iter().map(|one| one.share_id())), ["x", "y"]);
    assert_ne!(twice[0].cdi_devices[0], twice[1].cdi_devices[0]);
    assert_eq!(cluster.container("twice", None).0[ADDRESSES], FIRST);
    cluster.prepare("third", &[FIRST]).unwrap();
    cluster.crash();
    expect_refusal(cluster.prepare("fourth", &[FIRST]), "all 3 replicas of 0000:3b:02.0 are held");
    assert_eq!(cluster.rig.json(&["status"])["resources"][0]["devices"][0]["held"], 3);
    cluster.registry.unprepare("twice").unwrap();
    cluster.registry.prepare("fourth").unwrap();

    // The third claim has a replica beyond the new number, and counts all the same.
    cluster.rig.config(&config("replicas = 2"));
    eventually_eq("2", || cluster.devices()[0].0["capacity"]["replicas"]["value"].clone());
    expect_refusal(cluster.prepare("fifth", &[FIRST]), "all 2 replicas");
    cluster.registry.unprepare("third").unwrap();
    cluster.registry.prepare("fifth").unwrap();
}

#[test]
fn a_device_changes_between_whole_and_shared_only_when_no_claim_has_it() {
    let cluster = cluster_with(&[CAPACITY], "");
    for (holder, next, rest) in [("whole", "shared", "replicas = 2"), ("shared", "last", "")] {
        cluster.prepare(holder, &[FIRST]).unwrap();
        cluster.allocate(next, &[FIRST]);
        cluster.rig.config(&config(rest));
        cluster.expect(SECOND);
        expect_refusal(
            cluster.registry.prepare(next),
            &format!("held by the claim default/{holder}"),
        );
        cluster.registry.unprepare(holder).unwrap();
        cluster.expect(BOTH);
    }
    cluster.registry.prepare("last").unwrap();
}

#[test]
fn without_the_gate_a_device_is_exclusive_and_status_says_so_until_the_gate_is_on() {
    let cluster = cluster("replicas = 2");
    let device = || cluster.devices().remove(0).0;
    assert_eq!([&device()["allowMultipleAllocations"], &device()["capacity"]], [&Value::Null; 2]);
    cluster.expect_limitation(CAPACITY, "each device of example.com/vf goes to one claim");
    for command in ["status", "doctor"] {
        assert!(cluster.rig.run(&[command]).stdout.contains("despite `replicas`"), "{command}");
    }
    cluster.prepare("claim", &[FIRST]).unwrap();

    cluster.api.set_gates(&[CAPACITY]);
    eventually_eq(json!(true), || device()["allowMultipleAllocations"].take());
    eventually_eq(None, || cluster.limitation(CAPACITY));
    cluster.prepare("second", &[FIRST]).unwrap();
}
