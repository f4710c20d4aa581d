//! The network interfaces of a PCI function.

use crate::{Dir, PciDevice, Result};

/// A network interface.
#[derive(Debug, Clone)]
pub struct Interface(Dir);

/// The state of an interface's link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// It has a carrier.
    Up,
    /// It is switched on and has no carrier: the cable is out, say.
    NoCarrier,
    /// It is switched off.
    Off,
}

impl PciDevice {
    /// Its interfaces in the network namespace that this sysfs was mounted in.
    pub fn interfaces(&self) -> Result<Vec<Interface>> {
        let net = self.dir.join("net");
        Ok(net.entries("")?.iter().map(|name| Interface(net.join(name))).collect())
    }
}

impl Interface {
    /// Its name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The state of its link. `None` if the interface has just been renamed or removed.
    pub fn link(&self) -> Result<Option<Link>> {
        Ok(match self.0.number::<u8>("carrier")? {
            Some(0) => Some(Link::NoCarrier),
            Some(_) => Some(Link::Up),
            // The read fails with EINVAL while the interface is off.
            None => self.0.path().exists().then_some(Link::Off),
        })
    }
}
