//! This module tells whether a card has been reset, for which NVML has no call.

use devplug_sdk::Notes;

use crate::nvml::{Recovery, State};

/// These values fall or change only when a card is reset, or when the driver initializes it again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ResetIndicators {
    energy: Option<u64>,
    ecc_errors: Option<u64>,
    binding: Option<u64>,
    /// This is 1 while the driver asks for a reset, so that a reset lowers it like the two
    /// counters.
    reset_requested: Option<u64>,
}

const KEYS: [&str; 4] = ["energy", "ecc_errors", "binding", "asked"];

impl ResetIndicators {
    pub(super) fn new(state: &State, energy: Option<u64>) -> Self {
        use Recovery::{BusReset, DrainAndReset, Reboot, Reset};
        let reset_requested = |recovery: Recovery| {
            matches!(recovery, DrainAndReset | Reset | BusReset | Reboot).into()
        };
        Self {
            energy,
            ecc_errors: state.ecc_errors,
            binding: state.binding,
            reset_requested: state.recovery.map(reset_requested),
        }
    }

    pub(super) fn read(notes: &Notes) -> Self {
        let [energy, ecc_errors, binding, reset_requested] =
            KEYS.map(|key| notes.get(key)?.parse().ok());
        Self { energy, ecc_errors, binding, reset_requested }
    }

    pub(super) fn write(self, notes: &mut Notes) {
        let values = KEYS.into_iter().zip([
            self.energy,
            self.ecc_errors,
            self.binding,
            self.reset_requested,
        ]);
        notes.extend(values.filter_map(|(key, value)| Some((key.to_owned(), value?.to_string()))));
    }

    /// Updates the values that are available even when a probe of the card fails.
    pub(super) fn with(self, binding: Option<u64>, energy: Option<u64>) -> Self {
        Self { binding: binding.or(self.binding), energy: energy.or(self.energy), ..self }
    }

    /// Returns whether `now` shows a reset since `self`. A value that either side lacks is no
    /// evidence.
    pub(super) fn was_reset(self, now: Self) -> bool {
        let fell = |then: Option<u64>, now: Option<u64>| {
            then.zip(now).is_some_and(|(then, now)| now < then)
        };
        fell(self.energy, now.energy)
            || fell(self.ecc_errors, now.ecc_errors)
            || fell(self.reset_requested, now.reset_requested)
            || self.binding.zip(now.binding).is_some_and(|(then, now)| then != now)
    }

    /// Merges a later reading with no reset in between. A higher stored energy keeps a reset
    /// detectable for longer, but each change is written to disk, so the energy is updated only
    /// when it has doubled.
    pub(super) fn advance(self, now: Self) -> Self {
        let doubled = now.energy.filter(|now| self.energy.is_none_or(|then| then <= now / 2));
        Self {
            energy: doubled.or(self.energy),
            ecc_errors: self.ecc_errors.max(now.ecc_errors),
            binding: self.binding.or(now.binding),
            reset_requested: self.reset_requested.max(now.reset_requested),
        }
    }
}
