//! This module is the loop that writes the ResourceSlices, watches them and backs off.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::StreamExt;
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::Api;
use kube::api::{WatchEvent, WatchParams};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::gates::Gates;
use super::pool::Pools;
use super::writer::{self, Outcome, ResourceSliceWrites, Writer};
use crate::client::{ApiClient, ApiError, WATCH_LIMIT, WATCH_SECONDS};

/// A watch that has lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(30);
/// The server counts a watch's time from a little before we have its answer.
const SHORTEST_FULL_WATCH: Duration = Duration::from_secs(WATCH_SECONDS as u64 - 15);
/// A restart of the kubelet does not explain this many repairs in a row.
const MAX_REPAIRS: u32 = 8;

/// The state of a driver's ResourceSlices.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Publication {
    /// The numbers of ResourceSlices and of devices when all were last up to date, if they ever
    /// were.
    pub counts: Option<(usize, usize)>,
    /// The reason why the ResourceSlices may be out of date.
    pub obstacle: Option<String>,
    /// The feature gates for which the ResourceSlices were last written.
    pub gates: Option<Gates>,
}

/// The publisher of one driver's ResourceSlices.
pub struct ResourceSlicePublisher<'a> {
    writer: Writer<'a>,
    state: &'a watch::Sender<Publication>,
    backoff: ExponentialBuilder,
    delays: ExponentialBackoff,
    /// The number of rounds that have written since the devices last changed, or a watch was
    /// stable.
    repairs: u32,
}

impl<'a> ResourceSlicePublisher<'a> {
    /// Creates a publisher that reports to `state`, and waits between rounds as `backoff` says.
    pub fn new(
        api: &'a ApiClient,
        driver: &'a str,
        writes: &'a ResourceSliceWrites,
        state: &'a watch::Sender<Publication>,
        backoff: ExponentialBuilder,
    ) -> Self {
        Self {
            writer: Writer::new(api, driver, writes),
            state,
            backoff,
            delays: backoff.build(),
            repairs: 0,
        }
    }

    /// Tries once to delete the driver's ResourceSlices. If that fails, the kubelet deletes them
    /// when the driver has been gone for 30 s.
    pub async fn withdraw(&mut self, node: &str) {
        let _ = timeout(Duration::from_secs(1), self.writer.reconcile(node, &Pools::new())).await;
    }

    /// Keeps the ResourceSlices as `wanted` until `changed` completes. A round of writes is never
    /// cut short, or constant changes could keep a pool incomplete.
    pub async fn publish_until(
        &mut self,
        node: &str,
        wanted: &Pools,
        changed: impl Future<Output = ()>,
    ) {
        let mut changed = std::pin::pin!(changed);
        self.repairs = 0;
        loop {
            let outcome = self.writer.reconcile(node, wanted).await;
            let is_refused = outcome.is_err();
            if matches!(outcome, Err(ApiError { code: None, .. })) {
                self.writer.gates = None;
            }
            let pause = async {
                match outcome {
                    Ok(Outcome::Settled(version)) => {
                        let watched = self.watch(node, wanted, version).await;
                        watched.unwrap_or_else(|failure| self.set_obstacle(failure.reason));
                    }
                    Ok(Outcome::Wrote) => self.repairs += 1,
                    Err(ApiError { code: Some(409), reason }) if self.repairs < MAX_REPAIRS => {
                        debug!(reason, "a write was stale; reading again");
                        self.repairs += 1;
                    }
                    Err(failure) => self.set_obstacle(failure.reason),
                }
                sleep(self.delays.next().unwrap_or_default()).await;
            };
            // While the server refuses, a change of the devices must not cut the backoff short.
            if is_refused {
                pause.await;
                if futures_util::poll!(&mut changed).is_ready() {
                    return;
                }
            } else if tokio::select! { () = pause => false, () = &mut changed => true } {
                return self.delays = self.backoff.build();
            }
        }
    }

    /// Returns when a ResourceSlice may have changed since `version`.
    async fn watch(
        &mut self,
        node: &str,
        wanted: &Pools,
        mut version: String,
    ) -> Result<(), ApiError> {
        let Writer { api, driver: name, .. } = self.writer;
        let params =
            WatchParams::default().fields(&writer::selector(node, name)).timeout(WATCH_SECONDS);
        loop {
            let open = async |client| {
                Api::<ResourceSlice>::all(client).watch_metadata(&params, &version).await
            };
            let mut events = match api.call("watch ResourceSlices", open).await {
                Err(ApiError { code: Some(410), .. }) => return Ok(()),
                opened => opened?.boxed(),
            };
            self.set_published(wanted);
            let opened = Instant::now();
            let has_changed = loop {
                let is_stable = opened.elapsed() >= STABLE_AFTER;
                if is_stable && self.repairs > 0 {
                    self.repairs = 0;
                    self.set_published(wanted);
                }
                match timeout(if is_stable { WATCH_LIMIT } else { STABLE_AFTER }, events.next())
                    .await
                {
                    Ok(Some(Ok(WatchEvent::Bookmark(mark)))) => {
                        version = mark.metadata.resource_version
                    }
                    Err(_) if !is_stable => {}
                    // Only a server that restarts ends a watch early, and its gates may change then.
                    Ok(None) | Ok(Some(Err(_))) if opened.elapsed() < SHORTEST_FULL_WATCH => {
                        self.writer.gates = None;
                        break true;
                    }
                    Ok(None) | Err(_) => break false,
                    // An event that cannot be read and a version that has expired count as changes
                    // too.
                    Ok(Some(_)) => break true,
                }
            };
            if opened.elapsed() >= STABLE_AFTER {
                self.delays = self.backoff.build();
            }
            if has_changed {
                return Ok(());
            }
            debug!(driver = name, "the watch ended; opening another");
            sleep(self.delays.next().unwrap_or_default()).await;
        }
    }

    fn set_published(&self, wanted: &Pools) {
        if self.repairs >= MAX_REPAIRS {
            let reason = "something keeps changing the ResourceSlices; does another instance use this driver's name?";
            return self.set_obstacle(reason.to_owned());
        }
        let gates = self.writer.gates.unwrap_or_default();
        let slices = wanted.values().flatten().flat_map(|pool| pool.slices(gates));
        let devices = slices.clone().flatten().filter(|device| device.is_published(gates)).count();
        let slices = slices.count();
        let publication = Publication {
            counts: Some((slices, devices)),
            obstacle: None,
            gates: self.writer.gates,
        };
        if *self.state.borrow() != publication {
            let Gates { taints, consumable_capacity } = gates;
            info!(
                driver = self.writer.driver,
                slices, devices, taints, consumable_capacity, "the slices are published"
            );
            self.state.send_replace(publication);
        }
    }

    /// Records why the ResourceSlices may be out of date. An outage is logged once, though its
    /// reason may change.
    pub fn set_obstacle(&self, reason: String) {
        self.state.send_modify(|state| {
            if state.obstacle.is_none() {
                warn!(
                    driver = self.writer.driver,
                    reason, "cannot keep the slices true; trying again"
                );
            }
            state.obstacle = Some(reason);
        });
    }
}
