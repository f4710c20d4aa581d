//! This module turns one item of a device's `groups` into a bundle.

use devplug_config::Problem;
use devplug_inventory::max_replicas;
use devplug_manifests::json::{Json, Object};
use devplug_manifests::problems::Problems;
use devplug_sdk::{AbsolutePath, Permissions};
use toml::{Table, Value};

use super::usb::{self, Origin};

/// The length of a device's ID, which is a SHA-1 digest in hex digits.
const DIGEST_LEN: usize = 40;
pub(super) const DEVICE_KEYS: [&str; 2] = ["name", "groups"];
const GROUP_KEYS: [&str; 3] = ["paths", "usb", "count"];
const PATH_KEYS: [&str; 7] =
    ["path", "mountPath", "permissions", "readOnly", "type", "limit", "optional"];
const USB_KEYS: [&str; 3] = ["vendor", "product", "serial"];

/// Reads an object. The plugin silently drops a key that is misspelt or misplaced, so the importer
/// drops it too, with a warning.
pub(super) fn read_object<'a>(
    value: Json<'a>,
    keys: &[&'static str],
    problems: &mut Problems,
) -> Result<Object<'a>, Problem> {
    let object = value.object(keys, problems)?;
    let lists: [(&str, &[&str]); 4] = [
        ("devices", &DEVICE_KEYS),
        ("groups", &GROUP_KEYS),
        ("paths", &PATH_KEYS),
        ("usb", &USB_KEYS),
    ];
    for member in &object.unknown_members {
        let problem =
            member.unknown("key", keys).with_detail("the plugin ignores it, so it is left out");
        problems.warn(match lists.iter().find(|(_, keys)| keys.iter().any(|key| member.is(key))) {
            Some((list, _)) => problem.help(format!("it belongs in an item of `{list}`")),
            None => problem,
        });
    }
    Ok(object)
}

/// Returns the bundle for a group of the device `name`, unless the group is empty.
pub(super) fn read(
    group: Json,
    name: &str,
    origin: Origin,
    problems: &mut Problems,
) -> Result<Option<Table>, Problem> {
    let object = read_object(group, &GROUP_KEYS, problems)?;
    let mut bundle = Table::from_iter([("name".into(), name.into())]);
    let (key, tables): (&str, Result<Vec<Table>, Problem>) =
        match (object.get_non_zero("paths"), object.get_non_zero("usb")) {
            (Some(_), Some(usb)) => {
                let problem = usb.problem("a group cannot have both `paths` and `usb`");
                return Err(problem.help("make two groups"));
            }
            (None, None) => {
                problems
                    .warn(group.problem("this group has no `paths` and no `usb`; it is left out"));
                return Ok(None);
            }
            (Some(paths), None) => {
                bundle.insert("pair_by".into(), "order".into());
                let items = paths.items(problems).into_iter();
                ("files", items.map(|item| read_path(item, problems)).collect())
            }
            (None, Some(list)) => {
                let items = list.items(problems).into_iter();
                let read = |item| {
                    usb::read(item, &read_object(item, &USB_KEYS, problems)?, origin, problems)
                };
                ("usb", items.map(read).collect())
            }
        };
    bundle.insert("id".into(), "sha1".into());
    bundle.extend(above_one(&object, "count", problems)?.map(|count| ("copies".into(), count)));
    bundle.insert(key.into(), Value::Array(tables?.into_iter().map(Value::Table).collect()));
    Ok(Some(bundle))
}

/// Returns a number unless it is the default, for which the plugin takes both 0 and 1.
fn above_one(
    object: &Object,
    key: &str,
    problems: &mut Problems,
) -> Result<Option<Value>, Problem> {
    let Some(value) = object.get(key) else { return Ok(None) };
    let (number, max) = (value.integer(problems)?, max_replicas(DIGEST_LEN));
    if number > max {
        let help = "the kubelet's device list holds 4 MiB, which is about that many IDs";
        return Err(value.problem(format!("`{key}` must be {max} at most")).help(help));
    }
    Ok((number > 1).then(|| number.into()))
}

fn read_path(item: Json, problems: &mut Problems) -> Result<Table, Problem> {
    if item.0.scalar().is_some() {
        return Err(item.problem("expected an object here").help("write `path:` before the path"));
    }
    let object = read_object(item, &PATH_KEYS, problems)?;
    object.get_non_zero("path").ok_or_else(|| item.problem("`path` is missing here"))?;
    let mut file = Table::new();
    for (theirs, ours) in [("path", "path"), ("mountPath", "container_path")] {
        if let Some(value) = object.get_non_zero(theirs) {
            value.placeholder().map_or(Ok(()), Err)?;
            let path: AbsolutePath =
                value.text(problems)?.trim().parse().map_err(|e| value.problem(e))?;
            file.insert(ours.into(), path.as_str().into());
        }
    }
    let file_type = object.get_non_zero("type").map(|v| v.choice(&["Device", "Mount"], problems));
    let is_mount = file_type.transpose()? == Some(1);
    let (unused, user) = if is_mount { ("permissions", "Device") } else { ("readOnly", "Mount") };
    if let Some(value) = object.get_non_zero(unused) {
        problems
            .warn(value.problem(format!("`{unused}` is only for `type: {user}`; it is left out")));
    }
    if is_mount {
        file.insert("mount".into(), true.into());
        file.extend(object.flag("readOnly", problems)?.then(|| ("read_only".into(), true.into())));
    } else {
        let permissions = match object.get_non_zero("permissions") {
            Some(value) => {
                let text = value.text(problems)?;
                text.parse::<Permissions>().map_err(|error| value.problem(error))?.to_string()
            }
            None => "rwm".to_owned(),
        };
        file.insert("permissions".into(), permissions.into());
    }
    file.extend(object.flag("optional", problems)?.then(|| ("optional".into(), true.into())));
    file.extend(above_one(&object, "limit", problems)?.map(|limit| ("limit".into(), limit)));
    Ok(file)
}
