//! This module keeps one value in memory, in its file and in the copy of that file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tracing::warn;

use super::file::{self, ReadError, Stored};
use crate::blocking::BlockingQueue;
use crate::layout::Layout;

/// A value that could not be saved is written again after this long.
pub const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A read waits this long for the state directory if the copy has a value.
const TIMEOUT_WITH_COPY: Duration = Duration::from_millis(500);
/// Changes are dated back by this much. The kernel's clock for files lags ours, and what another
/// program writes next must have a later time.
const CLOCK_LAG: Duration = Duration::from_millis(20);
/// The times of two changes differ by at least this much.
const MIN_TIME_STEP: Duration = Duration::from_micros(1);

/// The two paths at which one value is saved.
#[derive(Debug, Clone)]
pub struct StatePaths {
    /// The file in the state directory.
    pub file: PathBuf,
    /// The copy in the plugin directory. If this equals `file`, no copy is kept.
    pub copy: PathBuf,
}

impl StatePaths {
    /// Returns the paths of the instance's saved state that has this name.
    pub fn new(layout: &Layout, name: &str) -> Self {
        let name = format!("{name}.json");
        Self { file: layout.instance_state_dir().join(&name), copy: layout.instance_path(&name) }
    }

    /// Reads the value once, for a process that does not own it. This blocks.
    pub fn peek<T: Stored>(&self) -> Result<T, String> {
        let (mut values, mut failure) = (Vec::new(), None);
        for path in [&self.copy, &self.file] {
            match file::read(path) {
                Ok(value) => values.push(value),
                Err(ReadError::Absent) => {}
                Err(cause) => failure = Some(format!("cannot read {}: {cause}", path.display())),
            }
        }
        let latest = values.into_iter().max_by_key(|(_, changed)| *changed);
        latest.map_or_else(|| failure.map_or(Ok(T::default()), Err), |(value, _)| Ok(value))
    }
}

/// A value that is kept in memory, and on disk as far as the disks allow.
#[derive(Debug)]
pub struct State<T> {
    value: Arc<T>,
    /// The time at which the value was set, by this daemon or another.
    changed: SystemTime,
    file: Location,
    copy: Option<Location>,
    /// Whether a file may have a value that this daemon does not know, which a write would destroy.
    may_have_unknown_value: bool,
    /// While `file` cannot be read, this is the time of the last change that was read.
    unread_since: Option<SystemTime>,
}

/// One of the two files of a value.
#[derive(Debug)]
struct Location {
    path: PathBuf,
    queue: BlockingQueue,
    /// Whether the file has the current value.
    has_value: bool,
    /// The last warning that was logged about the file.
    last_warning: &'static str,
}

type WriteFn<T> = fn(&std::path::Path, &T, SystemTime) -> std::io::Result<()>;

impl Location {
    fn new(path: PathBuf) -> Self {
        Self { path, queue: BlockingQueue::default(), has_value: true, last_warning: "" }
    }

    async fn read<T: Stored>(&mut self, limit: Duration) -> Result<(T, SystemTime), ReadError> {
        let path = self.path.clone();
        self.queue.run(limit, move || file::read(&path)).await?
    }

    async fn write<T: Stored>(
        &mut self,
        write: WriteFn<T>,
        (value, changed): (&Arc<T>, SystemTime),
        limit: Duration,
    ) -> std::io::Result<()> {
        if !self.has_value {
            let (path, value) = (self.path.clone(), Arc::clone(value));
            self.queue.run(limit, move || write(&path, &value, changed)).await??;
            (self.has_value, self.last_warning) = (true, "");
        }
        Ok(())
    }

    fn warn_once(&mut self, warning: &'static str, cause: &dyn std::error::Error) {
        if std::mem::replace(&mut self.last_warning, warning) != warning {
            warn!(path = self.path.to_str(), error = cause.to_string(), "{warning}");
        }
    }
}

impl<T: Stored> State<T> {
    /// Creates the state, which has the default value until [`read`](Self::read) is called.
    pub fn new(StatePaths { file, copy }: StatePaths) -> Self {
        let copy = (copy != file).then(|| Location::new(copy));
        let (value, file) = (Arc::default(), Location::new(file));
        Self {
            value,
            changed: UNIX_EPOCH,
            file,
            copy,
            may_have_unknown_value: false,
            unread_since: None,
        }
    }

    /// Loads a later value if a file has one, and returns whether the value changed. This never
    /// fails, because serving without the state is better than not serving.
    pub async fn read(&mut self) -> bool {
        let copy = match &mut self.copy {
            Some(copy) => copy.read::<T>(BlockingQueue::TIMEOUT).await,
            None => Err(ReadError::Absent),
        };
        let limit = match (&copy, self.is_unread()) {
            (Ok(_), false) => TIMEOUT_WITH_COPY,
            _ => 2 * BlockingQueue::TIMEOUT,
        };
        let file = self.file.read::<T>(limit).await;
        match &file {
            Ok(_) | Err(ReadError::Absent) => {}
            Err(cause @ ReadError::Unreadable(_)) => {
                self.file.warn_once("cannot read the state", cause)
            }
            Err(cause @ ReadError::Damaged(_)) => {
                self.file.warn_once("the state is damaged", cause)
            }
            Err(cause @ ReadError::Newer(_)) => {
                self.file.warn_once("the state is from a newer release; leaving it alone", cause);
            }
        }
        let is_absent = matches!(file, Err(ReadError::Absent));
        let is_unread = matches!(file, Err(ReadError::Unreadable(_)));
        self.may_have_unknown_value = match file {
            Err(ReadError::Unreadable(_)) => {
                copy.is_err() && (self.may_have_unknown_value || self.changed == UNIX_EPOCH)
            }
            ref other => matches!(other, Err(ReadError::Newer(_))),
        };

        let [file, copy] =
            [file, copy].map(|read| read.ok().map(|(value, at)| (Arc::new(value), at)));
        let latest = [&copy, &file].into_iter().flatten().max_by_key(|(_, changed)| *changed);
        let later = latest.filter(|(_, changed)| *changed > self.changed);
        // Our own changes rest on an outdated value if the file had a later one all along.
        let missed = file.as_ref().filter(|(_, at)| self.unread_since.is_some_and(|old| *at > old));
        let later = later.or(missed);
        let has_changed = later.is_some_and(|(value, _)| *value != self.value);
        if let Some((value, changed)) = later {
            self.value = Arc::clone(value);
            self.changed =
                if *changed > self.changed { *changed } else { self.changed + MIN_TIME_STEP };
            self.unread_since = None;
        }
        self.unread_since = is_unread.then(|| self.unread_since.unwrap_or(self.changed));
        if has_changed && file.is_none() {
            warn!(path = self.file.path.to_str(), "{} is lost; going by its copy", T::NAME);
        }
        let has_value = |read: &Option<(Arc<T>, _)>| {
            read.as_ref().is_some_and(|(value, _)| *value == self.value)
        };
        self.file.has_value = has_value(&file) || (is_absent && *self.value == T::default());
        self.copy.iter_mut().for_each(|location| location.has_value = has_value(&copy));
        has_changed
    }

    /// Returns the value.
    pub fn get(&self) -> &T {
        &self.value
    }

    /// Returns whether the file in the state directory has the value.
    pub fn is_saved(&self) -> bool {
        self.file.has_value
    }

    /// Returns whether the copy has the value.
    pub fn is_copied(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| copy.has_value)
    }

    /// Returns whether the file in the state directory could not be read. That file is not written
    /// until a later [`read`](Self::read) succeeds, so the caller must read again.
    pub fn is_unread(&self) -> bool {
        self.unread_since.is_some()
    }

    /// Changes the value, and writes each file that lacks it. Only the leader may call this.
    pub async fn set(&mut self, value: T) {
        self.set_within(value, BlockingQueue::TIMEOUT).await;
    }

    /// Does the same as [`set`](Self::set), but waits up to `limit` for a slow disk.
    pub async fn set_within(&mut self, value: T, limit: Duration) {
        if value != *self.value {
            let now = SystemTime::now() - CLOCK_LAG;
            self.value = Arc::new(value);
            self.changed = now.max(self.changed + MIN_TIME_STEP);
            self.copy
                .iter_mut()
                .chain([&mut self.file])
                .for_each(|location| location.has_value = false);
        }
        self.flush_within(limit).await;
    }

    /// Writes what an earlier change could not.
    pub async fn flush(&mut self) {
        self.flush_within(BlockingQueue::TIMEOUT).await;
    }

    async fn flush_within(&mut self, limit: Duration) {
        if self.may_have_unknown_value {
            return;
        }
        let Self { value, changed, file, copy, unread_since, .. } = self;
        let write_copy = async {
            // A failure of the copy is not logged. The copy matters only when the file fails, and
            // that is logged.
            if let Some(copy) = copy {
                let _ = copy.write(file::write_copy, (value, *changed), limit).await;
            }
        };
        let write_file = async {
            match unread_since {
                Some(_) => Ok(()),
                None => file.write(file::write, (value, *changed), limit).await,
            }
        };
        if let (Err(cause), ()) = tokio::join!(write_file, write_copy) {
            file.warn_once("cannot write the state", &cause);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Saved<const VERSION: u32> {
        key: String,
    }

    impl<const N: u32> Stored for Saved<N> {
        const VERSION: u32 = N;
        const NAME: &str = "the key";
    }

    const OLD: &str = r#"{"version":1,"key":"old"}"#;
    const NEW: &str = r#"{"version":1,"key":"new"}"#;

    struct Disk(tempfile::TempDir);

    impl Disk {
        fn with(contents: &str) -> Self {
            let disk = Self(tempfile::tempdir().unwrap());
            fs::write(disk.0.path().join("a.json"), contents).unwrap();
            disk
        }

        async fn open<const N: u32>(&self) -> State<Saved<N>> {
            let [file, copy] = ["a.json", "b/c/a.json"].map(|name| self.0.path().join(name));
            let mut state = State::new(StatePaths { file, copy });
            state.read().await;
            state
        }

        /// Sets the value to "new", and returns the one that it had.
        async fn rewrite<const N: u32>(&self) -> String {
            let mut state = self.open::<N>().await;
            let had = state.get().key.clone();
            state.set(Saved { key: "new".into() }).await;
            assert_eq!(state.get().key, "new");
            had
        }

        fn text(&self, name: &str) -> Option<String> {
            Some(fs::read_to_string(self.0.path().join(name)).ok()?.split_whitespace().collect())
        }
    }

    #[tokio::test]
    async fn version_1_opens_and_is_written_with_its_copy() {
        let disk = Disk::with(OLD);
        assert_eq!(disk.open::<1>().await.get().key, "old");
        assert_eq!((disk.text("a.json").unwrap(), disk.text("b/c/a.json")), (OLD.into(), None));
        assert_eq!(disk.rewrite::<1>().await, "old");
        assert_eq!(["a.json", "b/c/a.json"].map(|name| disk.text(name).unwrap()), [NEW, NEW]);
    }

    #[tokio::test]
    async fn a_damaged_file_is_set_aside_when_it_is_written() {
        let disk = Disk::with("{\"ver");
        disk.open::<1>().await;
        assert_eq!(disk.text("a.json").unwrap(), "{\"ver");
        assert_eq!(disk.rewrite::<1>().await, "");
        let texts = ["a.json", "a.json.damaged-1"].map(|name| disk.text(name).unwrap());
        assert_eq!(texts, [NEW, "{\"ver"]);
    }

    #[tokio::test]
    async fn each_kind_has_its_own_version_and_a_newer_file_is_never_overwritten() {
        let later = r#"{"version":2,"key":"later"}"#;
        let disk = Disk::with(later);
        assert_eq!(disk.rewrite::<1>().await, "");
        assert_eq!((disk.text("a.json").unwrap(), disk.text("b/c/a.json")), (later.into(), None));
        assert_eq!(disk.rewrite::<2>().await, "later");
        assert_eq!(disk.text("a.json").unwrap(), r#"{"version":2,"key":"new"}"#);
    }

    #[tokio::test]
    async fn a_file_that_could_not_be_read_is_not_overwritten_before_it_has_been() {
        for (has_copy, is_file_later) in [(false, true), (true, true), (true, false)] {
            let disk = Disk::with(OLD);
            let [file, aside] = ["a.json", "aside"].map(|name| disk.0.path().join(name));
            if has_copy {
                disk.rewrite::<1>().await;
            }
            if is_file_later {
                fs::write(&file, OLD).unwrap();
            }
            fs::rename(&file, &aside).unwrap();
            fs::create_dir(&file).unwrap();
            let mut state = disk.open::<1>().await;
            fs::remove_dir(&file).unwrap();
            fs::rename(&aside, &file).unwrap();
            state.set(Saved { key: "own".into() }).await;
            assert!(state.is_unread() && !disk.text("a.json").unwrap().contains("own"));
            assert_eq!((state.read().await, state.is_unread()), (is_file_later, false));
            state.flush().await;
            let expected = if is_file_later { "old" } else { "own" };
            assert_eq!(disk.open::<1>().await.get().key, expected);
            assert!(disk.text("a.json").unwrap().contains(expected));
        }
    }

    #[tokio::test]
    async fn the_copy_stands_for_a_lost_file_and_gives_way_to_a_later_one() {
        let disk = Disk::with(OLD);
        disk.rewrite::<1>().await;
        fs::remove_file(disk.0.path().join("a.json")).unwrap();
        let mut state = disk.open::<1>().await;
        assert_eq!((state.get().key.as_str(), state.is_saved()), ("new", false));
        state.flush().await;
        assert_eq!(disk.text("a.json").unwrap(), NEW);
        // A release that knows of no copy writes only the file.
        fs::write(disk.0.path().join("a.json"), OLD).unwrap();
        assert!(state.read().await);
        assert_eq!((state.read().await, state.get().key.as_str()), (false, "old"));
    }
}
