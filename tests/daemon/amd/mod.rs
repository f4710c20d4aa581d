//! These tests cover the AMD backend, on made-up trees.

mod devices;
mod health;

use devplug_testkit::{AmdModel, Daemon, Kubelet, SysfsTree, eventually_eq, put};

use crate::operate::{expect_all, text};
use crate::*;

const GPUS: &str = "amd.com/gpu";

fn machine(model: AmdModel, modes: &[&str]) -> Rig {
    let rig = rig();
    rig.tree.amd_cards(model, modes);
    rig.config(&format!("[backend.amd]\n{QUICK}\nhold_down = \"0s\""));
    rig
}

fn serve(rig: &Rig, count: usize) -> (Kubelet, Daemon) {
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(count, || kubelet.seen(GPUS).healthy().len());
    (kubelet, daemon)
}

/// Writes a file in a card's directory.
fn write(rig: &Rig, card: usize, name: &str, contents: impl AsRef<[u8]>) {
    put(&rig.tree.pci_dir(&SysfsTree::amd_address(card)).join(name), contents);
}
