//! These tests run the unit of `deploy/` under a real systemd.

use std::process::{Child, Command};

use devplug_testkit::{Rig, entry, eventually, eventually_eq, put};

use crate::machine::{rig, sh};

const UNIT: &str = include_str!("../../../deploy/devplugd.service");
const NULL: &str = "example.com/null";

/// A systemd that is the first process of its own namespaces. It knows only the rig's units.
struct Systemd(Child);

impl Systemd {
    fn boot(rig: &Rig) -> Self {
        let command = rig.command(&[]);
        let variables = command.get_envs().map(|(name, value)| {
            format!("Environment={}={}\n", name.display(), value.unwrap().display())
        });
        let local = format!("[Service]\nWatchdogSec=6s\n{}", variables.collect::<String>());
        // This kubelet unit starts only if the daemon is already up.
        let kubelet = format!(
            "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sh -c 'test -S {}/*.sock'",
            rig.path("run").display()
        );
        for (name, text) in [
            ("devplugd.service", UNIT),
            ("devplugd.service.d/rig.conf", &local),
            ("kubelet.service", &kubelet),
            ("sysinit.target", "[Unit]"),
            ("default.target", "[Unit]\nWants=kubelet.service devplugd.service"),
        ] {
            put(&rig.path("units").join(name), text);
        }
        sh(&format!("ln -sf {} /usr/local/bin/devplugd", command.get_program().display()));
        let script = "mount -t tmpfs run /run && mount -t cgroup2 cgroup2 /sys/fs/cgroup &&
                      exec /usr/lib/systemd/systemd --system --log-target=null --show-status=no";
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--mount-proc", "--kill-child", "sh", "-c", script]);
        unshare.env("container", "test").env("SYSTEMD_UNIT_PATH", rig.path("units"));
        Self(unshare.env("SYSTEMD_GENERATOR_PATH", rig.path("none")).spawn().unwrap())
    }

    /// Runs systemctl. The error is what systemctl printed.
    fn ctl(&self, args: &str) -> Result<String, String> {
        let init = sh(&format!("cat /proc/{0}/task/{0}/children", self.0.id()));
        let mut command = Command::new("nsenter");
        command.args(["--target", &init, "--mount", "--pid", "systemctl"]).args(args.split(' '));
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    fn show(&self, property: &str) -> String {
        self.ctl(&format!("show devplugd --value --property {property}")).unwrap()
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn the_unit_starts_before_the_kubelet_reloads_and_restarts_a_frozen_daemon() {
    let rig = rig();
    let config = |rest: &str| {
        let entry = entry(NULL, "udev", &format!("match.devnode = \"/dev/null\"\n{rest}"));
        rig.config(&format!("[backend.udev]\ntimeout = \"1m\"\n{entry}"));
    };
    config("");
    let systemd = Systemd::boot(&rig);
    eventually("the kubelet's unit", || systemd.ctl("is-active kubelet"));
    let kubelet = rig.kubelet();
    let expect = |count: usize| eventually_eq(count, || kubelet.seen(NULL).healthy().len());
    expect(1);

    config("replikas = 2");
    systemd.ctl("reload devplugd").unwrap_err();
    config("replicas = 2");
    systemd.ctl("reload devplugd").unwrap();
    expect(2);
    assert_eq!(systemd.show("NRestarts"), "0");

    systemd.ctl("kill devplugd --signal=STOP").unwrap();
    eventually_eq("1", || systemd.show("NRestarts"));
    eventually_eq(2, || kubelet.seen(NULL).registrations);
    expect(2);

    config("replikas = 2");
    systemd.ctl("restart devplugd").unwrap();
    eventually_eq(3, || kubelet.seen(NULL).registrations);
    expect(2);

    systemd.ctl("stop devplugd").unwrap();
    for dir in ["state", "kubelet/device-plugins/devplugd"] {
        std::fs::remove_dir_all(rig.path(dir)).unwrap();
    }
    systemd.ctl("start devplugd").unwrap_err();
    assert_eq!(systemd.show("ActiveState"), "failed");
}
