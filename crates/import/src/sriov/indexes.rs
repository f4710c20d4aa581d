//! This module handles the indexes of VFs or subfunctions, which follow the `#` in a selector's
//! value such as `ens1f0#0,2-7`.

use toml::Value;

/// A set of indexes, stored as inclusive ranges. The ranges are sorted, and neither overlap nor
/// touch.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Indexes(Vec<(u32, u32)>);

impl Indexes {
    /// Returns the set that matches every device, including one that has no index.
    pub(super) fn all() -> Self {
        Self(vec![(0, u32::MAX)])
    }

    /// Returns the indexes in `text`, and whether the SR-IOV plugin reads them the same way. The
    /// plugin misreads spaces and reversed ranges.
    pub(super) fn parse(text: &str) -> Option<(Self, bool)> {
        let range = |part: &str| {
            let (low, high) = part.split_once('-').unwrap_or((part, part));
            Some((
                u32::from(low.trim().parse::<u16>().ok()?),
                u32::from(high.trim().parse::<u16>().ok()?),
            ))
        };
        let ranges: Vec<(u32, u32)> = text.split(',').map(range).collect::<Option<_>>()?;
        let plugin_agrees =
            !text.contains(char::is_whitespace) && ranges.iter().all(|(a, b)| a <= b);
        Some((
            Self::normalize(ranges.into_iter().map(|(a, b)| (a.min(b), a.max(b))).collect()),
            plugin_agrees,
        ))
    }

    pub(super) fn union(all: &[Self]) -> Self {
        Self::normalize(all.iter().flat_map(|indexes| &indexes.0).copied().collect())
    }

    /// Returns the indexes that are in both sets, or `None` if there are none.
    pub(super) fn intersection(&self, other: &Self) -> Option<Self> {
        let overlaps = self.0.iter().flat_map(|&(low, high)| {
            let first = other.0.partition_point(|(_, end)| *end < low);
            let overlapping = other.0[first..].iter().take_while(move |(start, _)| *start <= high);
            overlapping.map(move |&(start, end)| (start.max(low), end.min(high)))
        });
        Some(Self(overlaps.collect())).filter(|indexes| !indexes.0.is_empty())
    }

    /// Returns the set as a value for `match`, or `None` if the set matches every device.
    pub(super) fn to_toml(&self) -> Option<Value> {
        let text = |&(low, high): &(u32, u32)| {
            if low == high { low.to_string() } else { format!("{low}-{high}") }
        };
        match self.0[..] {
            [(0, u32::MAX)] => None,
            [(low, high)] if low == high => Some(Value::from(low)),
            _ => Some(Value::String(Vec::from_iter(self.0.iter().map(text)).join(","))),
        }
    }

    /// Sorts the ranges, and merges those that overlap or touch.
    fn normalize(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        Self(ranges)
    }
}
