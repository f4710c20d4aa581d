//! These tests cover VFs and NICs. No test restarts its daemon, except to show what a daemon that
//! starts late finds.

use std::fs::{self, File};

use devplug_testkit::{Daemon, Kubelet, Rig, Signal, entry, eventually_eq};

use crate::EVENTS_ONLY;
use crate::machine::{Udevd, rig, sh};
use crate::nic::Pf;

const NET: &str = "example.com/net";
const DPDK: &str = "example.com/dpdk";
const UIO: &str = "example.com/uio";
const NICS: &str = "example.com/nic";

/// Starts a kubelet and a daemon. Each of the `entries` is a name and the rest of its table.
fn serve(entries: &[(&str, &str)]) -> (Rig, Kubelet, Daemon) {
    let rig = rig();
    let text: String = entries.iter().map(|(name, rest)| entry(name, "sriov", rest)).collect();
    rig.config(&format!(
        "[backend.sriov]\n{EVENTS_ONLY}\ndamping = \"300ms\"\nhold_down = \"300ms\"\n{text}"
    ));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(entries.len(), || kubelet.resources().len());
    (rig, kubelet, daemon)
}

fn serve_vfs() -> (Rig, Kubelet, Daemon) {
    serve(&[
        (
            NET,
            r#"match = { pf_name = "eth*", device = "10ca", driver = "igbvf", link_type = "ether" }"#,
        ),
        (DPDK, r#"match = { kind = "vf", driver = "vfio-pci" }"#),
        (UIO, "match.driver = \"uio_pci_generic\"\noptions.vhost_net = true"),
    ])
}

#[test]
fn vfs_follow_their_count_and_the_cable() {
    let pf = Pf::new(1);
    let (_rig, kubelet, daemon) = serve_vfs();
    for count in [0, 7, 0, 3] {
        pf.set_vfs(count);
        kubelet.expect(NET, &pf.list(count, ""));
    }
    assert_eq!(kubelet.seen(NET).devices[&pf.vf(0)].topology.as_ref().unwrap().nodes[0].id, 1);

    pf.cable(false);
    kubelet.expect(NET, &pf.list(3, "!"));
    daemon.expect_log("device is unhealthy", "reason", "has no carrier");
    pf.cable(true);
    kubelet.expect(NET, &pf.list(3, ""));
    pf.switch("down");
    kubelet.expect(NET, &pf.list(3, "!"));
    daemon.expect_log("device is unhealthy", "reason", "is administratively down");
    pf.switch("up");
    kubelet.expect(NET, &pf.list(3, ""));
}

#[test]
fn a_vf_that_is_rebound_or_moved_into_a_pod_costs_no_scan_of_all() {
    let pf = Pf::new(1);
    pf.set_vfs(3);
    let (rig, kubelet, daemon) = serve_vfs();
    kubelet.expect(NET, &pf.list(3, ""));
    let scans = |has_read_all: bool| {
        daemon.records("scanned").iter().filter(|one| one["has_read_all"] == has_read_all).count()
    };
    let info = |pool: &str| {
        let name = format!("example.com-{pool}-{}-device.json", pf.vf(1));
        rig.path("host/var/run/k8s.cni.cncf.io/devinfo/dp").join(name).exists()
    };
    let to_vfio = || {
        pf.bind(1, "vfio-pci");
        kubelet.expect(DPDK, &pf.vf(1));
        assert_eq!((info("net"), info("dpdk")), (false, true));
    };
    let to_kernel = || {
        pf.bind(1, "igbvf");
        kubelet.expect(NET, &pf.list(3, ""));
        assert_eq!((info("net"), info("dpdk")), (true, false));
    };
    let into_pod = || {
        let before = scans(false) + scans(true);
        sh(&format!(
            "ip netns add changes; ip link set $(ls /sys/bus/pci/devices/{}/net) name temp_9
             ip link set temp_9 netns changes",
            pf.vf(1)
        ));
        eventually_eq(true, || scans(false) + scans(true) > before);
    };
    // A query that is late in the slow guest brings a scan of all, so each step's best round counts.
    let mut fewest = [usize::MAX; 3];
    eventually_eq([0; 3], || {
        for (step, fewest) in [&to_vfio as &dyn Fn(), &to_kernel, &into_pod].iter().zip(&mut fewest)
        {
            let before = scans(true);
            step();
            *fewest = (scans(true) - before).min(*fewest);
        }
        sh("ip netns delete changes");
        fewest
    });
}

/// A Perl script that opens the VF as a DPDK program does. Its arguments are the device files of
/// the VFIO container and of the group, and the VF's address.
const OPEN_THROUGH_VFIO: &str = r#"
open(my $container, "+<", $ARGV[0]) and open(my $group, "+<", $ARGV[1]) or die $!;
ioctl($group, 0x3B68, my $fd = pack("i", fileno $container)) or die $!; # VFIO_GROUP_SET_CONTAINER
ioctl($container, 0x3B66, 1) or die $!; # VFIO_SET_IOMMU, type 1
open(my $device, "+<&=", ioctl($group, 0x3B6A, my $name = "$ARGV[2]\0")) or die $!; # ..._GET_DEVICE_FD
my $id = "\0" x 4;
syscall(17, fileno $device, $id, 4, 7 << 40) == 4 or die $!; # pread of its config space
print unpack("H*", $id);
"#;

#[test]
fn a_rebind_moves_a_vf_and_the_granted_nodes_open_it() {
    let pf = Pf::new(1);
    sh("modprobe -a uio_pci_generic vhost_net");
    let (rig, kubelet, daemon) = serve_vfs();
    pf.set_vfs(3);
    kubelet.expect(NET, &pf.list(3, ""));
    pf.bind(1, "vfio-pci");
    pf.bind(2, "uio_pci_generic");
    kubelet.expect(NET, &pf.vf(0));
    kubelet.expect(DPDK, &pf.vf(1));
    kubelet.expect(UIO, &pf.vf(2));

    let grant = kubelet.admit("dpdk", DPDK, 1).unwrap().grant;
    let [group, container] = &grant.nodes[..] else { panic!("{grant:?}") };
    fs::write(rig.path("open.pl"), OPEN_THROUGH_VFIO).unwrap();
    let (script, address) = (rig.path("open.pl"), &grant.env["PCIDEVICE_EXAMPLE_COM_DPDK"]);
    let open =
        format!("perl {} {} {} {address}", script.display(), container.host_path, group.host_path);
    assert_eq!(sh(&open), "8680ca10");
    let nodes = kubelet.admit("uio", UIO, 1).unwrap().grant.nodes;
    assert_eq!(
        Vec::from_iter(nodes.iter().map(|node| &node.host_path)),
        ["/dev/net/tun", "/dev/uio0", "/dev/vhost-net"]
    );
    nodes.iter().for_each(|node| drop(File::open(&node.host_path).unwrap()));

    sh("modprobe -r vhost_net tun");

    pf.bind(1, "none");
    kubelet.expect(DPDK, &format!("{}!", pf.vf(1)));
    daemon.expect_log("device is unhealthy", "reason", "no driver is bound");
    pf.bind(1, "vfio-pci");
    kubelet.expect(DPDK, &pf.vf(1));
}

#[test]
fn a_vf_in_a_namespace_stays_listed_also_for_a_daemon_that_starts_later() {
    let pf = Pf::new(1);
    let (rig, kubelet, mut daemon) = serve_vfs();
    pf.set_vfs(2);
    kubelet.expect(NET, &pf.list(2, ""));
    let (lists, scans) = (kubelet.seen(NET).lists, daemon.records("scanned").len());
    let before = rig.devices();
    sh(&format!("ip netns add pod; ip link set $(ls {}/virtfn0/net) netns pod name net1", pf.dir));
    eventually_eq(true, || daemon.records("scanned").len() > scans);
    assert_eq!(rig.devices(), before);
    sh("ip -n pod link set net1 netns 1");
    assert_eq!(rig.devices(), before);
    sh("ip link set net1 netns pod");
    assert_eq!(kubelet.seen(NET).lists, lists);

    daemon.stop(Signal::SIGTERM);
    let daemon = rig.daemon();
    daemon.expect_log("registered with the kubelet", "resource", NET);
    kubelet.expect(NET, &pf.list(2, ""));
    assert!(daemon.records("device is unhealthy").is_empty());
    sh("ip netns del pod");
}

#[test]
fn a_pf_is_unplugged_and_plugged() {
    let pf = Pf::new(0);
    let (_rig, kubelet, _daemon) = serve_vfs();
    pf.set_vfs(2);
    kubelet.expect(NET, &pf.list(2, ""));
    kubelet.allocate("pod", NET, &[&pf.vf(0)]).unwrap();
    pf.unplug();
    kubelet.expect(NET, &pf.list(1, "!"));
    pf.plug();
    pf.switch("up");
    pf.set_vfs(2);
    kubelet.expect(NET, &pf.list(2, ""));
}

#[test]
fn a_pcie_error_makes_vfs_unhealthy_until_it_recovers() {
    let (pf, other) = (Pf::new(1), Pf::new(0));
    let (_rig, kubelet, daemon) = serve(&[(NET, "match.kind = \"vf\"\nignore = [\"link\"]")]);
    other.set_vfs(1);
    pf.set_vfs(2);
    let all = format!("{} {}", other.vf(0), pf.list(2, ""));
    kubelet.expect(NET, &all);
    pf.inject_error();
    daemon.expect_log("device is unhealthy", "reason", "is recovering from a PCIe error");
    daemon.expect_count("device is healthy again", 2);
    kubelet.expect(NET, &all);
    assert!(
        daemon.records("device is unhealthy").iter().all(|record| record["device"] != other.vf(0))
    );
}

#[test]
fn a_nic_that_carries_a_default_route_is_not_offered() {
    let (a, b) = (Pf::new(0), Pf::new(1));
    let (rig, kubelet, daemon) = serve(&[(NICS, "match.kind = \"pf\"\nignore = [\"link\"]")]);
    let both = format!("{} {}", a.address, b.address);
    kubelet.expect(NICS, &both);
    let run = |script: &str| sh(&format!("A={} B={}; {script}", a.name(), b.name()));
    let withheld = |reason: String| daemon.expect_log("device is not offered", "reason", &reason);

    run("ip route add default dev $A");
    kubelet.expect(NICS, b.address);
    withheld(format!("{} carries the node's IPv4 default route", a.name()));
    run("ip route del default");
    withheld("it carried a default route of the node".into());
    run("ip route add default dev $B table 7");
    kubelet.expect(NICS, "");
    a.switch("down");
    kubelet.expect(NICS, a.address);
    run(
        "ip link set $A up; ip route del default table 7; ip route add default nexthop dev $A nexthop dev $B",
    );
    kubelet.expect(NICS, "");
    run("ip route replace default dev $B; ip link set $A down");
    kubelet.expect(NICS, a.address);

    run("ip link add bond9 up type bond; ip link add link bond9 vlan9 up type vlan id 9
         ip link add br9 up type bridge; ip link set vlan9 master br9; ip -6 route add default dev br9
         ip link set $A down; ip link set $A master bond9");
    kubelet.expect(NICS, "");
    withheld(format!("{} carries the node's IPv6 default route, under br9", a.name()));

    // Pods' own namespaces show other routes, whichever sysfs they have. The command can rely on
    // neither the saved state nor its copy.
    let devices = rig.command(&["devices"]);
    let vars = devices
        .get_envs()
        .map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display()));
    let devices = format!(
        "env {} {} --state-dir=/none --plugin-dir=/none devices",
        Vec::from_iter(vars).join(" "),
        devices.get_program().display()
    );
    let route = "ip link set lo up; ip link add eth0 up type dummy; ip route add default dev eth0";
    for mount in ["true", "mount -t sysfs sysfs /sys"] {
        let output = sh(&format!("unshare -nm sh -ec '{mount}; {route}; {devices}'"));
        assert!(
            output.contains("0 allocatable") && output.contains("network namespace"),
            "{output}"
        );
    }

    let config = fs::read_to_string(rig.path("config.toml")).unwrap();
    rig.config(&config.replace("[\"link\"]", "[\"link\", \"default_route\"]"));
    kubelet.expect(NICS, &both);
    run("ip route del default; ip link del br9; ip link del bond9");
}

#[test]
fn a_vf_that_the_node_uses_is_not_offered_but_one_from_a_pod_is() {
    let pf = Pf::new(1);
    let (rig, kubelet, daemon) = serve(&[(NET, "match.kind = \"vf\"\nignore = [\"link\"]")]);
    pf.set_vfs(2);
    kubelet.expect(NET, &pf.list(2, ""));
    let run = |script: &str| sh(&format!("VF=$(ls {}/virtfn0/net); {script}", pf.dir));
    for (setup, reason, undo) in [
        ("ip address add 192.0.2.7/24 dev $VF", "address 192.0.2.7", "ip address flush dev $VF"),
        ("ip link add br7 type bridge; ip link set $VF master br7", "of br7", "ip link del br7"),
        ("ip link add link $VF vlan7 type vlan id 7", "vlan7 runs over", "ip link del vlan7"),
        ("ip link add link $VF mac7 type macvlan", "mac7 runs over", "ip link del mac7"),
    ] {
        run(setup);
        kubelet.expect(NET, &pf.vf(1));
        daemon.expect_log("device is not offered", "reason", reason);
        run(undo);
        kubelet.expect(NET, &pf.list(2, ""));
    }

    let (lists, before) = (kubelet.seen(NET).lists, rig.devices());
    run("ip netns add user; ip link set $VF netns user name net1; ip -n user link set net1 up
         ip -n user address add 192.0.2.8/24 dev net1; ip -n user link add link net1 v type vlan id 7");
    assert_eq!(rig.devices(), before);
    sh("ip netns del user");
    eventually_eq("net1", || run("echo $VF"));
    run("ip link set $VF up");
    eventually_eq(true, || run("ip address show dev $VF").contains("fe80::"));
    assert_eq!((kubelet.seen(NET).lists, rig.devices()), (lists, before));
}

#[test]
fn a_whole_nic_is_matched_by_its_name_while_a_pod_has_it_and_afterwards() {
    let (pf, _other) = (Pf::new(1), Pf::new(0));
    let name = pf.name();
    let (rig, kubelet, mut daemon) =
        serve(&[(NICS, &format!("match.interface = \"{name}\"\nignore = [\"link\"]"))]);
    kubelet.expect(NICS, pf.address);
    sh(&format!("ip netns add whole; ip link set {name} netns whole name net2"));
    daemon.stop(Signal::SIGTERM);
    let daemon = rig.daemon();
    daemon.expect_log("registered with the kubelet", "resource", NICS);
    let offered = || rig.devices()["resources"][0]["devices"][0]["id"].clone();
    assert_eq!(offered(), pf.address);
    let scans = daemon.records("scanned").len();
    sh("ip netns del whole");
    eventually_eq("net2", || pf.name());
    eventually_eq(true, || daemon.records("scanned").len() > scans);
    assert_eq!(offered(), pf.address);
    kubelet.expect(NICS, pf.address);
    sh("ip link set net2 name spare0");
    kubelet.expect(NICS, "");
    sh(&format!("ip link set spare0 name {name}"));
    kubelet.expect(NICS, pf.address);
}

#[test]
fn our_udev_rules_make_and_bind_vfs_and_keep_networkmanager_off_them() {
    let pf = Pf::new(0);
    let (_rig, kubelet, _daemon) = serve(&[
        (NET, "match = { kind = \"vf\", driver = \"igbvf\" }\nignore = [\"link\"]"),
        (DPDK, "match.driver = \"vfio-pci\"\nignore = [\"link\"]"),
    ]);
    // This is the example rule file, with this machine's addresses and a glob so wide that it
    // covers the PF.
    let node = include_str!("../../../udev-rules/70-devplugd-node.rules.example")
        .replace("#SUBSYSTEM", "SUBSYSTEM")
        .replace("0000:3b:00.0", pf.address)
        .replace("\"8\"", "\"3\"")
        .replace("0000:3b:02.[4-7]", "0000:41:?0.0");
    let _udevd = Udevd::start(&[
        ("70-devplugd-node.rules", &node),
        ("71-devplugd-sriov.rules", include_str!("../../../udev-rules/71-devplugd-sriov.rules")),
        (
            "72-devplugd-networkmanager.rules",
            include_str!("../../../udev-rules/72-devplugd-networkmanager.rules"),
        ),
    ]);
    let rebind = format!(
        "echo {0} >{1}/driver/unbind; echo {0} >/sys/bus/pci/drivers/igb/bind",
        pf.address, pf.dir
    );
    let replay_as_at_boot = format!("udevadm trigger --action=add {}", pf.dir);
    for prompt in [rebind, replay_as_at_boot] {
        pf.set_vfs(0);
        kubelet.expect(NET, "");
        kubelet.expect(DPDK, "");
        sh(&format!("{prompt}; udevadm settle"));
        kubelet.expect(DPDK, &pf.vf(0));
        kubelet.expect(NET, &format!("{} {}", pf.vf(1), pf.vf(2)));
    }
    let unmanaged = |dir: &str| {
        sh(&format!("udevadm settle; udevadm info {dir}/net/*")).contains("NM_UNMANAGED=1")
    };
    assert!(unmanaged(&format!("{}/virtfn1", pf.dir)) && !unmanaged(&pf.dir));
}
