//! What the config can match a node by.

use devplug_sdk::{Device, Field, Kind, Value};

use crate::database::Record;
use crate::hardware::{Found, Hardware};

pub(crate) fn fields() -> Vec<Field> {
    vec![
        Field::new(
            "subsystem",
            Kind::String,
            "Such as `tty`, `video4linux`, `usb`, `drm` or `misc`.",
        ),
        Field::new("devtype", Kind::String, "Such as `usb_device` or `partition`."),
        Field::new("devnode", Kind::Path, "The node's path on the host."),
        Field::new("driver", Kind::String, "The nearest driver above the node."),
        Field::new("bus", Kind::String, "`usb`, `pci`, `platform`, `amba` or `pnp`."),
        Field::new("vendor", Kind::HexId, "The USB or PCI vendor ID."),
        Field::new("product", Kind::HexId, "The USB product ID or PCI device ID."),
        Field::new("serial", Kind::String, "The USB serial number."),
        Field::new(
            "port",
            Kind::String,
            "The USB port as the kernel names it, such as `1-2.3`. The bus number can \
             change with a reboot.",
        ),
        Field::new("interface", Kind::Integer, "The USB interface's number."),
        Field::new("pci_address", Kind::PciAddress, "Of a PCI device."),
        Field::new("numa_node", Kind::Integer, "Of a PCI device."),
        Field::new("wwid", Kind::String, "The world-wide ID of a disk or SCSI device."),
        Field::list(
            "symlink",
            Kind::Path,
            "The node's links in udev's database, such as `/dev/serial/by-id/…`.",
        ),
        Field::list("tag", Kind::String, "Its tags in udev's database."),
        Field::new(
            "property.*",
            Kind::String,
            "A property from udev's database: `property.ID_MODEL = \"FT232R*\"`.",
        ),
    ]
}

/// Adds one node's attributes. Where the nodes of a group differ, the device has all their values.
pub(crate) fn add(device: &mut Device, found: &Found, record: Option<Record>) {
    if record.is_none() {
        device.unknown = ["symlink", "tag", "property.*"].map(str::to_owned).into();
    }
    let record = record.unwrap_or_default();
    let mut node = Device::new(device.id.clone());
    node.set("subsystem", found.node.subsystem.as_str());
    node.set_known("devtype", found.node.devtype.as_deref());
    node.set("devnode", format!("/dev/{}", found.node.devname));
    node.set_known("driver", found.driver.as_deref());
    node.set_known("interface", found.interface);
    node.set_known("wwid", found.wwid.as_deref());
    match &found.hardware {
        Some(Hardware::Usb { usb, serial, .. }) => {
            node.set("bus", "usb");
            node.set("vendor", Value::HexId(usb.vendor));
            node.set("product", Value::HexId(usb.product));
            node.set_known("serial", serial.as_deref());
            node.set("port", usb.port.as_str());
        }
        Some(Hardware::Pci { address, vendor, product, locality }) => {
            node.set("bus", "pci");
            node.set("vendor", Value::HexId(*vendor));
            node.set("product", Value::HexId(*product));
            node.set("pci_address", *address);
            node.set_known("numa_node", locality.numa_node);
            device.locality = locality.clone();
        }
        Some(Hardware::Fixed { bus, .. }) => node.set("bus", bus.as_str()),
        None => {}
    }
    for (name, items) in [("symlink", &record.symlinks), ("tag", &record.tags)] {
        let items: Vec<Value> = items.iter().map(|item| item.as_str().into()).collect();
        node.set_known(name, (!items.is_empty()).then_some(Value::List(items)));
    }
    for (name, value) in &record.properties {
        node.set(&format!("property.{name}"), value.as_str());
    }

    for (name, value) in node.attributes {
        let known = device.attributes.entry(name).or_insert_with(|| value.clone());
        let new: Vec<Value> =
            value.items().iter().filter(|v| !known.items().contains(v)).cloned().collect();
        if !new.is_empty() {
            *known = Value::List([known.items(), &new].concat());
        }
    }
}
