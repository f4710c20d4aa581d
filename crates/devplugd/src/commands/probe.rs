//! `devplugd probe` is the liveness and readiness probe of the daemon's pod.

use std::time::Duration;

use devplug_daemon::{Settings, control};
use tokio::time::{sleep, timeout};

use super::exit::Exit;
use super::output;
use crate::cli::Probe;

const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Retries until `limit` has passed, so that neither a start nor a handover fails a probe.
pub async fn probe(settings: &Settings, what: Probe, limit: Duration) -> Exit {
    let mut last = "the daemon does not answer".to_owned();
    let poll = async {
        loop {
            last = match control::readiness(settings).await {
                Ok(_) if what == Probe::Live => return "live".to_owned(),
                Ok(answer) if answer.ready => return format!("ready: {}", answer.reason),
                Ok(answer) => format!("not ready: {}", answer.reason),
                Err(error) => {
                    let (instance, dir) = (&settings.layout.instance, settings.run_dir.display());
                    format!("no daemon of instance {instance} can be reached in {dir}: {error}")
                }
            };
            sleep(RETRY_INTERVAL).await;
        }
    };
    let exit =
        timeout(limit, poll).await.map_or(Exit::Failed, |how| output::print(&how, Exit::Success));
    if exit == Exit::Failed {
        output::print_error(&last);
    }
    exit
}
