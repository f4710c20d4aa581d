//! This module parses and compares dotted version numbers.

use std::cmp::Ordering;
use std::str::FromStr;

use crate::invalid::Invalid;
use crate::name::string_views;

/// A version such as `8.0` or `535.104.05`. It prints as written and compares by number, so `8`
/// equals `8.0`.
#[derive(Debug, Clone)]
pub struct Version(String);
string_views!(Version);

impl Version {
    fn numbers(&self) -> Vec<u64> {
        let mut numbers: Vec<u64> = self.0.split('.').filter_map(|n| n.parse().ok()).collect();
        while numbers.pop_if(|n| *n == 0).is_some() {}
        numbers
    }
}

impl FromStr for Version {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numbers = text.strip_prefix('v').unwrap_or(text);
        if numbers.split('.').all(|part| part.parse::<u64>().is_ok() && !part.starts_with('+')) {
            Ok(Self(numbers.to_owned()))
        } else {
            Err(Invalid::new(text, "a version", "write numbers with dots between, like `8.0`"))
        }
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.numbers().cmp(&other.numbers())
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}
