//! This module finds what one path of a bundle stands for on the host.

use std::collections::BTreeMap;
use std::path::Path;

use devplug_sdk::{Device, DeviceId, Health, Options};
use devplug_sysfs::HostPaths;
use walkdir::WalkDir;

use super::options::FilePattern;
use crate::dev_dir::DevDir;
use crate::discovery::File;
use crate::edits::{Member, Source};

/// A file, a directory or a mount that a bundle names.
pub(super) struct Match {
    /// The path as it matched, with its links unresolved.
    pub(super) path: String,
    /// The attributes and the health of the file.
    pub(super) device: Device,
    pub(super) member: Member,
    /// The name of the hardware or, for a file that has none, the number that a wildcard matched.
    pub(super) key: String,
    /// The hardware of the file. A mount of a link to a device file has it too.
    pub(super) hardware: Option<DeviceId>,
}

/// This struct has what one scan has found.
pub(super) struct Matcher<'a> {
    host: &'a HostPaths,
    dev: &'a DevDir,
    files: &'a [File],
    by_path: BTreeMap<&'a Path, &'a File>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(host: &'a HostPaths, dev: &'a DevDir, files: &'a [File]) -> Self {
        let by_path = files.iter().map(|file| (Path::new(&file.member.host_path), file)).collect();
        Self { host, dev, files, by_path }
    }

    /// Returns the matches of `pattern`, in the byte order of their paths.
    pub(super) fn paths(&self, pattern: &FilePattern) -> Vec<Match> {
        let all = pattern.glob.expand(self.host).into_iter().map(|path| self.read(pattern, path));
        let has_driver = |found: &Match| {
            let own = found.device.attributes.get("driver");
            pattern
                .drivers
                .as_ref()
                .is_none_or(|all| own.is_some_and(|own| all.items().contains(own)))
        };
        all.filter(|found| has_driver(found) && !self.is_newer_than_scan(found)).collect()
    }

    /// Returns whether the device file appeared after this scan read sysfs. Its hardware is then not
    /// known, and a pod may hold it under another path, so it waits for the next scan.
    fn is_newer_than_scan(&self, Match { device, member, .. }: &Match) -> bool {
        matches!((&member.source, &device.health), (Source::DeviceFile(_), Health::Healthy))
            && DevDir::covers(&member.host_path)
            && !self.by_path.contains_key(Path::new(&member.host_path))
    }

    /// Returns the raw device files of the USB devices that have all of these attributes.
    pub(super) fn usb(&self, attributes: &Options) -> impl Iterator<Item = Match> {
        let is_wanted = |File { device, .. }: &&File| {
            device.attributes.get("subsystem") == Some(&"usb".into())
                && attributes.iter().all(|(name, value)| device.attributes.get(name) == Some(value))
        };
        let is_raw = |file: &&File| file.member.host_path.starts_with("/dev/bus/usb/");
        self.files.iter().filter(is_raw).filter(is_wanted).map(Match::of)
    }

    fn read(&self, pattern: &FilePattern, path: String) -> Match {
        let mut found = self.resolve(pattern, &path).unwrap_or_else(|reason| {
            let mut found = Match::of(&File::at(&path));
            found.device.health = Health::Unhealthy(format!("{path}: {reason}"));
            found
        });
        if found.member.aliases().is_empty()
            && let Some(rest) = pattern.glob.prefix_len().and_then(|at| path.get(at..))
        {
            let number = rest.split(|c: char| !c.is_ascii_digit()).find(|run| !run.is_empty());
            found.key = number.filter(|run| rest.starts_with(run)).unwrap_or(rest).to_owned();
        }
        found.member.matched_path = Some(path.clone());
        found.member.container_path.clone_from(&pattern.container_path);
        found.member.permissions.clone_from(&pattern.permissions);
        Match { path, ..found }
    }

    fn resolve(&self, pattern: &FilePattern, path: &str) -> Result<Match, String> {
        let (target, metadata) = self.host.resolve(Path::new(path)).map_err(|e| e.to_string())?;
        let bare = File::at(&target.to_string_lossy());
        let mut found = Match::of(self.by_path.get(&*target).copied().unwrap_or(&bare));
        if pattern.is_mount {
            let source = Source::Mount { read_only: pattern.is_read_only };
            found.member = Member::new(path.to_owned(), source);
        } else if metadata.is_dir() {
            let names = self.device_files_in(&target);
            if names.is_empty() {
                return Err("the directory has no device file; is `mount = true` missing?".into());
            }
            found.member.source = Source::Directory(names);
        } else if found.member.aliases().is_empty()
            && !self.by_path.contains_key(&*target)
            && !self.dev.is_device_file(&metadata)
        {
            return Err("it is not a device file; is `mount = true` missing?".into());
        }
        Ok(found)
    }

    /// Returns the device files below `dir`. Like a container runtime, this follows no link.
    fn device_files_in(&self, dir: &Path) -> Vec<String> {
        let dir = self.host.local(dir);
        let entries = WalkDir::new(&dir).sort_by_file_name().into_iter().flatten();
        let files = entries.filter(|entry| self.dev.lists_device_file(entry));
        files.filter_map(|f| Some(f.path().strip_prefix(&dir).ok()?.to_str()?.to_owned())).collect()
    }
}

impl Match {
    fn of(File { device, member, hardware }: &File) -> Self {
        let mut device = device.clone();
        if let Some(reason) = device.withheld.take() {
            device.health = Health::Unhealthy(format!("{}: {reason}", member.host_path));
        }
        let key = hardware.as_ref().unwrap_or(&device.id).to_string();
        Self {
            path: member.host_path.clone(),
            device,
            member: member.clone(),
            key,
            hardware: hardware.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::wildcards::Glob;

    #[test]
    fn a_device_file_that_appears_during_a_scan_waits_for_the_next_one() {
        let dir = tempfile::tempdir().unwrap();
        let host = HostPaths { dev_root: dir.path().into(), host_root: dir.path().into() };
        for name in ["serial", "pts"] {
            fs::create_dir(dir.path().join(name)).unwrap();
            fs::write(dir.path().join(name).join("0"), "").unwrap();
        }
        let (dev, files) = (DevDir::read(&host), [File::at("/dev/serial/0")]);
        fs::write(dir.path().join("serial/1"), "").unwrap();
        let pattern = FilePattern {
            path: "/dev/*/*".into(),
            glob: Glob::parse("/dev/*/*").unwrap(),
            drivers: None,
            container_path: None,
            permissions: None,
            is_optional: false,
            is_mount: false,
            is_read_only: false,
            limit: 1,
        };
        let found = Matcher::new(&host, &dev, &files).paths(&pattern);
        let paths = Vec::from_iter(found.iter().map(|one| &one.path));
        assert_eq!(paths, ["/dev/pts/0", "/dev/serial/0"]);
    }
}
