//! This module names the PCI base classes.

/// The name of the class of NICs.
pub const NETWORK: &str = "network";

/// The names are indexed by class number. The last name stands for all higher numbers.
pub const NAMES: [&str; 21] = [
    "unclassified",
    "storage",
    NETWORK,
    "display",
    "multimedia",
    "memory",
    "bridge",
    "communication",
    "peripheral",
    "input",
    "docking",
    "processor",
    "serial-bus",
    "wireless",
    "intelligent-io",
    "satellite",
    "encryption",
    "signal-processing",
    "accelerator",
    "instrumentation",
    "other",
];

/// Returns the name for a class and subclass, such as `0x0200`.
pub fn name(class: u32) -> &'static str {
    NAMES[(class as usize >> 8).min(NAMES.len() - 1)]
}
