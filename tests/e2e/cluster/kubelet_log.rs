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
        self.count(TEARDOWN)
    }

    /// Returns how many of the resource's lines have `text`.
    pub fn count(&self, text: &str) -> usize {
        self.lines().iter().filter(|line| line.contains(text)).count()
    }

    /// Waits for `count` teardowns, and returns the times from each to the next list, in
    /// milliseconds. Panics unless exactly `overlaps` registrations came while another was in force,
    /// since one that overtakes a teardown leaves the resource silently stopped.
    pub fn gaps(&self, count: usize, overlaps: usize) -> Vec<f64> {
        eventually_eq(count, || self.read_gaps().0.len());
        let (gaps, seen) = self.read_gaps();
        assert_eq!(seen, overlaps, "registrations came before a teardown");
        gaps
    }

    fn read_gaps(&self) -> (Vec<f64>, usize) {
        let (mut gaps, mut down, mut is_connected, mut overlaps) = (Vec::new(), None, true, 0);
        for line in self.lines() {
            let time = || {
                line[6..21]
                    .split(':')
                    .fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap())
            };
            if line.contains(TEARDOWN) {
                (down, is_connected) = (Some(time()), false);
            } else if line.contains("Device plugin connected") {
                overlaps += usize::from(std::mem::replace(&mut is_connected, true));
            } else if line.contains("State pushed for device plugin") {
                gaps.extend(down.take().map(|down| (time() - down).rem_euclid(86_400.0) * 1000.0));
            }
        }
        (gaps, overlaps)
    }
}

/// Prints the median and the longest of these gaps.
pub fn report(what: &str, mut gaps: Vec<f64>) {
    gaps.sort_by(f64::total_cmp);
    let (count, longest) = (gaps.len(), gaps[gaps.len() - 1]);
    println!("{count} {what}: gap median {:.1} ms, longest {longest:.1} ms", gaps[count / 2]);
}
