//! These tests cover one config for many nodes, and what `[cluster]` does with no API server. The
//! cluster suite covers the reports themselves.

mod directory;
mod labels;
mod problems;
mod selectors;

use devplug_testkit::{Signal, eventually_eq, put};
use serde_json::json;

use crate::*;

const SHARED: &str = "example.com/shared";
const FIRST: &str = "0000:3b:02.0";
const SECOND: &str = "0000:3b:02.1";

/// Returns the standard error of a `check` that must refuse its config.
#[track_caller]
fn refusal(rig: &Rig, args: &[&str]) -> String {
    let outcome = rig.run(&[&["check"], args].concat());
    assert_eq!(outcome.status, 2, "{outcome:?}");
    outcome.stderr
}

/// Returns the daemon's status, or null while it does not answer.
fn status(rig: &Rig) -> Value {
    serde_json::from_str(&rig.run(&["status", "--json"]).stdout).unwrap_or_default()
}
