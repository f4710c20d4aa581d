//! This module follows one resource in the kubelet's log.

use std::fs;

use devplug_testkit::eventually_eq;

use crate::node::VFS;

const TEARDOWN: &str = "Endpoint became unhealthy";

pub struct KubeletLog {
    start: usize,
}

impl KubeletLog {
    pub fn from_now() -> Self {
        Self { start: Self::text().len() }
    }

    fn text() -> String {
        fs::read_to_string("/var/log/kubelet.log").unwrap()
    }

    fn lines(&self) -> Vec<String> {
        let text = Self::text();
        text[self.start..].lines().filter(|line| line.contains(VFS)).map(str::to_owned).collect()
    }

    /// Returns how often the kubelet stopped the resource.
    pub fn teardowns(&self) -> usize {
        self.lines().iter().filter(|line| line.contains(TEARDOWN)).count()
    }

    /// Returns the sorted times from each teardown to the next list, in milliseconds. Panics if a
    /// registration ever overtook the teardown before it, which leaves the resource silently
    /// stopped.
    fn gaps(&self) -> Vec<f64> {
        let (mut gaps, mut down, mut is_connected) = (Vec::new(), None, true);
        for line in self.lines() {
            let time = || {
                line[6..21]
                    .split(':')
                    .fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap())
            };
            if line.contains(TEARDOWN) {
                (down, is_connected) = (Some(time()), false);
            } else if line.contains("Device plugin connected") {
                assert!(
                    !std::mem::replace(&mut is_connected, true),
                    "a registration came before the teardown: {line}"
                );
            } else if line.contains("State pushed for device plugin") {
                gaps.extend(down.take().map(|down| (time() - down).rem_euclid(86_400.0) * 1000.0));
            }
        }
        gaps.sort_by(f64::total_cmp);
        gaps
    }

    pub fn report(&self, what: &str, expected: usize) {
        eventually_eq(expected, || self.gaps().len());
        let gaps = self.gaps();
        println!(
            "{expected} {what}: gap median {:.1} ms, longest {:.1} ms",
            gaps[expected / 2],
            gaps[expected - 1]
        );
    }
}
