//! This background task keeps the state of each device in its claim's status. No pod waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_inventory::Cause;
use devplug_k8s::claims::{DeviceState, StatusOutcome, write_status};
use devplug_k8s::{ApiError, names};
use devplug_node::Backoff;
use devplug_sdk::text;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use super::offers;
use crate::context::Context;
use crate::record::{Claim, ClaimDevice};

const FEATURE: &str = "DRAResourceClaimDeviceStatus";
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const MAX_MESSAGE_CHARS: usize = 1024;

/// What a claim's status should say.
#[derive(PartialEq)]
enum Wanted {
    Refused(String),
    /// The state of each device, by its pool and its name.
    Prepared(BTreeMap<(String, String), DeviceState>),
}

pub(crate) async fn keep_statuses_current(context: Arc<Context>) -> Infallible {
    let (mut backends, mut claims) = (context.backends.subscribe(), context.store.watch_claims());
    let (mut refused, mut leadership) =
        (context.refusals.watch(), context.node.election.leadership());
    let mut backoff = Backoff::with_jitter(FIRST_RETRY, LONGEST_RETRY);
    let mut written: BTreeMap<String, Wanted> = BTreeMap::new();
    // A write that has failed is repeated only at `retry`, and does not hold up those of other claims.
    let (mut failed, mut retry) = (BTreeSet::<String>::new(), None);
    loop {
        let mut earlier = std::mem::take(&mut written);
        for (key, (claim, wanted)) in wanted(&context) {
            let is_written = earlier.remove(&key).as_ref() == Some(&wanted);
            if is_written || (!failed.contains(&key) && write(&context, &claim, &wanted).await) {
                written.insert(key, wanted);
            } else {
                failed.insert(key);
            }
        }
        match failed.is_empty() {
            true => backoff.reset(),
            false => _ = retry.get_or_insert_with(|| Instant::now() + backoff.next_delay()),
        }
        tokio::select! {
            _ = backends.changed() => {}
            _ = claims.changed() => {}
            _ = refused.changed() => {}
            _ = leadership.changed() => {}
            () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {
                (failed, retry) = (BTreeSet::new(), None);
            }
        }
    }
}

/// Returns the wanted status of each claim whose state is known, by the claim's key.
fn wanted(context: &Context) -> BTreeMap<String, (Claim, Wanted)> {
    if !context.node.election.is_leader() {
        return BTreeMap::new();
    }
    let (claims, backends) = (context.store.claims(), context.backends.borrow());
    let known = claims.iter().filter(|claim| claim.is_reset && offers::are_known(claim, &backends));
    let prepared = known.map(|claim| {
        let state = |device: &ClaimDevice| {
            let slot = offers::listed(claim, device, &backends).map(|listed| listed.slot);
            let obstacle = offers::with_options(claim, device, &backends).err();
            let problem = match slot.map(|slot| (slot.cause, slot.health.reason())) {
                Some((Cause::Device, Some(reason))) => Some(("Unhealthy", reason)),
                Some((Cause::Cordon, Some(reason))) => Some(("Cordoned", reason)),
                Some((Cause::Daemon, Some(reason))) => Some(("Unavailable", reason)),
                _ => obstacle.as_deref().map(|reason| ("Unavailable", reason)),
            };
            let problem =
                problem.map(|(reason, text)| (reason, text::abridge(text, MAX_MESSAGE_CHARS)));
            let data = json!({ "id": device.id, "resource": device.resource });
            ((device.pool.clone(), names::device(&device.id)), DeviceState { problem, data })
        };
        (claim.clone(), Wanted::Prepared(claim.devices.iter().map(state).collect()))
    });
    let refused = context.refusals.all().into_iter();
    let refused = refused
        .map(|one| (one.claim, Wanted::Refused(text::abridge(&one.reason, MAX_MESSAGE_CHARS))));
    // The daemon has rights only for the config's driver.
    let driver = context.settings.borrow().driver.clone();
    let ours =
        prepared.chain(refused).filter(|(claim, _)| Some(&*claim.driver) == driver.as_deref());
    ours.map(|(claim, wanted)| (claim.key(), (claim, wanted))).collect()
}

/// Returns whether the write needs no second attempt.
async fn write(context: &Context, claim: &Claim, wanted: &Wanted) -> bool {
    let state = |pool: &str, device: &str| match wanted {
        Wanted::Refused(why) => {
            Some(DeviceState { problem: Some(("Refused", why.clone())), data: Value::Null })
        }
        Wanted::Prepared(all) => all.get(&(pool.to_owned(), device.to_owned())).cloned(),
    };
    let Claim { namespace, name, uid, driver, .. } = claim;
    match write_status(&context.api, (namespace, name, uid), driver, state).await {
        Ok(StatusOutcome::Unchanged) => {}
        Ok(StatusOutcome::Stored) => context.limitations.clear(FEATURE),
        Ok(StatusOutcome::Dropped) => {
            let message = "the feature gate is off, so claims do not show their devices' state";
            context.limitations.set(FEATURE, message.to_owned(), false);
        }
        // The next change of any claim shows whether the right has been granted since.
        Err(failure) if failure.is_forbidden() => {
            let message = "the daemon may not patch resourceclaims/status, so claims do not show their devices' state";
            context.limitations.set(FEATURE, message.to_owned(), true);
        }
        Err(ApiError { reason, .. }) => {
            debug!(claim = claim.label(), reason, "the claim's status is not written");
            return false;
        }
    }
    true
}
