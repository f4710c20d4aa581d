//! This module runs reads that can block on background threads, so that a stuck device cannot stall
//! a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use devplug_sdk::{Host, ScanRequest};

/// A scan waits this long for reads that only refresh cached values. It also waits this long for
/// further values before it acts on those that have arrived.
const SHORT_WAIT: Duration = Duration::from_millis(20);

/// A kind of read or call that can block, for example on a kernel lock or on firmware.
pub trait BlockingRead: Send + Sync + 'static {
    /// A key identifies one read, and its value in the cache.
    type Key: Clone + Ord + Send;
    /// A value is the outcome of one read, which may be an error.
    type Value: PartialEq + Send;
    /// The reads of one group run in turn on one thread, so a group has at most one stuck thread.
    type Group: Clone + Ord + Send;

    /// The background threads have this name.
    const THREAD_NAME: &'static str;

    /// Returns the group of `key`, which is usually the device that could block the read.
    fn group(key: &Self::Key) -> Self::Group;

    /// Performs the read. This runs on a background thread.
    fn read(&self, key: &Self::Key) -> Self::Value;

    /// Returns whether [`BackgroundReader::invalidate_for`] applies to this cached value.
    fn can_change(_key: &Self::Key, _value: &Self::Value) -> bool {
        false
    }

    /// Returns whether this value calls for another scan if it arrives after its deadline.
    fn needs_scan(_value: &Self::Value) -> bool {
        true
    }
}

/// Runs blocking reads on background threads and caches their values by key.
///
/// A scan calls [`begin_scan`](Self::begin_scan), asks for values with [`get`](Self::get), and
/// calls [`fetch`](Self::fetch) until that returns `false`. All reads of a scan share one deadline.
/// A read that misses the deadline keeps running, and wakes the daemon when it ends.
pub struct BackgroundReader<R: BlockingRead> {
    source: Arc<R>,
    host: Arc<dyn Host>,
    timeout: Duration,
    /// The first `fetch` of a scan sets this deadline.
    scan_deadline: Option<Instant>,
    /// All messages that were sent before this moment have been received. A thread whose deadline
    /// is earlier and that is still running will ask for another scan when it ends.
    received_until: Instant,
    /// This counts the calls of `invalidate`.
    generation: u64,
    /// Each value is stored with the generation in which its read was started.
    cache: BTreeMap<R::Key, (R::Value, u64)>,
    /// The current scan has asked for these keys.
    requested: BTreeSet<R::Key>,
    queued: BTreeMap<R::Group, BTreeSet<R::Key>>,
    running: BTreeMap<R::Group, RunningThread>,
    sender: mpsc::Sender<Message<R>>,
    receiver: mpsc::Receiver<Message<R>>,
}

struct RunningThread {
    started: Instant,
    /// No scan waits for the thread after this moment.
    deadline: Instant,
    /// A read of the same group could not start because this thread was running.
    has_blocked_a_read: bool,
}

enum Message<R: BlockingRead> {
    Value { key: R::Key, value: R::Value, generation: u64 },
    Finished(R::Group),
}

impl<R: BlockingRead> BackgroundReader<R> {
    /// Creates a reader for which a scan waits at most `timeout` in total.
    pub fn new(source: R, host: Arc<dyn Host>, timeout: Duration) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            source: Arc::new(source),
            host,
            timeout,
            scan_deadline: None,
            received_until: Instant::now(),
            generation: 0,
            cache: BTreeMap::new(),
            requested: BTreeSet::new(),
            queued: BTreeMap::new(),
            running: BTreeMap::new(),
            sender,
            receiver,
        }
    }

    /// Drops the values that the previous scan did not ask for, and stores those that came late.
    pub fn begin_scan(&mut self) {
        (self.scan_deadline, self.received_until) = (None, Instant::now());
        let requested = std::mem::take(&mut self.requested);
        self.cache.retain(|key, _| requested.contains(key));
        while let Ok(message) = self.receiver.try_recv() {
            self.receive(message);
        }
    }

    /// Begins a scan that asks for only some of the values, and so drops none. Returns `false` if a
    /// read has missed an earlier scan's deadline, because its value may concern any device.
    pub fn begin_scan_of_changes(&mut self) -> bool {
        (self.scan_deadline, self.received_until) = (None, Instant::now());
        self.running.is_empty()
    }

    fn invalidate(&mut self) {
        self.generation += 1;
    }

    /// Marks the values that [can change](BlockingRead::can_change) as stale, including those that
    /// are being read, unless the scan is only due to a late one. A stale value is still returned
    /// until a new one replaces it.
    pub fn invalidate_for(&mut self, request: &ScanRequest) {
        if request.full || !request.events.is_empty() {
            self.invalidate();
        }
    }

    /// Returns the cached value of `key`, and queues a read if that value is missing or stale.
    pub fn get(&mut self, key: R::Key) -> Option<&R::Value> {
        let cached = self.cache.get(&key);
        let is_stale = |(value, generation): &(R::Value, u64)| {
            *generation < self.generation && R::can_change(&key, value)
        };
        if cached.is_none_or(is_stale) {
            self.queued.entry(R::group(&key)).or_default().insert(key.clone());
        }
        self.requested.insert(key);
        cached.map(|(value, _)| value)
    }

    /// Returns the cached value of `key`, and queues no read.
    pub fn peek(&self, key: &R::Key) -> Option<&R::Value> {
        self.cache.get(key).map(|(value, _)| value)
    }

    /// Drops the cached values that `keep` rejects, so that the next `get` reads them again.
    pub fn retain(&mut self, keep: impl Fn(&R::Value) -> bool) {
        self.cache.retain(|_, (value, _)| keep(value));
    }

    /// Returns how long the thread of `group` has been running, if there is one.
    pub fn running_for(&self, group: &R::Group) -> Option<Duration> {
        self.running.get(group).map(|thread| thread.started.elapsed())
    }

    /// Starts the queued reads and waits for them. Returns `true` if there is progress, in which
    /// case the caller may ask for more values and must call this again.
    ///
    /// One value can lead to another read. This therefore returns soon after some progress, so
    /// that a stuck group does not use up the time that the other groups have for such reads.
    pub fn fetch(&mut self) -> bool {
        let short_deadline = Instant::now() + SHORT_WAIT;
        self.start_queued(short_deadline);
        let mut has_progress = false;
        while let Some(deadline) = self.running.values().map(|thread| thread.deadline).max()
            // Values that keep arriving after the deadline must not keep the scan going.
            && deadline > self.received_until
        {
            let now = Instant::now();
            let until = now.max(if has_progress { deadline.min(short_deadline) } else { deadline });
            let Ok(message) = self.receiver.recv_timeout(until - now) else {
                self.received_until = until;
                break;
            };
            has_progress |= self.receive(message);
        }
        has_progress
    }

    fn start_queued(&mut self, refresh_deadline: Instant) {
        let mut queued = std::mem::take(&mut self.queued);
        queued.retain(|group, _| {
            self.running.get_mut(group).map(|thread| thread.has_blocked_a_read = true).is_none()
        });
        let mut deadline = *self.scan_deadline.get_or_insert(Instant::now() + self.timeout);
        if queued.values().flatten().all(|key| self.cache.contains_key(key)) {
            deadline = deadline.min(refresh_deadline);
        }
        for (group, keys) in queued {
            // If no thread can be started, the next scan asks for the same keys again.
            if self.spawn(group.clone(), keys, deadline).is_ok() {
                let started = Instant::now();
                let thread = RunningThread { started, deadline, has_blocked_a_read: false };
                self.running.insert(group, thread);
            }
        }
    }

    fn spawn(
        &self,
        group: R::Group,
        keys: BTreeSet<R::Key>,
        deadline: Instant,
    ) -> std::io::Result<()> {
        let (source, host) = (Arc::clone(&self.source), Arc::clone(&self.host));
        let (sender, generation) = (self.sender.clone(), self.generation);
        let run = move || {
            let mut needs_scan = false;
            for key in keys {
                let value = source.read(&key);
                needs_scan |= R::needs_scan(&value);
                let _ = sender.send(Message::Value { key, value, generation });
            }
            let _ = sender.send(Message::Finished(group));
            if needs_scan && Instant::now() >= deadline {
                host.wake();
            }
        };
        thread::Builder::new().name(R::THREAD_NAME.to_owned()).spawn(run).map(drop)
    }

    /// Returns whether the message changes a value, or lets a blocked read start.
    fn receive(&mut self, message: Message<R>) -> bool {
        match message {
            Message::Value { key, value, generation } => {
                let has_changed = self.peek(&key) != Some(&value);
                self.cache.insert(key, (value, generation));
                has_changed
            }
            Message::Finished(group) => {
                self.running.remove(&group).is_some_and(|thread| thread.has_blocked_a_read)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Condvar, Mutex};

    use super::*;

    /// Only a failing test waits this long.
    const LONG: Duration = Duration::from_secs(60);
    /// Only the value of this key can change.
    const SPEED: &str = "a/speed";

    /// This is both the hardware and the daemon. A key is written `group/name`.
    #[derive(Default)]
    struct Fake {
        state: Mutex<State>,
        changed: Condvar,
    }

    #[derive(Default)]
    struct State {
        blocked: BTreeSet<&'static str>,
        reads: Vec<&'static str>,
        wakes: usize,
    }

    impl Fake {
        fn update(&self, change: impl FnOnce(&mut State)) {
            change(&mut self.state.lock().unwrap());
            self.changed.notify_all();
        }

        fn wait_until(&self, is_met: impl Fn(&State) -> bool) {
            let state = self.state.lock().unwrap();
            let waited = self.changed.wait_timeout_while(state, LONG, |state| !is_met(state));
            assert!(!waited.unwrap().1.timed_out());
        }

        fn block(&self, key: &'static str) {
            self.update(|state| assert!(state.blocked.insert(key)));
        }

        fn unblock(&self, key: &str) {
            self.update(|state| assert!(state.blocked.remove(key)));
        }
    }

    impl Host for Fake {
        fn wake(&self) {
            self.update(|state| state.wakes += 1);
        }

        fn warn(&self, _: &str) {}
    }

    /// The value is the number of times that the key has been read, or 0 for a key named `quiet`.
    impl BlockingRead for Arc<Fake> {
        type Key = &'static str;
        type Value = usize;
        type Group = &'static str;
        const THREAD_NAME: &'static str = "test-reader";

        fn group(key: &&'static str) -> &'static str {
            key.split_once('/').unwrap().0
        }

        fn read(&self, key: &&'static str) -> usize {
            self.update(|state| state.reads.push(key));
            self.wait_until(|state| !state.blocked.contains(key));
            let state = self.state.lock().unwrap();
            state.reads.iter().filter(|read| *read == key && !key.ends_with("quiet")).count()
        }

        fn can_change(key: &&'static str, _: &usize) -> bool {
            *key == SPEED
        }

        fn needs_scan(value: &usize) -> bool {
            *value > 0
        }
    }

    type Reader = BackgroundReader<Arc<Fake>>;

    fn reader(timeout: Duration) -> (Arc<Fake>, Reader) {
        let fake = Arc::new(Fake::default());
        (fake.clone(), BackgroundReader::new(fake.clone(), fake, timeout))
    }

    fn scan<const N: usize>(reader: &mut Reader, keys: [&'static str; N]) -> [Option<usize>; N] {
        reader.begin_scan();
        loop {
            let values = keys.map(|key| reader.get(key).copied());
            if !reader.fetch() {
                return values;
            }
        }
    }

    /// Waits until every background thread has ended, and so has dropped its references.
    fn join_threads(fake: &Arc<Fake>) {
        let start = Instant::now();
        while Arc::strong_count(fake) > 3 {
            assert!(start.elapsed() < LONG);
            thread::yield_now();
        }
    }

    #[test]
    fn a_value_is_cached_until_a_scan_does_not_ask_for_it_or_it_is_dropped() {
        let (fake, mut reader) = reader(LONG);
        assert_eq!(scan(&mut reader, ["a/x", "b/x"]), [Some(1), Some(1)]);
        assert_eq!(scan(&mut reader, ["a/x"]), [Some(1)]);
        assert_eq!(scan(&mut reader, ["a/x", "b/x"]), [Some(1), Some(2)]);
        reader.retain(|value| *value == 1);
        assert_eq!(scan(&mut reader, ["a/x", "b/x"]), [Some(1), Some(3)]);
        join_threads(&fake);
        assert_eq!(fake.state.lock().unwrap().wakes, 0);
    }

    #[test]
    fn a_stuck_group_has_one_thread_and_wakes_the_core_when_it_ends() {
        let (fake, mut reader) = reader(Duration::ZERO);
        fake.block("a/x");
        for _ in 0..3 {
            assert_eq!(scan(&mut reader, ["a/x", "a/y"]), [None, None]);
        }
        assert!(reader.running_for(&"a").is_some());
        fake.unblock("a/x");
        fake.wait_until(|state| state.wakes == 1);
        assert_eq!(scan(&mut reader, ["a/x", "a/y"]), [Some(1), Some(1)]);
        assert_eq!(fake.state.lock().unwrap().reads, ["a/x", "a/y"]);
        assert_eq!(reader.running_for(&"a"), None);
    }

    #[test]
    fn a_stuck_group_does_not_delay_the_further_reads_of_another() {
        let (fake, mut reader) = reader(LONG);
        fake.block("a/x");
        reader.begin_scan();
        while reader.get("b/second").is_none() {
            reader.get("a/x");
            assert!(reader.fetch());
        }
        while reader.get("b/third").is_none() {
            assert!(reader.fetch());
        }
        assert_eq!(reader.peek(&"a/x"), None);
        fake.unblock("a/x");
        while reader.fetch() {}
        assert_eq!(reader.peek(&"a/x"), Some(&1));
    }

    #[test]
    fn all_reads_of_a_scan_share_one_deadline() {
        let (fake, mut reader) = reader(Duration::from_millis(1));
        reader.begin_scan();
        for key in ["a/x", "b/x"] {
            fake.block(key);
            reader.get(key);
            assert!(!reader.fetch());
        }
        assert_eq!(reader.running["a"].deadline, reader.running["b"].deadline);
        ["a/x", "b/x"].into_iter().for_each(|key| fake.unblock(key));
        fake.wait_until(|state| state.wakes == 2);
    }

    #[test]
    fn a_value_that_arrives_after_the_deadline_does_not_prolong_the_scan() {
        let (fake, mut reader) = reader(Duration::ZERO);
        let keys = ["a/x", "a/y"];
        keys.into_iter().for_each(|key| fake.block(key));
        assert_eq!(scan(&mut reader, keys), [None, None]);
        fake.unblock("a/x");
        fake.wait_until(|state| state.reads == keys);
        assert!(!reader.fetch());
        fake.unblock("a/y");
        fake.wait_until(|state| state.wakes == 1);
        assert_eq!(scan(&mut reader, keys), [Some(1), Some(1)]);
    }

    #[test]
    fn a_stale_value_stands_until_a_read_from_after_the_invalidation_replaces_it() {
        let (fake, mut reader) = reader(LONG);
        assert_eq!(scan(&mut reader, [SPEED, "a/x"]), [Some(1), Some(1)]);
        fake.block(SPEED);
        reader.invalidate();
        assert_eq!(scan(&mut reader, [SPEED, "a/x"]), [Some(1), Some(1)]);
        reader.invalidate();
        fake.unblock(SPEED);
        fake.wait_until(|state| state.wakes == 1);

        fake.block(SPEED);
        assert_eq!(scan(&mut reader, [SPEED, "a/x"]), [Some(2), Some(1)]);
        fake.unblock(SPEED);
        fake.wait_until(|state| state.wakes == 2);
        assert_eq!(scan(&mut reader, [SPEED, "a/x"]), [Some(3), Some(1)]);
    }

    #[test]
    fn a_late_value_that_needs_no_scan_does_not_wake_the_core() {
        let (fake, mut reader) = reader(Duration::ZERO);
        scan(&mut reader, ["a/quiet"]);
        join_threads(&fake);
        assert_eq!(scan(&mut reader, ["a/quiet"]), [Some(0)]);
        assert_eq!(fake.state.lock().unwrap().wakes, 0);
    }
}
