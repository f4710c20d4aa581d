//! An entry's `cdi` and `cdi_annotation`, and what follows from doing without them.

use devplug_inventory::{Cdi, Entry};
use devplug_sdk::{Kind, ListVariable, ResourceName, Value};

use crate::item::{Item, Table};
use crate::problem::Problem;

/// What container runtimes look for.
const STANDARD_PREFIX: &str = "cdi.k8s.io/";

pub(crate) fn read(entry: &Table) -> Result<Cdi, Problem> {
    Ok(Cdi {
        field: entry.get("cdi").map_or(Ok(false), Item::boolean)?,
        annotation: entry.get("cdi_annotation").map_or(Ok(None), prefix)?.map(Into::into),
    })
}

fn prefix(item: Item) -> Result<Option<String>, Problem> {
    if let Ok(is_on) = item.boolean() {
        return Ok(is_on.then(|| STANDARD_PREFIX.to_owned()));
    }
    let text = item.text(Kind::String)?;
    let domain = text.strip_suffix('/').unwrap_or(&text);
    match format!("{domain}/a").parse::<ResourceName>() {
        Ok(_) if domain.contains('.') => Ok(Some(format!("{domain}/"))),
        _ => Err(item
            .problem("this is no prefix of an annotation")
            .help("write `true`, or a domain such as \"nvidia.cdi.k8s.io/\"")),
    }
}

/// Warns if a container can get the variable from two resources, of which one depends on it.
/// `entries` are the backend's, with the place of each.
pub(crate) fn check_variable(
    ListVariable { name, option, alternatives }: &ListVariable,
    entries: &[(&Entry, Item)],
) -> Option<Problem> {
    let is_alternative =
        |value: &Value| alternatives.iter().any(|other| value.as_str() == Some(other));
    let (entry, place) = entries.iter().find(|(entry, _)| {
        let chosen = entry.options.get(option).map(Value::items).unwrap_or_default();
        !entry.cdi.is_on() && !chosen.iter().any(is_alternative)
    })?;
    let rival = match entries.iter().find(|(other, _)| other.name != entry.name) {
        Some((other, _)) => format!("`{}` and `{}`", entry.name, other.name),
        None if entry.name.as_literal().is_none() => format!("two resources of `{}`", entry.name),
        None => return None,
    };
    let message = format!(
        "a container that asks for {rival} may get only one: the kubelet keeps one value of {name}"
    );
    let alternative =
        alternatives.first().map(|first| format!(" or `options.{option} = {first:?}`"));
    let help = format!(
        "if pods do that, set `cdi = true`{} on each entry",
        alternative.unwrap_or_default()
    );
    Some(place.problem(message).help(help))
}
