//! The keys that the core reads. The parser, the schema and the reference all go by these tables.

use devplug_inventory::Entry;

pub struct Key {
    pub name: &'static str,
    pub form: Form,
    /// As TOML.
    pub default: Option<&'static str>,
    pub help: &'static str,
}

/// What a key takes.
#[derive(Clone, Copy)]
pub enum Form {
    Text,
    Path,
    Paths,
    Flag,
    FlagOrText,
    /// At least this long.
    Duration(&'static str),
    /// From 1 to this.
    Count(Option<u32>),
    Choice(&'static [&'static str]),
    /// Paths, or tables of both paths and a key that takes a flag or text.
    Mappings(&'static str, bool),
    Variables,
    Address,
    // These depend on the backend.
    Selector,
    Options,
    Checks,
}

const fn key(name: &'static str, form: Form, default: &'static str, help: &'static str) -> Key {
    Key { name, form, default: if default.is_empty() { None } else { Some(default) }, help }
}

/// The only value that the key `version` may have.
pub(crate) const VERSION: i64 = 1;

pub(crate) const PLACEMENTS: &[&str] = &["pack", "spread", "near"];
pub(crate) const FRONT_ENDS: &[&str] = &["device-plugin", "dra"];

/// Of `[backend.NAME]`.
#[rustfmt::skip]
pub const BACKEND: &[Key] = &[
    key("library", Form::Path, "", "A vendor's backend."),
    key("wait_for", Form::Paths, "",
        "The backend runs only while all these exist. If one goes, its worker ends within a second, which closes all that it holds open."),
    key("scan_interval", Form::Duration("10ms"), "\"10s\"",
        "The longest time between scans. Kernel events prompt one at once. Unless it is set, it triples while nothing changes and all devices are healthy."),
    key("timeout", Form::Duration("10ms"), "\"10s\"",
        "The deadline of a call, after which the worker is replaced. Starting may take six times as long."),
    key("grace", Form::Duration("0s"), "\"10s\"", "How long devices stay healthy while their backend is down."),
    key("damping", Form::Duration("0s"), "\"2s\"",
        "How long a check must fail to make a device unhealthy, and then pass to restore it. Repeated flaps count as one failure. For a new device a failure counts at once."),
    key("hold_down", Form::Duration("0s"), "\"30s\"", "How long a device stays unhealthy after the end of a fault."),
    // The kubelet must learn that a device is unhealthy before it can safely lose it.
    key("forget_after", Form::Duration("1s"), "\"30s\"", "How long a device that left stays listed as unhealthy, at least."),
];

/// Of `[[resource]]`.
#[rustfmt::skip]
pub const RESOURCE: &[Key] = &[
    key("name", Form::Text, "", "What pods ask for. With `{attribute}`, one resource for each value. Required."),
    key("backend", Form::Text, "", "Where its devices come from. Required."),
    key("via", Form::Choice(FRONT_ENDS), "\"device-plugin\"", "How pods get it. It holds for the whole resource."),
    key("match", Form::Selector, "", "The devices that it takes. Without it, all that earlier entries left."),
    key("exclude", Form::Selector, "", "Devices that it leaves to later entries all the same."),
    key("replicas", Form::Count(Some(Entry::MAX_REPLICAS)), "1", "How many containers can share each device."),
    key("max_request", Form::Count(None), "",
        "The most that one container may ask for. The scheduler does not know of it, so a pod that asks for more fails on the node. It holds for the whole resource."),
    key("options", Form::Options, "", "The backend's own settings for this entry."),
    key("nodes", Form::Mappings("permissions", false), "", "Device nodes to add to each container that gets a device."),
    key("mounts", Form::Mappings("read_only", true), "", "Mounts to add."),
    key("env", Form::Variables, "", "Variables to add."),
    key("devices_env", Form::Text, "", "A variable that lists the granted devices' IDs, joined by commas."),
    key("cdi", Form::Flag, "false", "Hands devices over through CDI."),
    key("cdi_annotation", Form::FlagOrText, "false",
        "The same, through an annotation. Text is a prefix other than `cdi.k8s.io/`."),
    key("topology", Form::Flag, "true", "Tells the kubelet the devices' NUMA nodes."),
    key("placement", Form::Choice(PLACEMENTS), "", "Which free devices a container gets. It holds for the whole resource."),
    key("ignore", Form::Checks, "", "The backend's checks that do not count for this entry's devices."),
];

/// Of `[dra]`.
#[rustfmt::skip]
pub const DRA: &[Key] = &[
    key("driver", Form::Text, "", "The driver's name in slices and classes. Each instance on a node needs its own. Required."),
    key("release_after", Form::Duration("1s"), "\"5m\"",
        "How long a claim must have been gone from the API, at least, before its devices are released without the kubelet's word."),
];

/// Of `[metrics]`.
#[rustfmt::skip]
pub const METRICS: &[Key] = &[
    key("listen", Form::Address, "",
        "Where to serve `/metrics`, as in `\"127.0.0.1:9420\"`. A port alone means all IPv4 addresses. Required."),
];

pub(crate) fn names(keys: &[Key]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}
