//! An importer collects the problems of its input here, so that it can go on and find more.

use devplug_config::Problem;

#[derive(Debug, Clone, Default)]
pub(crate) struct Problems {
    pub(crate) errors: Vec<Problem>,
    pub(crate) warnings: Vec<Problem>,
}

impl Problems {
    pub(crate) fn warn(&mut self, problem: Problem) {
        self.warnings.push(problem);
    }
}
