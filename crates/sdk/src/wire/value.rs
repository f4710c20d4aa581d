//! This module converts values to and from protobuf.

use std::collections::BTreeMap;

use super::convert::{DecodeError, decode_all, encode_all};
use super::pb;
use super::pb::value::{List, Table, Value as Wire};
use crate::size::Size;
use crate::value::Value;

pub(super) fn encode_map(map: BTreeMap<String, Value>) -> BTreeMap<String, pb::Value> {
    map.into_iter().map(|(name, value)| (name, value.into())).collect()
}

pub(super) fn decode_map(
    map: BTreeMap<String, pb::Value>,
) -> Result<BTreeMap<String, Value>, DecodeError> {
    map.into_iter().map(|(name, value)| Ok((name, value.try_into()?))).collect()
}

impl From<Value> for pb::Value {
    fn from(value: Value) -> Self {
        let value = match value {
            Value::String(text) => Wire::Text(text),
            Value::Integer(number) => Wire::Integer(number),
            Value::Boolean(flag) => Wire::Boolean(flag),
            Value::Version(version) => Wire::Version(version.to_string()),
            Value::HexId(id) => Wire::HexId(id),
            Value::PciAddress(address) => Wire::PciAddress(address.to_string()),
            Value::Size(size) => Wire::Size(size.0),
            Value::List(items) => Wire::List(List { items: encode_all(items) }),
            Value::Table(table) => Wire::Table(Table { items: encode_map(table) }),
        };
        Self { value: Some(value) }
    }
}

impl TryFrom<pb::Value> for Value {
    type Error = DecodeError;

    fn try_from(value: pb::Value) -> Result<Self, DecodeError> {
        Ok(match value.value.ok_or(DecodeError::Unknown("value"))? {
            Wire::Text(text) => Self::String(text),
            Wire::Integer(number) => Self::Integer(number),
            Wire::Boolean(flag) => Self::Boolean(flag),
            Wire::Version(text) => Self::Version(text.parse()?),
            Wire::HexId(id) => Self::HexId(id),
            Wire::PciAddress(text) => Self::PciAddress(text.parse()?),
            Wire::Size(bytes) => Self::Size(Size(bytes)),
            Wire::List(list) => Self::List(decode_all(list.items)?),
            Wire::Table(table) => Self::Table(decode_map(table.items)?),
        })
    }
}
