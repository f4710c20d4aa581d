//! This module makes devices from bundles, which name their files by path.

mod history;
mod matches;
mod options;
mod pairing;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use devplug_sdk::{Device, DeviceId, Locality, Notes, Options};
use devplug_sysfs::HostPaths;
use sha1_smol::Sha1;

use crate::attributes;
use crate::dev_dir::DevDir;
use crate::discovery::File;
use crate::edits::{Member, Source};
use history::PathHistory;
use matches::{Match, Matcher};
use options::Bundle;
use pairing::{Matched, Set};

pub(crate) use options::fields;

/// The bundles of the config, each with its name.
pub(crate) struct Bundles(Vec<(String, Result<Bundle, String>)>);

/// The devices that the bundles make in one scan.
#[derive(Default)]
pub(crate) struct Bundled {
    pub(crate) devices: BTreeMap<DeviceId, (Device, Rc<[Member]>)>,
    /// This map gives the name of a bundle that has it, by the path of each device file.
    pub(crate) taken: BTreeMap<String, String>,
    pub(crate) notes: Notes,
}

impl Bundles {
    pub(crate) fn new(options: &Options) -> Self {
        Self(options::read(options))
    }

    pub(crate) fn scan(
        &self,
        host: &HostPaths,
        dev: &DevDir,
        files: &[File],
        old: &Notes,
    ) -> Bundled {
        let mut history = PathHistory::new(old, files);
        let (matcher, mut bundled) = (Matcher::new(host, dev, files), Bundled::default());
        let mut absent: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        let mut present: BTreeSet<&str> = BTreeSet::new();
        for (index, (name, bundle)) in self.0.iter().enumerate() {
            match bundle
                .as_ref()
                .map(|bundle| bundled.add_bundle(name, bundle, &matcher, &mut history))
            {
                Ok(Ok(())) => drop(present.insert(name)),
                Ok(Err(wanted)) => absent.entry(name).or_default().push(wanted),
                Err(reason) => bundled.withhold(name, &format!("table-{}", index + 1), reason),
            }
        }
        // Tables of one name are alternatives, of which most nodes have only some.
        for (name, wanted) in absent.into_iter().filter(|(name, _)| !present.contains(name)) {
            bundled.withhold(name, "absent", &format!("nothing matches {}", wanted.join(" or ")));
        }
        Bundled { notes: history.notes, ..bundled }
    }
}

impl Bundled {
    /// Adds the devices of one bundle. If it has none, returns what it found no match for.
    fn add_bundle(
        &mut self,
        name: &str,
        bundle: &Bundle,
        matcher: &Matcher,
        history: &mut PathHistory,
    ) -> Result<(), String> {
        let mut paths: Vec<Matched> = bundle.files.iter().map(|f| (f, matcher.paths(f))).collect();
        if bundle.has_sha1_ids {
            paths.iter_mut().flat_map(|(_, all)| all).for_each(|found| history.follow(found));
        }
        let usb = Vec::from_iter(bundle.usb.iter().flat_map(|wanted| matcher.usb(wanted)));
        let describe = |(pattern, _): &Matched| match pattern.path.starts_with("/dev/") {
            true => pattern.path.clone(),
            false => format!("{} (a daemon in a pod sees it only if it is mounted)", pattern.path),
        };
        let is_empty = usb.is_empty() && paths.iter().all(|(_, all)| all.is_empty());
        let lacking = paths.iter().find(|(path, all)| all.is_empty() && !path.is_optional);
        if let Some(path) = lacking.or(paths.first().filter(|_| is_empty)) {
            return Err(describe(path));
        } else if usb.is_empty() && !bundle.usb.is_empty() {
            let ids = |one: &Options| {
                let values = ["vendor", "product", "serial"].map(|key| one.get(key));
                Vec::from_iter(values.iter().flatten().map(ToString::to_string)).join(":")
            };
            return Err(format!("USB {}", Vec::from_iter(bundle.usb.iter().map(ids)).join(" or ")));
        }
        let pair = if bundle.pairs_by_order { pairing::by_order } else { pairing::by_hardware };
        for Set { key, mut matches, missing } in pair(&paths) {
            matches.extend(&usb);
            match missing {
                Some(path) => {
                    let own =
                        matches.iter().find(|one| one.key == key).map_or(&key, |one| &one.path);
                    self.withhold(
                        name,
                        &key,
                        &format!("nothing that matches {path} belongs with {own}"),
                    );
                }
                None => self.add_copies(name, &key, bundle, &matches),
            }
        }
        Ok(())
    }

    fn add_copies(&mut self, name: &str, key: &str, bundle: &Bundle, matches: &[&Match]) {
        let members: Rc<[Member]> = matches.iter().map(|one| one.member.clone()).collect();
        let mut device = Device::new(DeviceId::fit(name));
        matches.iter().for_each(|one| attributes::merge(&mut device, &one.device));
        device.set("bundle", name);
        if bundle.has_sha1_ids {
            // Pods that know these IDs were placed without NUMA nodes, and the Topology Manager
            // might refuse them with one.
            device.locality = Locality::default();
        }
        let paths = String::from_iter(matches.iter().map(|one| one.path.as_str()));
        for copy in 0..bundle.copies {
            let id = |salt: &str| match bundle.has_sha1_ids {
                true => DeviceId::fit(&Sha1::from(format!("{copy}{paths}{salt}")).hexdigest()),
                false if copy == 0 => hardware_id(&[name, key, salt]),
                false => hardware_id(&[name, key, salt, &format!("copy{copy}")]),
            };
            // Equal tables of one name make one device. Other devices need IDs of their own.
            let salts = ["", if bundle.has_sha1_ids { name } else { &paths }];
            let is_same = |(other, files): &(Device, Rc<[Member]>)| {
                other.attributes.get("bundle") == device.attributes.get("bundle")
                    && files.iter().map(|f| &f.host_path).eq(members.iter().map(|f| &f.host_path))
            };
            let id = salts.map(id).into_iter().find(|id| self.devices.get(id).is_none_or(is_same));
            if let Some(id) = id {
                let copy = || (Device { id: id.clone(), ..device.clone() }, Rc::clone(&members));
                self.devices.entry(id.clone()).or_insert_with(copy);
            }
        }
        for Member { host_path, source, .. } in members.iter() {
            let paths = match source {
                Source::DeviceFile(_) => vec![host_path.clone()],
                Source::Directory(names) => {
                    names.iter().map(|n| format!("{host_path}/{n}")).collect()
                }
                Source::Mount { .. } => Vec::new(),
            };
            self.taken.extend(paths.into_iter().map(|path| (path, name.to_owned())));
        }
    }

    fn withhold(&mut self, name: &str, key: &str, reason: &str) {
        let mut device = Device::withheld(hardware_id(&[name, key]), reason);
        device.set("bundle", name);
        self.devices.entry(device.id.clone()).or_insert((device, [].into()));
    }
}

/// Joins the parts of an ID. The dot keeps it apart from the IDs of single device files.
fn hardware_id(parts: &[&str]) -> DeviceId {
    let parts = Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty()));
    DeviceId::fit(&if parts.len() == 1 { format!("{}.all", parts[0]) } else { parts.join(".") })
}
