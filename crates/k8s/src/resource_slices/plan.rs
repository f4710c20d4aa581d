//! This module plans the writes that turn a pool's stored ResourceSlices into the wanted ones.
//!
//! The scheduler uses only a pool's highest generation, and only when all ResourceSlices of that
//! generation exist. So a change to several ResourceSlices gets a new generation, and a change that
//! was cut short is finished at the generation that it had.

use k8s_openapi::api::resource::v1::ResourceSlice;

/// One write to the API server.
#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    Delete(&'a ResourceSlice),
    /// This step writes the wanted ResourceSlice of this index, in place of any stored one.
    Write {
        index: usize,
        generation: i64,
        stored: Option<&'a ResourceSlice>,
    },
}

/// Returns the writes for one pool. `names` are those of the wanted ResourceSlices. `is_right` says
/// whether a stored ResourceSlice equals the wanted one of an index, apart from the generation.
pub(super) fn steps<'a>(
    stored: &[&'a ResourceSlice],
    names: &[String],
    is_right: impl Fn(usize, &ResourceSlice) -> bool,
) -> Vec<Step<'a>> {
    let index = |slice: &ResourceSlice| {
        names.iter().position(|name| Some(name) == slice.metadata.name.as_ref())
    };
    let latest = stored.iter().map(|slice| slice.spec.pool.generation).max().unwrap_or(1);
    let current = stored.iter().filter(|slice| slice.spec.pool.generation == latest);
    let (right, wrong): (Vec<&ResourceSlice>, Vec<&ResourceSlice>) =
        current.partition(|slice| index(slice).is_some_and(|index| is_right(index, slice)));
    let is_one_write =
        matches!(wrong[..], [only] if index(only).is_some()) && right.len() + 1 == names.len();
    let keeps_generation = wrong.is_empty() || is_one_write;
    // If the generation cannot be raised any further, all ResourceSlices are written at the
    // highest.
    let generation = if keeps_generation { latest } else { latest.saturating_add(1) };

    let surplus = stored.iter().filter(|slice| index(slice).is_none());
    let due = (0..names.len())
        .filter(|n| !keeps_generation || right.iter().all(|one| index(one) != Some(*n)));
    let writes = due.map(|n| {
        let stored = stored.iter().copied().find(|slice| index(slice) == Some(n));
        Step::Write { index: n, generation, stored }
    });
    surplus.map(|slice| Step::Delete(slice)).chain(writes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The driver field stands for the contents of a ResourceSlice.
    fn slice(index: usize, generation: i64, contents: &str) -> ResourceSlice {
        let mut slice = ResourceSlice::default();
        slice.metadata.name = Some(index.to_string());
        (slice.spec.pool.generation, slice.spec.driver) = (generation, contents.to_owned());
        slice
    }

    /// Makes up to `limit` of the writes, and returns how many there were.
    fn apply(stored: &mut Vec<ResourceSlice>, wanted: &[String], limit: usize) -> usize {
        let (before, names) =
            (stored.clone(), Vec::from_iter((0..wanted.len()).map(|n| n.to_string())));
        let steps =
            steps(&Vec::from_iter(&before), &names, |n, slice| slice.spec.driver == wanted[n]);
        for step in steps.iter().take(limit) {
            match *step {
                Step::Delete(old) => stored.retain(|slice| slice != old),
                Step::Write { index, generation, stored: old } => {
                    stored.retain(|slice| Some(slice) != old);
                    stored.push(slice(index, generation, &wanted[index]));
                }
            }
        }
        steps.len()
    }

    /// Returns what the scheduler sees, if the pool is complete. The contents of each ResourceSlice
    /// start with the number of ResourceSlices in the pool.
    fn scheduler_view(stored: &[ResourceSlice]) -> Option<Vec<String>> {
        let latest = stored.iter().map(|slice| slice.spec.pool.generation).max()?;
        let mut current =
            Vec::from_iter(stored.iter().filter(|s| s.spec.pool.generation == latest));
        current.sort_by_key(|slice| &slice.metadata.name);
        let is_whole =
            current.iter().all(|s| s.spec.driver.starts_with(&current.len().to_string()));
        is_whole.then(|| current.iter().map(|slice| slice.spec.driver.clone()).collect())
    }

    #[test]
    fn one_changed_slice_is_one_write_and_a_missing_one_too() {
        let (mut stored, mut wanted) = (Vec::new(), ["3a", "3b", "3c"].map(String::from));
        assert_eq!([apply(&mut stored, &wanted, 9), apply(&mut stored, &wanted, 9)], [3, 0]);
        wanted[1] = "3x".into();
        assert_eq!(apply(&mut stored, &wanted, 9), 1);
        stored.pop();
        assert_eq!(apply(&mut stored, &wanted, 9), 1);
        assert!(stored.iter().all(|slice| slice.spec.pool.generation == 1));
    }

    #[test]
    fn writes_that_are_cut_short_never_show_a_mixture_and_converge() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut stored, mut history) = (Vec::new(), Vec::new());
            for _ in 0..8 {
                let count = random.usize(0..4);
                let wanted =
                    Vec::from_iter((0..count).map(|_| format!("{count}{}", random.u8(..2))));
                history.push(wanted.clone());
                apply(&mut stored, &wanted, random.usize(..5));
                assert!(
                    scheduler_view(&stored).is_none_or(|view| history.contains(&view)),
                    "seed {seed}"
                );
            }
            let wanted = history.last().unwrap();
            apply(&mut stored, wanted, 9);
            assert_eq!(scheduler_view(&stored).unwrap_or_default(), *wanted, "seed {seed}");
            assert_eq!((stored.len(), apply(&mut stored, wanted, 9)), (wanted.len(), 0));
        }
    }
}
