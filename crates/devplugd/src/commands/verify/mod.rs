//! `devplugd verify` looks for mistakes in a vendor's backend. [`Report`] is its JSON output, so
//! fields may only be added.

mod checks;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use devplug_config::{self as config, BackendConfig, Config, Diagnostic, Features, Severity};
use devplug_daemon::Settings;
use devplug_health::Faults;
use devplug_inventory::{DeviceAssignment, Entry, Holds, Offers};
use devplug_sdk::wire::ScanReply;
use devplug_sdk::{Description, Notes, ScanRequest};
use devplug_status::escape::printable;
use devplug_worker::{Outage, Supervisor};
use serde::Serialize;
use toml_writer::{ToTomlValue, TomlStringBuilder};

use super::exit::Exit;
use super::output;
use crate::cli::VerifyArgs;
use checks::{Baseline, Problem, Problems};

/// The scans are spread over this many worker processes.
const WORKERS: u32 = 3;
/// The run ends after this many slow or failed scans, because more would only make the user wait.
const MAX_BAD_SCANS: usize = 3;
/// The text shows this many problems of each kind.
const MAX_PER_KIND: usize = 10;

#[derive(Serialize)]
struct Report {
    library: String,
    passed: bool,
    /// Whether the settings came from the config.
    configured: bool,
    devices: usize,
    scans: usize,
    median_scan_ms: Option<f64>,
    longest_scan_ms: Option<f64>,
    problems: BTreeSet<Problem>,
}

/// The state of one run against a backend.
struct Verifier<'a> {
    settings: &'a Settings,
    supervisor: Supervisor,
    notes: Notes,
    faults: Faults,
    baseline: Baseline,
    times: Vec<Duration>,
    problems: Problems,
}

pub async fn verify(settings: &Settings, args: &VerifyArgs) -> Exit {
    match examine(settings, args).await {
        Ok(report) => {
            let exit = if report.passed { Exit::Success } else { Exit::Failed };
            output::print_report(&report, &args.output, render, exit)
        }
        Err(errors) => {
            errors.iter().for_each(|error| settings.log.report(error));
            Exit::BadUsage
        }
    }
}

async fn examine(settings: &Settings, args: &VerifyArgs) -> Result<Report, Vec<Diagnostic>> {
    let library = args.library.canonicalize().or_else(|_| std::path::absolute(&args.library));
    let library = library.unwrap_or_else(|_| args.library.clone());
    let named = named_in_config(settings, &library)?;
    let configured = named.is_some();
    let (mut config, index) =
        named.map_or_else(|| with_defaults(&library, settings.config.features), Ok)?;
    let mut verifier = Verifier {
        settings,
        supervisor: Supervisor::new(settings.launch(&config.backends[index])),
        notes: Notes::new(),
        faults: Faults::default(),
        baseline: Baseline::default(),
        times: Vec::new(),
        problems: Problems::default(),
    };
    match verifier.supervisor.describe().await.cloned() {
        Ok(description) => {
            verifier.problems.check_description(&description);
            let known =
                config.backends[index].library_key().map(|key| (key, Ok(description.clone())));
            let errors = config.apply_descriptions(&known.into_iter().collect());
            // If the description is bad, the errors are the backend's and not the config's.
            if !errors.is_empty() && verifier.problems.passed() {
                return Err(errors);
            }
            verifier.run(&config.backends[index], &description, args).await;
        }
        Err(outage) => verifier.problems.error("load", outage),
    }

    let Verifier { baseline, mut times, problems, .. } = verifier;
    times.sort();
    let ms = |time: &Duration| (time.as_secs_f64() * 1e6).round() / 1e3;
    Ok(Report {
        library: library.display().to_string(),
        passed: problems.passed(),
        configured,
        devices: baseline.count(),
        scans: times.len(),
        median_scan_ms: times.get(times.len() / 2).map(ms),
        longest_scan_ms: times.last().map(ms),
        problems: problems.0,
    })
}

/// Returns the config and the index of the backend that uses `library`, if the config has one.
fn named_in_config(
    settings: &Settings,
    library: &Path,
) -> Result<Option<(Config, usize)>, Vec<Diagnostic>> {
    if !settings.config.is_named && !settings.config.path.exists() {
        return Ok(None);
    }
    let config = settings.config.load()?;
    let is_ours = |backend: &BackendConfig| {
        let path = backend.library.as_ref().map(|path| Path::new(path.as_str()));
        path.is_some_and(|path| path.canonicalize().is_ok_and(|path| path == library))
    };
    Ok(config.backends.iter().position(is_ours).map(|index| (config, index)))
}

fn with_defaults(library: &Path, features: Features) -> Result<(Config, usize), Vec<Diagnostic>> {
    let path = TomlStringBuilder::new(&library.to_string_lossy()).as_basic().to_toml_value();
    Ok((config::parse(&format!("[backend.vendor]\nlibrary = {path}"), library, features)?, 0))
}

impl Verifier<'_> {
    async fn run(&mut self, backend: &BackendConfig, description: &Description, args: &VerifyArgs) {
        self.supervisor.configure(self.settings.launch(backend));
        // A last entry takes the devices that the config does not, so that they are checked too.
        let rest = "example.com/verify".parse().map(Entry::new);
        let entries: Vec<Entry> = backend.entries.iter().cloned().chain(rest).collect();
        let mut failures = 0;
        for number in 0..args.scans {
            // The worker is restarted, because a device ID must stay the same across processes.
            if number % args.scans.div_ceil(WORKERS) == 0 && number > 0 {
                self.supervisor.stop();
            }
            match self.scan(&entries, description, number).await {
                Ok(offers) => {
                    self.problems.check_offers(&offers, self.settings, &mut self.baseline)
                }
                Err(outage) => {
                    failures += 1;
                    self.problems.outage(&outage);
                }
            }
            let slow = self.times.iter().filter(|time| **time > args.slow).count();
            if slow + failures >= MAX_BAD_SCANS {
                break;
            }
        }
        if let Some(longest) = self.times.iter().max().filter(|time| **time > args.slow) {
            let message = format!("a scan took {longest:.1?}, which is over {:?}", args.slow);
            self.problems.error("slow_scan", message);
        }
        if self.baseline.count() == 0 && !self.times.is_empty() {
            self.problems.warning("no_devices", "it finds no device here, so little was checked");
        }
    }

    /// Every second scan accepts changes, and each of those asks for another device.
    async fn scan(
        &mut self,
        entries: &[Entry],
        description: &Description,
        number: u32,
    ) -> Result<Offers, Outage> {
        self.supervisor.open().await?;
        let (notes, faults, start) = (self.notes.clone(), self.faults.open(), Instant::now());
        let mut requested = Vec::from_iter(self.baseline.nth_device(number as usize / 2));
        requested.extend(faults.iter().map(|fault| fault.device.clone()));
        let request =
            ScanRequest { events: Vec::new(), full: number.is_multiple_of(2), faults, notes };
        let ScanReply { mut snapshot, removed, .. } =
            self.supervisor.scan(request, Some(requested.clone())).await?;
        self.times.push(start.elapsed());
        match removed {
            Some(removed) => self.problems.check_changes(
                (&snapshot.devices, &removed),
                &requested,
                &self.baseline,
            ),
            None => self.problems.check_ids(&snapshot.devices, &mut self.baseline),
        }
        self.problems.check_devices(&snapshot.devices, description);
        self.faults.apply(&mut snapshot, Duration::ZERO, Instant::now());
        self.notes = snapshot.notes;

        // Only a healthy device has to be grantable, so the others are not checked further.
        snapshot
            .devices
            .retain(|device| device.health.reason().is_none() && device.findings.is_empty());
        let assignment =
            DeviceAssignment::new(entries, snapshot.devices, &Holds::default(), &[].into());
        let answers = self.supervisor.edits(&assignment.requests()).await?;
        Ok(assignment.complete(answers))
    }
}

fn render(report: &Report) -> String {
    let mut lines: Vec<String> = Vec::new();
    let problems: Vec<&Problem> = report.problems.iter().collect();
    for kind in problems.chunk_by(|a, b| a.check == b.check) {
        for Problem { severity, check, message } in kind.iter().take(MAX_PER_KIND) {
            let severity = if *severity == Severity::Error { "error" } else { "warning" };
            lines.push(format!("{severity}[{check}]: {}", printable(message)));
        }
        if kind.len() > MAX_PER_KIND {
            lines.push(format!("  and {} more of this kind", kind.len() - MAX_PER_KIND));
        }
    }
    let result = if report.passed { "passed" } else { "failed" };
    lines.push(format!("{} {result}", printable(&report.library)));
    if let Report { median_scan_ms: Some(median), longest_scan_ms: Some(longest), .. } = report {
        let source = if report.configured { "from the config" } else { "the defaults" };
        lines.push(format!("  settings: {source}\n  devices: {}", report.devices));
        lines.push(format!(
            "  scans: {}, median {median:.1} ms, longest {longest:.1} ms",
            report.scans
        ));
    }
    lines.join("\n")
}
