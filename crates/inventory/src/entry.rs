//! One `[[resource]]` of the config.

use std::sync::Arc;

use devplug_sdk::{DefaultResource, Edits, Invalid, Options};

use crate::{Condition, NameTemplate, Outlet, Pattern, Placement, Selector, Via};

/// Whether an entry is in the config still.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It is.
    Live,
    /// It was. It takes nothing, and serves its held devices until their pods let go.
    Retired,
    /// It was, and another backend serves its name now. Its held devices are only kept back.
    Ceded,
}

/// How a reply names CDI devices. Either way turns CDI on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cdi {
    /// In its field for them.
    pub field: bool,
    /// In an annotation with this prefix.
    pub annotation: Option<Arc<str>>,
}

impl Cdi {
    /// Whether devices reach the container through CDI.
    pub fn is_on(&self) -> bool {
        self.field || self.annotation.is_some()
    }
}

/// Takes devices of one backend for a resource.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The resource's name.
    pub name: NameTemplate,
    /// Its front end.
    pub via: Via,
    /// What it takes. `None` takes all that is left.
    pub matches: Option<Selector>,
    /// What it leaves to later entries all the same.
    pub exclude: Option<Selector>,
    /// How many containers can share each device.
    pub replicas: u32,
    /// The backend's own settings.
    pub options: Options,
    /// Nodes, mounts and variables that the config adds.
    pub fixed: Edits,
    /// A variable that lists the granted devices.
    pub devices_env: Option<String>,
    /// Whether and how devices reach the container through CDI.
    pub cdi: Cdi,
    /// Whether the kubelet is told the devices' NUMA nodes.
    pub topology: bool,
    /// How a container's devices are chosen. It holds for the whole resource.
    pub placement: Option<Placement>,
    /// The most slots that one container may ask for. It holds for the whole resource.
    pub max_request: Option<usize>,
    /// The backend's checks whose findings do not count.
    pub ignore: Vec<String>,
    /// Live entries come before the others.
    pub standing: Standing,
}

impl Entry {
    /// The most replicas of one device. Their numbers must fit in the kubelet's 63 characters.
    pub const MAX_REPLICAS: u32 = 10_000;

    /// An entry that takes everything.
    pub fn new(name: NameTemplate) -> Self {
        Self {
            name,
            via: Via::Plugin,
            matches: None,
            exclude: None,
            replicas: 1,
            options: Options::new(),
            fixed: Edits::default(),
            devices_env: None,
            cdi: Cdi::default(),
            topology: true,
            placement: None,
            max_request: None,
            ignore: Vec::new(),
            standing: Standing::Live,
        }
    }

    /// Whether some device could be offered there through it.
    pub fn covers(&self, outlet: &Outlet) -> bool {
        self.via == outlet.via && self.name.covers(&outlet.name)
    }

    /// Whether the two have one name and one front end.
    pub fn is_like(&self, other: &Self) -> bool {
        self.via == other.via && self.name == other.name
    }

    /// Its only outlet, if its name holds no attribute.
    pub(crate) fn plain(&self) -> Option<Outlet> {
        Some(Outlet { name: self.name.plain()?, via: self.via.clone() })
    }

    /// Whether it plainly takes all that `later` would.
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
