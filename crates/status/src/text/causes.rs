//! These functions give a cause once, however many rows it explains.

use std::collections::HashMap;

use super::tone::Tone;

/// Returns the items that share each cause, in the order in which the causes first occur.
pub(super) fn by_cause<T>(items: impl Iterator<Item = (String, T)>) -> Vec<(String, Vec<T>)> {
    let mut index: HashMap<String, usize> = HashMap::new();
    let mut groups: Vec<(String, Vec<T>)> = Vec::new();
    for (cause, item) in items {
        let at = *index.entry(cause.clone()).or_insert(groups.len());
        if at == groups.len() {
            groups.push((cause, Vec::new()));
        }
        groups[at].1.push(item);
    }
    groups
}

/// Puts the rows with the same reason, which is their last cell, next to each other. Only the first
/// of them keeps its reason.
pub(super) fn without_repeats<const N: usize>(
    rows: impl Iterator<Item = (Tone, [String; N])>,
) -> impl Iterator<Item = (Tone, [String; N])> {
    let groups = by_cause(rows.map(|row| (row.1[N - 1].clone(), row)));
    groups.into_iter().flat_map(|(reason, mut rows)| {
        for (_, cells) in rows.iter_mut().skip(1).filter(|_| !reason.is_empty()) {
            cells[N - 1] = "as above".to_owned();
        }
        rows
    })
}
