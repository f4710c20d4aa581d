//! One scan's outcome shares with the next all that has not changed. This module has the types for
//! that.

use std::collections::HashSet;
use std::sync::Arc;

/// A clone of this map is free, and a change to the clone copies only a few entries.
pub type SharedMap<K, V> = immutable_chunkmap::map::Map<K, V, 32>;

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
