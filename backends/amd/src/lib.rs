//! This is the backend for AMD GPUs and their compute partitions. It reads only sysfs, and opens no
//! GPU: while any process has `/dev/kfd` open, the kernel refuses a change of partition mode.

mod card;
mod describe;
mod devices;
mod faults;
mod gfx;
mod labels;
mod status;
mod topology;

use std::sync::Arc;

use devplug_sdk::{
    Backend, Description, DoctorCheck, Edits, EditsRequest, Error, Host, Invalid, Labeller, Labels,
    LabelsRequest, Node, ResourceEdits, ScanRequest, Setup, Snapshot,
};
use devplug_sysfs::Sysfs;

use card::Card;
use faults::FaultTracker;
use status::StatusReader;
use topology::Topology;

const NO_DRIVER: &str = "the amdgpu driver is not loaded";

/// Finds the cards of the amdgpu driver, and their partitions.
pub struct Amd {
    sysfs: Sysfs,
    host: Arc<dyn Host>,
    topology: Topology,
    statuses: StatusReader,
    faults: FaultTracker,
    /// The cards of the latest scan.
    cards: Vec<Card>,
}

impl Backend for Amd {
    const LABELS: Option<Labeller<Self>> = Some(Self::labels);

    fn describe() -> Description {
        describe::description()
    }

    fn doctor_check() -> Option<DoctorCheck> {
        let fix = "run `modprobe amdgpu`; some distributions blacklist it, or have it in an extra package";
        Some(DoctorCheck::new("amd").with_fix(NO_DRIVER, fix))
    }

    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error> {
        let sysfs = Sysfs::open(&setup.sysfs_root)?;
        Ok(Self {
            topology: Topology::new(&sysfs),
            statuses: StatusReader::new(sysfs.clone(), Arc::clone(&host), setup.timeout),
            faults: FaultTracker::new(),
            cards: Vec::new(),
            sysfs,
            host,
        })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        if !self.sysfs.has_device("kfd", "kfd") {
            return Err(Error::Waiting(format!("{NO_DRIVER}: there is no /sys/class/kfd")));
        }
        let earlier_problem = self.topology.problem.take();
        self.topology.read()?;
        if let (None, Some(problem)) = (earlier_problem, &self.topology.problem) {
            self.host.warn(problem);
        }
        let (cards, unreadable) = card::read_all(&self.sysfs, &self.topology, &self.cards)?;
        self.cards = cards;
        self.statuses.update(&self.cards, &request);

        let mut snapshot = Snapshot { devices: unreadable, ..Snapshot::default() };
        let driver_version = self.driver_attribute("version");
        for card in &self.cards {
            let findings = self.statuses.findings(card);
            for mut device in devices::of(card, &self.cards, &self.topology) {
                device.set_known("driver_version", driver_version.as_deref());
                device.findings.clone_from(&findings);
                snapshot.devices.push(device);
            }
            self.faults.follow(card, self.statuses.get(card), &request, &mut snapshot);
        }
        if snapshot.raise.iter().any(faults::is_momentary) {
            self.host.wake();
        }
        Ok(snapshot)
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let gpus = self.cards.iter().flat_map(|card| &card.gpus);
        let devices = gpus.filter(|gpu| request.devices.contains(&gpu.id)).map(|gpu| {
            let edits = with_files(gpu.device_files.iter().map(|name| format!("/dev/dri/{name}")));
            (gpu.id.clone(), edits.map_err(|error| error.to_string()))
        });
        Ok(ResourceEdits {
            common: with_files(["/dev/kfd".to_owned()])?,
            devices: devices.collect(),
        })
    }
}

impl Amd {
    fn labels(&mut self, _: LabelsRequest) -> Result<Labels, Error> {
        let versions = ["version", "srcversion"].map(|name| self.driver_attribute(name));
        Ok(labels::of(&self.cards, versions))
    }

    /// The driver in the kernel's own tree has no `version`.
    fn driver_attribute(&self, name: &str) -> Option<String> {
        self.sysfs.dir("module/amdgpu").optional(name).ok()?
    }
}

fn with_files(paths: impl IntoIterator<Item = String>) -> Result<Edits, Invalid> {
    let nodes = paths.into_iter().map(|path| path.parse().map(Node::new));
    Ok(Edits { nodes: nodes.collect::<Result<_, _>>()?, ..Edits::default() })
}
