//! This module tracks what the backend knows of one card, and turns that into devices.

use devplug_sdk::{Device, DeviceId, Effect, Fault, Size, Snapshot};

use crate::health::{Health, Observation};
use crate::nvml::activity::Responsiveness;
use crate::nvml::{
    Identity, Links, MigDevice, Mode, ProbeError, Reading, Recovery, Report, State, Watcher,
};

const MIG_NOT_PERMITTED: &str = "it is in MIG mode, and this process may not read its MIG devices: \
    it must be able to read /dev/nvidia-caps/nvidia-cap2, so make it privileged, or under NVIDIA's \
    runtime give it both CAP_SYS_ADMIN and NVIDIA_MIG_MONITOR_DEVICES=all";

pub(crate) struct Card {
    pub(crate) watcher: Watcher,
    pub(crate) identity: Option<Identity>,
    /// The result of the latest probe.
    pub(crate) reading: Option<Reading>,
    /// The state from the latest successful probe, by which a failing card is still reported.
    state: Option<State>,
    pub(crate) health: Health,
}

impl Card {
    pub(crate) fn new(watcher: Watcher) -> Self {
        Self { watcher, identity: None, reading: None, state: None, health: Health::default() }
    }

    pub(crate) fn apply(&mut self, report: Report) {
        match report {
            Report::Identified(identity) => {
                self.health.record_identity(&identity);
                // An earlier failed reading belonged to no known card, and has no data that could
                // show a reset.
                (self.identity, self.reading) = (Some(identity), None);
            }
            Report::FaultEvent(event) => self.health.record_event(event),
            Report::ContainedError(at) => self.health.record_contained_error(at),
            Report::Read(reading) => {
                self.health.record_reading(&reading);
                self.state = reading.state.clone().ok().or(self.state.take());
                self.reading = Some(reading);
            }
        }
    }

    pub(crate) fn probe_error(&self) -> Option<&ProbeError> {
        self.reading.as_ref()?.state.as_ref().err()
    }

    pub(crate) fn mig_devices(&self) -> &[MigDevice] {
        self.state.as_ref().map_or(&[], State::mig_devices)
    }

    pub(crate) fn identity_and_state(&self) -> Option<(&Identity, &State)> {
        self.identity.as_ref().zip(self.state.as_ref())
    }

    pub(crate) fn has_been_read(&self) -> bool {
        self.state.is_some()
    }

    pub(crate) fn memory(&self) -> Option<Size> {
        self.state.as_ref()?.memory
    }

    pub(crate) fn recovery(&self) -> Option<Recovery> {
        self.state.as_ref()?.recovery
    }

    /// Raises and clears the card's faults.
    pub(crate) fn update_faults(
        &mut self,
        open: &[Fault],
        responsiveness: Responsiveness,
        snapshot: &mut Snapshot,
    ) {
        let Some(identity) = &self.identity else { return };
        let observation = Observation {
            card: &identity.id,
            reading: self.reading.as_ref(),
            mig_devices: self.state.as_ref().map_or(&[], State::mig_devices),
            responsiveness,
        };
        if self.health.update_faults(observation, open, snapshot) {
            self.watcher.request_probe(true);
        }
    }

    /// Returns the card, followed by its MIG devices.
    pub(crate) fn devices(&self, index: usize, all: &[Self]) -> Vec<Device> {
        let mut card = match &self.identity {
            Some(identity) => describe_card(identity),
            None => Device::new(DeviceId::fit(&format!("index-{index}"))),
        };
        card.set("kind", "gpu");
        card.set_known("index", i64::try_from(index).ok());
        let Some((identity, state)) = self.identity_and_state() else {
            let reason =
                self.probe_error().map_or("NVML does not answer for it", ProbeError::reason);
            return vec![Device { withheld: Some(reason.to_owned()), ..card }];
        };
        card.set_known("memory", state.memory);
        let children: Vec<Device> = self
            .mig_devices()
            .iter()
            .map(|mig_device| describe_mig_device(&card, mig_device))
            .collect();
        let withheld = match &state.mode {
            Mode::Mig(mig_devices) if mig_devices.is_empty() => {
                Some("it is in MIG mode, and has no slices")
            }
            Mode::Mig(_) => Some("it is in MIG mode, and cannot be used whole"),
            Mode::MigNotPermitted => Some(MIG_NOT_PERMITTED),
            Mode::Whole(links) => {
                let others =
                    all.iter().filter_map(Self::links).filter(|(other, _)| other.id != card.id);
                let weights = others
                    .map(|(other, theirs)| (other.id.clone(), links.weight(other.address, theirs)));
                card.locality.links = weights.filter(|(_, weight)| *weight > 0).collect();
                // MIG devices do not use NVLink, so this finding applies only to whole cards.
                if let Some(reason) = &state.fabric {
                    card.find("fabric", Effect::Unhealthy, reason);
                }
                let is_display =
                    identity.model.as_ref().is_some_and(|m| m.ends_with("DGX Display"));
                is_display.then_some("it only drives a display")
            }
        };
        card.withheld = withheld.map(str::to_owned);
        [card].into_iter().chain(children).collect()
    }

    fn links(&self) -> Option<(&Identity, &Links)> {
        let Mode::Whole(links) = &self.state.as_ref()?.mode else { return None };
        Some((self.identity.as_ref()?, links))
    }
}

fn describe_card(identity: &Identity) -> Device {
    let mut card =
        Device { locality: identity.locality.clone(), ..Device::new(identity.id.clone()) };
    card.set("uuid", identity.id.as_str());
    card.set("card_uuid", identity.id.as_str());
    card.set_known("model", identity.model.as_deref());
    card.set_known("compute_capability", identity.capability.clone());
    card.set_known("pci_address", identity.address);
    card.set_known("numa_node", identity.locality.numa_node);
    card
}

/// A MIG device inherits its card's attributes, except where it has its own.
fn describe_mig_device(card: &Device, mig_device: &MigDevice) -> Device {
    let mut device =
        Device { id: mig_device.id.clone(), parent: Some(card.id.clone()), ..card.clone() };
    device.set("kind", "mig");
    device.set("uuid", mig_device.id.as_str());
    device.set("memory", mig_device.memory);
    device.set("profile", mig_device.profile.as_str());
    device.set("mig_index", mig_device.index);
    device
}
