//! The part after the `#` of `ens1f0#0,2-7`.

use toml::Value;

/// Ranges that include both ends. They are sorted, and neither overlap nor touch.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Indexes(Vec<(u32, u32)>);

impl Indexes {
    /// Every index, and no index too.
    pub(super) fn all() -> Self {
        Self(vec![(0, u32::MAX)])
    }

    /// Also returns whether the other plugin reads it alike: it trips on spaces and reversed ranges.
    pub(super) fn parse(text: &str) -> Option<(Self, bool)> {
        let range = |part: &str| {
            let (low, high) = part.split_once('-').unwrap_or((part, part));
            Some((
                u32::from(low.trim().parse::<u16>().ok()?),
                u32::from(high.trim().parse::<u16>().ok()?),
            ))
        };
        let ranges: Vec<(u32, u32)> = text.split(',').map(range).collect::<Option<_>>()?;
        let is_plain = !text.contains(char::is_whitespace) && ranges.iter().all(|(a, b)| a <= b);
        Some((
            Self::tidy(ranges.into_iter().map(|(a, b)| (a.min(b), a.max(b))).collect()),
            is_plain,
        ))
    }

    pub(super) fn union(all: &[Self]) -> Self {
        Self::tidy(all.iter().flat_map(|indexes| &indexes.0).copied().collect())
    }

    /// `None` if it is empty.
    pub(super) fn intersection(&self, other: &Self) -> Option<Self> {
        let overlaps = self.0.iter().flat_map(|&(low, high)| {
            let first = other.0.partition_point(|(_, end)| *end < low);
            let touched = other.0[first..].iter().take_while(move |(start, _)| *start <= high);
            touched.map(move |&(start, end)| (start.max(low), end.min(high)))
        });
        Some(Self(overlaps.collect())).filter(|indexes| !indexes.0.is_empty())
    }

    /// `None` if it is no limit.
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

    fn tidy(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        Self(ranges)
    }
}
