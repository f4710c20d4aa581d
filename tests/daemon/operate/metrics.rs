use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::*;

fn listening(address: &str) -> String {
    format!("{}[metrics]\nlisten = \"{address}\"", sriov(&entry(VFS, "sriov", "")))
}

/// Returns the address at which the daemon has begun to listen for the `nth` time.
fn address(daemon: &Daemon, nth: usize) -> String {
    daemon.expect_count("serving metrics", nth);
    daemon.records("serving metrics")[nth - 1]["address"].as_str().unwrap().to_owned()
}

fn get(address: &str, path: &str) -> std::io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: node\r\n\r\n")?;
    stream.read_to_string(&mut reply).map(|_| reply)
}

#[test]
fn silent_clients_do_not_keep_a_scrape_waiting() {
    let rig = rig_with_vfs("");
    rig.config(&listening("127.0.0.1:0"));
    let (_kubelet, daemon) = serve(&rig);
    let address = address(&daemon, 1);
    let silent = Vec::from_iter((0..16).map(|_| TcpStream::connect(&address).unwrap()));
    assert!(get(&address, "/metrics").unwrap().contains("devplugd_allocatable"));
    let open = silent.iter().map(|client| {
        client.set_nonblocking(true).unwrap();
        client.peek(&mut [0]).is_err()
    });
    // The oldest connection was closed to make room, and the scrape did not wait for the others to
    // time out.
    assert_eq!(Vec::from_iter(open), [&[false][..], &[true; 15]].concat());
}

/// Returns the metrics of a daemon that has had every kind of event.
fn eventful() -> String {
    let rig = rig_with_vfs("expect = 4\n[cluster]");
    rig.tree.pf("0000:5e:00.0", "e\"t\\h", 0);
    rig.tree.vf("0000:5e:00.0", 0, Some("iavf"));
    rig.tree.carrier("0000:5e:00.0", "e\"t\\h", false);
    let (kubelet, daemon) = serve(&rig);
    kubelet.admit("router", VFS, 1).unwrap();
    text(&rig, &["cordon", SECOND, "--reason=x"]);
    kubelet.allocate("late", VFS, &[SECOND]).unwrap_err();
    kubelet.drop_stream(VFS);
    daemon.expect_count("registered with the kubelet", 2);
    daemon.worker("sriov").signal(Signal::SIGKILL);
    daemon.expect_count("the backend is up", 2);
    rig.config("");
    daemon.expect_count("the config is refused", 1);
    rig.run(&["metrics"]).stdout
}

#[test]
fn they_count_what_happened_and_the_manual_and_the_alerts_name_exactly_these() {
    let metrics = eventful();
    let expected = r#"devices{resource="example.com/vf",backend="sriov",health="healthy"} 1
        devices{resource="example.com/vf",backend="sriov",health="unhealthy"} 1
        devices{resource="example.com/vf",backend="sriov",health="cordoned"} 1
        unhealthy_device_info{resource="example.com/vf",device="0000:5e:02.0",reason="its PF e\"t\\h has no carrier"} 1
        device_holder_info{resource="example.com/vf",device="0000:3b:02.0",holder_namespace="default",holder_pod="router",holder_container="main"} 1
        allocatable{resource="example.com/vf"} 1
        held{resource="example.com/vf"} 1
        registered{resource="example.com/vf"} 1
        withheld_devices{backend="sriov"} 2
        backend_status{backend="sriov",status="ok"} 1
        backend_status{backend="sriov",status="failed"} 0
        reconnects_total{cause="stream"} 1
        reconnects_total{cause="kubelet"} 0
        refused_allocations_total 1
        call_duration_seconds_count{call="Allocate"} 2
        call_duration_seconds_count{call="GetPreferredAllocation"} 1
        worker_restarts_total{backend="sriov"} 1
        config_reloads_total{result="refused"} 1
        config_reloads_total{result="applied"} 0
        missing_devices{resource="example.com/vf"} 1
        node_problem{problem="kubelet_root"} 0
        cluster_synced{object="node"} 0
        cluster_writes_total{object="labels"} 0
        config_refused 1"#;
    for line in expected.lines() {
        expect_all(&metrics, &[&format!("\ndevplugd_{}\n", line.trim())]);
    }
    expect_all(&metrics, &[r#"devplugd_scan_duration_seconds_count{backend="sriov"}"#]);
    expect_documented(&metrics, false);
}

#[test]
fn the_port_follows_the_config_and_none_is_open_without_it() {
    let rig = rig_with_vfs("");
    let (_kubelet, daemon) = serve(&rig);
    assert!(daemon.records("metrics").is_empty());
    rig.config(&listening("localhost:0"));
    let address = address(&daemon, 1);
    // A client that sends nothing delays no other client.
    let _silent = TcpStream::connect(&address).unwrap();
    let parts =
        ["HTTP/1.1 200 OK", "content-type: text/plain; version=0.0.4", "\ndevplugd_build_info{"];
    expect_all(&get(&address, "/metrics?x").unwrap(), &parts);
    expect_all(&get(&address, "/").unwrap(), &["404", "/metrics"]);
    rig.config(&sriov(""));
    eventually_eq(true, || get(&address, "/metrics").is_err());
}

#[test]
fn the_port_passes_with_the_turn_and_one_that_is_taken_stops_nothing() {
    let (rig, squatter) = (rig_with_vfs(""), TcpListener::bind("127.77.0.1:0").unwrap());
    let port = squatter.local_addr().unwrap().to_string();
    rig.config(&listening(&port));
    let (_kubelet, old) = serve(&rig);
    old.expect_log("cannot serve metrics", "error", "in use");
    drop(squatter);
    assert_eq!(address(&old, 1), port);
    let mut new = rig.daemon();
    assert_eq!(address(&new, 1), port);
    expect_all(&get(&port, "/metrics").unwrap(), &["200 OK"]);
    new.stop(Signal::SIGTERM);
    assert_eq!(address(&old, 2), port);
}

#[test]
fn an_address_is_read_as_people_write_it() {
    let rig = rig();
    let status = |value: &str| {
        rig.config(&format!("[backend.sriov]\n[metrics]\n{value}")).run(&["check"]).status
    };
    let listen = |value: &str| status(&format!("listen = {value}"));
    assert_eq!(
        ["9420", "\":9420\"", "\"9420\"", "\"[::]:9420\"", "\"0.0.0.0:9420\""].map(listen),
        [0; 5]
    );
    assert_eq!(["70000", "\"127.0.0.1\"", "\"node:9420\"", "true", "[]"].map(listen), [2; 5]);
    assert_eq!([status(""), status("port = 9420")], [2, 2]);
}
