//! This module identifies a resource by its name and the front end that serves it.

use std::fmt;
use std::sync::Arc;

use devplug_sdk::ResourceName;

/// The front end through which a resource reaches pods. The config key `via` selects it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Via {
    /// The kubelet allocates the devices through the device-plugin API.
    #[default]
    Plugin,
    /// The scheduler allocates the devices to ResourceClaims, from the DRA driver of this name.
    Dra(Arc<str>),
}

/// The identity of a resource is its name together with its front end. The kubelet and the
/// scheduler do not see each other's allocations, so a change of front end or DRA driver is treated
/// like a change of name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceKey {
    /// The name of the resource.
    pub name: ResourceName,
    /// The front end that serves the resource.
    pub via: Via,
}

impl Via {
    /// Returns the front end's name as the config spells it.
    pub fn name(&self) -> &'static str {
        if *self == Self::Plugin { "device-plugin" } else { "dra" }
    }

    /// Returns the name of the DRA driver, if the front end is DRA.
    pub fn driver(&self) -> Option<&str> {
        if let Self::Dra(driver) = self { Some(driver) } else { None }
    }
}

impl From<ResourceName> for ResourceKey {
    fn from(name: ResourceName) -> Self {
        Self { name, via: Via::Plugin }
    }
}

impl fmt::Display for ResourceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)?;
        self.via.driver().map_or(Ok(()), |driver| write!(f, " (DRA driver {driver})"))
    }
}
