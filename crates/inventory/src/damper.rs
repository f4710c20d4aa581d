//! Keeps a short flap from changing a device's health.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use devplug_sdk::{Device, DeviceId, Effect, Finding};

/// Damps one backend's findings of the effect [`Effect::Unhealthy`].
#[derive(Debug, Default)]
pub struct Damper {
    /// The devices of the last scan, each with its episodes by check.
    devices: BTreeMap<DeviceId, BTreeMap<String, Episode>>,
}

/// It lasts until the finding has stayed away for the whole delay, so a link that keeps flapping
/// has one long episode, and counts as down.
#[derive(Debug)]
struct Episode {
    finding: Finding,
    began: Instant,
    absent_since: Option<Instant>,
    counts: bool,
}

impl Damper {
    /// Whether the same findings again would change nothing.
    pub fn is_steady(&self) -> bool {
        let mut episodes = self.devices.values().flat_map(BTreeMap::values);
        episodes.all(|episode| episode.counts && episode.absent_since.is_none())
    }

    /// Leaves on each device the findings that count. Returns when to scan again.
    ///
    /// A new device's findings count at once: a first list holds real health.
    pub fn apply(
        &mut self,
        devices: &mut [Device],
        delay: Duration,
        now: Instant,
    ) -> Option<Instant> {
        let mut last = std::mem::take(&mut self.devices);
        for device in devices {
            let known = last.remove(&device.id);
            let is_new = known.is_none();
            let mut episodes = known.unwrap_or_default();
            episodes.retain(|_, e| e.absent_since.is_none_or(|since| now < since + delay));
            for episode in episodes.values_mut() {
                episode.absent_since.get_or_insert(now);
            }
            for finding in device.findings.extract_if(.., |f| f.effect == Effect::Unhealthy) {
                let earlier = episodes.remove(&finding.check);
                let began = earlier.as_ref().map_or(now, |episode| episode.began);
                let counts = is_new || now >= began + delay || earlier.is_some_and(|e| e.counts);
                let episode = Episode { finding, began, absent_since: None, counts };
                episodes.insert(episode.finding.check.clone(), episode);
            }
            episodes.retain(|_, episode| episode.absent_since.is_none() || !delay.is_zero());
            let counting = episodes.values().filter(|episode| episode.counts);
            device.findings.extend(counting.map(|episode| episode.finding.clone()));
            self.devices.insert(device.id.clone(), episodes);
        }
        let due = |episode: &Episode| match (episode.absent_since, episode.counts) {
            (None, false) => Some(episode.began + delay),
            (Some(since), true) => Some(since + delay),
            _ => None,
        };
        self.devices.values().flat_map(BTreeMap::values).filter_map(due).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Scans once a second, with the link down at each `x`. Returns `x` where that counts, and the
    /// second at which each scan wants the next.
    fn play(link: &str, delay: u64) -> (String, Vec<Option<u64>>) {
        let (mut damper, start) = (Damper::default(), Instant::now());
        let scan = |(state, second): (char, u64)| {
            let mut devices = [Device::new(DeviceId::fit("a"))];
            if state == 'x' {
                devices[0].find("link", Effect::Unhealthy, "down");
            }
            let [delay, second] = [delay, second].map(Duration::from_secs);
            let due = damper.apply(&mut devices, delay, start + second);
            let shown = if devices[0].findings.is_empty() { '.' } else { 'x' };
            (shown, due.map(|due| (due - start).as_secs()))
        };
        link.chars().zip(0..).map(scan).unzip()
    }

    #[test]
    fn only_lasting_or_repeated_trouble_counts() {
        for (link, shown) in [
            (".xx....x...", "..........."),
            (".xxxx....", "...xxxx.."),
            (".x.x.x.x....", "...xxxxxxx.."),
            ("x....", "xxx.."),
        ] {
            assert_eq!(play(link, 2).0, shown, "{link}");
            assert_eq!(play(link, 0), (link.to_owned(), vec![None; link.len()]));
        }
    }

    #[test]
    fn it_asks_for_a_scan_when_time_alone_would_change_health() {
        let due = [None, Some(3), Some(3), None, Some(6), Some(6), None];
        assert_eq!(play(".xxx...", 2).1, due);
    }
}
