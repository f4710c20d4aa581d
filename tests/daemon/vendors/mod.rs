//! These tests cover vendors' backends, which are shared libraries.

mod abi;
mod changes;
mod labels;
mod loading;
mod prepare;
mod verify;

use devplug_testkit::put;

use crate::*;

const CARDS: &str = "acme.com/card";

/// Returns a config with the backend `acme` in `libacme.so`, followed by `rest`.
fn acme(rest: &str) -> String {
    format!("[backend.acme]\nlibrary = \"$RIG/libacme.so\"\nscript = \"$RIG/script\"\n{rest}\n")
}

/// Returns a rig with the faulty library and the config of [`acme`].
fn faulty(rest: &str) -> Rig {
    let rig = rig();
    rig.faulty("libacme.so", &[]);
    rig.config(&acme(rest));
    rig
}

fn script(rig: &Rig, name: &str, is_on: bool) {
    let path = rig.path("script").join(name);
    if is_on { put(&path, "") } else { std::fs::remove_file(path).unwrap() }
}
