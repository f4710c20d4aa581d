//! This module handles NodePrepareResources and NodeUnprepareResources for one claim.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use devplug_inventory::SlotId;
use devplug_k8s::names;
use devplug_node::{ClaimSpec, Preparation, Preparer};
use devplug_sdk::ResourceName;
use futures_util::future::join_all;
use k8s_openapi::api::resource::v1::ResourceClaim;
use tokio::time::timeout;
use tracing::{info, warn};

use super::{allocation, prepared};
use crate::context::Context;
use crate::driver::Driver;
use crate::error::ClaimError;
use crate::proto::claims as pb;
use crate::record::{self, Claim};
use crate::store::RefusedClaim;

/// How long a claim waits for its backends' first scans. The kubelet would come back much later.
const FIRST_SCAN: Duration = Duration::from_secs(5);

pub(crate) async fn prepare(
    driver: Arc<Driver>,
    asked: pb::Claim,
) -> Result<Vec<pb::Device>, ClaimError> {
    let (Context { store, refused_claims, .. }, pb::Claim { namespace, uid, name }) =
        (&*driver.context, asked);
    let label = format!("{namespace}/{name}");
    let blank = Claim {
        since: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        driver: driver.name.to_string(),
        is_reset: false,
        devices: Vec::new(),
        uid,
        namespace,
        name,
    };
    let key = blank.key();
    let _queue = store.queue(key.clone()).await;
    let outcome = try_prepare(&driver, blank.clone()).await;
    match &outcome {
        Ok(_) => drop(store.note(&key, None)),
        Err(ClaimError::NotLeader) => {}
        Err(ClaimError::Refused(reason)) => {
            refused_claims.inc();
            if store.note(&key, Some(RefusedClaim { claim: blank, reason: reason.clone() })) {
                warn!(claim = label, reason, "the claim is refused");
            }
        }
    }
    outcome
}

async fn try_prepare(driver: &Driver, blank: Claim) -> Result<Vec<pb::Device>, ClaimError> {
    let context = &*driver.context;
    drop(context.node.election.guard().ok_or(ClaimError::NotLeader)?);
    let known = context.store.claims().iter().find(|one| one.is(&blank)).cloned();
    let found = context.api.claim(&blank.namespace, &blank.name, &blank.uid).await;
    let mut claim = match (known, found) {
        (Some(stale), Ok(Some(found))) if allocation::is_other(&found, &stale) => {
            release(context, &stale.key()).await?;
            admit(driver, blank, Some(found)).await?
        }
        (Some(claim), _) => claim,
        (None, found) => admit(driver, blank, found.map_err(|failure| failure.reason)?).await?,
    };
    let mut backends = context.backends.subscribe();
    let _ = timeout(FIRST_SCAN, backends.wait_for(|backends| prepared::is_known(&claim, backends)))
        .await;
    let prepared_claim =
        |claim: &Claim| prepared::of(claim, &backends.borrow(), &context.node.layout);
    if !claim.is_reset {
        // A backend that is down cannot say whether it resets devices.
        prepared_claim(&claim)?;
        reset(context, &claim).await?;
        claim.is_reset = true;
        context.store.begin().await?.add(claim.clone()).await?;
    }
    let mut guard = context.store.lock().await?;
    let prepared::PreparedClaim { spec, devices } = prepared_claim(&claim)?;
    guard.write(spec).await?;
    let ids = Vec::from_iter(claim.devices.iter().map(|member| member.id.as_str())).join(",");
    info!(claim = format!("{}/{}", claim.namespace, claim.name), devices = ids, "prepared");
    Ok(devices)
}

/// Records a claim that is new to us.
async fn admit(
    driver: &Driver,
    mut claim: Claim,
    found: Option<ResourceClaim>,
) -> Result<Claim, ClaimError> {
    let context = &*driver.context;
    let allocated = allocation::of(found, &driver.name)?;
    let node = context.node_name().map_err(str::to_owned)?;
    let is_wanted =
        |backend: &str| allocated.iter().any(|one| one.pool == names::pool(node, backend));
    let mut backends = context.backends.subscribe();
    let scanned = backends
        .wait_for(|all| all.iter().all(|(name, offered)| offered.is_some() || !is_wanted(name)));
    let _ = timeout(FIRST_SCAN, scanned).await;

    let mut transaction = context.store.begin().await?;
    let others = context.store.claims();
    if let Some(known) = others.iter().find(|one| one.is(&claim)) {
        return Ok(known.clone());
    }
    // Nothing may wait between this and the holds' change, or the devices could be offered elsewhere.
    allocation::add(&mut claim, &allocated, driver, &others)?;
    prepared::of(&claim, &backends.borrow(), &context.node.layout)?;
    claim.is_reset = resets(context, &claim).is_empty();
    transaction.add(claim.clone()).await?;
    Ok(claim)
}

type Resets = BTreeMap<ResourceName, (Preparer, Vec<SlotId>)>;

/// The devices whose backends reset them between tenants.
fn resets(context: &Context, claim: &Claim) -> Resets {
    let (backends, mut resets) = (context.backends.borrow(), Resets::new());
    for member in claim.devices.iter().filter(|member| !member.is_admin) {
        let offered = backends.get(member.backend.as_str()).and_then(Option::as_ref);
        if let (Some(preparer), Ok(resource)) =
            (offered.and_then(|offered| offered.preparer.clone()), member.resource.parse())
        {
            resets
                .entry(resource)
                .or_insert((preparer, Vec::new()))
                .1
                .push(member.id.as_str().into());
        }
    }
    resets
}

/// It stops with our turn, since the next daemon may then let the pod start.
async fn reset(context: &Context, claim: &Claim) -> Result<(), ClaimError> {
    let (resets, mut leadership) = (resets(context, claim), context.node.election.leadership());
    let all =
        resets.iter().map(|(resource, (preparer, ids))| Preparation::ask(preparer, resource, ids));
    // All run to their end: a reset that nobody waits for costs its backend the worker.
    let all = async { join_all(all).await.into_iter().collect::<Result<(), String>>() };
    tokio::select! {
        done = all => Ok(done.map_err(|why| format!("the devices are not reset: {why}"))?),
        _ = leadership.wait_for(|is_leader| !is_leader) => Err(ClaimError::NotLeader),
    }
}

pub(crate) async fn unprepare(driver: Arc<Driver>, asked: pb::Claim) -> Result<(), ClaimError> {
    let (context, key) = (&*driver.context, record::key(&driver.name, &asked.uid));
    let _queue = context.store.queue(key.clone()).await;
    if release(context, &key).await? {
        info!(claim = format!("{}/{}", asked.namespace, asked.name), "unprepared");
    }
    context.store.note(&key, None);
    Ok(())
}

/// Returns whether the claim was recorded. It needs neither a backend nor a disk that works.
pub(super) async fn release(context: &Context, key: &str) -> Result<bool, ClaimError> {
    let mut transaction = context.store.begin().await?;
    // A spec that stays does no harm: its names are this claim's alone.
    if let Err(reason) = transaction.guard.write(ClaimSpec::new(&context.node.layout, key)).await {
        warn!(reason, "the CDI spec of a claim that has ended stays");
    }
    let is_recorded = context.store.claims().iter().any(|claim| claim.key() == key);
    transaction.remove(key).await;
    Ok(is_recorded)
}
