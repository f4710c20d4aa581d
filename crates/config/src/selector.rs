//! This module reads an entry's `match` and `exclude`.

use std::ops::Range;

use devplug_inventory::{Condition, Pattern, Selector};
use devplug_sdk::Field;

use crate::item::Item;
use crate::problem::Problem;

pub(crate) fn read(item: Item, attributes: &[Field]) -> Result<Selector, Problem> {
    let alternative = |item: Item| {
        let mut conditions = Vec::new();
        add_conditions(item, "", attributes, &mut conditions)?;
        Ok(conditions)
    };
    non_empty_items(item)?.into_iter().map(alternative).collect::<Result<_, _>>().map(Selector)
}

/// Returns the backend's declaration of the attribute `name`.
pub(crate) fn find_attribute<'a>(
    attributes: &'a [Field],
    name: &str,
    span: Range<usize>,
) -> Result<&'a Field, Problem> {
    attributes.iter().find(|field| field.covers(name)).ok_or_else(|| {
        let known: Vec<&str> = attributes.iter().map(|field| field.name.as_str()).collect();
        Problem::unknown(span, "attribute", name, &known)
    })
}

/// Returns the items of a list, and refuses an empty one. An empty list would select nothing, and
/// an empty table everything, and nobody means either.
fn non_empty_items(item: Item) -> Result<Vec<Item>, Problem> {
    Some(item.items())
        .filter(|items| !items.is_empty())
        .ok_or_else(|| item.problem("this list is empty"))
}

fn add_conditions(
    item: Item,
    prefix: &str,
    attributes: &[Field],
    conditions: &mut Vec<Condition>,
) -> Result<(), Problem> {
    let table = item.table()?;
    if table.is_empty() {
        return Err(table.problem("this table is empty"));
    }
    for (key, value) in table.iter() {
        let attribute = format!("{prefix}{}", key.get_ref());
        // TOML reads `property.ID_MODEL = "x"` as a table within a table.
        if value.is_table()
            && prefix.is_empty()
            && !attributes.iter().any(|field| field.covers(&attribute))
        {
            add_conditions(value, &format!("{attribute}."), attributes, conditions)?;
            continue;
        }
        let field = find_attribute(attributes, &attribute, key.span())?;
        let pattern = |item: Item| {
            let pattern = Pattern::parse(field.kind, &item.text(field.kind)?);
            let pattern = pattern.map_err(|error| item.problem(error))?;
            if !field.choices.iter().any(|choice| pattern.matches(&choice.as_str().into())) {
                item.check_choice(field)?;
            }
            Ok(pattern)
        };
        let patterns =
            non_empty_items(value)?.into_iter().map(pattern).collect::<Result<_, _>>()?;
        conditions.push(Condition { attribute, patterns });
    }
    Ok(())
}
