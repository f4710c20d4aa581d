//! This module converts between the DRA front end's types and those of the config and the reports.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use devplug_config::{Config, DraConfig};
use devplug_dra::{ClaimDevice, Dra, DraSettings, DriverState};
use devplug_node::Holders;
use devplug_status::dra::{Claim, ClaimedDevice, Driver, Limitation};

pub(crate) fn settings(config: &Config) -> DraSettings {
    let table = config.dra.as_ref();
    let entries = config.backends.iter().flat_map(|backend| &backend.entries);
    let extended =
        entries.filter(|entry| entry.is_extended_resource && entry.via.driver().is_some());
    DraSettings {
        driver: table.map(|dra| Arc::clone(&dra.driver)),
        release_after: table.map_or(DraConfig::RELEASE_AFTER, |dra| dra.release_after),
        has_metadata_files: table.is_none_or(|dra| dra.has_metadata_files),
        extended_resources: extended.map(|entry| entry.name.to_string()).collect(),
    }
}

pub(crate) fn drivers(dra: &Dra) -> Vec<Driver> {
    let driver = |(name, DriverState { registration, publication, limitations }): (
        Arc<str>,
        DriverState,
    )| Driver {
        name: name.to_string(),
        registration: (&registration).into(),
        published: publication.counts.is_some() && publication.obstacle.is_none(),
        slices: publication.counts.map(|(slices, _)| slices),
        devices: publication.counts.map(|(_, devices)| devices),
        reason: publication.obstacle,
        limitations: limitations.into_iter().map(limitation).collect(),
    };
    dra.drivers().into_iter().map(driver).collect()
}

fn limitation(
    devplug_dra::Limitation { feature, message, needs_action }: devplug_dra::Limitation,
) -> Limitation {
    Limitation { feature: feature.to_owned(), message, needs_action }
}

/// Returns the claims that hold devices, followed by those that were refused before they held any.
pub(crate) fn claims(dra: &Dra, holders: &Holders) -> Vec<Claim> {
    let (recorded, refused) = (dra.claims(), dra.refused());
    let unrecorded = refused.iter().map(|one| &one.claim);
    let unrecorded =
        unrecorded.filter(|one| !recorded.iter().any(|other| other.is_same_claim(one)));
    let claim = |claim: &devplug_dra::Claim| {
        let reason =
            refused.iter().find(|one| one.claim.is_same_claim(claim)).map(|one| one.reason.clone());
        let holders = holders.claims.get(&(claim.namespace.clone(), claim.name.clone()));
        let since = UNIX_EPOCH.checked_add(Duration::from_secs(claim.since));
        Claim {
            namespace: claim.namespace.clone(),
            name: claim.name.clone(),
            uid: claim.uid.clone(),
            driver: claim.driver.clone(),
            age_s: since.and_then(|since| since.elapsed().ok()).unwrap_or_default().as_secs(),
            prepared: claim.is_reset && reason.is_none(),
            devices: claim.devices.iter().map(device).collect(),
            holders: holders.into_iter().flatten().map(|holder| (**holder).clone()).collect(),
            reason,
        }
    };
    recorded.iter().chain(unrecorded).map(claim).collect()
}

fn device(device: &ClaimDevice) -> ClaimedDevice {
    ClaimedDevice {
        request: device.request.clone(),
        backend: device.backend.clone(),
        resource: device.resource.clone(),
        id: device.id.clone(),
        name: format!("{}/{}", device.pool, devplug_dra::device_name(&device.id)),
        admin_access: device.is_admin,
    }
}
