//! This module names everything that one daemon puts on the host. The kubelet replays replies that
//! contain some of these names, so those may never change.

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use devplug_inventory::Grant;
use devplug_sdk::{CdiKind, DeviceId, Invalid, ResourceName, text};

const HANDOVER_DIR: &str = "handover.d";

/// The name of an instance, which tells the installations of devplugd on one node apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instance(String);

impl FromStr for Instance {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        if text::fit(name, "-", 63) == name.to_ascii_lowercase() {
            Ok(Self(name.to_owned()))
        } else {
            let rule = "use up to 63 lower-case letters, digits and inner hyphens";
            Err(Invalid::new(name, "an instance name", rule))
        }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The directories that the daemon shares with the kubelet, the container runtime and other
/// programs.
#[derive(Debug, Clone)]
pub struct Layout {
    /// The instance, which scopes all names.
    pub instance: Instance,
    /// The directory that contains `kubelet.sock`. The path is absolute, and the same on the host.
    pub plugin_dir: PathBuf,
    /// The directory that contains `pod-resources` and `plugins_registry`.
    pub kubelet_root: PathBuf,
    /// The directory in which state is kept across restarts.
    pub state_dir: PathBuf,
    /// The directory in which the container runtime reads CDI specs.
    pub cdi_dir: PathBuf,
    /// The directory that stands for the host's `/` in the paths of backends' files.
    pub files_root: PathBuf,
    /// The directory at which the host's `/dev` is mounted.
    pub dev_root: PathBuf,
    /// The directory in which the kubelet links to the containers' logs.
    pub container_log_dir: PathBuf,
}

impl Layout {
    /// The length of the longest plugin directory that leaves room for our sockets in a path of 107
    /// bytes.
    pub const MAX_PLUGIN_DIR_LEN: usize = 107 - "/devplugd-0123456789-01234567.sock".len();

    /// The name of the saved state that records the prepared DRA claims. The dot keeps it apart
    /// from the saved state of any backend.
    pub const CLAIMS_STATE: &str = "dra.claims";

    /// Returns the socket on which the kubelet takes registrations.
    pub fn kubelet_socket(&self) -> PathBuf {
        self.plugin_dir.join("kubelet.sock")
    }

    /// Returns the socket of the kubelet's PodResources API.
    pub fn pod_resources_socket(&self) -> PathBuf {
        self.kubelet_root.join("pod-resources/kubelet.sock")
    }

    /// Returns the directory in which the kubelet looks for DRA drivers' sockets.
    pub fn registry_dir(&self) -> PathBuf {
        self.kubelet_root.join("plugins_registry")
    }

    /// Returns the prefix of this instance's sockets in the plugin directory. The prefix names no
    /// resource, since a socket's path may have only 107 bytes.
    pub fn socket_prefix(&self) -> String {
        format!("devplugd-{}-", text::digest(&self.instance.0))
    }

    /// Returns the sockets that other plugins and instances have, or had.
    pub fn other_plugins_sockets(&self) -> Vec<PathBuf> {
        let prefix = self.socket_prefix();
        let is_other = |name: &str| name != "kubelet.sock" && !name.starts_with(&prefix);
        // The registry has storage drivers too. A device plugin's socket there is named for its
        // resource.
        let in_registry = sockets(&self.registry_dir(), |name| name.contains('_'));
        [sockets(&self.plugin_dir, is_other), in_registry].concat()
    }

    /// Returns the prefix of the names of a DRA driver's sockets. The kubelet sends the socket's
    /// path as `:authority`, which h2 refuses unless an `@` makes the directories pass for a user's
    /// name.
    pub fn dra_socket_prefix(&self, driver: &str) -> String {
        format!("devplugd-{}@", text::digest(&format!("{} {driver}", self.instance)))
    }

    /// Returns the directory in which the daemons of this instance find each other. No backend's
    /// name has a dot, so this cannot be a backend's directory.
    pub(crate) fn handover_dir(&self) -> PathBuf {
        self.instance_path(HANDOVER_DIR)
    }

    /// Returns the handover directory of each other instance on the node.
    pub(crate) fn other_handover_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.other_instances().map(|other| other.handover_dir())
    }

    /// Returns the layout of each other instance that has files on the node.
    pub fn other_instances(&self) -> impl Iterator<Item = Self> {
        let dirs = fs::read_dir(self.plugin_dir.join("devplugd")).into_iter().flatten().flatten();
        let all = dirs.filter_map(|dir| dir.file_name().to_str()?.parse().ok());
        all.filter(|one| *one != self.instance).map(|instance| Self { instance, ..self.clone() })
    }

    /// Returns whether a daemon of this instance takes part in the election, in which each keeps a
    /// file locked. The leader's own lock is not tried, since that could keep it from a new leader.
    pub fn has_daemon(&self) -> bool {
        let files = fs::read_dir(self.handover_dir()).into_iter().flatten().flatten();
        let ranked = files.filter(|file| file.file_name().as_encoded_bytes()[0].is_ascii_digit());
        let mut open = ranked.flat_map(|file| File::open(file.path()));
        open.any(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Returns the directory of this instance's saved state.
    pub fn instance_state_dir(&self) -> PathBuf {
        self.state_dir.join(&self.instance.0)
    }

    /// Returns the prefix of the names of this instance's files for Node Feature Discovery.
    pub fn feature_file_prefix(&self) -> String {
        format!("devplugd.{}.", self.instance)
    }

    /// Returns the path at which this process sees one of the host's device files.
    pub fn local_device_file(&self, host_path: &Path) -> Option<PathBuf> {
        Some(self.dev_root.join(host_path.strip_prefix("/dev").ok()?))
    }

    /// Returns the path at which this process sees one of a backend's files for other programs.
    pub fn host_file(&self, host_path: &str) -> PathBuf {
        self.files_root.join(host_path.trim_start_matches('/'))
    }

    /// Returns this instance's subdirectory of the plugin directory, which survives the kubelet's
    /// clean-up.
    pub fn instance_dir(&self) -> PathBuf {
        self.plugin_dir.join(format!("devplugd/{}", self.instance))
    }

    /// Returns the path of one of this instance's files or directories. Each backend has one for
    /// its links.
    pub fn instance_path(&self, name: &str) -> PathBuf {
        self.instance_dir().join(name)
    }

    /// Returns the path of the link that a reply names in place of a device file.
    pub fn alias(&self, backend: &str, alias: &DeviceId) -> PathBuf {
        self.instance_path(backend).join(alias.file_name())
    }

    /// Returns the CDI kind of a resource. Unless the backend has `chosen` a kind, the vendor is
    /// one of our own, since `nvidia.com/gpu` is the kind of NVIDIA's specs. The class starts with
    /// a letter and has no dot, as CDI 0.5.0 demands.
    pub fn cdi_kind(&self, resource: &ResourceName, chosen: Option<&CdiKind>) -> String {
        if let Some(kind) = chosen {
            return kind.to_string();
        }
        let name = resource.as_str().rsplit('/').next().unwrap_or_default();
        let mut class = text::replace_unfit(name, "-_");
        class.truncate(48);
        let lead = if class.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "r" };
        format!("devplugd.{}/{lead}{class}-{}", self.instance, text::digest(resource.as_str()))
    }

    /// Returns whether this instance generated `kind`, as opposed to a backend choosing it.
    pub fn is_own_cdi_kind(&self, kind: &str) -> bool {
        kind.starts_with(&format!("devplugd.{}/", self.instance))
    }

    /// Returns the prefix of the file names of all of this instance's specs.
    pub fn instance_cdi_prefix(&self) -> String {
        format!("devplugd.{}+", self.instance)
    }

    /// Returns the prefix of the file names of all of a backend's specs.
    pub fn cdi_prefix(&self, backend: &str) -> String {
        format!("{}{backend}+", self.instance_cdi_prefix())
    }

    /// Returns the path of a backend's spec of this CDI kind.
    pub fn cdi_spec(&self, backend: &str, kind: &str) -> PathBuf {
        self.cdi_dir.join(self.cdi_prefix(backend) + &Self::cdi_suffix(kind))
    }

    fn cdi_suffix(kind: &str) -> String {
        format!("{}.json", text::fit(kind, "-_.", 96))
    }

    /// Returns whether `spec` is the path of some instance's spec of this CDI kind.
    pub fn is_spec_of(&self, spec: &Path, kind: &str) -> bool {
        let name = spec.strip_prefix(&self.cdi_dir).ok().and_then(Path::to_str);
        let parts = name.and_then(|name| name.strip_prefix("devplugd.")?.rsplit_once('+'));
        parts.is_some_and(|(_, suffix)| suffix == Self::cdi_suffix(kind))
    }

    /// Returns whether this instance has a spec of this CDI kind. This blocks.
    pub fn has_spec_of(&self, kind: &str) -> bool {
        fs::read_dir(&self.cdi_dir).into_iter().flatten().flatten().any(|spec| {
            spec.file_name().to_string_lossy().starts_with(&self.instance_cdi_prefix())
                && self.is_spec_of(&spec.path(), kind)
        })
    }

    /// Returns the qualified names of all CDI devices in a grant from `resource`.
    pub fn cdi_names(&self, resource: &ResourceName, grant: &Grant) -> Vec<String> {
        let own =
            grant.cdi_devices.iter().map(|(kind, id)| self.cdi_name(resource, kind.as_ref(), id));
        own.chain(grant.cdi_names.iter().cloned()).collect()
    }

    fn cdi_name(
        &self,
        resource: &ResourceName,
        kind: Option<&CdiKind>,
        device: &DeviceId,
    ) -> String {
        format!("{}={}", self.cdi_kind(resource, kind), device.file_name())
    }

    /// Returns the path at which another program keeps its spec of this kind, by CDI's convention.
    pub fn conventional_cdi_spec(&self, kind: &str) -> PathBuf {
        self.cdi_dir.join(format!("{}.json", kind.replace('/', "-")))
    }

    /// Returns whether a spec of this kind is neither devplugd's nor one that it would take over.
    pub fn is_foreign_spec(&self, spec: &Path, kind: &str) -> bool {
        !self.is_spec_of(spec, kind) && spec != self.conventional_cdi_spec(kind)
    }

    /// Returns the key of the annotation that names CDI devices. Each resource has a key of its
    /// own, since the kubelet keeps one value for a key.
    pub fn cdi_annotation(prefix: &str, resource: &ResourceName) -> String {
        format!("{prefix}devplugd_{}", text::digest(resource.as_str()))
    }

    /// Returns a layout in which every directory is `dir`, for tests.
    pub fn within(dir: &Path, instance: &str) -> Self {
        Self {
            instance: Instance(instance.to_owned()),
            plugin_dir: dir.into(),
            kubelet_root: dir.into(),
            state_dir: dir.into(),
            cdi_dir: dir.into(),
            files_root: dir.into(),
            dev_root: dir.into(),
            container_log_dir: dir.into(),
        }
    }
}

fn sockets(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    let sockets = files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_socket()));
    let wanted = sockets.filter(|file| is_wanted(&file.file_name().to_string_lossy()));
    let mut paths = Vec::from_iter(wanted.map(|file| file.path()));
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(instance: &str) -> Layout {
        Layout::within("/p".as_ref(), instance)
    }

    #[test]
    fn names_that_the_kubelet_replays_are_fixed() {
        let (layout, id) = (layout("default"), "0000:3b:02.0".parse().unwrap());
        let name = layout.cdi_name(&"nvidia.com/gpu".parse().unwrap(), None, &id);
        assert_eq!(name, "devplugd.default/gpu-b81425dbf3=0000:3b:02.0");
        assert_eq!(
            layout.alias("udev", &id),
            PathBuf::from("/p/devplugd/default/udev/0000:3b:02.0")
        );
    }

    #[test]
    fn similar_resources_and_instances_never_clash() {
        let names =
            ["a.com/x.y", "a.com/x-y", "b.com/x-y", "a.com/X-y"].map(|name| name.parse().unwrap());
        let mut all = std::collections::BTreeSet::new();
        for (layout, name) in
            ["a", "b"].iter().flat_map(|i| names.iter().map(|name| (layout(i), name)))
        {
            assert!(all.insert(layout.cdi_kind(name, None)));
        }
        assert_ne!(layout("a").socket_prefix(), layout("b").socket_prefix());
    }

    #[test]
    fn no_id_or_instance_leaves_its_directory() {
        let alias = layout("a").alias("udev", &"../../x".parse().unwrap());
        assert_eq!(alias.parent().unwrap(), layout("a").instance_path("udev"));
        for name in ["", "..", "a/b", "Upper", "-a"] {
            assert!(name.parse::<Instance>().is_err(), "{name}");
        }
    }
}
