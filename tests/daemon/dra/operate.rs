//! These tests check what the commands and the metrics say of claims.

use super::*;
use crate::operate::{expect_all, expect_documented, text};

#[test]
fn status_explain_and_metrics_show_claims_and_refusals() {
    let cluster = cluster("");
    cluster.prepare("good", &[FIRST]).unwrap();
    cluster.prepare("bad", &[FIRST]).unwrap_err();
    let expect = |args: &[&str], parts: &[&str]| expect_all(&text(&cluster.rig, args), parts);
    let refusal = "0000:3b:02.0 is held by the claim default/good";
    expect(
        &["status"],
        &[
            "example.com/vf (DRA devices.example.com) sriov 2 of 2 1",
            "claim default/good",
            "default/bad refused",
            refusal,
        ],
    );
    expect(
        &["explain", "default/good"],
        &["prepared", "main example.com/vf 0000:3b:02.0 127.0.0.1/sriov/0000-3b"],
    );
    expect(&["explain", "default/bad"], &[refusal]);
    expect(&["explain", FIRST], &["in the claim default/good"]);
    expect(&["devices"], &["2 allocatable, from sriov, by DRA"]);
    expect(&["doctor"], &["ok dra devices.example.com is registered"]);
    let metrics = [
        r#"devplugd_dra_registered{driver="devices.example.com"} 1"#,
        r#"devplugd_dra_published{driver="devices.example.com"} 1"#,
        r#"devplugd_dra_claims{driver="devices.example.com",state="refused"} 1"#,
        r#"device="0000:3b:02.0",claim_namespace="default",claim="good"} 1"#,
        r#"devplugd_dra_slice_writes_total{verb="create"} 1"#,
        "devplugd_dra_refused_claims_total 1",
        r#"devplugd_call_duration_seconds_count{call="NodePrepareResources"} 2"#,
    ];
    expect(&["metrics"], &metrics);
    expect_documented(&text(&cluster.rig, &["metrics"]), true);

    cluster.registry.unprepare("bad").unwrap();
    assert_eq!(cluster.claims(), ["good prepared"]);
}
