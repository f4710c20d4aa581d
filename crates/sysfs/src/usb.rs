//! This module reads USB devices.

use crate::dir::{Dir, Result};

/// The IDs of a USB device, and the port that it is plugged into.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UsbDevice {
    /// The vendor ID.
    pub vendor: u32,
    /// The product ID.
    pub product: u32,
    /// The kernel's name for the port, such as `1-2.3`. Its bus number can change with a reboot.
    pub port: String,
    /// The port as named by controller, root hub and hops, such as `0000:00:14.0-usb2-2.3`. This
    /// name survives a reboot.
    pub stable_port: String,
    /// The stable name of the physical socket. A USB 3 socket is two ports, and has the name of its
    /// USB 2 port.
    pub connector: String,
}

impl UsbDevice {
    /// Reads the serial number of the device at `dir`. Cheap devices have none, or all have the
    /// same one. The read blocks while the kernel has the device locked.
    pub fn serial(dir: &Dir) -> Result<Option<String>> {
        dir.optional("serial")
    }

    /// Reads the device at `dir`, whose path must have no symbolic links. Returns `None` for a USB
    /// interface.
    pub fn read(dir: &Dir) -> Result<Option<Self>> {
        let Some(hops) = dir.optional("devpath")? else { return Ok(None) };
        let is_root_hub = |dir: &Dir| {
            dir.name().strip_prefix("usb").is_some_and(|bus| bus.parse::<u32>().is_ok())
        };
        let mut above = dir.path().ancestors().map(|path| Dir::new(path.into()));
        let (Some(root_hub), Some(controller)) = (above.find(is_root_hub), above.next()) else {
            return Err(dir.invalid("", "no root hub is above it"));
        };
        // A name such as `xhci-hcd.0.auto` depends on the order of probing, whereas its parent's
        // name is an address.
        let parent = above.next().filter(|parent| parent.name() != "platform");
        let controller =
            parent.filter(|_| controller.name().ends_with(".auto")).unwrap_or(controller);
        // A controller numbers the ports of its USB 2 and USB 3 root hubs separately. Their product
        // IDs are 2 and 3.
        let generation = root_hub.hex("idProduct")?;
        let name =
            |generation: u32, hops: &str| format!("{}-usb{generation}-{hops}", controller.name());
        let peer = if generation == 3 { dir.link_name("port/peer")? } else { None };
        let peer_hops = peer.as_deref().and_then(hops_of_port);
        Ok(Some(Self {
            vendor: dir.hex("idVendor")?,
            product: dir.hex("idProduct")?,
            port: dir.name().to_owned(),
            stable_port: name(generation, &hops),
            connector: peer_hops.map_or_else(|| name(generation, &hops), |hops| name(2, &hops)),
        }))
    }
}

/// Returns the hops to a hub's port, whose name is like `usb1-port2` or `1-2.4-port3`.
fn hops_of_port(name: &str) -> Option<String> {
    let (hub, number) = name.rsplit_once("-port")?;
    Some(hub.split_once('-').map_or(number.to_owned(), |(_, hops)| format!("{hops}.{number}")))
}
