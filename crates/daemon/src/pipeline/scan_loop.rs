//! The scan loop decides when a backend is scanned, and passes each result to the publisher.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_config::{BackendConfig, Descriptions};
use devplug_hotplug::Subscription;
use devplug_inventory::Offers;
use devplug_node::state::RETRY_INTERVAL;
use devplug_node::{Backoff, PreparationRequest, next_poll};
use devplug_sdk::Error;
use devplug_status::ScanReport;
use devplug_worker::{Outage, Supervisor, TRIM_AFTER, trim_heap};
use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use super::preparer;
use super::scanner::{Scanner, check_preconditions, down_reason};
use crate::backends::ClearFaultsRequest;
use crate::counters::BackendCounters;
use crate::daemon::Daemon;

const FIRST_RESTART_DELAY: Duration = Duration::from_millis(20);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(3);
/// A backend that stayed up for this long was not in a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(5);
/// The paths of `wait_for` are checked this often while one is missing.
const MISSING_PATH_POLL: Duration = Duration::from_millis(250);
/// The paths are checked less often while they all exist, because an idle node stays in that state.
const EXISTING_PATH_POLL: Duration = Duration::from_secs(1);
/// With more devices than this, even a scan that finds nothing new leaves much free memory behind.
const DEVICES_WORTH_A_TRIM: usize = 250;

/// These channels connect a scan loop to the rest of the daemon.
pub(super) struct Channels {
    pub(super) configs: watch::Receiver<Arc<BackendConfig>>,
    pub(super) events: Arc<Subscription>,
    pub(super) preparations: mpsc::Receiver<PreparationRequest>,
    pub(super) fault_requests: mpsc::Receiver<ClearFaultsRequest>,
    pub(super) descriptions: watch::Sender<Descriptions>,
    pub(super) reports: watch::Sender<ScanReport>,
}

/// Why the wait between two scans has ended.
enum Wakeup {
    /// An event, a timer, a released device or the backend itself calls for a scan.
    Scan,
    ConfigChanged,
    Prepare(PreparationRequest),
    ClearFaults(ClearFaultsRequest),
    /// The leadership has changed, or a failed read of the saved state is due to be retried.
    ReadState,
    TrimHeap,
}

pub(super) struct ScanLoop {
    daemon: Arc<Daemon>,
    channels: Channels,
    scanner: Scanner,
    counters: BackendCounters,
    restart_backoff: Backoff,
    last_full_scan: Instant,
    /// A full scan comes on time, however many events come before it.
    next_full_scan: Instant,
    needs_trim: bool,
}

impl ScanLoop {
    pub(super) fn new(
        daemon: &Arc<Daemon>,
        channels: Channels,
        worker: Option<Supervisor>,
    ) -> Self {
        let (config, Daemon { settings, node, counters, .. }) =
            (Arc::clone(&channels.configs.borrow()), &**daemon);
        let (holds, leadership) = (node.allocations.holds(), node.election.leadership());
        let worker = worker.unwrap_or_else(|| Supervisor::new(settings.launch(&config)));
        let scanner = Scanner::new(config, settings, worker, holds, leadership);
        Self {
            daemon: Arc::clone(daemon),
            channels,
            counters: counters.of_backend(&scanner.config.name),
            scanner,
            restart_backoff: Backoff::with_jitter(FIRST_RESTART_DELAY, LONGEST_RESTART_DELAY),
            last_full_scan: Instant::now(),
            next_full_scan: Instant::now(),
            needs_trim: false,
        }
    }

    pub(super) async fn run(mut self) -> Infallible {
        loop {
            let configs = self.channels.configs.clone();
            let Err(outage) = tokio::select! {
                outage = self.scan_until_outage() => outage,
                outage = until_a_path_is_removed(configs) => outage,
            };
            self.scanner.supervisor.stop();
            self.report_outage(&outage);
            self.wait_for_restart(&outage).await;
        }
    }

    async fn scan_until_outage(&mut self) -> Result<Infallible, Outage> {
        self.next_full_scan = Instant::now();
        loop {
            self.configure().await?;
            let offers = self.scan().await?;
            self.until_scan_is_due(&offers).await?;
        }
    }

    /// Applies the latest config. For a library, this waits until the config has been checked
    /// against the description that the running worker gives.
    async fn configure(&mut self) -> Result<(), Outage> {
        let (Scanner { config, supervisor, .. }, channels) =
            (&mut self.scanner, &mut self.channels);
        loop {
            let previous =
                std::mem::replace(config, Arc::clone(&channels.configs.borrow_and_update()));
            if (&previous.options, &previous.library) != (&config.options, &config.library) {
                self.restart_backoff.reset();
            }
            supervisor.configure(self.daemon.settings.launch(config));
            let Some(key) = config.library_key() else { return Ok(()) };
            check_preconditions(config).await?;
            let description = supervisor.describe().await?;
            if config.description.as_ref() == Some(description) {
                return Ok(());
            }
            channels.descriptions.send_modify(|all| drop(all.insert(key, Ok(description.clone()))));
            channels.configs.changed().await.map_err(Error::failed)?;
        }
    }

    /// Scans once, schedules the next full scan, and reports to the publisher.
    async fn scan(&mut self) -> Result<Arc<Offers>, Outage> {
        let (config, Channels { events, reports, .. }) =
            (Arc::clone(&self.scanner.config), &self.channels);
        events.set_triggers(config.description.as_ref().map_or(&[], |known| &known.triggers));
        let (mut batch, started) = (events.take(), Instant::now());
        batch.overflowed |= started >= self.next_full_scan;
        let full = batch.overflowed;
        let offers = self.scanner.scan(batch).await?;
        self.counters.scans.observe(started.elapsed().as_secs_f64());
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        let took_us = u64::try_from(started.elapsed().as_micros()).ok();
        let has_read_all = self.scanner.has_read_all();
        debug!(backend = config.name, full, has_read_all, tasks, took_us, "scanned");

        if full {
            self.last_full_scan = Instant::now();
        }
        let last = reports.borrow().offers.clone();
        let is_same = last.is_some_and(|last| {
            Arc::ptr_eq(&last, &offers) || (!has_read_all && last.has_same_devices(&offers))
        });
        let is_idle = is_same && offers.are_healthy();
        let interval = if is_idle { config.idle_scan_interval } else { config.scan_interval };
        // A slow scan must leave the backend a whole interval of rest.
        let is_brief = started.elapsed() < interval / 10;
        self.next_full_scan = match has_read_all {
            true if is_idle && is_brief => next_poll(self.last_full_scan, interval),
            true => self.last_full_scan + interval,
            // A full scan right after each change would cost what the scan of changes has saved.
            false => self.next_full_scan.min(started + interval),
        };
        self.needs_trim |=
            has_read_all && (!is_same || offers.device_count() > DEVICES_WORTH_A_TRIM);

        reports.send_modify(|report| {
            report.is_leader = self.scanner.state.is_leader;
            report.labels = self.scanner.labels();
            report.prepares = config.description.as_ref().is_some_and(|known| known.prepares);
            report.scans_of_all += u64::from(has_read_all);
            if report.succeed(&offers, started) {
                info!(backend = config.name, devices = offers.device_count(), "the backend is up");
            }
        });
        Ok(offers)
    }

    /// Does the work that comes between two scans.
    async fn until_scan_is_due(&mut self, offers: &Offers) -> Result<(), Outage> {
        loop {
            self.scanner.state.save().await;
            match self.wait(offers).await? {
                Wakeup::Scan => break,
                Wakeup::ConfigChanged => break self.next_full_scan = Instant::now(),
                Wakeup::Prepare(preparation) => {
                    break self.scanner.prepare(offers, preparation).await?;
                }
                Wakeup::ClearFaults(request) => break self.scanner.clear_faults(request).await,
                Wakeup::ReadState => {}
                Wakeup::TrimHeap => {
                    self.needs_trim = false;
                    trim_heap();
                }
            }
            if self.scanner.follow_leadership().await {
                break;
            }
            let is_leader = self.scanner.state.is_leader;
            self.channels.reports.send_if_modified(|report| {
                std::mem::replace(&mut report.is_leader, is_leader) != is_leader
            });
        }
        Ok(())
    }

    /// Waits for the next thing to do. Returns an outage if the worker ends meanwhile.
    async fn wait(&mut self, offers: &Offers) -> Result<Wakeup, Outage> {
        let Channels { configs, events, preparations, fault_requests, .. } = &mut self.channels;
        let Scanner { config, supervisor, state, recheck, leadership, holds, .. } =
            &mut self.scanner;
        let due = recheck.map_or(self.next_full_scan, |at| at.min(self.next_full_scan));
        let stale = holds.wait_for(|holds| offers.is_stale(&config.entries, holds));
        Ok(tokio::select! {
            () = events.ready() => Wakeup::Scan,
            () = sleep_until(due) => Wakeup::Scan,
            true = stale.map(|holds| holds.is_ok()) => Wakeup::Scan,
            woken = supervisor.woken() => woken.map(|()| Wakeup::Scan)?,
            Ok(()) = configs.changed() => Wakeup::ConfigChanged,
            Some(preparation) = preparations.recv() => Wakeup::Prepare(preparation),
            Some(request) = fault_requests.recv() => Wakeup::ClearFaults(request),
            Ok(()) = leadership.changed() => Wakeup::ReadState,
            () = sleep(RETRY_INTERVAL), if state.is_unread() => Wakeup::ReadState,
            () = sleep(TRIM_AFTER), if self.needs_trim => Wakeup::TrimHeap,
        })
    }

    fn report_outage(&mut self, outage: &Outage) {
        let report = self.channels.reports.borrow().clone();
        if report.offers.is_some()
            && report.down.is_none()
            && report.since.elapsed() >= STABLE_AFTER
        {
            self.restart_backoff.reset();
        }
        if !outage.is_waiting() {
            self.counters.restarts.inc();
        }
        if self.channels.reports.send_if_modified(|report| report.fail(down_reason(outage))) {
            let (backend, reason) = (&self.scanner.config.name, outage.to_string());
            match outage.is_waiting() {
                true => info!(backend, reason, "the backend is waiting"),
                false => warn!(backend, reason, "the backend is down; restarting it"),
            }
        }
    }

    /// Waits before the worker is restarted, and for longer each time that outages follow closely.
    /// Requests are answered meanwhile.
    async fn wait_for_restart(&mut self, outage: &Outage) {
        self.scanner.follow_leadership().await;
        self.scanner.state.save().await;
        let delay = match check_preconditions(&self.scanner.config).await {
            Ok(()) => self.restart_backoff.next_delay(),
            Err(_) => MISSING_PATH_POLL,
        };
        let Channels { configs, preparations, fault_requests, .. } = &mut self.channels;
        tokio::select! {
            Ok(()) = configs.changed() => {}
            _ = preparer::refuse(preparations, outage) => {}
            Some(request) = fault_requests.recv() => self.scanner.clear_faults(request).await,
            () = sleep(delay) => {}
        }
    }
}

/// Returns an outage once a path of `wait_for` is missing. Whoever removes such a path is waiting
/// for the worker to close a driver, so this interrupts even a call to the backend.
async fn until_a_path_is_removed(
    mut configs: watch::Receiver<Arc<BackendConfig>>,
) -> Result<Infallible, Outage> {
    loop {
        if configs.wait_for(|config| !config.wait_for.is_empty()).await.is_err() {
            return std::future::pending().await;
        }
        sleep(EXISTING_PATH_POLL).await;
        let config = Arc::clone(&configs.borrow());
        check_preconditions(&config).await?;
    }
}
