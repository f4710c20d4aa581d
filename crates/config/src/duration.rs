//! Keys that take a duration.

use std::time::Duration;

use devplug_sdk::Kind;

use crate::item::Table;
use crate::keys::{Form, Key};
use crate::problem::Problem;

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

impl Table<'_> {
    /// Its least value and its default are those in `keys`.
    pub(crate) fn duration(&self, keys: &[Key], name: &str) -> Result<Duration, Problem> {
        let (least, default) = match keys.iter().find(|key| key.name == name) {
            Some(Key { form: Form::Duration(least), default: Some(default), .. }) => {
                (*least, *default)
            }
            _ => return Err(self.problem(format!("`{name}` is no duration"))),
        };
        let known =
            |text: &str| humantime::parse_duration(text.trim_matches('"')).unwrap_or_default();
        let Some(item) = self.get(name) else { return Ok(known(default)) };
        let duration = humantime::parse_duration(&item.text(Kind::String)?).map_err(|_| {
            item.problem("this is not a duration")
                .help("write it like \"500ms\", \"10s\" or \"2m\"")
        })?;
        if !(known(least)..=LONGEST).contains(&duration) {
            return Err(item.problem(format!("`{name}` must be from {least} to 24h")));
        }
        Ok(duration)
    }
}
