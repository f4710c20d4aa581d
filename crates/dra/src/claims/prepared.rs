//! This module works out what a claim's containers are granted.
//!
//! Device files and mounts are in the CDI specs that any resource with `cdi` has. The claim's own
//! spec adds the rest, above all the environment variables, which CDI cannot merge. That spec has
//! one CDI device for each request, and one for the whole claim.

use std::collections::BTreeMap;

use devplug_host_files::ClaimSpec;
use devplug_inventory::{Grant, Offer, SlotId};
use devplug_k8s::names;
use devplug_node::Layout;

use crate::devices::{Backends, devices_of};
use crate::proto::claims::Device;
use crate::record::{Claim, ClaimDevice};

/// No request can have this name, so only a container that takes the whole claim gets its devices.
const WHOLE_CLAIM: &str = "*";

/// A claim's CDI spec, and its devices in the reply to the kubelet.
pub(super) struct PreparedClaim {
    pub(super) spec: ClaimSpec,
    pub(super) devices: Vec<Device>,
}

/// Returns whether the resources of all of the claim's backends are known.
pub(super) fn are_backends_known(claim: &Claim, backends: &Backends) -> bool {
    !claim
        .devices
        .iter()
        .any(|claim_device| matches!(backends.get(claim_device.backend.as_str()), Some(None)))
}

/// Builds the claim's CDI spec and reply. Health does not count, since a container may restart with
/// a device that has turned unhealthy.
pub(super) fn build(
    claim: &Claim,
    backends: &Backends,
    layout: &Layout,
) -> Result<PreparedClaim, String> {
    let offers = claim.devices.iter().map(|claim_device| offer(claim, claim_device, backends));
    let offers = offers.collect::<Result<Vec<&Offer>, String>>()?;
    let devices_with_offers = || claim.devices.iter().zip(offers.iter().copied());
    let grant = |request: Option<&str>| {
        let chosen =
            devices_with_offers().filter(|(one, _)| request.is_none_or(|name| one.request == name));
        Grant::of(chosen.map(|(_, offer)| offer)).map_err(|refusal| refusal.to_string())
    };
    let (mut spec, mut devices) = (ClaimSpec::new(layout, &claim.key()), Vec::new());
    let mut names: BTreeMap<&str, String> = BTreeMap::new();
    // These are the environment variables that a container which takes the whole claim would get
    // from the requests' CDI devices, where the last value wins.
    let mut env: BTreeMap<String, String> = BTreeMap::new();
    for (claim_device, offer) in devices_with_offers() {
        let own = Grant::of([offer]).map_err(|refusal| refusal.to_string())?;
        let mut cdi_devices = layout.cdi_names(&offer.resource, &own);
        if !names.contains_key(claim_device.request.as_str()) {
            let grant = grant(Some(&claim_device.request))?;
            env.extend(grant.env.clone());
            names.insert(&claim_device.request, spec.add(&names.len().to_string(), grant));
        }
        cdi_devices.extend(names.get(claim_device.request.as_str()).cloned());
        // A pod's status tells devices apart by their first CDI name, and the API refuses a
        // duplicate.
        let is_taken = |other: &Device| other.cdi_devices.first() == cdi_devices.first();
        if devices.iter().any(is_taken) {
            cdi_devices.insert(0, spec.add(&format!("mark{}", devices.len()), Grant::default()));
        }
        devices.push(Device {
            requests: vec![claim_device.request.clone()],
            pool: claim_device.pool.clone(),
            name: names::device(&claim_device.id),
            cdi_devices,
        });
    }
    let whole = Grant { env: grant(None)?.env, ..Grant::default() };
    let is_needed = whole.env != env;
    let name = spec.add("all", whole);
    if let Some(last) = devices.last().filter(|_| is_needed).cloned() {
        devices.push(Device {
            requests: vec![WHOLE_CLAIM.to_owned()],
            cdi_devices: vec![name],
            ..last
        });
    }
    Ok(PreparedClaim { spec, devices })
}

fn offer<'a>(
    claim: &Claim,
    claim_device: &ClaimDevice,
    backends: &'a Backends,
) -> Result<&'a Offer, String> {
    let ClaimDevice { backend, id, .. } = claim_device;
    let offered = backends.get(backend.as_str()).and_then(Option::as_ref);
    let slot = offered
        .and_then(|offered| devices_of(offered, &claim.driver).remove(&SlotId::from(id.as_str())));
    let offer = slot.and_then(|slot| slot.offer.as_deref()).filter(|offer| offer.edits.is_some());
    offer.ok_or_else(|| match slot.and_then(|slot| slot.health.reason()) {
        Some(reason) => format!("{id} is not available: {reason}"),
        None => format!("{id} is not available: backend {backend} does not report it"),
    })
}
