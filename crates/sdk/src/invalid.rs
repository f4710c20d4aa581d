//! This module defines the error for text that does not parse.

use crate::text;

/// The error for text that breaks the rules of its type.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}: {rule}")]
pub struct Invalid {
    text: String,
    what: &'static str,
    rule: String,
}

impl Invalid {
    /// Creates the error that says `text` is not `what` (such as "a version") because it breaks
    /// `rule`.
    pub fn new(text: &str, what: &'static str, rule: impl Into<String>) -> Self {
        Self { text: text::abridge(text, 80), what, rule: rule.into() }
    }

    /// Returns the rule that the text breaks.
    pub fn rule(&self) -> &str {
        &self.rule
    }
}
