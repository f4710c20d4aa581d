//! `make bench` runs this program, which measures device plugins side by side. docs/performance.md
//! describes the method.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod changes;
mod costs;
mod dra;
mod fake_node;
mod guest;
mod latencies;
mod plugin;
mod results;
mod starts;
mod uevents;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;

use plugin::Plugin;
use results::Results;

/// Measures device plugins side by side on made-up nodes, in namespaces of its own
#[derive(Parser)]
struct Args {
    /// The plugins, each as KIND=PATH. The kinds are devplugd, nvidia, amd, sriov, generic and other
    #[arg(required = true)]
    plugins: Vec<Plugin>,
    /// Run only the benchmarks with these names
    #[arg(long, value_delimiter = ',', value_parser = BENCHMARKS.map(|(name, _)| name))]
    only: Vec<String>,
    #[arg(long, hide = true)]
    inside: bool,
}

/// A function that measures each plugin to which it applies, and adds rows to the results.
type Benchmark = fn(&mut Results);

const BENCHMARKS: [(&str, Benchmark); 16] = [
    ("start", starts::gpus),
    ("start-vfs", starts::vfs),
    ("start-busy", starts::on_a_busy_host),
    ("reconnect", latencies::reconnect),
    ("prefer", latencies::prefer),
    ("admit", admission::under_load),
    ("hotplug", latencies::hotplug),
    ("change", changes::one_vf),
    ("guest", guest::real_vfs),
    ("xid", latencies::xid),
    ("dra", dra::claims_and_health),
    ("memory", costs::memory),
    ("idle", costs::idle),
    ("scale", costs::scale),
    ("storm", costs::storm),
    ("leak", costs::leak),
];

/// Returns the CPU ticks that the machine has worked so far, and those that its hypervisor stole.
fn ticks() -> [f64; 2] {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let column = |number: usize| stat.split_whitespace().nth(number).unwrap().parse().unwrap();
    [[1, 2, 3, 6, 7].map(column).iter().sum(), column(8)]
}

fn main() -> ExitCode {
    let args = Args::parse();
    if !args.inside {
        let mut unshare = Command::new("unshare");
        unshare.args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
        unshare.args(["--mount", "--net", "--pid", "--mount-proc", "--kill-child"]);
        unshare.arg(std::env::current_exe().unwrap()).arg("--inside");
        eprintln!("cannot run unshare: {}", unshare.args(std::env::args_os().skip(1)).exec());
        return ExitCode::FAILURE;
    }
    assert_eq!(std::process::id(), 1, "this mounts over /sys and /dev; leave out --inside");
    fake_node::prepare();
    let mut results = Results::new(args.plugins);
    let before = ticks();
    for (name, benchmark) in BENCHMARKS {
        if args.only.is_empty() || args.only.iter().any(|only| only == name) {
            benchmark(&mut results);
        }
    }
    let after = ticks();
    let [worked, stolen] = [0, 1].map(|kind| after[kind] - before[kind]);
    let share = 100.0 * stolen / (worked + stolen).max(1.0);
    results.print();
    println!("\nThe machine's host kept back {share:.0}% of the CPU time asked for.");
    ExitCode::SUCCESS
}
