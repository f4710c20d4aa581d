//! This module is the loop that every writer runs in.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::context::{Context, Writing};
use super::model::NodeReport;
use crate::client::ApiError;

/// A writer waits up to this long after a change. That joins changes which come together, and
/// spreads the writes of nodes that have the same problem at the same moment.
const MAX_JITTER_MS: u64 = 500;

/// The latest report, or `None` while this daemon must not write.
pub(super) type Reports = watch::Receiver<Option<Arc<NodeReport>>>;

/// A writer keeps one kind of object up to date.
pub(super) trait Writer {
    /// The name of the kind, in the log, the status and the metrics.
    const OBJECT: &str;
    /// The number of writes that may follow each other without a pause.
    const BURST: usize = 20;

    /// Writes what differs from `report`. Returns when to look again even if nothing changes.
    async fn write(
        &mut self,
        writing: &Writing<'_>,
        report: &NodeReport,
    ) -> Result<Option<Instant>, ApiError>;
}

/// Runs `writer` whenever the report or a stored object changes.
pub(super) async fn run<W: Writer>(
    context: &Context,
    mut reports: Reports,
    mut writer: W,
) -> Infallible {
    let writing = Writing::new(context, W::OBJECT, W::BURST);
    let (mut node, mut node_devices) =
        (context.node.stored.subscribe(), context.node_devices.stored.subscribe());
    let (mut errors, mut delays) = (context.errors.subscribe(), context.backoff.build());
    loop {
        let report = reports.borrow_and_update().clone();
        let Some(report) = report else { return std::future::pending().await };
        node.mark_unchanged();
        node_devices.mark_unchanged();
        errors.mark_unchanged();
        let outcome = writer.write(&writing, &report).await;
        // A conflict means only that the watch was behind.
        if !matches!(outcome, Err(ApiError { code: Some(409), .. })) {
            context.set_error(W::OBJECT, outcome.clone().err());
        }
        let Ok(due) = outcome else {
            // While the server refuses, no change may cut the backoff short.
            sleep(delays.next().unwrap_or_default()).await;
            continue;
        };
        delays = context.backoff.build();
        tokio::select! {
            Ok(()) = reports.changed() => {}
            _ = node.changed() => {}
            _ = node_devices.changed() => {}
            _ = errors.changed() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => continue,
        }
        sleep(Duration::from_millis(fastrand::u64(..MAX_JITTER_MS))).await;
    }
}
