//! These tests check that one release carries on with what another has stored or served.

use devplug_testkit::Signal;

use super::*;

const FILES: [&str; 6] =
    ["config.history", "device.cordons", "dra.claims", "nvidia", "sriov", "udev"];

impl Node {
    /// Starts a daemon beside the leader, and then stops the old one, as a DaemonSet does.
    fn roll_to(&mut self, binary: &Path) {
        let mut last = std::mem::replace(&mut self.daemon, self.rig.daemon_of(binary, &[]));
        self.daemon.expect_count("serving", 1);
        eventually_eq(0, || self.rig.run_of(binary, &["probe", "ready"]).status);
        assert!(last.stop(Signal::SIGTERM).success());
        eventually_eq([DRIVER], || self.registry.drivers());
    }

    fn stored(&self) -> [Value; 6] {
        let read = |name| fs::read(self.rig.path(format!("state/default/{name}.json"))).unwrap();
        FILES.map(|name| serde_json::from_slice(&read(name)).unwrap())
    }
}

#[test]
#[ignore = "make compat"]
fn the_files_that_a_release_stored_open_whole() {
    each_release(|release| {
        let mut node = Node::set_up_by(&release.binary());
        node.daemon.stop(Signal::SIGTERM);
        let stored = node.stored();
        node.kubelet.restart();
        node.daemon = node.rig.daemon();
        node.expect(CURRENT.as_ref(), [false, false, true, true], &["first"]);
        assert_eq!(node.daemon.records("the state").len(), 0);

        // Each file comes back from its copy, which has only what this build understood.
        let copy =
            |name| node.rig.path(format!("kubelet/device-plugins/devplugd/default/{name}.json"));
        eventually_eq(true, || FILES.iter().all(|name| copy(name).exists()));
        node.daemon.kill();
        fs::remove_dir_all(node.rig.path("state")).unwrap();
        node.daemon = node.rig.daemon();
        node.expect(CURRENT.as_ref(), [false, false, true, true], &["first"]);
        for ((name, old), new) in FILES.iter().zip(&stored).zip(&node.stored()) {
            expect_kept(name, &leaves(old), &leaves(new));
        }
    });
}

#[test]
#[ignore = "make compat"]
fn a_rolling_update_and_its_rollback_keep_held_devices_faults_cordons_and_claims() {
    each_release(|release| {
        let (old, new) = (&release.binary(), Path::new(CURRENT));
        let mut node = Node::set_up_by(old);
        node.roll_to(new);
        node.expect(new, [false, false, true, true], &["first"]);
        assert!(node.prepare("rival", 0).is_err());
        node.registry.unprepare("rival").unwrap();
        node.prepare("second", 1).unwrap();
        node.nvml.xid(3, 79);
        node.json(new, &["uncordon", &FakeNvml::uuid(0)]);
        node.expect(new, [true, false, true, false], &["first", "second"]);

        node.roll_to(old);
        node.expect(old, [true, false, true, false], &["first", "second"]);
        assert_eq!(node.daemon.records("the state").len(), 0);
        node.registry.unprepare("first").unwrap();
        node.json(old, &["uncordon", &FakeNvml::uuid(3)]);

        // The release updates only the copy of the claims, so the other copies are stale by this
        // point.
        node.roll_to(new);
        node.expect(new, [true, false, true, true], &["second"]);
    });
}

#[test]
#[ignore = "make compat"]
fn a_fault_that_a_release_cleared_stays_away_when_this_build_takes_back_over() {
    each_release(|release| {
        let (old, new) = (&release.binary(), Path::new(CURRENT));
        let mut node = Node::set_up_by(new);
        let standby = std::mem::replace(&mut node.daemon, node.rig.daemon_of(old, &[]));
        node.daemon.expect_count("serving", 1);
        node.json(old, &["uncordon", &FakeNvml::uuid(0)]);
        node.daemon = standby;
        node.daemon.expect_count("serving", 2);
        node.expect(new, [true, false, true, true], &["first"]);
    });
}

#[test]
#[ignore = "make compat"]
fn a_backend_that_was_compiled_with_a_release_serves() {
    each_release(|release| {
        let rig = rig();
        rig.tree.uio("0000:5e:00.0", 0);
        let library =
            rig.install("libuio.so", fs::read(release.path("libdevplug_example.so")).unwrap());
        rig.config("[backend.uio]\nlibrary = \"$RIG/libuio.so\"");
        assert_eq!(rig.run(&["verify", library.to_str().unwrap()]).status, 0);
        let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
        kubelet.expect("example.com/uio", "0000:5e:00.0");
        let grant = kubelet.admit("pod", "example.com/uio", 1).unwrap().grant;
        assert_eq!(host_files(&rig, &grant), ["/dev/uio0"]);
        kubelet.start_container("example.com/uio", &["0000:5e:00.0"]).unwrap();
        assert_eq!(
            fs::read_to_string(rig.tree.pci_dir("0000:5e:00.0").join("reset")).unwrap(),
            "1"
        );
    });
}
