//! This module joins the candidates that are keys of one map, such as a ConfigMap, if the plugin
//! chooses among those keys on each node.

use std::collections::{BTreeMap, BTreeSet};

use super::candidates::Candidate;
use crate::plugin::ByNode;
use crate::tree::Node;

/// Returns the candidates with one for each such map. A `key` that names a config chooses that
/// config alone, and one that names an object or a release chooses its whole map.
pub(super) fn join<'a>(
    plugin: &dyn ByNode,
    all: Vec<Candidate<'a>>,
    key: Option<&str>,
) -> Vec<Candidate<'a>> {
    let mut groups: Vec<Vec<Candidate>> = Vec::new();
    let mut indexes = BTreeMap::new();
    for one in all {
        let map = one.config.and_then(|config| config.map).map(|map| map.span.start);
        let index = *indexes
            .entry((one.installation.map(std::ptr::from_ref), one.owner.start, map))
            .or_insert(groups.len());
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(one);
    }
    groups.into_iter().flat_map(|group| join_group(plugin, group, key)).collect()
}

fn join_group<'a>(
    plugin: &dyn ByNode,
    mut group: Vec<Candidate<'a>>,
    key: Option<&str>,
) -> Vec<Candidate<'a>> {
    if key.is_some() && group.iter().any(|one| one.key() == key) {
        group.retain(|one| one.key() == key);
        return group;
    }
    let map = whole_map(&group[0]);
    let is_whole = key.is_none_or(|key| group[0].outer_names().any(|name| name == key));
    if !is_whole || !plugin.chooses_among(&map, group[0].installation) {
        return group;
    }
    vec![Candidate { config: None, map, ..group.swap_remove(0) }]
}

/// Returns all keys of the map that the candidate's config is in. They may be more than the
/// candidates, because a config that is empty or has a mistake may not look like one.
fn whole_map<'a>(one: &Candidate<'a>) -> Vec<(&'a str, &'a Node)> {
    let inline = one.installation.map_or(&[][..], |installation| &installation.configs);
    let pairs = one.config.and_then(|config| config.map).map_or(&[][..], Node::pairs);
    let all = inline.iter().map(|(key, node)| (key.as_str(), node));
    let all = all.chain(pairs.iter().map(|pair| (&*pair.key, &pair.value)));
    // Of a key that is there twice, the last counts.
    let mut seen = BTreeSet::new();
    let mut map =
        Vec::from_iter(all.rev().filter(|(key, node)| seen.insert(*key) && !node.is_null()));
    map.reverse();
    map
}
