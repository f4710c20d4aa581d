//! This module turns what the scheduler allocated into a claim that can be recorded.

use devplug_inventory::Slot;
use devplug_k8s::names;
use k8s_openapi::api::resource::v1::{DeviceRequestAllocationResult as Allocated, ResourceClaim};

use crate::devices::{Backends, devices_of};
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

/// Returns the names of the pods that a claim is reserved for.
pub(super) fn pods(claim: &ResourceClaim) -> Vec<String> {
    let consumers = claim.status.iter().flat_map(|status| status.reserved_for.iter().flatten());
    consumers.filter(|one| one.resource == "pods").map(|one| one.name.clone()).collect()
}

/// Returns the name of the request without that of its subrequest, which a container never names.
fn request(allocated: &Allocated) -> &str {
    allocated.request.split('/').next().unwrap_or_default()
}

/// Returns the driver's part of the claim's allocation.
pub(super) fn results_for_driver(
    claim: Option<ResourceClaim>,
    driver: &str,
) -> Result<Vec<Allocated>, String> {
    let claim = claim.ok_or("the claim no longer exists")?;
    let allocation = claim.status.and_then(|status| status.allocation?.devices);
    let allocation = allocation.ok_or("the claim is not allocated")?;
    let mut configs = allocation.config.iter().flatten().flat_map(|config| &config.opaque);
    if configs.any(|opaque| opaque.driver == driver) {
        return Err(format!(
            "the claim or its class has a `config` for {driver}, which takes none; use `options` in devplugd's config"
        ));
    }
    Ok(allocation.results.into_iter().flatten().filter(|one| one.driver == driver).collect())
}

/// Adds the `allocated` devices to `claim`, and fails if one is held or unhealthy. `others` are all
/// recorded claims.
pub(super) fn add_devices(
    claim: &mut Claim,
    allocated: &[Allocated],
    driver: &Driver,
    others: &[Claim],
) -> Result<(), String> {
    let (node, backends) = (driver.context.node_name()?, driver.context.backends.borrow());
    for one in allocated {
        let (claim_device, slot) = find(&backends, node, one)?;
        let id = &claim_device.id;
        for other in others.iter().chain([&*claim]) {
            if let Some(conflict) =
                other.devices.iter().find(|held| held.conflicts_with(&claim_device))
            {
                let through = if conflict.id == *id {
                    String::new()
                } else {
                    format!(" through {}", conflict.id)
                };
                return Err(format!(
                    "{id} is held by the claim {}/{}{through}",
                    other.namespace, other.name
                ));
            }
        }
        match slot.health.reason() {
            Some(reason) if !claim_device.is_admin => {
                return Err(format!("{id} is unhealthy: {reason}"));
            }
            _ => claim.devices.push(claim_device),
        }
    }
    Ok(())
}

/// Looks up an allocated device among those that the backends offer.
fn find<'a>(
    backends: &'a Backends,
    node: &str,
    wanted: &Allocated,
) -> Result<(ClaimDevice, &'a Slot), String> {
    let Allocated { driver, pool, device, .. } = wanted;
    let unknown = || format!("{driver} does not offer {pool}/{device} on this node now");
    let (backend, offered) = backends
        .iter()
        .find(|(backend, _)| names::pool(node, backend) == *pool)
        .ok_or_else(unknown)?;
    let offered =
        offered.as_ref().ok_or_else(|| format!("backend {backend} has not scanned yet"))?;
    let mut devices = devices_of(offered, driver).into_iter();
    let (id, slot) =
        devices.find(|(id, _)| names::device(id.as_str()) == *device).ok_or_else(unknown)?;
    let gone = || format!("{id} is not available: {}", slot.health.reason().unwrap_or_default());
    let offer = slot.offer.as_ref().ok_or_else(gone)?;
    let claim_device = ClaimDevice {
        request: request(wanted).to_owned(),
        pool: pool.clone(),
        backend: backend.to_string(),
        resource: offer.resource.to_string(),
        id: id.to_string(),
        parent: offer.device.parent.as_ref().map(ToString::to_string),
        is_admin: wanted.admin_access == Some(true),
    };
    Ok((claim_device, slot))
}
