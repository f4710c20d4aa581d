//! `[backend.NAME]`.

use std::collections::BTreeMap;
use std::time::Duration;

use devplug_inventory::Entry;
use devplug_sdk::{AbsolutePath, Description, Options, text};

use crate::features::{Builtin, Features};
use crate::item::{Item, Key};
use crate::keys;
use crate::problem::Problem;

/// A backend that is turned on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BackendConfig {
    pub name: String,
    /// Unless it is built in.
    pub library: Option<AbsolutePath>,
    /// A library's is unknown until a worker has loaded it. Till then only the core's keys are read.
    pub description: Option<Description>,
    /// Why the config cannot be read by that description. The backend must not run.
    pub refusal: Option<String>,
    pub options: Options,
    /// The backend runs only while all of these exist.
    pub wait_for: Vec<AbsolutePath>,
    /// The longest time between scans.
    pub scan_interval: Duration,
    /// The same after a scan that found all as it was, and healthy.
    pub rest_interval: Duration,
    /// The deadline of a call.
    pub timeout: Duration,
    /// How long the last snapshot stays healthy while the backend is down.
    pub grace: Duration,
    /// How long a finding must last, or stay away, to change a device's health.
    pub damping: Duration,
    /// How long a device stays unhealthy once its fault is cleared, at least.
    pub hold_down: Duration,
    /// How long a device that left stays listed, at least.
    pub forget_after: Duration,
    pub entries: Vec<Entry>,
    /// It has left the config, and runs only while its devices drain.
    pub retired: bool,
}

/// By backend and library: the description, or why there is none.
pub type Descriptions = BTreeMap<(String, AbsolutePath), Result<Description, String>>;

impl BackendConfig {
    /// Its key in [`Descriptions`], unless it is built in.
    pub fn library_key(&self) -> Option<(String, AbsolutePath)> {
        Some((self.name.clone(), self.library.clone()?))
    }
}

pub(crate) fn read(
    name: &Key,
    item: Item,
    features: Features,
    known: &Descriptions,
) -> Result<BackendConfig, Problem> {
    let table = item.table()?;
    // A library goes before a built-in backend, which a later release may add under the same name.
    let (library, description) = match table.get("library") {
        Some(item) => {
            check_name(name)?;
            let key = (name.get_ref().to_string(), item.parse::<AbsolutePath>()?);
            let description = known.get(&key).cloned().transpose().map_err(|e| item.problem(e))?;
            (Some(key.1), description)
        }
        None => (None, Some((builtin(name, features)?.describe)())),
    };
    let options = description
        .as_ref()
        .map(|known| table.options(&known.options, &keys::names(keys::BACKEND)));
    let wait_for = table.get("wait_for").map(Item::items).unwrap_or_default();
    let duration = |name: &str| table.duration(keys::BACKEND, name);
    Ok(BackendConfig {
        name: name.get_ref().to_string(),
        library,
        description,
        refusal: None,
        options: options.transpose()?.unwrap_or_default(),
        wait_for: wait_for.into_iter().map(Item::parse).collect::<Result<_, _>>()?,
        scan_interval: duration("scan_interval")?,
        rest_interval: duration("scan_interval")? * table.get("scan_interval").map_or(3, |_| 1),
        timeout: duration("timeout")?,
        grace: duration("grace")?,
        damping: duration("damping")?,
        hold_down: duration("hold_down")?,
        forget_after: duration("forget_after")?,
        entries: Vec::new(),
        retired: false,
    })
}

fn builtin(name: &Key, features: Features) -> Result<&'static Builtin, Problem> {
    features.backend(name.get_ref()).ok_or_else(|| {
        let known: Vec<&str> = features.backend_names().collect();
        Problem::unknown(name.span(), "backend", name.get_ref(), &known)
            .more_help("a vendor's backend needs `library`")
    })
}

/// It becomes a part of files' names, in which a dot is the core's own.
fn check_name(name: &Key) -> Result<(), Problem> {
    if text::fit(name.get_ref(), "-_", 32) == *name.get_ref() {
        return Ok(());
    }
    let problem = Problem::new(Some(name.span()), "a backend cannot have this name");
    Err(problem.help("use up to 32 letters and digits, with `-` or `_` between them"))
}
