//! This module starts and stops the drivers that the config and the prepared claims need.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use devplug_inventory::Via;
use devplug_node::{BackendResources, FrontEnd, NodeContext, socket};
use devplug_sdk::ResourceName;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::context::{Context, DraSettings};
use crate::driver::{Driver, DriverState};
use crate::record::Claim;
use crate::refusals::RefusedClaim;
use crate::{claims, extended_resources, registrar, resource_slices};

/// A driver that stops waits this long, which is ample time for a reply to leave the socket.
const LAST_REPLY_TIME: Duration = Duration::from_secs(1);

/// The drivers that run, by name, each with the token that stops it.
type RunningDrivers = BTreeMap<Arc<str>, (Arc<Driver>, CancellationToken)>;

/// The DRA front end.
///
/// This front end must share a single-threaded runtime with the pipelines. That is what keeps a
/// claim from being prepared between a pipeline's last look at the holds and its offer.
pub struct Dra {
    context: Arc<Context>,
    drivers: watch::Sender<RunningDrivers>,
}

impl Dra {
    /// Creates the front end, and reads the claims that the last leader has prepared. Those claims
    /// hold their devices whatever the settings are.
    pub async fn open(node: NodeContext, node_name: Option<String>, settings: DraSettings) -> Self {
        let context = Arc::new(Context::new(node, node_name, settings));
        tokio::join!(context.store.reload(), context.refusals.reload());
        claims::OtherInstances::default().update(&context).await;
        Self { context, drivers: watch::Sender::default() }
    }

    /// Applies the settings of a new config.
    pub fn configure(&self, settings: DraSettings) {
        self.context
            .settings
            .send_if_modified(|known| std::mem::replace(known, settings) != *known);
    }

    /// Returns the config's driver, and any earlier one that still has claims.
    pub fn drivers(&self) -> BTreeMap<Arc<str>, DriverState> {
        let configured = self.context.settings.borrow().driver.clone();
        let running = self.drivers.borrow();
        let running = running.iter().map(|(name, (driver, _))| (name.clone(), driver.state()));
        configured.map(|name| (name, DriverState::default())).into_iter().chain(running).collect()
    }

    /// Returns the claims that hold devices.
    pub fn claims(&self) -> Arc<[Claim]> {
        self.context.store.claims()
    }

    /// Returns the claims whose latest preparation failed.
    pub fn refused(&self) -> Vec<RefusedClaim> {
        self.context.refusals.all()
    }

    /// Starts the `needed` drivers if this daemon leads, and tells the others to stop.
    fn reconcile_drivers(&self, needed: BTreeSet<Arc<str>>, tasks: &mut JoinSet<Arc<str>>) {
        let election = &self.context.node.election;
        election.set_has_calls_without_backends(!needed.is_empty());
        self.drivers.send_modify(|running| {
            let unneeded = running.iter().filter(|(name, _)| !needed.contains(*name));
            unneeded.for_each(|(_, (_, stop))| stop.cancel());
            for name in needed.into_iter().filter(|_| election.is_leader()) {
                running.entry(Arc::clone(&name)).or_insert_with(|| {
                    let driver = Arc::new(Driver::new(name, Arc::clone(&self.context)));
                    let stop = CancellationToken::new();
                    tasks.spawn(run_driver(Arc::clone(&driver), stop.clone()));
                    (driver, stop)
                });
            }
        });
    }
}

#[async_trait]
impl FrontEnd for Dra {
    /// While the resources are not known, the ResourceSlices that are published stay as they are.
    fn offer(&self, backend: &str, offered: Option<&BackendResources>) {
        let ours = offered.map(|BackendResources { resources, preparer }| BackendResources {
            resources: resources
                .iter()
                .filter(|resource| resource.via != Via::Plugin)
                .cloned()
                .collect(),
            preparer: preparer.clone(),
        });
        self.context.backends.send_modify(|all| drop(all.insert(backend.to_owned(), ours)));
    }

    async fn take_over(&self, _: &BTreeSet<ResourceName>) {
        tokio::join!(self.context.store.reload(), self.context.refusals.reload());
    }

    async fn run(&self) -> io::Error {
        let context = &self.context;
        let (mut settings, mut leadership) =
            (context.settings.subscribe(), context.node.election.leadership());
        let (mut claims, mut refused) = (context.store.watch_claims(), context.refusals.watch());
        let (mut drivers, mut background_tasks) =
            (JoinSet::<Arc<str>>::new(), JoinSet::<Infallible>::new());
        background_tasks.spawn(claims::OtherInstances::default().follow(Arc::clone(context)));
        // The kubelet dials a dead socket for ever, and its instance or its driver may never
        // return.
        let sockets = socket::list(&context.node.layout.registry_dir(), "devplugd-");
        socket::remove_dead(sockets.unwrap_or_default()).await;
        let mut has_had_drivers = false;
        loop {
            let mut needed = BTreeSet::from_iter(settings.borrow_and_update().driver.clone());
            needed.extend(claims.borrow_and_update().iter().map(|one| one.driver.as_str().into()));
            // The kubelet unprepares refused claims too, and their pods cannot end until it has.
            needed.extend(
                refused.borrow_and_update().iter().map(|one| one.claim.driver.as_str().into()),
            );
            self.reconcile_drivers(needed, &mut drivers);
            if !drivers.is_empty() && !std::mem::replace(&mut has_had_drivers, true) {
                background_tasks.spawn(claims::release_stale(Arc::clone(context)));
                background_tasks.spawn(claims::keep_specs_current(Arc::clone(context)));
                background_tasks.spawn(claims::keep_record_saved(Arc::clone(context)));
                background_tasks.spawn(claims::release_orphans(Arc::clone(context)));
                background_tasks.spawn(claims::keep_statuses_current(Arc::clone(context)));
                background_tasks.spawn(claims::follow_consumers(Arc::clone(context)));
                background_tasks.spawn(extended_resources::check(Arc::clone(context)));
            }
            tokio::select! {
                _ = settings.changed() => {}
                _ = claims.changed() => {}
                _ = refused.changed() => {}
                _ = leadership.changed() => {}
                Some(Err(panic)) = background_tasks.join_next() => return panic.into(),
                Some(ended) = drivers.join_next() => match ended {
                    Ok(name) => self.drivers.send_modify(|all| drop(all.remove(&name))),
                    Err(panic) => return panic.into(),
                },
            }
        }
    }

    fn register_metrics(&self, registry: &mut Registry) {
        let Context { resource_slice_writes, refused_claims, .. } = &*self.context;
        registry.register(
            "dra_slice_writes",
            "Writes of ResourceSlices that were sent",
            resource_slice_writes.clone(),
        );
        registry.register(
            "dra_refused_claims",
            "Preparations of claims that failed",
            refused_claims.clone(),
        );
    }
}

/// Runs a driver until `stop`, withdraws its ResourceSlices, and returns its name. Dropping the
/// future leaves the ResourceSlices for the next leader.
async fn run_driver(driver: Arc<Driver>, stop: CancellationToken) -> Arc<str> {
    let mut publisher = resource_slices::publisher(&driver);
    // The driver's last claim ends within a call, and the pod cannot end if that call gets no
    // reply.
    let stopped = async {
        stop.cancelled().await;
        driver.calls.closed().await;
        tokio::time::sleep(LAST_REPLY_TIME).await;
    };
    tokio::select! {
        _ = registrar::keep_registered(&driver) => {}
        _ = resource_slices::keep_published(&driver, &mut publisher) => {}
        () = stopped => {}
    }
    if let (Ok(node), Some(_guard)) =
        (driver.context.node_name(), driver.context.node.election.guard())
    {
        publisher.withdraw(node).await;
    }
    info!(driver = &*driver.name, "the DRA driver is withdrawn");
    Arc::clone(&driver.name)
}
