//! This test injects a seeded sequence of faults, and waits for a full recovery after each.
//!
//! `CHAOS_FAULTS` and `CHAOS_SEED` choose a longer or another run. The seed fixes the faults; the
//! races between them and the daemon differ from run to run. The daemons of the releases that
//! `RELEASES` names take part.

mod checks;
mod storage;

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::time::{Duration, Instant, SystemTime};

use devplug_testkit::{Daemon, Kubelet, Release, Signal, Usb, eventually, put};
use fastrand::Rng;

use crate::*;

const VF_COUNT: u32 = 8;
/// Pods take only this many VFs, so that the rest must be exactly as the config says at all times.
const POD_VFS: u32 = 3;
const DRIVERS: [&str; 2] = ["iavf", "vfio-pci"];
/// The configs to choose from. Each gives the resource and the replicas for each of [`DRIVERS`].
const CONFIGS: [[Option<(&str, u32)>; 2]; 4] = [
    [Some(("a.com/net", 1)), Some(("a.com/dpdk", 1))],
    [Some(("a.com/net", 1)), Some(("a.com/net", 1))],
    [Some(("a.com/net", 2)), None],
    [Some(("a.com/shared", 3)), Some(("a.com/dpdk", 1))],
];
/// A resource of another backend, which no fault changes.
const FUSE: &str = "a.com/fuse";
/// A resource of three serial ports, whose IDs change. Pods take only the first two.
const TTYS: &str = "a.com/tty";
const ADAPTERS: [&str; 3] = ["A", "B", "C"];

type Fault = (&'static str, u32, fn(&mut World));

/// The faults and their weights. Those that take seconds to heal are rare, to keep the run short.
const FAULTS: &[Fault] = &[
    ("kubelet restart", 24, World::restart_kubelet),
    ("stream dropped", 24, |w| w.on_a_stream(Kubelet::drop_stream)),
    ("stream reopened", 6, |w| w.on_a_stream(Kubelet::reopen_stream)),
    ("socket deleted", 12, World::delete_socket),
    ("worker killed", 8, World::kill_worker),
    ("hotplug or rebind", 30, World::change_vf),
    ("cable", 10, World::toggle_cable),
    ("reload", 24, World::reload),
    ("bad config", 4, World::save_bad_config),
    ("pod ends", 20, World::end_pod),
    ("daemon killed", 6, |w| w.until_listed_again(FUSE, World::kill_daemon)),
    ("handover", 12, |w| w.until_listed_again(FUSE, |w| w.hand_over(None, false))),
    ("handover from a frozen daemon", 1, |w| {
        w.until_listed_again(FUSE, |w| w.hand_over(None, true))
    }),
    ("kubelet forgets silently", 1, |w| w.kubelet.forget(FUSE)),
    ("plugin directory replaced", 1, World::replace_directory),
    ("disk full or read-only", 8, World::break_disk),
    ("disk mended", 8, World::mend_disk),
    ("state lost or damaged", 8, World::ruin_state),
    ("IDs changed", 10, World::change_ids),
    ("bad config at a restart", 3, World::restart_with_bad_config),
    ("rollback", 6, World::roll_back),
];

struct World {
    rng: Rng,
    /// The daemons, newest last, each with whether it is an earlier release. The newest is the
    /// leader.
    daemons: Vec<(Daemon, bool)>,
    kubelet: Kubelet,
    rig: Rig,
    config: usize,
    /// The driver of each VF that exists.
    vfs: BTreeMap<u32, usize>,
    cable: bool,
    is_grouped: bool,
    uses_cdi: bool,
    is_disk_broken: bool,
    is_cdi_broken: bool,
    /// Whether the saved config may be lost. If so, a name that has left the config may not be
    /// served, although a pod holds one of its devices.
    may_lack_history: bool,
    /// Whether a pod may have a hold that an earlier release would not see.
    needs_this_build: bool,
    is_admitting: bool,
    pods: Vec<Pod>,
    admitted: usize,
    /// The latest faults and admissions, and the logs of daemons that have ended.
    trail: VecDeque<String>,
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.trail.iter().for_each(|line| eprintln!("{line}"));
        }
    }
}

struct Pod {
    name: String,
    resource: String,
    slot: String,
    grant: ContainerAllocateResponse,
    /// The host's files that the pod got when it was admitted.
    files: Vec<String>,
}

#[test]
fn all_is_well_after_each_of_a_random_sequence_of_faults() {
    let setting = |name: &str, default: u64| {
        std::env::var(name).map_or(default, |text| text.parse().unwrap())
    };
    let (count, seed) = (setting("CHAOS_FAULTS", 150), setting("CHAOS_SEED", 1));
    let (mut choices, mut world) = (Rng::with_seed(seed), World::new(seed));
    let weighted: Vec<&Fault> =
        FAULTS.iter().flat_map(|fault| std::iter::repeat_n(fault, fault.1 as usize)).collect();
    let mut tally: BTreeMap<&str, (u32, Duration)> = BTreeMap::new();
    world.settle("the start");
    for step in 0..count {
        let ((name, _, fault), start) = (choices.choice(&weighted).unwrap(), Instant::now());
        world.note(format!("step {step}: {name}"));
        fault(&mut world);
        world.settle(&format!("step {step} of seed {seed}: {name}"));
        let (times, longest) = tally.entry(name).or_default();
        (*times, *longest) = (*times + 1, start.elapsed().max(*longest));
    }
    world.mend_disk();
    world.end_all_pods();
    eventually("all to drain", || world.check(true));
    assert!(world.admitted > 0);
    tally.iter().for_each(|(name, (times, longest))| {
        println!("{times:5} × {name}, healed within {longest:.1?}")
    });
    println!("{count} faults of seed {seed}; {} pods admitted meanwhile", world.admitted);
}

impl World {
    fn new(seed: u64) -> Self {
        let rig = rig();
        rig.tree.pf(PF, "ens1f0", 0);
        rig.tree.node(None, "misc", "fuse", "10:229");
        for (tty, serial) in (0..).zip(ADAPTERS) {
            rig.tree.plug(Usb { bus: 1, port: tty + 1, serial: Some(serial), tty });
        }
        rig.faults(&[]);
        let vfs =
            (0..VF_COUNT).map(|index| (index, index as usize % 2)).collect::<BTreeMap<_, _>>();
        vfs.iter()
            .for_each(|(index, driver)| drop(rig.tree.vf(PF, *index, Some(DRIVERS[*driver]))));
        let (rng, kubelet) = (Rng::with_seed(!seed), rig.kubelet());
        let mut world = Self {
            rng,
            daemons: vec![],
            kubelet,
            rig,
            config: 0,
            vfs,
            cable: true,
            is_grouped: false,
            uses_cdi: false,
            is_disk_broken: false,
            is_cdi_broken: false,
            may_lack_history: false,
            needs_this_build: false,
            is_admitting: true,
            trail: VecDeque::new(),
            pods: vec![],
            admitted: 0,
        };
        world.save_config();
        world.start_daemon(None);
        world
    }

    fn start_daemon(&mut self, release: Option<&Release>) {
        self.daemons.push(match release {
            Some(release) => (self.rig.daemon_of(&release.binary(), &[]), true),
            None => (self.rig.daemon(), false),
        });
    }

    /// Waits until the checks pass. Pods keep coming while the daemon recovers, to race with it.
    fn settle(&mut self, what: &str) {
        eventually(what, || {
            self.try_admission();
            assert_eq!(self.kubelet.take_panics(), [""; 0], "{what}");
            self.check(false)
        });
    }

    fn note(&mut self, event: String) {
        let now = humantime::format_rfc3339_micros(SystemTime::now());
        self.trail.push_back(format!("{now} {event}"));
        self.trail.drain(..self.trail.len().saturating_sub(40));
    }

    fn stop_daemon(&mut self, index: usize, signal: Signal) {
        let (mut daemon, is_earlier) = self.daemons.remove(index);
        daemon.stop(signal);
        let log = daemon.log();
        let lines = Vec::from_iter(log.lines().filter(|line| !line.contains("DEBUG")));
        let last = lines[lines.len().saturating_sub(60)..].join("\n");
        self.note(format!("{signal} ends a daemon (earlier release: {is_earlier}):\n{last}"));
    }

    /// Kills the daemons from the oldest to the newest, so that none becomes the leader.
    fn kill_daemons(&mut self) {
        (0..self.daemons.len()).for_each(|_| self.stop_daemon(0, Signal::SIGKILL));
    }

    fn daemon(&self) -> &Daemon {
        &self.daemons.last().unwrap().0
    }

    fn save_config(&self) {
        let entries = DRIVERS.iter().zip(CONFIGS[self.config]).filter_map(|(driver, target)| {
            target.map(|(name, replicas)| {
                entry(name, "sriov", &format!("match.driver = \"{driver}\"\nreplicas = {replicas}"))
            })
        });
        let fuse = entry(FUSE, "udev", "match.devnode = \"/dev/fuse\"");
        let ttys =
            entry(TTYS, "udev", &format!("match.subsystem = \"tty\"\ncdi = {}", self.uses_cdi));
        let group = if self.is_grouped { "group = [\"tty\"]" } else { "" };
        let udev = format!("[backend.udev]\n{group}\n{}", QUICK.replace("20ms", "200ms"));
        self.rig.config(&format!("{udev}\n{}{fuse}{ttys}", sriov(&entries.collect::<String>())));
    }

    fn reload(&mut self) {
        self.config = self.rng.usize(..CONFIGS.len());
        self.save_config();
        self.daemons.iter().for_each(|(daemon, _)| daemon.process().signal(Signal::SIGHUP));
    }

    fn save_bad_config(&mut self) {
        let refusals = |world: &Self| world.daemon().log().matches("the config is refused").count();
        let before = refusals(self);
        self.rig.config("[backend.sriov]\nbroken");
        self.daemon().process().signal(Signal::SIGHUP);
        eventually("a refusal", || (refusals(self) > before).then_some(()).ok_or(()));
        self.save_config();
    }

    /// Chooses how the kubelet will treat the registrations that a fault causes.
    fn misbehave(&mut self) {
        let rng = &mut self.rng;
        self.kubelet.faults(|faults| {
            (faults.refuse, faults.lose_reply, faults.dial_late) =
                (rng.u32(..3), rng.u32(..2), rng.u32(..2));
            faults.teardown = Duration::from_millis(rng.u64(..10));
        });
    }

    fn restart_kubelet(&mut self) {
        self.kubelet.stop();
        self.misbehave();
        let (keyed_by_socket, pods_unknown) = (self.rng.bool(), self.rng.u8(..4) == 0);
        self.kubelet.faults(|faults| {
            (faults.keyed_by_socket, faults.pods_unknown) = (keyed_by_socket, pods_unknown)
        });
        self.kubelet.start();
    }

    /// Replaces the plugin directory. The checkpoint moves along, because the real kubelet would
    /// otherwise forget its pods' devices.
    fn replace_directory(&mut self) {
        let (dir, old) = (
            self.rig.path("kubelet/device-plugins"),
            tempfile::tempdir_in(self.rig.path("")).unwrap(),
        );
        self.kubelet.stop();
        let new = tempfile::tempdir_in(self.rig.path("")).unwrap();
        fs::copy(
            dir.join("kubelet_internal_checkpoint"),
            new.path().join("kubelet_internal_checkpoint"),
        )
        .unwrap();
        fs::rename(&dir, old.path().join("old")).unwrap();
        fs::rename(new.path(), &dir).unwrap();
        self.restart_kubelet();
    }

    fn a_resource(&mut self) -> &'static str {
        let names: Vec<&str> =
            CONFIGS[self.config].iter().flatten().map(|(name, _)| *name).chain([FUSE]).collect();
        self.rng.choice(names).unwrap()
    }

    fn on_a_stream(&mut self, fault: fn(&Kubelet, &str)) {
        self.misbehave();
        let resource = self.a_resource();
        self.until_listed_again(resource, |world| fault(&world.kubelet, resource));
    }

    /// Injects `fault` and waits for a new list. Without this wait, the checks could pass before
    /// the fault has taken effect.
    fn until_listed_again(&mut self, resource: &str, fault: impl FnOnce(&mut Self)) {
        let before = self.kubelet.seen(resource).lists;
        fault(self);
        eventually("a new list", || {
            self.try_admission();
            (self.kubelet.seen(resource).lists > before).then_some(()).ok_or(resource)
        });
    }

    fn delete_socket(&mut self) {
        self.misbehave();
        let resource = self.a_resource();
        let socket =
            self.rig.path("kubelet/device-plugins").join(self.kubelet.seen(resource).endpoint);
        self.until_listed_again(resource, |_| drop(fs::remove_file(socket)));
    }

    fn change_vf(&mut self) {
        let (index, driver) = (self.rng.u32(..VF_COUNT), self.rng.usize(..2));
        match self.vfs.insert(index, driver) {
            None => drop(self.rig.tree.vf(PF, index, Some(DRIVERS[driver]))),
            Some(old) if old != driver => {
                self.rig.tree.bind(&address(index), Some(DRIVERS[driver]))
            }
            Some(_) => {
                self.vfs.remove(&index);
                self.rig.tree.remove_vf(PF, index);
            }
        }
    }

    fn toggle_cable(&mut self) {
        self.cable = !self.cable || self.rng.u8(..3) == 0;
        self.rig.tree.carrier(PF, "ens1f0", self.cable);
    }

    fn end_pod(&mut self) {
        let index = self.rng.usize(..self.pods.len().max(1));
        if index < self.pods.len() {
            self.kubelet.end(&self.pods.swap_remove(index).name);
        }
    }

    fn end_all_pods(&mut self) {
        self.pods.drain(..).for_each(|pod| self.kubelet.end(&pod.name));
        self.may_lack_history = false;
    }

    fn kill_worker(&mut self) {
        let worker = self.daemon().worker("sriov");
        worker.signal(Signal::SIGKILL);
        eventually("a new worker", || {
            (self.daemon().worker("sriov") != worker).then_some(()).ok_or(())
        });
    }

    fn kill_daemon(&mut self) {
        self.misbehave();
        let signal = self.rng.choice([Signal::SIGKILL, Signal::SIGTERM]).unwrap();
        self.stop_daemon(self.daemons.len() - 1, signal);
        if self.daemons.is_empty() {
            self.start_daemon(None);
        }
    }

    fn hand_over(&mut self, to: Option<&Release>, frozen: bool) {
        self.misbehave();
        let old = self.daemon().process();
        if frozen {
            old.freeze();
        }
        self.start_daemon(to);
        self.daemon().expect_count("serving", 1);
        old.signal(Signal::SIGCONT);
        if self.daemons.len() > 2 || self.rng.bool() {
            self.stop_daemon(0, Signal::SIGTERM);
        }
    }
}

fn address(index: u32) -> String {
    format!("0000:3b:02.{index}")
}
