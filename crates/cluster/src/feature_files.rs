//! This module writes the labels as feature files for Node Feature Discovery, one for each backend.
//! The files stay when the daemon stops, so that a restart removes no label.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use devplug_inventory::label::BackendLabels;
use devplug_k8s::report::NodeReport;
use devplug_node::atomic_write::publish;
use devplug_node::{BlockingQueue, Layout};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

/// The files are compared this often even if no label changes, in case one was lost.
const INTERVAL: Duration = Duration::from_secs(60);

type ByBackend = BTreeMap<String, BackendLabels>;

/// The files of one instance.
pub struct FeatureFiles {
    prefix: String,
    /// The directory that was last written to.
    dir: Option<PathBuf>,
    queue: BlockingQueue,
    is_failing: bool,
}

impl FeatureFiles {
    /// Creates the writer, which writes nothing yet.
    pub fn new(layout: &Layout) -> Self {
        Self {
            prefix: layout.feature_file_prefix(),
            dir: None,
            queue: BlockingQueue::default(),
            is_failing: false,
        }
    }

    /// Keeps the files in `dir` as the latest report says.
    pub async fn run(
        &mut self,
        dir: Option<&Path>,
        mut reports: watch::Receiver<Option<Arc<NodeReport>>>,
    ) -> Infallible {
        loop {
            let report = reports.borrow_and_update().clone();
            if let Some(report) = report {
                self.update(dir, &report.labels).await;
            }
            let _ = timeout(INTERVAL, reports.changed()).await;
        }
    }

    /// Writes the files in `dir`, and removes those in the previous directory.
    pub async fn update(&mut self, dir: Option<&Path>, labels: &ByBackend) {
        let previous = std::mem::replace(&mut self.dir, dir.map(PathBuf::from));
        let emptied =
            previous.filter(|previous| Some(&**previous) != dir).map(|dir| (dir, ByBackend::new()));
        for (dir, labels) in
            emptied.into_iter().chain(self.dir.clone().map(|dir| (dir, labels.clone())))
        {
            let (path, prefix) = (dir.clone(), self.prefix.clone());
            let result = self
                .queue
                .run(BlockingQueue::TIMEOUT, move || write(&path, &prefix, &labels))
                .await
                .flatten();
            if let (Err(error), false) = (&result, self.is_failing) {
                warn!(dir = dir.to_str(), %error, "cannot write the labels for Node Feature Discovery");
            }
            self.is_failing = result.is_err();
        }
    }
}

fn write(dir: &Path, prefix: &str, all: &ByBackend) -> io::Result<()> {
    for (backend, labels) in all {
        let path = dir.join(format!("{prefix}{backend}"));
        let previous = fs::read_to_string(&path).unwrap_or_default();
        let previous = previous.lines().filter_map(|line| line.split_once('='));
        let labels =
            labels.replacing(previous.map(|(key, value)| (key.into(), value.into())).collect());
        publish(
            &path,
            String::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}\n")))
                .as_bytes(),
        )?;
    }
    for file in fs::read_dir(dir)? {
        let name = file?.file_name().to_string_lossy().into_owned();
        if name.strip_prefix(prefix).is_some_and(|backend| !all.contains_key(backend)) {
            fs::remove_file(dir.join(name))?;
        }
    }
    Ok(())
}
