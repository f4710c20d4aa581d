//! These tables list the config keys that do not belong to any one backend. The parser, the JSON
//! Schema and the config reference are all derived from them.

use devplug_inventory::Entry;

/// The description of one config key.
pub struct Key {
    /// The key as it is written in the file.
    pub name: &'static str,
    pub(crate) value_type: ValueType,
    /// The default value, written as TOML.
    pub(crate) default: Option<&'static str>,
    /// The key's description in the config reference and the JSON Schema.
    pub(crate) help: &'static str,
}

/// The type of value that a key takes.
#[derive(Clone, Copy)]
pub(crate) enum ValueType {
    String,
    Path,
    Paths,
    Boolean,
    BooleanOrString,
    /// A duration from `min` to 24 hours.
    Duration {
        min: &'static str,
    },
    /// An integer from 1 to `max`.
    Count {
        max: Option<u32>,
    },
    /// One of these strings.
    Choice(&'static [&'static str]),
    /// A list of paths, or of tables with `host_path`, `container_path` and `extra_key`. The extra
    /// key takes either a boolean or a device file's permissions.
    PathMappings {
        extra_key: &'static str,
        is_boolean: bool,
    },
    EnvironmentVariables,
    Address,
    /// Conditions on the attributes that the backend declares.
    Selector,
    /// The options that the backend declares for an entry.
    Options,
    /// Some of those options, each with the values that it may have.
    AllowedOptions,
    /// The names of health checks that the backend declares.
    HealthChecks,
}

/// Returns a key's description. An empty `default` means that the key has none.
const fn key(
    name: &'static str,
    value_type: ValueType,
    default: &'static str,
    help: &'static str,
) -> Key {
    Key { name, value_type, default: if default.is_empty() { None } else { Some(default) }, help }
}

/// The only value that the key `version` may have.
pub(crate) const VERSION: i64 = 1;

pub(crate) const PLACEMENTS: &[&str] = &["pack", "spread", "near"];
pub(crate) const TAINT_EFFECTS: &[&str] = &["NoSchedule", "NoExecute"];
pub(crate) const FRONT_ENDS: &[&str] = &["device-plugin", "dra"];

/// The keys of `[backend.NAME]` that every backend has.
pub const BACKEND: &[Key] = &[
    key(
        "library",
        ValueType::Path,
        "",
        "The path of a vendor's backend, which is a shared library. A built-in backend needs no \
         such key.",
    ),
    key(
        "node_selector",
        ValueType::String,
        "",
        "The backend runs only on nodes whose labels fit this selector, such as \
         `\"example.com/pool=dev\"`. It needs `[cluster]`.",
    ),
    key(
        "wait_for",
        ValueType::Paths,
        "",
        "The backend runs only while all of these paths exist. If one disappears, the backend's \
         worker process ends within a second, which closes every file that it has open.",
    ),
    key(
        "scan_interval",
        ValueType::Duration { min: "10ms" },
        "\"10s\"",
        "The longest time between two scans of the hardware. A kernel event triggers a scan at \
         once. If you do not set this key, the interval is three times as long while nothing \
         changes and all devices are healthy.",
    ),
    key(
        "timeout",
        ValueType::Duration { min: "10ms" },
        "\"10s\"",
        "How long one call to the backend, such as a scan, may take. After that, devplugd \
         replaces the backend's worker process. The backend's start may take six times as long.",
    ),
    key(
        "grace",
        ValueType::Duration { min: "0s" },
        "\"10s\"",
        "How long devices stay healthy while their backend is down.",
    ),
    key(
        "damping",
        ValueType::Duration { min: "0s" },
        "\"2s\"",
        "How long a health check must fail before the device turns unhealthy, and how long it \
         must then pass before the device is healthy again. A check that keeps flapping counts as \
         one continuous failure. For a new device, a failure counts at once.",
    ),
    key(
        "hold_down",
        ValueType::Duration { min: "0s" },
        "\"30s\"",
        "The recovery delay, which is how long a device stays unhealthy after its fault has \
         ended.",
    ),
    // The kubelet must learn that a device is unhealthy before it can safely lose it.
    key(
        "forget_after",
        ValueType::Duration { min: "1s" },
        "\"30s\"",
        "The minimum time for which a device that has disappeared stays in the kubelet's device \
         list, marked as unhealthy.",
    ),
];

/// The keys of `[[resource]]`.
pub(crate) const RESOURCE: &[Key] = &[
    key(
        "name",
        ValueType::String,
        "",
        "The name of the resource that pods ask for, such as `example.com/fuse`. With an \
         `{attribute}` placeholder, the entry makes one resource for each value of that \
         attribute. This key is required.",
    ),
    key(
        "backend",
        ValueType::String,
        "",
        "The name of the backend that the devices come from. This key is required.",
    ),
    key(
        "via",
        ValueType::Choice(FRONT_ENDS),
        "\"device-plugin\"",
        "The Kubernetes API through which pods get the resource: the device plugin API or DRA. \
         The setting applies to the whole resource.",
    ),
    key(
        "node_selector",
        ValueType::String,
        "",
        "The entry applies only to nodes whose labels fit this selector, such as \
         `\"example.com/pool=dev\"`. It needs `[cluster]`.",
    ),
    key(
        "match",
        ValueType::Selector,
        "",
        "The attributes that a device must have for this entry to take it. Without this key, the \
         entry takes all the devices that earlier entries left.",
    ),
    key(
        "exclude",
        ValueType::Selector,
        "",
        "The attributes of devices that this entry leaves to later entries, even if they fit \
         `match`.",
    ),
    key(
        "replicas",
        ValueType::Count { max: Some(Entry::MAX_REPLICAS) },
        "1",
        "The number of containers that can share each device or, with DRA, of claims. The replicas \
         of all devices of a resource must fit in the kubelet's device list, which holds 4 MiB.",
    ),
    key(
        "max_request",
        ValueType::Count { max: None },
        "",
        "The largest amount of the resource that one container may ask for. The scheduler does \
         not know this limit, so a pod that asks for more is scheduled and then fails on the \
         node. The setting applies to the whole resource.",
    ),
    key("options", ValueType::Options, "", "The backend's own options for this entry."),
    key(
        "nodes",
        ValueType::PathMappings { extra_key: "permissions", is_boolean: false },
        "",
        "Extra device files for each container that gets one of the entry's devices.",
    ),
    key(
        "mounts",
        ValueType::PathMappings { extra_key: "read_only", is_boolean: true },
        "",
        "Extra mounts for each container that gets one of the entry's devices.",
    ),
    key(
        "env",
        ValueType::EnvironmentVariables,
        "",
        "Extra environment variables for each container that gets one of the entry's devices.",
    ),
    key(
        "devices_env",
        ValueType::String,
        "",
        "The name of an environment variable that receives the IDs of the devices granted to the \
         container, separated by commas.",
    ),
    key(
        "cdi",
        ValueType::Boolean,
        "false",
        "Whether devices are granted to containers through the Container Device Interface (CDI).",
    ),
    key(
        "cdi_annotation",
        ValueType::BooleanOrString,
        "false",
        "Whether devices are granted through CDI, with their CDI names passed in an annotation. A \
         string turns this on and replaces the annotation's standard prefix, `cdi.k8s.io/`.",
    ),
    key(
        "topology",
        ValueType::Boolean,
        "true",
        "Whether devplugd tells the kubelet the NUMA nodes of each device.",
    ),
    key(
        "placement",
        ValueType::Choice(PLACEMENTS),
        "",
        "How devplugd chooses which of the free devices a container gets. The setting applies to \
         the whole resource.",
    ),
    key(
        "ignore",
        ValueType::HealthChecks,
        "",
        "The backend's health checks that are turned off for this entry's devices.",
    ),
    key(
        "expect",
        ValueType::Count { max: None },
        "",
        "The number of devices that the node should have for the entries of this name, without \
         counting replicas. With fewer, the condition `DevicesHealthy` is false.",
    ),
    key(
        "evict_after",
        ValueType::Duration { min: "0s" },
        "",
        "How long a device must have failed before its pods are evicted. Without this key, no pod \
         is evicted. The setting applies to the whole resource, and needs `[cluster]`.",
    ),
    key(
        "taint",
        ValueType::Choice(TAINT_EFFECTS),
        "\"NoSchedule\"",
        "The effect of the taint on a failed or cordoned device. With `NoExecute`, Kubernetes \
         deletes the device's pods. The setting applies to the whole resource, and needs DRA.",
    ),
    key(
        "claim_options",
        ValueType::AllowedOptions,
        "",
        "The `options` that a ResourceClaim or a DeviceClass may set, each with the list of values \
         that it may have. It needs DRA.",
    ),
    key(
        "extended_resource",
        ValueType::Boolean,
        "false",
        "Whether DRA also serves pods that ask for the resource in `resources.limits`. The chart \
         then gives the resource's DeviceClass an `extendedResourceName`. It needs DRA.",
    ),
];

/// The keys of `[cluster]`.
pub(crate) const CLUSTER: &[Key] = &[
    key("labels", ValueType::Boolean, "true", "Whether the node gets labels for its devices."),
    key(
        "nfd_dir",
        ValueType::Path,
        "",
        "Node Feature Discovery's directory of feature files, which is usually \
         `/etc/kubernetes/node-feature-discovery/features.d`. With this key, the labels go there \
         and not to the Node.",
    ),
    key("events", ValueType::Boolean, "true", "Whether the node and its pods get Events."),
    key(
        "condition",
        ValueType::Boolean,
        "true",
        "Whether the node gets the condition `DevicesHealthy`.",
    ),
    key(
        "node_devices",
        ValueType::Boolean,
        "true",
        "Whether the node gets a NodeDevices object, and follows the cordons in its spec.",
    ),
    key(
        "max_evicting_nodes",
        ValueType::Count { max: None },
        "10",
        "No pod is evicted while more nodes than this have pods to evict. The nodes are counted \
         by their NodeDevices objects.",
    ),
];

/// The keys of `[dra]`.
pub(crate) const DRA: &[Key] = &[
    key(
        "driver",
        ValueType::String,
        "",
        "The name of the DRA driver, as it appears in ResourceSlices and DeviceClasses. Each \
         instance of devplugd on a node needs a name of its own. This key is required.",
    ),
    key(
        "release_after",
        ValueType::Duration { min: "1s" },
        "\"5m\"",
        "The minimum time for which a ResourceClaim must be missing from the API server before \
         devplugd releases its devices, if the kubelet never unprepares the claim.",
    ),
    key(
        "metadata_files",
        ValueType::Boolean,
        "true",
        "Whether containers get files with the attributes of their claims' devices, which \
         KubeVirt needs.",
    ),
];

/// The keys of `[metrics]`.
pub(crate) const METRICS: &[Key] = &[key(
    "listen",
    ValueType::Address,
    "",
    "The address at which the daemon serves `/metrics`, such as `\"127.0.0.1:9420\"`. A port \
         without an address means all IPv4 addresses. This key is required.",
)];

pub(crate) fn names(keys: &[Key]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}
