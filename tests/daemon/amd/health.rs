//! These tests check that a card's failure takes out that card, with all its partitions, and no
//! other.

use devplug_testkit::Signal;

use super::*;

const HEALTHY: &str = "0000:10:00.0 0000:11:00.0 amdgpu_xcp_7";
const FIRST_DOWN: &str = "0000:10:00.0! 0000:11:00.0 amdgpu_xcp_7";
const SECOND_DOWN: &str = "0000:10:00.0 0000:11:00.0! amdgpu_xcp_7!";

fn two_cards() -> (Rig, Kubelet, Daemon) {
    let rig = machine(AmdModel::Mi300x, &["SPX", "DPX"]);
    let (kubelet, daemon) = serve(&rig, 3);
    (rig, kubelet, daemon)
}

#[test]
fn an_uncorrectable_error_outlasts_a_restart_and_a_new_mode_and_ends_with_a_rebind() {
    let (rig, kubelet, mut daemon) = two_cards();
    write(&rig, 0, "ras/umc_err_count", "ue: 0\nce: 900\nde: 3\n");
    write(&rig, 1, "ras/gfx_err_count", "ue: 2\nce: 0\n");
    kubelet.expect(GPUS, SECOND_DOWN);
    expect_all(&text(&rig, &["status"]), &["uncorrectable errors: 2 in the block gfx"]);

    daemon.stop(Signal::SIGTERM);
    write(&rig, 1, "ras/gfx_err_count", "Query currently inaccessible\n");
    rig.tree.amd_cards(AmdModel::Mi300x, &["SPX", "SPX"]);
    let daemon = rig.daemon();
    daemon.await_scans("amd");
    kubelet.expect(GPUS, "0000:10:00.0 0000:11:00.0!");
    // The old link is kept, so that the new one cannot have its inode.
    std::fs::hard_link(rig.tree.pci_dir("0000:11:00.0").join("driver"), rig.path("old")).unwrap();
    rig.tree.bind("0000:11:00.0", Some("amdgpu"));
    kubelet.expect(GPUS, "0000:10:00.0 0000:11:00.0");
}

#[test]
fn an_error_from_before_the_start_counts_and_an_uncordon_ends_it_until_the_next() {
    let rig = machine(AmdModel::Mi300x, &["SPX", "DPX"]);
    write(&rig, 1, "ras/aca_umc", "ue: 1\nce: 0\n");
    let (kubelet, daemon) = serve(&rig, 1);
    text(&rig, &["uncordon", "card-0000:11:00.0"]);
    daemon.await_scans("amd");
    kubelet.expect(GPUS, HEALTHY);
    write(&rig, 1, "ras/aca_umc", "ue: 2\nce: 0\n");
    kubelet.expect(GPUS, SECOND_DOWN);
    write(&rig, 1, "ras/aca_umc", "ue: 0\nce: 0\n");
    kubelet.expect(GPUS, HEALTHY);
}

#[test]
fn a_card_is_unhealthy_while_it_shows_a_problem() {
    let (rig, kubelet, _daemon) = two_cards();
    let counters = ["ras/umc_err_count", "ras/gfx_err_count"];
    let page = |flag: &str| format!("0x00000001 : 0x00001000 : {flag}\n").into_bytes();
    for (files, bad, good, reason) in [
        (&["config"][..], vec![0xff; 64], vec![0x10; 64], "has fallen off the bus"),
        (&["ras/gpu_vram_bad_pages"], page("F"), page("R"), "could not retire"),
        (&counters, b"Query currently inaccessible\n".into(), b"ue: 0\n".into(), "is being reset"),
    ] {
        files.iter().for_each(|file| write(&rig, 0, file, &bad));
        kubelet.expect(GPUS, FIRST_DOWN);
        expect_all(&text(&rig, &["status"]), &[reason]);
        files.iter().for_each(|file| write(&rig, 0, file, &good));
        kubelet.expect(GPUS, HEALTHY);
    }
}

#[test]
fn a_reset_that_is_over_keeps_the_card_out_for_the_recovery_delay() {
    let rig = machine(AmdModel::Mi300x, &["SPX", "DPX"]);
    rig.config(&format!("[backend.amd]\n{QUICK}\nhold_down = \"1h\""));
    let events = |count| format!("current seqno: 9\nFatal Error: count:{count}, last_seqno:8\n");
    write(&rig, 0, "ras/event_state", events(1));
    let (kubelet, _daemon) = serve(&rig, 3);
    write(&rig, 0, "ras/event_state", events(2));
    kubelet.expect(GPUS, FIRST_DOWN);
    std::os::unix::fs::symlink("../devcd1", rig.tree.pci_dir("0000:11:00.0").join("devcoredump"))
        .unwrap();
    kubelet.expect(GPUS, "0000:10:00.0! 0000:11:00.0! amdgpu_xcp_7!");
    eventually_eq(true, || text(&rig, &["status"]).contains("hung, and was reset (that is over"));
}

#[test]
fn a_card_that_is_gone_takes_its_partitions_along() {
    let (rig, kubelet, _daemon) = two_cards();
    kubelet.allocate("pod", GPUS, &["amdgpu_xcp_7"]).unwrap();
    rig.tree.bind("0000:11:00.0", None);
    kubelet.expect(GPUS, "0000:10:00.0 amdgpu_xcp_7!");
}

#[test]
fn a_card_whose_counters_block_holds_up_no_other_and_a_suspended_one_is_not_asked() {
    let rig = machine(AmdModel::Mi300x, &["SPX", "DPX"]);
    rig.config(&format!("[backend.amd]\n{QUICK}\ntimeout = \"4s\"\nhold_down = \"0s\""));
    let fifo = rig.tree.pci_dir("0000:10:00.0").join("ras/sdma_err_count");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    write(&rig, 1, "power/runtime_status", "suspended\n");
    write(&rig, 1, "config", [0xff; 64]);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, FIRST_DOWN);
    expect_all(&text(&rig, &["status"]), &["does not answer"]);
    write(&rig, 1, "power/runtime_status", "active\n");
    kubelet.expect(GPUS, "0000:10:00.0! 0000:11:00.0! amdgpu_xcp_7!");
}
