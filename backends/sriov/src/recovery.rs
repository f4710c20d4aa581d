//! This module follows PCIe error recovery, which the kernel reports only through uevents.

use std::collections::BTreeMap;

use devplug_sdk::{Device, DeviceId, Event, Fault, PciAddress, ScanRequest, Snapshot};

const NAME: &str = "pcie-error";
/// This note reveals a rebind whose event was missed.
const BINDING: &str = "binding";

/// Raises and clears the faults of PCIe errors. A fault lasts until the recovery succeeds, a driver
/// binds again or the device is removed. The kernel may report a failure on the bridge alone, so a
/// recovery that never ends does not count as a success.
pub(crate) fn follow(
    request: &ScanRequest,
    snapshot: &mut Snapshot,
    binding: impl Fn(PciAddress) -> Option<u64>,
) {
    let mut open: BTreeMap<DeviceId, Fault> =
        request.faults.iter().map(|fault| (fault.device.clone(), fault.clone())).collect();
    let mut affected: Option<BTreeMap<PciAddress, Vec<&DeviceId>>> = None;
    for event in &request.events {
        let Event::Uevent(keys) = event else { continue };
        let key = |name: &str| keys.get(name).map(String::as_str);
        let Some(Ok(address)) = key("PCI_SLOT_NAME").map(str::parse::<PciAddress>) else {
            continue;
        };
        let reason = match (key("ERROR_EVENT"), key("ACTION")) {
            (Some("BEGIN_RECOVERY"), _) => {
                Some(format!("{address} is recovering from a PCIe error"))
            }
            (Some("FAILED_RECOVERY"), _) => {
                Some(format!("{address} did not recover from a PCIe error"))
            }
            (Some("SUCCESSFUL_RECOVERY"), _) | (_, Some("bind")) if !open.is_empty() => None,
            _ => continue,
        };
        let affected = affected.get_or_insert_with(|| affected_devices(&snapshot.devices));
        for id in affected.get(&address).into_iter().flatten() {
            match &reason {
                Some(reason) => open.insert((*id).clone(), Fault::new((*id).clone(), NAME, reason)),
                None => open.remove(*id),
            };
        }
    }
    let fault = |device: &Device| {
        let mut fault = open.remove(&device.id)?;
        let now = device.locality.pci_path.last().and_then(|address| binding(*address));
        let now = now.map(|binding| binding.to_string()).unwrap_or_default();
        let then = fault.notes.entry(BINDING.to_owned()).or_insert_with(|| now.clone());
        (now.is_empty() || *then == now).then_some(fault)
    };
    snapshot.raise = snapshot.devices.iter().filter_map(fault).collect();
    snapshot.clear.clone_from(&request.faults);
}

/// Returns the devices that an error at each address stops: the function, its children and
/// everything behind a bridge.
fn affected_devices(devices: &[Device]) -> BTreeMap<PciAddress, Vec<&DeviceId>> {
    let mut affected: BTreeMap<PciAddress, Vec<&DeviceId>> = BTreeMap::new();
    for device in devices {
        let parent = device.parent.as_ref().and_then(|parent| parent.as_str().parse().ok());
        for address in device.locality.pci_path.iter().copied().chain(parent) {
            affected.entry(address).or_default().push(&device.id);
        }
    }
    affected
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the devices that are faulty after these events, each of which gets its own scan. A
    /// PF and its VF are behind the bridge `40:00.0`, and another NIC is not.
    fn faulty(events: &[(&str, &str)], present: usize) -> Vec<String> {
        let device = |path: &[&str], parent: Option<&str>| {
            let path: Vec<PciAddress> = path.iter().map(|hop| hop.parse().unwrap()).collect();
            let mut device = Device::new((*path.last().unwrap()).into());
            (device.locality.pci_path, device.parent) = (path, parent.map(DeviceId::fit));
            device
        };
        let devices = [
            device(&["40:00.0", "41:00.0"], None),
            device(&["40:00.0", "41:10.0"], Some("0000:41:00.0")),
            device(&["81:00.0"], None),
        ];
        let mut faults = Vec::new();
        for (n, (address, what)) in events.iter().enumerate() {
            let key = if what.contains('_') { "ERROR_EVENT" } else { "ACTION" };
            let keys = [("PCI_SLOT_NAME", *address), (key, *what)];
            let events = vec![Event::Uevent(keys.map(|(k, v)| (k.into(), v.into())).into())];
            let devices = devices[..if n == 0 { 3 } else { present }].to_vec();
            let mut snapshot = Snapshot { devices, ..Default::default() };
            follow(
                &ScanRequest { events, faults: faults.clone(), ..Default::default() },
                &mut snapshot,
                |at| Some(u64::from(*what == "unheard" && Ok(at) == address.parse())),
            );
            faults.retain(|fault| !snapshot.clear.contains(fault));
            faults.extend(snapshot.raise);
        }
        faults.iter().map(|fault| fault.device.as_str()[5..].to_owned()).collect()
    }

    #[test]
    fn a_fault_covers_what_depends_on_the_function_until_there_is_evidence() {
        let (pf, vf) = ("41:00.0", "41:10.0");
        let begin = (pf, "BEGIN_RECOVERY");
        assert_eq!(faulty(&[(vf, "BEGIN_RECOVERY")], 3), [vf]);
        assert_eq!(faulty(&[begin, (pf, "change"), ("81:00.0", "bind")], 3), [pf, vf]);
        assert_eq!(faulty(&[("40:00.0", "FAILED_RECOVERY")], 3), [pf, vf]);
        assert_eq!(faulty(&[begin, (pf, "SUCCESSFUL_RECOVERY")], 3), [""; 0]);
        assert_eq!(faulty(&[begin, (vf, "bind")], 3), [pf]);
        assert_eq!(faulty(&[begin, (vf, "unheard")], 3), [pf]);
        assert_eq!(faulty(&[begin, (vf, "remove")], 1), [pf]);
    }
}
