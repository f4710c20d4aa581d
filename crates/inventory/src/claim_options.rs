//! This module decides which options a ResourceClaim may set.
//!
//! A claim only ever picks among values that the config lists. So no text of a claim's author
//! reaches a backend, which might take it for a path on the host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{CdiHook, Edits, Field, Options, Shape, Value, text};

use crate::resource_key::ResourceKey;

/// Quotes a claim's text for an error, and abridges it if it is long.
pub fn quote_claim_text(text: &str) -> String {
    format!("{:?}", text::abridge(text, 64))
}

/// The options that a claim asks for, each with the text of its items. This is a stored format.
pub type ClaimOptions = BTreeMap<String, Vec<String>>;

/// The options that prepared claims ask for, each with the resource and the ID of its device.
pub type ClaimedOptions = BTreeSet<(ResourceKey, String, ClaimOptions)>;

/// The options that an entry lets claims set, each with the values that it may have.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AllowedOptions(pub Vec<(Field, Vec<Value>)>);

/// A variant is how a device is granted with a claim's options on top of its entry's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Variant {
    /// All options that the backend was given.
    pub options: Options,
    /// Everything that a container needs to use the device.
    pub edits: Edits,
    /// The hooks of the CDI entries in `edits`.
    pub cdi_hooks: Arc<[CdiHook]>,
}

impl AllowedOptions {
    /// Returns the typed values of `requested`, or the reason why the config does not allow them.
    pub fn check(&self, requested: &ClaimOptions) -> Result<Options, String> {
        let typed = requested.iter().map(|(name, items)| {
            let allowed = self.0.iter().find(|(field, _)| field.name == *name);
            let (field, values) = allowed.ok_or_else(|| self.refuse(name))?;
            Ok((name.clone(), pick(field, values, items)?))
        });
        typed.collect()
    }

    fn refuse(&self, name: &str) -> String {
        let names = Vec::from_iter(self.0.iter().map(|(field, _)| field.name.as_str())).join(", ");
        let allowed = if names.is_empty() { "none".to_owned() } else { format!("only {names}") };
        let name = quote_claim_text(name);
        format!(
            "the option {name} may not be set; `claim_options` in devplugd's config allows {allowed}"
        )
    }
}

fn pick(field: &Field, values: &[Value], items: &[String]) -> Result<Value, String> {
    let name = &field.name;
    let pick_one = |item: &String| {
        field.kind.parse(item).ok().filter(|value| values.contains(value)).ok_or_else(|| {
            let allowed = Vec::from_iter(values.iter().map(Value::to_string)).join(", ");
            let item = quote_claim_text(item);
            format!("the option `{name}` may not be {item}; `claim_options` in devplugd's config allows only {allowed}")
        })
    };
    match (&field.shape, items) {
        (Shape::List, _) => items.iter().map(pick_one).collect::<Result<_, _>>().map(Value::List),
        (_, [item]) => pick_one(item),
        _ => Err(format!("the option `{name}` takes one value")),
    }
}
