//! This module names what KFD's `gfx_target_version` stands for.

/// The major and minor version and the stepping, with two decimal digits for each.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GfxTarget(pub(crate) u64);

impl GfxTarget {
    fn parts(self) -> (u64, u64, u64) {
        (self.0 / 10_000, self.0 / 100 % 100, self.0 % 100)
    }

    /// Returns the compiler's name for the target, such as `gfx90a`.
    pub(crate) fn name(self) -> Option<String> {
        let (major, minor, stepping) = self.parts();
        (major > 0).then(|| format!("gfx{major}{minor:x}{stepping:x}"))
    }

    /// Returns the name of the `AMDGPU_FAMILY_*` constant. The driver tells that only through a GPU's
    /// device file, so it is derived from the target here.
    pub(crate) fn family(self) -> Option<&'static str> {
        Some(match self.parts() {
            (6, ..) => "SI",
            (7, 0, 0) => "KV",
            (7, ..) => "CI",
            (8, 0, 1) | (8, 1, _) => "CZ",
            (8, ..) => "VI",
            (9, 0, 2 | 9 | 12) => "RV",
            (9, ..) => "AI",
            (10, 3, 3) => "VGH",
            (10, 3, 5) => "YC",
            (10, 3, 6) => "GC_10_3_6",
            (10, 3, 7) => "GC_10_3_7",
            (10, ..) => "NV",
            (11, 0, 3) => "GC_11_0_1",
            (11, 0, _) => "GC_11_0_0",
            (11, 5, _) => "GC_11_5_0",
            (12, 0, _) => "GC_12_0_0",
            _ => return None,
        })
    }

    pub(crate) fn is_integrated(self) -> Option<bool> {
        Some(!["SI", "CI", "VI", "AI", "NV", "GC_11_0_0", "GC_12_0_0"].contains(&self.family()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_have_their_names_and_families() {
        for (version, name, family, is_integrated) in [
            (90010, "gfx90a", "AI", false),
            (90402, "gfx942", "AI", false),
            (90012, "gfx90c", "RV", true),
            (100_300, "gfx1030", "NV", false),
            (110_003, "gfx1103", "GC_11_0_1", true),
        ] {
            let target = GfxTarget(version);
            assert_eq!(target.name().as_deref(), Some(name));
            assert_eq!(
                (target.family(), target.is_integrated()),
                (Some(family), Some(is_integrated))
            );
        }
        assert_eq!((GfxTarget(0).name(), GfxTarget(130_000).family()), (None, None));
    }
}
