//! This test runs the example backend with a VF on the real UIO driver.

use std::fs::{self, File};

use crate::EVENTS_ONLY;
use crate::machine::{rig, sh};
use crate::nic::Pf;

const UIO: &str = "example.com/uio";

#[test]
fn the_example_follows_the_kernels_events_and_resets_a_card() {
    let (pf, rig) = (Pf::new(1), rig());
    let library = rig.rust_library("libuio.so", "example");
    rig.config(&format!("[backend.uio]\nlibrary = \"$RIG/libuio.so\"\n{EVENTS_ONLY}"));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(UIO, "");
    sh("modprobe uio_pci_generic");
    pf.set_vfs(1);
    pf.bind(0, "uio_pci_generic");
    let vf = pf.vf(0);
    kubelet.expect(UIO, &vf);
    let verified = rig.run(&["verify", "--scans=3", "--slow=1m", library.to_str().unwrap()]);
    assert!(
        verified.stdout.starts_with(library.to_str().unwrap()) && verified.status == 0,
        "{verified:?}"
    );

    let grant = kubelet.admit("pod", UIO, 1).unwrap().grant;
    File::open(&grant.nodes[0].host_path).unwrap();
    kubelet.start_container(UIO, &[&vf]).unwrap();
    // With no reset method left for the VF, the kernel refuses the reset.
    fs::write(format!("/sys/bus/pci/devices/{vf}/reset_method"), "\n").unwrap();
    assert!(kubelet.start_container(UIO, &[&vf]).unwrap_err().message().contains("cannot reset"));

    pf.set_vfs(0);
    kubelet.expect(UIO, &format!("{vf}!"));
}
