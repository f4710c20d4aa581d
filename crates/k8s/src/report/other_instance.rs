//! A node has one condition and one NodeDevices object, but may have several instances of devplugd.
//! The instance that wrote such an object keeps it for as long as it runs.

use std::time::Duration;

use tokio::time::Instant;

use super::context::Identity;
use crate::client::ApiError;

/// Another instance may take this long to restart.
const RESTART_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct OtherInstance {
    last_seen: Option<Instant>,
}

impl OtherInstance {
    /// Fails if the object is left to its `owner`. `key` is the config key that turns it off.
    pub(super) fn check(
        &mut self,
        identity: &Identity,
        owner: Option<&str>,
        key: &str,
    ) -> Result<(), ApiError> {
        let Some(owner) = owner.filter(|owner| *owner != identity.instance) else { return Ok(()) };
        if (identity.is_running)(owner) {
            self.last_seen = Some(Instant::now());
        }
        match self.last_seen.is_some_and(|seen| seen.elapsed() < RESTART_TIME) {
            true => Err(ApiError::new(format!(
                "the instance {owner} writes it; set `{key} = false` in one of the two configs"
            ))),
            false => Ok(()),
        }
    }
}
