//! This module works out the labels of NVIDIA's GPU Feature Discovery. The settings that it takes
//! from the plugin's config, the MIG strategy and the sharing, follow from our own entries.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{ConfigEntry, DeviceId, Labels, Size, Value};

use crate::card::Card;
use crate::nvml::{Identity, MigDevice, Mode, State};

const GPU: &str = "nvidia.com/gpu";

/// The facts that do not belong to any one card.
#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) product: Option<String>,
    pub(crate) driver_version: Option<String>,
    pub(crate) cuda_version: Option<i32>,
    /// The time at which the backend first ran on this node, so that a restart changes no label.
    pub(crate) timestamp: String,
}

struct Builder<'a> {
    entries: &'a [ConfigEntry],
    labels: Labels,
}

type ReadCard<'a> = (&'a Identity, &'a State);

/// Returns the labels for `cards`, or for the `single` device of a machine without NVML.
pub(crate) fn labels(
    machine: &Machine,
    cards: &[Card],
    single: Option<&DeviceId>,
    entries: &[ConfigEntry],
) -> Labels {
    let cards = Vec::from_iter(cards.iter().filter_map(Card::identity_and_state));
    let mut builder = Builder { entries, labels: Labels::new() };
    builder.set("nvidia.com/gfd", "timestamp", &machine.timestamp);
    if single.is_some() || !cards.is_empty() {
        builder.machine(machine, &cards);
        builder.whole_cards(&cards);
        single.inspect(|id| builder.resource(GPU, None, 1, Some(id)));
        builder.mig_devices(&cards);
    }
    builder.labels
}

impl Builder<'_> {
    fn set(&mut self, prefix: &str, name: &str, value: impl ToString) {
        self.labels.insert(format!("{prefix}.{name}"), value.to_string());
    }

    fn machine(&mut self, machine: &Machine, cards: &[ReadCard]) {
        self.set(GPU, "machine", clean(machine.product.as_deref().unwrap_or("unknown")));
        if let Some(version) = &machine.driver_version {
            self.set("nvidia.com/cuda.driver-version", "full", version);
            let parts = version.split('.').chain([""]);
            let names = [("major", "major"), ("minor", "minor"), ("revision", "rev")];
            for ((name, deprecated), part) in names.into_iter().zip(parts) {
                self.set("nvidia.com/cuda.driver-version", name, part);
                self.set("nvidia.com/cuda.driver", deprecated, part);
            }
        }
        if let Some((major, minor)) = machine.cuda_version.map(|v| (v / 1000, v % 1000 / 10)) {
            self.set("nvidia.com/cuda.runtime-version", "full", format!("{major}.{minor}"));
            for prefix in ["nvidia.com/cuda.runtime-version", "nvidia.com/cuda.runtime"] {
                self.set(prefix, "major", major);
                self.set(prefix, "minor", minor);
            }
        }
        self.set("nvidia.com/mig", "capable", cards.iter().any(|(_, state)| state.is_mig_capable));
        self.set("nvidia.com/mps", "capable", self.entries.iter().any(is_mps));
        let mode = match only(cards.iter().map(|(card, _)| card.pci_class)).flatten() {
            Some(0x0300) => "graphics",
            Some(0x0302) => "compute",
            _ => "unknown",
        };
        self.set(GPU, "mode", mode);
        only(cards.iter().filter_map(|(_, state)| state.clique.as_ref()))
            .inspect(|clique| self.set(GPU, "clique", clique));
    }

    /// Of unlike cards, this describes the most common model. A card in MIG mode is described only
    /// if all are.
    fn whole_cards(&mut self, cards: &[ReadCard]) {
        let count = |card: &Identity| cards.iter().filter(|one| one.0.model == card.model).count();
        let best = cards.iter().rev().max_by_key(|(card, state)| (is_whole(state), count(card)));
        let Some((card, state)) = best else { return };
        self.resource(GPU, card.model.as_deref(), count(card), is_whole(state).then_some(&card.id));
        state.memory.inspect(|Size(bytes)| self.set(GPU, "memory", bytes >> 20));
        let capability = card.capability.as_ref().map(ToString::to_string).unwrap_or_default();
        if let Some((major, minor)) = capability.split_once('.') {
            self.set(GPU, "compute.major", major);
            self.set(GPU, "compute.minor", minor);
            self.set(GPU, "family", family(major, minor.parse().unwrap_or(0)));
        }
    }

    fn mig_devices(&mut self, cards: &[ReadCard]) {
        let is_mixed = self.entries.iter().any(|entry| is_per_profile(&entry.name));
        let takes_mig = |entry: &ConfigEntry| {
            entry.ruled_out.get("kind").is_none_or(|kinds| kinds.iter().all(|kind| kind != "mig"))
        };
        if !is_mixed && !self.entries.iter().any(takes_mig) {
            return;
        }
        self.set("nvidia.com/mig", "strategy", if is_mixed { "mixed" } else { "single" });
        let mut profiles: BTreeMap<String, Vec<(&Identity, &MigDevice)>> = BTreeMap::new();
        for (card, state) in cards {
            for device in state.mig_devices() {
                profiles.entry(device.profile.replace('+', ".")).or_default().push((card, device));
            }
        }
        let is_uniform =
            profiles.len() == 1 && cards.iter().all(|(_, state)| !state.mig_devices().is_empty());
        if let Some((card, _)) = cards.iter().find(|(_, state)| !is_whole(state))
            && !(is_mixed || is_uniform)
        {
            let model = card.model.as_deref().unwrap_or_default();
            self.resource(GPU, Some(&format!("{model} MIG INVALID")), 0, None);
            self.set(GPU, "memory", 0);
            return self.set(GPU, "sharing-strategy", "");
        }
        for (profile, devices) in profiles {
            let prefix = if is_mixed { &format!("nvidia.com/mig-{profile}") } else { GPU };
            let (card, device) = devices[0];
            let product = format!("{} MIG {profile}", card.model.as_deref().unwrap_or_default());
            self.resource(prefix, Some(&product), devices.len(), Some(&device.id));
            self.set(prefix, "memory", device.memory.0 >> 20);
            device.counts.iter().for_each(|(name, count)| self.set(prefix, name, count));
        }
    }

    /// Sets the labels that every resource has. The sharing is that of the entry of `example`.
    fn resource(
        &mut self,
        prefix: &str,
        product: Option<&str>,
        count: usize,
        example: Option<&DeviceId>,
    ) {
        let entry = example.and_then(|id| self.entries.iter().find(|one| one.devices.contains(id)));
        let shared = entry.filter(|entry| entry.replicas > 1);
        // A pod that asks for a renamed resource knows that it shares, and needs no mark.
        let keeps_name = |name: &str| name == prefix || name == "nvidia.com/mig-{profile}";
        let mark = if shared.is_some_and(|entry| keeps_name(&entry.name)) { "-SHARED" } else { "" };
        product.inspect(|product| self.set(prefix, "product", clean(product) + mark));
        self.set(prefix, "count", count);
        self.set(prefix, "replicas", shared.map_or(example.is_some().into(), |one| one.replicas));
        let strategy =
            shared.map_or("none", |one| if is_mps(one) { "mps" } else { "time-slicing" });
        self.set(prefix, "sharing-strategy", strategy);
    }
}

fn is_whole(state: &State) -> bool {
    matches!(state.mode, Mode::Whole(_))
}

fn is_per_profile(name: &str) -> bool {
    name.contains("/mig-") || name.contains("{profile}")
}

fn is_mps(entry: &ConfigEntry) -> bool {
    entry.options.get("mps") == Some(&Value::Boolean(true))
}

/// Returns the value on which all of `values` agree.
fn only<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut distinct = BTreeSet::from_iter(values);
    distinct.pop_first().filter(|_| distinct.is_empty())
}

fn clean(name: &str) -> String {
    let kept = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_. ".contains(c), "");
    Vec::from_iter(kept.split_whitespace()).join("-")
}

fn family(major: &str, minor: u32) -> &'static str {
    match (major, minor) {
        ("1", _) => "tesla",
        ("2", _) => "fermi",
        ("3", _) => "kepler",
        ("5", _) => "maxwell",
        ("6", _) => "pascal",
        ("7", ..5) => "volta",
        ("7", _) => "turing",
        ("8", ..9) => "ampere",
        ("8", _) => "ada-lovelace",
        ("9", _) => "hopper",
        ("10" | "12", _) => "blackwell",
        ("13", _) => "rubin",
        _ => "undefined",
    }
}
