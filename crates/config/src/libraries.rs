//! This module parses a config again once its libraries have described themselves.
//!
//! Only a worker may run a library's code, because that code may crash or hang. So a config is
//! first parsed without the libraries' descriptions, and its other backends start at once.

use crate::backend::{BackendConfig, Descriptions};
use crate::config::Config;
use crate::problem::Diagnostic;

impl Config {
    /// Parses the config again with the libraries' `descriptions`, and returns the errors that this
    /// reveals. Such an error affects only the library's own backend, whose
    /// [`refusal`](BackendConfig::refusal) is set.
    pub fn apply_descriptions(&mut self, descriptions: &Descriptions) -> Vec<Diagnostic> {
        let keys: Vec<_> = self.backends.iter().filter_map(BackendConfig::library_key).collect();
        if keys.is_empty() {
            return Vec::new();
        }
        let (mut accepted, mut refused) = (Descriptions::new(), Vec::new());
        for (key, description) in keys.iter().filter_map(|key| descriptions.get_key_value(key)) {
            accepted.insert(key.clone(), description.clone());
            if let Err(errors) = self.parse_again(&self.selection, &accepted) {
                accepted.remove(key);
                refused.push((&key.0, description, errors));
            }
        }
        if let Ok(config) = self.parse_again(&self.selection, &accepted) {
            *self = config;
        }
        for backend in &mut self.backends {
            if let Some((_, description, errors)) =
                refused.iter().find(|(name, ..)| **name == backend.name)
            {
                backend.description = description.as_ref().ok().cloned();
                backend.refusal =
                    description.as_ref().err().cloned().or(errors.first().map(summary));
            }
        }
        refused.into_iter().flat_map(|(.., errors)| errors).collect()
    }
}

fn summary(error: &Diagnostic) -> String {
    format!("line {} of the config is refused: {}", error.line.unwrap_or(1), error.message)
}
