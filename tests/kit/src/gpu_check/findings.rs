//! This module collects the lines of the report.

use std::fmt::Display;

use serde_json::Value;

/// The results of [`check_gpus`](crate::check_gpus).
#[derive(Debug, Default)]
pub struct Findings {
    /// One line for each check, which starts with `ok`, `note` or `FAIL`.
    pub lines: Vec<String>,
}

impl Findings {
    /// Returns the lines of the checks that failed.
    pub fn failures(&self) -> impl Iterator<Item = &String> {
        self.lines.iter().filter(|line| line.starts_with("FAIL"))
    }

    pub(super) fn check(&mut self, holds: bool, what: impl Display) {
        self.lines.push(format!("{}  {what}", if holds { "ok  " } else { "FAIL" }));
    }

    pub(super) fn note(&mut self, what: impl Display) {
        self.lines.push(format!("note  {what}"));
    }
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
