//! This module keeps one backend's worker running: it starts the worker, enforces deadlines and
//! replaces it.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use devplug_sdk::wire::{DecodeError, ExtendedDescription, LabelsReply, Reply, Request, ScanReply};
use devplug_sdk::{
    ChangesRequest, Description, DeviceId, DoctorCheck, Error, ExtendedEdits, ExtendedEditsRequest,
    Labels, LabelsRequest, PrepareRequest, ScanRequest, Setup,
};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::bytes::BytesMut;
use tracing::debug;

use crate::outage::Outage;
use crate::process::Process;

/// A process in uninterruptible sleep ignores SIGKILL. No new worker starts while this many killed
/// ones still exist, so that they do not pile up.
const MAX_KILLED_WORKERS: usize = 2;

/// The settings for starting a backend.
#[derive(Debug, Clone)]
pub struct Launch {
    /// The backend's name, for the log.
    pub backend: String,
    /// The arguments that make this executable call [`serve`](crate::serve).
    pub args: Vec<OsString>,
    /// The setup that the backend is opened with.
    pub setup: Setup,
}

/// Owns a backend's worker. Any outage ends the worker, and the next scan starts another.
///
/// Use it on the main thread only: a worker dies with the thread that started it.
#[derive(Debug)]
pub struct Supervisor {
    launch: Launch,
    worker: Option<Process>,
    /// Whether the running worker's backend is open.
    is_open: bool,
    /// The description that the running worker gave.
    description: Option<ExtendedDescription>,
    killed_workers: JoinSet<()>,
    /// The hashes of the running worker's last snapshot, and of the edits that followed it.
    reply_hashes: Vec<u64>,
    hasher: RandomState,
}

impl Supervisor {
    /// Creates a supervisor. No worker starts until it is needed.
    pub fn new(launch: Launch) -> Self {
        Self {
            launch,
            worker: None,
            is_open: false,
            description: None,
            killed_workers: JoinSet::new(),
            reply_hashes: Vec::new(),
            hasher: RandomState::new(),
        }
    }

    /// Changes how the backend runs. The worker is replaced only if the options or the arguments
    /// change.
    pub fn configure(&mut self, launch: Launch) {
        let is_opening = self.worker.as_ref().is_some_and(|worker| worker.sent_ahead > 0);
        let was_opened_otherwise =
            (self.is_open || is_opening) && launch.setup.options != self.launch.setup.options;
        if was_opened_otherwise || launch.args != self.launch.args {
            self.stop();
        }
        self.launch = launch;
    }

    /// Returns the description, and starts a worker if none is running. Each worker is asked once.
    pub async fn describe(&mut self) -> Result<&Description, Outage> {
        Ok(&self.extended_description().await?.description)
    }

    /// Returns the backend's own check for `doctor`, which comes with its description.
    pub async fn doctor_check(&mut self) -> Result<Option<DoctorCheck>, Outage> {
        Ok(self.extended_description().await?.doctor_check.clone())
    }

    async fn extended_description(&mut self) -> Result<&ExtendedDescription, Outage> {
        let description = match self.description.take() {
            Some(known) => known,
            None => {
                self.start().await?;
                let bytes =
                    self.exchange(Request::Describe.encode(), self.launch.setup.timeout).await?;
                match self.decode(ExtendedDescription::decode, &bytes)? {
                    Some(description) => description,
                    None => {
                        let other = self.decode(Reply::decode, &bytes)?;
                        return Err(self.reject(other));
                    }
                }
            }
        };
        Ok(self.description.insert(description))
    }

    /// Starts the first worker, and has it open the backend, but does not wait for that. A later
    /// call meets any failure.
    pub async fn begin_opening(&mut self) {
        let requests =
            [Request::Describe, Request::Open(self.launch.setup.clone())].map(Request::encode);
        let limit = self.launch.setup.timeout;
        let begin = async {
            self.start().await?;
            self.running()?.send_ahead(requests, limit).await
        };
        if begin.await.is_err() {
            self.stop();
        }
    }

    /// Opens the backend unless it is open, in a new worker if none is running.
    pub async fn open(&mut self) -> Result<(), Outage> {
        if self.is_open {
            return Ok(());
        }
        let limit =
            self.launch.setup.timeout * self.extended_description().await?.open_timeout_factor;
        match self.call(Request::Open(self.launch.setup.clone()), limit).await? {
            Reply::Opened => self.is_open = true,
            other => return Err(self.reject(other)),
        }
        Ok(())
    }

    /// Scans, after opening the backend if necessary. With `changes_of`, the reply may have only the
    /// changes and these devices, unless this is the worker's first scan.
    pub async fn scan(
        &mut self,
        request: ScanRequest,
        changes_of: Option<Vec<DeviceId>>,
    ) -> Result<ScanReply, Outage> {
        let (bytes, accepts_changes) = self.request_scan(request, changes_of).await?;
        self.accept_scan(&bytes, self.hasher.hash_one(&bytes), accepts_changes)
    }

    /// Scans like [`scan`](Self::scan).
    ///
    /// With `last_edits`, this returns `None` if the snapshot and the answers to those requests are
    /// the same as after the last scan. In that case nothing is decoded, which saves most of a scan's
    /// time and memory.
    pub async fn rescan(
        &mut self,
        request: ScanRequest,
        changes_of: Option<Vec<DeviceId>>,
        last_edits: Option<&[ExtendedEditsRequest]>,
    ) -> Result<Option<ScanReply>, Outage> {
        let (bytes, accepts_changes) = self.request_scan(request, changes_of).await?;
        let mut reply_hashes = vec![self.hasher.hash_one(&bytes)];
        for request in last_edits.into_iter().flatten() {
            if self.reply_hashes.starts_with(&reply_hashes) {
                let limit = self.launch.setup.timeout;
                let answer = self.exchange(request.clone().encode(), limit).await?;
                reply_hashes.push(self.hasher.hash_one(answer));
            }
        }
        if last_edits.is_some() && reply_hashes == self.reply_hashes {
            return Ok(None);
        }
        self.accept_scan(&bytes, reply_hashes[0], accepts_changes).map(Some)
    }

    /// Returns the bytes of the reply, and whether it may have only the changes.
    async fn request_scan(
        &mut self,
        mut request: ScanRequest,
        changes_of: Option<Vec<DeviceId>>,
    ) -> Result<(BytesMut, bool), Outage> {
        // A new worker has no scan that its changes could refer to.
        request.full |= self.reply_hashes.is_empty();
        self.open().await?;
        self.running()?.forget_wakes();
        let changes_of = changes_of.filter(|_| !request.full);
        let accepts_changes = changes_of.is_some();
        let request = match changes_of {
            Some(devices) => ChangesRequest::new(request, devices).encode(),
            None => Request::Scan(request).encode(),
        };
        Ok((self.exchange(request, self.launch.setup.timeout).await?, accepts_changes))
    }

    fn accept_scan(
        &mut self,
        bytes: &[u8],
        hash: u64,
        accepts_changes: bool,
    ) -> Result<ScanReply, Outage> {
        self.reply_hashes = vec![hash];
        match self.answer_or_failure(ScanReply::decode, bytes)? {
            Ok(reply) if accepts_changes || reply.removed.is_none() => Ok(reply),
            Ok(reply) => Err(self.reject(Reply::Snapshot(reply.snapshot))),
            Err(error) => Err(self.reject(Reply::Failure(error))),
        }
    }

    /// Asks the worker of the last scan for edits. Each inner error concerns its request alone.
    pub async fn edits(
        &mut self,
        requests: &[ExtendedEditsRequest],
    ) -> Result<Vec<Result<ExtendedEdits, Error>>, Outage> {
        let (mut answers, mut last): (_, Option<BytesMut>) = (Vec::new(), None);
        for request in requests.iter().map(Some).chain([None]) {
            if let Some(request) = request {
                self.send(request.clone().encode(), self.launch.setup.timeout).await?;
            }
            // The worker has the next request by now, so both processes work at once.
            if let Some(bytes) = last.take() {
                self.reply_hashes.push(self.hasher.hash_one(&bytes));
                answers.push(self.answer_or_failure(ExtendedEdits::decode, &bytes)?);
            }
            if request.is_some() {
                last = Some(self.reply().await?);
            }
        }
        Ok(answers)
    }

    /// Asks the worker of the last scan for the node's labels. `request` runs only if the backend
    /// has any. The inner error concerns this request alone.
    pub async fn labels(
        &mut self,
        request: impl FnOnce(&Description) -> LabelsRequest,
    ) -> Result<Result<Labels, Error>, Outage> {
        let known = self.extended_description().await?;
        if !known.has_labels {
            return Ok(Ok(Labels::new()));
        }
        let request = request(&known.description).encode();
        let bytes = self.exchange(request, self.launch.setup.timeout).await?;
        Ok(self.answer_or_failure(LabelsReply::decode, &bytes)?.map(|reply| reply.labels))
    }

    fn answer_or_failure<T>(
        &mut self,
        decode: fn(&[u8]) -> Result<Option<T>, DecodeError>,
        bytes: &[u8],
    ) -> Result<Result<T, Error>, Outage> {
        if let Some(answer) = self.decode(decode, bytes)? {
            return Ok(Ok(answer));
        }
        match self.decode(Reply::decode, bytes)? {
            Reply::Failure(error) => Ok(Err(error)),
            other => Err(self.reject(other)),
        }
    }

    /// Asks the worker of the last scan to prepare devices. The inner error concerns this request
    /// alone. If the future is cancelled, the caller must [`stop`](Self::stop) the worker.
    pub async fn prepare(&mut self, request: PrepareRequest) -> Result<Result<(), Error>, Outage> {
        match self.call(Request::Prepare(request), self.launch.setup.timeout).await? {
            Reply::Prepared => Ok(Ok(())),
            Reply::Failure(error) => Ok(Err(error)),
            other => Err(self.reject(other)),
        }
    }

    /// Returns when the backend asks for a scan, or its worker ends. Cancelling the future loses
    /// nothing.
    pub async fn woken(&mut self) -> Result<(), Outage> {
        let result = self.running()?.woken().await;
        result.inspect_err(|_| self.stop())
    }

    /// Ends the worker, which closes everything that the backend has open.
    pub fn stop(&mut self) {
        (self.is_open, self.description) = (false, None);
        self.reply_hashes.clear();
        if let Some(worker) = self.worker.take() {
            self.killed_workers.spawn(worker.kill());
        }
    }

    async fn start(&mut self) -> Result<(), Outage> {
        if self.worker.is_some() {
            return Ok(());
        }
        while self.killed_workers.try_join_next().is_some() {}
        if self.killed_workers.len() >= MAX_KILLED_WORKERS {
            let freed = timeout(self.launch.setup.timeout, self.killed_workers.join_next()).await;
            freed.map_err(|_| Outage::Stuck(MAX_KILLED_WORKERS))?;
        }
        let worker = Process::spawn(&self.launch.args).map_err(Outage::Spawn)?;
        debug!(backend = self.launch.backend, pid = worker.id(), "worker started");
        self.worker = Some(worker);
        Ok(())
    }

    async fn call(&mut self, request: Request, limit: Duration) -> Result<Reply, Outage> {
        let bytes = self.exchange(request.encode(), limit).await?;
        self.decode(Reply::decode, &bytes)
    }

    fn decode<T>(
        &mut self,
        decode: fn(&[u8]) -> Result<T, DecodeError>,
        bytes: &[u8],
    ) -> Result<T, Outage> {
        decode(bytes).map_err(|e| Outage::Protocol(e.to_string())).inspect_err(|_| self.stop())
    }

    async fn exchange(&mut self, request: Vec<u8>, limit: Duration) -> Result<BytesMut, Outage> {
        self.send(request, limit).await?;
        self.reply().await
    }

    async fn send(&mut self, request: Vec<u8>, limit: Duration) -> Result<(), Outage> {
        let result = self.running()?.send(request, limit).await;
        result.inspect_err(|_| self.stop())
    }

    async fn reply(&mut self) -> Result<BytesMut, Outage> {
        let result = self.running()?.reply().await;
        result.inspect_err(|_| self.stop())
    }

    fn running(&mut self) -> Result<&mut Process, Outage> {
        self.worker.as_mut().ok_or_else(|| Outage::Ended("it was stopped".to_owned()))
    }

    fn reject(&mut self, reply: Reply) -> Outage {
        self.stop();
        match reply {
            Reply::Failure(error) => error.into(),
            _ => Outage::Protocol("the reply to another call".to_owned()),
        }
    }
}
