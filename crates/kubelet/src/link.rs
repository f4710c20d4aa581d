//! Keeps one resource registered with the kubelet.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::endpoint::{Endpoint, remove_stale_sockets};
use crate::plugin_dir::Identity;
use crate::proto::plugin::Introduction;
use crate::proto::plugin::registration_client::RegistrationClient;
use crate::service::{OPTIONS, Served};

/// Longer than the kubelet's own 10 s for dialling back.
const ATTEMPT: Duration = Duration::from_secs(12);
/// After Register fails, its stream may still be on the way.
const LATE_STREAM: Duration = Duration::from_millis(250);
/// The kubelet marks a name stopped just *after* it hangs up, which would hit a new registration.
const TEARDOWN: Duration = Duration::from_millis(20);
/// A registration that lasted this long was not part of a fight or a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_millis(2);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// Where a resource stands with the kubelet.
enum State {
    /// Not registered, and free to try.
    Ready,
    /// The kubelet's stream has arrived, which alone proves a registration.
    Serving(Endpoint),
    /// Not registered. It is ready after this long, or as soon as there is a new kubelet.
    Waiting(Duration),
}

/// Why an attempt failed, by phase.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Failure {
    #[error("cannot connect: {0}")]
    Dial(String),
    #[error("cannot make a socket in the plugin directory: {0}")]
    Bind(String),
    #[error("Register failed: {0}")]
    Register(String),
    #[error("the kubelet opened no stream within {ATTEMPT:?}")]
    Silence,
    #[error("the kubelet restarted during the attempt")]
    Restarted,
}

pub(crate) struct Link {
    served: Arc<Served>,
    ticks: watch::Receiver<()>,
    /// The kubelet of the latest attempt.
    kubelet: Option<Identity>,
    backoff: ExponentialBackoff,
    /// So that a lasting failure is logged once.
    failure: Option<std::mem::Discriminant<Failure>>,
}

impl Link {
    pub(crate) fn new(served: Served, ticks: watch::Receiver<()>) -> Self {
        Self { served: Arc::new(served), ticks, kubelet: None, backoff: backoff(), failure: None }
    }

    /// Never gives up. Dropping it ends the registration.
    pub(crate) async fn run(mut self) {
        remove_stale_sockets(&self.served).await;
        let mut state = State::Ready;
        loop {
            state = self.step(state).await;
        }
    }

    async fn step(&mut self, state: State) -> State {
        match state {
            State::Ready => match self.register().await {
                Ok(endpoint) => {
                    info!(resource = %self.served.name, "registered with the kubelet");
                    self.failure = None;
                    State::Serving(endpoint)
                }
                Err(failure) => {
                    self.report(&failure);
                    State::Waiting(self.next_delay())
                }
            },
            State::Serving(endpoint) => {
                let since = Instant::now();
                let cause = self.lost(&endpoint).await;
                info!(resource = %self.served.name, cause, "lost the kubelet");
                if since.elapsed() >= STABLE_AFTER {
                    self.backoff = backoff();
                }
                // An old stream that ends after a new Register takes the new one with it.
                endpoint.close().await;
                State::Waiting(self.next_delay().max(TEARDOWN))
            }
            State::Waiting(delay) => {
                if timeout(delay, self.kubelet_changed()).await.is_ok() {
                    self.backoff = backoff();
                }
                State::Ready
            }
        }
    }

    async fn register(&mut self) -> Result<Endpoint, Failure> {
        let socket = self.served.layout.kubelet_socket();
        self.kubelet = Identity::of(&socket);
        tokio::select! {
            outcome = introduce(&self.served, &socket) => outcome,
            () = self.kubelet_changed() => Err(Failure::Restarted),
            () = sleep(ATTEMPT) => Err(Failure::Silence),
        }
    }

    /// Returns the cause when the registration no longer stands.
    async fn lost(&self, endpoint: &Endpoint) -> &'static str {
        let mut streams = endpoint.streams.clone();
        tokio::select! {
            biased;
            () = self.kubelet_changed() => "the kubelet restarted",
            _ = streams.wait_for(|streams| streams.closed >= streams.opened) => "the stream ended",
            () = self.until(|| !endpoint.path().exists()) => "our socket was deleted",
        }
    }

    /// Returns when there is a `kubelet.sock` other than that of the latest attempt.
    async fn kubelet_changed(&self) {
        let socket = self.served.layout.kubelet_socket();
        self.until(|| Identity::of(&socket).is_some_and(|now| Some(now) != self.kubelet)).await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        if self.ticks.clone().wait_for(|()| holds()).await.is_err() {
            // The watcher ends only with the runtime.
            std::future::pending::<()>().await;
        }
    }

    fn next_delay(&mut self) -> Duration {
        self.backoff.next().unwrap_or(LONGEST_DELAY)
    }

    fn report(&mut self, failure: &Failure) {
        let phase = std::mem::discriminant(failure);
        if self.failure.replace(phase) == Some(phase) {
            return;
        }
        let (resource, cause) = (&self.served.name, failure.to_string());
        if matches!(failure, Failure::Dial(_) | Failure::Restarted) {
            let socket = self.served.layout.kubelet_socket();
            info!(%resource, socket = socket.to_str(), cause, "waiting for the kubelet");
        } else {
            warn!(%resource, cause, "cannot register; trying again");
        }
    }
}

/// Serves on a new socket, and returns when the kubelet's stream arrives.
async fn introduce(served: &Arc<Served>, socket: &Path) -> Result<Endpoint, Failure> {
    let mut kubelet = RegistrationClient::new(crate::dial(socket).await.map_err(Failure::Dial)?);
    let endpoint = Endpoint::bind(served).map_err(|e| Failure::Bind(e.to_string()))?;
    let introduction = Introduction {
        version: "v1beta1".to_owned(),
        endpoint: endpoint.path().file_name().unwrap_or_default().to_string_lossy().into(),
        resource: served.name.to_string(),
        options: Some(OPTIONS),
    };
    // On a task of its own, so that a stream that overtakes the reply does not cancel the call.
    let call = tokio::spawn(async move { timeout(ATTEMPT, kubelet.register(introduction)).await });
    let refused = async {
        let Ok(Ok(Err(status))) = call.await else { return std::future::pending().await };
        sleep(LATE_STREAM).await;
        Failure::Register(status.message().to_owned())
    };
    let mut streams = endpoint.streams.clone();
    tokio::select! {
        biased;
        _ = streams.wait_for(|streams| streams.opened > 0) => Ok(endpoint),
        failure = refused => Err(failure),
    }
}

fn backoff() -> ExponentialBackoff {
    let builder =
        ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(LONGEST_DELAY);
    builder.with_jitter().without_max_times().build()
}
