//! This module measures VFs on the real sysfs of the lab's guest. `tests/lab/guest-bench` gives the
//! guest its cards.

use std::fs;
use std::path::{Path, PathBuf};

use crate::fake_node::Hardware;
use crate::plugin::Plugin;
use crate::results::Results;
use crate::{changes, starts};

/// The VFs are bound to this driver.
const DRIVER: &str = "/sys/bus/pci/drivers/vfio-pci";

pub fn real_vfs(results: &mut Results) {
    // Only the guest has this port, so finding it proves that it is safe to unbind devices.
    let is_monitor =
        |port: PathBuf| fs::read(port.join("name")).is_ok_and(|name| name == b"devplugd.qmp\n");
    if !entries("/sys/class/virtio-ports").into_iter().any(is_monitor) {
        return;
    }
    let vfs = Vec::from_iter(entries(DRIVER).into_iter().filter(|dir| dir.join("physfn").exists()));
    let count = u32::try_from(vfs.len()).unwrap();
    let hardware = Hardware { has_real_sysfs: true, ..Hardware::nics(1, count) };
    starts::beside_bare_reads(results, &format!("{count} real VFs"), hardware);
    let names = ["CPU", "time to list"]
        .map(|what| format!("One VF changes among {count} real VFs: {what}"));
    results.add(names, Plugin::is_ours, |plugin| {
        changes::measure(plugin, hardware, |_, number, is_bound| {
            let address = vfs[vfs.len() - 1 - number].file_name().unwrap().to_str().unwrap();
            fs::write(Path::new(DRIVER).join(if is_bound { "bind" } else { "unbind" }), address)
                .unwrap();
        })
    });
}

fn entries(dir: &str) -> Vec<PathBuf> {
    let mut all =
        Vec::from_iter(fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()));
    all.sort();
    all
}
