//! The names of PCI base classes.

pub(crate) const NETWORK: &str = "network";

/// By number. The last stands for all later ones.
pub(crate) const NAMES: [&str; 21] = [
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

/// The name for a class and subclass, such as `0x0200`.
pub(crate) fn name(class: u32) -> &'static str {
    NAMES[(class as usize >> 8).min(NAMES.len() - 1)]
}
