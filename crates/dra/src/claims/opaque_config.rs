//! This module reads the options in the opaque configs of an allocation.

use std::collections::{BTreeMap, BTreeSet};

use devplug_inventory::{ClaimOptions, quote_claim_text as quote};
use k8s_openapi::api::resource::v1::DeviceAllocationConfiguration as Config;
use serde_json::{Map, Value};

use crate::driver::Driver;

const FROM_CLASS: &str = "FromClass";
const FORM: &str = "write `parameters: {options: {NAME: VALUE}}`";

/// Returns the driver's configs. `classes` has the DeviceClass of each allocated request.
///
/// Kubernetes 1.34 records a class's config as if it were for all requests. So if there are several
/// classes, such a config is given back to the requests of those that have it.
pub(super) async fn of_driver(
    mut configs: Vec<Config>,
    driver: &Driver,
    classes: BTreeMap<&str, &str>,
) -> Result<Vec<Config>, String> {
    configs.retain(|config| config.opaque.as_ref().is_some_and(|one| *one.driver == *driver.name));
    let is_unclear = |config: &Config| config.source == FROM_CLASS && is_for_all(config);
    if BTreeSet::from_iter(classes.values()).len() > 1 && configs.iter().any(is_unclear) {
        let specs = driver.context.api.device_classes().await.map_err(|failure| failure.reason)?;
        for config in configs.iter_mut().filter(|config| is_unclear(config)) {
            let opaque = serde_json::to_value(&config.opaque).unwrap_or_default();
            let has_it = |class: &str| {
                let own = specs.get(class).and_then(|spec| spec["config"].as_array());
                own.is_some_and(|all| all.iter().any(|one| one["opaque"] == opaque))
            };
            let requests = classes.iter().filter(|(_, class)| has_it(class));
            config.requests = Some(requests.map(|(request, _)| (*request).to_owned()).collect());
            if is_for_all(config) {
                return Err(
                    "a DeviceClass's config has changed since the allocation; delete the pod"
                        .into(),
                );
            }
        }
    }
    Ok(configs)
}

fn is_for_all(config: &Config) -> bool {
    config.requests.as_ref().is_none_or(Vec::is_empty)
}

/// Returns the options that `configs` give to one request, which may be a subrequest. For each
/// option, the claim wins over the class, and a later config over an earlier one.
pub(super) fn options(configs: &[Config], request: &str) -> Result<ClaimOptions, String> {
    let names_request =
        |name: &String| name == request || Some(&**name) == request.split('/').next();
    let applies = |config: &&Config| {
        is_for_all(config) || config.requests.iter().flatten().any(names_request)
    };
    let mut applying = Vec::from_iter(configs.iter().filter(applies));
    applying.sort_by_key(|config| config.source != FROM_CLASS);
    let mut options = ClaimOptions::new();
    for Config { opaque, source, .. } in applying {
        let Some(opaque) = opaque else { continue };
        let source = if source == FROM_CLASS { "DeviceClass" } else { "claim" };
        let refuse =
            |why: String| format!("the {source}'s config for {} {why}; {FORM}", opaque.driver);
        options.extend(read(&opaque.parameters.0).map_err(refuse)?);
    }
    Ok(options)
}

fn read(parameters: &Value) -> Result<ClaimOptions, String> {
    let parameters = parameters.as_object().ok_or("is no object")?;
    // Other drivers' parameters have the first two, so people write them out of habit.
    if let Some(key) =
        parameters.keys().find(|key| !["apiVersion", "kind", "options"].contains(&&***key))
    {
        return Err(format!("has the unknown key {}", quote(key)));
    }
    let options: Option<&Map<String, Value>> = match parameters.get("options") {
        None | Some(Value::Null) => None,
        Some(other) => Some(other.as_object().ok_or("has `options` that are no object")?),
    };
    let option = |(name, value): (&String, &Value)| {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
        let texts = items.map(|item| match item {
            Value::String(text) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(item.to_string()),
            _ => Err(format!(
                "gives the option {} neither a value nor a list of values",
                quote(name)
            )),
        });
        Ok((name.clone(), texts.collect::<Result<_, String>>()?))
    };
    options.into_iter().flatten().map(option).collect()
}
