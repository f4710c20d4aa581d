//! A pool's `deviceType` decides which devices it can take, and which selectors apply.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DeviceType {
    Network,
    Accelerator,
    Auxiliary,
}

impl DeviceType {
    /// Returns the value of the SR-IOV backend's attribute `class` for this type.
    pub(super) fn class(self) -> &'static str {
        if self == Self::Accelerator { "accelerator" } else { "network" }
    }
}
