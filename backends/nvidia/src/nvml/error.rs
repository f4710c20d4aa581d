//! This module sorts NVML's errors into those that mean a faulty card and those that do not.

use nvml_wrapper::error::NvmlError;

/// The reason why a card could not be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ProbeError {
    Lost,
    NeedsReset,
    /// The driver was unloaded or replaced while NVML was open, which is no fault of the card.
    DriverGone,
    /// The GPU is part of a Tegra chip, which NVML does not manage.
    Integrated,
    Other(String),
}

impl ProbeError {
    pub(crate) fn reason(&self) -> &str {
        match self {
            Self::Lost => "it fell off the bus, and needs a reset",
            Self::NeedsReset => "the driver asks for a reset",
            Self::DriverGone => "the driver is gone",
            Self::Integrated => "it is part of a Tegra chip",
            Self::Other(reason) => reason,
        }
    }
}

impl From<NvmlError> for ProbeError {
    fn from(error: NvmlError) -> Self {
        use NvmlError::{
            DriverNotLoaded, GpuLost, LibRmVersionMismatch, ResetRequired, Uninitialized,
        };
        match error {
            GpuLost => Self::Lost,
            ResetRequired => Self::NeedsReset,
            DriverNotLoaded | LibRmVersionMismatch | Uninitialized => Self::DriverGone,
            other => Self::Other(format!("NVML cannot read it: {other}")),
        }
    }
}

/// Returns `None` for an unsupported call. Old drivers and small cards lack some calls, and that is
/// no fault.
pub(super) fn supported<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    use NvmlError::{FailedToLoadSymbol, FunctionNotFound, NotSupported};
    match result {
        Err(NotSupported | FunctionNotFound | FailedToLoadSymbol(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Works like [`supported`], and also returns `None` for a call that an unprivileged pod may not
/// make.
pub(super) fn permitted<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match result {
        Err(NvmlError::NoPermission) => Ok(None),
        other => supported(other),
    }
}

/// Returns `None` if a call that is not essential fails. Only an error that concerns the whole card
/// is passed on.
pub(super) fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, ProbeError> {
    match result.map_err(ProbeError::from) {
        Err(ProbeError::Other(_)) => Ok(None),
        other => other.map(Some),
    }
}
