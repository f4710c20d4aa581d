//! This module parses and evaluates one value of a `match` or an `exclude`. The type of the
//! attribute decides whether the text is an exact value, a glob or a list of ranges.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};

use devplug_sdk::{Invalid, Kind, Size, Value};

use crate::display::{join, quoted};

/// A pattern tests the value of one attribute.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(Test);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Test {
    Equal(Value),
    Glob(glob::Pattern),
    /// The glob is in lower case, and so is the text that it is tested against.
    Caseless(glob::Pattern),
    Ranges(Vec<Range>),
}

type Range = (Bound<Value>, Bound<Value>);

impl Pattern {
    /// Parses `text` as a pattern for an attribute of type `kind`.
    pub fn parse(kind: Kind, text: &str) -> Result<Self, Invalid> {
        let clean = (kind == Kind::Path).then(|| clean_path(text));
        let text = clean.as_deref().unwrap_or(text);
        let has_wildcard = text.contains(['*', '?', '[']);
        if text
            .split_once('{')
            .and_then(|(_, rest)| rest.split_once('}'))
            .is_some_and(|(inner, _)| inner.contains(','))
        {
            return Err(Invalid::new(
                text,
                "a glob",
                "for several values write a list, not braces",
            ));
        }
        Ok(Self(match kind {
            Kind::Path if !text.starts_with(['/', '*']) => {
                return Err(Invalid::new(text, "an absolute path", "it must start with `/`"));
            }
            Kind::String | Kind::Path if has_wildcard => Test::Glob(glob(text)?),
            Kind::Caseless => Test::Caseless(glob(&text.to_lowercase())?),
            Kind::PciAddress if has_wildcard => {
                // As in lspci, an address with one colon is in domain 0, unless the address starts
                // with a domain.
                let text = text.trim().to_ascii_lowercase();
                let short = text.matches(':').count() == 1 && text.find(':') == Some(2);
                Test::Glob(glob(&if short { format!("0000:{text}") } else { text })?)
            }
            Kind::Integer | Kind::Size | Kind::Version => Test::Ranges(
                text.split(',').map(|part| range(kind, part)).collect::<Result<_, _>>()?,
            ),
            _ => Test::Equal(kind.parse(text)?),
        }))
    }

    /// Returns a pattern that matches only `value`.
    pub fn equal(value: Value) -> Self {
        Self(Test::Equal(value))
    }

    /// Returns the only value that matches, if the pattern is an exact comparison.
    pub fn exact(&self) -> Option<&Value> {
        if let Test::Equal(value) = &self.0 { Some(value) } else { None }
    }

    /// Returns the text of a pattern for strings or paths.
    pub fn text(&self) -> Option<&str> {
        match &self.0 {
            Test::Equal(value) => value.as_str(),
            Test::Glob(glob) => Some(glob.as_str()),
            Test::Caseless(_) | Test::Ranges(_) => None,
        }
    }

    /// Returns whether `value` matches. A list matches if any of its items does.
    pub fn matches(&self, value: &Value) -> bool {
        value.items().iter().any(|item| match (&self.0, item) {
            (Test::Equal(wanted), _) => wanted == item,
            (Test::Glob(glob), Value::String(text)) => glob_matches(glob, text),
            (Test::Glob(glob), _) => glob.matches(&item.to_string()),
            (Test::Caseless(glob), _) => glob_matches(glob, &item.to_string().to_lowercase()),
            (Test::Ranges(ranges), _) => ranges.iter().any(|range| range_contains(range, item)),
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |range: &Range| match range {
            (Bound::Included(low), Bound::Included(high)) if low == high => low.to_string(),
            (Bound::Included(low), Bound::Included(high)) => format!("{low}-{high}"),
            (Bound::Included(low), _) => format!(">={low}"),
            (_, Bound::Included(high)) => format!("<={high}"),
            _ => "*".to_owned(),
        };
        match &self.0 {
            Test::Equal(value) => f.write_str(&quoted(value)),
            Test::Glob(glob) | Test::Caseless(glob) => write!(f, "{:?}", glob.as_str()),
            Test::Ranges(ranges) => f.write_str(&join(ranges.iter().map(show), ",")),
        }
    }
}

/// Removes the slashes, dots and spaces that do not change which file a path names.
fn clean_path(text: &str) -> String {
    PathBuf::from_iter(Path::new(text.trim()).components()).display().to_string()
}

fn glob(text: &str) -> Result<glob::Pattern, Invalid> {
    glob::Pattern::new(&String::from_iter(single_stars(text))).map_err(|_| {
        Invalid::new(text, "a glob", "a `[` is not closed; for the character, write `[[]`")
    })
}

/// Collapses each run of stars into one. `*` matches slashes here, so `**` means the same.
fn single_stars(text: &str) -> impl Iterator<Item = char> {
    let mut last: Option<char> = None;
    text.chars().filter(move |c| last.replace(*c) != Some('*') || *c != '*')
}

/// Returns whether `text` matches the glob or equals it, so that a value that was copied from a
/// device matches even if it has brackets.
fn glob_matches(glob: &glob::Pattern, text: &str) -> bool {
    glob.matches(text) || single_stars(text).eq(glob.as_str().chars())
}

fn range(kind: Kind, text: &str) -> Result<Range, Invalid> {
    let text = text.trim();
    let bound = |text: &str| match kind.parse(text)? {
        // A size such as `>=40` almost certainly lacks its unit, and does not mean 40 bytes.
        Value::Size(Size(1..1024)) => Err(Invalid::new(text, "a size", "add a unit, as in `40Gi`")),
        value => Ok(Bound::Included(value)),
    };
    if let Some(low) = text.strip_prefix(">=") {
        Ok((bound(low)?, Bound::Unbounded))
    } else if let Some(high) = text.strip_prefix("<=") {
        Ok((Bound::Unbounded, bound(high)?))
    } else if text.starts_with(['<', '>', '=', '!']) {
        Err(Invalid::new(text, "a comparison", "use `>=` or `<=`"))
    } else if let Some((low, high)) = text.split_once('-').filter(|(low, _)| !low.is_empty()) {
        if kind.parse(low)? > kind.parse(high)? {
            return Err(Invalid::new(text, "a range", "the lower end comes first"));
        }
        Ok((bound(low)?, bound(high)?))
    } else {
        Ok((bound(text)?, bound(text)?))
    }
}

fn range_contains(range: &Range, value: &Value) -> bool {
    // `Value` also orders values of different types, but that order has no meaning.
    let comparable = |bound: &Bound<Value>| match bound {
        Bound::Included(end) => std::mem::discriminant(end) == std::mem::discriminant(value),
        _ => true,
    };
    comparable(&range.0) && comparable(&range.1) && range.contains(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_match_by_type_as_people_write_them() {
        let cases: &[(Kind, &str, &[&str], &[&str])] = &[
            (Kind::String, "ens1f0", &["ens1f0"], &["ens1f01", "ENS1F0"]),
            (Kind::Path, " /dev//net/./tun/ ", &["/dev/net/tun"], &["/dev/net"]),
            (Kind::Caseless, "enP2s0", &["enP2s0", "ENp2s0"], &["enP2s01"]),
            (Kind::String, "/dev/ttyUSB*", &["/dev/ttyUSB0"], &["/dev/ttyS0"]),
            (Kind::String, "/dev/**", &["/dev/dri/card0"], &["/run/a"]),
            (Kind::String, "video[0-2]", &["video2"], &["video3"]),
            (Kind::String, "GPU [rev a]", &["GPU [rev a]"], &["GPU"]),
            (Kind::Caseless, "GPU [rev a]", &["GPU [rev a]", "gpu [REV A]"], &["GPU"]),
            (Kind::String, "** [new]", &["** [new]"], &["** [old]"]),
            (Kind::Integer, "0-3,6", &["0", "3", "6"], &["4", "7", "-1"]),
            (Kind::Integer, " 0 - 1, >= 9 ", &["1", "10"], &["2"]),
            (Kind::Integer, "-1", &["-1"], &["1"]),
            (Kind::Size, ">=40Gi", &["40960Mi", "80Gi"], &["40G"]),
            (Kind::Size, "16Gi-24Gi", &["23028Mi"], &["25Gi"]),
            (Kind::Version, ">=8.6", &["8.6.0", "8.10", "10.0"], &["8.0"]),
            (Kind::Version, "<=8", &["8.0", "7.5"], &["8.6"]),
            (Kind::HexId, "0x15B3", &["15b3"], &["15b4"]),
            (Kind::HexId, "403", &["0403"], &["4030"]),
            (Kind::PciAddress, "3B:02.0", &["0000:3b:02.0"], &["0001:3b:02.0"]),
            (Kind::PciAddress, "3B:*", &["0000:3b:02.0"], &["0000:3c:02.0"]),
            (Kind::PciAddress, "0001:*", &["0001:3b:02.0"], &["0000:3b:02.0"]),
            (Kind::Boolean, "true", &["true"], &["false"]),
        ];
        for (kind, text, passing, failing) in cases {
            let pattern = Pattern::parse(*kind, text).unwrap();
            let passes = |value: &&str| pattern.matches(&kind.parse(value).unwrap());
            assert!(passing.iter().all(passes), "{text} should pass {passing:?}");
            assert!(!failing.iter().any(passes), "{text} should fail {failing:?}");
        }
    }

    #[test]
    fn what_could_never_match_is_refused() {
        let cases = [
            (Kind::Integer, "3-1"),
            (Kind::Integer, ">3"),
            (Kind::Integer, "1,,2"),
            (Kind::Integer, ""),
            (Kind::HexId, "intel"),
            (Kind::String, "tty[0"),
            (Kind::Size, "lots"),
            (Kind::Size, ">=40"),
            (Kind::Size, "16-24Gi"),
            (Kind::Path, "serial/by-id/*"),
            (Kind::Path, "/dev/{fuse,kvm}"),
        ];
        for (kind, text) in cases {
            assert!(Pattern::parse(kind, text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_item_of_a_list_can_match_but_another_type_cannot() {
        let pattern = Pattern::parse(Kind::Integer, ">=2").unwrap();
        assert!(pattern.matches(&Value::List(vec![Value::Integer(1), Value::Integer(2)])));
        assert!(!pattern.matches(&Value::Boolean(true)));
    }
}
