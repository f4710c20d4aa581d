//! A registrar keeps one resource registered with the kubelet, whatever breaks the connection.
//!
//! Up to 1.36 the kubelet keys registrations by name alone, and when any stream of a name ends it
//! drops the newest. So a registrar registers only after the kubelet has torn down the previous
//! registration, or over a bridge.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_node::{AllocatableSnapshot, Backoff, FileId};
use futures_util::future::{FutureExt, OptionFuture};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use crate::bridge;
use crate::disconnects::DisconnectReporter;
use crate::endpoint::Endpoint;
use crate::inherited_bridges::InheritedBridge;
use crate::metrics::DisconnectCause;
use crate::plugin::{BridgeState, PluginState};
use crate::register::{self, RegisterError};
use crate::rivals::{Departure, Rivals};
use crate::watchdog::Watchdog;

/// The kubelet gets this long to hang up, and as long again to forget the devices.
const TEARDOWN_TIMEOUT: Duration = Duration::from_millis(250);
/// A teardown that cannot be observed is taken to last this long. 20 ms was enough under load.
const ASSUMED_TEARDOWN: Duration = Duration::from_millis(30);
/// A registration that ends sooner, with no pod admitted, counts as a failed attempt.
const STABLE_AFTER: Duration = Duration::from_millis(250);
const FIRST_DELAY: Duration = Duration::from_millis(2);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// Why a registration has to end.
enum Ending {
    Lost(DisconnectCause),
    RivalLeft(Departure),
    Handover,
}

enum State {
    /// The kubelet may still be tearing down the previous registration, which would mark a new one
    /// as stopped without a sign. The teardown is observable only if there were healthy devices to
    /// forget.
    AwaitingTeardown { is_observable: bool },
    /// The registrar is free to register.
    Ready,
    /// The kubelet's stream has arrived, which alone proves a registration.
    Serving,
    /// The registrar waits for this long, or until there is a new kubelet.
    BackingOff(Duration),
    /// The next leader has the resource.
    HandedOver,
}

pub(crate) struct Registrar {
    plugin: Arc<PluginState>,
    /// The socket of the latest attempt. A stream may arrive on it in any state.
    endpoint: Option<Endpoint>,
    /// The rivals of the registration, while there is one.
    rivals: Option<Rivals>,
    /// The kubelet's socket at the latest attempt.
    kubelet: Option<FileId>,
    /// The plugin directory's inode at the latest attempt.
    directory: Option<(u64, u64)>,
    backoff: Backoff,
    /// The delay that follows the teardown of a registration which did not last.
    delay_after_teardown: Duration,
    /// This channel has changed if another leader gave up the resource since the last wait for a
    /// teardown.
    overlaps: watch::Receiver<()>,
    reporter: DisconnectReporter,
    watchdog: Watchdog,
}

impl Registrar {
    pub(crate) fn new(plugin: Arc<PluginState>) -> Self {
        Self {
            endpoint: None,
            rivals: None,
            kubelet: FileId::of(&plugin.layout().kubelet_socket()),
            directory: None,
            backoff: Backoff::with_jitter(FIRST_DELAY, LONGEST_DELAY),
            delay_after_teardown: Duration::ZERO,
            overlaps: plugin.context.node.election.overlaps(),
            reporter: DisconnectReporter::new(Arc::clone(&plugin)),
            watchdog: Watchdog::new(Arc::clone(&plugin)),
            plugin,
        }
    }

    /// Keeps the resource registered until the future is dropped. If the resource has a `bridge`, the
    /// kubelet has nothing to tear down. `follows_a_daemon` says whether a daemon of this instance may
    /// have given up the resource a moment ago.
    pub(crate) async fn run(
        mut self,
        bridge: Option<InheritedBridge>,
        follows_a_daemon: bool,
    ) -> Infallible {
        let allocations = Arc::clone(&self.plugin.context.node.allocations);
        let mut state = if let Some(bridge) = bridge {
            let state = self.attempt(register::TIMEOUT_WITH_BRIDGE).await;
            drop(bridge);
            // The previous leader has granted devices over its bridge until now.
            allocations.catch_up().await;
            state
        } else if !follows_a_daemon {
            // Another plugin may leave at any time, so a wait would make a clash no less likely.
            State::AwaitingTeardown { is_observable: true }
        } else {
            let was_allocatable = allocations
                .pod_resources()
                .allocatable()
                .borrow()
                .was_recently_allocatable(&self.plugin.name);
            State::AwaitingTeardown {
                is_observable: was_allocatable && self.plugin.resource.borrow().has_healthy(),
            }
        };
        loop {
            state = self.step(state).await;
        }
    }

    async fn step(&mut self, state: State) -> State {
        match state {
            State::AwaitingTeardown { is_observable } => {
                let is_alone = !self.overlaps.borrow_and_update().has_changed();
                self.interruptible(self.await_teardown(is_observable && is_alone)).await
            }
            State::BackingOff(delay) => {
                self.interruptible(sleep(delay).map(|()| State::Ready)).await
            }
            State::Ready => self.attempt(register::TIMEOUT).await,
            State::Serving => self.serve().await,
            State::HandedOver => std::future::pending().await,
        }
    }

    /// A new kubelet cuts any wait short. So does a stream, from a kubelet that dials late or
    /// again.
    async fn interruptible(&self, wait: impl Future<Output = State>) -> State {
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(self.endpoint.as_ref().map(Endpoint::until_streaming)) => State::Serving,
            () = self.until_new_kubelet() => State::Ready,
            state = wait => state,
        }
    }

    async fn await_teardown(&self, is_observable: bool) -> State {
        if let Some(endpoint) = &self.endpoint {
            let _ = timeout(TEARDOWN_TIMEOUT, endpoint.until_hung_up()).await;
        }
        let (start, pod_resources) =
            (Instant::now(), self.plugin.context.node.allocations.pod_resources());
        let mut polls = Backoff::exact(Duration::from_millis(1), TEARDOWN_TIMEOUT / 4);
        loop {
            let snapshot = timeout(TEARDOWN_TIMEOUT, pod_resources.fresh_allocatable()).await;
            let healthy =
                snapshot.as_ref().ok().and_then(|snapshot| snapshot.of(&self.plugin.name));
            let resource = Arc::clone(&self.plugin.resource.borrow());
            match healthy {
                Some(ids) if ids.is_empty() && is_observable => break,
                Some(ids) if !ids.is_empty() && start.elapsed() < TEARDOWN_TIMEOUT => {}
                Some(ids) if resource.retired && !resource.slots.covers(ids) => {
                    if polls.current() < LONGEST_DELAY {
                        polls = Backoff::exact(LONGEST_DELAY, LONGEST_DELAY);
                        info!(resource = %resource.name, "another plugin serves this name now; leaving it alone");
                        self.plugin.set_obstacle("another plugin serves this name now");
                    }
                }
                Some(ids) if !ids.is_empty() => {
                    warn!(resource = %resource.name, "another plugin or a frozen daemon holds this name; registering over it");
                    break;
                }
                _ => break sleep_until(start + ASSUMED_TEARDOWN).await,
            }
            sleep(polls.next_delay()).await;
        }
        if self.delay_after_teardown.is_zero() {
            State::Ready
        } else {
            State::BackingOff(self.delay_after_teardown)
        }
    }

    async fn attempt(&mut self, limit: Duration) -> State {
        let kubelet = FileId::of(&self.plugin.layout().kubelet_socket());
        if std::mem::replace(&mut self.kubelet, kubelet) != kubelet {
            self.backoff.reset();
        }
        (self.directory, self.endpoint) = (self.directory_inode(), None);
        let mut endpoint: Option<Endpoint> = None;
        let outcome = tokio::select! {
            outcome = register::attempt(&self.plugin, kubelet, &mut endpoint, limit) => outcome,
            () = self.until_new_kubelet() => Err(RegisterError::Restarted),
        };
        self.endpoint = endpoint;
        let Err(error) = outcome else { return State::Serving };
        self.reporter.attempt_failed(&error).await;
        self.plugin.context.check_mount();
        let delay = self.backoff.next_delay();
        // If the kubelet got as far as connecting, it has something to tear down.
        if self.endpoint.take_if(|endpoint| endpoint.was_dialled()).is_some() {
            self.delay_after_teardown = delay;
            return State::AwaitingTeardown { is_observable: false };
        }
        State::BackingOff(delay)
    }

    async fn serve(&mut self) -> State {
        let since = Instant::now();
        let (Some(ending), Some(endpoint)) = (self.until_ending().await, self.endpoint.take())
        else {
            return State::Ready;
        };
        self.rivals = None;
        match ending {
            Ending::Lost(DisconnectCause::OtherPlugin) => self.reclaim(endpoint).await,
            Ending::Lost(cause) => self.disconnect(endpoint, cause, since),
            Ending::RivalLeft(Departure::OfEarlier) => self.register_anew(endpoint).await,
            Ending::RivalLeft(Departure::OfLater) => {
                // An earlier kubelet now stops the resource, which a registration must not overtake.
                let _ = timeout(ASSUMED_TEARDOWN, self.until_unallocatable()).await;
                self.reclaim(endpoint).await
            }
            Ending::Handover => {
                let bridge = bridge::open(&self.plugin, self.kubelet, endpoint).await;
                let state = bridge.map_or(BridgeState::Closed, |bridge| {
                    self.plugin.release_leader_guard();
                    bridge::close(&self.plugin.context, bridge);
                    BridgeState::Open
                });
                self.plugin.bridge.send_replace(state);
                State::HandedOver
            }
        }
    }

    async fn until_ending(&mut self) -> Option<Ending> {
        let (endpoint, kubelet) = (self.endpoint.as_ref()?, self.kubelet);
        self.reporter.registered();
        let rivals = &*self.rivals.insert(Rivals::new(&self.plugin, endpoint).await);
        let mut bridge_state = self.plugin.bridge.subscribe();
        let is_socket_lost = |now: FileId| Some(now) != kubelet || !endpoint.path().exists();
        Some(tokio::select! {
            biased;
            () = endpoint.until_streams(|count| count.open == 0) => Ending::Lost(DisconnectCause::Stream),
            // While there is no kubelet to register with, the connection that exists is the best
            // there is.
            () = until_kubelet(&self.plugin, is_socket_lost) => Ending::Lost(DisconnectCause::Socket),
            _ = self.overlaps.changed() => Ending::Lost(DisconnectCause::Overlap),
            departure = rivals.until_departure(endpoint) => Ending::RivalLeft(departure),
            cause = self.watchdog.until_mismatch(endpoint, rivals) => Ending::Lost(cause),
            true = bridge_state.wait_for(|state| *state == BridgeState::Requested).map(|result| result.is_ok()) => Ending::Handover,
        })
    }

    /// Takes the name back from a rival.
    async fn reclaim(&mut self, endpoint: Endpoint) -> State {
        let kubelet = self.kubelet;
        let state = self.register_anew(endpoint).await;
        self.reporter.disconnected(DisconnectCause::OtherPlugin, kubelet);
        state
    }

    /// Replaces the registration on `endpoint`, with no gap if the kubelet allows that.
    async fn register_anew(&mut self, endpoint: Endpoint) -> State {
        let Some(bridge) = bridge::open(&self.plugin, self.kubelet, endpoint).await else {
            return State::AwaitingTeardown { is_observable: false };
        };
        let state = self.attempt(register::TIMEOUT_WITH_BRIDGE).await;
        bridge::close(&self.plugin.context, bridge);
        state
    }

    async fn until_unallocatable(&self) {
        let pod_resources = self.plugin.context.node.allocations.pod_resources();
        let has_any = |all: Arc<AllocatableSnapshot>| {
            all.of(&self.plugin.name).is_none_or(|ids| !ids.is_empty())
        };
        while has_any(pod_resources.fresh_allocatable().await) {
            sleep(FIRST_DELAY).await;
        }
    }

    /// Ends a registration that began at `since`.
    fn disconnect(&mut self, endpoint: Endpoint, cause: DisconnectCause, since: Instant) -> State {
        let kubelet = self.kubelet;
        if cause != DisconnectCause::Stream {
            endpoint.end_streams();
        }
        let is_replaced = self.directory_inode() != self.directory;
        self.reporter
            .disconnected(if is_replaced { DisconnectCause::Directory } else { cause }, kubelet);

        self.delay_after_teardown =
            if since.elapsed() >= STABLE_AFTER || *endpoint.activity.has_allocated.borrow() {
                self.backoff.reset();
                Duration::ZERO
            } else {
                self.backoff.next_delay()
            };
        // A list that has only just been sent may not be the one that the kubelet forgets.
        let last_sent = endpoint.activity.last_sent.borrow().clone();
        let was_allocatable = last_sent
            .is_some_and(|(sent, at)| at.elapsed() >= ASSUMED_TEARDOWN && sent.has_healthy());
        self.endpoint = Some(endpoint);
        State::AwaitingTeardown {
            is_observable: was_allocatable
                && matches!(cause, DisconnectCause::Stream | DisconnectCause::Socket),
        }
    }

    /// Returns when there is a `kubelet.sock` other than that of the latest attempt.
    async fn until_new_kubelet(&self) {
        until_kubelet(&self.plugin, |now| Some(now) != self.kubelet).await;
    }

    fn directory_inode(&self) -> Option<(u64, u64)> {
        FileId::of(&self.plugin.layout().plugin_dir).map(FileId::inode)
    }
}

impl Drop for Registrar {
    fn drop(&mut self) {
        if let Some((rivals, endpoint)) = self.rivals.take().zip(self.endpoint.take()) {
            rivals.leave(endpoint);
        }
    }
}

/// Returns when `kubelet.sock` exists and meets `condition`, which is tested whenever a socket
/// comes or goes.
async fn until_kubelet(plugin: &PluginState, condition: impl Fn(FileId) -> bool) {
    let (socket, mut events) =
        (plugin.layout().kubelet_socket(), plugin.context.node.socket_events.clone());
    if events.wait_for(|_| FileId::of(&socket).is_some_and(&condition)).await.is_err() {
        // The directory's watcher ends only with the runtime.
        std::future::pending::<()>().await;
    }
}
