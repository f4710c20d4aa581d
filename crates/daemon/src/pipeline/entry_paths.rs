//! This module checks the host paths that entries name, so that a bad one shows before a pod is
//! scheduled.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;

use devplug_config::BackendConfig;
use devplug_inventory::{Entry, Offers, PathHint};
use devplug_node::{BlockingQueue, Mount, is_in_container};
use devplug_sysfs::HostPaths;
use tracing::warn;

use crate::settings::Settings;

pub(super) struct EntryPaths {
    host: Arc<HostView>,
    queue: BlockingQueue,
    findings: Findings,
    /// The warnings that were logged and still hold, each with its resource.
    logged: BTreeSet<(String, String)>,
}

#[derive(Default)]
struct Findings {
    /// Why no container of an entry could start, by the entry's index.
    obstacles: BTreeMap<usize, String>,
    warnings: Vec<(String, String)>,
}

/// This is what the daemon sees of the host's files. A path that it cannot see is not judged.
struct HostView {
    paths: HostPaths,
    sees_dev: bool,
    sees_root: bool,
}

impl EntryPaths {
    pub(super) fn new(settings: &Settings) -> Self {
        let (dev_root, host_root) = (settings.layout.dev_root.clone(), settings.host_root.clone());
        let is_on_host = !is_in_container();
        let sees_dev = match dev_root == Path::new("/dev") {
            true => is_on_host || Mount::of(&dev_root).is_some_and(|mount| mount.is_devtmpfs()),
            false => dev_root.is_dir(),
        };
        let sees_root = is_on_host || host_root != Path::new("/");
        let host = HostView { paths: HostPaths { dev_root, host_root }, sees_dev, sees_root };
        let (queue, findings, logged) = Default::default();
        Self { host: Arc::new(host), queue, findings, logged }
    }

    /// Looks at the entries' `nodes` and `mounts`. While a disk hangs, the last result stands.
    pub(super) async fn check(&mut self, config: &Arc<BackendConfig>) {
        let has_no_paths = |entry: &Entry| {
            entry.config_edits.nodes.is_empty() && entry.config_edits.mounts.is_empty()
        };
        let (host, config) = (Arc::clone(&self.host), Arc::clone(config));
        if config.entries.iter().all(has_no_paths) {
            self.findings = Findings::default();
        } else if let Ok(findings) =
            self.queue.run(BlockingQueue::TIMEOUT, move || host.check(&config.entries)).await
        {
            self.findings = findings;
        }
    }

    pub(super) fn obstacles(&self) -> &BTreeMap<usize, String> {
        &self.findings.obstacles
    }

    /// Logs each warning once, including those about the paths in selectors.
    pub(super) fn log_warnings(&mut self, config: &BackendConfig, offers: &Offers) {
        let attributes = config.description.as_ref().map_or(&[][..], |one| &one.attributes);
        let mut warnings = BTreeSet::from_iter(self.findings.warnings.iter().cloned());
        for entry in &config.entries {
            let text = |PathHint { message, help, .. }| format!("{message}; {help}");
            let hints = entry.path_hints(attributes, offers).into_iter();
            warnings.extend(hints.map(|hint| (entry.name.to_string(), text(hint))));
        }
        for (resource, reason) in warnings.difference(&self.logged) {
            warn!(resource, reason, "a path in the config may be wrong");
        }
        self.logged = warnings;
    }
}

impl HostView {
    fn check(&self, entries: &[Entry]) -> Findings {
        let mut findings = Findings::default();
        for (index, Entry { name, config_edits, cdi, .. }) in entries.iter().enumerate() {
            let mut obstacles = Vec::new();
            for path in config_edits.nodes.iter().map(|node| &node.host_path) {
                let problem = self.device_file_problem(path.as_ref(), cdi.is_on());
                obstacles.extend(problem.map(|problem| format!("{path} in `nodes` {problem}")));
            }
            let mounts = config_edits.mounts.iter().map(|mount| &mount.host_path);
            for path in mounts.filter(|path| self.is_missing(path.as_ref())) {
                let problem = format!("{path} in `mounts` does not exist");
                // Without CDI, the runtime makes a directory. In `/dev`, that would keep the kernel
                // from making the device file.
                match cdi.is_on() || path.as_str().starts_with("/dev/") {
                    true => obstacles.push(problem),
                    false => findings.warnings.push((
                        name.to_string(),
                        format!("{problem}, so a container would get an empty directory"),
                    )),
                }
            }
            findings.obstacles.extend(obstacles.into_iter().next().map(|first| (index, first)));
        }
        findings
    }

    fn sees(&self, path: &Path) -> bool {
        if path.starts_with("/dev") { self.sees_dev } else { self.sees_root }
    }

    fn is_missing(&self, path: &Path) -> bool {
        let kinds = [ErrorKind::NotFound, ErrorKind::NotADirectory];
        self.sees(path)
            && self.paths.resolve(path).is_err_and(|error| kinds.contains(&error.kind()))
    }

    fn device_file_problem(&self, path: &Path, is_cdi: bool) -> Option<&'static str> {
        let file_type = |path: &Path| Some(self.paths.resolve(path).ok()?.1.file_type());
        // A copy of a node's `/dev` has plain files in place of device files.
        let is_live = || file_type(Path::new("/dev/null")).is_some_and(|one| one.is_char_device());
        match file_type(path).filter(|_| self.sees(path)) {
            None => self.is_missing(path).then_some("does not exist"),
            Some(found) if found.is_dir() => {
                is_cdi.then_some("is a directory, which CDI cannot take")
            }
            Some(found) if found.is_socket() || (found.is_file() && is_live()) => {
                Some("is not a device file, and belongs in `mounts`")
            }
            Some(_) => None,
        }
    }
}
