//! Keeps a driver's ResourceSlices true.
//!
//! Each round reads all slices, writes what differs, and reads again. When nothing differs it
//! watches, and any event or failure only prompts another round. No write rests on a cache.

mod device;
mod plan;
mod wanted;
mod writer;

use std::convert::Infallible;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::StreamExt;
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::Api;
use kube::api::{WatchEvent, WatchParams};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use crate::api::Failure;
use crate::driver::Driver;
use wanted::Wanted;
use writer::{Outcome, Writer};

const FIRST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// A watch that lasted this long ends the backoff.
const CALM: Duration = Duration::from_secs(30);
const WATCH_SECONDS: u32 = 290;
/// A watch that the server has not ended by then is dead.
const WATCH_LIMIT: Duration = Duration::from_secs(300);
/// More repairs in a row than a kubelet's restart explains.
const FIGHT: u32 = 8;

/// How a driver's slices stand.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Publication {
    /// How many slices and devices there were when all was last right. `None` until then.
    pub counts: Option<(usize, usize)>,
    /// Why they may not be right now.
    pub obstacle: Option<String>,
}

pub(crate) struct Publisher<'a> {
    driver: &'a Driver,
    writer: Writer<'a>,
    backoff: ExponentialBackoff,
    /// The rounds that wrote since the devices last changed, or all was calm.
    repairs: u32,
}

impl<'a> Publisher<'a> {
    pub(crate) fn new(driver: &'a Driver) -> Self {
        Self { driver, writer: Writer::new(driver), backoff: backoff(), repairs: 0 }
    }

    pub(crate) async fn run(&mut self) -> Infallible {
        let Driver { name, shared, state, .. } = self.driver;
        let node = match shared.node() {
            Ok(node) => node,
            Err(reason) => {
                self.obstruct(reason.to_owned());
                return std::future::pending().await;
            }
        };
        // Slices would draw pods that a kubelet which has never found us could not start.
        let _ = state.subscribe().wait_for(|state| state.link.is_registered).await;
        let (mut serving, mut stocks) = (shared.kubelet.serving(), shared.stocks.subscribe());
        loop {
            let _ = serving.wait_for(|is_serving| *is_serving).await;
            let wanted = wanted::of(&stocks.borrow_and_update(), node, name);
            let news = async {
                let _ = stocks.wait_for(|stocks| wanted::of(stocks, node, name) != wanted).await;
            };
            tokio::select! {
                _ = serving.wait_for(|is_serving| !is_serving) => {}
                () = self.hold_to(node, &wanted, news) => {}
            }
        }
    }

    /// One try. The kubelet deletes the slices of a driver that has been gone for 30 s.
    pub(crate) async fn withdraw(&mut self) {
        let shared = &self.driver.shared;
        if let (Ok(node), Some(_turn)) = (shared.node(), shared.kubelet.engage()) {
            let _ =
                timeout(Duration::from_secs(1), self.writer.reconcile(node, &Wanted::new())).await;
        }
    }

    /// Keeps the slices as `wanted` until there is `news`. That never cuts writes short, or constant
    /// news could keep a pool incomplete.
    async fn hold_to(&mut self, node: &str, wanted: &Wanted, news: impl Future<Output = ()>) {
        let mut news = std::pin::pin!(news);
        self.repairs = 0;
        loop {
            let outcome = self.writer.reconcile(node, wanted).await;
            let is_refused = outcome.is_err();
            let pause = async {
                match outcome {
                    Ok(Outcome::Settled(version)) => {
                        let watched = self.watch(node, wanted, version).await;
                        watched.unwrap_or_else(|failure| self.obstruct(failure.reason));
                    }
                    Ok(Outcome::Wrote) => self.repairs += 1,
                    Err(Failure { code: Some(409), reason }) if self.repairs < FIGHT => {
                        debug!(reason, "a write was stale; reading again");
                        self.repairs += 1;
                    }
                    Err(failure) => self.obstruct(failure.reason),
                }
                sleep(self.backoff.next().unwrap_or(LONGEST_DELAY)).await;
            };
            // While the server refuses, news must not cut the backoff short.
            if is_refused {
                pause.await;
                if futures_util::poll!(&mut news).is_ready() {
                    return;
                }
            } else if tokio::select! { () = pause => false, () = &mut news => true } {
                return self.backoff = backoff();
            }
        }
    }

    /// Returns when a slice may have changed since `version`.
    async fn watch(
        &mut self,
        node: &str,
        wanted: &Wanted,
        mut version: String,
    ) -> Result<(), Failure> {
        let Driver { name, shared, .. } = self.driver;
        let params =
            WatchParams::default().fields(&writer::selector(node, name)).timeout(WATCH_SECONDS);
        loop {
            let open = async |client| {
                Api::<ResourceSlice>::all(client).watch_metadata(&params, &version).await
            };
            let mut events = match shared.api.call("watch ResourceSlices", open).await {
                Err(Failure { code: Some(410), .. }) => return Ok(()),
                opened => opened?.boxed(),
            };
            self.settle(wanted);
            let opened = Instant::now();
            let is_news = loop {
                let is_calm = opened.elapsed() >= CALM;
                if is_calm && self.repairs > 0 {
                    self.repairs = 0;
                    self.settle(wanted);
                }
                match timeout(if is_calm { WATCH_LIMIT } else { CALM }, events.next()).await {
                    Ok(Some(Ok(WatchEvent::Bookmark(mark)))) => {
                        version = mark.metadata.resource_version
                    }
                    Err(_) if !is_calm => {}
                    Ok(None) | Err(_) => break false,
                    // Also an event that cannot be read, and a version that has expired.
                    Ok(Some(_)) => break true,
                }
            };
            if opened.elapsed() >= CALM {
                self.backoff = backoff();
            }
            if is_news {
                return Ok(());
            }
            debug!(driver = &**name, "the watch ended; opening another");
            sleep(self.backoff.next().unwrap_or(LONGEST_DELAY)).await;
        }
    }

    fn settle(&self, wanted: &Wanted) {
        if self.repairs >= FIGHT {
            let reason = "something keeps changing the slices; does another instance use this driver's name?";
            return self.obstruct(reason.to_owned());
        }
        let slices = wanted.values().flatten().flat_map(|pool| &pool.slices);
        let (slices, devices) = (slices.clone().count(), slices.map(Vec::len).sum());
        let publication = Publication { counts: Some((slices, devices)), obstacle: None };
        if self.driver.state.borrow().publication != publication {
            info!(driver = &*self.driver.name, slices, devices, "the slices are published");
            self.driver.state.send_modify(|state| state.publication = publication);
        }
    }

    /// An outage is logged once, though its reason may change.
    fn obstruct(&self, reason: String) {
        self.driver.state.send_modify(|state| {
            if state.publication.obstacle.is_none() {
                warn!(
                    driver = &*self.driver.name,
                    reason, "cannot keep the slices true; trying on"
                );
            }
            state.publication.obstacle = Some(reason);
        });
    }
}

fn backoff() -> ExponentialBackoff {
    let builder =
        ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(LONGEST_DELAY);
    builder.with_jitter().without_max_times().build()
}
