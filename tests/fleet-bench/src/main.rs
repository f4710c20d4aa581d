//! This benchmark runs the reporters of many simulated nodes against the lab's API server, and
//! prints what each phase costs. `tests/lab/fleet` runs it.
//!
//! Usage: fleet-bench CLUSTER-SCRIPT NODES REST-SECONDS

mod calls;
mod node;

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use calls::{Calls, Tally};
use node::Node;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::sleep;
use tracing_subscriber::layer::SubscriberExt;

const PHASE_LIMIT: Duration = Duration::from_secs(600);
const HEARTBEAT_SECONDS: u64 = 300;

struct Bench {
    script: String,
    calls: Calls,
    nodes: Vec<Node>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, script, count, rest] = &Vec::from_iter(std::env::args())[..] else {
        bail!("run this with tests/lab/fleet");
    };
    let mut bench = Bench { script: script.clone(), calls: Calls::default(), nodes: Vec::new() };
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(bench.calls.clone()),
    )?;
    let names = Vec::from_iter((0..count.parse::<usize>()?).map(|n| format!("node-{n}")));
    let items = Vec::from_iter(names.iter().flat_map(|name| node::objects(name)));
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
    bench.lab(&["kubectl", "create", "-f", "-"], &list.to_string()).await?;
    // The controller manager marks the nodes as lost, since they have no kubelet. Those writes
    // must be over before ours are measured.
    let conditions =
        ["kubectl", "get", "nodes", "-ojsonpath={.items[*].status.conditions[0].status}"];
    while bench.lab(&conditions, "").await?.matches("Unknown").count() < names.len() {
        sleep(Duration::from_secs(10)).await;
    }

    println!(
        "| Phase | Seconds | Writes for each node | Reads for each node | Of those, turned away | Most calls in one second |"
    );
    println!("|---|---|---|---|---|---|");
    let start = Instant::now();
    bench.nodes = names.into_iter().map(Node::start).collect();
    bench.await_writes("All nodes start at once", start, [1, 1, 2, 0], "True").await?;
    for (phase, is_broken) in
        [("A GPU fails on all nodes at once", true), ("All recover at once", false)]
    {
        let start = Instant::now();
        bench.nodes.iter().for_each(|node| node.set_broken(is_broken));
        let (events, health) = if is_broken { (2, "False") } else { (1, "True") };
        bench.await_writes(phase, start, [0, 1, 1, events], health).await?;
    }
    bench.restart_api_server().await?;
    bench.rest(rest.parse()?).await
}

impl Bench {
    /// Runs the lab's script, and returns what it prints.
    async fn lab(&self, args: &[&str], input: &str) -> Result<String> {
        let mut child = Command::new(&self.script)
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        child.stdin.take().context("no standard input")?.write_all(input.as_bytes()).await?;
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "{args:?} failed");
        Ok(String::from_utf8(output.stdout)?)
    }

    async fn await_all(
        &self,
        start: Instant,
        is_done: impl Fn(usize, &Node) -> bool,
    ) -> Result<()> {
        while !self.nodes.iter().enumerate().all(|(index, node)| is_done(index, node)) {
            ensure!(start.elapsed() < PHASE_LIMIT, "the phase does not end");
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Waits until each node has made the `expected` writes, and the server shows `health` for all.
    async fn await_writes(
        &self,
        phase: &str,
        start: Instant,
        expected: [u64; 4],
        health: &str,
    ) -> Result<()> {
        let before = Vec::from_iter(self.nodes.iter().map(Node::writes));
        let is_done = |index: usize, node: &Node| {
            (0..4).all(|kind| node.writes()[kind] >= before[index][kind] + expected[kind])
                && node.is_synced()
        };
        let get = ["kubectl", "get", "nodedevices", "-ojsonpath={.items[*].status.healthy}"];
        loop {
            self.await_all(start, is_done).await?;
            let took = start.elapsed();
            let shown = self.lab(&get, "").await?.matches(health).count();
            if shown == self.nodes.len() && self.nodes.iter().all(Node::is_synced) {
                self.print(phase, start, took);
                return Ok(());
            }
            ensure!(start.elapsed() < PHASE_LIMIT, "the phase does not end");
        }
    }

    async fn restart_api_server(&self) -> Result<()> {
        let start = Instant::now();
        self.lab(&["stop-api"], "").await?;
        self.await_all(start, |_, node| !node.is_synced()).await?;
        self.lab(&["start-api"], "").await?;
        self.print("The API server is killed, until it is ready again", start, start.elapsed());
        let start = Instant::now();
        self.await_all(start, |_, node| node.is_synced()).await?;
        self.print("From then until all nodes watch again", start, start.elapsed());
        Ok(())
    }

    async fn rest(&self, seconds: u64) -> Result<()> {
        let (start, before) = (Instant::now(), Vec::from_iter(self.nodes.iter().map(Node::writes)));
        sleep(Duration::from_secs(seconds)).await;
        self.print("At rest", start, start.elapsed());
        let total = |writes: [u64; 4]| writes.iter().sum::<u64>();
        let each = self
            .nodes
            .iter()
            .zip(before)
            .map(|(node, before)| total(node.writes()) - total(before));
        let most = each.max().unwrap_or(0);
        println!("\nThe most writes of one node at rest: {most}");
        ensure!(most <= seconds.div_ceil(HEARTBEAT_SECONDS), "that is more than its heartbeats");
        Ok(())
    }

    fn print(&self, phase: &str, start: Instant, took: Duration) {
        let Tally { reads, writes, throttled, peak } = self.calls.since(start);
        let each = |count: usize| count as f64 / self.nodes.len() as f64;
        println!(
            "| {phase} | {:.0} | {:.2} | {:.2} | {:.2} | {peak} |",
            took.as_secs_f64(),
            each(writes),
            each(reads),
            each(throttled)
        );
    }
}
