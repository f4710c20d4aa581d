//! This module checks that the container runtime would find devplugd's CDI devices.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use devplug_daemon::Settings;
use devplug_status::NodeSnapshot;
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

use super::access::may_write;
use super::report::Check;

const RUNTIME_CONFIG: &str = "etc/containerd/config.toml";
const MAX_SPEC: u64 = 16 << 20;

#[derive(Deserialize)]
struct Spec {
    kind: String,
}

pub(super) fn examine(mut check: Check, settings: &Settings, node: &NodeSnapshot) {
    let mut entries = node.backends.iter().flat_map(|(view, _)| &view.config.entries);
    if !entries.any(|entry| entry.cdi.is_on()) {
        return check.skip("no resource uses CDI");
    }
    let dir = settings.layout.cdi_dir.display();
    if let Err(error) = may_write(&settings.layout.cdi_dir) {
        check.fail(
            format!("cannot write {dir}: {error}"),
            "mount the host's /var/run/cdi there, writable, or name it with --cdi-dir",
        );
    }
    let kinds = kinds(node);
    let layout = &settings.layout;
    for file in [settings.layout.cdi_dir.clone(), settings.host_root.join("etc/cdi")]
        .iter()
        .flat_map(|dir| specs(dir))
    {
        if let Some(kind) = kind_of(&file)
            .filter(|kind| kinds.contains(kind) && layout.is_foreign_spec(&file, kind))
        {
            let message = format!(
                "{} has the kind {kind} too, and a runtime resolves no name that is in two specs",
                file.display()
            );
            check.warn(message, "delete it, and stop the program that writes it");
        }
    }
    let config = settings.host_root.join(RUNTIME_CONFIG);
    match fs::read_to_string(&config).ok().and_then(|text| runtime_has_cdi(&text)) {
        Some(true) => check.otherwise_ok(format!("{dir} can be written, and containerd has CDI on")),
        Some(false) => check.fail(
            format!("{} turns CDI off, so pods start without their devices", config.display()),
            "set `enable_cdi = true` there, and restart containerd",
        ),
        None => check.otherwise_ok(format!(
            "{dir} can be written; the runtime's setting is not known, and containerd 1.7 needs `enable_cdi = true`"
        )),
    }
}

/// Returns the CDI kinds that the backends chose. No other program uses the kinds that the daemon
/// makes up.
fn kinds(node: &NodeSnapshot) -> BTreeSet<String> {
    let offers = node.offered();
    let edits = offers.filter(|offer| offer.cdi.is_on()).flat_map(|offer| &offer.edits);
    let kinds =
        edits.flat_map(|one| one.cdi_entries.iter().map(|entry| &entry.kind).chain(&one.cdi_kind));
    kinds.map(ToString::to_string).collect()
}

fn specs(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|file| file.path());
    let is_small =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SPEC);
    paths
        .filter(|path| path.extension().is_some_and(|end| end == "json" || end == "yaml"))
        .filter(is_small)
}

fn kind_of(file: &Path) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let spec =
        serde_json::from_str::<Spec>(&text).ok().or_else(|| serde_saphyr::from_str(&text).ok());
    spec.map(|spec| spec.kind)
}

/// Returns containerd's `enable_cdi`, or `None` if its config does not set that. The default
/// differs between containerd's releases.
fn runtime_has_cdi(config: &str) -> Option<bool> {
    let root = DeTable::parse(config).ok()?;
    let plugins = root.get_ref().get("plugins")?.get_ref().as_table()?;
    let mut tables = plugins.values().filter_map(|plugin| plugin.get_ref().as_table());
    tables.find_map(|table| {
        table.get("enable_cdi").map(|value| value.get_ref()).and_then(DeValue::as_bool)
    })
}
