//! This module handles NodePrepareResources and NodeUnprepareResources for one claim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use devplug_host_files::ClaimSpec;
use devplug_inventory::SlotId;
use devplug_k8s::{claims, names};
use devplug_node::{PreparationRequest, PreparationSender};
use devplug_sdk::{Options, ResourceName};
use futures_util::future::join_all;
use k8s_openapi::api::resource::v1::ResourceClaim;
use tokio::time::timeout;
use tracing::{info, warn};

use super::reconcile::rewrite_specs;
use super::{allocation, consumers, offers, prepared, variables};
use crate::context::{Context, POD_GRACE_PERIOD};
use crate::driver::Driver;
use crate::error::ClaimError;
use crate::proto::claims as pb;
use crate::record::{self, Claim};
use crate::refusals::RefusedClaim;

/// Kubernetes gives this annotation to a claim that it makes from a template.
const POD_CLAIM_NAME: &str = "resource.kubernetes.io/pod-claim-name";
/// A claim waits this long for its backends' scans. After a failure, the kubelet would try
/// again only much later.
const SCAN_TIMEOUT: Duration = Duration::from_secs(5);
/// A claim waits this long for stale claims to be released, for the same reason. The kubelet waits
/// for 45 s.
const STALE_CLAIMS_TIMEOUT: Duration = POD_GRACE_PERIOD.saturating_add(Duration::from_secs(5));

/// Prepares a claim, and keeps track of whether it is refused.
pub(crate) async fn prepare(
    driver: Arc<Driver>,
    requested: pb::Claim,
) -> Result<Vec<pb::Device>, ClaimError> {
    let (Context { store, refusals, refused_claims, .. }, pb::Claim { namespace, uid, name }) =
        (&*driver.context, requested);
    let new_claim = Claim {
        since: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        driver: driver.name.to_string(),
        is_reset: false,
        devices: Vec::new(),
        pods: Vec::new(),
        pod_uids: BTreeSet::new(),
        pod_claim_name: None,
        containers: BTreeSet::new(),
        uid,
        namespace,
        name,
    };
    let (key, label) = (new_claim.key(), new_claim.label());
    let mut is_releasing_stale = driver.context.is_releasing_stale.subscribe();
    let may_retry = *is_releasing_stale.borrow();
    let mut _claim_lock = store.lock_claim(key.clone()).await;
    let mut outcome = try_prepare(&driver, new_claim.clone()).await;
    if may_retry && matches!(outcome, Err(ClaimError::Refused(_))) {
        // A stale claim may be what holds the devices, and its release may need this lock.
        drop(_claim_lock);
        let _ = timeout(STALE_CLAIMS_TIMEOUT, is_releasing_stale.wait_for(|is| !is)).await;
        _claim_lock = store.lock_claim(key.clone()).await;
        outcome = try_prepare(&driver, new_claim.clone()).await;
    }
    match &outcome {
        Ok(_) => drop(refusals.set(&key, None).await),
        Err(ClaimError::NotLeader) => {}
        Err(ClaimError::Refused(reason)) => {
            refused_claims.inc();
            let refusal = RefusedClaim { claim: new_claim, reason: reason.clone() };
            if refusals.set(&key, Some(refusal)).await {
                warn!(claim = label, reason, "the claim is refused");
            }
        }
    }
    outcome
}

async fn try_prepare(driver: &Driver, new_claim: Claim) -> Result<Vec<pb::Device>, ClaimError> {
    let context = &*driver.context;
    drop(context.node.election.guard().ok_or(ClaimError::NotLeader)?);
    let known = context.store.claim(&new_claim.key());
    let found = context.api.claim(&new_claim.namespace, &new_claim.name, &new_claim.uid).await;
    if let Ok(Some(found)) = &found {
        release_superseded(context, &new_claim, found).await?;
    }
    let mut claim = match (known, found) {
        (Some(stale), Ok(Some(found))) if allocation::has_other_devices(&found, &stale) => {
            release(context, &stale.key()).await?;
            record_new_claim(driver, new_claim, Some(found)).await?
        }
        (Some(claim), _) => claim,
        (None, found) => {
            record_new_claim(driver, new_claim, found.map_err(|failure| failure.reason)?).await?
        }
    };
    let mut backends = context.backends.subscribe();
    let _ = timeout(SCAN_TIMEOUT, backends.wait_for(|all| offers::are_known(&claim, all))).await;
    if !claim.is_reset {
        // A backend that is down cannot say whether it resets devices.
        prepared::build(&claim, context)?;
        reset(context, &claim).await?;
        claim.is_reset = true;
        context.store.begin().await?.add(claim.clone()).await?;
    }
    let mut guard = context.store.lock().await?;
    let prepared::PreparedClaim { spec, devices } = prepared::build(&claim, context)?;
    guard.write(spec).await?;
    rewrite_specs(context, &mut guard, |other| variables::is_neighbour(other, &claim)).await?;
    let ids = Vec::from_iter(claim.devices.iter().map(|device| device.id.as_str())).join(",");
    info!(claim = claim.label(), devices = ids, "prepared");
    Ok(devices)
}

/// Releases the earlier claims that had the name of `new_claim`. PodResources cannot tell those
/// from it, so they would seem to be in use for as long as its pod waits for their devices.
async fn release_superseded(
    context: &Context,
    new_claim: &Claim,
    found: &ResourceClaim,
) -> Result<(), ClaimError> {
    for old in context.store.claims().iter().filter(|one| one.has_same_name(new_claim)) {
        if !old.is_same_claim(new_claim) && allocation::supersedes(found, old) {
            release(context, &old.key()).await?;
            warn!(claim = old.label(), "released an earlier claim of the same name");
        }
    }
    Ok(())
}

/// Records a claim that is not recorded yet.
async fn record_new_claim(
    driver: &Driver,
    mut claim: Claim,
    found: Option<ResourceClaim>,
) -> Result<Claim, ClaimError> {
    let context = &*driver.context;
    let found = found.ok_or_else(|| "the claim no longer exists".to_owned())?;
    let allocated = allocation::results_for_driver(&found, driver).await?;
    (claim.pods, claim.pod_uids) = claims::pods(&found);
    claim.pod_claim_name =
        found.metadata.annotations.as_ref().and_then(|all| all.get(POD_CLAIM_NAME).cloned());
    claim.containers = consumers::containers(context, &found).await?;
    let node = context.node_name().map_err(str::to_owned)?;
    let is_wanted =
        |backend: &str| allocated.iter().any(|(one, _)| one.pool == names::pool(node, backend));
    let mut backends = context.backends.subscribe();
    let scanned = backends
        .wait_for(|all| all.iter().all(|(name, offered)| offered.is_some() || !is_wanted(name)));
    let _ = timeout(SCAN_TIMEOUT, scanned).await;

    let mut transaction = context.store.begin().await?;
    let others = context.store.claims();
    if let Some(known) = others.iter().find(|one| one.is_same_claim(&claim)) {
        return Ok(known.clone());
    }
    // Nothing may wait between this check and the change of the holds, or the devices could be
    // offered elsewhere.
    allocation::add_devices(&mut claim, allocated, driver, &others)?;
    claim
        .devices
        .iter()
        .try_for_each(|one| offers::plain(&claim, one, &backends.borrow()).map(drop))?;
    claim.is_reset = resets(context, &claim).is_empty();
    transaction.add(claim.clone()).await?;
    Ok(claim)
}

/// The slots to reset, by their resource and by the options that they have in place of their entry's.
type Resets = BTreeMap<(ResourceName, Option<Options>), (PreparationSender, Vec<SlotId>)>;

/// Returns the claim's devices whose backends reset them between holders.
fn resets(context: &Context, claim: &Claim) -> Resets {
    let (backends, mut resets) = (context.backends.borrow(), Resets::new());
    for device in claim.devices.iter().filter(|device| !device.is_admin) {
        let offered = backends.get(device.backend.as_str()).and_then(Option::as_ref);
        if let (Some(preparer), Ok(resource)) =
            (offered.and_then(|offered| offered.preparer.clone()), device.resource.parse())
        {
            let variant = offers::plain(claim, device, &backends)
                .and_then(|one| offers::variant(one, device));
            let options = variant.ok().flatten().map(|variant| variant.options.clone());
            resets
                .entry((resource, options))
                .or_insert((preparer, Vec::new()))
                .1
                .push(device.slot());
        }
    }
    resets
}

/// Resets the claim's devices. The reset stops when this daemon steps down, since the next leader
/// may then let the pod start.
async fn reset(context: &Context, claim: &Claim) -> Result<(), ClaimError> {
    let (resets, mut leadership) = (resets(context, claim), context.node.election.leadership());
    let all = resets.iter().map(|((resource, options), (preparer, ids))| {
        PreparationRequest::send_and_wait(preparer, resource, ids, options.clone())
    });
    // Every reset is awaited to its end, because a backend's worker is stopped if nobody waits for
    // its reset.
    let all = async { join_all(all).await.into_iter().collect::<Result<(), String>>() };
    tokio::select! {
        done = all => Ok(done.map_err(|why| format!("the devices are not reset: {why}"))?),
        _ = leadership.wait_for(|is_leader| !is_leader) => Err(ClaimError::NotLeader),
    }
}

pub(crate) async fn unprepare(driver: Arc<Driver>, requested: pb::Claim) -> Result<(), ClaimError> {
    let (context, key) = (&*driver.context, record::key(&driver.name, &requested.uid));
    let _claim_lock = context.store.lock_claim(key.clone()).await;
    if release(context, &key).await? {
        info!(claim = format!("{}/{}", requested.namespace, requested.name), "unprepared");
    }
    context.refusals.set(&key, None).await;
    Ok(())
}

/// Removes a claim's CDI spec and its record, and returns whether it was recorded. This needs
/// neither a backend nor a disk that works.
pub(super) async fn release(context: &Context, key: &str) -> Result<bool, ClaimError> {
    let mut transaction = context.store.begin().await?;
    // A spec that stays does no harm, because no other claim uses its names.
    if let Err(reason) = transaction.guard.write(ClaimSpec::ended(&context.node.layout, key)).await
    {
        warn!(reason, "the CDI spec of a claim that has ended stays");
    }
    let is_recorded = context.store.claims().iter().any(|claim| claim.key() == key);
    transaction.remove(key).await;
    Ok(is_recorded)
}
