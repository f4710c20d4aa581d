//! This module defines the typed values of attributes and options.

use std::collections::BTreeMap;
use std::fmt;

use crate::invalid::Invalid;
use crate::path::{AbsolutePath, Permissions};
use crate::pci::{PciAddress, parse_hex};
use crate::size::Size;
use crate::version::Version;

/// The type of an attribute or option. It decides how text from the config is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The value is any text.
    String,
    /// The value is text that matches in either case.
    Caseless,
    /// The value is a whole number.
    Integer,
    /// The value is `true` or `false`.
    Boolean,
    /// The value is a [`Version`].
    Version,
    /// The value is a vendor or product ID, such as `15b3`.
    HexId,
    /// The value is a [`PciAddress`].
    PciAddress,
    /// The value is a [`Size`].
    Size,
    /// The value is a string that is a valid [`AbsolutePath`].
    Path,
    /// The value is a string that is valid [`Permissions`].
    Permissions,
}

impl Kind {
    /// Reads `text` as a value of this type.
    pub fn parse(self, text: &str) -> Result<Value, Invalid> {
        let trimmed = text.trim();
        let invalid = |what: &'static str, rule: &str| Invalid::new(text, what, rule);
        Ok(match self {
            Self::String | Self::Caseless => text.into(),
            Self::Integer => Value::Integer(
                trimmed.parse().map_err(|_| invalid("a whole number", "use decimal digits"))?,
            ),
            Self::Boolean => Value::Boolean(
                trimmed.parse().map_err(|_| invalid("a boolean", "write `true` or `false`"))?,
            ),
            Self::Version => Value::Version(trimmed.parse()?),
            Self::HexId => {
                let digits =
                    trimmed.strip_prefix("0x").or(trimmed.strip_prefix("0X")).unwrap_or(trimmed);
                let id = parse_hex(digits);
                Value::HexId(id.ok_or_else(|| invalid("a hex ID", "write it like `15b3`"))?)
            }
            Self::PciAddress => Value::PciAddress(trimmed.parse()?),
            Self::Size => Value::Size(trimmed.parse()?),
            Self::Path => text.parse::<AbsolutePath>()?.as_str().into(),
            Self::Permissions => trimmed.parse::<Permissions>()?.to_string().into(),
        })
    }
}

/// The value of an attribute or option. Only values of one type are ordered meaningfully.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    /// The value is text.
    String(String),
    /// The value is a whole number.
    Integer(i64),
    /// The value is `true` or `false`.
    Boolean(bool),
    /// The value is a dotted version.
    Version(Version),
    /// The value is a vendor or product ID.
    HexId(u32),
    /// The value is the address of a PCI function.
    PciAddress(PciAddress),
    /// The value is a number of bytes.
    Size(Size),
    /// The value is a list of one type. An attribute matches if any item does.
    List(Vec<Value>),
    /// The value is an option's table. Each key is spelled as its type prints it.
    Table(BTreeMap<String, Value>),
}

impl Value {
    /// Returns the items of a list, or else this value alone.
    pub fn items(&self) -> &[Value] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    /// Returns the text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// Returns the values by key, if this is a table.
    pub fn as_table(&self) -> Option<&BTreeMap<String, Value>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// Returns the number, if this is an integer.
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::String(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Boolean(flag) => flag.fmt(f),
            Self::Version(version) => version.fmt(f),
            Self::HexId(id) => write!(f, "{id:04x}"),
            Self::PciAddress(address) => address.fmt(f),
            Self::Size(size) => size.fmt(f),
            Self::List(items) => {
                items.iter().map(Self::to_string).collect::<Vec<_>>().join(",").fmt(f)
            }
            Self::Table(table) => {
                let pairs = table.iter().map(|(key, value)| format!("{key}={value}"));
                pairs.collect::<Vec<_>>().join(",").fmt(f)
            }
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(&str => String, String => String, i64 => Integer, u32 => Integer, bool => Boolean);
value_from!(Version => Version, PciAddress => PciAddress, Size => Size);

/// Options are settings from the config, which the daemon has checked against the backend's
/// [`Description`](crate::Description).
pub type Options = BTreeMap<String, Value>;
