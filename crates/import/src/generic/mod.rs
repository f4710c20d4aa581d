//! This module translates the config of generic-device-plugin. In that plugin's words, a "device"
//! is a resource, and each of its "groups" becomes one bundle of the udev backend.

mod domain;
mod group;
mod usb;

use devplug_config::Problem;
use devplug_manifests::installation::{Installation, file_name};
use devplug_manifests::json::{Json, Object};
use devplug_manifests::place::Place;
use devplug_manifests::plugin::Plugin;
use devplug_manifests::problems::Problems;
use devplug_manifests::sources::Sources;
use devplug_manifests::syntax::Syntax;
use devplug_manifests::tree::Node;
use devplug_sdk::ResourceName;
use toml::{Table, Value};

use self::usb::Origin;
use crate::toml_text::section;

const NAME: &str = "generic-device-plugin";
/// Each of the plugin's flags can be a key of its file too.
const KEYS: [&str; 8] =
    ["devices", "device", "domain", "plugin-directory", "log-level", "listen", "config", "version"];

/// The settings that `devplugd import generic` takes from its command line.
#[derive(Debug, Clone)]
pub struct Flags {
    /// The domain of the resources' names. It overrides what the file says.
    pub domain: Option<String>,
}

impl Plugin for Flags {
    const SYNTAX: Syntax = Syntax::YamlOrToml;
    const FILES: &str = "the plugin's config file, its DaemonSet, or Helm values with either";

    fn is_config(&self, place: &Place) -> bool {
        // A chart may have the list among its other values.
        has_devices(place.node) && !place.node.has_any(&["image", "deviceDomain"])
    }

    fn resembles_config(&self, text: &str) -> bool {
        text.contains("devices") && text.contains("groups") && text.contains("path")
    }

    fn by_settings(&self, place: &Place) -> Option<Installation> {
        let node = place.node;
        if !node.has_any(&["command", "args", "extraArgs", "op"])
            && !has_devices(node)
            && !node.has_any(&["deviceDomain", "env.DOMAIN"])
        {
            return None;
        }
        let installation = installation(place);
        // Other programs have a flag `--device` too.
        let has_groups = |value: &Node| value.scalar().is_none_or(|text| text.contains("groups"));
        let has_flag = installation.values_of("device").any(has_groups);
        let is_image = !node.has_any(&["op"]) && place.image().is_some_and(|i| i.contains(NAME));
        (has_flag || is_image || !installation.configs.is_empty()).then_some(installation)
    }

    fn by_name(&self, place: &Place) -> Option<Installation> {
        let has_image = place.node.has_any(&["image"]) && place.image()?.contains(NAME);
        (has_image || place.is_chart(&[NAME])).then(|| installation(place))
    }

    fn translate(
        &self,
        config: Option<&Node>,
        installation: &Installation,
        sources: &mut Sources,
        problems: &mut Problems,
    ) -> Result<String, Problem> {
        let root = config.map(|config| read_root(Json(config), problems)).transpose()?;
        let listed = root.as_ref().and_then(|root| root.get("devices").or(root.get("device")));
        let mut devices = Vec::new();
        for (flag, number) in installation.values_of("device").zip(1..) {
            let number: usize = number;
            devices.push((sources.document(flag, &format!("--device {number}"))?, Origin::Flag));
        }
        match listed {
            Some(listed) if !devices.is_empty() => problems.warn(
                listed.problem("the plugin ignores this list beside `--device`, so it is left out"),
            ),
            Some(listed) => {
                for item in listed.items(problems) {
                    devices.push((sources.document(item.0, "devices")?, Origin::File));
                }
            }
            None => {}
        }
        if devices.is_empty() {
            return Err(Problem::new(None, "this file gives the plugin no device").help(
                "import the file that has its `--device` arguments or its `devices`; if those are \
                 a chart's defaults, import what `helm template` prints",
            ));
        }
        let in_file = root.as_ref().and_then(|root| root.get_non_zero("domain"));
        let domain =
            domain::choose(self.domain.as_deref(), installation, in_file.map(|json| json.0));
        // The devices are read even without a domain, so that one run shows all errors.
        let domain = domain.map_err(|problem| problems.errors.push(problem));
        let mut toml = Toml::default();
        for (device, origin) in &devices {
            let domain = domain.as_deref().unwrap_or("example.com");
            if let Err(problem) = toml.add(Json(device), *origin, domain, problems) {
                problems.errors.push(problem);
            }
        }
        Ok([vec![section("[backend.udev]", &Table::new())], toml.bundles, toml.entries]
            .concat()
            .join("\n"))
    }
}

fn has_devices(map: &Node) -> bool {
    let list = map.member_in_any_case("devices").or(map.member_in_any_case("device"));
    list.is_some_and(|list| list.items().iter().any(|d| d.member_in_any_case("groups").is_some()))
}

/// Reads the plugin's container, a JSON patch of its arguments, or the values of a chart for it.
fn installation(place: &Place) -> Installation {
    let (node, mut installation) = (place.node, Installation::of_container(place));
    if node.text_at("path").is_some_and(|path| path.ends_with("/args")) {
        installation.read_flags(node.items_at("value"));
    }
    // A chart's own defaults can set the domain, so the image's version does not tell it.
    installation.image.take_if(|_| !place.is_container());
    let domain = node.get("deviceDomain").or(node.get("domain"));
    installation.flags.extend(domain.map(|domain| ("domain".to_owned(), domain.clone())));
    let is_config = |data: &&Node| {
        has_devices(data) || data.scalar().is_some_and(|text| text.contains("groups"))
    };
    let data = node.get("config.data").filter(|_| node.flag_at("config.enabled") != Some(false));
    if let Some(data) = data.filter(is_config) {
        installation.configs.push(("config.data".to_owned(), data.clone()));
    } else if let Some(devices) = node.get("devices").filter(|_| has_devices(node)) {
        installation
            .configs
            .push(("devices".to_owned(), node.with_map([("devices", devices.clone())])));
    }
    let key = installation.flag("config").and_then(file_name);
    installation.default_key = key.or(Some("config.yaml".to_owned()));
    installation.is_complete = installation.flag("device").is_some();
    for (flag, value) in installation.flags.iter().filter(|(flag, _)| !KEYS.contains(&&**flag)) {
        let problem = Problem::unknown(value.span.clone(), "flag", flag, &KEYS[1..]);
        installation.warnings.push(problem.with_detail("it is left out"));
    }
    installation
}

fn read_root<'a>(file: Json<'a>, problems: &mut Problems) -> Result<Object<'a>, Problem> {
    file.check_is_config(&KEYS).map_err(|problem| {
        match file.0.items().iter().any(|item| item.member_in_any_case("groups").is_some()) {
            true => problem.help("put the device in a list under `devices`"),
            false => problem.help(format!("import {}", Flags::FILES)),
        }
    })?;
    group::read_object(file, &KEYS, problems)
}

/// The tables of the generated config.
#[derive(Default)]
struct Toml {
    bundles: Vec<String>,
    entries: Vec<String>,
}

impl Toml {
    fn add(
        &mut self,
        device: Json,
        origin: Origin,
        domain: &str,
        problems: &mut Problems,
    ) -> Result<(), Problem> {
        let object = group::read_object(device, &group::DEVICE_KEYS, problems)?;
        let value = object
            .get_non_zero("name")
            .ok_or_else(|| device.problem("this device has no `name`"))?;
        let name = value.text(problems)?.trim();
        let resource: ResourceName =
            format!("{domain}/{name}").parse().map_err(|error| value.problem(error))?;
        let groups = object
            .get_non_zero("groups")
            .ok_or_else(|| device.problem("this device has no `groups`"))?;
        for item in groups.items(problems) {
            match group::read(item, name, origin, problems) {
                Ok(bundle) => {
                    self.bundles.extend(bundle.map(|b| section("[[backend.udev.bundle]]", &b)))
                }
                Err(problem) => problems.errors.push(problem),
            }
        }
        let entry = Table::from_iter([
            ("name".into(), resource.as_str().into()),
            ("backend".into(), "udev".into()),
            ("match".into(), Value::Table(Table::from_iter([("bundle".into(), name.into())]))),
        ]);
        let entry = section("[[resource]]", &entry);
        if self.entries.contains(&entry) {
            problems.warn(
                value.problem(format!("{resource} is here twice; it gets the groups of both")),
            );
        } else {
            self.entries.push(entry);
        }
        Ok(())
    }
}
