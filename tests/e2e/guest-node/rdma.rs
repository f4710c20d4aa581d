//! This test moves data between two pods that share a soft RoCE adapter.

use devplug_testkit::{entry, eventually_eq};
use serde_json::json;

use crate::PATIENT;
use crate::machine::sh;
use crate::nic::Pf;
use crate::node::Node;
use crate::pod::Pod;

const SHARED: &str = "rdma/shared";
/// GID 1 is that of the interface's IPv4 address.
const PINGPONG: &str = "RDMAV_DRIVERS=/io/librxe /io/ld-linux-x86-64.so.2 --library-path /io \
                        /io/ibv_rc_pingpong --gid-idx 1 --iters 20 --size 4096 --chk --events";

#[test]
fn two_pods_move_data_over_soft_roce_and_a_pulled_cable_makes_it_unhealthy() {
    let (pf, _peer) = (Pf::new(0), Pf::new(1));
    let name = pf.name();
    let rule = format!("match.interface = \"{name}\"\nreplicas = 5");
    let node = Node::new(&format!("[backend.rdma]\n{PATIENT}\n{}", entry(SHARED, "rdma", &rule)));
    let _daemon = node.rig.daemon();
    sh(&format!(
        "modprobe -a rdma_rxe rdma_ucm ib_umad; ip address add 192.0.2.1/24 dev {name}
         rdma link add rxe0 type rxe netdev {name}"
    ));
    node.expect(SHARED, 5, 5);

    let [server, client] =
        ["server", "client"].map(|name| Pod::with_tools(&node, name, json!({ SHARED: 1 })));
    [&server, &client].iter().for_each(|pod| pod.await_running(0));
    assert_eq!(
        client.run("echo /dev/infiniband/*").replace("/dev/infiniband/", ""),
        "rdma_cm umad0 uverbs0"
    );
    server.send(&format!("{PINGPONG} >/io/result 2>&1"));
    eventually_eq(false, || sh("ss -Hltn sport = 18515").is_empty());
    let results = [client.run(&format!("{PINGPONG} 127.0.0.1")), server.run("cat /io/result")];
    for result in results {
        assert!(result.contains("163840 bytes in") && !result.contains("invalid data"), "{result}");
    }

    pf.cable(false);
    node.expect(SHARED, 5, 0);
    pf.cable(true);
    node.expect(SHARED, 5, 5);
    sh(&format!("rdma link delete rxe0; ip address delete 192.0.2.1/24 dev {name}"));
}
