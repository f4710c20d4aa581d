//! This module makes the health stream, which the kubelet shows in pods' status. The stream has no
//! bearing on scheduling.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use devplug_k8s::names;
use devplug_k8s::resource_slices::ListedDevice;
use devplug_sdk::text;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use crate::context::Context;
use crate::devices::{Backends, devices_of};
use crate::driver::Driver;
use crate::proto::health::{
    DeviceHealth, DeviceIdentifier, HealthStatus, NodeWatchResourcesResponse,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// The kubelet forgets all of a driver's health when any daemon's stream ends, and gives no sign of
/// when it has. So once another daemon has ended, the list is sent again after each of these delays,
/// from the last to the first.
const RESEND_DELAYS: [Duration; 4] =
    [Duration::from_secs(2), Duration::from_millis(400), Duration::from_millis(50), Duration::ZERO];
/// A reason has at most this many characters, which keeps it within the kubelet's 1,024 bytes.
const MAX_REASON_CHARS: usize = 255;

/// Returns the stream that answers NodeWatchResources. A standby's stream is silent, so as not to
/// contradict the leader.
pub(crate) fn stream<E>(
    driver: Arc<Driver>,
) -> BoxStream<'static, Result<NodeWatchResourcesResponse, E>> {
    let Context { backends, node, .. } = &*driver.context;
    let (backends, departures) = (backends.subscribe(), node.election.departures());
    let reporter = Reporter { driver, backends, departures, sent: Vec::new(), delays: Vec::new() };
    stream::unfold(reporter, async |mut reporter| Some((Ok(reporter.next().await), reporter)))
        .boxed()
}

struct Reporter {
    driver: Arc<Driver>,
    backends: watch::Receiver<Backends>,
    departures: watch::Receiver<()>,
    sent: Vec<DeviceHealth>,
    /// What is left of the `RESEND_DELAYS`.
    delays: Vec<Duration>,
}

impl Reporter {
    /// Waits until the health has changed or is due to be sent again.
    async fn next(&mut self) -> NodeWatchResourcesResponse {
        let mut due = self.next_resend();
        loop {
            let devices = reports(&self.driver, &self.backends.borrow_and_update());
            if devices.is_empty() {
                due = Instant::now() + HEARTBEAT_INTERVAL;
            } else if devices != self.sent || Instant::now() >= due {
                self.sent.clone_from(&devices);
                return with_timestamps(devices);
            }
            tokio::select! {
                Ok(()) = self.backends.changed() => {}
                Ok(()) = self.departures.changed() => {
                    debug!(driver = &*self.driver.name, "sending the devices' health again");
                    self.delays = RESEND_DELAYS.into();
                    due = self.next_resend();
                }
                () = sleep_until(due) => {}
            }
        }
    }

    fn next_resend(&mut self) -> Instant {
        Instant::now() + self.delays.pop().unwrap_or(HEARTBEAT_INTERVAL)
    }
}

fn reports(driver: &Driver, backends: &Backends) -> Vec<DeviceHealth> {
    let mut reports = Vec::new();
    for (backend, offered) in backends {
        let (Some(offered), Ok(node)) = (offered, driver.context.node_name()) else { continue };
        let report = |(id, ListedDevice { slot, .. }): (&str, ListedDevice)| DeviceHealth {
            device: Some(DeviceIdentifier {
                pool: names::pool(node, backend),
                name: names::device(id),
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
