//! This module reads a card's MIG devices, and names their profiles.

use std::collections::BTreeMap;

use devplug_sdk::{DeviceId, Size};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings as c;

use super::error::supported;
use super::handle::Handle;
use super::raw;

/// The suffixes of profile names, each with NVML's number for the profile.
const SUFFIXES: [(u32, &str); 9] = [
    (c::NVML_GPU_INSTANCE_PROFILE_1_SLICE_REV1, "+me"),
    (c::NVML_GPU_INSTANCE_PROFILE_2_SLICE_REV1, "+me"),
    (c::NVML_GPU_INSTANCE_PROFILE_1_SLICE_GFX, "+gfx"),
    (c::NVML_GPU_INSTANCE_PROFILE_2_SLICE_GFX, "+gfx"),
    (c::NVML_GPU_INSTANCE_PROFILE_4_SLICE_GFX, "+gfx"),
    (c::NVML_GPU_INSTANCE_PROFILE_1_SLICE_NO_ME, "-me"),
    (c::NVML_GPU_INSTANCE_PROFILE_2_SLICE_NO_ME, "-me"),
    (c::NVML_GPU_INSTANCE_PROFILE_1_SLICE_ALL_ME, "+me.all"),
    (c::NVML_GPU_INSTANCE_PROFILE_2_SLICE_ALL_ME, "+me.all"),
];

/// One MIG device, which is a compute instance within a GPU instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct MigDevice {
    pub(crate) id: DeviceId,
    /// The number of the MIG device on its card.
    pub(crate) index: u32,
    pub(crate) gpu_instance: u32,
    pub(crate) compute_instance: u32,
    pub(crate) profile: String,
    pub(crate) memory: Size,
    /// The numbers of its parts, by the names of their labels.
    pub(crate) counts: [(&'static str, u32); 8],
}

/// The suffixes of profile names, keyed by the card's own number for a profile. They stay valid for
/// as long as the card is in MIG mode.
pub(super) struct Profiles(BTreeMap<u32, &'static str>);

impl Profiles {
    pub(super) fn read(gpu: &Handle) -> Result<Self, NvmlError> {
        let mut suffixes = BTreeMap::new();
        for (number, suffix) in SUFFIXES {
            match supported(gpu.next_call().profile_info(number)) {
                // The profile is newer than the driver.
                Err(NvmlError::InvalidArg) => {}
                info => suffixes.extend(info?.map(|info| (info.id, suffix))),
            }
        }
        Ok(Self(suffixes))
    }

    pub(super) fn mig_devices(
        &self,
        gpu: &Handle,
        memory: Size,
    ) -> Result<Vec<MigDevice>, NvmlError> {
        let mig_devices = (0..gpu.next_call().mig_device_count()?)
            .map(|index| self.mig_device(gpu, index, memory));
        // These errors mean that the index is unused, or that its MIG device was destroyed between
        // two calls.
        mig_devices
            .filter(|mig_device| {
                !matches!(mig_device, Err(NvmlError::NotFound | NvmlError::InvalidArg))
            })
            .collect()
    }

    fn mig_device(
        &self,
        gpu: &Handle,
        index: u32,
        card_memory: Size,
    ) -> Result<MigDevice, NvmlError> {
        let mig_device = gpu.next_call().mig_device_by_index(index)?;
        let (uuid, attributes) = (mig_device.uuid()?, mig_device.attributes()?);
        let (gpu_instance, compute_instance) = raw::instance_ids(&mig_device)?;
        let suffix = self.0.get(&raw::profile_id(gpu.next_call(), gpu_instance)?).unwrap_or(&"");
        let memory = Size(attributes.memory_size_mb << 20);
        let (gpu_slices, compute_slices) =
            (attributes.gpu_instance_slice_count, attributes.compute_instance_slice_count);
        let prefix = if compute_slices == gpu_slices {
            String::new()
        } else {
            format!("{compute_slices}c.")
        };
        Ok(MigDevice {
            // An old driver's UUID has slashes, which `fit` would not keep.
            id: uuid.parse().unwrap_or_else(|_| DeviceId::fit(&uuid)),
            profile: format!("{prefix}{gpu_slices}g.{}gb{suffix}", gigabytes(memory, card_memory)),
            index,
            gpu_instance,
            compute_instance,
            memory,
            counts: [
                ("multiprocessors", attributes.multiprocessor_count),
                ("slices.gi", gpu_slices),
                ("slices.ci", compute_slices),
                ("engines.copy", attributes.shared_copy_engine_count),
                ("engines.decoder", attributes.shared_decoder_count),
                ("engines.encoder", attributes.shared_encoder_count),
                ("engines.jpeg", attributes.shared_jpeg_count),
                ("engines.ofa", attributes.shared_ofa_count),
            ],
        })
    }
}

/// Returns the gigabytes in a profile's name: the MIG device's share of the card's memory in
/// eighths, rounded up, times the card's whole GiB.
fn gigabytes(Size(mig_device): Size, Size(card): Size) -> u64 {
    (mig_device.saturating_mul(8).div_ceil(card.max(1)).min(8) * card.div_ceil(1 << 30) + 4) / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figure_is_the_one_in_nvidias_names() {
        for (mig_device, card, figure) in [
            (4864, 40960, 5),
            (19968, 40960, 20),
            (40192, 40960, 40),
            (9984, 81559, 10),
            (5952, 24576, 6),
            (11008, 95830, 12),
            (16384, 143771, 18),
            (71424, 143771, 71),
        ] {
            assert_eq!(gigabytes(Size(mig_device << 20), Size(card << 20)), figure);
        }
    }
}
