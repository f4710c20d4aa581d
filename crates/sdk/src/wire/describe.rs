//! This module converts descriptions to and from protobuf.

use super::convert::{DecodeError, decode_all, encode_all};
use super::pb::doctor_check::Fix;
use super::pb::field::Kind as WireKind;
use super::pb::trigger::Trigger as WireTrigger;
use super::{pb, value};
use crate::describe::{Check, DefaultResource, Description, Field, ListVariable, Shape, Trigger};
use crate::doctor::DoctorCheck;
use crate::invalid::Invalid;
use crate::value::Kind;

const KINDS: [(Kind, WireKind); 10] = [
    (Kind::String, WireKind::String),
    (Kind::Caseless, WireKind::Caseless),
    (Kind::Integer, WireKind::Integer),
    (Kind::Boolean, WireKind::Boolean),
    (Kind::Version, WireKind::Version),
    (Kind::HexId, WireKind::HexId),
    (Kind::PciAddress, WireKind::PciAddress),
    (Kind::Size, WireKind::Size),
    (Kind::Path, WireKind::Path),
    (Kind::Permissions, WireKind::Permissions),
];

impl From<Description> for pb::Description {
    fn from(description: Description) -> Self {
        let check = |Check { name, help }: Check| pb::Check { name, help };
        let resource = |DefaultResource { name, matches }: DefaultResource| pb::DefaultResource {
            name,
            matches: value::encode_map(matches.into_iter().collect()),
        };
        let variable = |ListVariable { name, option, alternatives }: ListVariable| {
            pb::ListVariable { name, option, alternatives }
        };
        Self {
            options: encode_all(description.options),
            resource_options: encode_all(description.resource_options),
            attributes: encode_all(description.attributes),
            checks: description.checks.into_iter().map(check).collect(),
            default_resources: description.default_resources.into_iter().map(resource).collect(),
            match_required: description.match_required,
            place_near: description.place_near,
            list_variable: description.list_variable.map(variable),
            triggers: encode_all(description.triggers),
            prepares: description.prepares,
            doctor_check: None,
            has_labels: false,
            open_timeout_factor: None,
        }
    }
}

impl TryFrom<pb::Description> for Description {
    type Error = DecodeError;

    fn try_from(wire: pb::Description) -> Result<Self, DecodeError> {
        let check =
            |pb::Check { name, help }: pb::Check| Ok(Check { name: validate_name(name)?, help });
        let resource = |pb::DefaultResource { name, matches }: pb::DefaultResource| {
            Ok(DefaultResource { name, matches: value::decode_map(matches)?.into_iter().collect() })
        };
        let variable = |pb::ListVariable { name, option, alternatives }: pb::ListVariable| {
            ListVariable { name, option, alternatives }
        };
        let resources = wire.default_resources.into_iter().map(resource);
        Ok(Self {
            options: decode_all(wire.options)?,
            resource_options: decode_all(wire.resource_options)?,
            attributes: decode_all(wire.attributes)?,
            checks: wire.checks.into_iter().map(check).collect::<Result<_, Invalid>>()?,
            default_resources: resources.collect::<Result<_, DecodeError>>()?,
            match_required: wire.match_required,
            place_near: wire.place_near,
            list_variable: wire.list_variable.map(variable),
            triggers: decode_all(wire.triggers)?,
            prepares: wire.prepares,
        })
    }
}

impl From<DoctorCheck> for pb::DoctorCheck {
    fn from(DoctorCheck { name, fixes, default_fix }: DoctorCheck) -> Self {
        let fixes = fixes.into_iter().map(|(error, advice)| Fix { error, advice }).collect();
        Self { name, fixes, default_fix }
    }
}

impl TryFrom<pb::DoctorCheck> for DoctorCheck {
    type Error = DecodeError;

    fn try_from(wire: pb::DoctorCheck) -> Result<Self, DecodeError> {
        let fixes = wire.fixes.into_iter().map(|Fix { error, advice }| (error, advice)).collect();
        Ok(Self { name: validate_name(wire.name)?, fixes, default_fix: wire.default_fix })
    }
}

impl From<Field> for pb::Field {
    fn from(Field { name, kind, shape, choices, help }: Field) -> Self {
        let encode = |kind: Kind| KINDS.iter().find(|k| k.0 == kind).map_or(-1, |k| k.1.into());
        let list = shape == Shape::List;
        let keys = if let Shape::Table(keys) = shape { keys } else { Vec::new() };
        Self {
            name,
            kind: encode(kind),
            list,
            keys: keys.into_iter().map(encode).collect(),
            choices,
            help,
        }
    }
}

impl TryFrom<pb::Field> for Field {
    type Error = DecodeError;

    fn try_from(field: pb::Field) -> Result<Self, DecodeError> {
        let decode = |number: i32| {
            let kind = KINDS.iter().find(|k| i32::from(k.1) == number);
            kind.map(|k| k.0).ok_or(DecodeError::Unknown("field's type"))
        };
        let shape = match (field.keys.is_empty(), field.list) {
            (true, false) => Shape::One,
            (true, true) => Shape::List,
            (false, _) => {
                Shape::Table(field.keys.into_iter().map(decode).collect::<Result<_, _>>()?)
            }
        };
        let (name, kind) = (validate_name(field.name)?, decode(field.kind)?);
        Ok(Self { name, kind, shape, choices: field.choices, help: field.help })
    }
}

impl From<Trigger> for pb::Trigger {
    fn from(trigger: Trigger) -> Self {
        let trigger = match trigger {
            Trigger::Subsystem(name) => WireTrigger::Subsystem(name),
            Trigger::Nodes => WireTrigger::Nodes(pb::Empty {}),
            Trigger::Links => WireTrigger::Links(pb::Empty {}),
            Trigger::Routes => WireTrigger::Routes(pb::Empty {}),
        };
        Self { trigger: Some(trigger) }
    }
}

impl TryFrom<pb::Trigger> for Trigger {
    type Error = DecodeError;

    fn try_from(trigger: pb::Trigger) -> Result<Self, DecodeError> {
        Ok(match trigger.trigger.ok_or(DecodeError::Unknown("trigger"))? {
            WireTrigger::Subsystem(name) => Self::Subsystem(name),
            WireTrigger::Nodes(_) => Self::Nodes,
            WireTrigger::Links(_) => Self::Links,
            WireTrigger::Routes(_) => Self::Routes,
        })
    }
}

/// Restricts the characters of a name, because an admin types these names and error messages quote
/// them.
fn validate_name(name: String) -> Result<String, Invalid> {
    let stem = name.strip_suffix('*').unwrap_or(&name);
    if stem.is_empty() || !stem.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
        let what = "a name for an option, an attribute or a check";
        return Err(Invalid::new(&name, what, "use letters, digits, `_`, `-` and `.`"));
    }
    Ok(name)
}
