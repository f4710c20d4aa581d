//! These are the checks that `verify` applies to a backend's answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use devplug_config::{Severity, keys};
use devplug_daemon::Settings;
use devplug_inventory::{Entry, Offers};
use devplug_sdk::wire::INVALID_DEVICE;
use devplug_sdk::{AbsolutePath, Description, Device, DeviceId, Error, Field, Node, Shape, Value};
use devplug_worker::Outage;
use serde::Serialize;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Problem {
    pub(super) severity: Severity,
    pub(super) check: &'static str,
    pub(super) message: String,
}

/// The problems found so far. Each is recorded once, however many scans show it.
#[derive(Default)]
pub(super) struct Problems(pub(super) BTreeSet<Problem>);

/// The device IDs and device files that were reported first. Later scans must agree with them.
#[derive(Default)]
pub(super) struct Baseline {
    ids: Option<BTreeSet<DeviceId>>,
    device_files: BTreeMap<DeviceId, BTreeSet<AbsolutePath>>,
    /// The devices of the last scan of all, in order, each with its parent.
    last_scan: Vec<(DeviceId, Option<DeviceId>)>,
}

impl Baseline {
    pub(super) fn count(&self) -> usize {
        self.ids.as_ref().map_or(0, BTreeSet::len)
    }

    /// Returns a device of the last scan. The numbers wrap around.
    pub(super) fn nth_device(&self, number: usize) -> Option<DeviceId> {
        self.last_scan.iter().cycle().nth(number).map(|(id, _)| id.clone())
    }
}

impl Problems {
    pub(super) fn passed(&self) -> bool {
        self.0.iter().all(|problem| problem.severity != Severity::Error)
    }

    pub(super) fn error(&mut self, check: &'static str, message: impl Display) {
        self.0.insert(Problem { severity: Severity::Error, check, message: message.to_string() });
    }

    pub(super) fn warning(&mut self, check: &'static str, message: impl Display) {
        self.0.insert(Problem { severity: Severity::Warning, check, message: message.to_string() });
    }

    pub(super) fn outage(&mut self, outage: &Outage) {
        let check = match outage {
            Outage::Backend(Error::Waiting(_)) => "waiting",
            Outage::Ended(_) => "crash",
            Outage::Timeout(_) | Outage::Stuck(_) => "hang",
            Outage::Protocol(_) => "bad_reply",
            Outage::Backend(Error::Failed(_)) | Outage::Spawn(_) => "failure",
        };
        self.error(check, outage);
    }

    pub(super) fn check_description(&mut self, description: &Description) {
        let Description { options, resource_options, attributes, .. } = description;
        for fields in [options, resource_options, attributes] {
            for name in repeated(fields.iter().map(|field| &field.name)) {
                self.error("description", format!("`{name}` is declared twice"));
            }
        }
        for field in
            options.iter().filter(|field| keys::BACKEND.iter().any(|key| key.name == field.name))
        {
            let message = format!("the option `{}` is a key of the core", field.name);
            match field.name.as_str() {
                // Released libraries may have this option, which works without `[cluster]`.
                "node_selector" => self.warning("description", message),
                _ => self.error("description", message),
            }
        }
        for default in &description.default_resources {
            let entry = Entry::try_from(default).inspect_err(|e| self.error("description", e));
            let in_name = entry.iter().flat_map(|entry| entry.name.attributes());
            for name in in_name.chain(default.matches.iter().map(|(name, _)| name)) {
                if !attributes.iter().any(|field| field.covers(name)) {
                    let message =
                        format!("{} uses the undeclared attribute `{name}`", default.name);
                    self.error("description", message);
                }
            }
        }
    }

    /// Checks that a scan of all has the same devices as the first one.
    pub(super) fn check_ids(&mut self, devices: &[Device], baseline: &mut Baseline) {
        let ids: BTreeSet<DeviceId> = devices.iter().map(|device| device.id.clone()).collect();
        for id in baseline.ids.get_or_insert_with(|| ids.clone()).symmetric_difference(&ids) {
            self.error("unstable_id", format!("{id} is in some scans and not in others"));
        }
        let with_parent = |device: &Device| (device.id.clone(), device.parent.clone());
        baseline.last_scan = devices.iter().map(with_parent).collect();
    }

    /// Checks that the changed `devices` and the `removed` ones fit the last scan of all.
    pub(super) fn check_changes(
        &mut self,
        (devices, removed): (&[Device], &[DeviceId]),
        requested: &[DeviceId],
        baseline: &Baseline,
    ) {
        let mut error = |what: String| self.error("changes", format!("its changes {what}"));
        let last = &baseline.last_scan;
        let reported = BTreeSet::from_iter(devices.iter().map(|device| &device.id));
        for (id, parent) in last {
            let is_requested = parent.iter().chain([id]).any(|one| requested.contains(one));
            if removed.contains(id) {
                error(format!("remove {id}, which a scan of all finds"));
            } else if is_requested && !reported.contains(id) {
                error(format!("leave out {id}, which was asked for or is part of such a device"));
            }
        }
        let positions = BTreeMap::from_iter(last.iter().enumerate().map(|(at, (id, _))| (id, at)));
        for id in reported.iter().filter(|id| !positions.contains_key(*id)) {
            error(format!("have {id}, which a scan of all does not find"));
        }
        for [Device { id: one, .. }, Device { id: next, .. }] in devices.array_windows() {
            if positions.get(one).zip(positions.get(next)).is_some_and(|(one, next)| one > next) {
                error(format!("have {one} before {next}, unlike a scan of all"));
            }
        }
    }

    pub(super) fn check_devices(&mut self, devices: &[Device], description: &Description) {
        for id in repeated(devices.iter().map(|device| &device.id)) {
            self.error("duplicate_id", format!("several devices have the ID {id}"));
        }
        for Device { id, attributes, findings, withheld, health, .. } in devices {
            match withheld.as_deref().map(|why| why.strip_prefix(INVALID_DEVICE).ok_or(why)) {
                Some(Ok(why)) => self.error("invalid_device", why),
                Some(Err(why)) => self.warning("unusable", format!("{id} is withheld: {why}")),
                None => {}
            }
            for why in health.reason().into_iter().chain(findings.iter().map(|f| f.reason.as_str()))
            {
                self.warning("unusable", format!("{id}: {why}"));
            }
            for (name, value) in attributes {
                match description.attributes.iter().find(|field| field.covers(name)) {
                    None => {
                        self.error("undeclared", format!("the attribute `{name}` is not declared"))
                    }
                    Some(field) if !fits(field, value) => {
                        let message = format!(
                            "`{name}` is {value:?}, which does not fit its declaration as {:?}",
                            field.kind
                        );
                        self.error("attribute_type", message);
                    }
                    Some(_) => {}
                }
            }
            for finding in findings {
                if !description.checks.iter().any(|check| check.name == finding.check) {
                    self.error(
                        "undeclared",
                        format!("the health check `{}` is not declared", finding.check),
                    );
                }
            }
        }
    }

    /// Checks what a container would be granted with each device. All the devices were healthy
    /// before the backend was asked for their edits.
    pub(super) fn check_offers(
        &mut self,
        offers: &Offers,
        settings: &Settings,
        baseline: &mut Baseline,
    ) {
        for offer in offers.offered() {
            let id = &offer.device.id;
            let Some(edits) = &offer.edits else {
                self.error(
                    "edits",
                    format!("{id}: {}", offer.device.health.reason().unwrap_or_default()),
                );
                continue;
            };
            let in_cdi = edits.cdi_entries.iter();
            let device_files =
                edits.nodes.iter().chain(in_cdi.clone().flat_map(|entry| &entry.nodes));
            let device_files: BTreeSet<AbsolutePath> =
                device_files.map(|file: &Node| file.host_path.clone()).collect();
            for path in &device_files {
                match local_path(path, settings).metadata().map(|file| file.file_type()) {
                    Ok(kind) if kind.is_char_device() || kind.is_block_device() => {}
                    Ok(_) => {
                        self.warning("not_a_node", format!("{path} of {id} is not a device file"))
                    }
                    Err(error) => self.error("missing_node", format!("{path} of {id}: {error}")),
                }
            }
            for mount in edits.mounts.iter().chain(in_cdi.flat_map(|entry| &entry.mounts)) {
                if let Err(error) = local_path(&mount.host_path, settings).metadata() {
                    self.error("missing_mount", format!("{}: {error}", mount.host_path));
                }
            }
            if *baseline.device_files.entry(id.clone()).or_insert_with(|| device_files.clone())
                != device_files
            {
                self.error(
                    "unstable_id",
                    format!("{id} has different device files from scan to scan"),
                );
            }
        }
    }
}

/// Returns where this process sees a path of the host.
fn local_path(path: &AbsolutePath, settings: &Settings) -> PathBuf {
    let (path, from_root) = (path.as_str(), path.as_str().trim_start_matches('/'));
    match (path.strip_prefix("/dev/"), path.strip_prefix("/sys/")) {
        (Some(rest), _) => settings.layout.dev_root.join(rest),
        (_, Some(rest)) => settings.sysfs_root.join(rest),
        _ => settings.host_root.join(from_root),
    }
}

/// Returns whether a config that spells out `value` would match it.
fn fits(field: &Field, value: &Value) -> bool {
    let is_fit = |item: &Value| {
        let text = item.to_string();
        field.kind.parse(&text).as_ref() == Ok(item)
            && (field.choices.is_empty() || field.choices.contains(&text))
    };
    (field.shape == Shape::List || !matches!(value, Value::List(_)))
        && value.items().iter().all(is_fit)
}

fn repeated<T: Ord + Copy>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut unique: BTreeSet<T> = BTreeSet::new();
    items.filter(|item| !unique.insert(*item)).collect()
}
