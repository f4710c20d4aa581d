//! This module runs file operations that may hang with their disk.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

/// This queue runs the operations on one directory in order, on other threads, each with a
/// deadline. While one operation is past its deadline the next fails at once, so a hung disk costs
/// one thread and one wait.
#[derive(Debug, Default)]
pub struct BlockingQueue {
    /// The operation that is under way keeps this mutex locked.
    running: Arc<Mutex<()>>,
    /// The deadline of the latest operation.
    deadline: Option<Instant>,
}

impl BlockingQueue {
    /// A disk that takes this long is treated as hung.
    pub const TIMEOUT: Duration = Duration::from_secs(2);

    /// Returns the error of work that took too long.
    pub fn timeout_error() -> io::Error {
        io::Error::new(io::ErrorKind::TimedOut, "the disk does not answer")
    }

    /// Runs `work`, and fails if it has not returned within `limit`. The work may still take effect
    /// after that.
    pub async fn run<T: Send + 'static>(
        &mut self,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let hung = |_| Self::timeout_error();
        let guard = match Arc::clone(&self.running).try_lock_owned() {
            Ok(guard) => guard,
            Err(_) => {
                let deadline = self.deadline.unwrap_or_else(Instant::now);
                timeout_at(deadline, Arc::clone(&self.running).lock_owned()).await.map_err(hung)?
            }
        };
        let deadline = *self.deadline.insert(Instant::now() + limit);
        let task = tokio::task::spawn_blocking(move || {
            let _guard = guard;
            work()
        });
        Ok(timeout_at(deadline, task).await.map_err(hung)??)
    }
}
