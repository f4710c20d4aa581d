//! This module builds made-up `/sys` and `/dev` trees with the layout of Linux 6.12.
//!
//! A device is added to sysfs's indexes last and removed from them first, so the tree can change
//! under a running daemon. Device files are plain files, since creating real ones needs root.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::put;

/// The address of the one USB controller.
const XHCI: &str = "0000:00:14.0";

/// The `/sys` and `/dev` of a made-up machine.
#[derive(Debug)]
pub struct SysfsTree {
    pub(crate) sys: PathBuf,
    dev: PathBuf,
}

/// An FTDI serial adapter.
#[derive(Debug, Clone, Copy)]
pub struct Usb<'a> {
    /// The bus number, which the kernel picks at each boot.
    pub bus: u32,
    /// The port of the root hub.
    pub port: u32,
    /// The adapter's serial number.
    pub serial: Option<&'a str>,
    /// The `N` of the adapter's `/dev/ttyUSBN`.
    pub tty: u32,
}

impl SysfsTree {
    /// Creates an empty machine in `root/sys` and `root/dev`.
    pub fn new(root: &Path) -> Self {
        let tree = Self { sys: root.join("sys"), dev: root.join("dev") };
        [&tree.sys.join("devices"), &tree.dev]
            .iter()
            .for_each(|dir| fs::create_dir_all(dir).unwrap());
        tree
    }

    /// Adds a PCI function under a PCIe root that has its bus's number. Returns its directory.
    pub fn pci(
        &self,
        address: &str,
        (vendor, device): (u32, u32),
        class: u32,
        numa_node: i32,
    ) -> PathBuf {
        self.pci_below(
            &format!("pci{}", &address[..7]),
            address,
            (vendor, device),
            class,
            numa_node,
        )
    }

    /// Adds a PCI function below a root and its bridges, such as `pci0000:40/0000:40:01.0`. Returns
    /// its directory.
    pub fn pci_below(
        &self,
        bridges: &str,
        address: &str,
        (vendor, device): (u32, u32),
        class: u32,
        numa_node: i32,
    ) -> PathBuf {
        let place = format!("devices/{bridges}/{address}");
        let dir = self.device(&self.sys.join(&place), "bus/pci", None);
        put(&dir.join("vendor"), format!("{vendor:#06x}\n"));
        put(&dir.join("device"), format!("{device:#06x}\n"));
        put(&dir.join("class"), format!("{class:#08x}\n"));
        put(&dir.join("numa_node"), format!("{numa_node}\n"));
        link(&self.pci_dir(address), Path::new("../../..").join(place));
        dir
    }

    /// Returns the directory of a PCI function.
    pub fn pci_dir(&self, address: &str) -> PathBuf {
        self.sys.join("bus/pci/devices").join(address)
    }

    /// Binds a PCI function to a driver, or to none.
    pub fn bind(&self, address: &str, driver: Option<&str>) {
        let path = self.pci_dir(address).join("driver");
        let _ = fs::read_link(&path).and_then(|last| fs::remove_file(last.join(address)));
        match driver.map(|driver| self.sys.join("bus/pci/drivers").join(driver)) {
            Some(driver) => {
                link(&path, &driver);
                link(&driver.join(address), self.pci_dir(address));
            }
            None => drop(fs::remove_file(path)),
        }
    }

    /// Adds a device with a device file below `parent`, or a virtual device if there is no parent.
    /// The subsystem `block` makes a block device. Returns the device's directory.
    pub fn node(
        &self,
        parent: Option<&Path>,
        subsystem: &str,
        devname: &str,
        number: &str,
    ) -> PathBuf {
        let parent = parent.map_or_else(|| self.sys.join("devices/virtual"), Path::to_owned);
        let dir = parent.join(subsystem).join(devname.rsplit('/').next().unwrap());
        self.device(&dir, &format!("class/{subsystem}"), None);
        self.list(&dir, if subsystem == "block" { "block" } else { "char" }, devname, number);
        dir
    }

    /// Adds a card that can be reset, on a UIO driver, with the device file `uio<number>`.
    pub fn uio(&self, address: &str, number: u32) {
        let (card, name) =
            (self.pci(address, (0x1234, 0x11e8), 0x12_0000, 1), format!("uio{number}"));
        let dir = card.join("uio").join(&name);
        put(&card.join("reset"), "");
        put(&dir.join("name"), "uio_pci_generic\n");
        link(&dir.join("device"), format!("../../../{address}"));
        put(&self.dev.join(&name), "");
        let place = dir.strip_prefix(&self.sys).unwrap();
        link(&self.sys.join("class/uio").join(name), Path::new("../..").join(place));
    }

    /// Plugs in a device with these IDs, which has only its raw device file. That file's number is
    /// two more than `tty`. Returns the device's directory.
    pub fn plug_product(
        &self,
        Usb { bus, port, serial, tty }: Usb,
        (vendor, product): (u32, u32),
    ) -> PathBuf {
        let hub = self.root_hub(bus);
        if !hub.join("idProduct").exists() {
            put(&hub.join("idProduct"), "0002\n");
        }
        let dir = self.device(&hub.join(format!("{bus}-{port}")), "bus/usb", Some("usb"));
        put(&dir.join("idVendor"), format!("{vendor:04x}\n"));
        put(&dir.join("idProduct"), format!("{product:04x}\n"));
        serial.inspect(|serial| put(&dir.join("serial"), format!("{serial}\n")));
        put(&dir.join("devpath"), format!("{port}\n"));
        link(&dir.join("port"), format!("../{bus}-0:1.0/usb{bus}-port{port}"));
        self.list(
            &dir,
            "char",
            &format!("bus/usb/{bus:03}/{:03}", tty + 2),
            &format!("189:{}", tty + 1),
        );
        dir
    }

    /// Makes `bus` a USB 3 bus, whose `port` is in the same socket as the USB 2 port `peer`.
    pub fn usb3_port(&self, bus: u32, port: u32, peer: &str) {
        let hub = self.root_hub(bus);
        put(&hub.join("idProduct"), "0003\n");
        link(
            &hub.join(format!("{bus}-0:1.0/usb{bus}-port{port}/peer")),
            format!("../../../{peer}"),
        );
    }

    fn root_hub(&self, bus: u32) -> PathBuf {
        self.pci(XHCI, (0x8086, 0xa36d), 0x0c_0330, 0).join(format!("usb{bus}"))
    }

    /// Plugs in an adapter. Returns its directory.
    pub fn plug(&self, usb: Usb) -> PathBuf {
        let (Usb { bus, port, tty, .. }, dir) = (usb, self.plug_product(usb, (0x0403, 0x6001)));
        let interface =
            self.device(&dir.join(format!("{bus}-{port}:1.0")), "bus/usb", Some("ftdi_sio"));
        put(&interface.join("bInterfaceNumber"), "00\n");
        let name = format!("ttyUSB{tty}");
        let serial_port = self.device(&interface.join(&name), "bus/usb-serial", Some("ftdi_sio"));
        self.node(Some(&serial_port), "tty", &name, &format!("188:{tty}"));
        dir
    }

    /// Removes the device at `dir`, and the device files of that device and of those below it.
    pub fn unplug(&self, dir: &Path) {
        let indexes = ["dev/char", "dev/block"].map(|index| fs::read_dir(self.sys.join(index)));
        for entry in indexes.into_iter().flatten().flatten().flatten() {
            if fs::read_link(entry.path()).unwrap().starts_with(dir) {
                let uevent = fs::read_to_string(entry.path().join("uevent")).unwrap();
                fs::remove_file(entry.path()).unwrap();
                fs::remove_file(self.dev.join(uevent.split("DEVNAME=").last().unwrap().trim()))
                    .unwrap();
            }
        }
        // The directory goes in one step, because the kernel never shows a device with half its
        // attributes. It is kept, because the kernel never gives the next device the same inode.
        let away = tempfile::tempdir_in(&self.sys).unwrap().keep();
        fs::rename(dir, away.join("gone")).unwrap();
    }

    pub(crate) fn device(&self, dir: &Path, subsystem: &str, driver: Option<&str>) -> PathBuf {
        link(&dir.join("subsystem"), self.sys.join(subsystem));
        driver.inspect(|driver| {
            link(&dir.join("driver"), self.sys.join(subsystem).join("drivers").join(driver))
        });
        dir.to_owned()
    }

    fn list(&self, dir: &Path, index: &str, devname: &str, number: &str) {
        let (major, minor) = number.split_once(':').unwrap();
        put(&dir.join("uevent"), format!("MAJOR={major}\nMINOR={minor}\nDEVNAME={devname}\n"));
        put(&self.dev.join(devname), "");
        link(&self.sys.join("dev").join(index).join(number), dir);
    }
}

pub(crate) fn link(path: &Path, target: impl AsRef<Path>) {
    let parent = path.parent().unwrap();
    fs::create_dir_all(parent).unwrap();
    let new = tempfile::Builder::new().make_in(parent, |temporary| symlink(&target, temporary));
    new.unwrap().persist(path).unwrap();
}
