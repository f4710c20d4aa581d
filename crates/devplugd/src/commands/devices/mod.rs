//! `devplugd devices`. The types here are its JSON output, so fields may only be added.

mod text;

use std::collections::BTreeMap;
use std::time::Instant;

use devplug_hotplug::Batch;
use devplug_inventory::{Holds, Ledger, Offer, Offers};
use devplug_sdk::Value;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use super::output;
use crate::Exit;
use crate::cli::{Common, Output};
use crate::config::BackendConfig;
use crate::pipeline::Scanner;

#[derive(Default, Serialize)]
struct Survey {
    backends: Vec<Backend>,
    resources: Vec<Resource>,
    unoffered: Vec<Unoffered>,
}

#[derive(Serialize)]
struct Backend {
    name: String,
    status: Status,
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Waiting,
    Failed,
}

#[derive(Serialize)]
struct Resource {
    name: String,
    backend: String,
    devices: Vec<Offered>,
}

#[derive(Serialize)]
struct Offered {
    #[serde(flatten)]
    device: Device,
    replicas: u32,
    healthy: bool,
    reason: Option<String>,
}

#[derive(Serialize)]
struct Unoffered {
    backend: String,
    #[serde(flatten)]
    device: Device,
    reason: String,
}

#[derive(Serialize)]
struct Device {
    id: String,
    parent: Option<String>,
    numa_node: Option<u32>,
    #[serde(serialize_with = "attributes")]
    attributes: BTreeMap<String, Value>,
}

pub fn devices(common: &Common, output: &Output) -> Exit {
    super::block_on(async {
        let mut loaded = common.source().load();
        if let Ok(config) = &mut loaded {
            // Each shows as its backend's failure.
            super::describe_libraries(config, common).await;
        }
        let Some(config) = super::report(loaded, common) else { return Exit::BadUsage };
        let (_, no_holds) = watch::channel(Holds::default());
        let scan = async |backend: &BackendConfig| {
            Scanner::new(backend, common, no_holds.clone(), watch::channel(false).1)
                .scan(Batch::default())
                .await
        };
        let mut survey = Survey::default();
        for (backend, result) in
            config.backends.iter().zip(join_all(config.backends.iter().map(scan)).await)
        {
            let status = match &result {
                Ok(offers) => {
                    survey.add(backend, offers);
                    Status::Ok
                }
                Err(outage) if outage.is_waiting() => Status::Waiting,
                Err(_) => Status::Failed,
            };
            let reason = result.err().map(|outage| outage.to_string());
            survey.backends.push(Backend { name: backend.name.clone(), status, reason });
        }
        let failed = survey.backends.iter().any(|backend| backend.status == Status::Failed);
        let exit = if failed { Exit::Failed } else { Exit::Fine };
        if output.json {
            output::print_json(&survey, exit)
        } else {
            output::print(&text::render(&survey), exit)
        }
    })
}

impl Survey {
    fn add(&mut self, backend: &BackendConfig, offers: &Offers) {
        let mut ledger = Ledger::new(backend.entries.clone().into(), backend.forget_after);
        let listing = ledger.resolve(offers, &Holds::default(), Instant::now());
        for resource in &listing.resources {
            let mut offers: Vec<&Offer> = resource.offers().collect();
            offers.sort_by_key(|offer| offer.rank);
            let devices = offers.into_iter().map(|offer| {
                let reason = offer.device.health.reason().map(str::to_owned);
                Offered {
                    device: (&offer.device).into(),
                    replicas: offer.replicas,
                    healthy: reason.is_none(),
                    reason,
                }
            });
            let (name, backend) = (resource.name.to_string(), backend.name.clone());
            self.resources.push(Resource { name, backend, devices: devices.collect() });
        }
        self.unoffered.extend(offers.unoffered.iter().chain(&listing.left_out).map(|unoffered| {
            Unoffered {
                backend: backend.name.clone(),
                device: (&unoffered.device).into(),
                reason: unoffered
                    .reason
                    .clone()
                    .unwrap_or_else(|| "no resource takes it".to_owned()),
            }
        }));
    }
}

impl From<&devplug_sdk::Device> for Device {
    fn from(device: &devplug_sdk::Device) -> Self {
        Self {
            id: device.id.to_string(),
            parent: device.parent.as_ref().map(ToString::to_string),
            numa_node: device.locality.numa_node,
            attributes: device.attributes.clone(),
        }
    }
}

fn attributes<S: serde::Serializer>(
    all: &BTreeMap<String, Value>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(all.iter().map(|(name, value)| (name, to_json(value))))
}

/// As the config would match it.
fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Integer(number) => json!(number),
        Value::Boolean(flag) => json!(flag),
        Value::List(items) => items.iter().map(to_json).collect(),
        other => json!(other.to_string()),
    }
}
