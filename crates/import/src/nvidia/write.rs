//! This module writes the TOML that has the same effect as the settings of NVIDIA's plugin.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::flags::Flags;
use super::keys::HOOKS;
use super::settings::Settings;
use super::sharing::SharedResource;
use crate::toml_text::{any_of, section};

/// The plugin ignores these XIDs by default.
const DEFAULT_IGNORED_XIDS: [u32; 6] = [13, 31, 43, 45, 68, 109];
/// devplugd finds the CDI hooks in these directories by itself.
const HOOK_DIRS: [&str; 2] = ["/usr/bin/", "/usr/local/nvidia/toolkit/"];
/// These flags of a config file go into `[backend.nvidia]`.
pub(super) const BACKEND_FLAGS: [&str; 6] = [
    "nvidiaDriverRoot",
    "containerDriverRoot",
    "nvidiaDevRoot",
    "deviceDiscoveryStrategy",
    "mpsRoot",
    "nvidiaCTKPath",
];

pub(super) fn write(settings: &Settings) -> String {
    let backend = backend(&settings.flags, settings.sharing.is_mps);
    let mut sections = vec![section("[backend.nvidia]", &backend)];
    sections.extend(entries(settings).iter().map(|entry| section("[[resource]]", entry)));
    sections.join("\n")
}

pub(super) fn entries(Settings { flags, sharing }: &Settings) -> Vec<Table> {
    let match_on = |key: &str, value: &str| {
        Some(Value::Table(Table::from_iter([(key.to_owned(), value.into())])))
    };
    let entry = |name: &str, selector: Option<Value>, shared: Option<&SharedResource>| {
        let suffix = if shared.is_some() && sharing.rename_by_default { ".shared" } else { "" };
        let name = Value::String(format!("nvidia.com/{name}{suffix}"));
        let mut entry =
            Table::from_iter([("name".into(), name), ("backend".into(), "nvidia".into())]);
        entry.extend(selector.map(|selector| ("match".into(), selector)));
        if let Some(shared) = shared {
            entry.insert("replicas".into(), Value::from(shared.replicas));
            entry.extend(
                sharing
                    .fail_requests_greater_than_one
                    .then(|| ("max_request".into(), Value::from(1))),
            );
            let packs = flags.has("sharedDevicesAllocationPolicy", "packed");
            entry.extend(packs.then(|| ("placement".into(), "pack".into())));
        }
        entry.extend(grant_settings(flags, shared.is_some() && sharing.is_mps));
        entry
    };

    let whole_gpus = match_on("kind", "gpu").filter(|_| !flags.has("migStrategy", "single"));
    let mut entries = vec![entry(
        "gpu",
        whole_gpus,
        sharing.resources.iter().find(|shared| shared.name == "gpu"),
    )];
    for (shared, profile) in
        sharing.resources.iter().filter_map(|shared| Some((shared, shared.profile()?)))
    {
        entries.push(entry(
            &shared.name,
            match_on("profile", &glob::Pattern::escape(&profile)),
            Some(shared),
        ));
    }
    if flags.has("migStrategy", "mixed") {
        entries.push(entry("mig-{profile}", match_on("kind", "mig"), None));
    }
    entries
}

pub(super) fn backend(flags: &Flags, is_mps: bool) -> Table {
    let mut table = Table::new();
    let host_root = flags.get("nvidiaDriverRoot").unwrap_or("/");
    let container_root = flags.get("containerDriverRoot").unwrap_or(host_root);
    table.extend((container_root != "/").then(|| ("driver_root".into(), container_root.into())));
    table.extend(
        (container_root != host_root).then(|| ("host_driver_root".into(), host_root.into())),
    );
    let dev_root = flags.get("nvidiaDevRoot").filter(|dev_root| *dev_root != host_root);
    table.extend(dev_root.map(|dev_root| ("host_dev_root".into(), dev_root.into())));
    let is_usual = |path: &&str| HOOK_DIRS.iter().any(|dir| path.starts_with(dir));
    for (key, value) in [
        ("platform", flags.get("deviceDiscoveryStrategy").filter(|platform| *platform != "auto")),
        ("mps_root", flags.get("mpsRoot").filter(|root| is_mps && *root != "/run/nvidia/mps")),
        ("cdi_hook", flags.get("nvidiaCTKPath").filter(|path| !is_usual(path))),
    ] {
        table.extend(value.map(|value| (key.into(), value.into())));
    }
    let hooks = HOOKS[1..].iter().filter(|hook| flags.has("disabledHooks", hook));
    let hooks = Vec::from_iter(hooks.map(|hook| Value::from(*hook)));
    table.extend((!hooks.is_empty()).then(|| ("disable_cdi_hooks".into(), any_of(hooks))));

    let mut ignored = &flags.numbers("disabledXids") | &DEFAULT_IGNORED_XIDS.into();
    ignored.retain(|xid| {
        !flags.has("enabledXids", "all") && !flags.numbers("enabledXids").contains(xid)
    });
    // devplugd's own default has more XIDs, which may include one that the user has enabled.
    if ignored != BTreeSet::from(DEFAULT_IGNORED_XIDS) || flags.get("enabledXids").is_some() {
        table.insert(
            "ignore_xids".into(),
            Value::Array(ignored.into_iter().map(Value::from).collect()),
        );
    }
    table
}

/// Returns the keys that all entries share, which say how a GPU is granted and whether XIDs are
/// ignored.
fn grant_settings(flags: &Flags, is_mps: bool) -> Table {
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
    options.extend(is_mps.then(|| ("mps".into(), Value::Boolean(true))));
    let channels = Vec::from_iter(flags.numbers("channelIDs").into_iter().map(Value::from));
    if !channels.is_empty() {
        options.insert("imex_channels".into(), Value::Array(channels));
        options
            .extend(flags.has("required", "true").then(|| ("imex_required".into(), true.into())));
    }
    table.extend((!options.is_empty()).then(|| ("options".into(), Value::Table(options))));
    if flags.has("disabledXids", "all") && !flags.has("enabledXids", "all") {
        table.insert("ignore".into(), Value::Array(vec!["xid".into()]));
    }
    table
}
