//! These tests check that what the node itself uses is withheld. The daemon runs in a network
//! namespace of its own, in which veths have the names of the made-up interfaces.

use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};

use devplug_testkit::{Daemon, Kubelet};

use super::*;

const VF0: &str = "0000:3b:02.0";
const VF1: &str = "0000:3b:02.1";
const LEASE: &str = "valid_lft 3600 preferred_lft 3600";

/// A made-up node whose VFs have the interfaces `vf0` and `vf1`.
struct Node {
    rig: Rig,
    /// This process keeps the namespace, and ends when its standard input closes.
    namespace: Child,
}

impl Node {
    fn new() -> Self {
        let rig = rig_with_vfs("");
        rig.tree.interface(&rig.tree.pci_dir(VF0), "vf0");
        rig.tree.interface(&rig.tree.pci_dir(VF1), "vf1");
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--net", "sh", "-c", "echo; exec cat"]);
        let mut namespace = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let is_ready = namespace.stdout.as_mut().unwrap().read_exact(&mut [0]).is_ok();
        assert!(is_ready, "this test needs user namespaces");
        let node = Self { rig, namespace };
        node.ip("link add vf0 type veth peer name vf1");
        node
    }

    fn enter(&self, command: &Command) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--user", "--net", "--preserve-credentials", "--target"]);
        nsenter.arg(self.namespace.id().to_string()).arg(command.get_program());
        nsenter.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        nsenter.args(command.get_args());
        nsenter
    }

    fn ip(&self, args: &str) {
        let status = self.enter(Command::new("ip").args(args.split_whitespace())).status();
        assert!(status.unwrap().success(), "ip {args}");
    }

    fn devices(&self) -> Value {
        let output = self.enter(&self.rig.command(&["devices", "--json"])).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    }

    fn serve(&self) -> (Kubelet, Daemon) {
        let run = self.rig.command(&["run", "--log-format=json", "--log-level=debug"]);
        (self.rig.kubelet(), Daemon::start(self.enter(&run)))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.namespace.wait();
    }
}

fn withheld(evidence: &str) -> String {
    format!("the node uses it: {evidence} (`ignore = [\"in_use\"]` offers it)")
}

#[test]
fn an_address_counts_unless_being_switched_on_gives_it() {
    let node = Node::new();
    for (address, evidence) in [
        ("192.0.2.7/24".to_owned(), Some("vf0 has the address 192.0.2.7")),
        ("192.0.2.7/24 label vf0:san".to_owned(), Some("vf0 has the address 192.0.2.7")),
        ("192.0.2.7 peer 192.0.2.1".to_owned(), Some("vf0 has the address 192.0.2.7")),
        ("fd00::7/64".to_owned(), Some("vf0 has the address fd00::7")),
        (format!("192.0.2.7/24 {LEASE}"), Some("vf0 has leased 192.0.2.7")),
        (format!("2001:db8::7/128 {LEASE}"), Some("vf0 has leased 2001:db8::7")),
        (format!("2001:db8::7/64 {LEASE}"), None),
        ("fe80::7/64".to_owned(), None),
        ("169.254.3.7/16".to_owned(), None),
    ] {
        node.ip(&format!("address add {address} dev vf0"));
        let survey = node.devices();
        assert_eq!(reason(&survey, VF0), evidence.map(withheld).unwrap_or_default(), "{address}");
        assert_eq!(ids(&survey, VFS).join(" "), evidence.map_or(BOTH, |_| VF1), "{address}");
        node.ip("address flush dev vf0");
    }
}

#[test]
fn a_master_or_an_upper_interface_counts() {
    let node = Node::new();
    let net = |address: &str, path: &str| node.rig.tree.pci_dir(address).join("net").join(path);
    symlink("../bond0", net(VF0, "vf0/master")).unwrap();
    symlink("../vf1.7", net(VF1, "vf1/upper_vf1.7")).unwrap();
    let survey = node.devices();
    assert_eq!(reason(&survey, VF0), withheld("vf0 is a member of bond0"));
    assert_eq!(reason(&survey, VF1), withheld("vf1.7 runs over vf1"));
    node.rig.config(&sriov(&entry(VFS, "sriov", "ignore = [\"in_use\"]")));
    assert_eq!(ids(&node.devices(), VFS).join(" "), BOTH);
}

#[test]
fn an_address_change_needs_no_timer_and_a_pod_keeps_its_vf() {
    let node = Node::new();
    let backend = "[backend.sriov]\nscan_interval = \"24h\"\nforget_after = \"1s\"";
    node.rig.config(&format!("{backend}\n{}", entry(VFS, "sriov", "")));
    let (kubelet, _daemon) = node.serve();
    kubelet.expect(VFS, BOTH);
    for address in ["192.0.2.7/24", "fd00::7/64 nodad"] {
        node.ip("link set vf0 up");
        node.ip(&format!("address add {address} dev vf0"));
        eventually_eq([VF1], || kubelet.seen(VFS).healthy());
        node.ip("address flush dev vf0");
        kubelet.expect(VFS, BOTH);
    }
    kubelet.allocate("pod", VFS, &[VF0]).unwrap();
    node.ip("address add 192.0.2.7/24 dev vf0");
    kubelet.expect(VFS, &format!("{VF0}! {VF1}"));
}

#[test]
fn a_vf_that_a_pod_has_returned_is_offered_whatever_it_gets_by_itself() {
    let node = Node::new();
    let (kubelet, daemon) = node.serve();
    kubelet.expect(VFS, BOTH);
    take_interface(&node.rig, &node.rig.tree.pci_dir(VF0), "vf0");
    daemon.await_scans("sriov");
    node.ip("link set vf0 name net1 up");
    node.rig.tree.interface(&node.rig.tree.pci_dir(VF0), "net1");
    for address in ["fe80::7/64", "2001:db8::7/64", "192.0.2.7/24"] {
        node.ip(&format!("address add {address} dev net1 {LEASE}"));
    }
    daemon.await_scans("sriov");
    assert_eq!(kubelet.seen(VFS).lists, 1);
    node.ip("address add 198.51.100.7/24 dev net1");
    kubelet.expect(VFS, VF1);
}

#[test]
fn leases_on_all_vfs_of_a_card_prove_nothing() {
    let node = Node::new();
    node.ip(&format!("address add 192.0.2.7/24 dev vf0 {LEASE}"));
    node.ip(&format!("address add 192.0.2.8/24 dev vf1 {LEASE}"));
    let (kubelet, daemon) = node.serve();
    kubelet.expect(VFS, BOTH);
    take_interface(&node.rig, &node.rig.tree.pci_dir(VF0), "vf0");
    daemon.await_scans("sriov");
    assert_eq!(kubelet.seen(VFS).lists, 1);
}

#[test]
fn a_whole_nic_counts_too_but_not_for_a_lease_and_not_against_its_vfs() {
    let (node, nic) = (Node::new(), "0000:af:00.0");
    node.rig.tree.pf(nic, "nic0", 0);
    node.ip("link add nic0 up type veth peer name ens1f0");
    node.ip("address add 198.51.100.1/24 dev ens1f0");
    node.ip(&format!("address add 192.0.2.7/24 dev nic0 {LEASE}"));
    assert_eq!(ids(&node.devices(), VFS), [VF0, VF1, nic]);
    node.ip("address add 203.0.113.7/24 dev nic0");
    assert_eq!(reason(&node.devices(), nic), withheld("nic0 has the address 203.0.113.7"));

    node.ip("route add default dev nic0");
    node.rig.config(&sriov(&entry(VFS, "sriov", "ignore = [\"default_route\"]")));
    assert_eq!(ids(&node.devices(), VFS), [VF0, VF1, nic]);
}
