//! This module starts a plugin with the arguments and config that it expects, and reads its use of
//! memory and CPU.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::str::FromStr;
use std::time::{Duration, Instant};

use devplug_testkit::{entry, put};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::fake_node::{FakeNode, Hardware};

const LOG: &str = "plugin.log";
const RUN_DIR: &str = "--run-dir=/var/lib/run";
pub const METRICS: &str = "127.0.0.1:9420";
const FIRST_LIST: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Devplugd,
    Nvidia,
    Amd,
    Sriov,
    Generic,
    /// A plugin that gets no arguments, and must offer all devices of the node. A script can adapt
    /// any plugin to this.
    Other,
}

#[derive(Clone)]
pub struct Plugin {
    pub name: String,
    kind: Kind,
    path: PathBuf,
}

/// A running plugin. Dropping this value kills the process and its children.
pub struct Running {
    child: Child,
    /// The time from the plugin's start to its full list.
    pub took: Duration,
    /// The number of devices that the plugin offers.
    pub devices: usize,
}

impl FromStr for Plugin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, path) = text.split_once('=').ok_or("write KIND=PATH")?;
        let kind = match name {
            "devplugd" => Kind::Devplugd,
            "nvidia" => Kind::Nvidia,
            "amd" => Kind::Amd,
            "sriov" => Kind::Sriov,
            "generic" => Kind::Generic,
            "other" => Kind::Other,
            _ => {
                return Err(
                    "the kinds are devplugd, nvidia, amd, sriov, generic and other".to_owned()
                );
            }
        };
        let path =
            fs::canonicalize(path).map_err(|error| format!("cannot find {path}: {error}"))?;
        Ok(Self { name: name.to_owned(), kind, path })
    }
}

impl Plugin {
    pub fn is_ours(&self) -> bool {
        self.kind == Kind::Devplugd
    }

    /// Returns how many of a node's devices the plugin offers.
    pub fn devices(&self, node: Hardware) -> usize {
        let (gpus, vfs, ports) = (node.gpu_count(), node.vf_count(), node.serial_ports as usize);
        match self.kind {
            Kind::Nvidia => gpus,
            Kind::Amd => node.amd_cards * 8,
            Kind::Sriov => vfs,
            Kind::Generic => ports,
            Kind::Devplugd | Kind::Other => gpus + node.amd_cards * 8 + vfs + ports,
        }
    }

    /// Starts the plugin and waits for its full list. If the list does not come, this prints the
    /// end of the plugin's log.
    pub fn start(&self, node: &FakeNode) -> Option<Running> {
        let (log, command) = (node.rig.path(LOG), self.command(node));
        let start = Instant::now();
        let mut running = self.spawn(command, node);
        let devices = running.devices;
        while start.elapsed() < FIRST_LIST && running.child.try_wait().unwrap().is_none() {
            if let Some(listed) = node.until(devices, Duration::from_secs(2)) {
                running.took = listed - start;
                return Some(running);
            }
        }
        let log = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
        eprintln!("{} did not list {devices} devices:", self.name);
        log.lines()
            .skip(log.lines().count().saturating_sub(15))
            .for_each(|line| eprintln!("  {line}"));
        None
    }

    /// Starts devplugd with all VFs in one resource of this DRA driver, and does not wait for it.
    pub fn start_dra(&self, node: &FakeNode, driver: &str) -> Running {
        let command = self.command(node);
        let vfs = entry("example.com/vf", "sriov", "via = \"dra\"");
        node.rig.config(&format!("dra.driver = \"{driver}\"\n[backend.sriov]\n{vfs}"));
        self.spawn(command, node)
    }

    fn spawn(&self, mut command: Command, node: &FakeNode) -> Running {
        let file = File::create(node.rig.path(LOG)).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
        let child =
            command.spawn().unwrap_or_else(|error| panic!("{}: {error}", self.path.display()));
        Running { child, took: Duration::ZERO, devices: self.devices(node.hardware) }
    }

    fn command(&self, FakeNode { rig, hardware, .. }: &FakeNode) -> Command {
        let (driver, pfs) = (rig.path("driver"), 0..hardware.nics.0);
        let mut command = Command::new(&self.path);
        match self.kind {
            Kind::Devplugd => {
                rig.config(&config(*hardware));
                command.env("NODE_NAME", "bench").env("KUBECONFIG", rig.path("kubeconfig"));
                command.args(["run", RUN_DIR, "--config"]).arg(rig.path("config.toml"))
            }
            Kind::Nvidia => command
                .args(["--device-discovery-strategy=nvml", "--container-driver-root"])
                .arg(&driver)
                .env("LD_LIBRARY_PATH", driver.join("usr/lib64")),
            Kind::Amd => command.arg("-logtostderr"),
            Kind::Sriov => {
                let pool = |n: u32| json!({ "resourceName": format!("pool{n}"), "selectors": { "pfNames": [format!("port{n}")] } });
                put(
                    &rig.path("config.json"),
                    json!({ "resourceList": Vec::from_iter(pfs.map(pool)) }).to_string(),
                );
                command.args(["--logtostderr", "--config-file"]).arg(rig.path("config.json"))
            }
            Kind::Generic => {
                let device = json!({ "name": "serial", "groups": [{ "paths": [{ "path": "/dev/ttyUSB*" }] }] });
                command.args(["--device", &device.to_string()])
            }
            Kind::Other => command.env("LD_LIBRARY_PATH", driver.join("usr/lib64")),
        };
        command
    }
}

/// Returns devplugd's config for `hardware`. All other settings keep their defaults.
fn config(hardware: Hardware) -> String {
    let mut text = String::new();
    if hardware.has_metrics {
        text += &format!("[metrics]\nlisten = \"{METRICS}\"\n");
    }
    if hardware.is_in_cluster {
        text += "[cluster]\n";
    }
    if hardware.amd_cards > 0 {
        text += "[backend.amd]\n";
    }
    if hardware.gpus.is_some() {
        text += "[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n";
    }
    if hardware.serial_ports > 0 {
        text += "[backend.udev]\n";
        text += &entry("example.com/serial", "udev", "match.devnode = \"/dev/ttyUSB*\"");
    }
    if hardware.has_real_sysfs {
        text += "[backend.sriov]\nclasses = [\"storage\"]\n";
        text += &entry("example.com/{pf_address}", "sriov", "match.kind = \"vf\"");
    } else if hardware.vf_count() > 0 {
        text += "[backend.sriov]\n";
        let pool = |n: u32| {
            entry(&format!("example.com/pool{n}"), "sriov", &format!("match.pf_name = \"port{n}\""))
        };
        match hardware.is_one_resource {
            true => text += &entry("example.com/vf", "sriov", "match.kind = \"vf\""),
            false => text.extend((0..hardware.nics.0).map(pool)),
        }
    }
    text
}

impl Running {
    /// Returns a devplugd command that talks to this daemon.
    pub fn ask(&self, command: &str) -> Command {
        let mut ask = Command::new(format!("/proc/{}/exe", self.child.id()));
        ask.args([command, RUN_DIR]);
        ask
    }

    /// Returns the IDs of the plugin's process and its descendants.
    fn processes(&self) -> Vec<i32> {
        let mut all = vec![self.child.id().cast_signed()];
        let mut next = 0;
        while let Some(pid) = all.get(next) {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let lists =
                threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
            all.extend(lists.collect::<String>().split_whitespace().flat_map(str::parse::<i32>));
            next += 1;
        }
        all
    }

    /// Returns the sum of one field of `smaps_rollup` over the plugin's processes.
    pub fn mebibytes(&self, field: &str) -> f64 {
        let kibibytes = |pid: i32| {
            let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
            text.split_once(&format!("\n{field}:"))?
                .1
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()
        };
        self.processes().into_iter().filter_map(kibibytes).sum::<f64>() / 1024.0
    }

    /// Returns the CPU time of all the plugin's processes.
    pub fn cpu(&self) -> Duration {
        let time = |pid: i32| nix::time::clock_getcpuclockid(Pid::from_raw(pid)).ok()?.now().ok();
        self.processes().into_iter().filter_map(time).map(Duration::from).sum()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let all = self.processes();
        all.iter().for_each(|pid| _ = killpg(Pid::from_raw(*pid), Signal::SIGKILL));
        // The benchmark is the PID namespace's first process, so it inherits the plugin's children.
        all.iter().for_each(|pid| _ = nix::sys::wait::waitpid(Pid::from_raw(*pid), None));
    }
}
