//! This module keeps the current config, and the previous ones that pods still depend on.
//!
//! A resource that leaves the config must be served until its last pod releases it, even after a
//! restart or a handover. So the text of a previous config is kept while a pod holds a device under
//! one of its resource names.

use std::path::Path;
use std::time::{Duration, Instant};

use devplug_inventory::{Entry, EntryState, Holds};

use crate::backend::{BackendConfig, Descriptions};
use crate::config::Config;
use crate::problem::Diagnostic;
use crate::reader::parse_with;
use crate::selection::Selection;

/// A config is kept for this long after it is replaced, because a grant under one of its resource
/// names may be in progress.
const IN_FLIGHT_GRANT_GRACE: Duration = Duration::from_secs(2);
/// Another daemon's config is kept for this long if one of its libraries has yet to report its
/// default resources.
const LIBRARY_DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(10);

/// The current config, together with the previous configs that pods may still depend on.
#[derive(Debug)]
pub struct History {
    current: Config,
    /// The previous configs, newest first. Each has the time until which it is kept even if no pod
    /// depends on it. A config with no such time is kept until the kubelet's records have been
    /// read.
    previous: Vec<(Config, Option<Instant>)>,
}

impl History {
    /// Returns a history with no previous configs.
    pub fn new(current: Config) -> Self {
        Self { current, previous: Vec::new() }
    }

    /// Returns the config that is in force.
    pub fn current(&self) -> &Config {
        &self.current
    }

    /// Makes `config` the current config, and keeps the one that it replaces as a previous config.
    pub fn replace(&mut self, config: Config, now: Instant) {
        self.previous.retain(|(previous, _)| previous.identity() != config.identity());
        let replaced = std::mem::replace(&mut self.current, config);
        self.previous.insert(0, (replaced, Some(now + IN_FLIGHT_GRANT_GRACE)));
    }

    /// Takes the [`identities`](Self::identities) that another daemon saved, and keeps them as
    /// previous configs. A config that is already known or is not valid is skipped.
    pub fn merge_saved(
        &mut self,
        saved: impl Iterator<Item = (String, Selection)>,
        descriptions: &Descriptions,
        now: Instant,
    ) {
        let (known, features) = (self.identities(), self.current.features);
        let configs = saved.filter(|one| !known.contains(one)).filter_map(|(text, selection)| {
            parse_with(&text, Path::new(""), features, &selection, &Descriptions::new()).ok()
        });
        self.previous.splice(
            0..0,
            configs.map(|mut config| {
                config.apply_descriptions(descriptions);
                let until = config
                    .backends
                    .iter()
                    .any(awaits_default_resources)
                    .then_some(now + LIBRARY_DESCRIPTION_TIMEOUT);
                (config, until)
            }),
        );
    }

    /// Calls [`Config::apply_descriptions`] on every config. Returns the errors of the current one.
    pub fn apply_descriptions(&mut self, descriptions: &Descriptions) -> Vec<Diagnostic> {
        self.previous
            .iter_mut()
            .for_each(|(config, _)| drop(config.apply_descriptions(descriptions)));
        self.current.apply_descriptions(descriptions)
    }

    /// Returns the identity of every config, newest first.
    pub fn identities(&self) -> Vec<(String, Selection)> {
        self.all().map(Config::identity).collect()
    }

    /// Removes the previous configs that nothing depends on. Returns the next time at which a
    /// config may become removable with no change in `holds`.
    pub fn prune(&mut self, holds: &Holds, now: Instant) -> Option<Instant> {
        let mut index = 0;
        while let Some((config, until)) = self.previous.get(index) {
            let is_in_grace_period = until.map_or(!holds.has_read_records(), |until| now < until);
            let is_held = |entry: &Entry| holds.resources().any(|name| entry.covers(name));
            let is_needed = |backend: &BackendConfig, entry: &Entry| {
                !self.all().take(index + 1).any(|newer| has_entry(newer, backend, entry))
                    && (is_in_grace_period || is_held(entry))
            };
            if config.backends.iter().any(|backend| {
                (is_in_grace_period && awaits_default_resources(backend))
                    || backend.entries.iter().any(|entry| is_needed(backend, entry))
            }) {
                index += 1;
            } else {
                self.previous.remove(index);
            }
        }
        self.previous.iter().filter_map(|(_, until)| *until).filter(|until| now < *until).min()
    }

    /// Returns the backends to run. The entries that remain from previous configs come after a
    /// backend's current entries. A backend that has left the config is included, as retired, while
    /// it has such entries to serve.
    pub fn backends(&self) -> Vec<BackendConfig> {
        let mut all = self.current.backends.clone();
        for backend in self.previous.iter().flat_map(|(config, _)| &config.backends) {
            let (same_backend, others): (Vec<&BackendConfig>, _) =
                all.iter().partition(|other| other.name == backend.name);
            let is_new = |entry: &&Entry| {
                !same_backend
                    .iter()
                    .flat_map(|newer| &newer.entries)
                    .any(|other| other.has_same_name_and_via(entry))
            };
            let retire = |entry: &Entry| {
                let mut other_entries = others.iter().flat_map(|other| &other.entries);
                let is_taken = other_entries.any(|other| {
                    other.state != EntryState::Ceded
                        && other.via == entry.via
                        && other.name.overlaps(&entry.name)
                });
                let state = match same_backend.first() {
                    _ if is_taken => EntryState::Ceded,
                    // The backend's new library will most likely report the same default resources,
                    // and no scan runs until it has done so.
                    Some(newer) if awaits_default_resources(newer) && !newer.retired => {
                        EntryState::Live
                    }
                    _ => EntryState::Retired,
                };
                Entry { state, ..entry.clone() }
            };
            let entries: Vec<Entry> = backend.entries.iter().filter(is_new).map(retire).collect();
            match all.iter_mut().find(|other| other.name == backend.name) {
                Some(newer) => newer.entries.extend(entries),
                None => all.push(BackendConfig { entries, retired: true, ..backend.clone() }),
            }
        }
        all.retain(|backend| {
            !backend.retired
                || awaits_default_resources(backend)
                || backend.entries.iter().any(|entry| entry.state == EntryState::Retired)
        });
        all
    }

    fn all(&self) -> impl Iterator<Item = &Config> {
        std::iter::once(&self.current).chain(self.previous.iter().map(|(config, _)| config))
    }
}

/// Returns whether the backend relies on the default resources of a library that has not reported
/// them yet.
fn awaits_default_resources(backend: &BackendConfig) -> bool {
    backend.description.is_none() && backend.entries.is_empty()
}

/// Returns whether `config` has an entry with the same name, front end and backend as `entry`.
fn has_entry(config: &Config, backend: &BackendConfig, entry: &Entry) -> bool {
    let same = config.backends.iter().filter(|other| other.name == backend.name);
    same.flat_map(|other| &other.entries).any(|other| other.has_same_name_and_via(entry))
}

#[cfg(test)]
mod tests {
    use devplug_inventory::KubeletRecords;
    use devplug_sdk::ResourceName;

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

    fn entry_states(history: &History) -> Vec<String> {
        let backends = history.backends();
        backends
            .iter()
            .flat_map(|b| {
                b.entries.iter().map(move |e| format!("{} {} {:?}", b.name, e.name, e.state))
            })
            .collect()
    }

    fn holds_with(name: &str) -> Holds {
        let mut holds = Holds::default();
        let running = Some([(name.parse::<ResourceName>().unwrap().into(), "d".into())].into());
        holds.observe(&KubeletRecords { running, ..Default::default() }, Instant::now());
        holds
    }

    #[test]
    fn an_earlier_config_lasts_as_long_as_its_holds_and_outlives_a_restart() {
        let (mut history, now) = (History::new(config(&[("sriov", "x")])), Instant::now());
        history.replace(config(&[("sriov", "y")]), now);
        history.replace(config(&[("nvidia", "z")]), now);
        assert_eq!(history.prune(&holds_with("a.com/x"), now), Some(now + IN_FLIGHT_GRANT_GRACE));
        assert_eq!(
            entry_states(&history),
            ["nvidia a.com/z Live", "sriov a.com/y Retired", "sriov a.com/x Retired"]
        );

        let mut next = History::new(config(&[("nvidia", "z")]));
        next.merge_saved(&history.texts(), &Descriptions::new(), now);
        next.prune(&Holds::default(), now);
        assert_eq!(next.texts().len(), 3, "nothing is known of the pods yet");
        assert_eq!(next.prune(&holds_with("a.com/x"), now), None);
        assert_eq!(entry_states(&next), ["nvidia a.com/z Live", "sriov a.com/x Retired"]);
        next.prune(&holds_with("a.com/z"), now);
        assert_eq!(
            (entry_states(&next), next.texts().len()),
            (vec!["nvidia a.com/z Live".to_owned()], 1)
        );
    }

    #[test]
    fn a_name_that_moves_to_another_backend_is_served_by_that_alone() {
        let mut history = History::new(config(&[("sriov", "x")]));
        history.replace(config(&[("nvidia", "x"), ("sriov", "y")]), Instant::now());
        assert_eq!(
            entry_states(&history),
            ["nvidia a.com/x Live", "sriov a.com/y Live", "sriov a.com/x Ceded"]
        );
    }
}
