//! This module reads the state of each card. Those reads ask the hardware and can block, so each
//! card has a background thread.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use devplug_sdk::{Effect, Finding, Host, PciAddress, ScanRequest};
use devplug_sysfs::{BackgroundReader, BlockingRead, Dir, Sysfs};

use crate::card::Card;
use crate::describe::{BUS, ECC, RESET};

/// A scan waits this long for cards that have never been read.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(1);
/// Each error counter answers with this text until the driver is ready, and during a reset.
const INACCESSIBLE: &str = "Query currently inaccessible";

/// What one card tells of itself. Whatever cannot be read is left out.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Status {
    is_off_the_bus: bool,
    refuses_queries: bool,
    /// The number of bad memory pages that the driver could not take out of use.
    failed_pages: usize,
    /// The number of uncorrectable errors since the driver bound, by hardware block.
    pub(crate) uncorrectable: BTreeMap<String, u64>,
    /// The number of fatal errors in the card's hive. Each resets all cards of the hive.
    pub(crate) fatal_errors: Option<u64>,
}

/// The card's address, and the binding of its driver.
type Key = (PciAddress, Option<u64>);

struct StatusRead(Sysfs);

impl BlockingRead for StatusRead {
    type Key = Key;
    type Value = Status;
    type Group = PciAddress;
    const THREAD_NAME: &'static str = "amd-status";

    fn group((address, _): &Key) -> PciAddress {
        *address
    }

    fn read(&self, (address, _): &Key) -> Status {
        let pci = self.0.pci_device(*address);
        // A read would wake a card that is saving power.
        if pci.is_suspended() {
            Status::default()
        } else if pci.is_off_the_bus() {
            Status { is_off_the_bus: true, ..Status::default() }
        } else {
            read_ras(&pci.dir().join("ras"))
        }
    }

    fn can_change(_: &Key, _: &Status) -> bool {
        true
    }
}

fn read_ras(dir: &Dir) -> Status {
    // The list of bad pages comes in several short reads, unlike other attributes.
    let text = |name: &str| std::fs::read_to_string(dir.path().join(name)).unwrap_or_default();
    let mut status = Status::default();
    for name in dir.entries("").unwrap_or_default() {
        if let Some(block) = name.strip_suffix("_err_count").or(name.strip_prefix("aca_")) {
            let counters = text(&name);
            status.refuses_queries |= counters.trim() == INACCESSIBLE;
            let count: Option<u64> =
                counters.lines().find_map(|line| line.strip_prefix("ue:")?.trim().parse().ok());
            if let Some(count) = count {
                let known = status.uncorrectable.entry(block.to_owned()).or_default();
                *known = count.max(*known);
            }
        }
    }
    status.refuses_queries &= status.uncorrectable.is_empty();
    status.failed_pages = text("gpu_vram_bad_pages").lines().filter(|l| l.ends_with(": F")).count();
    status.fatal_errors = text("event_state").lines().find_map(|line| {
        let (_, rest) = line.strip_prefix("Fatal Error")?.split_once("count:")?;
        rest.split(',').next()?.trim().parse().ok()
    });
    status
}

/// The latest status of each card.
pub(crate) struct StatusReader {
    reader: BackgroundReader<StatusRead>,
    /// A card counts as hung when a read has taken this long.
    timeout: Duration,
    /// The cards whose counters have answered. If one stops answering, it is being reset.
    have_answered: BTreeSet<Key>,
}

impl StatusReader {
    pub(crate) fn new(sysfs: Sysfs, host: Arc<dyn Host>, timeout: Duration) -> Self {
        let reader =
            BackgroundReader::new(StatusRead(sysfs), host, FIRST_READ_TIMEOUT.min(timeout / 2));
        Self { reader, timeout, have_answered: BTreeSet::new() }
    }

    /// Reads the status of new cards, and of all cards if they may have changed.
    pub(crate) fn update(&mut self, cards: &[Card], request: &ScanRequest) {
        self.reader.begin_scan();
        self.reader.invalidate_for(request);
        for card in cards {
            self.reader.get(key(card));
        }
        while self.reader.fetch() {}
        let has_answered = |card: &&Card| {
            self.have_answered.contains(&key(card))
                || self.get(card).is_some_and(|status| !status.uncorrectable.is_empty())
        };
        self.have_answered = cards.iter().filter(has_answered).map(key).collect();
    }

    pub(crate) fn get(&self, card: &Card) -> Option<&Status> {
        self.reader.peek(&key(card))
    }

    /// Returns the problems that last only as long as the card shows them.
    pub(crate) fn findings(&self, card: &Card) -> Vec<Finding> {
        let (address, unread) = (card.address(), Status::default());
        let Status { is_off_the_bus, refuses_queries, failed_pages, .. } =
            self.get(card).unwrap_or(&unread);
        let is_hung = self.reader.running_for(&address).is_some_and(|time| time > self.timeout);
        let is_in_reset = *refuses_queries && self.have_answered.contains(&key(card));
        let problems = [
            (*is_off_the_bus, BUS, "has fallen off the bus"),
            (is_hung, BUS, "does not answer"),
            (is_in_reset, RESET, "is being reset"),
            (*failed_pages > 0, ECC, "has bad memory that the driver could not retire"),
        ];
        let finding = |(_, check, problem): (bool, &str, &str)| Finding {
            check: check.to_owned(),
            effect: Effect::Unhealthy,
            reason: format!("the card {address} {problem}"),
        };
        problems.into_iter().filter(|(applies, ..)| *applies).map(finding).collect()
    }
}

fn key(card: &Card) -> Key {
    (card.address(), card.binding)
}
