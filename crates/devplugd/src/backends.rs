//! The backends that are linked in. No other code names one.

use std::sync::Arc;

use devplug_sdk::wire::{Answerer, answerer};
use devplug_sdk::{Backend, Description, DoctorCheck, Host};

pub struct Builtin {
    pub name: &'static str,
    pub describe: fn() -> Description,
    pub doctor_check: fn() -> Option<DoctorCheck>,
    pub start: fn(Arc<dyn Host>) -> Answerer,
}

impl Builtin {
    #[allow(dead_code, reason = "a build may have no backend's feature")]
    const fn of<B: Backend + 'static>(name: &'static str) -> Self {
        Self {
            name,
            describe: Description::of::<B>,
            doctor_check: B::doctor_check,
            start: answerer::<B>,
        }
    }
}

pub const ALL: &[Builtin] = &[
    #[cfg(feature = "nvidia")]
    Builtin::of::<devplug_nvidia::Nvidia>("nvidia"),
    #[cfg(feature = "sriov")]
    Builtin::of::<devplug_sriov::Sriov>("sriov"),
    #[cfg(feature = "udev")]
    Builtin::of::<devplug_udev::Udev>("udev"),
];

pub fn find(name: &str) -> Option<&'static Builtin> {
    ALL.iter().find(|builtin| builtin.name == name)
}
