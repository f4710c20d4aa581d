//! What the stand-in knows.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Plugin;
use crate::proto::{ContainerAllocateResponse, Device};

/// Ways to misbehave. Counts go down as they are used.
#[derive(Debug, Default)]
pub struct Faults {
    /// Refuse this many Register calls.
    pub refuse: u32,
    /// Never answer this many, nor dial back.
    pub ignore: u32,
    /// Accept this many, but answer with an error.
    pub lose_reply: u32,
    /// Accept this many, but never answer.
    pub withhold_reply: u32,
    /// Accept this many, but dial back only after the plugin has had an error.
    pub dial_late: u32,
    /// The time between hanging up on a plugin and marking its name stopped.
    pub teardown: Duration,
    /// PodResources lists no pods, as just after a restart.
    pub pods_unknown: bool,
    /// PodResources is not there at all. It takes effect at the next start.
    pub no_pod_resources: bool,
    /// Take Register from plugins in Go too, at the price of not reading its headers. It takes
    /// effect at the next start.
    pub any_authority: bool,
    /// Key registrations by name and socket, as kubelets after 1.36 do.
    pub keyed_by_socket: bool,
}

/// What the kubelet has seen of a resource since its start.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    /// The latest list, by ID.
    pub devices: BTreeMap<String, Device>,
    /// Whether a list has come since the latest registration.
    pub listed: bool,
    /// How many lists have come.
    pub lists: usize,
    /// How many registrations succeeded.
    pub registrations: usize,
    /// How many streams are open.
    pub streams: usize,
    /// The name of the latest registration's socket.
    pub endpoint: String,
    /// Whether it asked for PreStartContainer.
    pub pre_start: bool,
}

impl Seen {
    /// The IDs with spaces between, and `!` after an unhealthy one.
    pub fn summary(&self) -> String {
        let show = |device: &Device| {
            format!("{}{}", device.id, if device.health == "Healthy" { "" } else { "!" })
        };
        self.devices.values().map(show).collect::<Vec<_>>().join(" ")
    }

    /// The healthy IDs.
    pub fn healthy(&self) -> Vec<String> {
        self.devices
            .values()
            .filter(|device| device.health == "Healthy")
            .map(|device| device.id.clone())
            .collect()
    }
}

/// All resources together, since the kubelet's start.
#[derive(Debug, Clone, Copy)]
pub struct Tally {
    /// When it began to listen.
    pub started: Instant,
    /// When the latest list came.
    pub listed: Option<Instant>,
    /// How many lists have come.
    pub lists: usize,
    /// How many devices are healthy.
    pub healthy: usize,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) started: Option<Instant>,
    pub(super) listed: Option<Instant>,
    pub(super) plugin_dir: PathBuf,
    pub(super) faults: Faults,
    pub(super) resources: BTreeMap<String, Resource>,
    pub(super) allocations: Vec<Allocation>,
    pub(super) panics: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Resource {
    pub(super) seen: Seen,
    /// Where calls go. `None` once the endpoint is stopped.
    pub(super) plugin: Option<Plugin>,
    /// Those that it can hang up on, oldest first. Keyed by name alone, there is at most one.
    pub(super) clients: Vec<Client>,
}

#[derive(Debug)]
pub(super) struct Client {
    pub(super) endpoint: String,
    pub(super) plugin: Plugin,
    pub(super) hang_up: CancellationToken,
    pub(super) reopen: std::sync::Arc<tokio::sync::Notify>,
}

#[derive(Debug)]
pub(super) struct Allocation {
    pub(super) pod: String,
    pub(super) resource: String,
    pub(super) ids: Vec<String>,
    pub(super) init_container: bool,
    /// `None` while Allocate is in flight.
    pub(super) grant: Option<ContainerAllocateResponse>,
}

impl State {
    pub(super) fn resource(&mut self, name: &str) -> &mut Resource {
        self.resources.entry(name.to_owned()).or_default()
    }

    pub(super) fn take_list(&mut self, name: &str, devices: Vec<Device>) {
        self.listed = Some(Instant::now());
        let devices: BTreeMap<String, Device> =
            devices.into_iter().map(|d| (d.id.clone(), d)).collect();
        for allocation in self.allocations.iter().filter(|allocation| allocation.resource == name) {
            let missing = allocation.ids.iter().filter(|id| !devices.contains_key(*id));
            self.panics.extend(
                missing.map(|id| format!("{name} dropped {id}, which {} holds", allocation.pod)),
            );
        }
        let seen = &mut self.resource(name).seen;
        *seen = Seen { devices, listed: true, lists: seen.lists + 1, ..std::mem::take(seen) };
        self.write_checkpoint();
    }

    /// The real one writes it at each list and allocation, and not when a pod ends.
    pub(super) fn write_checkpoint(&self) {
        let entries = self.allocations.iter().filter_map(|allocation| {
            Some(json!({
                "PodUID": allocation.pod,
                "ContainerName": "main",
                "ResourceName": allocation.resource,
                "DeviceIDs": { "-1": allocation.ids },
                "AllocResp": BASE64_STANDARD.encode(allocation.grant.as_ref()?.encode_to_vec()),
            }))
        });
        let file =
            json!({ "Data": { "PodDeviceEntries": entries.collect::<Vec<_>>() }, "Checksum": 0 });
        crate::put(&self.plugin_dir.join("kubelet_internal_checkpoint"), file.to_string());
    }
}
