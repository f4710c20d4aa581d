//! What the parts of a running daemon share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use devplug_kubelet::{Kubelet, Progress};
use tokio::sync::watch;

use crate::cli::Common;
use crate::config::Config;
use crate::cordons::Cordons;
use crate::dra::Dra;
use crate::inspect::{ConfigView, Live, Node};
use crate::metrics::Meters;
use crate::pipeline::Views;

pub struct Daemon {
    pub instance: String,
    pub started: Instant,
    pub kubelet: Kubelet,
    pub dra: Dra,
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
            dra: Dra::new(common, config, &kubelet),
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
        // An outage of the API server is no fault of a daemon that has once published.
        let drivers = self.dra.drivers().into_iter().filter(|_| self.is_serving());
        let mut behind =
            drivers.filter(|driver| !driver.link.registered || driver.slices.is_none());
        let behind = behind.find_map(|driver| driver.obstacle());
        self.kubelet.readiness().and_then(|how| behind.map_or(Ok(how), Err)).map_err(
            |mut reason| {
                for (backend, progress) in self.progress.borrow().iter() {
                    if matches!(progress, Progress::Pending | Progress::Failed) {
                        reason += &format!("; backend {backend} has had no good scan");
                    }
                }
                reason
            },
        )
    }

    /// The node as it knows it now.
    pub fn node(&self) -> Node {
        let live = Live {
            is_serving: self.is_serving(),
            links: self.kubelet.links(),
            tenants: self.kubelet.tenants(),
            drivers: self.dra.drivers(),
            claims: self.dra.claims(),
            holds: self.kubelet.holds().borrow().clone(),
        };
        let config = Arc::clone(&self.config.borrow());
        Node::new(config, self.views.borrow().values().cloned(), self.cordons.current(), Some(live))
    }
}
