//! This module reads one card.

use std::time::Instant;

use devplug_sdk::{DeviceId, Locality, PciAddress, Size, Version};
use devplug_sysfs::{PciDevice, Sysfs};
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings as c;
use uuid::Uuid;

use super::error::{ProbeError, optional, permitted, supported};
use super::handle::Handle;
use super::links::Links;
use super::mig::{MigDevice, Profiles};
use super::raw::{self, Gpu};

/// The facts about a card that cannot change while NVML is open.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) id: DeviceId,
    pub(crate) index: u32,
    /// The number in the name of the card's device file.
    pub(crate) minor: Option<u32>,
    pub(crate) model: Option<String>,
    pub(crate) capability: Option<Version>,
    pub(crate) address: Option<PciAddress>,
    pub(crate) locality: Locality,
    pub(crate) pci_class: Option<u32>,
    /// The same value as in [`State`], for a card that fails before its first reading.
    pub(crate) binding: Option<u64>,
}

/// The result of one probe.
#[derive(Debug, Clone)]
pub(crate) struct Reading {
    pub(crate) began: Instant,
    pub(crate) state: Result<State, ProbeError>,
    /// The energy used since the driver last initialized the card. It always changes, so it is not
    /// part of the state.
    pub(crate) energy: Option<u64>,
}

/// The facts about a card that can change. A field is `None` if the card does not report it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) memory: Option<Size>,
    pub(crate) mode: Mode,
    pub(crate) recovery: Option<Recovery>,
    /// The number of uncorrectable errors since the driver last initialized the card.
    pub(crate) ecc_errors: Option<u64>,
    pub(crate) remap_failed: Option<bool>,
    /// The problem with the card's NVLink fabric, if there is one.
    pub(crate) fabric: Option<String>,
    /// The NVLink domain that the card has joined, as `<cluster UUID>.<clique ID>`.
    pub(crate) clique: Option<String>,
    pub(crate) is_mig_capable: bool,
    /// See [`PciDevice::binding`].
    pub(crate) binding: Option<u64>,
}

impl State {
    /// Returns whether the driver says so. An old driver cannot say.
    pub(crate) fn needs_no_recovery(&self) -> bool {
        matches!(self.recovery, Some(Recovery::Nothing | Recovery::RecoverImexDomain))
    }

    pub(crate) fn mig_devices(&self) -> &[MigDevice] {
        if let Mode::Mig(mig_devices) = &self.mode { mig_devices } else { &[] }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Mode {
    Whole(Links),
    Mig(Vec<MigDevice>),
    /// The card is in MIG mode, and this process may not read its MIG devices.
    MigNotPermitted,
}

/// The action that the driver asks for after a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recovery {
    Nothing,
    /// `nvidia-imex` has died. All cards show this, and only memory that is shared between nodes is
    /// affected.
    RecoverImexDomain,
    /// Peer-to-peer traffic has to stop. The request can end without a reset.
    DrainP2p,
    DrainAndReset,
    Reset,
    BusReset,
    Reboot,
}

pub(super) struct Probe {
    pub(super) gpu: Handle,
    pub(super) identity: Identity,
    pci: Option<PciDevice>,
    profiles: Option<Profiles>,
    /// The cached links, with the state of the fabric when they were read.
    links: Option<(Option<String>, Links)>,
}

impl Probe {
    pub(super) fn open(
        gpu: Handle,
        index: u32,
        model: Option<String>,
        sysfs: &Sysfs,
    ) -> Result<Self, ProbeError> {
        let id = DeviceId::fit(&gpu.next_call().uuid()?);
        let address =
            permitted(gpu.next_call().pci_info())?.and_then(|pci| pci.bus_id.parse().ok());
        let pci = address.map(|address| sysfs.pci_device(address));
        let capability = permitted(gpu.next_call().cuda_compute_capability())?;
        let identity = Identity {
            minor: permitted(gpu.next_call().minor_number())?,
            model,
            capability: capability.and_then(|c| format!("{}.{}", c.major, c.minor).parse().ok()),
            locality: pci.as_ref().and_then(|pci| pci.locality().ok()).unwrap_or_default(),
            binding: pci.as_ref().and_then(PciDevice::binding),
            pci_class: pci.as_ref().and_then(|pci| pci.class().ok()),
            id,
            index,
            address,
        };
        Ok(Self { gpu, identity, pci, profiles: None, links: None })
    }

    /// Drops the cached profiles and links, which cannot be trusted after an event or a failure.
    pub(super) fn clear_cache(&mut self) {
        (self.profiles, self.links) = (None, None);
    }

    pub(super) fn read(&mut self) -> Result<State, ProbeError> {
        // NVML answers some calls from memory for a card that was removed, so sysfs is checked
        // first.
        let binding = self.pci.as_ref().and_then(PciDevice::binding);
        if self.identity.binding.is_some() && binding.is_none() {
            return Err(ProbeError::Lost);
        }

        let memory = match permitted(self.gpu.next_call().memory_info())? {
            Some(memory) => Some(Size(memory.total)),
            None => permitted(raw::old_memory(self.gpu.next_call()))?.map(Size),
        };
        let fabric_info = optional(raw::fabric(self.gpu.next_call()))?;
        let fabric = fabric_info.and_then(fabric_problem);
        let ecc_errors =
            self.gpu.next_call().total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
        let ecc_errors = optional(ecc_errors)?;
        let mig_mode = supported(self.gpu.next_call().mig_mode())?.map(|mode| mode.current);
        Ok(State {
            ecc_errors,
            mode: self.mode(mig_mode.is_some_and(|mode| mode != 0), memory, &fabric)?,
            is_mig_capable: mig_mode.is_some(),
            clique: fabric_info.and_then(clique),
            recovery: optional(recovery(self.gpu.next_call()))?,
            remap_failed: optional(raw::remap_failed(self.gpu.next_call()))?,
            memory,
            fabric,
            binding,
        })
    }

    fn mode(
        &mut self,
        is_mig: bool,
        memory: Option<Size>,
        fabric: &Option<String>,
    ) -> Result<Mode, ProbeError> {
        if !is_mig {
            self.profiles = None;
            let links = match self.links.take() {
                Some((then, links)) if then == *fabric => links,
                _ => Links::read(&self.gpu)?,
            };
            self.links = Some((fabric.clone(), links.clone()));
            return Ok(Mode::Whole(links));
        }
        self.links = None;
        let mig_devices = memory.ok_or(NvmlError::NoPermission).and_then(|memory| {
            let profiles = self.profiles.take().map_or_else(|| Profiles::read(&self.gpu), Ok)?;
            self.profiles.insert(profiles).mig_devices(&self.gpu, memory)
        });
        Ok(permitted(mig_devices)?.map_or(Mode::MigNotPermitted, Mode::Mig))
    }
}

fn recovery(gpu: &Gpu) -> Result<Recovery, NvmlError> {
    let field = FieldId(c::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION);
    let sample = gpu.field_values_for(&[field])?.pop().ok_or(NvmlError::NoData)??;
    let action = match sample.value? {
        SampleValue::U32(action) => action.into(),
        SampleValue::U64(action) => action,
        SampleValue::I64(action) => action.unsigned_abs(),
        SampleValue::F64(_) => return Err(NvmlError::NoData),
    };
    // The numbers are those of `nvmlDeviceGpuRecoveryAction_t`. An unknown one counts as a reset.
    Ok(match action {
        0 => Recovery::Nothing,
        2 | 7 => Recovery::Reboot,
        3 => Recovery::DrainP2p,
        4 => Recovery::DrainAndReset,
        5 => Recovery::RecoverImexDomain,
        6 => Recovery::BusReset,
        _ => Recovery::Reset,
    })
}

fn clique(info: c::nvmlGpuFabricInfo_v3_t) -> Option<String> {
    let has_joined = u32::from(info.state) == c::NVML_GPU_FABRIC_STATE_COMPLETED
        && nvml_try(info.status).is_ok();
    let uuid = Uuid::from_bytes(info.clusterUuid);
    (has_joined && !uuid.is_nil()).then(|| format!("{uuid}.{}", info.cliqueId))
}

fn fabric_problem(info: c::nvmlGpuFabricInfo_v3_t) -> Option<String> {
    match (info.state.into(), supported(nvml_try(info.status))) {
        (c::NVML_GPU_FABRIC_STATE_NOT_STARTED | c::NVML_GPU_FABRIC_STATE_IN_PROGRESS, _) => {
            Some("its NVLink fabric is not ready; is Fabric Manager running?".to_owned())
        }
        (c::NVML_GPU_FABRIC_STATE_COMPLETED, Err(error)) => {
            Some(format!("it could not join its NVLink fabric: {error}"))
        }
        _ => (u32::from(info.healthSummary) == c::NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY)
            .then(|| "the driver calls its NVLink fabric unhealthy".to_owned()),
    }
}
