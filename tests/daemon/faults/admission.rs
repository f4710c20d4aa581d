//! These tests check that nothing else that the daemon does can delay Allocate.

use std::io::{BufRead, BufReader, Write};

use nix::sys::ptrace;

use super::*;

#[test]
fn pods_are_admitted_while_the_thread_that_does_all_else_is_stopped() {
    let rig = rig_with_vfs("");
    rig.config(&format!("[backend.sriov]\n{}", entry(VFS, "sriov", "")));
    let (kubelet, daemon) = (rig.kubelet(), start(&rig));
    kubelet.expect(VFS, BOTH);
    let main = daemon.process().pid();
    ptrace::seize(main, ptrace::Options::empty()).unwrap();
    // The main thread must not be stopped with the allocator locked, so it is stopped where it
    // waits for work.
    eventually_eq(true, || {
        ptrace::interrupt(main).unwrap();
        nix::sys::wait::waitpid(main, None).unwrap();
        let is_in_a_call = fs::read_to_string(format!("/proc/{main}/syscall")).unwrap();
        let number = is_in_a_call.split(' ').next().unwrap().parse().unwrap_or(-1);
        let is_idle = EPOLL_CALLS.contains(&number);
        if !is_idle {
            ptrace::cont(main, None).unwrap();
        }
        is_idle
    });
    assert_eq!(kubelet.admit("pod", VFS, 2).unwrap().ids.len(), 2);
    ptrace::detach(main, None).unwrap();
}

#[cfg(target_arch = "x86_64")]
const EPOLL_CALLS: [i64; 2] = [nix::libc::SYS_epoll_wait, nix::libc::SYS_epoll_pwait];
#[cfg(not(target_arch = "x86_64"))]
const EPOLL_CALLS: [i64; 1] = [nix::libc::SYS_epoll_pwait];

#[test]
fn when_nobody_reads_the_log_its_lines_are_dropped_and_counted() {
    let rig = rig_with_vfs("");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = nix::fcntl::fcntl(&writer, nix::fcntl::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; size.try_into().unwrap()]).unwrap();
    let mut command = rig.command(&["run"]);
    command.stderr(writer);
    let (kubelet, _daemon) = (rig.kubelet(), Daemon::start_unlogged(command));
    kubelet.expect(VFS, BOTH);
    // Each refusal logs the ID that was asked for.
    let unknown = "x".repeat(4000);
    (0..300).for_each(|_| drop(kubelet.allocate("pod", VFS, &[&unknown]).unwrap_err()));
    kubelet.admit("pod", VFS, 1).unwrap();
    rig.tree.carrier(PF, "ens1f0", false);
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    assert!(metric(&rig, "devplugd_dropped_log_lines_total").unwrap() > 0);
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("lines of the log were dropped")));
}

#[test]
fn a_daemon_whose_log_is_stuck_still_stops() {
    let rig = rig_with_vfs("");
    let (_reader, writer) = std::io::pipe().unwrap();
    let mut command = rig.command(&["run"]);
    command.stderr(writer);
    let (kubelet, mut daemon) = (rig.kubelet(), Daemon::start_unlogged(command));
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &[&"x".repeat(200_000)]).unwrap_err();
    assert!(daemon.stop(Signal::SIGTERM).success());
}
