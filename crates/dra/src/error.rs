//! A call about a claim fails in one of two ways.

#[derive(Debug)]
pub(crate) enum ClaimError {
    /// Another daemon must handle the call.
    NotLeader,
    /// The kubelet is told this reason.
    Refused(String),
}

impl From<String> for ClaimError {
    fn from(reason: String) -> Self {
        Self::Refused(reason)
    }
}
