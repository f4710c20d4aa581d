//! What the parts of a running daemon share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use devplug_kubelet::{Kubelet, Progress};
use tokio::sync::watch;

use crate::cli::Common;
use crate::config::Config;
use crate::cordons::Cordons;
use crate::inspect::{ConfigView, Live, Node};
use crate::metrics::Meters;
use crate::pipeline::Views;

pub struct Daemon {
    pub instance: String,
    pub started: Instant,
    pub kubelet: Kubelet,
    pub progress: watch::Sender<BTreeMap<String, Progress>>,
    pub views: Views,
    pub config: watch::Sender<Arc<ConfigView>>,
    pub cordons: Cordons,
    pub meters: Meters,
}

impl Daemon {
    pub fn new(common: &Common, config: &Config, kubelet: Kubelet) -> Self {
        Self {
            instance: common.instance.to_string(),
            started: Instant::now(),
            kubelet,
            progress: watch::Sender::default(),
            views: Views::default(),
            config: watch::Sender::new(ConfigView::new(config, common).into()),
            cordons: Cordons::open(common),
            meters: Meters::default(),
        }
    }

    pub fn is_serving(&self) -> bool {
        *self.kubelet.serving().borrow()
    }

    /// How it is ready, or why it is not.
    pub fn readiness(&self) -> Result<&'static str, String> {
        self.kubelet.readiness().map_err(|mut reason| {
            for (backend, progress) in self.progress.borrow().iter() {
                if matches!(progress, Progress::Pending | Progress::Failed) {
                    reason += &format!("; backend {backend} has had no good scan");
                }
            }
            reason
        })
    }

    /// The node as it knows it now.
    pub fn node(&self) -> Node {
        let live = Live {
            is_serving: self.is_serving(),
            links: self.kubelet.links(),
            tenants: self.kubelet.tenants(),
            holds: self.kubelet.holds().borrow().clone(),
        };
        let config = Arc::clone(&self.config.borrow());
        Node::new(config, self.views.borrow().values().cloned(), self.cordons.current(), Some(live))
    }
}
