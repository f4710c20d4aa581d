//! Backends in shared libraries.

mod abi;
mod loading;
mod prepare;
mod verify;

use devplug_testkit::put;

use crate::*;

const CARDS: &str = "acme.com/card";

/// The backend `acme` in `libacme.so`, then `rest`.
fn acme(rest: &str) -> String {
    format!("[backend.acme]\nlibrary = \"$RIG/libacme.so\"\nscript = \"$RIG/script\"\n{rest}\n")
}

/// The faulty library, with [`acme`] for a config.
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
