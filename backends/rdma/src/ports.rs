//! This module judges adapters by the state of their ports. Each read asks the card, so each
//! adapter has a background thread.

use std::sync::Arc;
use std::time::Duration;

use devplug_sdk::{Host, ScanRequest};
use devplug_sysfs::{BackgroundReader, BlockingFile, BlockingRead, RdmaPort};

use crate::adapter::Adapter;

/// A scan waits this long for ports that have never been read.
const TIMEOUT: Duration = Duration::from_secs(1);

struct StateRead;

impl BlockingRead for StateRead {
    /// The name of the adapter, and the port's attribute.
    type Key = (String, BlockingFile);
    type Value = Option<String>;
    type Group = String;
    const THREAD_NAME: &'static str = "rdma-port";

    fn group((adapter, _): &Self::Key) -> String {
        adapter.clone()
    }

    fn read(&self, (_, file): &Self::Key) -> Option<String> {
        file.read().ok()?
    }

    fn can_change(_: &Self::Key, _: &Self::Value) -> bool {
        true
    }
}

pub(crate) struct PortReader(BackgroundReader<StateRead>);

impl PortReader {
    pub(crate) fn new(host: Arc<dyn Host>) -> Self {
        Self(BackgroundReader::new(StateRead, host, TIMEOUT))
    }

    /// Sets the outage of each adapter. A port whose state is unknown counts as active.
    pub(crate) fn judge(&mut self, adapters: &mut [Adapter], request: &ScanRequest) {
        self.0.begin_scan();
        self.0.invalidate_for(request);
        let key = |port: &RdmaPort| Some((port.device.clone(), port.state()?));
        for key in adapters.iter().flat_map(|adapter| &adapter.ports).filter_map(key) {
            self.0.get(key);
        }
        while self.0.fetch() {}
        for adapter in adapters {
            let outage = |port: &RdmaPort| port.outage(self.0.peek(&key(port)?)?.as_ref()?);
            adapter.outage = of_all(adapter.ports.iter().map(outage));
        }
    }
}

/// Joins the outages if each item has one. Many cards have a second port with no cable.
pub(crate) fn of_all(outages: impl Iterator<Item = Option<String>>) -> Option<String> {
    let all = outages.collect::<Option<Vec<String>>>()?;
    (!all.is_empty()).then(|| all.join(", and "))
}
