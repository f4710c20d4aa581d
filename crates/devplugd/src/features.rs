//! This module lists the backends and front ends that the build has. Only `init` also
//! names backends.

use devplug_config::Features;

pub(crate) const FEATURES: Features = Features {
    backends: &[
        #[cfg(feature = "amd")]
        devplug_config::Builtin::of::<devplug_amd::Amd>("amd"),
        #[cfg(feature = "nvidia")]
        devplug_config::Builtin::of::<devplug_nvidia::Nvidia>("nvidia"),
        #[cfg(feature = "rdma")]
        devplug_config::Builtin::of::<devplug_rdma::Rdma>("rdma"),
        #[cfg(feature = "sriov")]
        devplug_config::Builtin::of::<devplug_sriov::Sriov>("sriov"),
        #[cfg(feature = "udev")]
        devplug_config::Builtin::of::<devplug_udev::Udev>("udev"),
        #[cfg(feature = "vfio")]
        devplug_config::Builtin::of::<devplug_vfio::Vfio>("vfio"),
    ],
    dra: cfg!(feature = "dra"),
    cluster: cfg!(feature = "cluster"),
};
