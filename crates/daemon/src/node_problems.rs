//! This module finds the mistakes in an installation that show only on the node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use devplug_status::status::{NodeProblem, NodeProblemKind};
use tokio::time::{Instant, sleep};
use tracing::error;

use crate::daemon::Daemon;
use crate::settings::Settings;

/// While something looks wrong, it is checked this often.
const INTERVAL: Duration = Duration::from_secs(1);
/// A kubelet that starts has made all of its sockets after this long.
const KUBELET_START: Duration = Duration::from_secs(5);
/// A node that moves to another group has lost its old pod after this long.
const GROUP_CHANGE: Duration = Duration::from_secs(30);

/// Keeps `daemon.problems` up to date, and logs each problem once.
pub(crate) async fn watch(daemon: Arc<Daemon>) {
    let settings = &daemon.settings;
    let mut other_group = daemon.node.election.announce_group(settings.group.clone());
    let mut socket_events = daemon.node.socket_events.clone();
    let mut first_seen: BTreeMap<String, Instant> = BTreeMap::new();
    loop {
        let overlap =
            other_group.borrow_and_update().as_ref().map(|other| overlap(settings, other));
        let suspected = Vec::from_iter(overlap.into_iter().chain(wrong_kubelet_root(settings)));
        first_seen.retain(|message, _| suspected.iter().any(|(one, _)| one.message == *message));
        let mut has_lasted = |(problem, delay): &&(NodeProblem, Duration)| {
            first_seen.entry(problem.message.clone()).or_insert_with(Instant::now).elapsed()
                >= *delay
        };
        let problems =
            Vec::from_iter(suspected.iter().filter(&mut has_lasted).map(|one| one.0.clone()));
        daemon.problems.send_if_modified(|known| {
            for problem in problems.iter().filter(|problem| !known.contains(problem)) {
                error!(reason = problem.message, "devplugd is installed wrongly on this node");
            }
            std::mem::replace(known, problems) != *known
        });
        tokio::select! {
            Ok(()) = other_group.changed() => {}
            Ok(()) = socket_events.changed() => {}
            () = sleep(INTERVAL), if !suspected.is_empty() => {}
            else => return,
        }
    }
}

fn overlap(settings: &Settings, other: &str) -> (NodeProblem, Duration) {
    let own = settings.group.as_deref().unwrap_or_default();
    let message = format!(
        "this node is in the groups {own} and {other}, and only one of them can serve; make their \
         selectors exclude each other, or use one config with `node_selector`"
    );
    (NodeProblem { kind: NodeProblemKind::GroupsOverlap, message }, GROUP_CHANGE)
}

fn wrong_kubelet_root(settings: &Settings) -> Option<(NodeProblem, Duration)> {
    let socket = settings.layout.pod_resources_socket();
    // The manifests of the SR-IOV plugin mount no PodResources, and cannot be changed.
    let is_expected =
        settings.config.importer.is_none() && settings.layout.kubelet_socket().exists();
    let message = format!(
        "the kubelet runs, but {} is missing, so devplugd cannot see pods release devices, and DRA \
         cannot work; set the chart's kubeletRoot, or --kubelet-root, to the kubelet's --root-dir",
        socket.display()
    );
    (is_expected && !socket.exists())
        .then_some((NodeProblem { kind: NodeProblemKind::KubeletRoot, message }, KUBELET_START))
}
