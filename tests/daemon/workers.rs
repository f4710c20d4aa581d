use devplug_testkit::{Signal, eventually, eventually_eq, put};

use crate::*;

const GPUS: &str = "nvidia.com/gpu";
const FUSE: &str = "example.com/fuse";

/// Returns a rig with three backends. `settings` go in `[backend.sriov]`.
fn three_backends(settings: &str) -> Rig {
    let rig = rig_with_vfs("");
    rig.nvml(1).install();
    rig.tree.node(None, "misc", "fuse", "10:229");
    let entries = entry(VFS, "sriov", "") + &entry(FUSE, "udev", "match.devnode = \"/dev/fuse\"");
    let others =
        format!("[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n[backend.udev]\n{QUICK}");
    rig.config(&format!("{others}\n[backend.sriov]\n{QUICK}\n{settings}\n{entries}"));
    rig
}

#[test]
fn a_worker_that_is_killed_and_then_frozen_comes_back_and_nobody_notices() {
    let rig = three_backends("timeout = \"2s\"\ngrace = \"1h\"");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    let lists =
        [(VFS, "0000:3b:02.0 0000:3b:02.1"), (FUSE, "fuse"), (GPUS, &crate::nvidia::list(&[true]))];
    lists.iter().for_each(|(resource, list)| kubelet.expect(resource, list));
    let others = || (daemon.worker("udev"), daemon.worker("nvidia"));
    let before = others();

    for (signal, reason) in
        [(Signal::SIGKILL, "SIGKILL"), (Signal::SIGSTOP, "did not answer within")]
    {
        let victim = daemon.worker("sriov");
        victim.signal(signal);
        eventually("a new worker", || {
            for (resource, _) in &lists {
                kubelet.admit("pod", resource, 1).unwrap();
            }
            kubelet.end("pod");
            if victim.is_alive() || daemon.worker("sriov") == victim { Err(()) } else { Ok(()) }
        });
        daemon.expect_log("the backend is down", "reason", reason);
        daemon.await_scans("sriov");
    }

    assert_eq!(others(), before);
    for (resource, _) in &lists {
        let seen = kubelet.seen(resource);
        assert_eq!((seen.registrations, seen.lists), (1, 1), "{resource}");
    }
    rig.tree.vf(PF, 2, Some("iavf"));
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1 0000:3b:02.2");
}

#[test]
fn admission_and_other_backends_do_not_wait_for_a_frozen_worker() {
    let rig = three_backends("timeout = \"24h\"");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1");
    kubelet.expect(FUSE, "fuse");
    daemon.worker("sriov").freeze();
    rig.tree.unplug(&rig.path("sys/devices/virtual/misc/fuse"));
    kubelet.expect(FUSE, "");
    assert_eq!(kubelet.admit("pod", VFS, 2).unwrap().grant.env.len(), 2);
}

#[test]
fn a_worker_dies_with_its_daemon_even_when_frozen() {
    let rig = three_backends("");
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(FUSE, "fuse");
    let workers = ["nvidia", "sriov", "udev"].map(|backend| daemon.worker(backend));
    workers[0].freeze();
    daemon.stop(Signal::SIGKILL);
    eventually_eq([false; 3], || workers.map(|worker| worker.is_alive()));
}

#[test]
fn a_backend_runs_only_while_its_awaited_paths_exist() {
    let rig = three_backends("wait_for = [\"$RIG/ready\"]\ngrace = \"0s\"");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    daemon.expect_log("the backend is waiting", "reason", "/ready does not exist");
    kubelet.expect(FUSE, "fuse");
    assert!(!kubelet.resources().contains(&VFS.to_owned()), "nothing registers before a good scan");

    put(&rig.path("ready"), "");
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1");
    let worker = daemon.worker("sriov");
    std::fs::remove_file(rig.path("ready")).unwrap();
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    eventually_eq(false, || worker.is_alive());
    put(&rig.path("ready"), "");
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1");
}

#[test]
fn a_backend_that_keeps_crashing_turns_unhealthy_alone_and_recovers() {
    let rig = rig_with_vfs("");
    let nvml = rig.nvml(1);
    nvml.install();
    let nvidia =
        format!("[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{QUICK}\ngrace = \"200ms\"");
    rig.config(&format!("{nvidia}\n{}", sriov(&entry(VFS, "sriov", ""))));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, &crate::nvidia::list(&[true]));
    nvml.set("signal", Signal::SIGSEGV as i32);
    kubelet.expect(GPUS, &crate::nvidia::list(&[false]));
    daemon.expect_log("device is unhealthy", "reason", "SIGSEGV");
    nvml.unset("signal");
    kubelet.expect(GPUS, &crate::nvidia::list(&[true]));
    kubelet.expect(VFS, BOTH);
    assert_eq!((kubelet.seen(VFS).lists, kubelet.seen(GPUS).registrations), (1, 1));
}

/// A process that is being traced stays a zombie that its parent cannot reap, much as one in
/// uninterruptible sleep stays alive.
#[test]
fn workers_that_cannot_be_reaped_are_capped() {
    let rig = three_backends("timeout = \"500ms\"\ngrace = \"0s\"");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    let stuck = [1, 2].map(|starts| {
        eventually_eq(true, || {
            daemon.records("the backend is up").iter().filter(|r| r["backend"] == "sriov").count()
                >= starts
        });
        let worker = daemon.worker("sriov");
        nix::sys::ptrace::seize(worker.pid(), nix::sys::ptrace::Options::empty()).unwrap();
        worker.signal(Signal::SIGKILL);
        eventually_eq(false, || worker.is_alive());
        worker
    });
    daemon.expect_log("device is unhealthy", "reason", "2 earlier workers are stuck");
    nix::sys::wait::waitpid(stuck[0].pid(), None).unwrap();
    kubelet.expect(VFS, BOTH);
    nix::sys::wait::waitpid(stuck[1].pid(), None).unwrap();
}
