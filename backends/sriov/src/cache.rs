//! This module caches the attributes of PCI functions, so that a scan reads only those that have
//! changed.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use devplug_sdk::{Event, PciAddress};
use devplug_sysfs::{ChangeStamp, PciDevice};

/// A driver is bound before it has made its files, so a first read may be incomplete.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// Values expire, because no change stamp shows that an admin has written to `numa_node`.
const LIFETIME: Duration = Duration::from_secs(300);

/// Several threads may read functions at once.
pub(crate) struct Cache<T>(Mutex<BTreeMap<PciAddress, Record<T>>>);

struct Record<T> {
    change_stamp: ChangeStamp,
    /// The moment when the function first had this change stamp.
    since: Instant,
    /// The cached value, with the time at which it was read.
    value: Option<(T, Instant)>,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Cache<T> {
    /// Forgets the functions that are gone, or that an event names. `present` must be sorted.
    pub(crate) fn prune(&mut self, present: &[PciDevice], events: &[Event]) {
        self.records().retain(|at, _| present.binary_search_by_key(at, PciDevice::address).is_ok());
        for event in events {
            if let Event::Uevent(keys) = event
                && let Some(Ok(address)) = keys.get("PCI_SLOT_NAME").map(|name| name.parse())
            {
                self.forget(address);
            }
        }
    }

    pub(crate) fn forget(&mut self, address: PciAddress) {
        self.records().remove(&address);
    }

    pub(crate) fn get<E>(
        &self,
        device: &PciDevice,
        now: Instant,
        read: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let Some(change_stamp) = device.change_stamp() else { return read() };
        let fresh = || Record { change_stamp, since: now, value: None };
        let mut records = self.records();
        let record = records.entry(device.address()).or_insert_with(fresh);
        if record.change_stamp != change_stamp {
            *record = fresh();
        }
        if let Some((value, _)) = record.value.as_ref().filter(|(_, at)| now < *at + LIFETIME) {
            return Ok(value.clone());
        }
        let is_settled = now >= record.since + SETTLE_TIME;
        drop(records);
        let value = read()?;
        if let Some(record) = self.records().get_mut(&device.address()) {
            record.value = is_settled.then(|| (value.clone(), now));
        }
        Ok(value)
    }

    fn records(&self) -> MutexGuard<'_, BTreeMap<PciAddress, Record<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use devplug_sysfs::Sysfs;

    use super::*;

    #[test]
    fn a_value_is_kept_once_it_has_settled_and_until_anything_may_have_changed() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("bus/pci/devices/0000:3b:02.0");
        fs::create_dir_all(&dir).unwrap();
        let all = Sysfs::open(root.path()).unwrap().pci_devices().unwrap();
        let (mut cache, start) = (Cache::default(), Instant::now());
        let get = |cache: &mut Cache<u64>, second: u64| {
            let now = start + Duration::from_secs(second);
            cache.get(&all[0], now, || Ok::<_, ()>(second)).unwrap()
        };
        assert_eq!([0, 1, 2, 300, 301, 302].map(|at| get(&mut cache, at)), [0, 1, 1, 1, 301, 301]);
        fs::create_dir(dir.join("net")).unwrap();
        assert_eq!([303, 304, 305].map(|at| get(&mut cache, at)), [303, 304, 304]);
        std::os::unix::fs::symlink("iavf", dir.join("driver")).unwrap();
        assert_eq!([306, 307, 308].map(|at| get(&mut cache, at)), [306, 307, 307]);
        let keys = [("PCI_SLOT_NAME".to_owned(), "0000:3b:02.0".to_owned())];
        cache.prune(&all, &[Event::Uevent(keys.into())]);
        assert_eq!(get(&mut cache, 309), 309);
    }
}
