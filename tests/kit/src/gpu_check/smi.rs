//! This module compares the devices that the backend finds with those that `nvidia-smi` shows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::findings::{Findings, text};
use crate::Rig;

const QUERY: &str =
    "--query-gpu=uuid,index,compute_cap,pci.bus_id,memory.total,mig.mode.current,name";

/// Each device's attributes as text, keyed by the device's UUID.
type Devices = BTreeMap<String, BTreeMap<&'static str, String>>;

/// Compares the backend's devices with nvidia-smi's, and returns the IDs of the healthy ones.
pub(super) fn compare(
    rig: &Rig,
    smi: &Path,
    findings: &mut Findings,
) -> Result<BTreeSet<String>, String> {
    let theirs = ask(smi).inspect_err(|reason| findings.check(false, reason)).ok();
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
    for id in ours.keys().filter(|id| theirs.as_ref().is_some_and(|all| !all.contains_key(*id))) {
        findings.check(false, format!("{id} is unknown to nvidia-smi"));
    }
    for (id, attributes) in theirs.iter().flatten() {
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
