//! These tables say which keys the plugin reads, and where in its file.

use devplug_config::Problem;

use crate::json::{Json, Object};
use crate::problems::Problems;

/// What a flag holds.
#[derive(Debug, Clone, Copy)]
pub(super) enum Shape {
    Switch,
    Path,
    Text,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    Xids,
}

/// Each flag's section, its key there, its variables and its shape.
#[rustfmt::skip]
pub(super) const FLAGS: [(Option<Section>, &str, &[&str], Shape); 15] = {
    const TOP: Option<Section> = Some(Section::Flags);
    const PLUGIN: Option<Section> = Some(Section::Plugin);
    [
        (TOP, "migStrategy", &["MIG_STRATEGY"], Shape::OneOf(&["none", "single", "mixed"])),
        (TOP, "nvidiaDriverRoot", &["NVIDIA_DRIVER_ROOT"], Shape::Path),
        (TOP, "nvidiaDevRoot", &["NVIDIA_DEV_ROOT"], Shape::Path),
        (TOP, "gdsEnabled", &["GDS_ENABLED"], Shape::Switch),
        (TOP, "mofedEnabled", &["MOFED_ENABLED"], Shape::Switch),
        (TOP, "gdrcopyEnabled", &["GDRCOPY_ENABLED"], Shape::Switch),
        (TOP, "deviceDiscoveryStrategy", &["DEVICE_DISCOVERY_STRATEGY"], Shape::OneOf(&["auto", "nvml", "tegra"])),
        (PLUGIN, "passDeviceSpecs", &["PASS_DEVICE_SPECS"], Shape::Switch),
        (PLUGIN, "deviceListStrategy", &["DEVICE_LIST_STRATEGY"], Shape::AnyOf(&["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"])),
        (PLUGIN, "deviceIDStrategy", &["DEVICE_ID_STRATEGY"], Shape::OneOf(&["uuid", "index"])),
        (PLUGIN, "cdiAnnotationPrefix", &["CDI_ANNOTATION_PREFIX"], Shape::Text),
        (PLUGIN, "containerDriverRoot", &["DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT"], Shape::Path),
        (PLUGIN, "sharedDevicesAllocationPolicy", &["SHARED_DEVICES_ALLOCATION_POLICY"], Shape::OneOf(&["distributed", "packed"])),
        (None, "disabledXids", &["DP_DISABLE_HEALTHCHECKS"], Shape::Xids),
        (None, "enabledXids", &["DP_ENABLE_HEALTHCHECKS"], Shape::Xids),
    ]
};

/// A place in the file that has keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Root,
    Flags,
    Plugin,
    Sharing,
    TimeSlicing,
    Share,
    Imex,
}

/// Each with where it is, and its keys besides the flags that we translate.
#[rustfmt::skip]
const SECTIONS: [(Section, &str, &[&str]); 7] = [
    (Section::Root, "at the top", &["version", "flags", "resources", "sharing", "imex"]),
    (Section::Flags, "in `flags`", &["plugin", "gfd", "failOnInitError", "mpsRoot", "useNodeFeatureAPI"]),
    (Section::Plugin, "in `flags.plugin`", &["nvidiaCTKPath"]),
    (Section::Sharing, "in `sharing`", &["timeSlicing", "mps"]),
    (Section::TimeSlicing, "in `sharing.timeSlicing`", &["renameByDefault", "failRequestsGreaterThanOne", "resources"]),
    (Section::Share, "in an item of `sharing.timeSlicing.resources`", &["name", "replicas", "rename", "devices"]),
    (Section::Imex, "in `imex`", &["channelIDs", "required"]),
];

impl Section {
    pub(super) fn keys(self) -> Vec<&'static str> {
        let own = SECTIONS.iter().filter(|section| section.0 == self).flat_map(|section| section.2);
        let flags = FLAGS.iter().filter(|flag| flag.0 == Some(self)).map(|flag| flag.1);
        own.copied().chain(flags).collect()
    }

    /// The plugin silently drops a key that is misspelt or misplaced, so we drop it too, and say so.
    pub(super) fn read<'a>(
        self,
        value: Json<'a>,
        problems: &mut Problems,
    ) -> Result<Object<'a>, Problem> {
        let object = value.object(&self.keys(), problems)?;
        for member in &object.strangers {
            let problem = member
                .unknown("key", &self.keys())
                .also("the plugin ignores it, so it is left out");
            problems.warn(
                match SECTIONS
                    .iter()
                    .find(|(other, ..)| other.keys().iter().any(|key| member.is(key)))
                {
                    Some((_, place, _)) => problem.help(format!("it belongs {place}")),
                    None => problem,
                },
            );
        }
        Ok(object)
    }

    pub(super) fn within<'a>(
        self,
        outer: Option<&Object<'a>>,
        key: &str,
        problems: &mut Problems,
    ) -> Result<Option<Object<'a>>, Problem> {
        outer.and_then(|outer| outer.get(key)).map(|value| self.read(value, problems)).transpose()
    }
}
