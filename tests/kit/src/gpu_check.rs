//! This module checks the NVIDIA backend against a machine's real GPUs. It only reads the GPUs, and
//! all that the daemon writes goes to the rig's directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{Rig, entry, eventually_eq};

const RESOURCE: &str = "nvidia.com/gpu";
const QUERY: &str =
    "--query-gpu=uuid,index,compute_cap,pci.bus_id,memory.total,mig.mode.current,name";

/// Each device's attributes as text, keyed by the device's UUID.
type Devices = BTreeMap<String, BTreeMap<&'static str, String>>;

/// The results of [`check_gpus`].
#[derive(Debug, Default)]
pub struct Findings {
    /// One line for each check, which starts with `ok`, `note` or `FAIL`.
    pub lines: Vec<String>,
}

impl Findings {
    /// Returns the lines of the checks that failed.
    pub fn failures(&self) -> impl Iterator<Item = &String> {
        self.lines.iter().filter(|line| line.starts_with("FAIL"))
    }

    fn check(&mut self, holds: bool, what: impl std::fmt::Display) {
        self.lines.push(format!("{}  {what}", if holds { "ok  " } else { "FAIL" }));
    }
}

/// Compares the devices with those that `smi` reports, serves them to the stand-in kubelet, and
/// looks for each path that a container would get. `settings` go in `[backend.nvidia]`, and `host`
/// stands for `/` in the paths of device files.
pub fn check_gpus(rig: &Rig, smi: &Path, settings: &str, host: &Path) -> Findings {
    let mut findings = Findings::default();
    let ways = "cdi = true\noptions.hand_over = [\"variable\", \"nodes\"]";
    rig.config(&format!("[backend.nvidia]\n{settings}\n{}", entry(RESOURCE, "nvidia", ways)));
    match compare(rig, smi, &mut findings) {
        Ok(healthy) if !healthy.is_empty() => serve(rig, &healthy, host, &mut findings),
        Ok(_) => findings.check(false, "there is no healthy device to serve"),
        Err(reason) => findings.check(false, reason),
    }
    findings
}

/// Compares the backend's devices with nvidia-smi's, and returns the IDs of the healthy ones.
fn compare(rig: &Rig, smi: &Path, findings: &mut Findings) -> Result<BTreeSet<String>, String> {
    let theirs = ask(smi)?;
    let outcome = rig.run(&["devices", "--json"]);
    let survey: Value = serde_json::from_str(&outcome.stdout).map_err(|_| outcome.stderr)?;
    if let Some(reason) = survey["backends"][0]["reason"].as_str() {
        return Err(format!("the backend does not run: {reason}"));
    }
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let offered = list(&survey["resources"][0]["devices"]);
    let ours: BTreeMap<String, Value> = offered
        .iter()
        .cloned()
        .chain(list(&survey["unoffered"]))
        .map(|d| (text(&d["id"]), d))
        .collect();
    for id in ours.keys().filter(|id| !theirs.contains_key(*id)) {
        findings.check(false, format!("{id} is unknown to nvidia-smi"));
    }
    for (id, attributes) in &theirs {
        let Some(device) = ours.get(id) else {
            findings.check(false, format!("{id} was not found"));
            continue;
        };
        for (name, expected) in attributes {
            let found = match *name {
                "offered" => offered.contains(device).to_string(),
                _ => text(&device["attributes"][name]),
            };
            let holds = agree(name, &found, expected);
            let contrast =
                if holds { String::new() } else { format!(", but nvidia-smi says {expected}") };
            findings.check(holds, format!("{id}: {name} is {found}{contrast}"));
        }
    }
    for device in &offered {
        let health = device["reason"].as_str().unwrap_or("it is healthy");
        findings.check(device["healthy"] == true, format!("{}: {health}", text(&device["id"])));
    }
    Ok(offered.iter().filter(|device| device["healthy"] == true).map(|d| text(&d["id"])).collect())
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn agree(name: &str, ours: &str, theirs: &str) -> bool {
    match name {
        "memory" => {
            mebibytes(ours).zip(theirs.parse().ok()).is_some_and(|(a, b)| a.abs_diff(b) <= 1)
        }
        "pci_address" => format!("{ours:0>16}").eq_ignore_ascii_case(&format!("{theirs:0>16}")),
        // Some drivers' listings leave a variant such as `+me` out.
        "profile" => ours.starts_with(theirs),
        _ => ours == theirs,
    }
}

fn mebibytes(size: &str) -> Option<u64> {
    let (number, unit) =
        size.split_at(size.find(|c: char| !c.is_ascii_digit()).unwrap_or(size.len()));
    let power = ["", "Ki", "Mi", "Gi", "Ti"].iter().position(|known| *known == unit)?;
    Some((number.parse::<u64>().ok()? << (10 * power)) >> 20)
}

fn ask(smi: &Path) -> Result<Devices, String> {
    let run = |args: &[&str]| match Command::new(smi).args(args).output() {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Ok(output) => Err(format!(
            "nvidia-smi failed: {}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim()
        )),
        Err(error) => Err(format!("cannot run {}: {error}", smi.display())),
    };
    let mut devices = Devices::new();
    for line in run(&[QUERY, "--format=csv,noheader,nounits"])?.lines() {
        let fields: Vec<&str> = line.splitn(7, ',').map(str::trim).collect();
        let [uuid, index, capability, address, memory, mig, model] = fields[..] else {
            return Err(format!("cannot read nvidia-smi's line {line:?}"));
        };
        let offered = (mig != "Enabled" && !model.ends_with("DGX Display")).to_string();
        let all = [
            ("index", index),
            ("compute_capability", capability),
            ("pci_address", address),
            ("memory", memory),
            ("model", model),
            ("offered", &offered),
        ];
        // nvidia-smi prints a value that it cannot determine in brackets.
        let known = all.into_iter().filter(|(_, value)| !value.starts_with('['));
        devices
            .insert(uuid.to_owned(), known.map(|(name, value)| (name, value.to_owned())).collect());
    }
    for line in run(&["-L"])?.lines() {
        if let ["MIG", profile, "Device", index, "(UUID:", uuid] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        {
            let all = [
                ("profile", profile),
                ("mig_index", index.trim_end_matches(':')),
                ("offered", "true"),
            ];
            devices.insert(
                uuid.trim_end_matches(')').to_owned(),
                all.map(|(name, value)| (name, value.to_owned())).into(),
            );
        }
    }
    Ok(devices)
}

fn serve(rig: &Rig, healthy: &BTreeSet<String>, host: &Path, findings: &mut Findings) {
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(true, || kubelet.seen(RESOURCE).listed);
    let listed = BTreeSet::from_iter(kubelet.seen(RESOURCE).healthy());
    findings.check(
        listed == *healthy,
        format!("the kubelet's first list has {} healthy devices", listed.len()),
    );
    let grant = match kubelet.admit("pod", RESOURCE, listed.len()) {
        Ok(admitted) => admitted.grant,
        Err(refusal) => {
            return findings.check(false, format!("a pod is refused: {}", refusal.message()));
        }
    };
    let variable = grant.env.get("NVIDIA_VISIBLE_DEVICES").cloned().unwrap_or_default();
    let named = BTreeSet::from_iter(variable.split(',').map(str::to_owned));
    findings.check(named == listed, format!("a pod gets NVIDIA_VISIBLE_DEVICES={variable}"));

    let mut nodes = BTreeSet::from_iter(grant.nodes.into_iter().map(|node| node.host_path));
    let (mut files, mut names) = (BTreeSet::new(), BTreeSet::new());
    for file in fs::read_dir(rig.path("cdi")).into_iter().flatten().flatten() {
        let spec: Value = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
        let devices = spec["devices"].as_array().unwrap();
        names.extend(
            devices
                .iter()
                .map(|device| format!("{}={}", text(&spec["kind"]), text(&device["name"]))),
        );
        for edits in devices.iter().chain([&spec]).map(|part| &part["containerEdits"]) {
            let paths = |key: &str| {
                edits[key].as_array().into_iter().flatten().map(|item| text(&item["hostPath"]))
            };
            nodes.extend(paths("deviceNodes"));
            files.extend(paths("mounts"));
        }
    }
    findings
        .check(grant.cdi_devices.len() == listed.len(), "a pod gets a CDI name for each device");
    for device in &grant.cdi_devices {
        findings.check(names.contains(&device.name), format!("{} is in the spec", device.name));
    }
    let nodes = nodes.iter().map(|node| host.join(node.trim_start_matches('/')));
    for path in nodes.chain(files.iter().map(Into::into)) {
        findings.check(path.exists(), format!("{} exists", path.display()));
    }
    let warnings = daemon.records("the backend warns");
    findings
        .lines
        .extend(warnings.iter().map(|record| format!("note  {}", text(&record["warning"]))));
}
