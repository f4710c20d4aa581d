//! These types are the state that a backend's pipeline shares with the commands and the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use devplug_config::BackendConfig;
use devplug_host_files::NewestFile;
use devplug_inventory::{
    Cordon, DeviceListTracker, HeldSlot, Holds, ObservedGrant, Resource, SharedMap, SlotId,
    Unoffered,
};
use devplug_sdk::Health;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::scan_report::ScanReport;

/// The state of one backend after its publisher's latest pass.
#[derive(Debug, Clone)]
pub struct BackendView {
    /// The backend's part of the config.
    pub config: Arc<BackendConfig>,
    /// The result of the backend's latest scan.
    pub report: ScanReport,
    /// The device lists that the kubelet was sent. This is `None` unless this daemon is the leader
    /// and has published the lists.
    pub lists: Option<Arc<DeviceLists>>,
    /// The cordons that were applied to the lists.
    pub cordons: Arc<[Cordon]>,
}

/// The device lists of one backend's resources.
#[derive(Debug, Default)]
pub struct DeviceLists {
    /// The resources, each with its device list.
    pub resources: Vec<Arc<Resource>>,
    /// The devices that an entry took but that are not listed, because of a hold or a size limit.
    pub left_out: Vec<Unoffered>,
    /// The newest device file of each held slot whose device can be unplugged.
    pub newest_files: BTreeMap<HeldSlot, NewestFile>,
    health: SharedMap<SlotId, HealthAge>,
}

/// How long a device has had its health. A device that moves is in two lists for a while, and is
/// healthy if it is so in any.
#[derive(Debug, Clone, Copy)]
struct HealthAge {
    /// The number of the device's ranges of slots, and of those that are healthy.
    ranges: [i32; 2],
    since: Instant,
}

/// Whether a backend is working.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BackendStatus {
    /// The backend has not finished its first scan.
    Starting,
    /// The latest scan succeeded.
    Ok,
    /// The backend is waiting for something, such as its driver. This is not a failure.
    Waiting,
    /// The latest scan failed, or the worker ended.
    Failed,
}

impl BackendView {
    /// Returns whether the backend is working.
    pub fn status(&self) -> BackendStatus {
        match (&self.report.down, &self.report.offers) {
            (Some(down), _) if down.is_waiting => BackendStatus::Waiting,
            (Some(_), _) => BackendStatus::Failed,
            (None, Some(_)) => BackendStatus::Ok,
            (None, None) => BackendStatus::Starting,
        }
    }

    /// Returns why the backend does not scan, if it is waiting or has failed.
    pub fn reason(&self) -> Option<&str> {
        self.report.down.as_ref().map(|down| down.reason.as_str())
    }

    /// Returns the lists that the kubelet was sent. If there are none, this computes what a leader
    /// would send while no pod holds a device. `slots_elsewhere` is the number of slots that the
    /// node's other backends list.
    pub(crate) fn device_lists(&self, slots_elsewhere: usize) -> Arc<DeviceLists> {
        let predict = || self.predict_lists(slots_elsewhere, &Holds::default(), []).into();
        self.lists.clone().unwrap_or_else(predict)
    }

    /// Returns the first lists that a leader would send if pods had these `holds` and `grants`.
    pub(crate) fn predict_lists(
        &self,
        slots_elsewhere: usize,
        holds: &Holds,
        grants: impl IntoIterator<Item = (HeldSlot, ObservedGrant)>,
    ) -> DeviceLists {
        let Some(offers) = &self.report.offers else { return DeviceLists::default() };
        let mut tracker =
            DeviceListTracker::new(self.config.entries.clone().into(), self.config.forget_after);
        tracker.set_slots_elsewhere(slots_elsewhere);
        grants
            .into_iter()
            .for_each(|(held, grant)| tracker.record_observed_grant(held, grant, offers));
        let mut listing = tracker.resolve(offers, holds, Instant::now());
        Cordon::apply(&self.cordons, &self.config.name, &mut listing.resources);
        let resources = listing.resources.into_iter().map(Arc::new).collect();
        DeviceLists::default().updated(resources, listing.left_out)
    }
}

impl DeviceLists {
    /// Returns the lists that replace these. A device whose health is unchanged keeps its age.
    pub fn updated(&self, resources: Vec<Arc<Resource>>, left_out: Vec<Unoffered>) -> Self {
        let (mut changes, now) = (BTreeMap::<SlotId, [i32; 2]>::new(), Instant::now());
        for (own, others, sign) in
            [(&resources, &self.resources, 1), (&self.resources, &resources, -1)]
        {
            for (range, slot) in own.iter().flat_map(|resource| resource.difference(others)) {
                let id = range.first();
                let device = if id.is_replica() { id.device().into() } else { id.clone() };
                let [all, healthy] = changes.entry(device).or_default();
                *all += sign;
                *healthy += sign * i32::from(slot.health == Health::Healthy);
            }
        }
        changes.retain(|_, change| *change != [0, 0]);
        let health = self.health.update_many(changes, |device, change, last| {
            let last = last.map(|(_, age)| age);
            let ranges = [0, 1].map(|kind| change[kind] + last.map_or(0, |age| age.ranges[kind]));
            let same = last.filter(|age| (age.ranges[1] > 0) == (ranges[1] > 0));
            let since = same.map_or(now, |age| age.since);
            (ranges[0] > 0).then_some((device, HealthAge { ranges, since }))
        });
        Self { resources, left_out, newest_files: BTreeMap::new(), health }
    }

    /// Returns when the device's health last changed, or else when the device was first listed.
    pub(crate) fn since(&self, device: &str) -> Option<Instant> {
        self.health.get(&SlotId::from(device)).map(|age| age.since)
    }
}
