//! These tests run the DRA front end against a stand-in API server and plugin watcher.

mod claims;
mod clean;
mod config;
mod faults;
mod moves;
mod operate;
mod options;
mod reinstall;
mod reports;
mod sharing;
mod slices;
mod taints;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use devplug_testkit::dra::{ApiServer, Prepared, Registry, Relay};
use devplug_testkit::{Daemon, Kubelet, Signal, eventually, eventually_eq, put};
use serde_json::json;

use crate::*;

const DRIVER: &str = "devices.example.com";
const DRA: &str = "dra.driver = \"devices.example.com\"\n";
const VIA: &str = "via = \"dra\"";
const TAINTS: &str = "DRADeviceTaints";
const ADDRESSES: &str = "PCIDEVICE_EXAMPLE_COM_VF";
const FIRST: &str = "0000:3b:02.0";
const SECOND: &str = "0000:3b:02.1";

struct Cluster {
    daemon: Daemon,
    kubelet: Kubelet,
    registry: Registry,
    api: ApiServer,
    relay: Relay,
    rig: Rig,
}

/// Returns a config that offers all VFs through DRA, and whose entry ends with `rest`.
fn config(rest: &str) -> String {
    DRA.to_owned() + &sriov(&entry(VFS, "sriov", &format!("{VIA}\n{rest}")))
}

/// Returns a cluster in which the daemon has published the rig's two VFs.
fn cluster(rest: &str) -> Cluster {
    cluster_with(&[], rest)
}

/// Returns such a cluster with these feature gates on.
fn cluster_with(gates: &[&'static str], rest: &str) -> Cluster {
    let rig = rig_with_vfs("");
    rig.config(&config(rest));
    let cluster = Cluster::start_with(rig, gates);
    cluster.expect(BOTH);
    cluster
}

fn id(device: &Value) -> &str {
    device["attributes"]["id"]["string"].as_str().unwrap()
}

impl Cluster {
    fn start(rig: Rig) -> Self {
        Self::start_with(rig, &[])
    }

    fn start_with(rig: Rig, gates: &[&'static str]) -> Self {
        let (api, kubelet) = (ApiServer::start(), rig.kubelet());
        api.set_gates(gates);
        let (relay, registry) = (rig.relay(api.port), Registry::start(&rig.path("kubelet")));
        Self { daemon: rig.daemon(), kubelet, registry, api, relay, rig }
    }

    /// Returns each published device with the spec of its ResourceSlice.
    fn devices(&self) -> Vec<(Value, Value)> {
        let of = |slice: Value| {
            let devices = slice["spec"]["devices"].as_array().cloned().unwrap_or_default();
            devices.into_iter().map(move |device| (device, slice["spec"].clone()))
        };
        self.api.slices().into_iter().flat_map(of).collect()
    }

    /// Waits until the ResourceSlices have these IDs, and the daemon has seen that.
    #[track_caller]
    fn expect(&self, ids: &str) {
        eventually_eq(ids, || {
            Vec::from_iter(self.devices().iter().map(|(one, _)| id(one))).join(" ")
        });
        eventually_eq(true, || {
            self.relay.slice_requests().last().is_some_and(|line| line.contains("watch=true"))
        });
    }

    /// Returns what the scheduler records when it gives a published device to a request.
    fn result(&self, request: &str, wanted: &str) -> Value {
        let (device, spec) = self.devices().into_iter().find(|(one, _)| id(one) == wanted).unwrap();
        json!({ "request": request, "driver": spec["driver"], "pool": spec["pool"]["name"], "device": device["name"] })
    }

    /// Allocates a claim with one request, `main`.
    fn allocate(&self, claim: &str, ids: &[&str]) {
        let results = Vec::from_iter(ids.iter().map(|id| self.result("main", id)));
        self.api.put_claim(claim, json!({ "results": results }));
    }

    fn prepare(&self, claim: &str, ids: &[&str]) -> Prepared {
        self.allocate(claim, ids);
        self.registry.prepare(claim)
    }

    /// Returns the environment variables and device files of a container that takes one request, or
    /// the whole claim.
    fn container(
        &self,
        claim: &str,
        request: Option<&str>,
    ) -> (BTreeMap<String, String>, Vec<String>) {
        self.container_with(&[(claim, request)])
    }

    /// Returns the CDI edits of a container that takes these claims or requests, in the order in
    /// which a runtime applies them. Those of a whole spec come with its first device.
    fn edits(&self, taken: &[(&str, Option<&str>)]) -> Vec<Value> {
        let mut names = Vec::new();
        for (claim, request) in taken {
            let mut devices = self.registry.prepare(claim).unwrap();
            devices.retain(|device| request.is_none_or(|name| device.requests == [name]));
            names.extend(devices.into_iter().flat_map(|device| device.cdi_devices));
        }
        let mut applied = BTreeSet::new();
        let resolve = |name: &String| {
            let (own, shared) = crate::cdi::resolve_with_shared(&self.rig, name).unwrap();
            [if applied.insert(shared.to_string()) { shared } else { Value::Null }, own]
        };
        names.iter().flat_map(resolve).collect()
    }

    fn container_with(
        &self,
        taken: &[(&str, Option<&str>)],
    ) -> (BTreeMap<String, String>, Vec<String>) {
        let (mut env, mut nodes) = (BTreeMap::new(), Vec::new());
        for edits in self.edits(taken) {
            let all = |key: &str| edits[key].as_array().cloned().unwrap_or_default();
            for variable in all("env") {
                let (name, value) = variable.as_str().unwrap().split_once('=').unwrap();
                env.insert(name.to_owned(), value.to_owned());
            }
            nodes.extend(
                all("deviceNodes").iter().map(|node| node["path"].as_str().unwrap().to_owned()),
            );
        }
        // This stands in where a CDI device has no edits.
        env.remove("DEVPLUGD_CDI");
        nodes.sort();
        nodes.dedup();
        (env, nodes)
    }

    /// Kills the daemon, starts another and waits until that one is registered.
    fn crash(&mut self) {
        self.daemon.kill();
        self.revive();
    }

    fn revive(&mut self) {
        self.daemon = self.rig.daemon();
        eventually_eq(1, || {
            self.daemon
                .records("registered with the kubelet")
                .iter()
                .filter(|one| one["driver"] == DRIVER)
                .count()
        });
        eventually_eq([DRIVER], || self.registry.drivers());
    }

    /// Returns each claim in `status` as `name state`.
    fn claims(&self) -> Vec<String> {
        let status = self.rig.json(&["status"]);
        let line = |one: &Value| {
            let state = if one["prepared"] == true { "prepared" } else { "refused" };
            format!("{} {state}", one["name"].as_str().unwrap())
        };
        status["claims"].as_array().unwrap().iter().map(line).collect()
    }

    /// Returns the message that `status` has for a feature that the driver lacks.
    fn limitation(&self, feature: &str) -> Option<String> {
        let status = self.rig.json(&["status"]);
        let mut all = status["drivers"][0]["limitations"].as_array()?.iter();
        Some(all.find(|one| one["feature"] == feature)?["message"].as_str()?.to_owned())
    }

    #[track_caller]
    fn expect_limitation(&self, feature: &str, words: &str) {
        eventually(words, || {
            let message = self.limitation(feature);
            if message.as_ref().is_some_and(|text| text.contains(words)) {
                Ok(())
            } else {
                Err(message)
            }
        });
    }

    fn claim_specs(&self) -> Vec<String> {
        file_names(&self.rig.path("cdi"))
            .into_iter()
            .filter(|name| name.contains("claim"))
            .collect()
    }
}

#[track_caller]
fn expect_refusal<T: std::fmt::Debug>(outcome: Result<T, String>, words: &str) {
    assert!(outcome.as_ref().is_err_and(|reason| reason.contains(words)), "{outcome:?}");
}
