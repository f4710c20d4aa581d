//! One file of saved state. All of this blocks.

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::atomic_write;

/// The least size of a copy, which is padded so that it can grow on a full disk.
const RESERVE: usize = 32 << 10;

/// A kind of file.
pub trait Stored:
    Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// Its format version. Older releases skip a new key, so only another change raises it.
    const VERSION: u32;
    /// What the log calls it.
    const NAME: &str;
}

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

/// Why a file yields no value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    /// There is none.
    #[error("it does not exist")]
    Absent,
    /// It may be fine.
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    /// It has this format version.
    #[error("it has format version {0}, from a newer release")]
    Newer(u32),
    /// It is not what any release writes.
    #[error(transparent)]
    Damaged(#[from] serde_json::Error),
}

/// The value in a file's bytes.
pub(crate) fn decode<T: Stored>(bytes: &[u8]) -> Result<T, Unusable> {
    match serde_json::from_slice(bytes)? {
        Header { version } if version > T::VERSION => Err(Unusable::Newer(version)),
        _ => Ok(serde_json::from_slice::<Versioned<T>>(bytes)?.value),
    }
}

/// The bytes of a file with this value.
pub(crate) fn encode<T: Stored>(value: &T) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec_pretty(&Versioned { version: T::VERSION, value })
}

/// The value, and when it was last changed.
pub(super) fn read<T: Stored>(path: &Path) -> Result<(T, SystemTime), Unusable> {
    use io::ErrorKind::{NotADirectory, NotFound};
    let mut file = fs::File::open(path).map_err(|error| match error.kind() {
        NotFound | NotADirectory => Unusable::Absent,
        _ => error.into(),
    })?;
    let (mut bytes, changed) = (Vec::new(), file.metadata()?.modified()?);
    io::Read::read_to_end(&mut file, &mut bytes)?;
    Ok((decode(&bytes)?, changed))
}

/// Writes the file in the state directory. A damaged one is kept beside it.
pub(super) fn write<T: Stored>(path: &Path, value: &T, changed: SystemTime) -> io::Result<()> {
    match read::<T>(path) {
        Ok((old, at)) if at == changed && old == *value => return Ok(()),
        Ok(_) | Err(Unusable::Absent) => {}
        Err(Unusable::Damaged(cause)) => set_aside(path, &cause)?,
        Err(other) => return Err(io::Error::other(other)),
    }
    atomic_write::write_durably(path, &encode(value)?, changed)
}

/// Writes the copy, within the blocks that it has if the disk has no others.
pub(super) fn write_copy<T: Stored>(path: &Path, value: &T, changed: SystemTime) -> io::Result<()> {
    // The plugin directory is the kubelet's to make.
    path.ancestors().nth(3).map(fs::metadata).transpose()?;
    if let Err(newer @ Unusable::Newer(_)) = read::<T>(path) {
        return Err(io::Error::other(newer));
    }
    let mut bytes = encode(value)?;
    let length = bytes.len();
    bytes.resize(RESERVE.max(2 * length), b'\n');
    atomic_write::write_durably(path, &bytes, changed).or_else(|_| {
        let file = atomic_write::overwrite(path, &bytes[..length])?;
        file.set_modified(changed)?;
        file.sync_all()
    })
}

fn set_aside(path: &Path, cause: &serde_json::Error) -> io::Result<()> {
    let mut names = (1..).map(|n: u32| path.with_extension(format!("json.damaged-{n}")));
    let aside = names.find(|path| !path.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
    fs::rename(path, &aside)?;
    let (path, aside, cause) = (path.to_str(), aside.to_str(), cause.to_string());
    warn!(path, cause, aside, "the state is damaged; set it aside");
    Ok(())
}
