//! `devplugd import`.

use std::path::Path;

use super::{output, report};
use crate::Exit;
use crate::cli::{Common, Import};
use crate::import;

pub fn import(common: &Common, what: &Import) -> Exit {
    let Import::Sriov { file, key, settings } = what;
    let file = if file.as_os_str() == "-" { Path::new("/dev/stdin") } else { file };
    match report(import::sriov::load(file, key.as_deref(), settings), common) {
        Some(config) => output::print(config.text.trim_end(), Exit::Fine),
        None => Exit::BadUsage,
    }
}
