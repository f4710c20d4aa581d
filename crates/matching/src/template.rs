//! This module parses and expands resource names that may have `{attribute}` placeholders.

use std::fmt;
use std::str::FromStr;

use devplug_sdk::{Device, Invalid, ResourceName, text};

/// Each placeholder needs this many characters, to fit the digest that replaces an overlong value.
const MIN_VALUE_LEN: usize = 10;

/// A template is the `name` of an entry, such as `example.com/gpu-{model}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameTemplate {
    /// The text around the placeholders. There is one more piece than there are placeholders.
    literals: Vec<String>,
    attributes: Vec<String>,
}

impl NameTemplate {
    /// Returns the attributes that the placeholders name.
    pub fn attributes(&self) -> &[String] {
        &self.attributes
    }

    /// Returns the resource name, if the template has no placeholder.
    pub fn as_literal(&self) -> Option<ResourceName> {
        self.attributes.is_empty().then(|| self.literals.concat().parse().ok())?
    }

    /// Returns the resource name for `device`, or `None` if the device lacks an attribute. If an
    /// attribute is a list, its first item is used.
    pub fn expand(&self, device: &Device) -> Option<ResourceName> {
        let value = |name: &String| Some(device.attributes.get(name)?.items().first()?.to_string());
        let values: Vec<String> = self.attributes.iter().map(value).collect::<Option<_>>()?;
        // A `+` becomes a `.`, because pods rely on the names that other plugins give. For example,
        // the MIG profile `1g.5gb+me` becomes `1g.5gb.me`.
        let readable = |value: &String| match text::replace_unfit(&value.replace('+', "."), "-_.") {
            name if name.is_empty() => text::digest(value),
            name => name,
        };
        let short = |value: &String| text::fit(&readable(value), "-_.", self.max_value_len());
        let name = self.fill(values.iter().map(readable)).parse();
        name.or_else(|_| self.fill(values.iter().map(short)).parse()).ok()
    }

    /// Returns whether the template could expand to `name` for some device.
    pub fn covers(&self, name: &ResourceName) -> bool {
        if let [literal] = &self.literals[..] {
            return literal == name.as_str();
        }
        let wildcard = || self.fill(std::iter::repeat("?*".to_owned()));
        name.as_str().starts_with(self.ends().0)
            && glob::Pattern::new(&wildcard()).is_ok_and(|glob| glob.matches(name.as_str()))
    }

    /// Returns whether this template and `other` could expand to the same name.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self.as_literal(), other.as_literal()) {
            (Some(name), _) => other.covers(&name),
            (_, Some(name)) => self.covers(&name),
            _ => {
                let ((a, y), (b, z)) = (self.ends(), other.ends());
                (a.starts_with(b) || b.starts_with(a)) && (y.ends_with(z) || z.ends_with(y))
            }
        }
    }

    fn ends(&self) -> (&str, &str) {
        let [first, last] = [self.literals.first(), self.literals.last()];
        (first.map_or("", String::as_str), last.map_or("", String::as_str))
    }

    /// Returns the length that the value of each placeholder may have.
    fn max_value_len(&self) -> usize {
        let fixed = self.literals.concat().split_once('/').map_or(0, |(_, name)| name.len());
        ResourceName::MAX_NAME_LEN.saturating_sub(fixed) / self.attributes.len().max(1)
    }

    fn fill(&self, values: impl Iterator<Item = String>) -> String {
        let mut values = values.take(self.attributes.len());
        self.literals.iter().map(|text| text.clone() + &values.next().unwrap_or_default()).collect()
    }
}

impl FromStr for NameTemplate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |rule: &str| Invalid::new(text, "a resource name", rule);
        let mut template = Self { literals: Vec::new(), attributes: Vec::new() };
        let mut rest = text;
        while let Some((literal, tail)) = rest.split_once('{') {
            let (name, tail) =
                tail.split_once('}').ok_or_else(|| invalid("a `{` is not closed"))?;
            template.literals.push(literal.to_owned());
            template.attributes.push(name.trim().to_owned());
            rest = tail;
        }
        template.literals.push(rest.to_owned());
        if !template.attributes.is_empty() {
            if !template.ends().0.contains('/') {
                return Err(invalid(
                    "`{attribute}` may appear only after the domain and its slash",
                ));
            }
            if template.max_value_len() < MIN_VALUE_LEN {
                return Err(invalid("leave 10 of the 63 characters for each `{attribute}`"));
            }
        }
        let sample = template.fill(std::iter::repeat("x".to_owned()));
        sample.parse::<ResourceName>().map_err(|error| invalid(error.rule()))?;
        Ok(template)
    }
}

impl fmt::Display for NameTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.fill(self.attributes.iter().map(|name| format!("{{{name}}}"))))
    }
}

#[cfg(test)]
mod tests {
    use devplug_sdk::DeviceId;

    use super::*;

    fn template(text: &str) -> NameTemplate {
        text.parse().unwrap()
    }

    fn expand(text: &str, value: &str) -> Option<String> {
        let mut device = Device::new(DeviceId::fit("d"));
        device.set("a", value);
        let name = template(text).expand(&device)?;
        assert!(template(text).covers(&name));
        Some(name.to_string())
    }

    #[test]
    fn values_are_made_fit_for_a_name() {
        assert_eq!(expand("n.com/mig-{a}", "1g.5gb+me").unwrap(), "n.com/mig-1g.5gb.me");
        assert_eq!(expand("n.com/{a}", " Tesla T4/x ").unwrap(), "n.com/Tesla-T4-x");
        assert_eq!(expand("n.com/{a}", "日本").unwrap(), format!("n.com/{}", text::digest("日本")));
        let long = |end: &str| expand("n.com/x-{a}-y", &("v".repeat(80) + end)).unwrap();
        assert_eq!(long("1").len(), "n.com/".len() + 63);
        assert_ne!(long("1"), long("2"));
        assert_eq!(expand("n.com/{b}", "x"), None);
    }

    #[test]
    fn bad_templates_are_refused() {
        let too_long = format!("n.com/{}{{a}}", "x".repeat(54));
        for text in ["{a}.com/x", "n.com/{a", "n.com/a}", "n.com/{a}-", "gpu", &too_long] {
            assert!(text.parse::<NameTemplate>().is_err(), "{text}");
        }
    }

    #[test]
    fn overlap_is_found_both_ways() {
        for (a, b, overlap) in [
            ("n.com/a", "n.com/a", true),
            ("n.com/a", "n.com/ab", false),
            ("n.com/{x}", "n.com/a", true),
            ("n.com/vf-{x}", "n.com/serial", false),
            ("n.com/vf-{x}", "n.com/{y}-a", true),
            ("n.com/vf-{x}", "n.com/tty-{y}", false),
        ] {
            assert_eq!(template(a).overlaps(&template(b)), overlap, "{a} {b}");
            assert_eq!(template(b).overlaps(&template(a)), overlap, "{b} {a}");
        }
    }
}
