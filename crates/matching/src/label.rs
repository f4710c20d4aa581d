//! This module has Kubernetes' rules for the keys and values of labels, and ours for a node's.

use devplug_sdk::{Labels, ResourceName, text};

const MAX_NAME_LEN: usize = 63;
const MAX_PREFIX_LEN: usize = 253;
const PRESENT: &str = ".present";

/// The labels that follow from one backend.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct BackendLabels {
    /// The backend's own labels, and one for each of its resources that lists a device.
    pub labels: Labels,
    /// Whether these are all. They are not until the backend has scanned and given its own labels.
    pub is_complete: bool,
}

impl BackendLabels {
    /// Returns what should replace the `previous` labels of this backend. Those stay while some
    /// are unknown, so that a restart removes none.
    pub fn replacing(&self, previous: Labels) -> Labels {
        let kept = previous.into_iter().filter(|_| !self.is_complete);
        kept.chain(self.labels.clone()).collect()
    }
}

/// Returns whether `key` is a name, with or without a DNS subdomain and a slash before it.
pub fn is_key(key: &str) -> bool {
    let is_dns_label =
        |part: &str| text::fit(part, "-", MAX_PREFIX_LEN).to_ascii_lowercase() == part;
    let is_prefix =
        |prefix: &str| prefix.len() <= MAX_PREFIX_LEN && prefix.split('.').all(is_dns_label);
    match key.split_once('/') {
        Some((prefix, name)) => is_prefix(prefix) && is_name(name),
        None => is_name(key),
    }
}

/// Returns whether a label can have this value.
pub fn is_value(value: &str) -> bool {
    value.is_empty() || is_name(value)
}

/// Returns as much of a sentence as a label's value can hold, with hyphens between its words.
pub fn value_from(sentence: &str) -> String {
    let words = sentence.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_');
    let mut value = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    value.truncate(MAX_NAME_LEN);
    text::replace_unfit(&value, "-_.")
}

fn is_name(name: &str) -> bool {
    text::fit(name, "-_.", MAX_NAME_LEN) == name
}

/// Returns why a backend may not give a node this label, if there is a reason.
pub fn problem(key: &str, value: &str) -> Option<&'static str> {
    let domain = key.split_once('/').map(|(prefix, _)| format!(".{prefix}"));
    match domain {
        _ if !is_key(key) => Some("its key is not valid"),
        _ if !is_value(value) => Some("its value is not valid, or has over 63 characters"),
        None => Some("its key has no prefix, such as example.com/"),
        Some(domain) if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") => {
            Some("its prefix is reserved for Kubernetes")
        }
        Some(_) => None,
    }
}

/// Returns the key of the label which says that a node lists a device of `resource`. A name that
/// leaves no room for the suffix is shortened.
pub fn present(resource: &ResourceName) -> String {
    let (domain, name) = resource.as_str().split_once('/').unwrap_or_default();
    format!("{domain}/{}{PRESENT}", text::fit(name, "-_.", MAX_NAME_LEN - PRESENT.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_may_set_only_valid_labels_under_a_prefix_of_its_own() {
        assert_eq!(problem("acme.example/cores.count", "64"), None);
        assert_eq!(problem("notkubernetes.io/a", ""), None);
        let long = "x".repeat(64);
        for (key, value) in [
            ("cores", "1"),
            ("Acme.example/a", "1"),
            ("acme.example/a/b", "1"),
            ("acme..example/a", "1"),
            ("acme.example/a", "two words"),
            ("acme.example/a", "a\nb=c"),
            ("acme.example/a", &long),
            ("kubernetes.io/hostname", "other"),
            ("node-restriction.kubernetes.io/a", "1"),
            ("k8s.io/a", "1"),
        ] {
            assert!(problem(key, value).is_some(), "{key}={value}");
        }
    }

    #[test]
    fn every_resource_has_a_valid_label_of_its_own() {
        let key = |name: &str| present(&format!("a.com/{name}").parse().unwrap());
        assert_eq!(key("mig-1g.5gb"), "a.com/mig-1g.5gb.present");
        let long = ["a", "b"].map(|end| key(&("x".repeat(62) + end)));
        assert!(long.iter().all(|key| is_key(key)) && long[0] != long[1]);
    }
}
