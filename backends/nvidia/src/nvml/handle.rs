//! This module times the calls of a card's probes.

use std::sync::Arc;
use std::time::Instant;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::activity::Activity;
use super::raw::Gpu;

/// NVML's handle of a card, as its probe thread uses it.
pub(super) struct Handle {
    pub(super) untimed: Arc<Gpu>,
    index: usize,
    activity: Arc<Activity>,
}

impl Handle {
    pub(super) fn open(
        nvml: &'static Nvml,
        index: u32,
        activity: &Arc<Activity>,
    ) -> Result<Self, NvmlError> {
        let untimed = nvml.device_by_index(index)?.into();
        Ok(Self { untimed, index: index as usize, activity: Arc::clone(activity) })
    }

    /// Returns the card for one more call. A slow driver that keeps answering is not overdue.
    pub(super) fn next_call(&self) -> &Gpu {
        self.activity.begin_call(self.index, Instant::now());
        &self.untimed
    }
}
