//! This module measures how long Allocate takes while the daemon reports on a large node.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use devplug_testkit::Kubelet;
use devplug_testkit::proto::{AllocateRequest, ContainerAllocateRequest};

use crate::fake_node::{FakeNode, Hardware};
use crate::plugin::{Kind, METRICS};
use crate::{Results, median, rounds, time};

/// The pause between calls. The resulting rate is still far above that at which a kubelet admits
/// pods.
const PAUSE: Duration = Duration::from_millis(2);

pub fn beside_reports(results: &mut Results) {
    let hardware = Hardware { empty_resources: 48, ..Hardware::nics(8, 125) };
    let names = [
        "Slowest Allocate during scrapes, 1,000 VFs and 48 empty resources",
        "A scrape there",
        "Slowest Allocate during `status`, the same node",
        "`status` there",
        "Floor: slowest Allocate beside a busy loop",
    ];
    results.add(
        names,
        |plugin| plugin.kind == Kind::Devplugd,
        |plugin| {
            let node = FakeNode::new(hardware);
            let (running, kubelet) = (plugin.start(&node)?, &node.kubelet);
            let [beside_scrape, scrape] = slowest_beside(kubelet, scrape)?;
            let status = || running.ask("status").output().ok()?.status.success().then_some(());
            let [beside_status, status] = slowest_beside(kubelet, status)?;
            let [floor, _] = slowest_beside(kubelet, spin)?;
            Some([beside_scrape, scrape, beside_status, status, floor].map(time))
        },
    );
}

fn scrape() -> Option<()> {
    let (mut stream, mut reply) = (TcpStream::connect(METRICS).ok()?, String::new());
    write!(stream, "GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok()?;
    reply.contains("devplugd_allocatable").then_some(())
}

fn spin() -> Option<()> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(100) {}
    Some(())
}

/// Returns the time of the slowest Allocate while `work` repeats, and the median time of `work`.
fn slowest_beside(
    kubelet: &Kubelet,
    work: impl Fn() -> Option<()> + Sync,
) -> Option<[Duration; 2]> {
    let resource = "example.com/pool0";
    let ids = vec![kubelet.seen(resource).healthy().pop()?];
    let timed = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    };
    thread::scope(|scope| {
        let (worker, mut slowest) = (scope.spawn(|| rounds(21, timed)), Duration::ZERO);
        while !worker.is_finished() {
            let request =
                AllocateRequest { containers: vec![ContainerAllocateRequest { ids: ids.clone() }] };
            let start = Instant::now();
            kubelet.call(resource, async |plugin| plugin.allocate(request).await).ok()?;
            slowest = slowest.max(start.elapsed());
            sleep(PAUSE);
        }
        Some([slowest, median(worker.join().ok()??)])
    })
}
