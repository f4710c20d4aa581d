//! This module implements the `near` policy: it finds the set of devices that are closest to each
//! other.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use devplug_sdk::Device;

use crate::placement::proximity::score;

/// Every possible set is tried if there are at most this many. This is the number of ways to choose
/// 8 of 16 devices, so the search is exhaustive for up to 16 devices.
const MAX_SETS: u128 = 12_870;
/// Pairs are scored among at most this many free devices.
const MAX_CANDIDATES: usize = 64;

/// Returns the indexes of `wanted` of the `free` devices, chosen so that they and the `given`
/// devices have the highest sum of pair scores. A tie goes to the set that leaves the highest sum
/// among the remaining devices, and then to the earliest devices.
pub(super) fn choose(given: &[&Device], free: &[&Device], wanted: usize) -> Vec<usize> {
    let mut candidates: Vec<usize> = (0..free.len()).collect();
    if free.len() > MAX_CANDIDATES {
        let anchor = given.first().unwrap_or(&free[0]);
        candidates.sort_by_cached_key(|n| Reverse(score(anchor, free[*n])));
        candidates.truncate(MAX_CANDIDATES.max(wanted));
    }
    if wanted >= candidates.len() {
        return candidates;
    }
    let devices = Vec::from_iter(candidates.iter().map(|n| free[*n]));
    let graph = Graph::new(given, &devices);
    let chosen = match count_sets(candidates.len(), wanted) {
        ..=MAX_SETS => graph.try_all(wanted),
        _ => graph.grow_from_each(&by_parent(&devices), wanted),
    };
    chosen.into_iter().map(|n| candidates[n]).collect()
}

/// Groups the indexes of the devices by parent, in order. A device with no parent is alone.
fn by_parent(devices: &[&Device]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, Device { parent, .. }) in devices.iter().enumerate() {
        let is_sibling = |other: usize| parent.is_some() && devices[other].parent == *parent;
        // Siblings are usually next to each other.
        match groups.iter_mut().rfind(|group| is_sibling(group[0])) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}

/// Returns the kind of each device, and one device of each kind. Devices of one kind, such as the
/// partitions of a card, have the same score with any other of the `devices` and the `given`.
fn kinds<'a>(devices: &[&'a Device], given: &[&Device]) -> (Vec<usize>, Vec<&'a Device>) {
    let is_alike = |a: &&Device, b: &&Device| a.parent == b.parent && a.locality == b.locality;
    let runs = Vec::from_iter(devices.chunk_by(is_alike));
    let sources = runs.iter().map(|run| run[0]).chain(given.iter().copied());
    let linked = BTreeSet::from_iter(sources.flat_map(|device| device.locality.links.keys()));
    let is_unlinked = |a: &&Device, b: &&Device| !linked.contains(&a.id) && !linked.contains(&b.id);
    let all = Vec::from_iter(runs.iter().flat_map(|run| run.chunk_by(is_unlinked)));
    let kinds = all.iter().enumerate().flat_map(|(kind, run)| run.iter().map(move |_| kind));
    (kinds.collect(), all.iter().map(|run| run[0]).collect())
}

/// Returns the binomial coefficient: the number of ways to choose `size` of `of` devices.
fn count_sets(of: usize, size: usize) -> u128 {
    (0..size as u128).fold(1, |sets, n| sets * (of as u128 - n) / (n + 1))
}

/// The score of a set of devices, where greater is better. The sum among the remaining devices is
/// the sum of all pairs, plus the set's own sum, minus the degrees of the set's members. So among
/// sets with equal sums, the one with the least degree leaves the best remainder.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct SetScore {
    /// The sum of the pair scores within the set, including those with the given devices.
    sum: u64,
    /// The sum of each member's pair scores with all other devices.
    degree: Reverse<u64>,
}

/// The graph has the pair scores among the free devices.
struct Graph {
    /// The [kind](kinds) of each device.
    kinds: Vec<usize>,
    /// The score of each kind with each device.
    pairs: Vec<Vec<u64>>,
    /// The score that a device of each kind adds to any set: its pair scores with the given devices,
    /// and its degree.
    alone: Vec<SetScore>,
}

impl Graph {
    fn new(given: &[&Device], free: &[&Device]) -> Self {
        let (kinds, examples) = kinds(free, given);
        let (mut pairs, mut alone) = (Vec::new(), Vec::new());
        for (own, device) in examples.iter().enumerate() {
            let scores = Vec::from_iter(examples.iter().map(|other| score(device, other)));
            let row = Vec::from_iter(kinds.iter().map(|kind| scores[*kind]));
            let sum = given.iter().take(MAX_CANDIDATES).map(|other| score(device, other)).sum();
            // A device forms no pair with itself.
            alone.push(SetScore {
                sum,
                degree: Reverse(sum + row.iter().sum::<u64>() - scores[own]),
            });
            pairs.push(row);
        }
        Self { kinds, pairs, alone }
    }

    /// Returns the score of a set after `next` has joined it. `gain` is the sum of the pair scores
    /// between `next` and the set's members.
    fn add(&self, set_score: SetScore, next: usize, gain: u64) -> SetScore {
        let alone = self.alone[self.kinds[next]];
        SetScore {
            sum: set_score.sum + alone.sum + gain,
            degree: Reverse(set_score.degree.0 + alone.degree.0),
        }
    }

    /// Returns the best of all sets of `size` devices.
    fn try_all(&self, size: usize) -> Vec<usize> {
        let mut best = None;
        self.extend(&mut Vec::new(), SetScore::default(), size, &mut best);
        best.map(|(_, set)| set).unwrap_or_default()
    }

    fn extend(
        &self,
        set: &mut Vec<usize>,
        set_score: SetScore,
        missing: usize,
        best: &mut Option<(SetScore, Vec<usize>)>,
    ) {
        if missing == 0 {
            if best.as_ref().is_none_or(|(known, _)| set_score > *known) {
                *best = Some((set_score, set.clone()));
            }
            return;
        }
        for next in set.last().map_or(0, |last| last + 1)..=self.kinds.len() - missing {
            let gain = set.iter().map(|member| self.pairs[self.kinds[next]][*member]).sum();
            set.push(next);
            self.extend(set, self.add(set_score, next, gain), missing - 1, best);
            set.pop();
        }
    }

    /// Grows a set greedily from each of the `groups`, and returns the best of those sets.
    fn grow_from_each(&self, groups: &[Vec<usize>], size: usize) -> Vec<usize> {
        let sets = (0..groups.len()).map(|seed| self.grow(groups, seed, size));
        sets.min_by_key(|(set_score, _)| Reverse(*set_score))
            .map(|(_, set)| set)
            .unwrap_or_default()
    }

    /// Adds one group after another, each time the one that has the most of what is missing. Single
    /// devices would come from the fullest parents first, and so from more parents than needed.
    fn grow(&self, groups: &[Vec<usize>], seed: usize, size: usize) -> (SetScore, Vec<usize>) {
        let (mut set_score, mut set) = (SetScore::default(), Vec::new());
        // Each device gains the sum of its pair scores with the members.
        let mut gains: Vec<u64> = vec![0; self.kinds.len()];
        let (mut rest, mut next) = (Vec::from_iter(groups), Some(seed));
        while let Some(at) = next.filter(|_| set.len() < size) {
            for &device in rest.remove(at).iter().take(size - set.len()) {
                set_score = self.add(set_score, device, gains[device]);
                gains
                    .iter_mut()
                    .zip(&self.pairs[self.kinds[device]])
                    .for_each(|(gain, pair)| *gain += pair);
                set.push(device);
            }
            next = (0..rest.len()).min_by_key(|at| {
                let (supply, first) = (rest[*at].len().min(size - set.len()), rest[*at][0]);
                Reverse((supply, self.add(set_score, first, gains[first])))
            });
        }
        (set_score, set)
    }
}
