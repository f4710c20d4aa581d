//! This module defines the names of devices and resources.

use std::str::FromStr;
use std::sync::Arc;

use crate::invalid::Invalid;
use crate::pci::PciAddress;
use crate::text;

/// Gives a validated string type its read-only views.
macro_rules! string_views {
    ($name:ident) => {
        impl $name {
            /// Returns the text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use string_views;

/// Returns whether the attribute `name` equals `family`, or matches it if that ends in `*`.
pub(crate) fn covers(family: &str, name: &str) -> bool {
    match family.strip_suffix('*') {
        Some(prefix) => name.len() > prefix.len() && name.starts_with(prefix),
        None => family == name,
    }
}

/// The ID of a device. It must stay the same across restarts and reboots, because the kubelet
/// remembers it for as long as a pod lives.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(Arc<str>);
string_views!(DeviceId);

impl DeviceId {
    /// This limit leaves room for a replica's suffix within the kubelet's 63 characters.
    pub const MAX_LEN: usize = 57;

    /// Makes an ID out of any text, such as a serial number. See [`text::fit`].
    pub fn fit(text: &str) -> Self {
        let marks = if text.contains("::") { "-_." } else { "-_.:" };
        Self(text::fit(text, marks, Self::MAX_LEN).into())
    }

    /// Returns the ID in a form that both a file system and CDI accept.
    pub fn file_name(&self) -> String {
        text::fit(&self.0, "-_.:", 2 * Self::MAX_LEN)
    }
}

impl FromStr for DeviceId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Commas join IDs in environment variables, and `::` starts a replica's number.
        let rule = if text.is_empty() || text.len() > Self::MAX_LEN {
            format!("it must have 1 to {} characters", Self::MAX_LEN)
        } else if !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',') {
            "it must be printable ASCII with no space or comma".to_owned()
        } else if text.contains("::") {
            "`::` is reserved for replicas".to_owned()
        } else {
            return Ok(Self(text.into()));
        };
        Err(Invalid::new(text, "a device ID", rule))
    }
}

impl std::borrow::Borrow<str> for DeviceId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<PciAddress> for DeviceId {
    fn from(address: PciAddress) -> Self {
        Self(address.to_string().into())
    }
}

/// The name of an extended resource that a pod asks for, such as `nvidia.com/gpu`. Only names that
/// the kubelet accepts can be parsed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceName(Arc<str>);
string_views!(ResourceName);

impl ResourceName {
    /// The maximum length of the part after the slash.
    pub const MAX_NAME_LEN: usize = 63;
    /// This is a DNS name's 253 characters, less the `requests.` that quotas put in front.
    const MAX_DOMAIN_LEN: usize = 244;

    /// Returns the name of an environment variable for this resource, in the form that KubeVirt and
    /// DPDK programs expect. Hyphens stay, although no shell can name such a variable.
    ///
    /// ```
    /// let resource: devplug_sdk::ResourceName = "example.com/gpu-a".parse()?;
    /// assert_eq!(resource.variable_name("PCI_RESOURCE"), "PCI_RESOURCE_EXAMPLE_COM_GPU-A");
    /// # Ok::<(), devplug_sdk::Invalid>(())
    /// ```
    pub fn variable_name(&self, prefix: &str) -> String {
        format!("{prefix}_{self}").to_ascii_uppercase().replace(['.', '/'], "_")
    }

    fn broken_rule(text: &str) -> Option<&'static str> {
        let Some((domain, name)) = text.split_once('/') else {
            return Some("it needs a domain and a slash, as in `example.com/serial`");
        };
        let made_of =
            |part: &str, marks: &str| !part.is_empty() && text::replace_unfit(part, marks) == part;
        if domain.len() > Self::MAX_DOMAIN_LEN {
            Some("the domain may have 244 characters at most")
        } else if !domain.split('.').all(|label| made_of(label, "-"))
            || domain.bytes().any(|byte| byte.is_ascii_uppercase())
        {
            Some("the domain must be a lower-case DNS name")
        } else if domain.ends_with("kubernetes.io") || domain.starts_with("requests.") {
            Some("Kubernetes reserves that domain")
        } else if name.len() > Self::MAX_NAME_LEN {
            Some("the part after the slash may have 63 characters at most")
        } else if !made_of(name, "-_.") {
            Some(
                "after the slash use letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
            )
        } else {
            None
        }
    }
}

impl FromStr for ResourceName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match Self::broken_rule(text) {
            Some(rule) => Err(Invalid::new(text, "a resource name", rule)),
            None => Ok(Self(text.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resource_names_follow_the_kubelets_rule() {
        let longest = format!("{}/{}", "d".repeat(244), "n".repeat(63));
        for good in ["nvidia.com/mig-1g.5gb", "3com.io/A_b", "a/b", &longest] {
            assert_eq!(good.parse::<ResourceName>().unwrap().as_str(), good);
        }
        let too_long = [format!("d{longest}"), format!("{longest}n")];
        let bad =
            ["gpu", "/gpu", "a.com/", "A.com/b", "a..com/b", "a_b.com/c", "a.com/b/c", "a.com/b-"];
        let reserved = ["kubernetes.io/a", "x.kubernetes.io/a", "requests.a.com/b"];
        for name in bad.into_iter().chain(reserved).chain(too_long.iter().map(String::as_str)) {
            assert!(name.parse::<ResourceName>().is_err(), "{name}");
        }
    }

    #[test]
    fn fitted_ids_are_valid() {
        for text in ["", "a,b", "a b", "a::b", "é", &"x".repeat(58)] {
            assert!(text.parse::<DeviceId>().is_err(), "{text}");
            let id = DeviceId::fit(text);
            assert_eq!(id.as_str().parse(), Ok(id));
        }
    }
}
