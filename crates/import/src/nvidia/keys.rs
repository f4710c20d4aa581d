//! These tables say which keys NVIDIA's plugin reads, and where they are in its config file.

use devplug_config::Problem;
use devplug_manifests::json::{Json, Object};
use devplug_manifests::problems::Problems;

/// These variables belong to the sidecar, which chooses a config by the node's label.
pub(super) const SIDECAR_VARIABLES: [&str; 3] = [NODE_LABEL, DEFAULT_CONFIG, FALLBACK_STRATEGIES];
pub(super) const NODE_LABEL: &str = "NODE_LABEL";
pub(super) const DEFAULT_CONFIG: &str = "DEFAULT_CONFIG";
pub(super) const FALLBACK_STRATEGIES: &str = "FALLBACK_STRATEGIES";

/// The type of a flag's value.
#[derive(Debug, Clone, Copy)]
pub(super) enum FlagType {
    Boolean,
    Path,
    Text,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    Xids,
    Numbers,
}

/// The first of these hooks is one that devplugd never calls.
#[rustfmt::skip]
pub(super) const HOOKS: [&str; 7] = [
    "chmod", "all", "create-symlinks", "update-ldcache", "enable-cuda-compat",
    "disable-device-node-modification", "update-application-profile",
];

/// Each row has a flag's section, its key in that section, its environment variables and its type.
/// A flag with no section can be set only through the environment.
#[rustfmt::skip]
pub(super) const FLAGS: [(Option<Section>, &str, &[&str], FlagType); 20] = {
    const TOP: Option<Section> = Some(Section::Flags);
    const PLUGIN: Option<Section> = Some(Section::Plugin);
    [
        (TOP, "migStrategy", &["MIG_STRATEGY"], FlagType::OneOf(&["none", "single", "mixed"])),
        (TOP, "nvidiaDriverRoot", &["NVIDIA_DRIVER_ROOT"], FlagType::Path),
        (TOP, "nvidiaDevRoot", &["NVIDIA_DEV_ROOT"], FlagType::Path),
        (TOP, "gdsEnabled", &["GDS_ENABLED"], FlagType::Boolean),
        (TOP, "mofedEnabled", &["MOFED_ENABLED"], FlagType::Boolean),
        (TOP, "gdrcopyEnabled", &["GDRCOPY_ENABLED"], FlagType::Boolean),
        (TOP, "deviceDiscoveryStrategy", &["DEVICE_DISCOVERY_STRATEGY"], FlagType::OneOf(&["auto", "nvml", "tegra"])),
        (TOP, "mpsRoot", &["MPS_ROOT"], FlagType::Path),
        (PLUGIN, "nvidiaCTKPath", &["NVIDIA_CDI_HOOK_PATH", "NVIDIA_CTK_PATH"], FlagType::Path),
        (PLUGIN, "passDeviceSpecs", &["PASS_DEVICE_SPECS"], FlagType::Boolean),
        (PLUGIN, "deviceListStrategy", &["DEVICE_LIST_STRATEGY"], FlagType::AnyOf(&["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"])),
        (PLUGIN, "deviceIDStrategy", &["DEVICE_ID_STRATEGY"], FlagType::OneOf(&["uuid", "index"])),
        (PLUGIN, "cdiAnnotationPrefix", &["CDI_ANNOTATION_PREFIX"], FlagType::Text),
        (PLUGIN, "containerDriverRoot", &["DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT"], FlagType::Path),
        (PLUGIN, "sharedDevicesAllocationPolicy", &["SHARED_DEVICES_ALLOCATION_POLICY"], FlagType::OneOf(&["distributed", "packed"])),
        (Some(Section::Imex), "channelIDs", &["IMEX_CHANNEL_IDS"], FlagType::Numbers),
        (Some(Section::Imex), "required", &["IMEX_REQUIRED"], FlagType::Boolean),
        (None, "disabledHooks", &["CDI_DISABLE_HOOKS"], FlagType::AnyOf(&HOOKS)),
        (None, "disabledXids", &["DP_DISABLE_HEALTHCHECKS"], FlagType::Xids),
        (None, "enabledXids", &["DP_ENABLE_HEALTHCHECKS"], FlagType::Xids),
    ]
};

/// An object in the plugin's config file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Root,
    Flags,
    Plugin,
    Sharing,
    Strategy,
    SharedResource,
    Imex,
}

/// Each row has a section, the words with which a message locates it, and those of its keys that
/// are not in [`FLAGS`].
#[rustfmt::skip]
const SECTIONS: [(Section, &str, &[&str]); 7] = [
    (Section::Root, "at the top", &["version", "flags", "resources", "sharing", "imex"]),
    (Section::Flags, "in `flags`", &["plugin", "gfd", "failOnInitError", "useNodeFeatureAPI"]),
    (Section::Plugin, "in `flags.plugin`", &[]),
    (Section::Sharing, "in `sharing`", &["timeSlicing", "mps"]),
    (Section::Strategy, "in `sharing.timeSlicing` or `sharing.mps`", &["renameByDefault", "failRequestsGreaterThanOne", "resources"]),
    (Section::SharedResource, "in an item of `sharing.timeSlicing.resources` or `sharing.mps.resources`", &["name", "replicas", "rename", "devices"]),
    (Section::Imex, "in `imex`", &[]),
];

impl Section {
    pub(super) fn keys(self) -> Vec<&'static str> {
        let other_keys =
            SECTIONS.iter().filter(|(section, ..)| *section == self).flat_map(|(.., keys)| *keys);
        let flags =
            FLAGS.iter().filter(|(section, ..)| *section == Some(self)).map(|(_, key, ..)| *key);
        other_keys.copied().chain(flags).collect()
    }

    /// Reads `value` as this section. The plugin silently drops a key that is misspelt or
    /// misplaced, so the importer drops it too, with a warning.
    pub(super) fn read<'a>(
        self,
        value: Json<'a>,
        problems: &mut Problems,
    ) -> Result<Object<'a>, Problem> {
        let object = value.object(&self.keys(), problems)?;
        for member in &object.unknown_members {
            let problem = member
                .unknown("key", &self.keys())
                .with_detail("the plugin ignores it, so it is left out");
            problems.warn(
                match SECTIONS
                    .iter()
                    .find(|(other, ..)| other.keys().iter().any(|key| member.is(key)))
                {
                    Some((_, location, _)) => problem.help(format!("it belongs {location}")),
                    None => problem,
                },
            );
        }
        Ok(object)
    }

    /// Reads the value of `key` in `outer` as this section, if there is such a value.
    pub(super) fn read_nested<'a>(
        self,
        outer: Option<&Object<'a>>,
        key: &str,
        problems: &mut Problems,
    ) -> Result<Option<Object<'a>>, Problem> {
        outer.and_then(|outer| outer.get(key)).map(|value| self.read(value, problems)).transpose()
    }
}
