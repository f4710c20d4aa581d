//! The plugins of all resources share what is in this module.

use std::io;

use devplug_node::{Mount, NodeContext};
use tokio::sync::Notify;

use crate::admission::AdmissionThread;
use crate::metrics::Metrics;

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) node: NodeContext,
    pub(crate) admission: AdmissionThread,
    pub(crate) metrics: Metrics,
    /// The mount that the plugin directory was on at the start.
    mount: Option<Mount>,
    mount_died: Notify,
}

impl Context {
    pub(crate) fn start(node: NodeContext) -> io::Result<Self> {
        let (admission, mount) = (AdmissionThread::start()?, Mount::of(&node.layout.plugin_dir));
        Ok(Self { node, admission, metrics: Metrics::default(), mount, mount_died: Notify::new() })
    }

    /// Checks that the plugin directory's mount is still good. Reading the mounts is costly, so a
    /// registrar calls this only when it cannot register.
    pub(crate) fn check_mount(&self) {
        if self.mount.as_ref().is_some_and(Mount::is_dead) {
            self.mount_died.notify_one();
        }
    }

    /// Returns once a check has found that this process will never see the plugin directory again.
    pub(crate) async fn until_mount_dies(&self) -> io::Error {
        self.mount_died.notified().await;
        let dir = self.node.layout.plugin_dir.display();
        io::Error::other(format!(
            "the host has replaced the directory that is mounted at {dir}; it must be mounted afresh"
        ))
    }
}
