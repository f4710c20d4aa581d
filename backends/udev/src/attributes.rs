//! This module defines the attributes by which the config can match a device file.

use devplug_sdk::{Device, Field, Health, Kind, Locality, Value};

use crate::database::Record;
use crate::hardware::{DeviceFileInfo, Hardware};

pub(crate) fn fields() -> Vec<Field> {
    vec![
        Field::new(
            "subsystem",
            Kind::String,
            "The kernel subsystem, such as `tty`, `video4linux`, `usb`, `drm` or `misc`.",
        ),
        Field::new(
            "devtype",
            Kind::String,
            "The type within the subsystem, such as `usb_device` or `partition`.",
        ),
        Field::new(
            "devnode",
            Kind::Path,
            "The device file's path on the host. To offer a directory as one device, define a \
             bundle.",
        ),
        Field::new("bundle", Kind::String, "The name of the bundle that the device is made from."),
        Field::new("driver", Kind::String, "The nearest driver above the device file in sysfs."),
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
        Field::new("pci_address", Kind::PciAddress, "The address of a PCI device."),
        Field::new("numa_node", Kind::Integer, "The NUMA node of a PCI device."),
        Field::new(
            "has_vfs",
            Kind::Boolean,
            "It is `true` for a PCI device that has VFs, and otherwise unset.",
        ),
        Field::new("wwid", Kind::String, "The world-wide ID of a disk or SCSI device."),
        Field::list(
            "symlink",
            Kind::Path,
            "The symbolic links to the device file, such as `/dev/serial/by-id/…`.",
        ),
        Field::list("tag", Kind::String, "Its tags in udev's database."),
        Field::new(
            "property.*",
            Kind::String,
            "A property from udev's database: `property.ID_MODEL = \"FT232R*\"`.",
        ),
    ]
}

/// Sets the attributes that come from sysfs.
pub(crate) fn set_from_sysfs(own: &mut Device, info: &DeviceFileInfo) {
    own.set("subsystem", info.file.subsystem.as_str());
    own.set_known("devtype", info.file.devtype.as_deref());
    own.set("devnode", format!("/dev/{}", info.file.devname));
    own.set_known("driver", info.driver.as_deref());
    own.set_known("interface", info.interface);
    own.set_known("wwid", info.wwid.as_deref());
    match &info.hardware {
        Some(Hardware::Usb { usb, serial, .. }) => {
            own.set("bus", "usb");
            own.set("vendor", Value::HexId(usb.vendor));
            own.set("product", Value::HexId(usb.product));
            own.set_known("serial", serial.as_deref());
            own.set("port", usb.port.as_str());
        }
        Some(Hardware::Pci { address, vendor, product, locality, has_vfs }) => {
            own.set("bus", "pci");
            own.set("vendor", Value::HexId(*vendor));
            own.set("product", Value::HexId(*product));
            own.set("pci_address", *address);
            own.set_known("has_vfs", has_vfs.then_some(true));
            own.set_known("numa_node", locality.numa_node);
            own.locality = locality.clone();
        }
        Some(Hardware::Onboard { bus, .. }) => own.set("bus", bus.as_str()),
        None => {}
    }
}

/// Sets the attributes that come from udev's `record`, and adds the `links` that are in `/dev`.
pub(crate) fn set_from_udev(own: &mut Device, record: Option<Record>, links: &[String]) {
    if record.is_none() {
        own.unknown.extend(["symlink", "tag", "property.*"].map(str::to_owned));
    }
    let mut record = record.unwrap_or_default();
    let more = Vec::from_iter(links.iter().filter(|link| !record.symlinks.contains(link)).cloned());
    record.symlinks.extend(more);
    for (name, items) in [("symlink", &record.symlinks), ("tag", &record.tags)] {
        let items: Vec<Value> = items.iter().map(|item| item.as_str().into()).collect();
        own.set_known(name, (!items.is_empty()).then_some(Value::List(items)));
    }
    for (name, value) in &record.properties {
        own.set(&format!("property.{name}"), value.as_str());
    }
}

/// Adds what is known about one device file to a device of several. Where its files differ, the
/// device has all their values.
pub(crate) fn merge(device: &mut Device, file: &Device) {
    for (name, value) in &file.attributes {
        let known = device.attributes.entry(name.clone()).or_insert_with(|| value.clone());
        let new: Vec<Value> =
            value.items().iter().filter(|v| !known.items().contains(v)).cloned().collect();
        if !new.is_empty() {
            *known = Value::List([known.items(), &new].concat());
        }
    }
    device.unknown.extend_from_slice(&file.unknown);
    device.unknown.sort();
    device.unknown.dedup();
    if file.locality != Locality::default() {
        device.locality = file.locality.clone();
    }
    if file.health != Health::Healthy {
        device.health = file.health.clone();
    }
}
