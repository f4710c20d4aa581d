//! This module has what the daemon shares with its reports to the cluster. Unlike the module
//! `cluster`, it is in every build.

use devplug_config::{ClusterConfig, Config};
use devplug_sdk::Labels;
use devplug_status::status::ClusterObject;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct ClusterState {
    pub(crate) config: watch::Sender<Option<ClusterConfig>>,
    /// The labels that other programs have given the node, as far as they are known.
    pub(crate) node_labels: watch::Sender<Option<Labels>>,
    pub(crate) objects: watch::Sender<Vec<ClusterObject>>,
    /// The writes to the API server, by kind of object.
    pub(crate) writes: Family<[(&'static str, &'static str); 1], Counter>,
}

impl ClusterState {
    pub(crate) fn configure(&self, config: &Config) {
        self.config
            .send_if_modified(|known| std::mem::replace(known, config.cluster.clone()) != *known);
    }
}
