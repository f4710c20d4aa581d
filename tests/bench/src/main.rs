//! `make bench` runs this program, which measures device plugins side by side. docs/performance.md
//! describes the method.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod costs;
mod dra;
mod fake_node;
mod latencies;
mod plugin;
mod uevents;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use clap::Parser;
use comfy_table::{Table, presets};

use plugin::Plugin;

/// Measures device plugins side by side on made-up nodes, in namespaces of its own
#[derive(Parser)]
struct Args {
    /// The plugins, each as KIND=PATH. The kinds are devplugd, nvidia, sriov, generic and other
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

const BENCHMARKS: [(&str, Benchmark); 12] = [
    ("start", latencies::start),
    ("reconnect", latencies::reconnect),
    ("prefer", latencies::prefer),
    ("admit", admission::beside_reports),
    ("hotplug", latencies::hotplug),
    ("xid", latencies::xid),
    ("dra", dra::claims_and_health),
    ("memory", costs::memory),
    ("idle", costs::idle),
    ("scale", costs::scale),
    ("storm", costs::storm),
    ("leak", costs::leak),
];

/// The table of results so far.
struct Results {
    plugins: Vec<Plugin>,
    rows: Vec<(String, Vec<String>)>,
}

impl Results {
    /// Adds the rows `names`, and fills them for each plugin that `can` accepts.
    fn add<const N: usize>(
        &mut self,
        names: [&str; N],
        can: impl Fn(&Plugin) -> bool,
        mut measure: impl FnMut(&Plugin) -> Option<[String; N]>,
    ) {
        let first = self.rows.len();
        self.rows.extend(names.map(|name| (name.to_owned(), Vec::new())));
        for plugin in &self.plugins {
            let missing = |word: &str| names.map(|_| word.to_owned());
            let cells = match can(plugin) {
                true => measure(plugin).unwrap_or_else(|| missing("never")),
                false => missing(""),
            };
            for ((name, row), cell) in self.rows[first..].iter_mut().zip(cells) {
                if !cell.is_empty() {
                    eprintln!("{name}: {} {cell}", plugin.name);
                }
                row.push(cell);
            }
        }
    }
}

/// Runs up to `most` rounds, but starts none beyond the third once 10 s have passed. Returns `None`
/// if a round fails.
fn rounds<T>(most: usize, mut round: impl FnMut(usize) -> Option<T>) -> Option<Vec<T>> {
    let start = Instant::now();
    let is_due = |number: &usize| *number < 3 || start.elapsed() < Duration::from_secs(10);
    (0..most).take_while(is_due).map(&mut round).collect()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.1} s"),
        seconds @ 0.01.. => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{:.2} ms", seconds * 1e3),
    }
}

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
    let mut results = Results { plugins: args.plugins, rows: Vec::new() };
    let before = ticks();
    for (name, benchmark) in BENCHMARKS {
        if args.only.is_empty() || args.only.iter().any(|only| only == name) {
            benchmark(&mut results);
        }
    }
    let mut table = Table::new();
    let names = results.plugins.iter().map(|plugin| plugin.name.as_str());
    table.load_style(presets::ASCII_MARKDOWN).set_header(["Median"].into_iter().chain(names));
    table.add_rows(results.rows.into_iter().map(|(name, cells)| [vec![name], cells].concat()));
    let after = ticks();
    let [worked, stolen] = [0, 1].map(|kind| after[kind] - before[kind]);
    let share = 100.0 * stolen / (worked + stolen).max(1.0);
    println!("{table}\n\nThe machine's host kept back {share:.0}% of the CPU time asked for.");
    ExitCode::SUCCESS
}
