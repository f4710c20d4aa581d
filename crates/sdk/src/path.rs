//! This module defines paths and permissions as a container runtime takes them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::invalid::Invalid;
use crate::name::string_views;

/// A path on the host or in a container. It is absolute, and has no `..` and no control characters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AbsolutePath(Arc<str>);
string_views!(AbsolutePath);

impl FromStr for AbsolutePath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let rule = if !text.starts_with('/') {
            "it must start with `/`"
        } else if text.contains("..") && text.split('/').any(|part| part == "..") {
            "it may not contain `..`"
        } else if text.chars().any(char::is_control) {
            "it may not contain control characters"
        } else if text.len() >= 4096 {
            "it must be shorter than 4096 bytes"
        } else {
            return Ok(Self(text.into()));
        };
        Err(Invalid::new(text, "an absolute path", rule))
    }
}

impl AsRef<std::path::Path> for AbsolutePath {
    fn as_ref(&self) -> &std::path::Path {
        self.as_str().as_ref()
    }
}

/// The access that a container has to a device file: read (`r`), write (`w`) and mknod (`m`). The
/// default is `rw`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Permissions([bool; 3]);

const LETTERS: [char; 3] = ['r', 'w', 'm'];

impl Permissions {
    /// Returns the permissions that either side allows.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self([0, 1, 2].map(|i| self.0[i] || other.0[i]))
    }
}

impl Default for Permissions {
    fn default() -> Self {
        Self([true, true, false])
    }
}

impl FromStr for Permissions {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() || !text.chars().all(|c| LETTERS.contains(&c)) {
            return Err(Invalid::new(text, "a set of permissions", "use the letters r, w and m"));
        }
        Ok(Self(LETTERS.map(|letter| text.contains(letter))))
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut allowed = LETTERS.iter().zip(self.0).filter(|(_, allowed)| *allowed);
        allowed.try_for_each(|(letter, _)| write!(f, "{letter}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_cannot_climb() {
        for bad in ["dev/null", "/dev/../etc/shadow", "/dev/a\nb", ""] {
            assert!(bad.parse::<AbsolutePath>().is_err(), "{bad}");
        }
        assert!("/dev/a..b".parse::<AbsolutePath>().is_ok());
    }

    #[test]
    fn permissions_take_any_order() {
        assert_eq!("mrw".parse::<Permissions>().unwrap().to_string(), "rwm");
        assert!("rx".parse::<Permissions>().is_err());
    }
}
