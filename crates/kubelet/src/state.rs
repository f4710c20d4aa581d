//! A file of saved state: versioned, written atomically, and never in the way of serving.

use std::path::PathBuf;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

/// Read before the rest, whose shape a later release may change.
#[derive(Deserialize)]
struct Header {
    version: u32,
}

/// Whether a command may change the state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Changes stay in memory.
    Read,
    /// They are written.
    Write,
}

/// Keeps a value in memory, and on disk as far as it can.
#[derive(Debug)]
pub struct State<T> {
    path: PathBuf,
    access: Access,
    value: T,
    /// The last change was not written, and the next call tries again.
    behind: bool,
    was_read: bool,
}

impl<T: Default + PartialEq + Serialize + DeserializeOwned> State<T> {
    /// Never fails: the daemon serves without its state sooner than not at all.
    pub fn open(path: PathBuf, access: Access) -> Self {
        let mut state = Self { path, access, value: T::default(), behind: false, was_read: false };
        match fs::read(&state.path) {
            Ok(bytes) => state.load(&bytes),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) => {}
            Err(error) => {
                warn!(path = state.path.to_str(), %error, "cannot read the state; going on without it");
                state.access = Access::Read;
            }
        }
        state
    }

    /// Whether the first value came from the file.
    pub fn was_read(&self) -> bool {
        self.was_read
    }

    /// The value.
    pub fn get(&self) -> &T {
        &self.value
    }

    /// Whether no change is in memory alone.
    pub fn is_saved(&self) -> bool {
        !self.behind
    }

    /// Changes the value, and writes it if that is due.
    pub async fn set(&mut self, value: T) {
        let is_due = value != self.value || self.behind;
        self.value = value;
        if self.access == Access::Read || !is_due {
            self.behind = is_due;
            return;
        }
        let path = self.path.clone();
        let bytes = serde_json::to_vec_pretty(&Versioned { version: VERSION, value: &self.value });
        let write = move || crate::write_atomically(&path, &bytes?);
        let result =
            tokio::task::spawn_blocking(write).await.unwrap_or_else(|error| Err(error.into()));
        if let (Err(error), false) = (&result, self.behind) {
            warn!(path = self.path.to_str(), %error, "cannot write the state; going on without it");
        }
        self.behind = result.is_err();
    }

    fn load(&mut self, bytes: &[u8]) {
        if let Ok(Header { version }) = serde_json::from_slice(bytes)
            && version > VERSION
        {
            warn!(
                path = self.path.to_str(),
                version, "the state is from a newer release; leaving it alone"
            );
            self.access = Access::Read;
            return;
        }
        match serde_json::from_slice::<Versioned<T>>(bytes) {
            Ok(saved) => (self.value, self.was_read) = (saved.value, true),
            Err(error) => self.set_aside(&error.to_string()),
        }
    }

    fn set_aside(&mut self, cause: &str) {
        let names = (1..).map(|n: u32| self.path.with_extension(format!("json.damaged-{n}")));
        let aside =
            names.into_iter().find(|path| !path.exists()).filter(|_| self.access == Access::Write);
        match aside.filter(|aside| fs::rename(&self.path, aside).is_ok()) {
            Some(aside) => {
                warn!(
                    path = self.path.to_str(),
                    cause,
                    aside = aside.to_str(),
                    "the state is damaged; set it aside"
                )
            }
            None => {
                warn!(
                    path = self.path.to_str(),
                    cause, "the state is damaged; going on without it"
                );
                self.access = Access::Read;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use devplug_sdk::Notes;

    use super::*;

    #[derive(Default, PartialEq, Serialize, Deserialize)]
    struct Saved {
        notes: Notes,
    }

    fn notes(value: &str) -> Notes {
        [("key".to_owned(), value.to_owned())].into()
    }

    /// Opens a file with these contents and changes the notes. Returns the notes that it had and
    /// the directory's files afterwards.
    async fn rewrite(contents: &str, access: Access) -> (Notes, Vec<String>) {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("a.json"), contents).unwrap();
        let mut state = State::<Saved>::open(dir.path().join("a.json"), access);
        let had = state.get().notes.clone();
        state.set(Saved { notes: notes("new") }).await;
        assert_eq!(state.get().notes, notes("new"));
        let files =
            ["a.json", "a.json.damaged-1"].map(|name| fs::read_to_string(dir.path().join(name)));
        (had, files.into_iter().flatten().map(|text| text.split_whitespace().collect()).collect())
    }

    const OLD: &str = r#"{"version":1,"notes":{"key":"old"}}"#;
    const NEW: &str = r#"{"version":1,"notes":{"key":"new"}}"#;

    #[tokio::test]
    async fn version_1_opens_and_is_written() {
        assert_eq!(rewrite(OLD, Access::Write).await, (notes("old"), vec![NEW.into()]));
        assert_eq!(rewrite(OLD, Access::Read).await, (notes("old"), vec![OLD.into()]));
    }

    #[tokio::test]
    async fn a_damaged_file_is_set_aside() {
        assert_eq!(
            rewrite("{\"ver", Access::Write).await,
            (Notes::new(), vec![NEW.into(), "{\"ver".into()])
        );
        assert_eq!(rewrite("{\"ver", Access::Read).await.1, ["{\"ver"]);
    }

    #[tokio::test]
    async fn a_newer_file_is_never_overwritten() {
        assert_eq!(rewrite(r#"{"version":2}"#, Access::Write).await.1, [r#"{"version":2}"#]);
    }
}
