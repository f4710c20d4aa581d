//! This is the loop that writes, watches and backs off.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::StreamExt;
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::Api;
use kube::api::{WatchEvent, WatchParams};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::pool::Pools;
use super::writer::{self, Outcome, SliceWrites, Writer};
use crate::client::{ApiClient, ApiError};

/// A watch that has lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(30);
const WATCH_SECONDS: u32 = 290;
/// A watch that the server has not ended by then is dead.
const WATCH_LIMIT: Duration = Duration::from_secs(300);
/// A restart of the kubelet does not explain this many repairs in a row.
const MAX_REPAIRS: u32 = 8;

/// The state of a driver's ResourceSlices.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Publication {
    /// How many ResourceSlices and devices there were when all were last right, if they ever were.
    pub counts: Option<(usize, usize)>,
    /// Why they may not be right at present.
    pub obstacle: Option<String>,
}

/// This publishes the ResourceSlices of one driver.
pub struct SlicePublisher<'a> {
    writer: Writer<'a>,
    state: &'a watch::Sender<Publication>,
    backoff: ExponentialBuilder,
    delays: ExponentialBackoff,
    /// How many rounds have written since the devices last changed, or a watch was stable.
    repairs: u32,
}

impl<'a> SlicePublisher<'a> {
    /// The publisher reports to `state`, and waits between rounds as `backoff` says.
    pub fn new(
        api: &'a ApiClient,
        driver: &'a str,
        writes: &'a SliceWrites,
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

    /// Keeps the slices as `wanted` until there is `news`. That never cuts writes short, or constant
    /// news could keep a pool incomplete.
    pub async fn publish_until(
        &mut self,
        node: &str,
        wanted: &Pools,
        news: impl Future<Output = ()>,
    ) {
        let mut news = std::pin::pin!(news);
        self.repairs = 0;
        loop {
            let outcome = self.writer.reconcile(node, wanted).await;
            let is_refused = outcome.is_err();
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
            // While the server refuses, news must not cut the backoff short.
            if is_refused {
                pause.await;
                if futures_util::poll!(&mut news).is_ready() {
                    return;
                }
            } else if tokio::select! { () = pause => false, () = &mut news => true } {
                return self.delays = self.backoff.build();
            }
        }
    }

    /// Returns when a slice may have changed since `version`.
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
            let is_news = loop {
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
                    Ok(None) | Err(_) => break false,
                    // Also an event that cannot be read, and a version that has expired.
                    Ok(Some(_)) => break true,
                }
            };
            if opened.elapsed() >= STABLE_AFTER {
                self.delays = self.backoff.build();
            }
            if is_news {
                return Ok(());
            }
            debug!(driver = name, "the watch ended; opening another");
            sleep(self.delays.next().unwrap_or_default()).await;
        }
    }

    fn set_published(&self, wanted: &Pools) {
        if self.repairs >= MAX_REPAIRS {
            let reason = "something keeps changing the slices; does another instance use this driver's name?";
            return self.set_obstacle(reason.to_owned());
        }
        let slices = wanted.values().flatten().flat_map(|pool| &pool.slices);
        let (slices, devices) = (slices.clone().count(), slices.map(Vec::len).sum());
        let publication = Publication { counts: Some((slices, devices)), obstacle: None };
        if *self.state.borrow() != publication {
            info!(driver = self.writer.driver, slices, devices, "the slices are published");
            self.state.send_replace(publication);
        }
    }

    /// An outage is logged once, though its reason may change.
    pub fn set_obstacle(&self, reason: String) {
        self.state.send_modify(|state| {
            if state.obstacle.is_none() {
                warn!(
                    driver = self.writer.driver,
                    reason, "cannot keep the slices true; trying on"
                );
            }
            state.obstacle = Some(reason);
        });
    }
}
