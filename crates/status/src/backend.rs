//! What a pipeline shows of itself to commands and metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use devplug_config::BackendConfig;
use devplug_inventory::{Cordon, DeviceListTracker, Holds, Resource, SlotId, Unoffered};
use devplug_sdk::Health;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::scan_report::ScanReport;

#[derive(Debug, Clone)]
pub struct BackendView {
    pub config: Arc<BackendConfig>,
    pub report: ScanReport,
    /// What the kubelet is told. `None` unless this daemon serves it.
    pub listed: Option<Arc<DeviceLists>>,
    /// Those that the lists reflect.
    pub cordons: Arc<[Cordon]>,
}

#[derive(Debug, Default)]
pub struct DeviceLists {
    pub resources: Vec<Arc<Resource>>,
    pub left_out: Vec<Unoffered>,
    /// Whether each device is healthy, and since when.
    ages: BTreeMap<SlotId, (bool, Instant)>,
}

/// How a backend is.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BackendStatus {
    Starting,
    Ok,
    Waiting,
    Failed,
}

impl BackendView {
    pub fn status(&self) -> BackendStatus {
        match (&self.report.down, &self.report.offers) {
            (Some(down), _) if down.is_waiting => BackendStatus::Waiting,
            (Some(_), _) => BackendStatus::Failed,
            (None, Some(_)) => BackendStatus::Ok,
            (None, None) => BackendStatus::Starting,
        }
    }

    /// Why it does not scan.
    pub fn reason(&self) -> Option<&str> {
        self.report.down.as_ref().map(|down| down.reason.as_str())
    }

    /// What the kubelet is told, or would be if this daemon served and no pod held anything.
    /// The node's other backends list `slots_elsewhere`.
    pub fn listing(&self, slots_elsewhere: usize) -> Arc<DeviceLists> {
        let (None, Some(offers)) = (&self.listed, &self.report.offers) else {
            return self.listed.clone().unwrap_or_default();
        };
        let mut tracker =
            DeviceListTracker::new(self.config.entries.clone().into(), self.config.forget_after);
        tracker.set_slots_elsewhere(slots_elsewhere);
        let mut listing = tracker.resolve(offers, &Holds::default(), Instant::now());
        Cordon::apply(&self.cordons, &self.config.name, &mut listing.resources);
        let resources = listing.resources.into_iter().map(Arc::new).collect();
        DeviceLists::default().followed_by(resources, listing.left_out).into()
    }
}

impl DeviceLists {
    pub fn followed_by(&self, resources: Vec<Arc<Resource>>, left_out: Vec<Unoffered>) -> Self {
        let (mut ages, now) = (BTreeMap::<SlotId, (bool, Instant)>::new(), Instant::now());
        for (range, slot) in resources.iter().flat_map(|resource| resource.slots.ranges()) {
            let id = range.first();
            let device = if id.is_replica() { id.device().into() } else { id.clone() };
            // A device that moves is in two lists for a while, and healthy in one at most.
            ages.entry(device).or_insert((false, now)).0 |= slot.health == Health::Healthy;
        }
        for (device, age) in &mut ages {
            *age = self.ages.get(device).copied().filter(|old| old.0 == age.0).unwrap_or(*age);
        }
        Self { resources, left_out, ages }
    }

    /// When the device's health last changed, or it was first listed.
    pub fn since(&self, device: &str) -> Option<Instant> {
        self.ages.get(&device.into()).map(|(_, since)| *since)
    }
}
