//! This module reads the keys that take a duration.

use std::time::Duration;

use devplug_sdk::Kind;

use crate::item::Table;
use crate::keys::{Key, ValueType};
use crate::problem::Problem;

const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);

impl Table<'_> {
    /// Reads the duration under the key `name`. The minimum and the default come from `keys`.
    pub(crate) fn duration(&self, keys: &[Key], name: &str) -> Result<Duration, Problem> {
        let (min, default) = match keys.iter().find(|key| key.name == name) {
            Some(Key { value_type: ValueType::Duration { min }, default, .. }) => {
                (*min, default.unwrap_or(min))
            }
            _ => return Err(self.problem(format!("`{name}` is not a duration"))),
        };
        let parse_constant =
            |text: &str| humantime::parse_duration(text.trim_matches('"')).unwrap_or_default();
        let Some(item) = self.get(name) else { return Ok(parse_constant(default)) };
        let duration = humantime::parse_duration(&item.text(Kind::String)?).map_err(|_| {
            item.problem("this is not a duration")
                .help("write it like \"500ms\", \"10s\" or \"2m\"")
        })?;
        if !(parse_constant(min)..=MAX_DURATION).contains(&duration) {
            return Err(item.problem(format!("`{name}` must be from {min} to 24h")));
        }
        Ok(duration)
    }
}
