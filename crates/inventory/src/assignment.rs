//! This module assigns each device of a scan to an entry, and then combines the device with the
//! backend's edits into an offer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{
    AbsolutePath, CdiHook, Device, DeviceId, Edits, EditsRequest, Error, ExtendedEdits,
    ExtendedEditsRequest, Health, Merge, Options, ResourceEdits, Variable,
};

use crate::attributes::Attributes;
use crate::changes::RANK_GAP;
use crate::claim_options::{ClaimOptions, ClaimedOptions, Variant};
use crate::entry::{Entry, EntryState};
use crate::findings;
use crate::grant::Grant;
use crate::holds::Holds;
use crate::matcher::Matcher;
use crate::moves::Moves;
use crate::offer::{Offer, Unoffered, device_files, take_former_aliases};
use crate::offers::{Offers, Outcome};
use crate::resource_key::ResourceKey;

/// One backend can have at most this many resources, because each costs a socket and a stream.
pub const MAX_RESOURCES: usize = 256;

/// A batch has the devices that one entry took for one resource, each with its rank and its
/// attributes.
type Batch = Vec<(usize, Device, Attributes)>;

/// The assignment of one scan's devices to entries. The caller sends [`requests`](Self::requests)
/// to the backend, and passes the answers to [`complete`](Self::complete) to get the [`Offers`].
#[derive(Debug)]
pub struct DeviceAssignment<'a> {
    entries: &'a [Entry],
    /// The assigned devices, by the index of their entry and by resource.
    batches: BTreeMap<(usize, ResourceKey), Batch>,
    unoffered: Vec<Unoffered>,
    served: BTreeSet<ResourceKey>,
    moves: Moves,
    /// This map gives, by the index of an entry, why its containers could not start.
    obstacles: BTreeMap<usize, String>,
    claimed_options: ClaimedOptions,
    /// After a scan of changes, this has the outcome of the last scan, and the devices that are gone.
    last: Option<(&'a Offers, &'a [DeviceId])>,
}

/// A claim has a device of this scan with options of its own.
struct WantedVariant<'a> {
    entry: &'a Entry,
    resource: &'a ResourceKey,
    device: &'a DeviceId,
    requested: &'a ClaimOptions,
    /// The entry's options with the claim's on top, unless the entry refuses those.
    options: Result<Options, String>,
}

impl<'a> DeviceAssignment<'a> {
    /// Assigns each device to the first entry that takes it, unless a pod holds the device in
    /// another resource.
    ///
    /// `served` is from the last [`Offers`]. It distinguishes this backend's resources from another
    /// plugin's whose names happen to match a template.
    pub fn new(
        entries: &'a [Entry],
        mut devices: Vec<Device>,
        holds: &Holds,
        served: &BTreeSet<ResourceKey>,
    ) -> Self {
        withhold_duplicates(&mut devices);
        let ranks = (0..devices.len()).map(|index| index * RANK_GAP).collect();
        Self::assign(entries, (devices, ranks), holds, served, None)
    }

    /// Assigns the changed `devices`, and keeps the `last` outcome of all others but the `removed`.
    /// The entries must be those of the last scan, and the devices must include those
    /// that [new holds affect](Offers::affected_by). Returns `None` if that may not give the same
    /// result as a scan of all devices.
    pub fn of_changes(
        entries: &'a [Entry],
        devices: Vec<Device>,
        holds: &Holds,
        served: &BTreeSet<ResourceKey>,
        (last, removed): (&'a Offers, &'a [DeviceId]),
    ) -> Option<Self> {
        let ranks = last.rank_changes(&devices, removed)?;
        let assignment =
            Self::assign(entries, (devices, ranks), holds, served, Some((last, removed)));
        (assignment.served.union(&last.served).count() < MAX_RESOURCES).then_some(assignment)
    }

    fn assign(
        entries: &'a [Entry],
        (mut devices, ranks): (Vec<Device>, Vec<usize>),
        holds: &Holds,
        served: &BTreeSet<ResourceKey>,
        last: Option<(&'a Offers, &'a [DeviceId])>,
    ) -> Self {
        let mut matcher = Matcher::new(entries);
        let matches: Vec<Option<(usize, ResourceKey)>> =
            devices.iter_mut().map(|d| first_match(entries, &mut matcher, d)).collect();
        let offerable =
            devices.iter().zip(&matches).filter(|(device, _)| device.withheld.is_none());
        let mut moves = Moves { served: served.clone(), ..Moves::default() };
        if let Some((last, removed)) = last {
            moves.wanted = last.moves.wanted.clone();
            let replaced = devices.iter().map(|device| &device.id).chain(removed);
            replaced.for_each(|id| _ = moves.wanted.remove_cow(id));
        }
        let wanted = offerable.map(|(d, matched)| (d.id.clone(), matched.clone().map(|t| t.1)));
        moves.wanted = moves.wanted.insert_many(wanted);
        let held = holds.blocking_by_device();
        moves.blocked = moves.blocked_by_holds(entries, &held);
        let matches: Vec<Option<(usize, ResourceKey)>> = (devices.iter().zip(matches))
            .map(|(device, matched)| moves.blocked.get(&device.id).cloned().or(matched))
            .collect();
        findings::apply(
            devices
                .iter_mut()
                .zip(matches.iter().map(|matched| Some(&entries[matched.as_ref()?.0]))),
            |id| held.contains_key(id.as_str()),
        );

        let mut names: BTreeSet<ResourceKey> = entries
            .iter()
            .filter(|e| e.state == EntryState::Live)
            .filter_map(Entry::literal_key)
            .collect();
        names.extend(
            holds.resources().filter(|name| moves.serving_entry(entries, name).is_some()).cloned(),
        );
        let (batches, unoffered, obstacles) = Default::default();
        let claimed_options = holds.claimed_options.clone();
        let mut assignment = Self {
            entries,
            batches,
            unoffered,
            served: names,
            moves,
            obstacles,
            claimed_options,
            last,
        };
        let packed = Attributes::pack(&mut devices);
        let devices = devices.into_iter().zip(packed).zip(matches);
        for (rank, ((device, attributes), matched)) in ranks.into_iter().zip(devices) {
            let reason = match matched {
                _ if device.withheld.is_some() => device.withheld.clone(),
                Some(key)
                    if assignment.served.len() < MAX_RESOURCES
                        || assignment.served.contains(&key.1) =>
                {
                    assignment.served.insert(key.1.clone());
                    assignment.batches.entry(key).or_default().push((rank, device, attributes));
                    continue;
                }
                Some(_) => Some(format!("a backend may have {MAX_RESOURCES} resources at most")),
                None => None,
            };
            assignment.unoffered.push(Unoffered { device, attributes, rank, reason });
        }
        assignment
    }

    /// Makes the devices of some entries unhealthy. `obstacles` gives the reason by an entry's
    /// index.
    #[must_use]
    pub fn with_obstacles(self, obstacles: BTreeMap<usize, String>) -> Self {
        Self { obstacles, ..self }
    }

    /// Returns the requests for edits that the backend must answer. Those with an entry's own
    /// options come first.
    pub fn requests(&self) -> Vec<ExtendedEditsRequest> {
        let plain = self.batches.iter().map(|((entry, resource), devices)| {
            let (entry, ids) = (&self.entries[*entry], devices.iter().map(|one| one.1.id.clone()));
            request(entry, resource, entry.options.clone(), ids.collect())
        });
        let variants = self.wanted_variants().filter_map(|one| {
            Some(request(one.entry, one.resource, one.options.ok()?, vec![one.device.clone()]))
        });
        plain.chain(variants).collect()
    }

    fn wanted_variants(&self) -> impl Iterator<Item = WantedVariant<'_>> {
        self.claimed_options.iter().filter_map(|(resource, id, requested)| {
            let mut batches = self.batches.iter().filter(|((_, key), _)| key == resource);
            let (entry, device) = batches.find_map(|((entry, _), devices)| {
                let device = devices.iter().map(|one| &one.1.id).find(|one| one.as_str() == id)?;
                Some((&self.entries[*entry], device))
            })?;
            let on_top = |own: Options| entry.options.clone().into_iter().chain(own).collect();
            let options = entry.claim_options.check(requested).map(on_top);
            Some(WantedVariant { entry, resource, device, requested, options })
        })
    }

    /// Returns the offers, given the backend's answers in the order of
    /// [`requests`](Self::requests).
    pub fn complete(self, mut answers: Vec<Result<ExtendedEdits, Error>>) -> Offers {
        let mut later = answers.split_off(self.batches.len().min(answers.len())).into_iter();
        let mut variants: BTreeMap<DeviceId, BTreeMap<ClaimOptions, Result<Variant, String>>> =
            BTreeMap::new();
        for WantedVariant { entry, device, requested, options, .. } in self.wanted_variants() {
            let variant = options.and_then(|options| {
                let answer = later.next().unwrap_or_else(|| Err(Error::failed("no answer")));
                variant(entry, device, options, answer.map_err(|error| error.to_string())?)
            });
            variants.entry(device.clone()).or_default().insert(requested.clone(), variant);
        }
        let mut outcomes = Vec::new();
        for (((index, resource), devices), answer) in self.batches.into_iter().zip(answers) {
            let (obstacle, entry) = (self.obstacles.get(&index), &self.entries[index]);
            let (answer, cdi_hooks, unhealthy) = match answer {
                Ok(answer) => (Ok(answer.edits), answer.cdi_hooks, answer.unhealthy),
                Err(error) => (Err(error), Vec::new(), BTreeMap::new()),
            };
            let cdi_hooks: Arc<[CdiHook]> = cdi_hooks.into();
            let common = answer.iter().map(|answer| &answer.common).chain([&entry.config_edits]);
            let common: Arc<BTreeSet<AbsolutePath>> = Arc::new(
                common.flat_map(device_files).map(|file| file.host_path.clone()).collect(),
            );
            for (rank, mut device, attributes) in devices {
                let is_broken = device.health != Health::Healthy;
                let mut edits = all_edits(entry, &answer, &device.id);
                let former_aliases = edits.as_mut().map(take_former_aliases).unwrap_or_default();
                if let (Some(reason), Health::Healthy) =
                    (edits.as_ref().err().or(obstacle), &device.health)
                {
                    device.health =
                        Health::Unhealthy(format!("it cannot be handed over: {reason}"));
                }
                if let (Some(reason), Health::Healthy) = (unhealthy.get(&device.id), &device.health)
                {
                    device.health = Health::Unhealthy(reason.clone());
                }
                let offer = Offer {
                    resource: resource.name.clone(),
                    via: resource.via.clone(),
                    replicas: entry.replicas,
                    cdi: entry.cdi.clone(),
                    topology: entry.topology,
                    placement: entry.placement,
                    max_request: entry.max_request,
                    moving_out: self.moves.blocked.contains_key(&device.id),
                    rank,
                    is_broken,
                    edits: edits.ok(),
                    cdi_hooks: Arc::clone(&cdi_hooks),
                    former_aliases,
                    common_device_files: Arc::clone(&common),
                    claim_options: Arc::clone(&entry.claim_options),
                    variants: variants.remove(&device.id).unwrap_or_default(),
                    device,
                    attributes,
                };
                outcomes.push(Outcome::Offered(index, offer.into()));
            }
        }
        outcomes.extend(self.unoffered.into_iter().map(|one| Outcome::Unoffered(one.into())));
        let (mut offers, removed) =
            self.last.map_or_else(Default::default, |(last, removed)| (last.clone(), removed));
        Offers::update(&mut offers, outcomes, removed);
        (offers.served, offers.moves) = (self.served, self.moves);
        offers.served.extend(offers.batches.keys().map(|(_, resource)| resource.clone()));
        offers.claimed_options = self.claimed_options;
        offers
    }
}

fn request(
    entry: &Entry,
    resource: &ResourceKey,
    options: Options,
    devices: Vec<DeviceId>,
) -> ExtendedEditsRequest {
    let (resource, cdi) = (resource.name.clone(), entry.cdi.is_on());
    ExtendedEditsRequest::new(EditsRequest { resource, options, cdi, devices }, entry.replicas)
}

fn variant(
    entry: &Entry,
    id: &DeviceId,
    options: Options,
    mut answer: ExtendedEdits,
) -> Result<Variant, String> {
    answer.unhealthy.remove(id).map_or(Ok(()), Err)?;
    let edits = all_edits(entry, &Ok(answer.edits), id)?;
    Ok(Variant { options, edits, cdi_hooks: answer.cdi_hooks.into() })
}

/// Returns the index of the entry that takes `device`, and the resource. If the entry's `exclude`
/// cannot be evaluated, the device is withheld, because the `exclude` may be there to protect the
/// node.
fn first_match(
    entries: &[Entry],
    matcher: &mut Matcher,
    device: &mut Device,
) -> Option<(usize, ResourceKey)> {
    let (index, name) = matcher.first_match(device)?;
    if let Some(attribute) =
        entries[index].exclude.as_ref().and_then(|exclude| exclude.unreadable_attribute(device))
    {
        device
            .withheld
            .get_or_insert(format!("{name} excludes by `{attribute}`, which cannot be read"));
    }
    Some((index, ResourceKey { name, via: entries[index].via.clone() }))
}

fn withhold_duplicates(devices: &mut [Device]) {
    let mut ids = Vec::from_iter(devices.iter().map(|device| &device.id));
    ids.sort();
    let repeated = ids.windows(2).filter(|pair| pair[0] == pair[1]);
    let repeated = BTreeSet::from_iter(repeated.map(|pair| pair[0].clone()));
    for device in devices.iter_mut().filter(|device| repeated.contains(&device.id)) {
        device.withheld = Some("the backend gave another device the same ID".to_owned());
    }
}

/// Returns the backend's and the config's edits for one device. The config's edits come last, so
/// that its environment variables win.
fn all_edits(
    entry: &Entry,
    answer: &Result<ResourceEdits, Error>,
    id: &DeviceId,
) -> Result<Edits, String> {
    let answer = answer.as_ref().map_err(Error::to_string)?;
    let own = answer.devices.get(id).ok_or("the backend did not say what its container needs")?;
    let mut edits = answer.common.clone();
    edits.extend(own.as_ref().map_err(String::clone)?);
    edits.extend(&entry.config_edits);
    if let Some(name) = &entry.devices_env {
        edits.env.push(Variable::new(name, id.as_str(), Merge::Join).map_err(|e| e.to_string())?);
    }
    // Edits that Allocate would refuse must make the device unhealthy at the scan, before a pod is
    // admitted.
    Grant::check(&edits).map_err(|error| error.to_string())?;
    Ok(edits)
}
