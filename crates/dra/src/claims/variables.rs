//! This module works out the environment variables of a claim's CDI devices.
//!
//! CDI cannot merge two values of a variable, and the last one wins. So a request's variables list
//! not only its own devices, but all that every container with that request has. They never list a
//! device that such a container lacks.

use std::borrow::Cow;
use std::collections::BTreeMap;

use devplug_inventory::{Grant, Offer};
use devplug_k8s::claims::ContainerClaims;

use super::offers;
use crate::devices::Backends;
use crate::record::Claim;

pub(super) type Env = BTreeMap<String, String>;

/// The devices that may be in a container with those of one claim.
pub(super) struct Neighbours<'a> {
    claim: &'a Claim,
    /// Each device with the names of its claim and its request. The order is the same for each of
    /// those claims, so that they all give a variable the same value.
    devices: Vec<(&'a str, &'a str, Cow<'a, Offer>)>,
}

/// Returns whether the container has the devices of this request of a claim.
pub(super) fn takes(container: &ContainerClaims, claim: &str, request: &str) -> bool {
    container
        .iter()
        .any(|(name, only)| name == claim && only.as_ref().is_none_or(|one| one == request))
}

/// Returns whether a container takes `other` together with `claim`.
pub(super) fn is_neighbour(claim: &Claim, other: &Claim) -> bool {
    other.namespace == claim.namespace
        && !other.is_same_claim(claim)
        && claim.containers.iter().flatten().any(|(name, _)| *name == other.name)
}

impl<'a> Neighbours<'a> {
    /// `recorded` are all claims. A device of another claim that is gone is left out.
    pub(super) fn new(claim: &'a Claim, recorded: &'a [Claim], backends: &'a Backends) -> Self {
        let others = recorded.iter().filter(|other| is_neighbour(claim, other));
        let mut claims = Vec::from_iter(others.chain([claim]).filter(|_| claim.is_combined()));
        claims.sort_by_key(|one| (&one.name, &one.driver));
        let devices = claims.into_iter().flat_map(|claim| {
            claim.devices.iter().filter_map(move |device| {
                Some((
                    &*claim.name,
                    &*device.request,
                    offers::with_options(claim, device, backends).ok()?,
                ))
            })
        });
        Self { claim, devices: devices.collect() }
    }

    /// Returns the values that the variables of `own` have in a container with all of `requests`.
    /// They stay as they are if no such container is known.
    pub(super) fn widen(&self, requests: &[&str], mut own: Env) -> Result<Env, String> {
        let Claim { name, containers, .. } = self.claim;
        let has_all =
            |one: &&ContainerClaims| requests.iter().all(|request| takes(one, name, request));
        let containers = Vec::from_iter(containers.iter().filter(has_all));
        if self.claim.is_combined() && !containers.is_empty() {
            let common = self.devices.iter().filter(|(claim, request, _)| {
                containers.iter().all(|container| takes(container, claim, request))
            });
            let all = Grant::env_of(common.map(|(.., offer)| &**offer));
            for (variable, value) in all.map_err(|refusal| refusal.to_string())? {
                own.entry(variable).and_modify(|known| *known = value);
            }
        }
        Ok(own)
    }
}

/// Returns the variables to which the requests give other values than the `whole` claim does. They
/// are grouped by the indices of the first and the last request that set them.
pub(super) fn contested(requests: &[Env], whole: &Env) -> BTreeMap<(usize, usize), Env> {
    let mut groups: BTreeMap<(usize, usize), Env> = BTreeMap::new();
    for (name, value) in whole {
        let sets_it = |env: &Env| env.contains_key(name);
        if let Some((first, last)) =
            requests.iter().position(sets_it).zip(requests.iter().rposition(sets_it))
            && first != last
            && requests[last].get(name) != Some(value)
        {
            groups.entry((first, last)).or_default().insert(name.clone(), value.clone());
        }
    }
    groups
}
