//! This module runs a reporter for each `[cluster]` table, and keeps it supplied with reports.
//! It depends on the Cargo feature `cluster`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_cluster::{FeatureFiles, cordons, report};
use devplug_config::ClusterConfig;
use devplug_k8s::report::{
    Identity, NodeDevicesSpec, NodeReport, RETRY_DELAYS, ReportSettings, Reporter, Writes,
};
use devplug_node::Backoff;
use devplug_status::status::ClusterObject;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info};

use crate::daemon::Daemon;
use crate::settings::Settings;

/// A leader's first report waits this long for the backends that are starting, so that a restart
/// writes nothing.
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// Reports are at least this far apart, because each looks at every device.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// The time limit for removing the reports when `[cluster]` leaves the config.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(5);

type Reports = watch::Sender<Option<Arc<NodeReport>>>;

fn reporter(
    settings: &Settings,
    report: ReportSettings,
    writes: Writes,
) -> Result<Reporter, String> {
    let node = settings.node_name.clone().ok_or("NODE_NAME is not set")?;
    let layout = Arc::clone(&settings.layout);
    let identity = Identity {
        node,
        instance: layout.instance.to_string(),
        is_running: Box::new(move |name: &str| {
            let mut others = layout.other_instances();
            others.any(|other| other.instance.to_string() == name && other.has_daemon())
        }),
    };
    let backoff = Backoff::with_jitter(RETRY_DELAYS.0, RETRY_DELAYS.1).policy();
    Ok(Reporter::new(identity, report, backoff, writes))
}

/// Removes this instance's labels, condition and NodeDevices object from the cluster. Returns
/// whether the process has the access for that.
pub async fn withdraw(settings: &Settings) -> Result<bool, String> {
    let Ok(reporter) = reporter(settings, ReportSettings::default(), Writes::default()) else {
        return Ok(false);
    };
    if !reporter.has_access().await.map_err(|error| error.reason)? {
        return Ok(false);
    }
    reporter.remove_unwanted().await.map(|()| true).map_err(|error| error.reason)
}

/// Follows the config's `[cluster]`.
pub(crate) async fn run(daemon: Arc<Daemon>) {
    let mut configs = daemon.cluster.config.subscribe();
    let mut files = FeatureFiles::new(&daemon.settings.layout);
    loop {
        let config = configs.borrow_and_update().clone();
        tokio::select! {
            never = follow(&daemon, config.as_ref(), &mut files) => match never {},
            _ = configs.changed() => {}
        }
        daemon.cluster.objects.send_replace(Vec::new());
        if configs.borrow().is_none() {
            // Nothing keeps the labels up to date from here on.
            daemon.cluster.node_labels.send_replace(daemon.settings.node_labels.clone());
            if daemon.is_leader() {
                files.update(None, &Default::default()).await;
                let outcome = timeout(WITHDRAW_TIMEOUT, withdraw(&daemon.settings)).await;
                if outcome != Ok(Ok(true)) {
                    let reason = outcome.ok().and_then(Result::err);
                    info!(reason, "what was reported stays in the cluster");
                }
            }
        }
    }
}

async fn follow(
    daemon: &Arc<Daemon>,
    config: Option<&ClusterConfig>,
    files: &mut FeatureFiles,
) -> Infallible {
    let Some(config) = config else { return remove_cordons(daemon).await };
    let settings = ReportSettings {
        labels: config.labels && config.nfd_dir.is_none(),
        events: config.events,
        condition: config.condition,
        node_devices: config.node_devices,
        max_evicting_nodes: config.max_evicting_nodes,
    };
    let (reports, specs) = (Reports::default(), watch::Sender::default());
    let report = async {
        let reporter = match reporter(&daemon.settings, settings, daemon.cluster.writes.clone()) {
            Ok(reporter) => reporter,
            Err(reason) => {
                error!(reason, "cannot report to the cluster");
                daemon.cluster.objects.send_replace(vec![ClusterObject {
                    object: "node".to_owned(),
                    reason: Some(reason),
                }]);
                return std::future::pending().await;
            }
        };
        tokio::select! {
            never = reporter.run(reports.subscribe()) => never,
            never = reporter.observe(|| share(&reporter, daemon, &specs)) => never,
        }
    };
    let dir = config.nfd_dir.as_deref().filter(|_| config.labels);
    tokio::select! {
        never = report => never,
        never = make_reports(daemon, &reports, specs.subscribe()) => never,
        never = files.run(dir, reports.subscribe()) => never,
    }
}

/// Passes what the reporter has learnt on to the rest of the daemon.
fn share(reporter: &Reporter, daemon: &Daemon, specs: &watch::Sender<Option<NodeDevicesSpec>>) {
    fn set<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
        sender.send_if_modified(|known| std::mem::replace(known, value) != *known);
    }
    if let Some(labels) = reporter.node_labels().filter(|_| daemon.settings.node_labels.is_none()) {
        set(&daemon.cluster.node_labels, Some(labels));
    }
    set(specs, reporter.spec());
    let obstacles = reporter.obstacles().into_iter();
    daemon.cluster.objects.send_replace(
        obstacles
            .map(|(object, reason)| ClusterObject { object: object.to_owned(), reason })
            .collect(),
    );
}

/// Makes a new report whenever the node's state may have changed, while this daemon leads.
async fn make_reports(
    daemon: &Arc<Daemon>,
    reports: &Reports,
    mut specs: watch::Receiver<Option<NodeDevicesSpec>>,
) -> Infallible {
    let (mut leadership, mut views) =
        (daemon.node.election.leadership(), daemon.backends.views.subscribe());
    let (mut config, mut problems) = (daemon.config.subscribe(), daemon.problems.subscribe());
    let mut holders = daemon.node.allocations.pod_resources().watch_holders();
    let mut leader_since: Option<Instant> = None;
    loop {
        let mut is_waiting = false;
        let is_leader = *leadership.borrow_and_update();
        leader_since = is_leader.then(|| leader_since.unwrap_or_else(Instant::now));
        if !is_leader {
            reports.send_replace(None);
        } else if let Some(report) = make_report(daemon, &mut specs).await {
            is_waiting = !report.is_complete || report.labels.values().any(|one| !one.is_complete);
            let last = reports.borrow().clone();
            // The pods that a report names may be evicted, so their names must be fresh.
            if !report.pod_problems.is_empty() && last.as_deref() != Some(&report) {
                daemon.node.allocations.refresh().await;
            }
            let has_waited = leader_since.is_some_and(|since| since.elapsed() >= START_TIMEOUT);
            if (report.is_complete || last.is_some() || has_waited)
                && !holders.has_changed().unwrap_or(false)
                && last.as_deref() != Some(&report)
            {
                reports.send_replace(daemon.is_leader().then(|| report.into()));
            }
        }
        let earliest = sleep(MIN_INTERVAL);
        tokio::select! {
            _ = leadership.changed() => continue,
            _ = views.changed() => {}
            _ = config.changed() => {}
            _ = problems.changed() => {}
            _ = holders.changed() => {}
            Ok(()) = specs.changed() => {}
            () = sleep(START_TIMEOUT / 2), if is_waiting => {}
        }
        earliest.await;
    }
}

/// Returns `None` if the spec's cordons have just changed, because the lists change next.
async fn make_report(
    daemon: &Arc<Daemon>,
    specs: &mut watch::Receiver<Option<NodeDevicesSpec>>,
) -> Option<NodeReport> {
    let spec = specs.borrow_and_update().clone();
    let compute = move |daemon: &Daemon| {
        let node = daemon.snapshot();
        let backends = daemon.backends.progress.borrow().keys().cloned().collect();
        let status = daemon.status_of(&node, false);
        let mut report = report::of(&node, &status, backends);
        let cordons =
            spec.map(|spec| cordons::resolve(&node, &spec, &status.instance, &mut report));
        let is_applied = |(view, _): &(devplug_status::BackendView, _)| {
            Arc::ptr_eq(&view.cordons, &node.cordons)
        };
        (node.backends.iter().all(is_applied).then_some(report), cordons)
    };
    let (report, cordons) = daemon.report(compute).await.ok()?;
    if let Some(cordons) = cordons.filter(|_| daemon.is_leader())
        && daemon.cordons.set_from_node_devices(cordons)
    {
        specs.mark_changed();
        return None;
    }
    report
}

/// Removes the spec's cordons whenever this daemon begins to lead with no `[cluster]`, because
/// nobody else could lift them.
async fn remove_cordons(daemon: &Daemon) -> Infallible {
    let mut leadership = daemon.node.election.leadership();
    loop {
        if *leadership.borrow_and_update() {
            daemon.cordons.set_from_node_devices(Vec::new());
        }
        let _ = leadership.changed().await;
    }
}
