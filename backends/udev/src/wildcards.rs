//! This module expands the wildcards in a path of the host.

use std::fs;
use std::path::Path;

use devplug_sysfs::HostPaths;

/// A path with wildcards as in a shell. Each component has its text, and its pattern if it has one.
pub(crate) struct Glob(Vec<(String, Option<glob::Pattern>)>);

impl Glob {
    pub(crate) fn parse(path: &str) -> Result<Self, String> {
        let component = |text: &str| {
            let wildcard = text.contains(['*', '?', '[', '\\']).then(|| pattern(text)).transpose();
            let wildcard = wildcard.map_err(|_| format!("in {path}, a `[` is not closed"))?;
            Ok((text.to_owned(), wildcard))
        };
        let components = path.split('/').filter(|text| !["", "."].contains(text));
        components.map(component).collect::<Result<_, _>>().map(Self)
    }

    /// Returns the paths that match, in byte order and with their links unresolved.
    pub(crate) fn expand(&self, host: &HostPaths) -> Vec<String> {
        let mut paths = vec![String::new()];
        for (text, wildcard) in &self.0 {
            let children = |parent: &String| {
                let names = match wildcard {
                    Some(wildcard) => {
                        let names = names(host, Path::new(&format!("{parent}/")));
                        names.filter(|name| name == text || wildcard.matches(name)).collect()
                    }
                    None => vec![text.clone()],
                };
                Vec::from_iter(names.iter().map(|name| format!("{parent}/{name}")))
            };
            paths = paths.iter().flat_map(children).collect();
        }
        if self.0.last().is_none_or(|(_, wildcard)| wildcard.is_none()) {
            paths.retain(|path| host.resolve(Path::new(path)).is_ok());
        }
        paths.sort();
        paths
    }

    /// Returns the length of the text that all matches begin with, if there is a wildcard.
    pub(crate) fn prefix_len(&self) -> Option<usize> {
        let path = String::from_iter(self.0.iter().map(|(text, _)| format!("/{text}")));
        path.find(['*', '?', '['])
    }
}

fn names(host: &HostPaths, dir: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = host.resolve(dir).and_then(|(dir, _)| fs::read_dir(host.local(&dir)));
    entries.into_iter().flatten().flatten().filter_map(|one| one.file_name().into_string().ok())
}

/// Translates the parts of a shell's syntax that the glob crate spells differently.
fn pattern(text: &str) -> Result<glob::Pattern, glob::PatternError> {
    let (mut translated, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => translated += &glob::Pattern::escape(&String::from_iter(chars.next())),
            '^' if translated.ends_with('[') => translated.push('!'),
            '*' if translated.ends_with('*') => {}
            _ => translated.push(c),
        }
    }
    glob::Pattern::new(&translated)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn globs_and_links_are_read_as_the_host_would() {
        let temp = tempfile::tempdir().unwrap();
        let host = HostPaths { dev_root: temp.path().join("d"), host_root: temp.path().join("h") };
        for dir in ["d/serial/by-id", "h/run"] {
            fs::create_dir_all(temp.path().join(dir)).unwrap();
        }
        for file in ["ttyUSB2", "ttyUSB10", "ttyS0", "a\\x20b"] {
            fs::write(host.dev_root.join(file), "").unwrap();
        }
        for (link, target) in [
            ("d/serial/by-id/x", "../../ttyUSB2"),
            ("d/zigbee", "/dev/serial/by-id/x"),
            ("h/run/ports", "/dev/serial"),
            ("d/loop", "loop"),
            ("d/gone", "nothing"),
        ] {
            symlink(target, temp.path().join(link)).unwrap();
        }
        for (pattern, expected) in [
            ("/dev/ttyUSB*", "/dev/ttyUSB10 /dev/ttyUSB2"),
            ("//dev/./tty[^U]**", "/dev/ttyS0"),
            ("/dev/serial/", "/dev/serial"),
            ("/run/ports/*/x", "/run/ports/by-id/x"),
            ("/dev/a\\x20b", "/dev/a\\x20b"),
            ("/dev/a\\\\x*", "/dev/a\\x20b"),
            ("/dev/gon?", "/dev/gone"),
            ("/dev/gone", ""),
            ("/dev/loop", ""),
        ] {
            assert_eq!(
                Glob::parse(pattern).unwrap().expand(&host).join(" "),
                expected,
                "{pattern}"
            );
        }
        for link in ["/dev/zigbee", "/run/ports/by-id/x"] {
            assert_eq!(host.resolve(Path::new(link)).unwrap().0, Path::new("/dev/ttyUSB2"));
        }
        assert!(Glob::parse("/dev/tty[0").is_err());
    }
}
