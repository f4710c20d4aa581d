//! These tests check that this build is compatible with every release. `make compat` builds the
//! releases from Git and runs the tests.

mod interface;
mod updates;

use std::fs;
use std::path::Path;

use devplug_testkit::dra::{ApiServer, Registry, Relay};
use devplug_testkit::{Daemon, FakeNvml, Gpus, Kubelet, Release, Usb, eventually_eq};
use serde_json::json;

use crate::*;

const GPUS: &str = "nvidia.com/gpu";
const SERIAL: &str = "example.com/serial";
const DRIVER: &str = "devices.example.com";
const TWIN: &str = "usb-0403-6001-A-if0-ttyUSB";
const OTHER_TWIN: &str = "usb-0403-6001-0000:00:14.0-usb2-1-if0-ttyUSB";
const CURRENT: &str = env!("CARGO_BIN_EXE_devplugd");

/// A node on which a daemon has stored every kind of state.
struct Node {
    daemon: Daemon,
    kubelet: Kubelet,
    registry: Registry,
    api: ApiServer,
    _relay: Relay,
    nvml: FakeNvml,
    /// The reply that the pod with the serial port got.
    grant: ContainerAllocateResponse,
    rig: Rig,
}

/// Writes a config that offers the serial ports under `name`.
fn configure(rig: &Rig, name: &str) {
    let ttys = entry(name, "udev", "match.subsystem = \"tty\"");
    let vfs = entry(VFS, "sriov", "via = \"dra\"");
    let nvidia = format!("[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{QUICK}");
    let udev = format!("[backend.udev]\n{QUICK}");
    rig.config(&format!("dra.driver = \"{DRIVER}\"\n{nvidia}\n{udev}\n{}{ttys}", sriov(&vfs)));
}

impl Node {
    /// Sets up a node with the daemon at `binary`. GPU 0 has a fault, GPU 1 is cordoned and a pod
    /// holds GPU 2. A claim has the first VF. A pod holds a serial port whose ID is known only from
    /// saved state, under a name that has left the config.
    fn set_up_by(binary: &Path) -> Self {
        let rig = rig_with_vfs("");
        let nvml = rig.gpus(Gpus::BridgedPairs);
        rig.tree.plug(Usb { bus: 1, port: 2, serial: Some("A"), tty: 0 });
        configure(&rig, SERIAL);
        let (api, kubelet) = (ApiServer::start(), rig.kubelet());
        let (_relay, registry) = (rig.relay(api.port), Registry::start(&rig.path("kubelet")));
        let daemon = rig.daemon_of(binary, &[]);
        kubelet.expect(SERIAL, TWIN);
        let grant = kubelet.admit("modem", SERIAL, 1).unwrap().grant;
        rig.tree.plug(Usb { bus: 1, port: 1, serial: Some("A"), tty: 1 });
        kubelet.expect(SERIAL, &format!("{OTHER_TWIN} {TWIN}"));
        configure(&rig, "example.com/tty");

        kubelet.expect(GPUS, &nvidia::list(&[true; 4]));
        kubelet.allocate("trainer", GPUS, &[&FakeNvml::uuid(2)]).unwrap();
        nvml.xid(0, 79);
        let node = Self { daemon, kubelet, registry, api, _relay, nvml, grant, rig };
        node.json(binary, &["cordon", &FakeNvml::uuid(1), "--reason=fan"]);
        eventually_eq(1, || node.api.slices().len());
        node.prepare("first", 0).unwrap();
        node.expect(binary, [false, false, true, true], &["first"]);
        node
    }

    /// Allocates the VF of this index to a claim, and prepares it.
    fn prepare(&self, claim: &str, index: usize) -> Result<(), String> {
        let spec = &self.api.slices()[0]["spec"];
        let (pool, device) = (&spec["pool"]["name"], &spec["devices"][index]["name"]);
        let result = json!({ "request": "main", "driver": DRIVER, "pool": pool, "device": device });
        self.api.put_claim(claim, json!({ "results": [result] }));
        self.registry.prepare(claim).map(drop)
    }

    #[track_caller]
    fn json(&self, binary: &Path, args: &[&str]) -> Value {
        let outcome = self.rig.run_of(binary, &[args, &["--json"]].concat());
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{args:?}: {outcome:?}"))
    }

    /// Waits until the daemon serves all that it should, and the kubelet has its lists.
    #[track_caller]
    fn expect(&self, binary: &Path, gpus: [bool; 4], claims: &[&str]) {
        eventually_eq(0, || self.rig.run_of(binary, &["probe", "ready"]).status);
        ["nvidia", "udev"].iter().for_each(|backend| self.daemon.await_scans(backend));
        self.kubelet.expect(GPUS, &nvidia::list(&gpus));
        self.kubelet.expect(SERIAL, TWIN);
        self.kubelet.expect("example.com/tty", OTHER_TWIN);
        assert_eq!(host_files(&self.rig, &self.grant), ["/dev/ttyUSB0"]);
        let status = self.json(binary, &["status"]);
        let prepared =
            status["claims"].as_array().unwrap().iter().filter(|one| one["prepared"] == true);
        assert_eq!(Vec::from_iter(prepared.map(|one| one["name"].as_str().unwrap())), claims);
        assert_eq!(status["cordons"][0]["reason"], "fan");
        let held =
            status["resources"].as_array().unwrap().iter().map(|one| one["held"].as_u64().unwrap());
        assert_eq!(held.sum::<u64>(), 2 + claims.len() as u64);
    }
}

/// Runs `test` with each release.
fn each_release(test: impl Fn(&Release)) {
    let releases = Release::all();
    assert!(!releases.is_empty(), "run this with `make compat`");
    releases.iter().for_each(test);
}

/// Returns each scalar value in `document` with its path. The paths leave out arrays' indexes.
fn leaves(document: &Value) -> Vec<(String, &Value)> {
    fn below<'a>(step: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
        leaves(value).into_iter().map(|(path, leaf)| (format!("/{step}{path}"), leaf)).collect()
    }
    match document {
        Value::Object(map) => map.iter().flat_map(|(key, value)| below(key, value)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| below("*", item)).collect(),
        leaf => vec![(String::new(), leaf)],
    }
}

#[track_caller]
fn expect_kept<T: PartialEq + std::fmt::Debug>(what: &str, old: &[T], new: &[T]) {
    assert!(!old.is_empty(), "the release has nothing of {what}");
    let lost = Vec::from_iter(old.iter().filter(|one| !new.contains(one)));
    assert!(lost.is_empty(), "{what} has lost {lost:#?}");
}
