//! This module defines the trait that every backend implements.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::changes::{Changes, ChangesRequest};
use crate::describe::Description;
use crate::doctor::DoctorCheck;
use crate::edits::{EditsRequest, ResourceEdits};
use crate::extended_edits::{ExtendedEdits, ExtendedEditsRequest};
use crate::invalid::Invalid;
use crate::labels::{Labels, LabelsRequest};
use crate::name::{DeviceId, ResourceName};
use crate::scan::{ScanRequest, Snapshot};
use crate::value::Options;

pub(crate) const DEFAULT_OPEN_TIMEOUT_FACTOR: u32 = 6;

/// Finds one family of hardware.
///
/// A backend runs in a worker process of its own and gets one call at a time. A call may block: if
/// it misses its deadline, or the process crashes, the daemon starts a new worker.
///
/// ```
/// use devplug_sdk::*;
/// use std::sync::Arc;
///
/// struct Fuse(Setup);
///
/// impl Backend for Fuse {
///     fn describe() -> Description {
///         Description { triggers: vec![Trigger::Subsystem("misc".into())], ..Default::default() }
///     }
///
///     fn open(setup: Setup, _: Arc<dyn Host>) -> Result<Self, Error> {
///         Ok(Self(setup))
///     }
///
///     fn scan(&mut self, _: ScanRequest) -> Result<Snapshot, Error> {
///         let mut snapshot = Snapshot::default();
///         if self.0.dev_root.join("fuse").exists() {
///             snapshot.devices.push(Device::new("fuse".parse()?));
///         }
///         Ok(snapshot)
///     }
///
///     fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
///         let edits = Edits { nodes: vec![Node::new("/dev/fuse".parse()?)], ..Default::default() };
///         let devices = request.devices.into_iter().map(|id| (id, Ok(edits.clone()))).collect();
///         Ok(ResourceEdits { devices, ..Default::default() })
///     }
/// }
///
/// export!(Fuse);
///
/// # struct Quiet;
/// # impl Host for Quiet {
/// #     fn wake(&self) {}
/// #     fn warn(&self, _: &str) {}
/// # }
/// // A test points the backend at a made-up machine.
/// let setup = Setup { dev_root: "/nowhere".into(), ..Default::default() };
/// let mut fuse = Fuse::open(setup, Arc::new(Quiet))?;
/// assert_eq!(fuse.scan(ScanRequest::default())?.devices, []);
/// # Ok::<(), Error>(())
/// ```
pub trait Backend: Sized {
    /// Resets devices between uses. The function runs before each start of a container that has
    /// the devices to itself, restarts included, and never for shared devices. After an error the
    /// container does not start, and the kubelet tries again. A scan follows either way.
    ///
    /// This is a constant because the kubelet must be told beforehand whether there is such a call.
    ///
    /// ```
    /// # use devplug_sdk::*;
    /// # struct Card;
    /// impl Backend for Card {
    ///     const PREPARE: Option<Prepare<Self>> = Some(Self::scrub);
    /// #   fn describe() -> Description { Description::default() }
    /// #   fn open(_: Setup, _: std::sync::Arc<dyn Host>) -> Result<Self, Error> { Ok(Self) }
    /// #   fn scan(&mut self, _: ScanRequest) -> Result<Snapshot, Error> { Ok(Default::default()) }
    /// #   fn edits(&mut self, _: EditsRequest) -> Result<ResourceEdits, Error> { Ok(Default::default()) }
    /// }
    ///
    /// impl Card {
    ///     fn scrub(&mut self, request: PrepareRequest) -> Result<(), Error> {
    ///         for id in request.devices {
    ///             std::fs::write(format!("/sys/class/acme/{id}/scrub"), "1").map_err(Error::failed)?;
    ///         }
    ///         Ok(())
    ///     }
    /// }
    /// assert!(Description::of::<Card>().prepares);
    /// ```
    const PREPARE: Option<Prepare<Self>> = None;

    /// Returns labels for the node, such as the model of its cards. The function runs after each
    /// scan if the config asks for labels, and should answer from what the scan has read. Each key
    /// needs a prefix outside `kubernetes.io` and `k8s.io`. The daemon drops a label that is not
    /// valid, and after an error it keeps the labels that the node has.
    ///
    /// ```
    /// # use devplug_sdk::*;
    /// # struct Card;
    /// impl Backend for Card {
    ///     const LABELS: Option<Labeller<Self>> = Some(Self::labels);
    /// #   fn describe() -> Description { Description::default() }
    /// #   fn open(_: Setup, _: std::sync::Arc<dyn Host>) -> Result<Self, Error> { Ok(Self) }
    /// #   fn scan(&mut self, _: ScanRequest) -> Result<Snapshot, Error> { Ok(Default::default()) }
    /// #   fn edits(&mut self, _: EditsRequest) -> Result<ResourceEdits, Error> { Ok(Default::default()) }
    /// }
    ///
    /// impl Card {
    ///     fn labels(&mut self, request: LabelsRequest) -> Result<Labels, Error> {
    ///         let cards: usize = request.entries.iter().map(|entry| entry.devices.len()).sum();
    ///         Ok(Labels::from([("acme.example/cards".into(), cards.to_string())]))
    ///     }
    /// }
    /// assert_eq!(Card.labels(LabelsRequest::default())?["acme.example/cards"], "0");
    /// # Ok::<(), Error>(())
    /// ```
    const LABELS: Option<Labeller<Self>> = None;

    /// [`open`](Self::open) may take this many times [`Setup::timeout`]. The default is 6. Raise it
    /// for a driver that takes seconds to start each of many devices.
    const OPEN_TIMEOUT_FACTOR: u32 = DEFAULT_OPEN_TIMEOUT_FACTOR;

    /// Returns the backend's options, attributes, default resources and triggers. It must not touch
    /// hardware.
    fn describe() -> Description;

    /// Returns the backend's own check in `devplugd doctor`. It must not touch hardware. Without
    /// one, `doctor` reports the backend under the check `backend`, with general fixes.
    fn doctor_check() -> Option<DoctorCheck> {
        None
    }

    /// Starts the backend. After an error the daemon tries again in a new worker.
    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error>;

    /// Returns every device. One bad device is no reason to fail: report it as unhealthy or
    /// withheld. After an error the daemon tries again in a new worker.
    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error>;

    /// Returns only what has changed since the last scan, which pays off with hundreds of devices.
    /// If this returns `None`, as its default does, [`scan`](Self::scan) follows with the same
    /// request. So return `None` whenever an event does not tell which devices it concerns.
    ///
    /// The daemon then asks for the edits of the returned devices alone, so a device's edits must not
    /// depend on the other devices of a request. `scan` still runs at each `scan_interval`.
    fn scan_changes(&mut self, _request: &ChangesRequest) -> Result<Option<Changes>, Error> {
        Ok(None)
    }

    /// Returns what containers need for devices of the latest scan. The daemon asks before it
    /// offers the devices, and never while a pod waits.
    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error>;

    /// The daemon calls this method for edits, and its default calls [`edits`](Self::edits).
    /// Implement it to learn an entry's `replicas`, to add CDI hooks, or to report health that
    /// depends on the entry.
    fn extended_edits(&mut self, request: ExtendedEditsRequest) -> Result<ExtendedEdits, Error> {
        self.edits(request.request).map(ExtendedEdits::new)
    }
}

impl Description {
    /// Returns the description of `B` as the daemon gets it.
    pub fn of<B: Backend>() -> Self {
        Self { prepares: B::PREPARE.is_some(), ..B::describe() }
    }
}

/// The type of [`Backend::PREPARE`].
pub type Prepare<B> = fn(&mut B, PrepareRequest) -> Result<(), Error>;

/// The type of [`Backend::LABELS`].
pub type Labeller<B> = fn(&mut B, LabelsRequest) -> Result<Labels, Error>;

/// Names the devices of a container that is about to start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PrepareRequest {
    /// The resource that the devices were granted as.
    pub resource: ResourceName,
    /// The `options` of the config entry that matched the devices.
    pub options: Options,
    /// The IDs of the devices, as a scan reported them.
    pub devices: Vec<DeviceId>,
}

/// The settings that a backend is opened with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setup {
    /// The backend's own keys of `[backend.NAME]`.
    pub options: Options,
    /// The path at which this process sees the host's `/sys`.
    pub sysfs_root: PathBuf,
    /// The path at which this process sees the host's `/dev`. Paths in edits still start with
    /// `/dev`.
    pub dev_root: PathBuf,
    /// The path at which this process sees the host's `/`, for a driver that is installed there. In
    /// a container that lacks such a mount, this is the container's own root.
    pub host_root: PathBuf,
    /// The time limit of a call; `open` has [longer](Backend::OPEN_TIMEOUT_FACTOR). A backend should
    /// give up on a single device sooner.
    pub timeout: Duration,
}

/// The default suits a daemon that runs on the host, and has no options.
impl Default for Setup {
    fn default() -> Self {
        Self {
            options: Options::new(),
            sysfs_root: "/sys".into(),
            dev_root: "/dev".into(),
            host_root: "/".into(),
            timeout: Duration::from_secs(10),
        }
    }
}

/// A backend calls the daemon through this trait, from any thread.
pub trait Host: Send + Sync {
    /// Asks for a scan as soon as possible.
    fn wake(&self);

    /// Puts a warning in the daemon's log.
    fn warn(&self, message: &str);
}

/// The reason why a call has no result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Something is not there yet, such as a driver. That is routine.
    #[error("{0}")]
    Waiting(String),
    /// Something went wrong.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// Creates a failure with the text of `cause`.
    pub fn failed(cause: impl std::fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::failed(invalid)
    }
}
