//! This module reads the network interfaces of the network namespace that this sysfs was mounted
//! in.

use nix::libc::IFF_UP;

use crate::dir::{BlockingFile, Dir, Result};
use crate::root::Sysfs;

/// A network interface.
#[derive(Debug, Clone)]
pub struct Interface(Dir);

/// The state of an interface's link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// The interface has a carrier.
    Up,
    /// The interface is administratively up but has no carrier, for example because the cable is
    /// out.
    NoCarrier,
    /// The interface is administratively down.
    Off,
}

impl Sysfs {
    /// Returns the interface with this name. Its reads find nothing if it does not exist.
    pub fn interface(&self, name: &str) -> Interface {
        Interface(self.root.join("class/net").join(name))
    }

    /// Returns every interface.
    pub fn interfaces(&self) -> Result<Vec<Interface>> {
        Ok(self.root.entries("class/net")?.iter().map(|name| self.interface(name)).collect())
    }
}

impl Dir {
    /// Returns this device's interfaces, sorted by name. The result is `None` if the device has
    /// none anywhere, and an empty list if they are in another namespace.
    pub fn interfaces(&self) -> Result<Option<Vec<Interface>>> {
        let net = self.join("net");
        let mut names = net.entries("")?;
        names.sort();
        let all: Vec<Interface> = names.iter().map(|name| Interface(net.join(name))).collect();
        Ok((!all.is_empty() || self.has("net")).then_some(all))
    }

    /// Returns the [interfaces](Self::interfaces) of this device's virtio child.
    pub fn virtio_interfaces(&self) -> Result<Option<Vec<Interface>>> {
        let child = self.entries("")?.into_iter().find(|name| name.starts_with("virtio"));
        child.map_or(Ok(None), |child| self.join(&child).interfaces())
    }
}

impl Interface {
    /// Returns the name of the interface.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Returns the index, which distinguishes the interface from a later one of the same name.
    pub fn index(&self) -> Result<Option<u32>> {
        self.0.number("ifindex")
    }

    /// Returns whether a hardware device is behind the interface.
    pub fn is_hardware(&self) -> bool {
        self.0.has("device")
    }

    /// Returns the interface's directory with no symbolic links in its path, if it exists. The path
    /// leads through the interface's device.
    pub fn device_path(&self) -> Option<Dir> {
        self.0.resolved().ok()
    }

    /// Returns the state of the link, or `None` if the interface has just been renamed or removed.
    /// This does not read `carrier`, which waits for the kernel's network lock.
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

    /// Returns the interface's `ARPHRD_*` type, such as 1 for Ethernet.
    pub fn hardware_type(&self) -> Result<Option<u16>> {
        self.0.number("type")
    }

    /// Returns the names of the interfaces that this one runs over, such as a bond's members.
    pub fn lower(&self) -> Result<Vec<String>> {
        let names = self.0.entries("")?;
        Ok(names.iter().filter_map(|name| name.strip_prefix("lower_")).map(Into::into).collect())
    }

    /// Returns the name of an interface that runs over this one, such as a VLAN. An interface in
    /// another namespace does not show.
    pub fn upper(&self) -> Result<Option<String>> {
        Ok(self.0.entries("")?.iter().find_map(|name| name.strip_prefix("upper_")).map(Into::into))
    }

    /// Returns the interface that this one is a member of, such as a bond or a bridge.
    pub fn master(&self) -> Result<Option<String>> {
        self.0.link_name("master")
    }

    /// Returns whether the interface is a bond.
    pub fn is_bond(&self) -> bool {
        self.0.has("bonding")
    }

    /// Returns the number of the interface's port on its PCI function. It counts from 1, as the
    /// ports of an RDMA device do.
    pub fn port_number(&self) -> Result<u32> {
        Ok(u32::from(self.0.number::<u16>("dev_port")?.unwrap_or(0)) + 1)
    }

    /// Returns the attribute with an ID that all interfaces on one physical port share.
    pub fn port_id(&self) -> Option<BlockingFile> {
        self.0.blocking_file("phys_port_id")
    }

    /// Returns the attribute with the speed in Mb/s, which is negative or unset while the link is
    /// down.
    pub fn speed(&self) -> Option<BlockingFile> {
        self.0.blocking_file("speed")
    }

    /// Returns the attribute with the name of the switch port, such as `p0` for an uplink or
    /// `pf0vf3` for a representor.
    pub fn port_name(&self) -> Option<BlockingFile> {
        self.0.blocking_file("phys_port_name")
    }
}
