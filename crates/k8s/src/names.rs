//! Names in the API. Allocated claims hold those of pools and devices, so they may never change.

use devplug_sdk::text;

const MAX_LABEL: usize = 63;
/// With a driver, a backend and an index, a node's name must fit in 253 characters.
const MAX_NODE: usize = 112;

/// A device's name in its pool: its ID as a DNS label, with a digest if it had to change.
pub fn device(id: &str) -> String {
    dns(id, "-", MAX_LABEL)
}

/// Each backend has a pool, so that one's outage or hotplug leaves the others' slices alone.
pub fn pool(node: &str, backend: &str) -> String {
    format!("{}/{}", of_node(node), device(backend))
}

/// The same each time, so that a write whose reply was lost cannot leave a duplicate.
pub(crate) fn slice(driver: &str, pool: &str, index: usize) -> String {
    let digest = text::digest(&format!("{driver} {pool}"));
    format!("{}-{digest}-{index}", pool.replace('/', "-"))
}

fn of_node(node: &str) -> String {
    if node.len() <= MAX_NODE { node.to_owned() } else { dns(node, "-", MAX_LABEL) }
}

fn dns(text: &str, marks: &str, max: usize) -> String {
    let name = text::fit(text, marks, max);
    if name == text && name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        // It changes after all, so it needs the digest.
        return dns(&format!("{text}."), marks, max);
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
        let ids = ["ab", "Ab", "aB", "a.b", "a:b", "a-b", "-", &"X".repeat(57), &"x".repeat(57)];
        let names = std::collections::BTreeSet::from(ids.map(device));
        assert_eq!(names.len(), ids.len());
        for name in names {
            assert_eq!(text::fit(&name, "-", 63).to_ascii_lowercase(), name);
        }
        assert!(slice("d", &pool(&"n".repeat(253), &"b_".repeat(40)), 999).len() <= 253);
        assert_ne!(slice("d", &pool("a-b", "c"), 0), slice("d", &pool("a", "b-c"), 0));
    }
}
