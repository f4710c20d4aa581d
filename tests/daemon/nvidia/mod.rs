//! These tests run the NVIDIA backend, which loads the fake NVML as it would the real one.

mod cdi;
mod devices;
mod driver;
mod hardware_check;
mod health;
mod hooks;
mod imex;
mod import;
mod layouts;
mod mps;
mod placement;
mod platforms;
mod recovery;
mod recovery_actions;
mod replies;
mod stalls;

use devplug_testkit::{
    Daemon, FakeNvml, Gpus, Kubelet, MigDevice, Signal, eventually_eq, put, put_program,
};
use serde_json::json;

use crate::*;

const GPUS: &str = "nvidia.com/gpu";
const SMALL: &str = "nvidia.com/mig-1g.5gb";
const LARGE: &str = "nvidia.com/mig-3g.20gb";
const VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";
/// Settings under which only an event can bring a change.
const EVENTS_ONLY: &str = "scan_interval = \"1h\"\ndamping = \"0s\"";
/// Settings under which only a lack of evidence of recovery keeps a card unhealthy.
const EAGER: &str = "scan_interval = \"20ms\"\ndamping = \"0s\"\nhold_down = \"0s\"";

/// Returns the expected list of the first cards, given whether each is healthy.
pub fn list(healthy: &[bool]) -> String {
    let cards = (0..)
        .zip(healthy)
        .map(|(card, healthy)| FakeNvml::uuid(card) + if *healthy { "" } else { "!" });
    cards.collect::<Vec<_>>().join(" ")
}

/// Expands a list of MIG devices such as `1.0 1.1!`, in which each is its card and its index.
fn slices(short: &str) -> String {
    let long = short.split_whitespace().map(|word| {
        FakeNvml::mig_uuid(word[..1].parse().unwrap(), word[2..3].parse().unwrap()) + &word[3..]
    });
    long.collect::<Vec<_>>().join(" ")
}

fn configure(rig: &Rig, rest: &str) {
    rig.config(&format!("[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{rest}"));
}

/// Returns a rig whose cards have no sysfs directories and no device files.
fn machine(cards: u32, rest: &str) -> (Rig, FakeNvml) {
    let rig = rig();
    configure(&rig, rest);
    let nvml = rig.nvml(cards);
    nvml.install();
    (rig, nvml)
}

fn shaped(kind: Gpus, rest: &str) -> (Rig, FakeNvml) {
    let rig = rig();
    configure(&rig, rest);
    let nvml = rig.gpus(kind);
    (rig, nvml)
}

/// Starts a kubelet and a daemon, and waits until `resource` has a list.
fn serve(rig: &Rig, resource: &str) -> (Kubelet, Daemon) {
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(true, || kubelet.seen(resource).listed);
    (kubelet, daemon)
}

/// Checks that the list is `expected` and stays so after the backend has looked at `card` again.
#[track_caller]
fn expect_lasting(kubelet: &Kubelet, daemon: &Daemon, nvml: &FakeNvml, card: u32, expected: &str) {
    kubelet.expect(GPUS, expected);
    let lists = kubelet.seen(GPUS).lists;
    nvml.await_probe(card);
    daemon.await_scans("nvidia");
    assert_eq!(
        (kubelet.seen(GPUS).summary().as_str(), kubelet.seen(GPUS).lists),
        (expected, lists)
    );
}

/// Returns each resource of `devices --json` with the number of its devices.
fn counts(survey: &Value) -> Vec<String> {
    let resources = survey["resources"].as_array().unwrap().iter();
    let count = |r: &Value| {
        format!("{}={}", r["name"].as_str().unwrap(), r["devices"].as_array().unwrap().len())
    };
    resources.map(count).collect()
}
