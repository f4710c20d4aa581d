//! The TOML that does what the plugin's settings do.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::flags::Flags;
use super::sharing::{Share, Sharing};
use crate::toml_text::{any_of, section};

/// The XIDs that the plugin ignores unless it is told otherwise, as we do.
const HARMLESS_XIDS: [u32; 6] = [13, 31, 43, 45, 68, 109];

pub(super) fn write(flags: &Flags, sharing: &Sharing) -> String {
    let only = |key: &str, value: &str| {
        Some(Value::Table(Table::from_iter([(key.to_owned(), value.into())])))
    };
    let entry = |name: &str, selector: Option<Value>, share: Option<&Share>| {
        let suffix = if share.is_some() && sharing.renames { ".shared" } else { "" };
        let name = Value::String(format!("nvidia.com/{name}{suffix}"));
        let mut entry =
            Table::from_iter([("name".into(), name), ("backend".into(), "nvidia".into())]);
        entry.extend(selector.map(|selector| ("match".into(), selector)));
        if let Some(share) = share {
            entry.insert("replicas".into(), Value::from(share.replicas));
            entry.extend(sharing.allows_one.then(|| ("max_request".into(), Value::from(1))));
            let packs = flags.has("sharedDevicesAllocationPolicy", "packed");
            entry.extend(packs.then(|| ("placement".into(), "pack".into())));
        }
        entry.extend(hand_over(flags));
        section("[[resource]]", &entry)
    };

    let cards = only("kind", "gpu").filter(|_| !flags.has("migStrategy", "single"));
    let mut sections = vec![
        section("[backend.nvidia]", &backend(flags)),
        entry("gpu", cards, sharing.shares.iter().find(|share| share.name == "gpu")),
    ];
    for (share, profile) in
        sharing.shares.iter().filter_map(|share| Some((share, share.profile()?)))
    {
        sections.push(entry(
            &share.name,
            only("profile", &glob::Pattern::escape(&profile)),
            Some(share),
        ));
    }
    if flags.has("migStrategy", "mixed") {
        sections.push(entry("mig-{profile}", only("kind", "mig"), None));
    }
    sections.join("\n")
}

fn backend(flags: &Flags) -> Table {
    let mut table = Table::new();
    let host = flags.get("nvidiaDriverRoot").unwrap_or("/");
    let seen = flags.get("containerDriverRoot").unwrap_or(host);
    table.extend((seen != "/").then(|| ("driver_root".into(), seen.into())));
    table.extend((seen != host).then(|| ("host_driver_root".into(), host.into())));
    let dev_root = flags.get("nvidiaDevRoot").filter(|dev_root| *dev_root != host);
    table.extend(dev_root.map(|dev_root| ("host_dev_root".into(), dev_root.into())));

    let mut ignored = &flags.numbers("disabledXids") | &HARMLESS_XIDS.into();
    ignored.retain(|xid| {
        !flags.has("enabledXids", "all") && !flags.numbers("enabledXids").contains(xid)
    });
    if ignored != BTreeSet::from(HARMLESS_XIDS) {
        table.insert(
            "ignore_xids".into(),
            Value::Array(ignored.into_iter().map(Value::from).collect()),
        );
    }
    table
}

/// What all entries have in common.
fn hand_over(flags: &Flags) -> Table {
    let uses = |way: &str| {
        flags
            .get("deviceListStrategy")
            .map_or(way == "envvar", |_| flags.has("deviceListStrategy", way))
    };
    let mut table = Table::new();
    table.extend(uses("cdi-cri").then(|| ("cdi".into(), Value::Boolean(true))));
    let prefix = flags.get("cdiAnnotationPrefix").filter(|prefix| *prefix != "cdi.k8s.io/");
    let annotation = prefix.map_or(Value::Boolean(true), Value::from);
    table.extend(uses("cdi-annotations").then(|| ("cdi_annotation".into(), annotation)));

    let mut ways: Vec<Value> = Vec::new();
    ways.extend(uses("envvar").then(|| "variable".into()));
    ways.extend(uses("volume-mounts").then(|| "mounts".into()));
    // With CDI alone, the plugin passes no nodes.
    ways.extend((!ways.is_empty() && flags.has("passDeviceSpecs", "true")).then(|| "nodes".into()));
    let mut options = Table::new();
    if !ways.is_empty() && (!table.is_empty() || ways != ["variable".into()]) {
        options.insert("hand_over".into(), any_of(ways));
    }
    options.extend(flags.has("deviceIDStrategy", "index").then(|| ("ids".into(), "index".into())));
    for switch in ["gds", "mofed", "gdrcopy"] {
        options.extend(
            flags
                .has(&format!("{switch}Enabled"), "true")
                .then(|| (switch.into(), Value::Boolean(true))),
        );
    }
    table.extend((!options.is_empty()).then(|| ("options".into(), Value::Table(options))));
    if flags.has("disabledXids", "all") && !flags.has("enabledXids", "all") {
        table.insert("ignore".into(), Value::Array(vec!["xid".into()]));
    }
    table
}
