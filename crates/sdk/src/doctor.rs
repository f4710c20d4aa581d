//! This module defines the check that a backend adds to `devplugd doctor`.

/// A backend's own check in `devplugd doctor`, with the fixes for the backend's errors.
///
/// `doctor` opens the backend and scans once. It reports the outcome under the name of this check
/// and, after an error, prints the fix for that error.
///
/// ```
/// use devplug_sdk::{DoctorCheck, Error};
///
/// const NO_MODULE: &str = "the acme module is not loaded";
///
/// let check = DoctorCheck::new("acme")
///     .with_fix(NO_MODULE, "run `modprobe acme`")
///     .with_default_fix("see what `dmesg` says of acme");
/// let error = Error::Waiting(NO_MODULE.to_owned());
/// assert_eq!(check.fix_for(&error.to_string()), Some("run `modprobe acme`"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DoctorCheck {
    pub(crate) name: String,
    /// Each pair has a part of an error's text, and then the fix.
    pub(crate) fixes: Vec<(String, String)>,
    pub(crate) default_fix: Option<String>,
}

impl DoctorCheck {
    /// Creates a check with no fixes. The name may contain letters, digits, `_`, `-` and `.`, and
    /// should differ from the names of `doctor`'s own checks.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), fixes: Vec::new(), default_fix: None }
    }

    /// Adds the fix for every error whose text contains `error`. The first fix that matches is
    /// used. Build the error from the same constant, so that the two cannot drift apart.
    #[must_use]
    pub fn with_fix(mut self, error: &str, fix: &str) -> Self {
        self.fixes.push((error.to_owned(), fix.to_owned()));
        self
    }

    /// Sets the fix for every other failure, including a crash or a timeout. It does not apply to
    /// [`Error::Waiting`](crate::Error::Waiting).
    #[must_use]
    pub fn with_default_fix(self, fix: &str) -> Self {
        Self { default_fix: Some(fix.to_owned()), ..self }
    }

    /// Returns the name of the check.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the fix that was added for the error with this text.
    pub fn fix_for(&self, error: &str) -> Option<&str> {
        let found = self.fixes.iter().find(|(part, _)| error.contains(part));
        found.map(|(_, fix)| fix.as_str())
    }

    /// Returns the fix for failures that have none of their own.
    pub fn default_fix(&self) -> Option<&str> {
        self.default_fix.as_deref()
    }
}
