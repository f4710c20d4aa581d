//! The targets in `fuzz/` call this function.

use crate::{cordons, pipeline, saved_configs};

/// Reads the bytes as each kind of saved state.
pub fn read_state(bytes: &[u8]) {
    devplug_node::fuzzing::read_state::<cordons::Saved>(bytes);
    devplug_node::fuzzing::read_state::<saved_configs::SavedConfigs>(bytes);
    pipeline::read_backend_state(bytes);
    #[cfg(feature = "dra")]
    for (key, _) in devplug_dra::read_record(bytes) {
        assert!(!key.contains('/'), "a claim's key is part of a file's name");
    }
}
