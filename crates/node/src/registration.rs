//! Both front ends describe their registrations with the kubelet in the same terms.

use std::time::Instant;

/// The state of the registration of one resource, or of one DRA driver.
#[derive(Debug, Clone)]
pub struct RegistrationState {
    /// Whether the kubelet is connected.
    pub is_registered: bool,
    /// The time at which `is_registered` last changed.
    pub since: Instant,
    /// The reason why the kubelet does not call this daemon, if that is known. There can be one
    /// while registered, because the stream stays open when another plugin takes the name.
    pub obstacle: Option<String>,
    /// The cause and the time of the last end of a registration.
    pub last_drop: Option<(String, Instant)>,
    /// The number of registrations that have ended.
    pub drops: u64,
}

impl Default for RegistrationState {
    fn default() -> Self {
        let since = Instant::now();
        Self { is_registered: false, since, obstacle: None, last_drop: None, drops: 0 }
    }
}

impl RegistrationState {
    /// Records that the kubelet has connected.
    pub fn set_registered(&mut self) {
        (self.is_registered, self.since, self.obstacle) = (true, Instant::now(), None);
    }

    /// Records that the registration has ended.
    pub fn set_dropped(&mut self, cause: &str) {
        let (since, drops) = (Instant::now(), self.drops + 1);
        let last_drop = Some((cause.to_owned(), since));
        *self = Self { is_registered: false, since, obstacle: None, last_drop, drops };
    }
}
