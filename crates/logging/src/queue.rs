//! A thread of its own writes the log to standard error. If the reader stops, lines are lost, but
//! the daemon does not block.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use tracing::warn;

/// Lines are dropped while this many bytes wait.
const MAX_BYTES: usize = 1 << 20;
/// A line that is not written after this long shows that the reader has stopped.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(100);

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// The size of the queued lines, and of the line that is being written.
    bytes: usize,
    dropped: u64,
    /// While this is set, no thread waits for its line. The writer clears it when it has caught up.
    is_stalled: bool,
    has_writer: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    bytes: 0,
    dropped: 0,
    is_stalled: false,
    has_writer: false,
});
static CHANGED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns how many lines have been dropped.
pub fn dropped_lines() -> u64 {
    lock().dropped
}

/// Queues a line. Every thread but the admission thread waits a moment for the line to be written,
/// so that the line is not lost if the process is killed.
pub(super) fn push(line: Vec<u8>) {
    let mut queue = lock();
    if queue.bytes >= MAX_BYTES {
        queue.dropped += 1;
        return;
    }
    queue.bytes += line.len();
    queue.lines.push_back(line);
    // The thread starts with the first line, because most workers never log.
    queue.has_writer =
        queue.has_writer || thread::Builder::new().name("log".into()).spawn(write_lines).is_ok();
    let waits = !queue.is_stalled && !devplug_device_plugin::is_admission_thread();
    drop(queue);
    CHANGED.notify_all();
    if waits {
        flush();
    }
}

/// Waits a moment for all lines to be written.
pub fn flush() {
    let outcome = CHANGED.wait_timeout_while(lock(), FLUSH_TIMEOUT, |queue| queue.bytes > 0);
    let (mut queue, _) = outcome.unwrap_or_else(PoisonError::into_inner);
    queue.is_stalled = queue.bytes > 0;
}

fn write_lines() {
    let mut reported: u64 = 0;
    loop {
        let queue = CHANGED.wait_while(lock(), |queue| queue.lines.is_empty());
        let line =
            queue.unwrap_or_else(PoisonError::into_inner).lines.pop_front().unwrap_or_default();
        let is_lost = io::stderr().write_all(&line).is_err();
        let mut queue = lock();
        queue.bytes -= line.len();
        queue.dropped += u64::from(is_lost);
        if queue.bytes > 0 {
            continue;
        }
        let count = if is_lost { 0 } else { queue.dropped - reported };
        // This thread must not wait for its own line.
        queue.is_stalled = count > 0;
        drop(queue);
        CHANGED.notify_all();
        if count > 0 {
            reported += count;
            warn!(count, "lines of the log were dropped, because standard error did not take them");
        }
    }
}
