//! This module writes the TOML that has the same effect as the settings of NVIDIA's plugin.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::flags::Flags;
use super::time_slicing::{SharedResource, TimeSlicing};
use crate::toml_text::{any_of, section};

/// The plugin and devplugd both ignore these XIDs by default.
const DEFAULT_IGNORED_XIDS: [u32; 6] = [13, 31, 43, 45, 68, 109];

pub(super) fn write(flags: &Flags, time_slicing: &TimeSlicing) -> String {
    let match_on = |key: &str, value: &str| {
        Some(Value::Table(Table::from_iter([(key.to_owned(), value.into())])))
    };
    let entry = |name: &str, selector: Option<Value>, shared: Option<&SharedResource>| {
        let suffix =
            if shared.is_some() && time_slicing.rename_by_default { ".shared" } else { "" };
        let name = Value::String(format!("nvidia.com/{name}{suffix}"));
        let mut entry =
            Table::from_iter([("name".into(), name), ("backend".into(), "nvidia".into())]);
        entry.extend(selector.map(|selector| ("match".into(), selector)));
        if let Some(shared) = shared {
            entry.insert("replicas".into(), Value::from(shared.replicas));
            entry.extend(
                time_slicing
                    .fail_requests_greater_than_one
                    .then(|| ("max_request".into(), Value::from(1))),
            );
            let packs = flags.has("sharedDevicesAllocationPolicy", "packed");
            entry.extend(packs.then(|| ("placement".into(), "pack".into())));
        }
        entry.extend(grant_settings(flags));
        section("[[resource]]", &entry)
    };

    let whole_gpus = match_on("kind", "gpu").filter(|_| !flags.has("migStrategy", "single"));
    let mut sections = vec![
        section("[backend.nvidia]", &backend(flags)),
        entry("gpu", whole_gpus, time_slicing.resources.iter().find(|shared| shared.name == "gpu")),
    ];
    for (shared, profile) in
        time_slicing.resources.iter().filter_map(|shared| Some((shared, shared.profile()?)))
    {
        sections.push(entry(
            &shared.name,
            match_on("profile", &glob::Pattern::escape(&profile)),
            Some(shared),
        ));
    }
    if flags.has("migStrategy", "mixed") {
        sections.push(entry("mig-{profile}", match_on("kind", "mig"), None));
    }
    sections.join("\n")
}

fn backend(flags: &Flags) -> Table {
    let mut table = Table::new();
    let host_root = flags.get("nvidiaDriverRoot").unwrap_or("/");
    let container_root = flags.get("containerDriverRoot").unwrap_or(host_root);
    table.extend((container_root != "/").then(|| ("driver_root".into(), container_root.into())));
    table.extend(
        (container_root != host_root).then(|| ("host_driver_root".into(), host_root.into())),
    );
    let dev_root = flags.get("nvidiaDevRoot").filter(|dev_root| *dev_root != host_root);
    table.extend(dev_root.map(|dev_root| ("host_dev_root".into(), dev_root.into())));

    let mut ignored = &flags.numbers("disabledXids") | &DEFAULT_IGNORED_XIDS.into();
    ignored.retain(|xid| {
        !flags.has("enabledXids", "all") && !flags.numbers("enabledXids").contains(xid)
    });
    if ignored != BTreeSet::from(DEFAULT_IGNORED_XIDS) {
        table.insert(
            "ignore_xids".into(),
            Value::Array(ignored.into_iter().map(Value::from).collect()),
        );
    }
    table
}

/// Returns the keys that all entries share, which say how a GPU is granted and whether XIDs are
/// ignored.
fn grant_settings(flags: &Flags) -> Table {
    let uses = |strategy: &str| {
        flags
            .get("deviceListStrategy")
            .map_or(strategy == "envvar", |_| flags.has("deviceListStrategy", strategy))
    };
    let mut table = Table::new();
    table.extend(uses("cdi-cri").then(|| ("cdi".into(), Value::Boolean(true))));
    let prefix = flags.get("cdiAnnotationPrefix").filter(|prefix| *prefix != "cdi.k8s.io/");
    let annotation = prefix.map_or(Value::Boolean(true), Value::from);
    table.extend(uses("cdi-annotations").then(|| ("cdi_annotation".into(), annotation)));

    let mut grant_methods: Vec<Value> = Vec::new();
    grant_methods.extend(uses("envvar").then(|| "variable".into()));
    grant_methods.extend(uses("volume-mounts").then(|| "mounts".into()));
    // With CDI alone, the plugin passes no device files.
    grant_methods.extend(
        (!grant_methods.is_empty() && flags.has("passDeviceSpecs", "true")).then(|| "nodes".into()),
    );
    let mut options = Table::new();
    if !grant_methods.is_empty() && (!table.is_empty() || grant_methods != ["variable".into()]) {
        options.insert("hand_over".into(), any_of(grant_methods));
    }
    options.extend(flags.has("deviceIDStrategy", "index").then(|| ("ids".into(), "index".into())));
    for feature in ["gds", "mofed", "gdrcopy"] {
        options.extend(
            flags
                .has(&format!("{feature}Enabled"), "true")
                .then(|| (feature.into(), Value::Boolean(true))),
        );
    }
    table.extend((!options.is_empty()).then(|| ("options".into(), Value::Table(options))));
    if flags.has("disabledXids", "all") && !flags.has("enabledXids", "all") {
        table.insert("ignore".into(), Value::Array(vec!["xid".into()]));
    }
    table
}
