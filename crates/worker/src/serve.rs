//! This module implements the worker's side, which answers the daemon's calls with one backend.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use devplug_sdk::Host;
use devplug_sdk::wire::{Answerer, Reply};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{dup2_stdin, getppid};

use crate::heap::{TRIM_AFTER, share_heaps, trim_heap};

/// The heap is trimmed after a reply of this size, which is that of about 100 devices.
const TRIM_THRESHOLD: usize = 40 << 10;

/// Serves the daemon on standard input until the daemon hangs up. The caller should then exit.
pub fn serve(name: &str, start: impl FnOnce(Arc<dyn Host>) -> Answerer) -> io::Result<()> {
    // A backend may have many threads, of which few work at once.
    share_heaps(2);
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Whatever the backend starts must not inherit the socket and keep it open.
    dup2_stdin(File::open("/dev/null")?)?;

    // A worker that hangs in a driver never reads the hang-up, so the kernel has to end it.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if getsockopt(&socket, sockopt::PeerCredentials)?.pid() != getppid().as_raw() {
        return Err(io::Error::other("the daemon is gone"));
    }
    // Without a name, `ps` would show the worker as "exe".
    prctl::set_name(&std::ffi::CString::new(format!("devplug-{name}"))?)?;

    // A panic on one of the backend's own threads would otherwise leave the backend partly working,
    // with no sign of it.
    let backend = name.to_owned();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!(backend, panic = panic.to_string(), "the backend panicked");
        std::process::exit(101);
    }));

    let daemon = Arc::new(DaemonConnection {
        backend: name.to_owned(),
        socket: Mutex::new(socket.try_clone()?),
    });
    let mut answer = start(daemon.clone());
    // Opening a backend leaves much free memory too.
    let mut largest_reply = usize::MAX;
    while let Some(request) = receive(&mut socket)? {
        let reply = answer(&request);
        daemon.send(&reply)?;
        largest_reply = largest_reply.max(reply.len());
        drop((request, reply));
        if largest_reply > TRIM_THRESHOLD && stays_idle(&socket) {
            trim_heap();
            largest_reply = 0;
        }
    }
    Ok(())
}

fn stays_idle(socket: &UnixStream) -> bool {
    let wait = PollTimeout::try_from(TRIM_AFTER).unwrap_or(PollTimeout::ZERO);
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], wait) == Ok(0)
}

/// Reads one message. The daemon's `LengthDelimitedCodec` needs an async runtime to drive it, and a
/// worker has none.
fn receive(socket: &mut UnixStream) -> io::Result<Option<Vec<u8>>> {
    let mut length = [0; 4];
    match socket.read_exact(&mut length) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut bytes)?;
    Ok(Some(bytes))
}

struct DaemonConnection {
    backend: String,
    /// The socket has a lock, because a backend's own threads send wakes between the replies.
    socket: Mutex<UnixStream>,
}

impl DaemonConnection {
    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        let mut socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        // One write wakes the daemon once.
        socket.write_all(&[&length.to_be_bytes(), bytes].concat())
    }
}

impl Host for DaemonConnection {
    fn wake(&self) {
        // The send fails only when the daemon is gone, and then nobody is left to scan.
        let _ = self.send(&Reply::Wake.encode());
    }

    fn warn(&self, message: &str) {
        tracing::warn!(backend = self.backend, warning = message, "the backend warns");
    }
}
