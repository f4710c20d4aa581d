//! This module reads an entry's `match` and `exclude`.

use std::ops::Range;

use devplug_inventory::{Condition, Pattern, Selector};
use devplug_sdk::{Description, Field};

use crate::item::Item;
use crate::misplaced;
use crate::problem::Problem;

pub(crate) fn read(
    item: Item,
    description: &Description,
    warnings: &mut Vec<Problem>,
) -> Result<Selector, Problem> {
    let alternative = |item: Item| {
        let mut conditions = Vec::new();
        add_conditions(item, "", description, &mut conditions, warnings)?;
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
    description: &Description,
    conditions: &mut Vec<Condition>,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    let attributes = &description.attributes;
    let table = item.table()?;
    if table.is_empty() {
        return Err(table.problem("this table is empty"));
    }
    for (key, value) in table.iter() {
        let attribute = format!("{prefix}{}", key.get_ref());
        let outermost = attribute.split('.').next().unwrap_or_default();
        let text = value.items().first().and_then(|item| item.string().ok()).unwrap_or_default();
        let unknown = |problem| misplaced::explain_attribute(problem, outermost, text, description);
        // TOML reads `property.ID_MODEL = "x"` as a table within a table.
        if value.is_table()
            && prefix.is_empty()
            && !attributes.iter().any(|field| field.covers(&attribute))
        {
            add_conditions(value, &format!("{attribute}."), description, conditions, warnings)?;
            continue;
        }
        let field = find_attribute(attributes, &attribute, key.span()).map_err(unknown)?;
        let pattern = |item: Item| {
            let text = item.text(field.kind)?;
            let pattern = read_pattern(item, &text, field)
                .map_err(|problem| misplaced::explain_value(problem, &text, field, attributes))?;
            warnings.extend(misplaced::check_value(item.span(), &text, field, attributes));
            Ok(pattern)
        };
        let patterns =
            non_empty_items(value)?.into_iter().map(pattern).collect::<Result<_, Problem>>()?;
        conditions.push(Condition { attribute, patterns });
    }
    Ok(())
}

fn read_pattern(item: Item, text: &str, field: &Field) -> Result<Pattern, Problem> {
    let pattern = Pattern::parse(field.kind, text).map_err(|error| item.problem(error))?;
    if !field.choices.iter().any(|choice| pattern.matches(&choice.as_str().into())) {
        item.check_choice(field)?;
    }
    Ok(pattern)
}
