//! These tests check which devices a container finds in an environment variable.

use super::*;

const THIRD: &str = "0000:3b:02.2";

type Taken<'a> = &'a [(&'a str, Option<&'a str>)];

fn cluster() -> Cluster {
    let cluster = super::cluster("");
    cluster.rig.tree.vf(PF, 2, Some("iavf"));
    cluster.expect(&format!("{BOTH} {THIRD}"));
    cluster
}

impl Cluster {
    /// Allocates a claim with the requests `r0`, `r1` and so on.
    fn allocate_each(&self, claim: &str, ids: &[&str]) {
        let results = ids.iter().enumerate().map(|(n, id)| self.result(&format!("r{n}"), id));
        self.api.put_claim(claim, json!({ "results": Vec::from_iter(results) }));
    }

    /// Stores a pod with these containers, and reserves their claims for it.
    fn schedule(&self, pod: &str, containers: &[Taken]) {
        let claims = BTreeSet::from_iter(containers.iter().copied().flatten().map(|one| one.0));
        let container = |taken: &Taken| {
            let taken = taken.iter().map(
                |(claim, request)| json!({ "name": format!("my-{claim}"), "request": request }),
            );
            json!({ "resources": { "claims": Vec::from_iter(taken) } })
        };
        let named = claims
            .iter()
            .map(|claim| json!({ "name": format!("my-{claim}"), "resourceClaimName": claim }));
        let containers = Vec::from_iter(containers.iter().map(container));
        self.api.put_pod(pod, json!({ "spec": { "resourceClaims": Vec::from_iter(named), "containers": containers } }));
        claims.iter().for_each(|claim| self.api.reserve_claim(claim, pod));
    }

    /// Returns the indices of the VFs that the container sees, on which both variables must agree.
    #[track_caller]
    fn seen(&self, taken: Taken) -> String {
        let env = self.container_with(taken).0;
        let info: BTreeMap<String, Value> =
            serde_json::from_str(&env[&format!("{ADDRESSES}_INFO")]).unwrap();
        assert!(info.keys().eq(BTreeSet::from_iter(env[ADDRESSES].split(','))), "{env:?}");
        env[ADDRESSES].replace("0000:3b:02.", "")
    }
}

#[test]
fn each_request_and_the_whole_claim_get_their_own_value_from_one_entry_for_each_device() {
    let cluster = cluster();
    cluster.allocate_each("a", &[FIRST, SECOND, THIRD]);
    assert_eq!(cluster.registry.prepare("a").unwrap().len(), 3);
    for (request, seen) in
        [(None, "0,1,2"), (Some("r0"), "0"), (Some("r1"), "1"), (Some("r2"), "2")]
    {
        assert_eq!(cluster.seen(&[("a", request)]), seen);
    }
    cluster.registry.unprepare("a").unwrap();
    assert_eq!(cluster.claim_specs(), [""; 0]);
}

#[test]
fn a_container_sees_all_devices_of_its_claims_in_either_order_and_after_a_restart() {
    let mut cluster = cluster();
    cluster.allocate_each("a", &[FIRST, THIRD]);
    cluster.allocate_each("b", &[SECOND]);
    cluster.schedule("pod", &[&[("a", None), ("b", None)]]);
    for _ in 0..2 {
        assert_eq!(cluster.seen(&[("a", None), ("b", None)]), "0,2,1");
        assert_eq!(cluster.seen(&[("b", None), ("a", None)]), "0,2,1");
        cluster.crash();
    }
}

#[test]
fn a_container_that_names_two_requests_sees_those_and_not_a_third() {
    let cluster = cluster();
    cluster.allocate_each("a", &[FIRST, SECOND, THIRD]);
    let [r0, r1, r2] = ["r0", "r1", "r2"].map(|request| ("a", Some(request)));
    cluster.schedule("pod", &[&[r0, r2], &[r1]]);
    assert_eq!(
        [&[r0, r2][..], &[r2, r0], &[r1]].map(|taken| cluster.seen(taken)),
        ["0,2", "0,2", "1"]
    );
}

#[test]
fn claims_from_templates_and_limits_are_found_through_the_pods_status() {
    let cluster = cluster();
    cluster.allocate_each("pod-a-x7", &[FIRST]);
    cluster.allocate_each("pod-extended", &[SECOND, THIRD]);
    let container = json!({ "name": "main", "resources": { "claims": [{ "name": "a" }] } });
    let mappings = [("main", "r0"), ("other", "r1")]
        .map(|(name, request)| json!({ "containerName": name, "requestName": request }));
    cluster.api.put_pod("pod", json!({
        "spec": { "resourceClaims": [{ "name": "a" }], "initContainers": [container], "containers": [{ "name": "other" }] },
        "status": {
            "resourceClaimStatuses": [{ "name": "a", "resourceClaimName": "pod-a-x7" }],
            "extendedResourceClaimStatus": { "resourceClaimName": "pod-extended", "requestMappings": mappings },
        },
    }));
    ["pod-a-x7", "pod-extended"].iter().for_each(|claim| cluster.api.reserve_claim(claim, "pod"));
    assert_eq!(cluster.seen(&[("pod-a-x7", None), ("pod-extended", Some("r0"))]), "0,1");
    assert_eq!(cluster.seen(&[("pod-extended", Some("r1"))]), "2");
}

#[test]
fn no_container_sees_a_device_that_it_lacks_even_if_its_pod_joins_the_claim_later() {
    let cluster = cluster();
    cluster.allocate_each("a", &[FIRST]);
    cluster.allocate_each("b", &[SECOND]);
    let both = [("a", None), ("b", None)];
    cluster.schedule("pod", &[&both]);
    assert_eq!(cluster.seen(&both), "0,1");
    // The first attempt to read a pod fails.
    cluster.relay.lose_reply("GET /api/v1/namespaces/default/pods/later");
    cluster.schedule("later", &[&both[..1]]);
    eventually_eq("0", || cluster.seen(&both[..1]));
    assert_eq!(cluster.seen(&both), "0,1");
    cluster.api.edit_claim("a", |claim| {
        claim["status"]["reservedFor"].as_array_mut().unwrap().truncate(1)
    });
    eventually_eq("0,1", || cluster.seen(&[both[1], both[0]]));
}

#[test]
fn a_pod_that_replaces_another_of_its_name_is_read_again() {
    let cluster = cluster();
    cluster.allocate_each("a", &[FIRST]);
    cluster.allocate_each("b", &[SECOND]);
    let both = [("a", None), ("b", None)];
    cluster.schedule("pod", &[&both]);
    assert_eq!(cluster.seen(&both), "0,1");
    let spec = json!({
        "resourceClaims": [{ "name": "a", "resourceClaimName": "a" }],
        "containers": [{ "resources": { "claims": [{ "name": "a" }] } }],
    });
    cluster.api.put_pod("pod", json!({ "metadata": { "uid": "second" }, "spec": spec }));
    cluster.api.edit_claim("a", |claim| claim["status"]["reservedFor"][0]["uid"] = json!("second"));
    eventually_eq("0", || cluster.seen(&both[..1]));
}

#[test]
fn an_account_that_may_not_read_pods_still_prepares_claims() {
    let cluster = cluster();
    cluster.api.forbid("/pods/");
    cluster.allocate_each("a", &[FIRST]);
    cluster.schedule("pod", &[&[("a", None)]]);
    assert_eq!(cluster.seen(&[("a", None)]), "0");
    cluster.expect_limitation("MergedVariables", "may not get pods");
}
