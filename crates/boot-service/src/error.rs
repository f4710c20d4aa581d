//! This module defines why the boot service could not be changed.

use std::path::Path;
use std::{fmt, io};

/// A message that names the cause and the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl Error {
    /// Returns a function that describes a failure to do something with `path`.
    pub(crate) fn at(verb: &str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self(format!("cannot {verb} {}: {error}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
