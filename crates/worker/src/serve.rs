//! The child's side: answers the daemon's calls with one backend.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use devplug_sdk::wire::{Reply, Request};
use devplug_sdk::{Backend, Error, Host, Setup};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{dup2_stdin, getppid};

/// Opens a backend of any type.
pub type Opener = fn(Setup, Arc<dyn Host>) -> Result<Box<dyn Backend>, Error>;

/// The [`Opener`] of `B`.
pub fn open<B: Backend + 'static>(
    setup: Setup,
    host: Arc<dyn Host>,
) -> Result<Box<dyn Backend>, Error> {
    Ok(Box::new(B::open(setup, host)?))
}

/// Serves the daemon on standard input until it hangs up. The caller should then exit.
pub fn serve(name: &str, opener: Opener) -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Whatever the backend starts must not inherit the socket and keep it open.
    dup2_stdin(File::open("/dev/null")?)?;

    // A worker that hangs in a driver never reads the hang-up, so the kernel has to end it.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if getsockopt(&socket, sockopt::PeerCredentials)?.pid() != getppid().as_raw() {
        return Err(io::Error::other("the daemon is gone"));
    }
    // Without this, `ps` would call it "exe".
    prctl::set_name(&std::ffi::CString::new(format!("devplug-{name}"))?)?;

    // A panic on one of the backend's own threads would otherwise leave it silently half dead.
    let backend = name.to_owned();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!(backend, panic = panic.to_string(), "the backend panicked");
        std::process::exit(101);
    }));

    let daemon =
        Arc::new(Daemon { backend: name.to_owned(), socket: Mutex::new(socket.try_clone()?) });
    let mut backend: Option<Box<dyn Backend>> = None;
    while let Some(request) = receive(&mut socket)? {
        let result = match (request, &mut backend) {
            (Request::Open(setup), None) => opener(setup, daemon.clone()).map(|opened| {
                backend = Some(opened);
                Reply::Opened
            }),
            (Request::Scan(request), Some(backend)) => backend.scan(request).map(Reply::Snapshot),
            (Request::Edits(request), Some(backend)) => backend.edits(request).map(Reply::Edits),
            _ => Err(Error::failed("`open` must be the first call, and come once")),
        };
        daemon.send(result.unwrap_or_else(Reply::Failure))?;
    }
    Ok(())
}

fn receive(socket: &mut UnixStream) -> io::Result<Option<Request>> {
    let mut length = [0; 4];
    match socket.read_exact(&mut length) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    let mut bytes = Vec::new();
    socket.take(u32::from_be_bytes(length).into()).read_to_end(&mut bytes)?;
    Request::decode(&bytes).map(Some).map_err(io::Error::other)
}

struct Daemon {
    backend: String,
    /// Locked, because a backend's own threads send wakes between the replies.
    socket: Mutex<UnixStream>,
}

impl Daemon {
    fn send(&self, reply: Reply) -> io::Result<()> {
        let bytes = reply.encode();
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        let mut socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        socket.write_all(&length.to_be_bytes())?;
        socket.write_all(&bytes)
    }
}

impl Host for Daemon {
    fn wake(&self) {
        // It fails only when the daemon is gone, and then nobody is left to scan.
        let _ = self.send(Reply::Wake);
    }

    fn warn(&self, message: &str) {
        tracing::warn!(backend = self.backend, warning = message, "the backend warns");
    }
}
