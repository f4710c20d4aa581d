//! This module parses the options of one entry of the config.

use devplug_sdk::{EditsRequest, Error, Value};

pub(super) struct EditOptions<'a> {
    pub(super) request: &'a EditsRequest,
    pub(super) env_var: bool,
    pub(super) mounts: bool,
    pub(super) device_files: bool,
    pub(super) by_index: bool,
}

impl<'a> EditOptions<'a> {
    pub(super) fn new(request: &'a EditsRequest) -> Self {
        let methods = request.options.get("hand_over").map(Value::items).unwrap_or_default();
        let has = |method: &str| methods.contains(&method.into());
        Self {
            request,
            env_var: has("variable") || (methods.is_empty() && !request.cdi),
            mounts: has("mounts"),
            device_files: has("nodes"),
            by_index: request.options.get("ids") == Some(&"index".into()),
        }
    }

    pub(super) fn is_on(&self, switch: &str) -> bool {
        self.request.options.get(switch) == Some(&true.into())
    }

    /// Returns whether NVIDIA's toolkit sets the container up. It then loads missing kernel modules
    /// and adds the device files itself. With CDI, the spec tells it to do nothing.
    pub(super) fn uses_toolkit(&self) -> bool {
        (self.env_var || self.mounts) && !self.request.cdi
    }

    /// Passes on an error only if CDI is on. CDI entries are also made with CDI off, but then
    /// nothing depends on them.
    pub(super) fn required_for_cdi<T>(
        &self,
        for_cdi: Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        if self.request.cdi { for_cdi.map(Some) } else { Ok(for_cdi.ok()) }
    }
}
