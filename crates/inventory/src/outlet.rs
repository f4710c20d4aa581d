//! The two ways in which a resource reaches pods.

use std::fmt;
use std::sync::Arc;

use devplug_sdk::ResourceName;

/// A front end.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    /// The kubelet grants the devices.
    #[default]
    Plugin,
    /// The scheduler allocates them to claims, from this driver.
    Dra(Arc<str>),
}

/// A resource on one front end. The allocators do not see each other, so a device that changes its
/// front end or its driver moves as it would to another name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outlet {
    /// The resource.
    pub name: ResourceName,
    /// The front end.
    pub via: Via,
}

impl Via {
    /// As the config spells it.
    pub fn name(&self) -> &'static str {
        if *self == Self::Plugin { "device-plugin" } else { "dra" }
    }

    /// The DRA driver.
    pub fn driver(&self) -> Option<&str> {
        if let Self::Dra(driver) = self { Some(driver) } else { None }
    }
}

impl From<ResourceName> for Outlet {
    fn from(name: ResourceName) -> Self {
        Self { name, via: Via::Plugin }
    }
}

impl fmt::Display for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)?;
        self.via.driver().map_or(Ok(()), |driver| write!(f, " (DRA driver {driver})"))
    }
}
