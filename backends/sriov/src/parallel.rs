//! This module spreads the reads of a card's many functions over several cores.

use std::sync::LazyLock;
use std::thread;

/// Reading this many functions takes several times as long as starting a thread.
const ITEMS_PER_THREAD: usize = 50;
/// The other cores belong to the pods.
const MAX_THREADS: usize = 4;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));

/// Returns the result of `read` for each item, in their order.
pub(crate) fn in_parallel<T: Sync, R: Send>(items: &[T], read: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = (items.len() / ITEMS_PER_THREAD).clamp(1, *THREADS);
    let mut chunks = items.chunks(items.len().div_ceil(threads).max(1));
    let read_all = |chunk: &[T]| Vec::from_iter(chunk.iter().map(&read));
    thread::scope(|scope| {
        let own = chunks.next().unwrap_or_default();
        let start =
            |chunk| (chunk, thread::Builder::new().spawn_scoped(scope, move || read_all(chunk)));
        let others = Vec::from_iter(chunks.map(start));
        let mut results = read_all(own);
        for (chunk, thread) in others {
            // A container may be at its limit of threads.
            results.extend(
                thread
                    .ok()
                    .and_then(|thread| thread.join().ok())
                    .unwrap_or_else(|| read_all(chunk)),
            );
        }
        results
    })
}
