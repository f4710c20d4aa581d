//! This module says where a key or a value belongs, if it is valid somewhere else. It goes by the
//! fields that a backend declares, so it serves a vendor's backend and the importers too.

use std::ops::Range;

use devplug_sdk::text::abridge;
use devplug_sdk::{Description, Field, Kind};

use crate::item::Table;
use crate::keys;
use crate::problem::{Problem, most_similar};

/// Each warning of [`check_value`] starts with these words.
pub const UNLIKELY: &str = "no device is likely to have";
/// The attribute for the indexes that the SR-IOV plugin writes after a `#`.
const VF_INDEX: &str = "vf_index";
/// The kernel drivers that people select devices by. A driver's name has no form of its own.
#[rustfmt::skip]
const DRIVERS: [&str; 27] = [
    "amdgpu", "bnxt_en", "cdc_acm", "ch341", "cp210x", "ena", "ftdi_sio", "i40e", "i40evf", "i915",
    "iavf", "ice", "idpf", "igb", "igb_uio", "igbvf", "ixgbe", "ixgbevf", "mlx4_core", "mlx5_core",
    "mlx5_vfio_pci", "qede", "uio_pci_generic", "uvcvideo", "vfio-pci", "vfio_pci", "virtio-pci",
];
/// The kernel, udev and biosdevname name an interface with one of these, and then a digit.
const INTERFACE_PREFIXES: [&str; 11] =
    ["eth", "eno", "enp", "ens", "enx", "em", "p", "ib", "ibp", "ibs", "bond"];

/// What a value plainly is, or what a field takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Form {
    PciAddress,
    Path,
    HexId,
    Size,
    Uuid,
    MigProfile,
    Driver,
    Interface,
}

impl Form {
    fn of_value(text: &str) -> Option<Self> {
        // An interface or an address may be followed by the indexes of VFs.
        let text = text.split('#').next()?.trim();
        let lower = text.to_lowercase();
        let is_interface = |prefix: &&str| {
            let rest = lower.strip_prefix(prefix);
            rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let is_profile = lower
            .split_once("g.")
            .is_some_and(|(slices, memory)| slices.parse::<u8>().is_ok() && memory.contains("gb"));
        let has_unit = text.ends_with(['i', 'B']);
        Some(match text {
            _ if Kind::PciAddress.parse(text).is_ok() => Self::PciAddress,
            _ if text.starts_with('/') => Self::Path,
            _ if is_hex_id(text) && text.contains(|c: char| c.is_ascii_digit()) => Self::HexId,
            _ if has_unit && Kind::Size.parse(text.trim_start_matches(['>', '<', '='])).is_ok() => {
                Self::Size
            }
            _ if text.split('-').map(str::len).rev().take(5).eq([12, 4, 4, 4, 8]) => Self::Uuid,
            _ if is_profile => Self::MigProfile,
            _ if DRIVERS.contains(&lower.as_str()) => Self::Driver,
            _ if INTERFACE_PREFIXES.iter().any(is_interface) => Self::Interface,
            _ => return None,
        })
    }

    /// The kinds of text do not tell a driver from an interface, so there the field's name decides.
    fn of_field(field: &Field) -> Option<Self> {
        let name = field.name.to_lowercase();
        let is_named = |words: &[&str]| words.iter().any(|word| name.contains(word));
        Some(match field.kind {
            Kind::PciAddress => Self::PciAddress,
            Kind::Path => Self::Path,
            Kind::HexId => Self::HexId,
            Kind::Size => Self::Size,
            Kind::String | Kind::Caseless if is_named(&["uuid"]) => Self::Uuid,
            Kind::String | Kind::Caseless if name == "profile" => Self::MigProfile,
            Kind::String if name.trim_end_matches('s') == "driver" => Self::Driver,
            Kind::String | Kind::Caseless if is_named(&["name", "interface", "netdev"]) => {
                Self::Interface
            }
            _ => return None,
        })
    }

    fn noun(self) -> &'static str {
        match self {
            Self::PciAddress => "a PCI address",
            Self::Path => "a path",
            Self::HexId => "an ID",
            Self::Size => "a size",
            Self::Uuid => "a UUID",
            Self::MigProfile => "a MIG profile",
            Self::Driver => "a driver's name",
            Self::Interface => "an interface's name",
        }
    }
}

fn is_hex_id(text: &str) -> bool {
    text.trim_start_matches("0x").len() == 4 && Kind::HexId.parse(text).is_ok()
}

/// Returns the fields of a vendor's ID and a product's ID, which backends declare in this order.
fn id_fields(fields: &[Field]) -> Option<[&Field; 2]> {
    let mut ids = fields.iter().filter(|field| field.kind == Kind::HexId);
    Some([ids.find(|field| field.name.starts_with("vendor"))?, ids.next()?])
}

/// Splits a value such as `8086:154c`, which is how `lspci` and `lsusb` print IDs.
fn id_pair(text: &str) -> Option<(&str, &str)> {
    text.trim().split_once(':').filter(|(vendor, product)| is_hex_id(vendor) && is_hex_id(product))
}

/// Returns the advice for `text`, if it plainly belongs under another of `fields` than `field`.
fn advice(text: &str, field: &Field, fields: &[Field]) -> Option<String> {
    if let (Some((vendor, product)), Some([first, second])) = (id_pair(text), id_fields(fields)) {
        return Some(format!(
            "write {vendor:?} under `{}` and {product:?} under `{}`",
            first.name, second.name
        ));
    }
    let has_index = fields.iter().any(|other| other.name == VF_INDEX);
    if let Some((pf, indexes)) = text.split_once('#').filter(|_| has_index)
        && Form::of_value(pf).is_some_and(|form| Form::of_field(field) == Some(form))
    {
        return Some(format!("write {pf:?} here, and {indexes:?} under `{VF_INDEX}`"));
    }
    let names = |fields: Vec<&Field>| {
        let names = Vec::from_iter(fields.iter().map(|field| field.name.as_str()));
        (!names.is_empty()).then(|| format!("`{}`", names.join("` or `")))
    };
    let Some(form) = Form::of_value(text) else {
        let is_choice = |other: &&Field| other.choices.iter().any(|choice| choice == text);
        let others = fields.iter().filter(|other| other.name != field.name).filter(is_choice);
        return Some(format!("it belongs under {}", names(others.collect())?));
    };
    if Form::of_field(field) == Some(form) {
        return None;
    }
    let others = match id_fields(fields).filter(|_| form == Form::HexId) {
        Some(ids) => ids.into(),
        None => fields.iter().filter(|other| Form::of_field(other) == Some(form)).collect(),
    };
    Some(format!("{} belongs under {}", form.noun(), names(others)?))
}

/// Adds advice to the `problem` that `field` refuses `text`, if another of `fields` takes it.
pub fn explain_value(problem: Problem, text: &str, field: &Field, fields: &[Field]) -> Problem {
    advice(text, field, fields).into_iter().fold(problem, Problem::help)
}

/// Returns a warning if `field` accepts `text` only because it takes any text.
pub fn check_value(
    span: Range<usize>,
    text: &str,
    field: &Field,
    fields: &[Field],
) -> Option<Problem> {
    let takes_any_text =
        matches!(field.kind, Kind::String | Kind::Caseless) && field.choices.is_empty();
    // A serial number or a property can be anything. That of a USB root hub is a PCI address.
    let can_be_anything = field.name == "serial" || field.name.ends_with('*');
    let is_plain = match Form::of_value(text) {
        Some(Form::PciAddress | Form::Path | Form::Size | Form::Uuid | Form::MigProfile) => true,
        None if id_pair(text).is_some() => true,
        // These two are the names of drivers, although they look like an ID and a bus.
        _ => Form::of_field(field).is_some() && !["8250", "usb"].contains(&text),
    };
    let help =
        advice(text, field, fields).filter(|_| takes_any_text && is_plain && !can_be_anything)?;
    let message = format!("{UNLIKELY} {:?} under `{}`", abridge(text, 80), field.name);
    Some(Problem::new(Some(span), message).help(help))
}

/// Adds advice to the `problem` that a `match` has the unknown attribute `name`. If that is no typo
/// and no key of an entry, its value `text` may show which attribute was meant.
pub(crate) fn explain_attribute(
    problem: Problem,
    name: &str,
    text: &str,
    description: &Description,
) -> Problem {
    let (problem, attributes) = (explain_key(problem, name, description), &description.attributes);
    let mut known = keys::names(keys::RESOURCE);
    known.extend(attributes.iter().chain(&description.resource_options).map(|f| f.name.as_str()));
    match most_similar(name, &known, 0.7) {
        Some(_) => problem,
        None => explain_value(problem, text, &Field::new("", Kind::String, ""), attributes),
    }
}

/// Adds advice to the `problem` that the key `name` is unknown, if another table takes it.
fn explain_key(problem: Problem, name: &str, description: &Description) -> Problem {
    let declares = |fields: &[Field]| fields.iter().any(|field| field.covers(name));
    let has = |keys: &[keys::Key]| keys.iter().any(|key| key.name == name);
    let mut nested = description.options.iter().filter_map(|field| field.name.rsplit_once('.'));
    let list = nested.find(|(_, key)| *key == name && name != "name").map(|(list, _)| list);
    let help = match name {
        _ if declares(&description.attributes) => {
            format!("write `match = {{ {name} = ... }}` in the entry")
        }
        _ if declares(&description.resource_options) => {
            format!("write `options = {{ {name} = ... }}` in the entry")
        }
        // Whoever writes `name` elsewhere means a device's name, and needs the list of valid keys.
        _ if has(keys::RESOURCE) && name != "name" => {
            format!("write `{name} = ...` directly in a `[[resource]]`")
        }
        _ if declares(&description.options) || has(keys::BACKEND) => {
            "it belongs in the backend's own table".to_owned()
        }
        _ if has(keys::METRICS) => "it belongs in `[metrics]`".to_owned(),
        _ if has(keys::CLUSTER) => "it belongs in `[cluster]`".to_owned(),
        "release_after" => "it belongs in `[dra]`".to_owned(),
        _ => match list {
            Some(list) => format!("it belongs in an item of `{list}`, in the backend's own table"),
            None => return problem,
        },
    };
    problem.help(help)
}

/// Refuses a key that is not in `known`. A key that is valid somewhere else was misplaced and not
/// mistyped, so the error says where it belongs.
pub(crate) fn check_keys(
    table: &Table,
    known: &[&str],
    description: Option<&Description>,
) -> Result<(), Problem> {
    let Some(key) = table.first_unknown_key(known) else { return Ok(()) };
    let problem = Problem::unknown(key.span(), "key", key.get_ref(), known);
    Err(explain_key(problem, key.get_ref(), description.unwrap_or(&Description::default())))
}
