//! This module declares the backend's options, attributes and checks.

use devplug_sdk::{Check, DefaultResource, Description, Field, Kind, ListVariable, Trigger};

use crate::edits::hooks::Hook;
use crate::edits::names::VISIBLE_DEVICES;

pub(crate) fn description() -> Description {
    let default = |name: &str, kind: &str| DefaultResource {
        name: name.to_owned(),
        matches: vec![("kind".to_owned(), kind.into())],
    };
    Description {
        options: vec![
            Field::new(
                "driver_root",
                Kind::Path,
                "Where the daemon sees the root that the driver is installed in. With `/`, \
                 the loader's path is searched too. Default: the root under `--host-root` that \
                 has a driver, which is the host's own or the GPU operator's.",
            ),
            Field::new(
                "host_driver_root",
                Kind::Path,
                "Where the host has the driver's root. CDI specs name files there. Default: \
                 `driver_root` if that is set, else the root that was found.",
            ),
            Field::new(
                "host_dev_root",
                Kind::Path,
                "The host's directory whose `dev` contains the device files. Default: \
                 `host_driver_root` if its `dev` has `nvidiactl`, else `/`.",
            ),
            Field::list(
                "ignore_xids",
                Kind::Integer,
                "The XIDs that leave a GPU healthy. A list replaces the default. Default: \
                 those that NVIDIA's catalog says to ignore or blames on the program, 45 and 68.",
            ),
            Field::new(
                "platform",
                Kind::String,
                "How GPUs are found. `nvml` never takes the node for a Tegra board, and `tegra` \
                 always does. Default: `auto`.",
            )
            .one_of(["auto", "nvml", "tegra"]),
            Field::new(
                "cdi_hook",
                Kind::Path,
                "The host's `nvidia-cdi-hook` or `nvidia-ctk`. Default: the one in the usual \
                 places under `--host-root`, if there is one.",
            ),
            Field::list(
                "disable_cdi_hooks",
                Kind::String,
                "The CDI hooks to leave out of the spec. Without `create-symlinks` or \
                 `update-ldcache`, it has none at all.",
            )
            .one_of(Hook::names().chain(["all"])),
            Field::new(
                "mps_root",
                Kind::Path,
                "The host's directory for MPS, which the daemon and `devplugd mps` must see at \
                 the same path. Default: `/run/nvidia/mps`.",
            ),
        ],
        resource_options: vec![
            Field::list(
                "hand_over",
                Kind::String,
                "How devices are granted to a container besides CDI: by an environment \
                 variable, by mounts or as device files (`nodes`). Default: \
                 `variable`, or none with CDI.",
            )
            .one_of(["variable", "mounts", "nodes"]),
            Field::new(
                "ids",
                Kind::String,
                "With `index`, the reply names a GPU `0` and a MIG device `0:1`. The kubelet's \
                 IDs stay UUIDs. Default: `uuid`.",
            )
            .one_of(["uuid", "index"]),
            Field::new(
                "gds",
                Kind::Boolean,
                "Sets `NVIDIA_GDS=enabled`. With CDI it also adds any `/dev/nvidia-fs*`, with \
                 `/run/udev` and `/etc/cufile.json`.",
            ),
            Field::new(
                "mofed",
                Kind::Boolean,
                "Sets `NVIDIA_MOFED=enabled`. With CDI it also adds any \
                 `/dev/infiniband/uverbs*` and `rdma_cm`.",
            ),
            Field::new(
                "gdrcopy",
                Kind::Boolean,
                "Sets `NVIDIA_GDRCOPY=enabled`. With CDI it also adds `/dev/gdrdrv`, if that \
                 exists.",
            ),
            Field::new(
                "mps",
                Kind::Boolean,
                "Shares each GPU among its `replicas` with MPS, which limits each to its part of \
                 the memory and the threads. The GPU is put in exclusive compute mode.",
            ),
            Field::list(
                "imex_channels",
                Kind::Integer,
                "The IMEX channels that every container gets, such as `[0]`. One that does not \
                 exist is left out with a warning.",
            ),
            Field::new(
                "imex_required",
                Kind::Boolean,
                "Makes the devices unhealthy while one of `imex_channels` does not exist.",
            ),
        ],
        attributes: vec![
            Field::new("kind", Kind::String, "A whole GPU or a MIG device.").one_of(["gpu", "mig"]),
            Field::new(
                "index",
                Kind::Integer,
                "The GPU's number in `nvidia-smi`. It changes when GPUs come or go.",
            ),
            Field::new(
                "uuid",
                Kind::Caseless,
                "`GPU-…` or `MIG-…`, in either case, or `tegra`, or `all` on WSL. It is the device's ID.",
            ),
            Field::new("card_uuid", Kind::Caseless, "The GPU's UUID."),
            Field::new("model", Kind::String, "The GPU's model, such as `NVIDIA A100-SXM4-40GB`."),
            Field::new(
                "memory",
                Kind::Size,
                "The total memory that NVML reports. Compare it with `>=` or `<=`: an 80 GB H100 \
                 has `81559Mi`, which is less than `80Gi`.",
            ),
            Field::new(
                "compute_capability",
                Kind::Version,
                "The CUDA compute capability, such as `8.0`.",
            ),
            Field::new("pci_address", Kind::PciAddress, "The GPU's address."),
            Field::new(
                "numa_node",
                Kind::Integer,
                "The GPU's NUMA node, if the firmware names one.",
            ),
            Field::new(
                "profile",
                Kind::String,
                "A MIG device's profile: `1g.5gb`, `1g.5gb+me`, or `1c.3g.20gb` for a part of a \
                 GPU instance.",
            ),
            Field::new(
                "mig_index",
                Kind::Integer,
                "A MIG device's number on its GPU, as in `nvidia-smi -L`.",
            ),
        ],
        checks: vec![
            Check::new("xid", "No XID occurred that is not ignored."),
            Check::new("ecc", "Its memory had no uncorrectable error."),
            Check::new("remap", "No memory row failed to be remapped."),
            Check::new("reset", "The driver asks for no reset or other recovery."),
            Check::new("fabric", "Its NVLink fabric is ready."),
        ],
        default_resources: vec![
            default("nvidia.com/gpu", "gpu"),
            default("nvidia.com/mig-{profile}", "mig"),
        ],
        place_near: true,
        list_variable: Some(ListVariable {
            name: VISIBLE_DEVICES.to_owned(),
            option: "hand_over".to_owned(),
            alternatives: vec!["mounts".to_owned(), "nodes".to_owned()],
        }),
        triggers: vec![Trigger::Subsystem("pci".to_owned())],
        ..Default::default()
    }
}
