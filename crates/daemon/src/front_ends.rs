//! This module starts the front ends that the build has. Only this module and `dra` depend on the
//! Cargo feature `dra`.

use std::io;
use std::sync::Arc;

use devplug_config::Config;
use devplug_device_plugin::{DevicePluginSet, Options};
use devplug_import::resource_of_socket;
use devplug_node::{FrontEnd, NodeContext};
use devplug_status::dra::{Claim, Driver};

#[cfg(feature = "dra")]
use crate::dra;
use crate::settings::{RunSettings, Settings};

pub(crate) struct FrontEnds {
    pub(crate) device_plugins: Arc<DevicePluginSet>,
    #[cfg(feature = "dra")]
    dra: Arc<devplug_dra::Dra>,
    /// The boot service has no access to the API server, so it only respects the claims' holds.
    #[cfg(feature = "dra")]
    serves_dra: bool,
}

#[cfg_attr(not(feature = "dra"), allow(unused_variables, reason = "only DRA needs them"))]
impl FrontEnds {
    pub(crate) async fn start(
        node: &NodeContext,
        settings: &Settings,
        run: &RunSettings,
        config: &Config,
    ) -> io::Result<Self> {
        let options = Options { has_bridge: run.has_bridge, resource_of_socket };
        Ok(Self {
            device_plugins: DevicePluginSet::start(node.clone(), options)?.into(),
            #[cfg(feature = "dra")]
            dra: devplug_dra::Dra::open(
                node.clone(),
                settings.node_name.clone(),
                dra::settings(config),
            )
            .await
            .into(),
            #[cfg(feature = "dra")]
            serves_dra: run.until_pod.is_none(),
        })
    }

    pub(crate) fn all(&self) -> Vec<Arc<dyn FrontEnd>> {
        let dra: Option<Arc<dyn FrontEnd>> = cfg_select! {
            feature = "dra" => self.serves_dra.then(|| self.dra.clone() as _),
            _ => None,
        };
        [self.device_plugins.clone() as _].into_iter().chain(dra).collect()
    }

    pub(crate) fn configure(&self, config: &Config) {
        #[cfg(feature = "dra")]
        self.dra.configure(dra::settings(config));
    }

    pub(crate) fn dra_drivers(&self) -> Vec<Driver> {
        cfg_select! {
            feature = "dra" => dra::drivers(&self.dra),
            _ => Vec::new(),
        }
    }

    pub(crate) fn dra_claims(&self, node: &NodeContext) -> Vec<Claim> {
        cfg_select! {
            feature = "dra" => dra::claims(&self.dra, &node.allocations.pod_resources().holders()),
            _ => Vec::new(),
        }
    }
}
