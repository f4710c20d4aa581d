//! Commands use these functions to look at the node with no daemon. They write nothing.

use std::sync::Arc;

use devplug_config::{BackendConfig, Config, Diagnostic};
use devplug_hotplug::Batch;
use devplug_status::{BackendView, NodeSnapshot, ScanReport};
use devplug_worker::Supervisor;
use futures_util::future::join_all;
use tracing::warn;

use crate::cordons::CordonStore;
use crate::pipeline::{Scanner, down_reason};
use crate::saved_configs::SavedConfigs;
use crate::settings::Settings;

/// Has each library in the config describe itself in a worker, and checks the config again against
/// those descriptions. Returns the errors that this finds.
pub async fn describe_libraries(config: &mut Config, settings: &Settings) -> Vec<Diagnostic> {
    let describe = async |backend: &BackendConfig| {
        let key = backend.library_key()?;
        let description = Supervisor::new(settings.launch(backend)).describe().await.cloned();
        Some((key, description.map_err(|outage| outage.to_string())))
    };
    let known = join_all(config.backends.iter().map(describe)).await;
    config.apply_descriptions(&known.into_iter().flatten().collect())
}

/// Returns the part of `config` that is for this node, by the labels that the user gave or else by
/// those that the daemon last saved.
pub async fn select(config: Config, settings: &Settings) -> Config {
    if config.node_selectors.is_empty() {
        return config;
    }
    let saved = SavedConfigs::read(&settings.layout).await;
    let labels = settings.node_labels.as_ref().or(saved.get().node_labels.as_ref());
    if labels.is_none() {
        warn!("no daemon has saved this node's labels; give them with --node-labels");
    }
    config.select(labels).unwrap_or(config)
}

/// Loads the config. A library that does not load is no error here, and shows in the scan as its
/// backend's failure.
pub async fn load(settings: &Settings) -> Result<Config, Vec<Diagnostic>> {
    let mut config = select(settings.config.load()?, settings).await;
    describe_libraries(&mut config, settings).await;
    Ok(config)
}

/// Scans each backend once.
pub async fn scan(config: &Config, settings: &Settings) -> NodeSnapshot {
    let cordons = CordonStore::open(&settings.layout).await.current();
    let scan = async |backend: &BackendConfig| {
        let (config, mut report) = (Arc::new(backend.clone()), ScanReport::default());
        let mut scanner = Scanner::offline(Arc::clone(&config), settings);
        match scanner.scan(Batch::default()).await {
            Ok(offers) => (report.offers, report.labels) = (Some(offers), scanner.labels()),
            Err(outage) => report.down = Some(down_reason(&outage)),
        }
        BackendView { config, report, lists: None, cordons: Arc::clone(&cordons) }
    };
    let views = join_all(config.backends.iter().map(scan)).await;
    NodeSnapshot::new(settings.config.view(config).into(), views.into_iter(), cordons.clone(), None)
}
