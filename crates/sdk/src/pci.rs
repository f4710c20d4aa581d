//! This module parses and prints PCI addresses.

use std::fmt;
use std::str::FromStr;

use crate::invalid::Invalid;

/// The address of a PCI function. It prints as sysfs names it: `0000:3b:02.0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u32,
    slot: u32,
    function: u32,
}

impl PciAddress {
    fn read(text: &str) -> Option<Self> {
        let number = |digits: &str, max: u32| parse_hex(digits).filter(|n| *n <= max);
        let (rest, function) = text.split_once('.')?;
        let (rest, slot) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Some(Self {
            domain: parse_hex(domain)?,
            bus: number(bus, 0xff)?,
            slot: number(slot, 0x1f)?,
            function: number(function, 7)?,
        })
    }
}

/// Parses hex digits and nothing else. `from_str_radix` alone would accept a sign too.
pub(crate) fn parse_hex(digits: &str) -> Option<u32> {
    u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

impl FromStr for PciAddress {
    type Err = Invalid;

    /// Takes either case, lspci's form with no domain, and NVML's with eight digits.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::read(text)
            .ok_or_else(|| Invalid::new(text, "a PCI address", "write it like `0000:3b:02.0`"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Each device has several addresses, and padded formatting of four numbers is slow.
        let digit = |number: u32| b"0123456789abcdef"[number as usize & 0xf];
        let Self { domain, bus, slot, function } = *self;
        let [a, b, c, d] = [12, 8, 4, 0].map(|shift| digit(domain >> shift));
        let text = [
            a,
            b,
            c,
            d,
            b':',
            digit(bus >> 4),
            digit(bus),
            b':',
            digit(slot >> 4),
            digit(slot),
            b'.',
            digit(function),
        ];
        if domain > 0xffff {
            write!(f, "{:x}", domain >> 16)?;
        }
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_prints_as_sysfs_does() {
        for (text, printed) in [
            ("3B:02.0", "0000:3b:02.0"),
            ("00000001:3B:00.0", "0001:3b:00.0"),
            ("10000:01:00.7", "10000:01:00.7"),
        ] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn impossible_addresses_are_refused() {
        for text in ["", "3b:02", "3b:20.0", "3b:02.8", "100:02.0", "0:0:3b:02.0", "+3b:02.0"] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
