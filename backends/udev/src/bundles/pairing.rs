//! This module decides which matches of a bundle's paths form one device.

use std::collections::BTreeSet;

use super::matches::Match;
use super::options::FilePattern;

/// The matches that form one device.
pub(super) struct Set<'a> {
    /// The part of the device's ID that tells it from the bundle's other devices.
    pub(super) key: String,
    pub(super) matches: Vec<&'a Match>,
    /// A required path that has no match in this set.
    pub(super) missing: Option<&'a str>,
}

/// One path of a bundle, with its matches.
pub(super) type Matched<'a> = (&'a FilePattern, Vec<Match>);

/// Returns one set for each piece of hardware that a required wildcard matches. A path without a
/// wildcard is in every set.
pub(super) fn by_hardware<'a>(paths: &'a [Matched]) -> Vec<Set<'a>> {
    let has_wildcard = |pattern: &FilePattern| pattern.glob.prefix_len().is_some();
    let required = paths.iter().filter(|(path, _)| has_wildcard(path) && !path.is_optional);
    let keys = BTreeSet::from_iter(required.flat_map(|(_, all)| all).map(|found| &found.key));
    let set = |key: Option<&String>| {
        let (mut matches, mut missing): (Vec<&Match>, Option<&str>) = Default::default();
        for (pattern, all) in paths {
            let has_key = |one: &Match, key: &String| {
                one.key == *key
                    || (pattern.is_optional
                        && one.hardware.as_ref().is_some_and(|id| id.as_str() == key))
            };
            let belongs =
                |one: &&Match| !has_wildcard(pattern) || key.is_none_or(|key| has_key(one, key));
            let before = matches.len();
            matches.extend(all.iter().filter(belongs));
            if matches.len() == before && !pattern.is_optional {
                missing = missing.or(Some(&pattern.path));
            }
        }
        // An optional file must not change the ID by coming or going.
        let first =
            paths.iter().find(|(path, _)| !path.is_optional).and_then(|(_, all)| all.first());
        Set {
            key: key.or(first.map(|one| &one.key)).cloned().unwrap_or_default(),
            matches,
            missing,
        }
    };
    match keys.is_empty() {
        true => vec![set(None)],
        false => keys.into_iter().map(Some).map(set).collect(),
    }
}

/// Returns sets of which the nth has the nth match of each path. A path with fewer matches starts
/// again, as often as its `limit` allows.
pub(super) fn by_order<'a>(paths: &'a [Matched]) -> Vec<Set<'a>> {
    let present = Vec::from_iter(paths.iter().filter(|(_, all)| !all.is_empty()));
    let longest = present.iter().map(|(_, all)| all.len()).max().unwrap_or(0);
    let count = present.iter().map(|(path, all)| all.len() * path.limit).fold(longest, usize::min);
    // No match of the path with the most matches is used twice, so it tells the sets apart.
    let distinct = present.iter().position(|(_, all)| all.len() == longest).unwrap_or(0);
    let set = |index: usize| {
        let matches = Vec::from_iter(present.iter().map(|(_, all)| &all[index % all.len()]));
        Set { key: matches[distinct].device.id.to_string(), matches, missing: None }
    };
    match count {
        0 => vec![Set { key: String::new(), matches: Vec::new(), missing: None }],
        _ => (0..count).map(set).collect(),
    }
}
