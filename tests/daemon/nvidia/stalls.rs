//! These tests cover a driver that is slow, but alive.

use super::*;

#[test]
fn a_driver_that_stalls_for_longer_than_a_call_may_take_costs_no_card() {
    for cards in [1, 4] {
        let (rig, nvml) =
            machine(cards, "scan_interval = \"20ms\"\nhold_down = \"1h\"\ntimeout = \"3s\"");
        let (kubelet, daemon) = serve(&rig, GPUS);
        let calls = ["nvmlDeviceGetFieldValues", "nvmlDeviceGetCount_v2"];
        calls.iter().for_each(|call| nvml.set(&format!("latency_us.{call}"), 2_400_000));
        let stalls =
            || nvml.calls().iter().filter(|call| *call == "nvmlDeviceGetFieldValues 0").count();
        let before = stalls();
        eventually_eq(true, || stalls() >= before + 2);
        calls.iter().for_each(|call| nvml.unset(&format!("latency_us.{call}")));
        expect_lasting(&kubelet, &daemon, &nvml, 0, &list(&vec![true; cards as usize]));
        assert_eq!((kubelet.seen(GPUS).lists, daemon.records("the backend is down").len()), (1, 0));
    }
}

/// With the default `timeout`, which is 5 times longer, these times would be 65 s for the driver
/// and 7 s for each card.
#[test]
fn the_first_list_waits_for_a_driver_that_starts_its_cards_one_after_another() {
    let (rig, nvml) = machine(3, "timeout = \"2s\"");
    nvml.set("latency_us.nvmlInit_v2", 13_000_000);
    for card in 0..3 {
        nvml.set(
            &format!("gpu{card}/latency_us.nvmlDeviceGetHandleByIndex_v2"),
            1_400_000 * (card + 1),
        );
    }
    let (kubelet, daemon) = serve(&rig, GPUS);
    assert_eq!((kubelet.seen(GPUS).summary(), kubelet.seen(GPUS).lists), (list(&[true; 3]), 1));
    assert_eq!(daemon.records("the backend is down").len(), 0);
}
