//! The publisher turns one backend's latest scan into lists, and offers them to the front ends.

use std::sync::Arc;
use std::time::Duration;

use devplug_config::BackendConfig;
use devplug_host_files::{AwaitedSlots, HostFiles, ReplugTracker};
use devplug_inventory::{Cordon, DeviceListTracker, HeldSlot, Holds, Listing, Offers, Resource};
use devplug_logging::{ChangeLogger, log_replugs};
use devplug_node::{BackendResources, FrontEnd, PreparationSender, ScanProgress};
use devplug_status::{BackendView, DeviceLists, ScanReport};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::daemon::Daemon;

/// A new leader's first list waits this long for the scanner to read the previous leader's faults.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(250);
const HUNG_DISK_RETRY: Duration = Duration::from_secs(1);

/// Dropping this withdraws the backend's resources.
pub(super) struct Publisher {
    daemon: Arc<Daemon>,
    backend: String,
    configs: watch::Receiver<Arc<BackendConfig>>,
    reports: watch::Receiver<ScanReport>,
    holds: watch::Receiver<Holds>,
    tracker: DeviceListTracker,
    host_files: HostFiles,
    replugs: ReplugTracker,
    awaited: AwaitedSlots,
    front_ends: Vec<Arc<dyn FrontEnd>>,
    preparer: PreparationSender,
    change_log: ChangeLogger,
    /// The [`ScanReport::scans_of_all`] at the last pass.
    scans_of_all: u64,
    /// The lists that the front ends have.
    lists: Option<Arc<DeviceLists>>,
}

impl Publisher {
    pub(super) fn new(
        daemon: &Arc<Daemon>,
        configs: watch::Receiver<Arc<BackendConfig>>,
        reports: watch::Receiver<ScanReport>,
        preparer: PreparationSender,
    ) -> Self {
        let backend = configs.borrow().name.clone();
        let mut publisher = Self {
            daemon: Arc::clone(daemon),
            configs,
            reports,
            holds: daemon.node.allocations.holds(),
            tracker: DeviceListTracker::new([].into(), Duration::ZERO),
            host_files: HostFiles::new(Arc::clone(&daemon.node.layout), &backend),
            replugs: ReplugTracker::new(Arc::clone(&daemon.node.layout)),
            awaited: AwaitedSlots::new(Arc::clone(&daemon.node.layout), &backend),
            front_ends: daemon.front_ends.all(),
            preparer,
            change_log: ChangeLogger::new(&backend),
            scans_of_all: 0,
            lists: None,
            backend,
        };
        // The front ends must know at once that there is a backend whose resources are yet to come.
        publisher.withdraw(None);
        publisher
    }

    /// Makes a pass whenever an input changes. Returns when the scan loop has ended.
    pub(super) async fn run(mut self) {
        let (mut leadership, mut cordons) =
            (self.daemon.node.election.leadership(), self.daemon.cordons.subscribe());
        let mut publish_from: Option<Instant> = None;
        self.configs.mark_changed();
        loop {
            let report = self.reports.borrow_and_update().clone();
            self.report_progress(report.progress());
            if self.configs.has_changed().unwrap_or(false) {
                let config = self.configs.borrow_and_update();
                self.tracker.configure(config.entries.as_slice().into(), config.forget_after);
            }
            let (is_leader, now) = (*leadership.borrow_and_update(), Instant::now());
            let current_cordons = Arc::clone(&cordons.borrow_and_update());
            publish_from = is_leader.then(|| {
                if report.is_leader { now } else { publish_from.unwrap_or(now + CATCH_UP_TIMEOUT) }
            });
            let awaits = is_leader && self.daemon.run.awaits_devices;
            self.awaited.follow_leadership(awaits, &self.daemon.node.allocations).await;
            let offers =
                report.offers.clone().or_else(|| self.awaited.offers_without_scan().map(Arc::new));
            let next_pass = match (&offers, publish_from) {
                (Some(offers), Some(from)) if from <= now => {
                    self.publish(offers, &report, &current_cordons).await
                }
                _ => {
                    // What an earlier daemon published stays in place until the first scan has
                    // failed.
                    let has_none = is_leader && report.progress() == ScanProgress::Failed;
                    self.withdraw(has_none.then(BackendResources::default).as_ref());
                    publish_from.filter(|from| now < *from)
                }
            };
            if publish_from.is_some_and(|from| from <= now) {
                self.daemon.backends.report_first_pass(&self.backend);
                self.awaited.save().await;
            }
            let (config, lists) = (Arc::clone(&self.configs.borrow()), self.lists.clone());
            let view = BackendView { config, report, lists, cordons: current_cordons };
            self.daemon
                .backends
                .views
                .send_modify(|all| drop(all.insert(self.backend.clone(), view)));
            tokio::select! {
                changed = self.reports.changed() => if changed.is_err() { return },
                Ok(()) = self.configs.changed() => self.configs.mark_changed(),
                Ok(()) = cordons.changed() => {}
                Ok(()) = leadership.changed() => {}
                Ok(()) = self.holds.changed() => {}
                () = sleep_until(next_pass.unwrap_or_else(Instant::now)), if next_pass.is_some() => {}
            }
        }
    }

    fn report_progress(&self, progress: ScanProgress) {
        self.daemon.backends.progress.send_if_modified(|all| {
            let known = all.get_mut(&self.backend).filter(|known| **known != ScanProgress::Retired);
            known.is_some_and(|known| std::mem::replace(known, progress) != progress)
        });
    }

    /// Computes the lists, writes the files that they need, and offers them. Returns the time at
    /// which another pass is due even if no input changes.
    async fn publish(
        &mut self,
        offers: &Offers,
        report: &ScanReport,
        cordons: &[Cordon],
    ) -> Option<Instant> {
        let allocations = Arc::clone(&self.daemon.node.allocations);
        // The holds are copied, because Allocate would wait for as long as they are borrowed.
        let holds = self.holds.borrow_and_update().clone();
        let served = self.lists.as_ref().map_or(&[][..], |lists| &lists.resources);
        for (held, grant) in self.host_files.new_observed_grants(&holds, &allocations, served).await
        {
            self.tracker.record_observed_grant(held, grant, offers);
        }
        let now = Instant::now();
        let listing = self.resolve(offers, &holds, now);
        let mut resources = listing.resources.clone();
        let end_of_grace = report.down.as_ref().map(|_| report.since + self.configs.borrow().grace);
        let down = report.down.as_ref().map(|down| format!("its backend is down: {}", down.reason));
        if let Some(reason) = down.as_ref().filter(|_| end_of_grace <= Some(now)) {
            resources.iter_mut().for_each(|resource| resource.suspend(reason));
        }
        if std::mem::replace(&mut self.scans_of_all, report.scans_of_all) != report.scans_of_all {
            self.host_files.check_written_files();
        }
        self.host_files.write(&mut resources, &listing.unlisted).await;
        let missing = down.as_deref().unwrap_or("its backend has not scanned yet");
        let missing = report.offers.is_none().then_some(missing);
        let repeat = self.awaited.apply(&mut resources, missing, &holds, &allocations);
        Cordon::apply(cordons, &self.backend, &mut resources);

        // A device that was granted while the files were written must not move now.
        let latest = self.holds.borrow().clone();
        let is_outdated =
            latest != holds && self.resolve(offers, &latest, now).resources != listing.resources;
        let served = self.lists.as_ref().map_or(&[][..], |lists| &lists.resources);
        // The front ends skip a resource that they already have.
        let share = |new: Resource| {
            let same = new.counterpart(served).filter(|old| ***old == new).cloned();
            same.unwrap_or_else(|| new.into())
        };
        let offered = BackendResources {
            resources: resources.into_iter().map(share).collect(),
            preparer: report.prepares.then(|| self.preparer.clone()),
        };
        if is_outdated || !self.daemon.is_leader() || !self.try_offer(&offered, &latest) {
            return Some(now);
        }
        self.change_log.record(&offered.resources, &offers.unoffered, &listing.left_out);
        let is_leaving = |(key, id): &HeldSlot| {
            let own =
                offered.resources.iter().find(|one| one.name == key.name && one.via == key.via);
            own.and_then(|own| own.slots.get(id)).is_some_and(|slot| slot.is_leaving(id))
        };
        let is_awaiting_release = !listing.left_out.is_empty() || latest.iter().any(is_leaving);
        allocations.set_awaiting_release(&self.backend, is_awaiting_release);
        let replugged = self.replugs.update(&offered.resources, &latest, &allocations).await;
        // The previous lists are freed only here, so that Allocate does not wait for the freeing.
        let previous = self.lists.take().unwrap_or_default();
        let mut lists = previous.updated(offered.resources, listing.left_out);
        lists.newest_files = self.replugs.newest_files();
        log_replugs(&replugged, &lists.newest_files);
        self.lists = Some(lists.into());
        let retry = self.host_files.is_hung().then(|| Instant::now() + HUNG_DISK_RETRY);
        let expiries = [listing.expires, repeat].map(|time| time.map(Instant::from_std));
        expiries.into_iter().chain([end_of_grace.filter(|end| now < *end), retry]).flatten().min()
    }

    fn resolve(&mut self, offers: &Offers, holds: &Holds, now: Instant) -> Listing {
        for resource in self.lists.iter().flat_map(|lists| &lists.resources) {
            self.tracker.record_served(resource, holds);
        }
        let backends = &self.daemon.backends;
        self.tracker.set_slots_elsewhere(backends.slots_elsewhere(&self.backend));
        let listing = self.tracker.resolve(offers, holds, now.into_std());
        backends.reserve_slots(
            &self.backend,
            listing.resources.iter().map(|one| one.slots.len()).sum(),
        );
        listing
    }

    /// Offers lists that were computed from `holds`, unless Allocate has granted a slot since.
    /// Returns whether they were offered.
    fn try_offer(&self, offered: &BackendResources, holds: &Holds) -> bool {
        let admission = self.daemon.node.allocations.lock_admission();
        let is_current = !admission.has_grants_since(holds);
        if is_current {
            self.front_ends
                .iter()
                .for_each(|front_end| front_end.offer(&self.backend, Some(offered)));
        }
        is_current
    }

    /// Replaces the backend's lists in the front ends with `instead`. That is either an empty set
    /// of resources, or `None` if the backend's resources are not known yet.
    fn withdraw(&mut self, instead: Option<&BackendResources>) {
        let admission = self.daemon.node.allocations.lock_admission();
        self.front_ends.iter().for_each(|front_end| front_end.offer(&self.backend, instead));
        drop(admission);
        self.lists = None;
        self.host_files.forget();
        self.daemon.backends.reserve_slots(&self.backend, 0);
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.daemon.node.allocations.set_awaiting_release(&self.backend, false);
        self.withdraw(Some(&BackendResources::default()));
    }
}
