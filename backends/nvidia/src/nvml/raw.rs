//! This module makes the NVML calls that nvml-wrapper lacks, or whose results it drops.
#![allow(unsafe_code)]

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{EventSet, Nvml};
use nvml_wrapper_sys::bindings as c;

pub(super) type Gpu = nvml_wrapper::Device<'static>;
type Result<T> = std::result::Result<T, NvmlError>;

/// Calls a function that takes a device's handle first.
macro_rules! call {
    ($gpu:expr, $function:ident, $($argument:expr),*) => {{
        let function = nvml_sym($gpu.nvml().lib().$function.as_ref())?;
        // SAFETY: NVML stays open, so the handle is one that it gave. Each pointer is a reference
        // to a value of the type that the bindings name, and NVML keeps none.
        nvml_try(unsafe { function($gpu.handle(), $($argument),*) })
    }};
}

/// Marks the structures that contain only numbers and raw pointers.
trait Zeroable: Sized {
    fn zeroed() -> Self {
        // SAFETY: zero is a valid value of every field of the types below.
        unsafe { std::mem::zeroed() }
    }
}
impl Zeroable for c::nvmlEventData_t {}
impl Zeroable for c::nvmlGpuFabricInfo_t {}
impl Zeroable for c::nvmlGpuFabricInfo_v3_t {}
impl Zeroable for c::nvmlGpuInstanceInfo_t {}
impl Zeroable for c::nvmlMemory_t {}

/// Returns the total memory on drivers before 510.
pub(super) fn old_memory(gpu: &Gpu) -> Result<u64> {
    let mut memory = c::nvmlMemory_t::zeroed();
    call!(gpu, nvmlDeviceGetMemoryInfo, &mut memory).map(|()| memory.total)
}

pub(super) fn remap_failed(gpu: &Gpu) -> Result<bool> {
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    call!(
        gpu,
        nvmlDeviceGetRemappedRows,
        &mut corrected,
        &mut uncorrected,
        &mut pending,
        &mut failed
    )?;
    Ok(failed != 0)
}

/// Returns the IDs of a MIG device's GPU instance and compute instance.
pub(super) fn instance_ids(mig_device: &Gpu) -> Result<(u32, u32)> {
    let (mut gpu_instance, mut compute_instance) = (0, 0);
    call!(mig_device, nvmlDeviceGetGpuInstanceId, &mut gpu_instance)?;
    call!(mig_device, nvmlDeviceGetComputeInstanceId, &mut compute_instance)?;
    Ok((gpu_instance, compute_instance))
}

/// Returns the card's own number for the profile of a GPU instance.
pub(super) fn profile_id(gpu: &Gpu, gpu_instance: u32) -> Result<u32> {
    let (mut handle, mut info) = (std::ptr::null_mut(), c::nvmlGpuInstanceInfo_t::zeroed());
    call!(gpu, nvmlDeviceGetGpuInstanceById, gpu_instance, &mut handle)?;
    let function = nvml_sym(gpu.nvml().lib().nvmlGpuInstanceGetInfo.as_ref())?;
    // SAFETY: NVML has just given the handle, and `info` has the type that it writes.
    nvml_try(unsafe { function(handle, &mut info) }).map(|()| info.profileId)
}

/// Returns the type of the device at an NVLink's far end.
pub(super) fn remote_type(gpu: &Gpu, link: u32) -> Result<c::nvmlIntNvLinkDeviceType_t> {
    let mut kind = 0;
    call!(gpu, nvmlDeviceGetNvLinkRemoteDeviceType, link, &mut kind).map(|()| kind)
}

/// Returns the state of the NVLink fabric. Drivers before 580 know only the first version of the
/// call, which reports no health.
pub(super) fn fabric(gpu: &Gpu) -> Result<c::nvmlGpuFabricInfo_v3_t> {
    let mut info = c::nvmlGpuFabricInfo_v3_t::zeroed();
    let mut newest = || {
        info.version = 3 << 24 | u32::try_from(size_of_val(&info)).unwrap_or(0);
        call!(gpu, nvmlDeviceGetGpuFabricInfoV, &mut info)
    };
    if newest().is_err() {
        let mut old = c::nvmlGpuFabricInfo_t::zeroed();
        call!(gpu, nvmlDeviceGetGpuFabricInfo, &mut old)?;
        (info.state, info.status, info.healthSummary) = (old.state, old.status, 0);
        (info.clusterUuid, info.cliqueId) = (old.clusterUuid, old.cliqueId);
    }
    Ok(info)
}

/// Returns the number by which an event names the card.
pub(super) fn handle_address(gpu: &Gpu) -> usize {
    // SAFETY: the handle is only compared.
    unsafe { gpu.handle() }.addr()
}

pub(super) fn event_types(gpu: &Gpu) -> Result<u64> {
    let mut types = 0;
    call!(gpu, nvmlDeviceGetSupportedEventTypes, &mut types).map(|()| types)
}

pub(super) fn register(gpu: &Gpu, types: u64, set: &EventSet) -> Result<()> {
    call!(gpu, nvmlDeviceRegisterEvents, types, set.handle())
}

pub(super) fn wait(nvml: &Nvml, set: &EventSet, timeout_ms: u32) -> Result<c::nvmlEventData_t> {
    let function = nvml_sym(nvml.lib().nvmlEventSetWait_v2.as_ref())?;
    let mut event = c::nvmlEventData_t::zeroed();
    // SAFETY: the set is borrowed, so it is not freed, and `event` has the type that NVML writes.
    nvml_try(unsafe { function(set.handle(), &mut event, timeout_ms) }).map(|()| event)
}
