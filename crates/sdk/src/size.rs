//! This module parses and prints amounts of memory.

use std::fmt;
use std::str::FromStr;

use crate::invalid::Invalid;

/// A number of bytes. As in Kubernetes, `40Gi` counts in powers of 1024 and `40G` in powers of
/// 1000.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

const PREFIXES: [(char, u32); 5] = [('P', 5), ('T', 4), ('G', 3), ('M', 2), ('K', 1)];

impl Size {
    fn read(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = text.split_at(end);
        let unit = unit.trim_start().to_ascii_uppercase();
        let unit = unit.strip_suffix('B').unwrap_or(&unit);
        let power = |prefix: char| PREFIXES.iter().find(|(p, _)| *p == prefix).map(|(_, n)| *n);
        let factor: u128 = match unit.chars().collect::<Vec<char>>()[..] {
            [] => 1,
            [prefix] => 1000u128.pow(power(prefix)?),
            [prefix, 'I'] => 1024u128.pow(power(prefix)?),
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        (digits.checked_mul(factor)? / scale).try_into().ok().map(Self)
    }
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::read(text).ok_or_else(|| Invalid::new(text, "a size", "write it like `40Gi`"))
    }
}

impl fmt::Display for Size {
    /// Uses the largest unit that loses nothing.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut units = PREFIXES.iter().map(|(prefix, power)| (prefix, 1024u64.pow(*power)));
        match units.find(|(_, unit)| self.0 != 0 && self.0.is_multiple_of(*unit)) {
            Some((prefix, unit)) => write!(f, "{}{prefix}i", self.0 / unit),
            None => write!(f, "{}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        for text in ["40Gi", "40GiB", "40 gib", "40960Mi", "42949672960"] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), "40Gi", "{text}");
        }
        assert_eq!("40GB".parse(), Ok(Size(40_000_000_000)));
        assert_eq!("1.5Gi".parse::<Size>().unwrap().to_string(), "1536Mi");
        for bad in ["", "Gi", "-1Gi", "40Xi", "1.2.3Gi", "99999999Pi"] {
            assert!(bad.parse::<Size>().is_err(), "{bad}");
        }
    }
}
