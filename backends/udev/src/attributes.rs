//! This module defines the attributes by which the config can match a device file.

use devplug_sdk::{Device, Field, Kind, Value};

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
        Field::new("devnode", Kind::Path, "The device file's path on the host."),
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
        Field::new("wwid", Kind::String, "The world-wide ID of a disk or SCSI device."),
        Field::list(
            "symlink",
            Kind::Path,
            "The device file's links in udev's database, such as `/dev/serial/by-id/…`.",
        ),
        Field::list("tag", Kind::String, "Its tags in udev's database."),
        Field::new(
            "property.*",
            Kind::String,
            "A property from udev's database: `property.ID_MODEL = \"FT232R*\"`.",
        ),
    ]
}

/// Adds one device file's attributes. Where the device files of a group differ, the device has all
/// their values.
pub(crate) fn add(device: &mut Device, info: &DeviceFileInfo, record: Option<Record>) {
    if record.is_none() {
        device.unknown = ["symlink", "tag", "property.*"].map(str::to_owned).into();
    }
    let record = record.unwrap_or_default();
    let mut own = Device::new(device.id.clone());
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
        Some(Hardware::Pci { address, vendor, product, locality }) => {
            own.set("bus", "pci");
            own.set("vendor", Value::HexId(*vendor));
            own.set("product", Value::HexId(*product));
            own.set("pci_address", *address);
            own.set_known("numa_node", locality.numa_node);
            device.locality = locality.clone();
        }
        Some(Hardware::Onboard { bus, .. }) => own.set("bus", bus.as_str()),
        None => {}
    }
    for (name, items) in [("symlink", &record.symlinks), ("tag", &record.tags)] {
        let items: Vec<Value> = items.iter().map(|item| item.as_str().into()).collect();
        own.set_known(name, (!items.is_empty()).then_some(Value::List(items)));
    }
    for (name, value) in &record.properties {
        own.set(&format!("property.{name}"), value.as_str());
    }

    for (name, value) in own.attributes {
        let known = device.attributes.entry(name).or_insert_with(|| value.clone());
        let new: Vec<Value> =
            value.items().iter().filter(|v| !known.items().contains(v)).cloned().collect();
        if !new.is_empty() {
            *known = Value::List([known.items(), &new].concat());
        }
    }
}
