//! Keeps the faults that a backend raised until it clears them.

use std::collections::BTreeMap;

use devplug_sdk::{DeviceId, Fault, Health, Snapshot};

/// One backend's open faults.
#[derive(Debug, Default)]
pub struct Faults(BTreeMap<DeviceId, BTreeMap<String, String>>);

impl Faults {
    /// Takes in what `snapshot` clears and raises, and marks its faulty devices unhealthy.
    pub fn apply(&mut self, snapshot: &mut Snapshot) {
        for fault in snapshot.clear.drain(..) {
            self.0.entry(fault.device).or_default().remove(&fault.name);
        }
        for fault in snapshot.raise.drain(..) {
            self.0.entry(fault.device).or_default().insert(fault.name, fault.reason);
        }
        self.0.retain(|_, faults| !faults.is_empty());
        for device in &mut snapshot.devices {
            if let Some(faults) = self.0.get(&device.id) {
                let reasons = faults.values().map(String::as_str).chain(device.health.reason());
                device.health = Health::Unhealthy(reasons.collect::<Vec<_>>().join("; "));
            }
        }
    }

    /// Those not yet cleared.
    pub fn open(&self) -> Vec<Fault> {
        let of_device = |(device, faults): (&DeviceId, &BTreeMap<String, String>)| -> Vec<Fault> {
            let named = faults.clone().into_iter();
            named.map(|(name, reason)| Fault { device: device.clone(), name, reason }).collect()
        };
        self.0.iter().flat_map(of_device).collect()
    }
}

#[cfg(test)]
mod tests {
    use devplug_sdk::Device;

    use super::*;

    #[test]
    fn a_fault_lasts_until_it_is_cleared_and_marks_only_its_device() {
        let fault =
            Fault { device: DeviceId::fit("a"), name: "xid".into(), reason: "XID 79".into() };
        let mut faults = Faults::default();
        let mut scan = |raise: &[Fault], clear: &[Fault]| {
            let devices = ["a", "b"].map(|id| Device::new(DeviceId::fit(id))).into();
            let mut snapshot = Snapshot {
                devices,
                raise: raise.into(),
                clear: clear.into(),
                ..Default::default()
            };
            faults.apply(&mut snapshot);
            assert_eq!(snapshot.devices[1].health, Health::Healthy);
            (snapshot.devices[0].health.clone(), faults.open())
        };
        let one = [fault];
        let faulty = (Health::Unhealthy("XID 79".into()), one.to_vec());
        assert_eq!(scan(&one, &[]), faulty);
        assert_eq!(scan(&[], &[]), faulty);
        assert_eq!(scan(&one, &one), faulty);
        assert_eq!(scan(&[], &one), (Health::Healthy, vec![]));
    }
}
