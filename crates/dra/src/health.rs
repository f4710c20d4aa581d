//! This module makes the health stream, which the kubelet shows in pods' status. The stream has no
//! bearing on scheduling.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use devplug_inventory::{Slot, SlotId};
use devplug_k8s::names;
use devplug_sdk::text;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::time::{Instant, timeout_at};

use crate::devices::{Backends, devices_of};
use crate::driver::Driver;
use crate::proto::health::{
    DeviceHealth, DeviceIdentifier, HealthStatus, NodeWatchResourcesResponse,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// A reason has at most this many characters, which keeps it within the kubelet's 1,024 bytes.
const MAX_REASON_CHARS: usize = 255;

/// Returns the stream that answers NodeWatchResources. A standby's stream is silent, so as not to
/// contradict the leader.
pub(crate) fn stream<E>(
    driver: Arc<Driver>,
) -> BoxStream<'static, Result<NodeWatchResourcesResponse, E>> {
    let start = (driver.context.backends.subscribe(), Vec::<DeviceHealth>::new(), driver);
    let lists = stream::unfold(start, async |(mut backends, sent, driver)| {
        let mut due = Instant::now() + HEARTBEAT_INTERVAL;
        loop {
            let devices = reports(&driver, &backends.borrow_and_update());
            if devices.is_empty() {
                due = Instant::now() + HEARTBEAT_INTERVAL;
            } else if devices != sent || Instant::now() >= due {
                return Some((Ok(with_timestamps(devices.clone())), (backends, devices, driver)));
            }
            let _ = timeout_at(due, backends.changed()).await;
        }
    });
    lists.boxed()
}

fn reports(driver: &Driver, backends: &Backends) -> Vec<DeviceHealth> {
    let mut reports = Vec::new();
    for (backend, offered) in backends {
        let (Some(offered), Ok(node)) = (offered, driver.context.node_name()) else { continue };
        let report = |(id, slot): (&SlotId, &Slot)| DeviceHealth {
            device: Some(DeviceIdentifier {
                pool: names::pool(node, backend),
                name: names::device(id.as_str()),
            }),
            health: slot
                .health
                .reason()
                .map_or(HealthStatus::Healthy, |_| HealthStatus::Unhealthy)
                .into(),
            reason: text::abridge(slot.health.reason().unwrap_or_default(), MAX_REASON_CHARS),
            unix_seconds: 0,
        };
        reports.extend(devices_of(offered, &driver.name).into_iter().map(report));
    }
    reports
}

fn with_timestamps(mut devices: Vec<DeviceHealth>) -> NodeWatchResourcesResponse {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    devices.iter_mut().for_each(|report| report.unix_seconds = now.cast_signed());
    NodeWatchResourcesResponse { devices }
}
