//! Turns what the scheduler allocated into a claim that may be recorded.

use devplug_inventory::Slot;
use devplug_k8s::names;
use k8s_openapi::api::resource::v1::{DeviceRequestAllocationResult as Allocated, ResourceClaim};

use crate::devices::{Backends, devices_of};
use crate::driver::Driver;
use crate::record::{Claim, ClaimDevice};

/// Whether the API has the claim with other devices than the record. A claim that outlives its pod
/// keeps its UID when it is allocated again.
pub(super) fn is_other(found: &ResourceClaim, recorded: &Claim) -> bool {
    let Some(results) = results(found) else { return false };
    let ours = results.iter().filter(|one| one.driver == recorded.driver);
    let now = ours.map(|one| (request(one), &one.pool, one.device.clone()));
    !now.eq(recorded.devices.iter().map(|one| (&*one.request, &one.pool, names::device(&one.id))))
}

/// `None` if the claim is not allocated.
pub(super) fn results(claim: &ResourceClaim) -> Option<&[Allocated]> {
    claim.status.as_ref()?.allocation.as_ref()?.devices.as_ref()?.results.as_deref()
}

/// A container names a request, and never one of its alternatives.
fn request(allocated: &Allocated) -> &str {
    allocated.request.split('/').next().unwrap_or_default()
}

/// The driver's part of the allocation.
pub(super) fn of(claim: Option<ResourceClaim>, driver: &str) -> Result<Vec<Allocated>, String> {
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

/// Adds the devices, unless one is not free and healthy. `others` are all recorded claims.
pub(super) fn add(
    claim: &mut Claim,
    allocated: &[Allocated],
    driver: &Driver,
    others: &[Claim],
) -> Result<(), String> {
    let (node, backends) = (driver.context.node_name()?, driver.context.backends.borrow());
    for one in allocated {
        let (member, slot) = find(&backends, node, one)?;
        let id = &member.id;
        for other in others.iter().chain([&*claim]) {
            if let Some(rival) = other.devices.iter().find(|rival| rival.excludes(&member)) {
                let through =
                    if rival.id == *id { String::new() } else { format!(" through {}", rival.id) };
                return Err(format!(
                    "{id} is held by the claim {}/{}{through}",
                    other.namespace, other.name
                ));
            }
        }
        match slot.health.reason() {
            Some(reason) if !member.is_admin => return Err(format!("{id} is unhealthy: {reason}")),
            _ => claim.devices.push(member),
        }
    }
    Ok(())
}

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
    let member = ClaimDevice {
        request: request(wanted).to_owned(),
        pool: pool.clone(),
        backend: backend.to_string(),
        resource: offer.resource.to_string(),
        id: id.to_string(),
        parent: offer.device.parent.as_ref().map(ToString::to_string),
        is_admin: wanted.admin_access == Some(true),
    };
    Ok((member, slot))
}
