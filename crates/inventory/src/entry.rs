//! This module defines an entry, which is one `[[resource]]` table of the config.

use std::sync::Arc;
use std::time::Duration;

use devplug_matching::{Condition, NameTemplate, NodeSelector, Pattern, Selector};
use devplug_sdk::{DefaultResource, Edits, Invalid, Options};

use crate::claim_options::AllowedOptions;
use crate::resource_key::{ResourceKey, Via};

/// The state of an entry tells whether it is still in the config.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryState {
    /// The entry is in the config.
    Live,
    /// The entry has left the config. It takes no devices, and serves its held devices until their
    /// pods release them.
    Retired,
    /// The entry has left the config, and another backend serves its name. Its held devices are not
    /// listed, and are not offered elsewhere either.
    Ceded,
}

/// These settings say how an Allocate reply names CDI devices. Either setting turns CDI on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cdi {
    /// Whether the reply names the devices in its `cdi_devices` field.
    pub field: bool,
    /// The prefix of an annotation in which the reply names the devices.
    pub annotation: Option<Arc<str>>,
}

impl Cdi {
    /// Returns whether devices reach the container through CDI.
    pub fn is_on(&self) -> bool {
        self.field || self.annotation.is_some()
    }
}

/// The policy by which a container's devices are chosen. A device with no parent counts as its own
/// parent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// The devices come from as few parents as possible, which leaves the other parents entirely
    /// free.
    Pack,
    /// The devices come from as many parents as possible, starting with the least used.
    Spread,
    /// The devices are as close to each other as possible, by hardware links, PCIe and NUMA node.
    Near,
}

/// What the taint of an unhealthy DRA device does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TaintEffect {
    /// No new claim gets the device.
    #[default]
    NoSchedule,
    /// Kubernetes also deletes the pods that have the device.
    NoExecute,
}

/// An entry selects devices of one backend for a resource, and says how they are granted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The name of the resource, which may have placeholders.
    pub name: NameTemplate,
    /// The front end that serves the resource.
    pub via: Via,
    /// The entry's `match`. With `None`, the entry takes every device that earlier entries left.
    pub matches: Option<Selector>,
    /// The entry's `exclude`. The devices that it selects are left to later entries, even if they
    /// match.
    pub exclude: Option<Selector>,
    /// The number of containers that can share each device.
    pub replicas: u32,
    /// The entry's backend-specific options.
    pub options: Options,
    /// The device files, mounts and environment variables that the config adds to each device.
    pub config_edits: Edits,
    /// The name of an environment variable that lists the granted devices.
    pub devices_env: Option<String>,
    /// The settings for passing devices to the container through CDI.
    pub cdi: Cdi,
    /// Whether the kubelet is told the devices' NUMA nodes.
    pub topology: bool,
    /// The policy by which a container's devices are chosen. It applies to the whole resource.
    pub placement: Option<Placement>,
    /// The most slots that one container may request. The limit applies to the whole resource.
    pub max_request: Option<usize>,
    /// The names of the backend's checks whose findings this entry ignores.
    pub ignore: Vec<String>,
    /// The nodes to which the entry applies. This includes the selector of its backend.
    pub node_selector: NodeSelector,
    /// The number of devices that the node should have for the entries of this name.
    pub expect: Option<usize>,
    /// The time after which the pods of a failed device are evicted. It applies to the whole
    /// resource.
    pub evict_after: Option<Duration>,
    /// The effect of the taint on an unhealthy device. It applies to the whole resource.
    pub taint: Option<TaintEffect>,
    /// The options that a ResourceClaim or its DeviceClass may set.
    pub claim_options: Arc<AllowedOptions>,
    /// Whether a DeviceClass should serve pods that ask for the resource by its name.
    pub is_extended_resource: bool,
    /// Whether the entry is still in the config. In a list of entries, the live ones come first.
    pub state: EntryState,
}

impl Entry {
    /// No device can have more replicas than this, because the kubelet's list would not hold them
    /// even if the device's ID had one character.
    pub const MAX_REPLICAS: u32 = 126_629;

    /// Returns an entry that takes every device.
    pub fn new(name: NameTemplate) -> Self {
        Self {
            name,
            via: Via::Plugin,
            matches: None,
            exclude: None,
            replicas: 1,
            options: Options::new(),
            config_edits: Edits::default(),
            devices_env: None,
            cdi: Cdi::default(),
            topology: true,
            placement: None,
            max_request: None,
            ignore: Vec::new(),
            node_selector: NodeSelector::default(),
            expect: None,
            evict_after: None,
            taint: None,
            claim_options: Arc::default(),
            is_extended_resource: false,
            state: EntryState::Live,
        }
    }

    /// Returns whether this entry could offer some device in the resource `key`.
    pub fn covers(&self, key: &ResourceKey) -> bool {
        self.via == key.via && self.name.covers(&key.name)
    }

    /// Returns whether the two entries have the same name and the same front end.
    pub fn has_same_name_and_via(&self, other: &Self) -> bool {
        self.via == other.via && self.name == other.name
    }

    /// Returns the entry's only resource, if its name has no placeholder.
    pub(crate) fn literal_key(&self) -> Option<ResourceKey> {
        Some(ResourceKey { name: self.name.as_literal()?, via: self.via.clone() })
    }

    /// Returns whether the config alone shows that this entry takes every device that `later` would
    /// take.
    pub fn shadows(&self, later: &Self) -> bool {
        (self.matches.is_none() || self.matches == later.matches)
            && self.exclude.is_none()
            && self.name.attributes().is_empty()
    }
}

impl TryFrom<&DefaultResource> for Entry {
    type Error = Invalid;

    fn try_from(default: &DefaultResource) -> Result<Self, Invalid> {
        let conditions = default.matches.iter().map(|(attribute, value)| Condition {
            attribute: attribute.clone(),
            patterns: vec![Pattern::equal(value.clone())],
        });
        let matches = (!default.matches.is_empty()).then(|| Selector(vec![conditions.collect()]));
        Ok(Self { matches, ..Self::new(default.name.parse()?) })
    }
}

/// Returns the index of the first entry that covers `resource`. Another plugin's resource has no
/// entry, so an ID that is held there and equals one of this backend's by chance is not mistaken
/// for it.
pub(crate) fn covering_entry(entries: &[Entry], resource: &ResourceKey) -> Option<usize> {
    entries.iter().position(|entry| entry.covers(resource))
}

/// Returns whether an entry names the resource without placeholders, in which case the resource is
/// certainly this backend's.
pub(crate) fn has_literal_entry(entries: &[Entry], name: &ResourceKey) -> bool {
    entries.iter().any(|entry| entry.name.attributes().is_empty() && entry.covers(name))
}

/// Returns the state of the entry that covers the resource. A resource with no entry counts as
/// ceded.
pub(crate) fn entry_state(entries: &[Entry], name: &ResourceKey) -> EntryState {
    covering_entry(entries, name).map_or(EntryState::Ceded, |index| entries[index].state)
}

/// Returns the effect of the taints on the resource's unhealthy devices.
pub(crate) fn taint_effect(entries: &[Entry], name: &ResourceKey) -> TaintEffect {
    let mut covering = entries.iter().filter(|entry| entry.covers(name));
    covering.find_map(|entry| entry.taint).unwrap_or_default()
}
