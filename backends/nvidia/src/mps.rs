//! This module shares cards through NVIDIA's Multi-Process Service (MPS).
//!
//! CUDA programs lose their card when its MPS control daemon dies, so the control daemons belong to
//! a supervisor that outlives devplugd's restarts. The backend asks it for each card's limits with
//! a file, and reads the outcome from another. Only the serving daemon writes a backend's files, so
//! a command that merely tries a config changes no card.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, SystemTime};

use devplug_sdk::{
    AbsolutePath, Edits, Error, Host, HostFile, Merge, Mount, ResourceName, Setup, Size, Variable,
    Version,
};

use crate::driver::root::{Root, path_option};
use crate::nvml::Identity;
use devplug_mps_files::{DEFAULT_ROOT, MpsRoot, PROGRAMS, Request, Share, Status, encode};

/// The supervisor's status is read this often, so that a failure does not wait for the next scan.
const STATUS_POLL: Duration = Duration::from_millis(500);

/// When this process first requested a card, which is after it opened NVML.
static OPENED: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

/// A card that an entry shares through MPS.
pub(crate) struct SharedCard<'a> {
    pub(crate) identity: &'a Identity,
    pub(crate) memory: Option<Size>,
    pub(crate) driver_version: &'a str,
    pub(crate) driver_root: &'a Root,
    /// The driver's programs and libraries within that root, each by its name.
    pub(crate) programs: &'a BTreeMap<String, PathBuf>,
    pub(crate) libraries: &'a BTreeMap<String, PathBuf>,
}

pub(crate) struct MpsClient {
    root: MpsRoot,
    host: Arc<dyn Host>,
    is_watching: bool,
    /// The cards that were requested since the latest scan, or `None` before the first scan.
    requested: Option<BTreeSet<String>>,
    /// The cards that have a request's file although the previous scan led to no request.
    abandoned: BTreeSet<String>,
}

impl MpsClient {
    pub(crate) fn new(setup: &Setup, host: Arc<dyn Host>) -> Self {
        let root = MpsRoot(path_option(setup, "mps_root").unwrap_or_else(|| DEFAULT_ROOT.into()));
        Self { root, host, is_watching: false, requested: None, abandoned: BTreeSet::new() }
    }

    pub(crate) fn begin_scan(&mut self) {
        let on_disk = BTreeSet::from_iter(self.root.requests().into_keys());
        match self.requested.replace(BTreeSet::new()) {
            Some(requested) => self.abandoned = &on_disk - &requested,
            // Only the next scan can tell which of the files are still wanted.
            None if !on_disk.is_empty() => self.host.wake(),
            None => {}
        }
    }

    /// Returns the files that withdraw the requests of an earlier config. The daemon removes only
    /// those files that it has written itself. A card that cannot be read may still be wanted, and
    /// could not rejoin a control daemon that has clients, so its request stays.
    pub(crate) fn withdrawals(&self, is_readable: impl Fn(&str) -> bool) -> Vec<HostFile> {
        let is_requested = |card: &&String| self.requested.iter().any(|all| all.contains(*card));
        let cards = self.abandoned.iter().filter(|card| is_readable(card) && !is_requested(card));
        cards.flat_map(|card| self.request_file(card, None)).collect()
    }

    /// Adds MPS to a card's edits. Returns the reason if the card cannot take clients yet.
    pub(crate) fn share(
        &mut self,
        edits: &mut Edits,
        resource: &ResourceName,
        replicas: u32,
        card: &SharedCard,
    ) -> Result<Option<String>, Error> {
        let (uuid, request) = (card.identity.id.as_str(), request(resource, replicas, card)?);
        let pipe_dir = format!("/mps/{resource}/pipe");
        for (host_path, container_path) in
            [(self.root.pipe_dir(resource.as_str()), &*pipe_dir), (self.root.shm_dir(), "/dev/shm")]
        {
            let (host_path, container_path) = (absolute(&host_path)?, container_path.parse()?);
            edits.mounts.push(Mount { host_path, container_path, read_only: false });
        }
        edits.env.push(Variable::new("CUDA_MPS_PIPE_DIRECTORY", pipe_dir, Merge::Set)?);
        edits.files.push(self.request_file(uuid, Some(&request))?);
        self.requested.get_or_insert_default().insert(uuid.to_owned());

        let status = self.root.live_status();
        self.watch(&status)?;
        Ok(match status {
            None => Some(format!(
                "nothing runs its MPS control daemon; start `devplugd mps --root {}`",
                self.root.0.display()
            )),
            Some(mut status) => status.problems.remove(uuid).or_else(|| {
                let is_served = status.served.get(uuid) == Some(&request.share);
                (!is_served).then(|| "its MPS control daemon has not started yet".to_owned())
            }),
        })
    }

    fn request_file(&self, card: &str, request: Option<&Request>) -> Result<HostFile, Error> {
        let contents = encode(request).map_err(Error::failed)?;
        Ok(HostFile::new(absolute(&self.root.request_file(card))?, contents))
    }

    /// Starts a thread that asks for a scan whenever the status changes, unless there is one.
    fn watch(&mut self, status: &Option<Status>) -> Result<(), Error> {
        if self.is_watching {
            return Ok(());
        }
        let (root, host, mut last) = (self.root.clone(), Arc::clone(&self.host), status.clone());
        let watch = move || {
            loop {
                thread::sleep(STATUS_POLL);
                if std::mem::replace(&mut last, root.live_status()) != last {
                    host.wake();
                }
            }
        };
        thread::Builder::new().name("mps-status".to_owned()).spawn(watch).map_err(Error::failed)?;
        self.is_watching = true;
        Ok(())
    }
}

fn request(resource: &ResourceName, replicas: u32, card: &SharedCard) -> Result<Request, Error> {
    if replicas < 2 {
        return Err(Error::failed("MPS needs `replicas` of 2 or more"));
    }
    let turing: Version = "7.5".parse()?;
    let max_clients = if card.identity.capability >= Some(turing) { 48 } else { 16 };
    if replicas > max_clients {
        return Err(Error::Failed(format!(
            "MPS serves {max_clients} clients of this GPU at most, and `replicas` is {replicas}"
        )));
    }
    if let Some(missing) = PROGRAMS.iter().find(|name| !card.programs.contains_key(**name)) {
        let root = card.driver_root.local_dir.display();
        return Err(Error::Failed(format!("MPS needs {missing}, which is not under {root}")));
    }
    let local = |files: &BTreeMap<String, PathBuf>| {
        let plain = files.iter().filter(|(name, _)| !name.contains('/'));
        plain.map(|(name, file)| (name.clone(), card.driver_root.local(file))).collect()
    };
    let share = Share {
        resource: resource.to_string(),
        memory_limit_mib: card.memory.map(|Size(bytes)| (bytes / u64::from(replicas)) >> 20),
        thread_percentage: 100 / replicas,
        driver_version: card.driver_version.to_owned(),
    };
    let (programs, libraries) = (local(card.programs), local(card.libraries));
    Ok(Request { share, index: card.identity.index, opened: *OPENED, programs, libraries })
}

fn absolute(path: &Path) -> Result<AbsolutePath, Error> {
    Ok(path.to_string_lossy().parse()?)
}
