//! This module implements the daemon's side of one worker process.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use devplug_sdk::wire::Reply;
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::outage::Outage;

/// The maximum size of a message. A snapshot of 10,000 devices takes about 4 MiB.
const MAX_FRAME: usize = 64 << 20;
/// The socket closes a moment before the exit status can be read.
const EXIT_LAG: Duration = Duration::from_millis(250);

/// A running worker. Dropping it sends SIGKILL.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    socket: Framed<UnixStream, LengthDelimitedCodec>,
    /// Whether the backend asked for a scan during a call.
    woken: bool,
    /// When the reply to the last request is due, and how long that is after the request.
    deadline: (Instant, Duration),
    /// The number of requests that were sent before their turn.
    pub(crate) sent_ahead: usize,
}

impl Process {
    /// Starts a worker. The worker dies with the *thread* that calls this, so that must be the
    /// daemon's main thread.
    pub(crate) fn spawn(args: &[OsString]) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // This path stays valid when an upgrade replaces the executable.
        let child = Command::new("/proc/self/exe")
            .arg0("devplugd")
            .args(args)
            .stdin(OwnedFd::from(theirs))
            // What a vendor's library prints must not spoil a command's output.
            .stdout(io::stderr())
            // Ctrl-C is for the daemon, which then ends its workers.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME).new_codec();
        let socket = Framed::new(UnixStream::from_std(ours)?, codec);
        Ok(Self {
            child,
            socket,
            woken: false,
            deadline: (Instant::now(), Duration::ZERO),
            sent_ahead: 0,
        })
    }

    pub(crate) fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Sends the next requests now, so that the worker can begin. Each must be passed to
    /// [`send`](Self::send) later, which then only starts its time limit.
    pub(crate) async fn send_ahead(
        &mut self,
        requests: [Vec<u8>; 2],
        limit: Duration,
    ) -> Result<(), Outage> {
        let count = requests.len();
        for request in requests {
            self.send(request, limit).await?;
        }
        self.sent_ahead = count;
        Ok(())
    }

    /// Sends the bytes of a request. The worker must have answered all earlier ones.
    pub(crate) async fn send(&mut self, request: Vec<u8>, limit: Duration) -> Result<(), Outage> {
        self.deadline = (Instant::now() + limit, limit);
        if let Some(rest) = self.sent_ahead.checked_sub(1) {
            self.sent_ahead = rest;
            return Ok(());
        }
        // If the worker is gone, the wait for its reply says why.
        let sent = timeout_at(self.deadline.0, self.socket.send(request.as_slice())).await;
        sent.map(drop).map_err(|_| Outage::Timeout(limit))
    }

    /// Returns the bytes of the reply to the last request.
    pub(crate) async fn reply(&mut self) -> Result<BytesMut, Outage> {
        let (deadline, limit) = self.deadline;
        let reply = async {
            loop {
                match self.receive().await? {
                    bytes if is_wake(&bytes) => self.woken = true,
                    bytes => return Ok(bytes),
                }
            }
        };
        timeout_at(deadline, reply).await.unwrap_or(Err(Outage::Timeout(limit)))
    }

    /// Forgets that the backend has asked for a scan, because one is about to begin.
    pub(crate) fn forget_wakes(&mut self) {
        self.woken = false;
    }

    /// Returns when the backend asks for a scan. Cancelling the future loses nothing.
    pub(crate) async fn woken(&mut self) -> Result<(), Outage> {
        if std::mem::take(&mut self.woken) || is_wake(&self.receive().await?) {
            Ok(())
        } else {
            Err(Outage::Protocol("a reply to no call".to_owned()))
        }
    }

    /// Sends SIGKILL. The future ends when the process has ended, which may be never.
    pub(crate) fn kill(mut self) -> impl Future<Output = ()> {
        let _ = self.child.start_kill();
        async move { drop(self.child.wait().await) }
    }

    async fn receive(&mut self) -> Result<BytesMut, Outage> {
        match self.socket.next().await {
            Some(Ok(bytes)) => {
                // The rest of the buffer would keep all of a large reply allocated.
                *self.socket.read_buffer_mut() = BytesMut::from(&self.socket.read_buffer()[..]);
                Ok(bytes)
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                Err(Outage::Protocol(format!("it is over {} MiB", MAX_FRAME >> 20)))
            }
            Some(Err(_)) | None => {
                Err(Outage::Ended(match timeout(EXIT_LAG, self.child.wait()).await {
                    Ok(Ok(status)) => status.to_string(),
                    _ => "it closed its socket".to_owned(),
                }))
            }
        }
    }
}

fn is_wake(bytes: &[u8]) -> bool {
    bytes == Reply::Wake.encode()
}
