//! These functions put counts and lists into words.

use std::collections::BTreeSet;
use std::time::Duration;

use devplug_node::ContainerRef;
use devplug_sdk::text;

/// Returns `count` followed by `noun`, which is in the plural unless the count is one.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns the first few of `names`, and how many more there are.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 3;
    let names: Vec<String> = names.into_iter().map(|name| text::abridge(name, 128)).collect();
    match names.len().saturating_sub(SHOWN) {
        0 | 1 => names.join(", "),
        more => format!("{} and {more} more", names[..SHOWN].join(", ")),
    }
}

/// Returns the first few of the pods that have these containers, each as `NAMESPACE/NAME`.
pub(crate) fn pods_of<'a>(containers: impl IntoIterator<Item = &'a ContainerRef>) -> String {
    let pods = containers.into_iter().map(|one| format!("{}/{}", one.namespace, one.pod));
    some_of(BTreeSet::from_iter(pods).iter().map(String::as_str))
}

/// Formats a duration by its two largest units, as in `3h 20m`.
pub(crate) fn age(seconds: u64) -> String {
    let text = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    Vec::from_iter(text.split(' ').take(2)).join(" ")
}
