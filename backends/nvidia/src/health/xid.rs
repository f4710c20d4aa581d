//! This module classifies XIDs, which are the driver's error codes, by the immediate actions in
//! NVIDIA's XID catalog.

/// These XIDs leave the card healthy.
#[rustfmt::skip]
pub(crate) const IGNORED_BY_DEFAULT: [u64; 30] = [
    // The catalog says to ignore these.
    14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161,
    // It blames the program for these.
    11, 13, 25, 31, 32, 69, 80,
    // XID 45 only accompanies another XID or a killed program, and a bad video causes XID 68.
    45, 68,
];

/// What an XID that is not ignored calls for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    RestartProgram,
    Reset,
    /// The catalog lacks the XID, or its action depends on details that an event lacks. A reset is
    /// assumed unless the driver says that it needs none.
    AskDriver,
}

pub(super) fn action(xid: u64) -> Action {
    match xid {
        _ if IGNORED_BY_DEFAULT.contains(&xid) => Action::RestartProgram,
        8
        | 39..=41
        | 60
        | 70..=72
        | 75..=77
        | 82..=86
        | 88
        | 89
        | 94
        | 96..=105
        | 126..=135
        | 139 => Action::RestartProgram,
        // The catalog also lists XID 109 here. Programs often cause it, so the driver decides.
        46 | 48 | 62 | 64 | 95 | 110 | 119 | 120 | 136 | 140 | 143 | 155 | 156 | 158 => {
            Action::Reset
        }
        // These need even more: a power cable, an update, a reboot, or NVIDIA's support.
        54 | 78 | 79 | 142 | 151 => Action::Reset,
        _ => Action::AskDriver,
    }
}
