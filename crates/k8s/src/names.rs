//! This module makes the names of objects in the API. Allocated claims contain the names of pools
//! and devices, so those may never change.

use devplug_sdk::text;

const MAX_LABEL_LEN: usize = 63;
/// The length of a [`text::digest`].
const DIGEST_LEN: usize = 10;
/// With a driver, a backend and an index, a node's name must fit in 253 characters.
const MAX_NODE_NAME_LEN: usize = 112;

/// Returns a device's name in its pool. That is its ID as a DNS label, with a digest if the ID had
/// to be changed.
pub fn device(id: &str) -> String {
    dns_label(id, "-", MAX_LABEL_LEN)
}

/// Returns whether [`device`] gives this name to the ID. It computes no digest for most other IDs,
/// so it can be asked of a whole pool.
pub fn is_device(name: &str, id: &str) -> bool {
    let stem = name.bytes().take(name.len().saturating_sub(DIGEST_LEN));
    let mut letters = id.bytes().filter(u8::is_ascii_alphanumeric);
    stem.filter(u8::is_ascii_alphanumeric)
        .all(|byte| letters.next().is_some_and(|letter| letter.eq_ignore_ascii_case(&byte)))
        && device(id) == name
}

/// Returns the name of a backend's pool. Each backend has a pool of its own, so that an outage or a
/// hotplug in one backend leaves the ResourceSlices of the others alone.
pub fn pool(node: &str, backend: &str) -> String {
    format!("{}/{}", node_part(node), device(backend))
}

/// Returns the name of a ResourceSlice. The name is the same each time, so that a write whose reply
/// was lost cannot leave a duplicate.
pub(crate) fn resource_slice(driver: &str, pool: &str, index: usize) -> String {
    let digest = text::digest(&format!("{driver} {pool}"));
    format!("{}-{digest}-{index}", pool.replace('/', "-"))
}

fn node_part(node: &str) -> String {
    if node.len() <= MAX_NODE_NAME_LEN {
        node.to_owned()
    } else {
        dns_label(node, "-", MAX_LABEL_LEN)
    }
}

fn dns_label(text: &str, punctuation: &str, max: usize) -> String {
    let name = text::fit(text, punctuation, max);
    if name == text && name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        // Lower-casing changes the name after all, so the dot is added to force a digest.
        return dns_label(&format!("{text}."), punctuation, max);
    }
    name.to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_fixed_valid_and_distinct() {
        assert_eq!(
            device("0000:3b:02.0"),
            format!("0000-3b-02-0-{}", text::digest("0000:3b:02.0"))
        );
        assert_eq!(device("fuse"), "fuse");
        assert_eq!(pool("a.b", "sriov"), "a.b/sriov");
        let (upper, lower) = ("X".repeat(57), "x".repeat(57));
        let ids = ["ab", "Ab", "aB", "a.b", "a:b", "a-b", "-", &upper, &lower];
        let names = std::collections::BTreeSet::from(ids.map(device));
        assert_eq!(names.len(), ids.len());
        let ids = Vec::from_iter(ids.into_iter().chain(["0000:3b:02.0", "0000:3b:02.1", "é:1"]));
        for (one, other) in ids.iter().flat_map(|one| ids.iter().map(move |other| (one, other))) {
            assert_eq!(is_device(&device(one), other), one == other, "{one} and {other}");
        }
        for name in names {
            assert_eq!(text::fit(&name, "-", 63).to_ascii_lowercase(), name);
        }
        assert!(resource_slice("d", &pool(&"n".repeat(253), &"b_".repeat(40)), 999).len() <= 253);
        assert_ne!(
            resource_slice("d", &pool("a-b", "c"), 0),
            resource_slice("d", &pool("a", "b-c"), 0)
        );
    }
}
