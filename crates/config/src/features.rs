//! This module describes what is compiled into the daemon, which limits what a config may ask for.

use std::sync::Arc;

use devplug_sdk::wire::{Answerer, answerer};
use devplug_sdk::{Backend, Description, DoctorCheck, Host};

/// The optional parts that a build of the daemon has.
#[derive(Debug, Clone, Copy)]
pub struct Features {
    /// The backends that need no `library`.
    pub backends: &'static [Builtin],
    /// Whether the build has the DRA front end.
    pub dra: bool,
    /// Whether the build can report to the API server.
    pub cluster: bool,
}

/// A backend that is compiled into the daemon.
#[derive(Debug)]
pub struct Builtin {
    /// The `NAME` in `[backend.NAME]`.
    pub name: &'static str,
    /// This function describes the backend without touching hardware.
    pub describe: fn() -> Description,
    /// This function returns the backend's own check for `doctor`.
    pub doctor_check: fn() -> Option<DoctorCheck>,
    /// A worker calls this function to run the backend.
    pub start: fn(Arc<dyn Host>) -> Answerer,
}

impl Features {
    /// Returns the built-in backend of this name.
    pub fn backend(self, name: &str) -> Option<&'static Builtin> {
        self.backends.iter().find(|builtin| builtin.name == name)
    }

    pub(crate) fn backend_names(self) -> impl Iterator<Item = &'static str> {
        self.backends.iter().map(|builtin| builtin.name)
    }
}

impl Builtin {
    /// Makes `B` available under `name`.
    pub const fn of<B: Backend + 'static>(name: &'static str) -> Self {
        Self {
            name,
            describe: Description::of::<B>,
            doctor_check: B::doctor_check,
            start: answerer::<B>,
        }
    }
}
