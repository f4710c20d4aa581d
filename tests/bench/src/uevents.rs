//! This module makes the kernel send real uevents in the benchmark's own network namespace.

use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Command, Stdio};

use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, sendto,
    setsockopt, socket, sockopt,
};

/// The number of veth pairs in each round. A round's events must fit the listener's buffer.
const PAIRS_A_ROUND: usize = 8;

fn open() -> OwnedFd {
    let protocol = SockProtocol::NetlinkKObjectUEvent;
    socket(AddressFamily::Netlink, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol).unwrap()
}

/// Makes the kernel announce a change to the made-up tree, without saying where.
pub fn announce(action: &str, keys: &[&str]) {
    send(action, "/devices/made-up", keys);
}

/// Makes the kernel announce a change to a made-up PCI function, as it would a real change.
pub fn announce_pci(action: &str, address: &str) {
    let path = format!("/devices/pci{}/{address}", &address[..7]);
    send(action, &path, &["SUBSYSTEM=pci", &format!("PCI_SLOT_NAME={address}")]);
}

fn send(action: &str, path: &str, keys: &[&str]) {
    const TYPE: u16 = 16;
    const REQUEST: u16 = 1;
    let text = format!("{action}@{path}\0ACTION={action}\0DEVPATH={path}\0{}\0", keys.join("\0"));
    let length = u32::try_from(16 + text.len()).unwrap().to_ne_bytes();
    let message =
        [&length[..], &TYPE.to_ne_bytes(), &REQUEST.to_ne_bytes(), &[0; 8], text.as_bytes()]
            .concat();
    sendto(open().as_raw_fd(), &message, &NetlinkAddr::new(0, 0), MsgFlags::empty()).unwrap();
}

/// Makes and deletes veths, as pods do, until the kernel has sent `count` uevents.
pub fn storm(count: usize) {
    let listener = open();
    setsockopt(&listener, sockopt::RcvBufForce, &(64 << 20))
        .or_else(|_| setsockopt(&listener, sockopt::RcvBuf, &(64 << 20)))
        .unwrap();
    bind(listener.as_raw_fd(), &NetlinkAddr::new(0, 1)).unwrap();
    let mut seen = 0;
    while seen < count {
        let pair = |n: usize| {
            format!("link add veth{n} group 9 type veth peer name pod{n}\nlink set veth{n} up\n")
        };
        let script = (0..PAIRS_A_ROUND).map(pair).collect::<String>() + "link delete group 9\n";
        ip(&script);
        let next = || recv(listener.as_raw_fd(), &mut [0; 4096], MsgFlags::MSG_DONTWAIT).ok();
        let heard = std::iter::from_fn(next).count();
        assert!(heard > 0, "the kernel sends no uevents here");
        seen += heard;
    }
}

/// Runs a batch of `ip` commands, with one on each line.
pub fn ip(script: &str) {
    let mut ip = Command::new("ip").args(["-batch", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    ip.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert!(ip.wait().unwrap().success());
}
