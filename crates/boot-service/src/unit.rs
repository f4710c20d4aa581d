//! This module writes the text of the systemd units.

use std::path::Path;

use devplug_node::{BOOT_CONTAINER, Layout};

use crate::pod::{Mount, Pod};

/// The kubelet runs in one of these units under kubeadm and the clouds' images, k3s, RKE2, k0s,
/// MicroK8s, Canonical Kubernetes and MicroShift.
pub(crate) const KUBELET_UNITS: [&str; 10] = [
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "k0scontroller.service",
    "k0sworker.service",
    "snap.microk8s.daemon-kubelite.service",
    "snap.k8s.kubelet.service",
    "microshift.service",
];
pub(crate) const PROGRAM: &str = "usr/bin/devplugd";
const HEADER: &str = "# devplugd's pod writes this file. To change the unit, add a drop-in.";

/// All that the text of the units depends on.
pub(crate) struct Units<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) pod: &'a Pod,
    /// The host's path of the image's copy.
    pub(crate) root: String,
    /// The name of the unit that makes the directories.
    pub(crate) mkdir_name: &'a str,
    pub(crate) kubelet_units: Vec<String>,
}

impl Units<'_> {
    /// Returns the unit that runs the daemon, with this process's arguments and environment.
    pub(crate) fn daemon(&self) -> String {
        let Self { layout, pod, root, mkdir_name, kubelet_units } = self;
        let (instance, before) = (&layout.instance, kubelet_units.join(" "));
        let needed = words([root.clone(), layout.plugin_dir.display().to_string()]);
        let args = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
        let args = command_words(args.chain(["--until-pod=10m".to_owned()]));
        let mounts = String::from_iter(self.mounts().map(|mount| self.bind(&mount)));
        let environment =
            String::from_iter(environment().map(|one| format!("Environment={}\n", words([one]))));
        let limits = pod.capabilities.as_ref().map_or(String::new(), |capabilities| {
            let names = words(capabilities.iter().map(|name| format!("CAP_{name}")));
            format!("CapabilityBoundingSet={names}\nNoNewPrivileges=yes\nDevicePolicy=closed\n")
        });
        let root = root.replace('%', "%%");
        format!(
            "{HEADER}
[Unit]
Description=Device plugin {instance}, until its pod has started
ConditionPathExists={root}/{PROGRAM}
RequiresMountsFor={needed}
Wants={mkdir_name}
After={mkdir_name} network.target
Before={before}
# These limit the kubelet's wait, whatever goes wrong here.
JobRunningTimeoutSec=45s
StartLimitIntervalSec=1h
StartLimitBurst=3

[Service]
Type=notify
ExecStart=/{PROGRAM} {args}
TimeoutStartSec=40s
TimeoutStopSec=5s
Restart=on-failure
RestartSec=1s
RestartPreventExitStatus=2
# A frozen daemon blocks the admission of every pod, including its successor.
WatchdogSec=30s
# The daemon must register before the kubelet admits its first pod.
Nice=-10
OOMScoreAdjust=-997
{limits}RootDirectory={root}
MountAPIVFS=yes
TemporaryFileSystem=/run
BindReadOnlyPaths=/run/systemd/notify
{mounts}Environment=container={BOOT_CONTAINER}
{environment}
[Install]
WantedBy=multi-user.target
"
        )
    }

    /// Returns the unit that makes the directories to mount, as the kubelet does for the pod. The
    /// daemon's own unit cannot, because all of its commands run inside its root.
    pub(crate) fn mkdir(&self) -> String {
        let is_volatile =
            |path: &String| ["/run", "/var/run"].iter().any(|dir| Path::new(path).starts_with(dir));
        let dirs = self.pod.mounts.iter().map(|mount| mount.path.clone()).filter(is_volatile);
        format!(
            "{HEADER}
[Unit]
Description=Directories of the device plugin {}
JobRunningTimeoutSec=5s

[Service]
Type=oneshot
ExecStart=/bin/mkdir -p /run {}
",
            self.layout.instance,
            command_words(dirs)
        )
    }

    /// Returns the pod's mounts, and the directory that shows whether the pod still exists.
    fn mounts(&self) -> impl Iterator<Item = Mount> {
        let sibling = |path: &str| Path::new(path).with_file_name("pods").display().to_string();
        let pod_resources = self.layout.kubelet_root.join("pod-resources");
        let beside = self.pod.mounts.iter().find(|one| Path::new(&one.mount_path) == pod_resources);
        let pods = beside.map(|Mount { path, mount_path, .. }| Mount {
            path: sibling(path),
            mount_path: sibling(mount_path),
            read_only: true,
        });
        self.pod.mounts.iter().cloned().chain(pods)
    }

    fn bind(&self, Mount { path, mount_path, read_only }: &Mount) -> String {
        let key = if *read_only { "BindReadOnlyPaths" } else { "BindPaths" };
        // Below these two are the unit's own mounts and the pods' volumes, which must not show.
        let flat = [self.layout.instance_state_dir(), self.layout.kubelet_root.join("pods")];
        let depth =
            if flat.iter().any(|dir| dir == Path::new(mount_path)) { "norbind" } else { "rbind" };
        // With the `-`, a missing directory costs only the backend that needs it.
        format!("{key}={}:{}:{depth}\n", words([format!("-{path}")]), words([mount_path.clone()]))
    }
}

/// Returns this process's environment, less what belongs to the one pod.
fn environment() -> impl Iterator<Item = String> {
    let all =
        std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    let of_pod = ["KUBERNETES_", "HOSTNAME=", "DEVPLUGD_POD_UID=", "DEVPLUGD_BOOT_SERVICE="];
    let mut kept =
        Vec::from_iter(all.filter(|one| !of_pod.iter().any(|start| one.starts_with(start))));
    kept.sort();
    kept.into_iter()
}

/// Quotes each text as one word of a setting.
fn words(texts: impl IntoIterator<Item = String>) -> String {
    let escape = |c: char| match c {
        '%' => "%%".to_owned(),
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    let quote = |text: String| format!("\"{}\"", String::from_iter(text.chars().map(escape)));
    Vec::from_iter(texts.into_iter().map(quote)).join(" ")
}

/// Quotes each text as one word of a command, where systemd also expands variables.
fn command_words(texts: impl IntoIterator<Item = String>) -> String {
    words(texts).replace('$', "$$")
}
