//! This module reads one item of a group's `usb`. An ID in quotes is hexadecimal. One without
//! quotes is a YAML number first, which the plugin may then read as another ID than was meant.

use devplug_config::{Problem, misplaced};
use devplug_manifests::json::{Json, Object, misread_warning};
use devplug_manifests::problems::Problems;
use devplug_manifests::tree::Value;
use devplug_sdk::{Field, Kind};
use toml::Table;

/// Where the plugin gets a device from. It takes a number in a flag for hexadecimal digits, and one
/// in its file for the ID's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Flag,
    File,
}

pub(super) fn read(
    item: Json,
    object: &Object,
    origin: Origin,
    problems: &mut Problems,
) -> Result<Table, Problem> {
    let fields = ["vendor", "product"].map(|key| Field::new(key, Kind::HexId, ""));
    let values = fields.iter().filter_map(|field| object.get(&field.name));
    // Whoever wrote one ID in hexadecimal digits did not write the other as a decimal number.
    let may_be_decimal = values.clone().all(is_decimal);
    let mut table = Table::new();
    for field in &fields {
        let key = &field.name;
        let value =
            object.get(key).ok_or_else(|| item.problem(format!("`{key}` is missing here")))?;
        let text = value.0.scalar().ok_or_else(|| value.problem("expected a hex ID here"))?.trim();
        let is_value =
            origin == Origin::File && is_decimal(value) && (may_be_decimal || text.len() > 4);
        let id = match is_value {
            true => text.parse().ok(),
            false => u16::from_str_radix(text.to_lowercase().trim_start_matches("0x"), 16).ok(),
        };
        let id = id.map(|id| format!("{id:04x}")).ok_or_else(|| {
            let problem = value.problem("this is no USB ID").help("write it like \"1a86\"");
            misplaced::explain_value(problem, text, field, &fields)
        })?;
        let (is_number, has_prefix) =
            (matches!(value.0.value, Value::Number(_)), text.contains(['x', 'X']));
        let plugin_agrees = match origin {
            _ if !is_number => !has_prefix,
            Origin::Flag => is_decimal(value),
            Origin::File => is_value || has_prefix,
        };
        if is_value && text.len() <= 4 {
            let problem = value
                .problem(format!("the plugin reads this as a decimal number, so it means {id:?}"));
            problems.warn(problem.help(format!("if `lsusb` shows {text}, put it in quotes")));
        } else if !plugin_agrees && id.as_str() > "0007" {
            problems.warn(value.problem(misread_warning(format!("{id:?}"))));
        }
        table.insert(key.clone(), id.into());
    }
    if let Some(serial) = object.get_non_zero("serial") {
        serial.placeholder().map_or(Ok(()), Err)?;
        table.insert("serial".into(), serial.text(problems)?.into());
    }
    Ok(table)
}

/// Returns whether YAML reads the value as a decimal number. A leading zero would make it octal.
fn is_decimal(value: Json) -> bool {
    matches!(&value.0.value, Value::Number(digits)
        if !digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit()))
}
