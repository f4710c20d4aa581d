//! These tests cover the configs and environments that DRA cannot work with.

use super::*;

#[test]
fn each_mistake_names_its_line() {
    let rig = rig();
    for (text, line, words) in [
        (config("taint = \"NoExec\""), 10, "effect"),
        (config("claim_options = [\"rdma\"]"), 10, "expected a table"),
        (config("claim_options.rmda = true"), 10, "rmda"),
        (config("claim_options.rdma = []"), 10, "has no value"),
        (config("claim_options.rdma = [\"often\"]"), 10, "boolean"),
        (config("claim_options.extra = [{ a = \"b\" }]"), 10, "is a table, which no claim can set"),
        (config("extended_resource = true").replace(VFS, "a.io/{driver}"), 10, "no placeholder"),
        (config("").replace(DRA, ""), 8, "DRA needs a driver's name"),
        (config("").replace("devices.", "Devices."), 1, "no name for a DRA driver"),
        (config("").replace("devices.", "."), 1, "no name for a DRA driver"),
        (config("").replace("dra.driver", "dra.diver"), 1, "diver"),
        (config("").replace("\"dra\"", "\"cdi\""), 9, "front end"),
        (config(&entry(VFS, "sriov", "")), 11, "via"),
    ] {
        let outcome = rig.config(&text).run(&["check", "--json"]);
        let problem = serde_json::from_str::<Value>(&outcome.stdout).unwrap()["problems"][0].take();
        assert_eq!((outcome.status, &problem["line"]), (2, &json!(line)), "{problem}");
        assert!(problem["message"].as_str().unwrap().contains(words), "{problem}");
    }
    let verdict = rig.config(&config("max_request = 1")).json(&["check"]);
    assert_eq!(verdict["problems"][0]["message"], "`max_request` has no effect with DRA");
    assert_eq!(verdict["resources"][0]["driver"], DRIVER);
    let verdict = rig.config(&config("taint = \"NoExecute\"").replace(VIA, "")).json(&["check"]);
    assert_eq!(verdict["problems"][0]["message"], "`taint` has no effect without `via = \"dra\"`");
}

#[test]
fn with_no_name_credentials_or_registry_it_says_so_and_serves_the_rest() {
    for (variable, words) in [
        ("NODE_NAME", "NODE_NAME is not set"),
        ("KUBECONFIG", "KUBECONFIG is not set"),
        ("", "cannot make a socket in"),
    ] {
        let rig = rig_with_vfs("");
        rig.config(&config(&format!("match.vf_index = 0\n{}", entry("a.io/plain", "sriov", ""))));
        let kubelet = rig.kubelet();
        let _registry = (!variable.is_empty()).then(|| Registry::start(&rig.path("kubelet")));
        let mut command = rig.command(&["run"]);
        command.env_remove(variable).env_remove("KUBERNETES_SERVICE_HOST");
        let _daemon = Daemon::start(command);
        kubelet.expect("a.io/plain", SECOND);
        for args in [&["status"][..], &["explain", VFS], &["doctor"]] {
            eventually(words, || {
                Some(rig.run(args).stdout).filter(|text| !text.contains(words)).map_or(Ok(()), Err)
            });
        }
    }
}
