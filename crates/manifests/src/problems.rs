//! An importer collects the problems of its input here, so that it can go on and find more.

use devplug_config::Problem;

/// The problems of an input, in the order in which they were found.
#[derive(Debug, Clone, Default)]
pub struct Problems {
    /// The problems that stop the import.
    pub errors: Vec<Problem>,
    /// The problems that do not stop it.
    pub warnings: Vec<Problem>,
}

impl Problems {
    /// Adds a warning.
    pub fn warn(&mut self, problem: Problem) {
        self.warnings.push(problem);
    }
}
