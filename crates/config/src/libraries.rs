//! Reads a config again once its libraries have described themselves.
//!
//! Only a worker may run a library's code, and it may crash or hang. So a config is first read
//! without, and its other backends start at once.

use crate::backend::{BackendConfig, Descriptions};
use crate::config::Config;
use crate::problem::Diagnostic;
use crate::reader::parse_with;

impl Config {
    /// Reads it by what is `known`. A library that brings errors costs only its own backend, which
    /// gets a refusal. Returns those errors.
    pub fn describe(&mut self, known: &Descriptions) -> Vec<Diagnostic> {
        let keys: Vec<_> = self.backends.iter().filter_map(BackendConfig::library_key).collect();
        if keys.is_empty() {
            return Vec::new();
        }
        let (mut accepted, mut refused) = (Descriptions::new(), Vec::new());
        for (key, description) in keys.iter().filter_map(|key| known.get_key_value(key)) {
            accepted.insert(key.clone(), description.clone());
            if let Err(errors) = parse_with(&self.text, &self.path, self.features, &accepted) {
                accepted.remove(key);
                refused.push((&key.0, description, errors));
            }
        }
        if let Ok(config) = parse_with(&self.text, &self.path, self.features, &accepted) {
            *self = config;
        }
        for backend in &mut self.backends {
            if let Some((_, known, errors)) =
                refused.iter().find(|(name, ..)| **name == backend.name)
            {
                backend.description = known.as_ref().ok().cloned();
                backend.refusal = known.as_ref().err().cloned().or(errors.first().map(summary));
            }
        }
        refused.into_iter().flat_map(|(.., errors)| errors).collect()
    }
}

fn summary(error: &Diagnostic) -> String {
    format!("line {} of the config is refused: {}", error.line.unwrap_or(1), error.message)
}
