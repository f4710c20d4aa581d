//! This module lists the backends and front ends that the build has. Only `init` also
//! names backends.

use devplug_config::Features;

pub(crate) const FEATURES: Features = Features {
    backends: &[
        #[cfg(feature = "nvidia")]
        devplug_config::Builtin::of::<devplug_nvidia::Nvidia>("nvidia"),
        #[cfg(feature = "sriov")]
        devplug_config::Builtin::of::<devplug_sriov::Sriov>("sriov"),
        #[cfg(feature = "udev")]
        devplug_config::Builtin::of::<devplug_udev::Udev>("udev"),
    ],
    dra: cfg!(feature = "dra"),
    cluster: cfg!(feature = "cluster"),
};
