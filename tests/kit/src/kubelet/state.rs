//! This module defines the stand-in kubelet's state, and writes its checkpoint.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Plugin;
use crate::proto::{ContainerAllocateResponse, Device};

/// The ways in which the kubelet can misbehave. Each count goes down as it is used.
#[derive(Debug, Default)]
pub struct Faults {
    /// The number of Register calls to refuse.
    pub refuse: u32,
    /// The number of Register calls to leave unanswered, without connecting to the plugin.
    pub ignore: u32,
    /// The number of Register calls to accept but answer with an error.
    pub lose_reply: u32,
    /// The number of Register calls to accept but never answer.
    pub withhold_reply: u32,
    /// The number of Register calls for which the kubelet connects only after the plugin has
    /// received an error.
    pub dial_late: u32,
    /// The time between a Register call and connecting to the plugin.
    pub before_dial: Duration,
    /// The time between hanging up on a plugin and marking its name stopped.
    pub teardown: Duration,
    /// Whether PodResources lists no pods, as happens just after a restart.
    pub pods_unknown: bool,
    /// Whether PodResources is absent altogether. A change takes effect at the next start.
    pub no_pod_resources: bool,
    /// Whether Register is accepted from plugins in Go too, at the price of not reading its
    /// headers. A change takes effect at the next start.
    pub any_authority: bool,
    /// Whether registrations are keyed by name and socket, as in kubelets after 1.36. There
    /// a resource stops only when its last stream ends, and a socket cannot register twice. Change
    /// this only while nothing is registered.
    pub keyed_by_socket: bool,
}

/// What the kubelet has seen of a resource since the kubelet started.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    /// The devices of the latest list, keyed by ID.
    pub devices: BTreeMap<String, Device>,
    /// Whether a list has come since the latest registration.
    pub listed: bool,
    /// The number of lists received.
    pub lists: usize,
    /// The number of registrations that succeeded.
    pub registrations: usize,
    /// The number of registrations that failed after the kubelet had begun to connect.
    pub failed_registrations: usize,
    /// How often the resource was stopped. Until the next list, each pod is then rejected.
    pub stops: usize,
    /// The number of open streams.
    pub streams: usize,
    /// The name of the socket that gets the calls.
    pub endpoint: String,
    /// Whether the plugin asked for PreStartContainer.
    pub pre_start: bool,
}

impl Seen {
    /// Returns the sorted IDs with spaces between them, and `!` after each unhealthy one.
    pub fn summary(&self) -> String {
        let show = |device: &Device| {
            format!("{}{}", device.id, if device.health == "Healthy" { "" } else { "!" })
        };
        self.devices.values().map(show).collect::<Vec<_>>().join(" ")
    }

    /// Returns the IDs of the healthy devices.
    pub fn healthy(&self) -> Vec<String> {
        self.devices
            .values()
            .filter(|device| device.health == "Healthy")
            .map(|device| device.id.clone())
            .collect()
    }
}

/// The totals over all resources since the kubelet started.
#[derive(Debug, Clone, Copy)]
pub struct Totals {
    /// The time at which the kubelet began to listen.
    pub started: Instant,
    /// The time at which the latest list arrived.
    pub listed: Option<Instant>,
    /// The number of lists received.
    pub lists: usize,
    /// The number of healthy devices.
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
    /// The pods of [`Kubelet::run`](super::Kubelet::run), each with its DRA claims.
    pub(super) pods: BTreeMap<String, Vec<String>>,
    /// The number of PodResources' lists that were answered.
    pub(super) pod_lists: usize,
    pub(super) panics: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Resource {
    pub(super) seen: Seen,
    /// The connection that calls go to, or `None` once the endpoint is stopped.
    pub(super) active: Option<Client>,
    /// The connections that calls may go to, oldest first, if registrations are keyed by socket.
    pub(super) connected: Vec<Client>,
    /// The clients that the kubelet can hang up on, oldest first. There is at most one if
    /// registrations are keyed by name alone.
    pub(super) clients: Vec<Client>,
    /// The clients whose records were erased. Nothing closes their connections.
    pub(super) erased: Vec<Client>,
}

impl Resource {
    /// Sends the calls to `client` from now on.
    pub(super) fn activate(&mut self, client: Client) {
        self.seen.endpoint.clone_from(&client.endpoint);
        self.seen.pre_start = client.pre_start;
        self.active = Some(client);
    }

    pub(super) fn stop(&mut self) {
        self.active = None;
        self.seen.stops += 1;
        self.seen.devices.values_mut().for_each(|device| device.health = "Unhealthy".to_owned());
    }
}

#[derive(Debug, Clone)]
pub(super) struct Client {
    pub(super) endpoint: String,
    pub(super) plugin: Plugin,
    pub(super) pre_start: bool,
    pub(super) hang_up: CancellationToken,
    pub(super) reopen: std::sync::Arc<tokio::sync::Notify>,
}

#[derive(Debug)]
pub(super) struct Allocation {
    pub(super) pod: String,
    pub(super) resource: String,
    pub(super) ids: Vec<String>,
    pub(super) init_container: bool,
    /// The plugin's reply, or `None` while Allocate is in flight.
    pub(super) grant: Option<ContainerAllocateResponse>,
    /// The panics that follow if the Allocate in flight succeeds. After one that fails, the real
    /// kubelet does not look the devices up.
    pub(super) pending_panics: Vec<String>,
}

impl State {
    pub(super) fn resource(&mut self, name: &str) -> &mut Resource {
        self.resources.entry(name.to_owned()).or_default()
    }

    pub(super) fn take_list(&mut self, name: &str, devices: Vec<Device>) {
        self.listed = Some(Instant::now());
        let devices: BTreeMap<String, Device> =
            devices.into_iter().map(|d| (d.id.clone(), d)).collect();
        for allocation in self.allocations.iter_mut().filter(|one| one.resource == name) {
            let missing = allocation.ids.iter().filter(|id| !devices.contains_key(*id));
            let panics = match allocation.grant {
                Some(_) => &mut self.panics,
                None => &mut allocation.pending_panics,
            };
            panics.extend(
                missing.map(|id| format!("{name} dropped {id}, which {} holds", allocation.pod)),
            );
        }
        let seen = &mut self.resource(name).seen;
        *seen = Seen { devices, listed: true, lists: seen.lists + 1, ..std::mem::take(seen) };
        self.write_checkpoint();
    }

    /// Writes the checkpoint. The real kubelet does so at each list and allocation, and not when a
    /// pod ends.
    pub(super) fn write_checkpoint(&self) {
        let entries = self.allocations.iter().filter_map(|allocation| {
            let listed = self.resources.get(&allocation.resource).map(|one| &one.seen.devices);
            let topology =
                listed.and_then(|all| all.get(allocation.ids.first()?)?.topology.as_ref());
            let numa_node = topology.map_or(-1, |topology| topology.nodes[0].id).to_string();
            Some(json!({
                "PodUID": allocation.pod,
                "ContainerName": "main",
                "ResourceName": allocation.resource,
                "DeviceIDs": { numa_node: allocation.ids },
                "AllocResp": BASE64_STANDARD.encode(allocation.grant.as_ref()?.encode_to_vec()),
            }))
        });
        let file =
            json!({ "Data": { "PodDeviceEntries": entries.collect::<Vec<_>>() }, "Checksum": 0 });
        crate::put(&devplug_node::checkpoint::path(&self.plugin_dir), file.to_string());
    }
}
