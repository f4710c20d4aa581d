//! This module injects the faults of disks, saved state, IDs and releases.
//!
//! An earlier release does not survive most of these faults, so one is started only while none is
//! in effect.

use super::*;

const COPIES: &str = "kubelet/device-plugins/devplugd/default";
const FILES: [&str; 4] = ["config.history", "device.cordons", "sriov", "udev"];

impl World {
    pub(super) fn break_disk(&mut self) {
        self.update();
        let fault = self.rng.choice(["full", "read-only"]).unwrap();
        // The fault covers only the copies of saved state, and not the symbolic links and locks
        // beside them.
        let copies =
            FILES.map(|name| format!("{name}.json")).into_iter().chain([".tmp".to_owned()]);
        let copies = copies.map(|name| format!("{COPIES}/{name}"));
        let paths: Vec<String> = match self.rng.u8(..3) {
            0 => vec!["state".to_owned()],
            1 => copies.chain(["state".to_owned()]).collect(),
            _ => vec!["cdi".to_owned()],
        };
        self.is_cdi_broken = paths == ["cdi"];
        self.may_lack_history |= paths.len() > 1;
        self.is_disk_broken = true;
        self.rig.faults(&Vec::from_iter(paths.iter().map(|path| (fault, path.as_str()))));
    }

    pub(super) fn mend_disk(&mut self) {
        (self.is_disk_broken, self.is_cdi_broken) = (false, false);
        self.rig.faults(&[]);
    }

    /// Damages a file of saved state, while the daemon is either running or stopped.
    pub(super) fn ruin_state(&mut self) {
        self.update();
        let (name, are_both) = (self.rng.choice(FILES).unwrap(), self.rng.bool());
        let restarts = self.rng.bool();
        if restarts {
            self.kill_daemons();
        }
        for dir in ["state/default", COPIES].into_iter().take(1 + usize::from(are_both)) {
            let path = self.rig.path(format!("{dir}/{name}.json"));
            match self.rng.choice([None, Some(""), Some("{\"version\":1,\"n"), Some("[]")]).unwrap()
            {
                Some(damaged) => put(&path, damaged),
                None => drop(fs::remove_file(path)),
            }
        }
        // The other file may be stale, after a disk that was broken.
        self.may_lack_history |= name == FILES[0];
        if restarts {
            self.until_listed_again(FUSE, |world| world.start_daemon(None));
        }
    }

    pub(super) fn change_ids(&mut self) {
        self.update();
        self.is_grouped = !self.is_grouped;
        self.uses_cdi ^= self.rng.u8(..3) == 0;
        match self.rng.bool() {
            true => self.reload(),
            false => self.restart_with(World::save_config),
        }
    }

    fn restart_with(&mut self, change: impl FnOnce(&Self)) {
        self.kill_daemons();
        change(self);
        self.until_listed_again(FUSE, |world| world.start_daemon(None));
    }

    /// Restarts the daemon and waits for the saved config, which a daemon writes when it becomes
    /// the leader.
    fn await_saved_config(&mut self) {
        self.mend_disk();
        self.restart_with(|_| ());
        let config = fs::read_to_string(self.rig.path("config.toml")).unwrap();
        eventually("the config to be saved", || {
            let saved =
                fs::read(self.rig.path("state/default/config.history.json")).unwrap_or_default();
            let saved: Value = serde_json::from_slice(&saved).unwrap_or_default();
            (saved["configs"][0] == config).then_some(()).ok_or(saved)
        });
    }

    pub(super) fn restart_with_bad_config(&mut self) {
        self.update();
        self.await_saved_config();
        self.restart_with(|world| _ = world.rig.config("[backend.sriov]\nbroken"));
        self.settle("the last good config");
        self.save_config();
        self.daemon().expect_count("the config is unchanged", 1);
    }

    /// Hands over to an earlier release or, if there is none, to this build.
    pub(super) fn roll_back(&mut self) {
        let release = self.rng.choice(Release::all());
        // The first release can miss a grant that is made during its handover.
        self.is_admitting = false;
        if self.is_disk_broken || self.needs_this_build {
            self.end_all_pods();
            // The first restart renews the checkpoint, so that the second knows of no pod.
            self.restart_with(|_| ());
            self.await_saved_config();
            self.needs_this_build = false;
        }
        self.until_listed_again(FUSE, |world| world.hand_over(release.as_ref(), false));
        self.settle("the rollback");
        self.is_admitting = true;
    }

    /// If an earlier release runs, hands over to this build and stops that release.
    fn update(&mut self) {
        if self.daemons.last().is_some_and(|(_, is_earlier)| *is_earlier) {
            self.until_listed_again(FUSE, |world| world.hand_over(None, false));
        }
        while let Some(index) = self.daemons.iter().position(|(_, is_earlier)| *is_earlier) {
            self.stop_daemon(index, Signal::SIGTERM);
        }
        self.needs_this_build = true;
    }
}
