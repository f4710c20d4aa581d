//! The plugins of all resources share what is in this module.

use std::io;

use devplug_node::{Mount, NodeContext};
use devplug_sdk::ResourceName;
use tokio::sync::{Notify, watch};
use tokio_util::task::TaskTracker;

use crate::admission::AdmissionThread;
use crate::metrics::Metrics;
use crate::other_sockets::{self, OtherSocket};

/// The settings of the front end.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// Whether the daemon may make a registration fail on purpose, as a bridge needs up to
    /// Kubernetes 1.36.
    pub has_bridge: bool,
    /// This function tells from the name of another plugin's socket which resource it serves.
    pub resource_of_socket: fn(&str) -> Option<ResourceName>,
}

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) node: NodeContext,
    pub(crate) options: Options,
    pub(crate) other_sockets: watch::Receiver<Vec<OtherSocket>>,
    /// The registrars, and what they have left to do after they were stopped.
    pub(crate) tasks: TaskTracker,
    pub(crate) admission: AdmissionThread,
    pub(crate) metrics: Metrics,
    /// The mount that the plugin directory was on at the start.
    mount: Option<Mount>,
    mount_died: Notify,
}

impl Context {
    pub(crate) fn start(node: NodeContext, options: Options) -> io::Result<Self> {
        let (admission, mount) = (AdmissionThread::start()?, Mount::of(&node.layout.plugin_dir));
        let other_sockets = other_sockets::watch(&node, options.resource_of_socket);
        let (tasks, metrics, mount_died) = Default::default();
        Ok(Self { node, options, other_sockets, tasks, admission, metrics, mount, mount_died })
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
