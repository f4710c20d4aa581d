//! This module checks the reports to the cluster, of which only a running daemon knows.

use devplug_status::status::{ClusterObject, Status};

use super::report::Check;

pub(super) fn examine(mut check: Check, status: &Status) {
    for ClusterObject { object, reason } in &status.cluster {
        let Some(reason) = reason else { continue };
        check.warn(
            format!("{object}: {reason}"),
            "see that the API server is in reach, and that the daemon has NODE_NAME, the chart's rights and its crds/",
        );
    }
    check.otherwise_ok("the reports to the cluster are up to date");
}
