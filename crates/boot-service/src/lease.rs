//! This module takes a lease on a file, which makes other processes wait when they open it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::errno::Errno;
use nix::libc::{F_SETLEASE, F_WRLCK, fcntl};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A write lease, which ends when it is dropped. The kernel ends it too once a process has waited
/// for `fs.lease-break-time`, which is 45 s by default.
pub(crate) struct Lease {
    _file: File,
    breaks: Signal,
}

impl Lease {
    #[allow(unsafe_code)]
    pub(crate) fn take(path: &Path) -> io::Result<Self> {
        // The handler comes first, because the signal would otherwise end this process.
        let (breaks, file) = (signal(SignalKind::io())?, File::open(path)?);
        // SAFETY: the descriptor is open, and this command takes an integer and no pointer.
        Errno::result(unsafe { fcntl(file.as_raw_fd(), F_SETLEASE, F_WRLCK) })?;
        Ok(Self { _file: file, breaks })
    }

    /// Returns when a process has begun to wait.
    pub(crate) async fn until_opened(&mut self) {
        self.breaks.recv().await;
    }
}
