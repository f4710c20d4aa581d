//! This module classifies XIDs, which are the driver's error codes.

/// These XIDs come from a program's own mistakes and leave the card healthy.
pub(crate) const IGNORED_BY_DEFAULT: [u64; 6] = [13, 31, 43, 45, 68, 109];

/// Returns whether a card needs a reset after `xid`. That is so unless NVIDIA's XID catalog says to
/// ignore the XID or to restart the program. For 144 to 150 and 154 the answer depends on details
/// that an event lacks, and the driver then asks for a reset itself.
pub(super) fn needs_reset(xid: u64) -> bool {
    !matches!(
        xid,
        8 | 11 | 13 | 14 | 25 | 31 | 32 | 37..=41 | 43..=45 | 60 | 63 | 66..=72 | 75..=77 | 80
            | 82..=86 | 88 | 89 | 92..=94 | 96..=108 | 121 | 126..=135 | 137 | 139 | 141
            | 144..=150 | 152..=154 | 157 | 160..=165
    )
}
