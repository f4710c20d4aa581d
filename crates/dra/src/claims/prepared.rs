//! This module works out what a claim's containers are granted.
//!
//! Device files and mounts are in the CDI specs that any resource with `cdi` has. The claim's own
//! spec adds the rest, above all the environment variables. It has one CDI device for each request.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use devplug_host_files::ClaimSpec;
use devplug_inventory::{Grant, Offer};
use devplug_k8s::claims::ContainerClaims;
use devplug_k8s::names;

use super::variables::{self, Env, Neighbours};
use super::{metadata, offers};
use crate::context::Context;
use crate::proto::claims::Device;
use crate::record::{Claim, ClaimDevice};

/// A claim's CDI spec, and its devices in the reply to the kubelet.
pub(super) struct PreparedClaim {
    pub(super) spec: ClaimSpec,
    pub(super) devices: Vec<Device>,
}

fn grant<'a>(offers: impl IntoIterator<Item = &'a Offer>) -> Result<Grant, String> {
    Grant::of(offers).map_err(|refusal| refusal.to_string())
}

/// Builds the claim's CDI spec and reply.
pub(super) fn build(claim: &Claim, context: &Context) -> Result<PreparedClaim, String> {
    let (backends, recorded) = (context.backends.borrow(), context.store.claims());
    let layout = &context.node.layout;
    let offers = claim.devices.iter().map(|one| offers::with_options(claim, one, &backends));
    let offers = offers.collect::<Result<Vec<Cow<Offer>>, String>>()?;
    let all = || claim.devices.iter().zip(offers.iter().map(|offer| &**offer));
    let neighbours = Neighbours::new(claim, &recorded, &backends);
    let mut prepared =
        PreparedClaim { spec: ClaimSpec::new(layout, &claim.key()), devices: Vec::new() };

    let mut requests: Vec<&str> = Vec::new();
    for ClaimDevice { request, .. } in &claim.devices {
        requests.extend((!requests.contains(&&**request)).then_some(&**request));
    }
    let mut own_envs: Vec<Env> = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        let devices = || all().filter(|(device, _)| device.request == *request);
        let mut edits = grant(devices().map(|(_, offer)| offer))?;
        own_envs.push(edits.env.clone());
        edits.env = neighbours.widen(&[request], edits.env)?;
        if context.settings.borrow().has_metadata_files {
            let document = metadata::document(claim, request, devices());
            let mount = metadata::container_path(claim, request).parse();
            let mount = mount.and_then(|path| prepared.spec.add_metadata(path, document));
            let mount = mount.map_err(|invalid| invalid.to_string())?;
            edits.mounts.insert(mount.container_path.clone(), mount);
        }
        let name = prepared.spec.add(&index.to_string(), edits);
        for (device, offer) in devices() {
            let own = layout.cdi_names(&offer.resource, &grant([offer])?);
            prepared.add_device(device, own.into_iter().chain([name.clone()]).collect());
        }
    }
    // Two devices may have the same path as long as they are in different containers.
    let whole_claim = BTreeSet::from([ContainerClaims::from([(claim.name.clone(), None)])]);
    for container in if claim.containers.is_empty() { &whole_claim } else { &claim.containers } {
        let taken = all().filter(|(one, _)| variables::takes(container, &claim.name, &one.request));
        grant(taken.map(|(_, offer)| offer))?;
    }
    let whole =
        Grant::env_of(all().map(|(_, offer)| offer)).map_err(|refusal| refusal.to_string())?;
    for (index, ((first, last), together)) in
        variables::contested(&own_envs, &whole).into_iter().enumerate()
    {
        let alone = together.keys().filter_map(|name| own_envs[last].get_key_value(name));
        let alone = BTreeMap::from_iter(alone.map(|(name, value)| (name.clone(), value.clone())));
        let pair = [requests[first], requests[last]];
        prepared.merge(
            index,
            pair,
            neighbours.widen(&pair, together)?,
            neighbours.widen(&pair[1..], alone)?,
        );
    }
    // The kubelet replays the replies of release 0.1.0, which can name this CDI device.
    prepared.spec.add("all", Grant { env: whole, ..Grant::default() });
    Ok(prepared)
}

impl PreparedClaim {
    fn add_device(&mut self, device: &ClaimDevice, mut cdi_devices: Vec<String>) {
        // A pod's status tells devices apart by their first CDI name, and the API refuses a
        // duplicate.
        if self.devices.iter().any(|other| other.cdi_devices.first() == cdi_devices.first()) {
            cdi_devices
                .insert(0, self.spec.add(&format!("mark{}", self.devices.len()), Grant::default()));
        }
        self.devices.push(Device {
            requests: vec![device.request.clone()],
            pool: device.pool.clone(),
            name: names::device(&device.id),
            cdi_devices,
            share_id: device.share_id.clone(),
        });
    }

    /// Gives a container with both requests the values `together`, and one with only the last request
    /// the values `alone`. An extra device in the reply could do that, but would show in pods' status.
    ///
    /// So the last request ends with `together` and then `alone`, which is applied only once. The
    /// first request has applied it already, and has then set its own values.
    fn merge(&mut self, index: usize, [first, last]: [&str; 2], together: Env, alone: Env) {
        let alone = self.spec.add_applied_once(alone);
        let together =
            self.spec.add(&format!("both{index}"), Grant { env: together, ..Grant::default() });
        if let Some(device) = self.devices.iter_mut().find(|one| one.requests == [first]) {
            device.cdi_devices.insert(1.min(device.cdi_devices.len() - 1), alone.clone());
        }
        if let Some(device) = self.devices.iter_mut().rfind(|one| one.requests == [last]) {
            device.cdi_devices.extend([together, alone]);
        }
    }
}
