//! This crate defines the files through which the NVIDIA backend and the MPS supervisor talk. It is
//! all that the supervisor knows of the backend.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// NVIDIA's plugin uses this directory too, and running pods have parts of it mounted.
pub const DEFAULT_ROOT: &str = "/run/nvidia/mps";
/// The format of the files. The supervisor can be of an older release than the daemon.
const VERSION: u32 = 1;

/// This program is both the control daemon and its client.
pub const CONTROL: &str = "nvidia-cuda-mps-control";
/// This program sets the compute mode.
pub const SMI: &str = "nvidia-smi";
/// The programs of the driver that MPS needs.
pub const PROGRAMS: [&str; 3] = [CONTROL, "nvidia-cuda-mps-server", SMI];

/// How a control daemon shares one card. None of this can change while the daemon has clients.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// The resource whose control daemon has the card.
    pub resource: String,
    /// The most memory that one client may take, if the card's size is known.
    pub memory_limit_mib: Option<u64>,
    /// The part of the card's threads that one client may use.
    pub thread_percentage: u32,
    /// The version of the driver whose programs run.
    pub driver_version: String,
}

/// The backend's request for one card.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// How the card is to be shared.
    pub share: Share,
    /// NVML's index of the card.
    pub index: u32,
    /// This changes whenever NVML has been closed. The card may have been reset meanwhile, which
    /// ends its compute mode.
    pub opened: SystemTime,
    /// The driver's programs, each by its name, at the paths that the daemon sees.
    pub programs: BTreeMap<String, PathBuf>,
    /// The same for its libraries.
    pub libraries: BTreeMap<String, PathBuf>,
}

/// The supervisor's record, which names each card by its UUID.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The cards that a running control daemon serves.
    pub served: BTreeMap<String, Share>,
    /// The reason why a requested card cannot take clients.
    pub problems: BTreeMap<String, String>,
    /// The cards whose compute mode the supervisor has changed, and must change back.
    pub exclusive: BTreeSet<String>,
    /// The resources whose control daemons were told to quit, and so take no new clients.
    pub quitting: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    data: Option<T>,
}

/// The directory of all that MPS needs on the host. No resource's name begins with a dot, so the
/// directories of resources cannot clash with these files.
#[derive(Debug, Clone)]
pub struct MpsRoot(pub PathBuf);

impl MpsRoot {
    /// Returns the directory through which clients reach a resource's control daemon.
    pub fn pipe_dir(&self, resource: &str) -> PathBuf {
        self.0.join(resource).join("pipe")
    }

    /// Returns the directory of a control daemon's logs.
    pub fn log_dir(&self, resource: &str) -> PathBuf {
        self.0.join(resource).join("log")
    }

    /// The control daemons and all of their clients have this directory as `/dev/shm`.
    pub fn shm_dir(&self) -> PathBuf {
        self.0.join("shm")
    }

    /// Returns the directory of symbolic links to the driver's programs.
    pub fn program_dir(&self) -> PathBuf {
        self.0.join(".driver/bin")
    }

    /// Returns the directory of symbolic links to the driver's libraries.
    pub fn library_dir(&self) -> PathBuf {
        self.0.join(".driver/lib")
    }

    /// Returns the directory of the requests.
    pub fn request_dir(&self) -> PathBuf {
        self.0.join(".requests")
    }

    /// Returns the path of the request for the card with this UUID.
    pub fn request_file(&self, card: &str) -> PathBuf {
        self.request_dir().join(format!("{card}.json"))
    }

    /// The supervisor keeps this file locked.
    pub fn lock_file(&self) -> PathBuf {
        self.0.join(".lock")
    }

    fn status_file(&self) -> PathBuf {
        self.0.join(".status.json")
    }

    /// Returns the requests, by their cards' UUIDs.
    pub fn requests(&self) -> BTreeMap<String, Request> {
        let paths = fs::read_dir(self.request_dir()).into_iter().flatten().flatten();
        let request = |path: PathBuf| {
            Some((path.file_name()?.to_str()?.strip_suffix(".json")?.to_owned(), read(&path)?))
        };
        paths.filter_map(|entry| request(entry.path())).collect()
    }

    /// Returns the status that was last written, by whichever supervisor.
    pub fn last_status(&self) -> Status {
        read(&self.status_file()).unwrap_or_default()
    }

    /// Returns the status, or `None` if no supervisor is running.
    pub fn live_status(&self) -> Option<Status> {
        let is_locked = File::open(self.lock_file()).ok()?.try_lock_shared().is_err();
        is_locked.then(|| self.last_status())
    }

    /// Replaces the status at once.
    pub fn write_status(&self, status: &Status) -> io::Result<()> {
        let temporary = self.status_file().with_extension("new");
        fs::write(&temporary, encode(Some(status))?)?;
        fs::rename(temporary, self.status_file())
    }
}

/// Returns the contents of a file. A request's file with no data withdraws the request.
pub fn encode<T: Serialize>(data: Option<&T>) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec_pretty(&Versioned { version: VERSION, data })
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let file: Versioned<T> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    file.data.filter(|_| file.version == VERSION)
}
