//! This module turns what the scheduler allocated into a claim that can be recorded.

use devplug_inventory::{ClaimOptions, Offer};
use devplug_k8s::names;
use devplug_k8s::resource_slices::{ListedDevice, is_tolerated};
use k8s_openapi::api::resource::v1::{
    DeviceRequestAllocationResult as Allocated, DeviceToleration, ResourceClaim,
};

use super::opaque_config;
use crate::devices::{self, Backends};
use crate::driver::Driver;
use crate::record::{Claim, ClaimDevice};

/// Returns whether the claim in the API has other devices than the recorded one. A claim that
/// outlives its pod keeps its UID when it is allocated again.
pub(super) fn has_other_devices(found: &ResourceClaim, recorded: &Claim) -> bool {
    let Some(results) = results(found) else { return false };
    let ours = results.iter().filter(|one| one.driver == recorded.driver);
    let now = ours.map(|one| (request(one), &one.pool, one.device.clone()));
    !now.eq(recorded.devices.iter().map(|one| (&*one.request, &one.pool, names::device(&one.id))))
}

/// Returns the devices that are allocated to a claim, or `None` if it is not allocated.
pub(super) fn results(claim: &ResourceClaim) -> Option<&[Allocated]> {
    claim.status.as_ref()?.allocation.as_ref()?.devices.as_ref()?.results.as_deref()
}

/// Returns whether the claim that the kubelet asks to prepare shows that a recorded claim of the
/// same name has ended. The kubelet prepares no claim while it still has an earlier one of that
/// name.
pub(super) fn supersedes(found: &ResourceClaim, recorded: &Claim) -> bool {
    found.metadata.uid.as_ref() != Some(&recorded.uid)
        || results(found).is_some_and(|all| all.iter().all(|one| one.driver != recorded.driver))
}

/// Returns the name of the request without that of its subrequest, which a container never names.
fn request(allocated: &Allocated) -> &str {
    allocated.request.split('/').next().unwrap_or_default()
}

/// Returns the driver's part of the claim's allocation, with the options for each device.
pub(super) async fn results_for_driver(
    claim: &ResourceClaim,
    driver: &Driver,
) -> Result<Vec<(Allocated, ClaimOptions)>, String> {
    let allocation =
        claim.status.as_ref().and_then(|status| status.allocation.as_ref()?.devices.as_ref());
    let allocation = allocation.ok_or("the claim is not allocated")?;
    let results = allocation.results.as_deref().unwrap_or_default();
    let classes = results.iter().filter_map(|one| Some((&*one.request, requested(claim, one)?.0)));
    let configs = allocation.config.clone().unwrap_or_default();
    let configs = opaque_config::of_driver(configs, driver, classes.collect()).await?;
    let ours = results.iter().filter(|one| *one.driver == *driver.name).map(|one| {
        // The first schedulers of Kubernetes 1.34 do not copy the tolerations into the result.
        let tolerations = one.tolerations.clone().or_else(|| requested(claim, one)?.1.clone());
        Ok((
            Allocated { tolerations, ..one.clone() },
            opaque_config::options(&configs, &one.request)?,
        ))
    });
    ours.collect()
}

/// Returns the class and the tolerations of the request or subrequest that a device was allocated for.
fn requested<'a>(
    claim: &'a ResourceClaim,
    allocated: &Allocated,
) -> Option<(&'a str, &'a Option<Vec<DeviceToleration>>)> {
    let all = claim.spec.devices.as_ref()?.requests.as_ref()?;
    let main = all.iter().find(|one| one.name == request(allocated))?;
    match allocated.request.split_once('/') {
        None => main.exactly.as_ref().map(|one| (&*one.device_class_name, &one.tolerations)),
        Some((_, name)) => {
            let found = main.first_available.as_ref()?.iter().find(|one| one.name == name);
            found.map(|one| (&*one.device_class_name, &one.tolerations))
        }
    }
}

/// Adds the `allocated` devices to `claim`, and fails if one is held or unhealthy, or may not have
/// its options. `others` are all recorded claims.
pub(super) fn add_devices(
    claim: &mut Claim,
    allocated: Vec<(Allocated, ClaimOptions)>,
    driver: &Driver,
    others: &[Claim],
) -> Result<(), String> {
    let (node, backends) = (driver.context.node_name()?, driver.context.backends.borrow());
    for (one, options) in allocated {
        let (backend, listed, offer) = find(&backends, node, &one)?;
        let (id, resource) = (&offer.device.id, &offer.resource);
        let refuse = |why: String| format!("for the request {} of {resource}, {why}", one.request);
        offer.claim_options.check(&options).map_err(refuse)?;
        let mut new = ClaimDevice {
            request: request(&one).to_owned(),
            pool: one.pool.clone(),
            backend: backend.to_owned(),
            resource: resource.to_string(),
            id: id.to_string(),
            parent: offer.device.parent.as_ref().map(ToString::to_string),
            is_admin: one.admin_access == Some(true),
            replica: None,
            share_id: one.share_id.clone(),
            options,
        };
        let held = others.iter().chain([&*claim]);
        let held = held.flat_map(|other| other.devices.iter().map(move |device| (other, device)));
        // A device that is leaving gets no replica, so it conflicts with each claim that keeps it.
        if offer.replicas > 1 && !new.is_admin && !listed.is_leaving {
            let same =
                held.clone().filter(|(_, other)| other.backend == backend && other.id == new.id);
            new.replica =
                Some(free_replica(offer, same.filter_map(|(_, other)| other.replica).collect())?);
        }
        if let Some((other, conflict)) = { held }.find(|(_, other)| other.conflicts_with(&new)) {
            let through = if conflict.id == new.id {
                String::new()
            } else {
                format!(" through {}", conflict.id)
            };
            return Err(format!("{id} is held by the claim {}{through}", other.label()));
        }
        let tolerations = one.tolerations.as_deref().unwrap_or_default();
        match listed.slot.health.reason() {
            Some(reason)
                if !new.is_admin && !is_tolerated(&driver.name, listed.slot, tolerations) =>
            {
                return Err(format!("{id} is unhealthy: {reason}"));
            }
            _ => claim.devices.push(new),
        }
    }
    Ok(())
}

/// Returns a replica that is not `held`. The scheduler's count is not trusted, because it may be of
/// an earlier config. Replicas beyond a number that has since fallen count too.
fn free_replica(Offer { device, replicas, .. }: &Offer, held: Vec<u32>) -> Result<u32, String> {
    let free = (0..*replicas).find(|number| !held.contains(number));
    free.filter(|_| held.len() < *replicas as usize)
        .ok_or_else(|| format!("all {replicas} replicas of {} are held by claims", device.id))
}

/// Looks up an allocated device among those that the backends offer, and returns it with its backend.
fn find<'a>(
    backends: &'a Backends,
    node: &str,
    Allocated { driver, pool, device, .. }: &'a Allocated,
) -> Result<(&'a str, ListedDevice<'a>, &'a Offer), String> {
    let unknown = || format!("{driver} does not offer {pool}/{device} on this node now");
    let (backend, offered) = backends
        .iter()
        .find(|(backend, _)| names::pool(node, backend) == *pool)
        .ok_or_else(unknown)?;
    let offered =
        offered.as_ref().ok_or_else(|| format!("backend {backend} has not scanned yet"))?;
    let id = devices::id_of(offered, driver, device).ok_or_else(unknown)?;
    let listed = devices::device(offered, driver, id).ok_or_else(unknown)?;
    let gone =
        || format!("{id} is not available: {}", listed.slot.health.reason().unwrap_or_default());
    Ok((backend, listed, listed.slot.offer.as_deref().ok_or_else(gone)?))
}
