//! One thread answers the kubelet's device-plugin calls and does nothing else. The kubelet admits
//! pods one at a time and with no timeout, so a call that waits would stop the whole node.

use std::time::Duration;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

const THREAD_NAME: &str = "admission";
/// No pod is being admitted once the kubelet has made no call for this long.
pub(crate) const QUIET_PERIOD: Duration = Duration::from_millis(50);
const QUIET_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns whether the caller runs on the admission thread, and so may not wait for anything.
pub fn is_admission_thread() -> bool {
    thread::current().name() == Some(THREAD_NAME)
}

#[derive(Debug)]
pub(crate) struct AdmissionThread {
    pub(crate) runtime: Handle,
    /// The daemon's main runtime, which takes any slow work that a call gives rise to.
    pub(crate) main_runtime: Handle,
    /// The time at which the kubelet last called on behalf of a pod.
    last_call: watch::Sender<Option<Instant>>,
}

impl AdmissionThread {
    /// Starts the thread, which lasts as long as the process.
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let serve = move || runtime.block_on(std::future::pending::<()>());
        thread::Builder::new().name(THREAD_NAME.to_owned()).spawn(serve)?;
        Ok(Self {
            runtime: handle,
            main_runtime: Handle::current(),
            last_call: watch::Sender::default(),
        })
    }

    /// Records that the kubelet is admitting a pod.
    pub(crate) fn record_call(&self) {
        self.last_call.send_replace(Some(Instant::now()));
    }

    /// Waits a limited time for a moment in which no pod is being admitted.
    pub(crate) async fn until_quiet(&self) {
        let quiet_from = || self.last_call.borrow().map(|last| last + QUIET_PERIOD);
        let quiet = async {
            while let Some(end) = quiet_from().filter(|end| *end > Instant::now()) {
                sleep_until(end).await;
            }
        };
        let _ = timeout(QUIET_TIMEOUT, quiet).await;
    }
}
