//! One scan's outcome shares with the next all that has not changed. This module has the types for
//! that.

use std::collections::HashSet;
use std::sync::Arc;

use immutable_chunkmap::map::NodeRef;

const NODE_SIZE: usize = 32;

/// A clone of this map is free, and a change to the clone copies only a few entries.
pub type SharedMap<K, V> = immutable_chunkmap::map::Map<K, V, NODE_SIZE>;

/// These devices are sorted by rank.
pub(crate) type Ranked<T> = Arc<[Arc<T>]>;

/// Returns the items that only `old` points to, and those that only `new` points to.
pub fn unshared<'a, 'b, T>(
    old: &'a [Arc<T>],
    new: &'b [Arc<T>],
) -> (Vec<&'a Arc<T>>, Vec<&'b Arc<T>>) {
    fn without<'a, T>(own: &'a [Arc<T>], other: &[Arc<T>]) -> Vec<&'a Arc<T>> {
        let other: HashSet<*const T> = other.iter().map(Arc::as_ptr).collect();
        own.iter().filter(|one| !other.contains(&Arc::as_ptr(one))).collect()
    }
    if std::ptr::eq(old, new) {
        return Default::default();
    }
    let is_shared = |(old, new): &(&Arc<T>, &Arc<T>)| Arc::ptr_eq(old, new);
    let head = old.iter().zip(new).take_while(is_shared).count();
    let (old, new) = (&old[head..], &new[head..]);
    let tail = old.iter().rev().zip(new.iter().rev()).take_while(is_shared).count();
    let (old, new) = (&old[..old.len() - tail], &new[..new.len() - tail]);
    (without(old, new), without(new, old))
}

/// Returns the entries of `own` that `other` lacks or has with another value, in order. The nodes
/// that both maps share are skipped unread.
pub(crate) fn difference<'a, K: Ord + Clone, V: Clone + PartialEq>(
    own: &'a SharedMap<K, V>,
    other: &'a SharedMap<K, V>,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let mut shared = Vec::new();
    add_nodes(other.root(), &[], &mut shared);
    let mut shared = Vec::from_iter(shared.iter().map(NodeRef::identity));
    shared.sort_unstable();
    let mut nodes = Vec::new();
    add_nodes(own.root(), &shared, &mut nodes);
    let pairs = nodes.into_iter().flat_map(|node| node.pairs());
    pairs.filter(|(key, value)| other.get_full(*key) != Some((key, value)))
}

/// Adds the nodes of a tree in order, except for the subtrees whose identity is in the sorted `skip`.
fn add_nodes<'a, K: Ord + Clone, V: Clone>(
    root: Option<NodeRef<'a, K, V, NODE_SIZE>>,
    skip: &[usize],
    nodes: &mut Vec<NodeRef<'a, K, V, NODE_SIZE>>,
) {
    if let Some(node) = root.filter(|node| skip.binary_search(&node.identity()).is_err()) {
        let right = node.right();
        add_nodes(node.left(), skip, nodes);
        nodes.push(node);
        add_nodes(right, skip, nodes);
    }
}
