//! This module sends one netlink request and reads its replies.

use std::io;

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_MULTIPART, NLM_F_REQUEST, NetlinkDeserializable,
    NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

/// A change can interrupt a dump. After this many interrupted dumps, their union is used.
const ATTEMPTS: usize = 3;

/// Asks rtnetlink for a whole table, and passes each entry to `on_entry` at least once.
pub(super) fn dump<R: NetlinkDeserializable>(
    request: &RouteNetlinkMessage,
    mut on_entry: impl FnMut(R) -> io::Result<()>,
) -> io::Result<()> {
    for _ in 0..ATTEMPTS {
        if exchange(NETLINK_ROUTE, request.clone(), NLM_F_DUMP, &mut on_entry)? {
            break;
        }
    }
    Ok(())
}

/// Sends `request`, and passes each reply to `on_reply`. Returns whether the replies are
/// consistent, because a dump may skip entries that change while it runs.
pub(super) fn exchange<R: NetlinkDeserializable>(
    protocol: isize,
    request: impl NetlinkSerializable,
    flags: u16,
    mut on_reply: impl FnMut(R) -> io::Result<()>,
) -> io::Result<bool> {
    let mut request =
        NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
    request.header.flags = flags | NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let socket = Socket::new(protocol)?;
    socket.send_to(&bytes, &SocketAddr::new(0, 0), 0)?;
    let mut is_consistent = true;
    while !read(&socket.recv_from_full()?.0, &mut is_consistent, &mut on_reply)? {}
    Ok(is_consistent)
}

/// Passes the replies in one datagram to `on_reply`. Returns whether the last reply was among them.
pub(crate) fn read<R: NetlinkDeserializable>(
    mut rest: &[u8],
    is_consistent: &mut bool,
    mut on_reply: impl FnMut(R) -> io::Result<()>,
) -> io::Result<bool> {
    while !rest.is_empty() {
        let (header, payload) =
            NetlinkMessage::<R>::deserialize(rest).map_err(io::Error::other)?.into_parts();
        *is_consistent &= header.flags & NLM_F_DUMP_INTR == 0;
        match payload {
            NetlinkPayload::InnerMessage(reply) => on_reply(reply)?,
            NetlinkPayload::Done(done) => return check(done.code).map(|()| true),
            NetlinkPayload::Error(error) => return check(error.raw_code()).map(|()| true),
            _ => {}
        }
        if header.flags & NLM_F_MULTIPART == 0 {
            return Ok(true);
        }
        // The library parses one message, and leaves the step to the next one to its caller.
        rest = rest.get((header.length as usize).next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(false)
}

/// Turns a negative code into an error. The library's `to_io` overflows on `i32::MIN`, and the end
/// of a dump has no such method.
fn check(code: i32) -> io::Result<()> {
    if code < 0 { Err(io::Error::from_raw_os_error(code.saturating_neg())) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use netlink_packet_core::{Emitable, NLMSG_ERROR};

    use super::*;

    #[test]
    fn any_negative_code_is_an_error() {
        for (code, errno) in [(-19, 19), (i32::MIN, i32::MAX)] {
            let mut header = NetlinkHeader::default();
            (header.message_type, header.length) = (NLMSG_ERROR, 20);
            let mut datagram = vec![0; header.buffer_len()];
            header.emit(&mut datagram);
            datagram.extend(code.to_ne_bytes());
            let error = read(&datagram, &mut true, |_: RouteNetlinkMessage| Ok(())).unwrap_err();
            assert_eq!(error.raw_os_error(), Some(errno));
        }
    }
}
