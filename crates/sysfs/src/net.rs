//! Network interfaces, in the network namespace that this sysfs was mounted in.

use nix::libc::IFF_UP;

use crate::dir::{BlockingFile, Dir, Result};
use crate::root::Sysfs;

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

impl Sysfs {
    /// The interface of this name. Its reads find nothing if there is none.
    pub fn interface(&self, name: &str) -> Interface {
        Interface(self.root.join("class/net").join(name))
    }

    /// Every interface.
    pub fn interfaces(&self) -> Result<Vec<Interface>> {
        Ok(self.root.entries("class/net")?.iter().map(|name| self.interface(name)).collect())
    }
}

impl Dir {
    /// This device's interfaces, by name. `None` if it has none anywhere, and an empty list if they
    /// are in another namespace.
    pub fn interfaces(&self) -> Result<Option<Vec<Interface>>> {
        let net = self.join("net");
        let mut names = net.entries("")?;
        names.sort();
        let all: Vec<Interface> = names.iter().map(|name| Interface(net.join(name))).collect();
        Ok((!all.is_empty() || self.has("net")).then_some(all))
    }

    /// The same for a device that carries a virtio device.
    pub fn virtio_interfaces(&self) -> Result<Option<Vec<Interface>>> {
        let child = self.entries("")?.into_iter().find(|name| name.starts_with("virtio"));
        child.map_or(Ok(None), |child| self.join(&child).interfaces())
    }
}

impl Interface {
    /// Its name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Tells it from a later interface of the same name.
    pub fn index(&self) -> Result<Option<u32>> {
        self.0.number("ifindex")
    }

    /// Whether a device is behind it.
    pub fn is_hardware(&self) -> bool {
        self.0.has("device")
    }

    /// The state of its link. `None` if the interface has just been renamed or removed. It leaves
    /// `carrier` alone, which waits for the kernel's network lock.
    pub fn link(&self) -> Result<Option<Link>> {
        let Some(state) = self.0.optional("operstate")? else { return Ok(None) };
        if !state.ends_with("down") && state != "notpresent" {
            return Ok(Some(Link::Up));
        }
        let flags = self.0.optional_hex("flags")?;
        Ok(flags.map(
            |flags| if flags.cast_signed() & IFF_UP == 0 { Link::Off } else { Link::NoCarrier },
        ))
    }

    /// Its `ARPHRD_*` type, such as 1 for Ethernet.
    pub fn hardware_type(&self) -> Result<Option<u16>> {
        self.0.number("type")
    }

    /// The names of the interfaces that it runs over, such as a bond's members.
    pub fn lower(&self) -> Result<Vec<String>> {
        let names = self.0.entries("")?;
        Ok(names.iter().filter_map(|name| name.strip_prefix("lower_")).map(Into::into).collect())
    }

    /// Its speed in Mb/s, which is negative or unset with no link.
    pub fn speed(&self) -> Option<BlockingFile> {
        self.0.blocking_file("speed")
    }

    /// The name of its switch port, such as `p0` for an uplink or `pf0vf3` for a representor.
    pub fn port_name(&self) -> Option<BlockingFile> {
        self.0.blocking_file("phys_port_name")
    }
}
