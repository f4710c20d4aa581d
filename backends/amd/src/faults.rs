//! This module raises and clears a card's faults, which follow from its counters and its uevents.
//!
//! The notes have each counter's last value. Only a rise raises a fault, so one that an admin has
//! cleared does not come back.

use devplug_sdk::{Event, Fault, ScanRequest, Snapshot};

use crate::card::Card;
use crate::describe::{ECC, RESET};
use crate::status::Status;

const RESET_DONE: &str = "reset:done";
const RESET_FAILED: &str = "reset:failed";
/// A fault has these notes: the driver's binding, and the counter's value when it was raised.
const BINDING: &str = "binding";
const COUNT: &str = "count";

/// Returns whether the next scan clears the fault, so that only its recovery delay counts.
pub(crate) fn is_momentary(fault: &Fault) -> bool {
    fault.name == RESET_DONE
}

pub(crate) struct FaultTracker {
    /// A binding's number can repeat after a reboot, and the notes outlast that.
    boot_id: String,
}

impl FaultTracker {
    pub(crate) fn new() -> Self {
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        Self { boot_id: boot_id.unwrap_or_default().trim().to_owned() }
    }

    /// Adds the card's faults and notes to `snapshot`.
    pub(crate) fn follow(
        &self,
        card: &Card,
        status: Option<&Status>,
        request: &ScanRequest,
        snapshot: &mut Snapshot,
    ) {
        let (address, binding) = (card.address(), card.binding.unwrap_or(0));
        let binding = format!("{}/{binding}", self.boot_id);
        let new_fault = |name: &str, problem: &str, count: u64| Fault {
            notes: [(BINDING.into(), binding.clone()), (COUNT.into(), count.to_string())].into(),
            ..Fault::new(card.id(), name, format!("the card {address} {problem}"))
        };
        let prefix = format!("{address} {binding} ");
        let own_notes = request.notes.iter().filter(|(key, _)| key.starts_with(&prefix));
        snapshot.notes.extend(own_notes.map(|(key, value)| (key.clone(), value.clone())));
        let mut replace = |counter: &str, value: String| {
            snapshot.notes.insert(format!("{prefix}{counter}"), value)
        };
        let number = |text: Option<String>| text.and_then(|text| text.parse::<u64>().ok());

        let mut raised = Vec::new();
        for (block, &count) in status.iter().flat_map(|status| &status.uncorrectable) {
            if count > number(replace(block, count.to_string())).unwrap_or(0) {
                let problem = format!("has had uncorrectable errors: {count} in the block {block}");
                raised.push(new_fault(&format!("{ECC}:{block}"), &problem, count));
            }
        }
        if let Some(count) = status.and_then(|status| status.fatal_errors)
            && number(replace("fatal errors", count.to_string())).is_some_and(|last| count > last)
        {
            raised.push(new_fault(RESET_DONE, "was reset after a fatal error", 0));
        }
        // The driver leaves a crash dump when it resets a card, on kernels with no uevent for that.
        let dump = card.pci.dir().link_name("devcoredump").ok().flatten().unwrap_or_default();
        if replace("crash dump", dump.clone()).is_some_and(|last| last != dump) && !dump.is_empty()
        {
            raised.push(new_fault(RESET_DONE, "hung, and was reset", 0));
        }
        let wedged = request.events.iter().rev().find_map(|event| wedged(event, card));
        raised.extend(wedged.map(|recovery| match recovery {
            "none" => new_fault(RESET_DONE, "hung, and was reset", 0),
            _ => new_fault(RESET_FAILED, &format!("is wedged, and needs this: {recovery}"), 0),
        }));

        let ids = card.possible_ids();
        for fault in request.faults.iter().filter(|fault| ids.contains(&fault.device)) {
            let is_over = fault.notes.get(BINDING) != Some(&binding)
                || match fault.name.split_once(':') {
                    Some((ECC, block)) => status
                        .and_then(|status| status.uncorrectable.get(block).copied())
                        .is_some_and(|count| Some(count) < number(fault.notes.get(COUNT).cloned())),
                    Some((RESET, _)) => is_momentary(fault) || wedged == Some("none"),
                    _ => true,
                };
            // A change of partition mode changes the card's ID, and ends no fault.
            if is_over || fault.device != card.id() {
                snapshot.clear.push(fault.clone());
                snapshot
                    .raise
                    .extend((!is_over).then(|| Fault { device: card.id(), ..fault.clone() }));
            }
        }
        snapshot.raise.append(&mut raised);
    }
}

/// Returns the way to recover, if the event says that the card has hung.
fn wedged<'a>(event: &'a Event, card: &Card) -> Option<&'a str> {
    let Event::Uevent(keys) = event else { return None };
    let (device, _) = keys.get("DEVPATH")?.split_once("/drm/")?;
    let is_own = card.gpus.iter().any(|gpu| device.rsplit('/').next() == Some(gpu.id.as_str()));
    keys.get("WEDGED").filter(|_| is_own).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use devplug_sdk::Locality;
    use devplug_sysfs::Sysfs;

    use super::*;
    use crate::card::Gpu;

    /// Returns the names of the faults that are raised, and of those that are cleared.
    fn follow(open: &mut Vec<Fault>, event: Option<(&str, &str)>) -> [String; 2] {
        let (root, address) = (tempfile::tempdir().unwrap(), "0000:10:00.0".parse().unwrap());
        std::fs::create_dir(root.path().join("bus")).unwrap();
        let card = Card {
            pci: Sysfs::open(root.path()).unwrap().pci_device(address),
            binding: Some(1),
            device: 0,
            model: None,
            locality: Locality::default(),
            compute_partition: None,
            memory_partition: None,
            gpus: vec![Gpu { id: address.into(), device_files: Vec::new(), node: None }],
        };
        let events = Vec::from_iter(event.map(|(address, recovery)| {
            let path = format!("/devices/pci0000:00/{address}/drm/card1");
            Event::Uevent([("DEVPATH".into(), path), ("WEDGED".into(), recovery.into())].into())
        }));
        let request = ScanRequest { events, faults: open.clone(), ..ScanRequest::default() };
        let mut snapshot = Snapshot::default();
        FaultTracker::new().follow(&card, None, &request, &mut snapshot);
        open.retain(|fault| !snapshot.clear.contains(fault));
        open.extend(snapshot.raise.clone());
        [snapshot.raise, snapshot.clear].map(|all| all.into_iter().map(|one| one.name).collect())
    }

    #[test]
    fn a_wedged_card_stays_faulty_until_a_reset_works() {
        let open = &mut Vec::new();
        assert_eq!(follow(open, Some(("0000:11:00.0", "none"))), ["", ""]);
        assert_eq!(follow(open, Some(("0000:10:00.0", "rebind,bus-reset"))), [RESET_FAILED, ""]);
        assert_eq!(follow(open, None), ["", ""]);
        assert_eq!(follow(open, Some(("0000:10:00.0", "none"))), [RESET_DONE, RESET_FAILED]);
        assert_eq!(follow(open, None), ["", RESET_DONE]);
    }
}
