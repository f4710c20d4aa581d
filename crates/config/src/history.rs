//! The config in force, and the earlier ones that pods still depend on.
//!
//! A resource that leaves the config must be served until its last pod lets go, also after a
//! restart or a handover. So an earlier config is kept, as text, while a pod holds a device under
//! one of its names.

use std::path::Path;
use std::time::{Duration, Instant};

use devplug_inventory::{Entry, EntryState, Holds};

use crate::backend::{BackendConfig, Descriptions};
use crate::config::Config;
use crate::problem::Diagnostic;
use crate::reader::parse;

/// A config is kept this long after it is replaced: a grant under its names may be under way.
const LAST_GRANTS: Duration = Duration::from_secs(2);
/// How long another daemon's config is kept for a library to name its default resources.
const LAST_WORD: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct History {
    current: Config,
    /// Newest first, each with the moment until which it is kept in any case.
    former: Vec<(Config, Option<Instant>)>,
}

impl History {
    pub fn new(current: Config) -> Self {
        Self { current, former: Vec::new() }
    }

    pub fn current(&self) -> &Config {
        &self.current
    }

    pub fn replace(&mut self, config: Config, now: Instant) {
        self.former.retain(|(former, _)| former.text != config.text);
        let last = std::mem::replace(&mut self.current, config);
        self.former.insert(0, (last, Some(now + LAST_GRANTS)));
    }

    /// Takes in the [`texts`](Self::texts) that another daemon saved.
    pub fn adopt(&mut self, texts: &[String], descriptions: &Descriptions, now: Instant) {
        let (known, features) = (self.texts(), self.current.features);
        let new = texts.iter().filter(|text| !known.contains(text));
        let configs = new.filter_map(|text| parse(text, Path::new(""), features).ok());
        self.former.splice(
            0..0,
            configs.map(|mut config| {
                config.describe(descriptions);
                let until = config.backends.iter().any(is_nameless).then_some(now + LAST_WORD);
                (config, until)
            }),
        );
    }

    /// Reads all configs again. Returns the errors of the one in force.
    pub fn describe(&mut self, known: &Descriptions) -> Vec<Diagnostic> {
        self.former.iter_mut().for_each(|(config, _)| drop(config.describe(known)));
        self.current.describe(known)
    }

    /// Newest first.
    pub fn texts(&self) -> Vec<String> {
        self.all().map(|config| config.text.clone()).collect()
    }

    /// Forgets the configs that nothing depends on. Returns when time alone may free another.
    pub fn prune(&mut self, holds: &Holds, now: Instant) -> Option<Instant> {
        let mut index = 0;
        while let Some((config, until)) = self.former.get(index) {
            let is_young = until.map_or(!holds.has_read_records(), |until| now < until);
            let is_held = |entry: &Entry| holds.resources().any(|name| entry.covers(name));
            let is_needed = |backend: &BackendConfig, entry: &Entry| {
                !self.all().take(index + 1).any(|newer| names(newer, backend, entry))
                    && (is_young || is_held(entry))
            };
            if config.backends.iter().any(|backend| {
                (is_young && is_nameless(backend))
                    || backend.entries.iter().any(|entry| is_needed(backend, entry))
            }) {
                index += 1;
            } else {
                self.former.remove(index);
            }
        }
        self.former.iter().filter_map(|(_, until)| *until).filter(|until| now < *until).min()
    }

    /// The backends to run: the current ones, with the entries of earlier configs after their own.
    pub fn backends(&self) -> Vec<BackendConfig> {
        let mut all = self.current.backends.clone();
        for backend in self.former.iter().flat_map(|(config, _)| &config.backends) {
            let (own, others): (Vec<&BackendConfig>, _) =
                all.iter().partition(|other| other.name == backend.name);
            let is_new = |entry: &&Entry| {
                !own.iter()
                    .flat_map(|own| &own.entries)
                    .any(|other| other.has_same_name_and_via(entry))
            };
            let retire = |entry: &Entry| {
                let mut rivals = others.iter().flat_map(|other| &other.entries);
                let is_taken = rivals.any(|rival| {
                    rival.state != EntryState::Ceded
                        && rival.via == entry.via
                        && rival.name.overlaps(&entry.name)
                });
                let state = match own.first() {
                    _ if is_taken => EntryState::Ceded,
                    // Its new library will most likely name the same, and nothing scans till then.
                    Some(own) if is_nameless(own) && !own.retired => EntryState::Live,
                    _ => EntryState::Retired,
                };
                Entry { state, ..entry.clone() }
            };
            let entries: Vec<Entry> = backend.entries.iter().filter(is_new).map(retire).collect();
            match all.iter_mut().find(|other| other.name == backend.name) {
                Some(own) => own.entries.extend(entries),
                None => all.push(BackendConfig { entries, retired: true, ..backend.clone() }),
            }
        }
        all.retain(|backend| {
            !backend.retired
                || is_nameless(backend)
                || backend.entries.iter().any(|entry| entry.state == EntryState::Retired)
        });
        all
    }

    fn all(&self) -> impl Iterator<Item = &Config> {
        std::iter::once(&self.current).chain(self.former.iter().map(|(config, _)| config))
    }
}

/// Whether its resources are the defaults of a library that has yet to name them.
fn is_nameless(backend: &BackendConfig) -> bool {
    backend.description.is_none() && backend.entries.is_empty()
}

/// Whether `config` has the name of `entry` on the same backend.
fn names(config: &Config, backend: &BackendConfig, entry: &Entry) -> bool {
    let same = config.backends.iter().filter(|other| other.name == backend.name);
    same.flat_map(|other| &other.entries).any(|other| other.has_same_name_and_via(entry))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::FEATURES;

    fn config(entries: &[(&str, &str)]) -> Config {
        let entry = |(backend, name): &(&str, &str)| {
            format!(
                "[backend.{backend}]\n[[resource]]\nname = \"a.com/{name}\"\nbackend = \"{backend}\"\n"
            )
        };
        parse(&entries.iter().map(entry).collect::<String>(), Path::new(""), FEATURES).unwrap()
    }

    fn show(history: &History) -> Vec<String> {
        let backends = history.backends();
        backends
            .iter()
            .flat_map(|b| {
                b.entries.iter().map(move |e| format!("{} {} {:?}", b.name, e.name, e.state))
            })
            .collect()
    }

    fn holding(name: &str) -> Holds {
        let mut holds = Holds::default();
        let running =
            Some([(name.parse::<devplug_sdk::ResourceName>().unwrap().into(), "d".into())].into());
        holds.observe(
            &devplug_inventory::KubeletRecords { running, ..Default::default() },
            Instant::now(),
        );
        holds
    }

    #[test]
    fn an_earlier_config_lasts_as_long_as_its_holds_and_outlives_a_restart() {
        let (mut history, now) = (History::new(config(&[("sriov", "x")])), Instant::now());
        history.replace(config(&[("sriov", "y")]), now);
        history.replace(config(&[("nvidia", "z")]), now);
        assert_eq!(history.prune(&holding("a.com/x"), now), Some(now + LAST_GRANTS));
        assert_eq!(
            show(&history),
            ["nvidia a.com/z Live", "sriov a.com/y Retired", "sriov a.com/x Retired"]
        );

        let mut next = History::new(config(&[("nvidia", "z")]));
        next.adopt(&history.texts(), &Descriptions::new(), now);
        next.prune(&Holds::default(), now);
        assert_eq!(next.texts().len(), 3, "nothing is known of the pods yet");
        assert_eq!(next.prune(&holding("a.com/x"), now), None);
        assert_eq!(show(&next), ["nvidia a.com/z Live", "sriov a.com/x Retired"]);
        next.prune(&holding("a.com/z"), now);
        assert_eq!((show(&next), next.texts().len()), (vec!["nvidia a.com/z Live".to_owned()], 1));
    }

    #[test]
    fn a_name_that_moves_to_another_backend_is_served_by_that_alone() {
        let mut history = History::new(config(&[("sriov", "x")]));
        history.replace(config(&[("nvidia", "x"), ("sriov", "y")]), Instant::now());
        assert_eq!(
            show(&history),
            ["nvidia a.com/x Live", "sriov a.com/y Live", "sriov a.com/x Ceded"]
        );
    }
}
