//! This module reads and writes one file of saved state. All of its functions block.

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::atomic_write;

/// A copy is padded to at least this size, so that its contents can grow on a full disk.
const MIN_COPY_BYTES: usize = 32 << 10;

/// A type that is stored in a file of saved state.
pub trait Stored:
    Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// The version of the file's format. Older releases skip a new key, so adding a key does not
    /// raise the version.
    const VERSION: u32;
    /// The words by which the log refers to the file.
    const NAME: &str;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

/// The header is read before the rest of a file, whose shape a later release may change.
#[derive(Deserialize)]
struct Header {
    version: u32,
}

/// The reason why a file yields no value.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// There is no such file.
    #[error("it does not exist")]
    Absent,
    /// The read failed, though the file itself may be fine.
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    /// A later release wrote the file.
    #[error("it has format version {0}, from a newer release")]
    Newer(u32),
    /// The contents are not what any release writes.
    #[error(transparent)]
    Damaged(#[from] serde_json::Error),
}

/// Parses the contents of a file.
pub fn decode<T: Stored>(bytes: &[u8]) -> Result<T, ReadError> {
    match serde_json::from_slice(bytes)? {
        Header { version } if version > T::VERSION => Err(ReadError::Newer(version)),
        _ => Ok(serde_json::from_slice::<Versioned<T>>(bytes)?.value),
    }
}

/// Returns the contents of a file with this value.
pub fn encode<T: Stored>(value: &T) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec_pretty(&Versioned { version: T::VERSION, value })
}

/// Returns the value in a file, and the time at which it was last changed.
pub(super) fn read<T: Stored>(path: &Path) -> Result<(T, SystemTime), ReadError> {
    use io::ErrorKind::{NotADirectory, NotFound};
    let mut file = fs::File::open(path).map_err(|error| match error.kind() {
        NotFound | NotADirectory => ReadError::Absent,
        _ => error.into(),
    })?;
    let (mut bytes, changed) = (Vec::new(), file.metadata()?.modified()?);
    io::Read::read_to_end(&mut file, &mut bytes)?;
    Ok((decode(&bytes)?, changed))
}

/// Writes the file in the state directory. A damaged file is renamed first, and so is kept.
pub(super) fn write<T: Stored>(path: &Path, value: &T, changed: SystemTime) -> io::Result<()> {
    match read::<T>(path) {
        Ok((old, at)) if at == changed && old == *value => return Ok(()),
        Ok(_) | Err(ReadError::Absent) => {}
        Err(ReadError::Damaged(cause)) => set_aside(path, &cause)?,
        Err(other) => return Err(io::Error::other(other)),
    }
    atomic_write::write_durably(path, &encode(value)?, changed)
}

/// Writes the copy, within the blocks that it has if the disk has no others.
pub(super) fn write_copy<T: Stored>(path: &Path, value: &T, changed: SystemTime) -> io::Result<()> {
    // Only the kubelet may create the plugin directory.
    path.ancestors().nth(3).map(fs::metadata).transpose()?;
    if let Err(newer @ ReadError::Newer(_)) = read::<T>(path) {
        return Err(io::Error::other(newer));
    }
    let mut bytes = encode(value)?;
    let length = bytes.len();
    bytes.resize(MIN_COPY_BYTES.max(2 * length), b'\n');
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
