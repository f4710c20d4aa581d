//! This module updates one directory with a deadline, and works out which devices lack their files
//! if the disk hangs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use devplug_inventory::Offer;
use devplug_sdk::DeviceId;

use devplug_node::BlockingQueue;

/// Each device adds this much to the deadline of a pass.
const TIME_PER_DEVICE: Duration = Duration::from_millis(1);

/// The devices that lack a file, each with the reason.
pub(crate) type Failures = BTreeMap<DeviceId, String>;
pub(crate) type Offers = Arc<[Arc<Offer>]>;

/// The outcome of a pass over one directory.
pub(crate) struct Synced {
    pub(crate) failed: Failures,
    /// Whether the backend has or needs files there. Pods may need them though the config does not.
    pub(crate) is_in_use: bool,
}

/// A directory whose files a container cannot start without.
#[derive(Debug, Default)]
pub(crate) struct Directory {
    pub(crate) queue: BlockingQueue,
    /// The offers and the failures of the last pass that finished.
    last: (Offers, Failures),
    /// See [`Synced::is_in_use`].
    pub(crate) is_in_use: bool,
    /// Whether the last pass gave up on the directory.
    pub(crate) is_hung: bool,
    /// Whether the directory could not be read before this pass. The pass then writes nothing,
    /// because the files may be the only record of what some pod holds.
    pub(crate) is_unread: bool,
}

impl Directory {
    /// Runs `sync` with a deadline. If it hangs, each device for which `needs` is true fails,
    /// unless an earlier pass has written its files.
    pub(crate) async fn sync(
        &mut self,
        (dir, offers): (&Path, &Offers),
        needs: fn(&Offer) -> bool,
        sync: impl FnOnce(&[Arc<Offer>]) -> Synced + Send + 'static,
    ) -> Failures {
        let own = Arc::clone(offers);
        let outcome = match std::mem::take(&mut self.is_unread) {
            true => Err(BlockingQueue::timeout_error()),
            false => self.queue.run(time_limit(offers), move || sync(&own)).await,
        };
        self.is_hung = outcome.is_err();
        let error = match outcome {
            Ok(Synced { failed, is_in_use }) => {
                (self.last, self.is_in_use) = ((Arc::clone(offers), failed.clone()), is_in_use);
                return failed;
            }
            Err(error) => error,
        };
        let (last, failed) = &self.last;
        let written =
            last.iter().filter(|offer| needs(offer) && !failed.contains_key(&offer.device.id));
        let written =
            BTreeMap::from_iter(written.map(|one| ((&one.resource, &one.device.id), &one.edits)));
        let is_written =
            |one: &Offer| written.get(&(&one.resource, &one.device.id)) == Some(&&one.edits);
        let unwritten = offers.iter().filter(|offer| needs(offer) && !is_written(offer));
        unwritten.map(|offer| (offer.device.id.clone(), cannot_write(dir, &error))).collect()
    }
}

/// Returns how long a pass over these devices may take.
pub(crate) fn time_limit<T>(devices: &Arc<[T]>) -> Duration {
    BlockingQueue::TIMEOUT + TIME_PER_DEVICE * u32::try_from(devices.len()).unwrap_or(u32::MAX)
}

pub(crate) fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(crate) fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}
