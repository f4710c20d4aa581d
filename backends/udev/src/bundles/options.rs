//! This module declares and reads the `[[backend.udev.bundle]]` tables.

use devplug_sdk::{Field, Kind, Options, Value};

use crate::wildcards::Glob;

/// The kubelet's list has no room for more IDs than this.
const MAX_COUNT: usize = 65_536;

pub(crate) fn fields() -> Vec<Field> {
    let files = [
        Field::new(
            "path",
            Kind::Path,
            "A device file, a symbolic link or a directory on the host. It may have wildcards.",
        ),
        Field::new(
            "container_path",
            Kind::Path,
            "The path in the container or, with a final slash, its directory. Default: the path \
             that matched.",
        ),
        Field::new("permissions", Kind::Permissions, "The container's access. Default: `rw`."),
        Field::list("driver", Kind::String, "The drivers whose device files match. Default: any."),
        Field::new("optional", Kind::Boolean, "Whether a device may lack this file."),
        Field::new(
            "mount",
            Kind::Boolean,
            "Whether the container gets a mount, and not a device file.",
        ),
        Field::new("read_only", Kind::Boolean, "Whether the mount is read-only."),
        Field::new(
            "limit",
            Kind::Integer,
            "With `pair_by = \"order\"`, the number of devices that each match may be part of. \
             Default: 1.",
        ),
    ];
    let usb = [
        Field::new("vendor", Kind::HexId, "The vendor ID."),
        Field::new("product", Kind::HexId, "The product ID."),
        Field::new("serial", Kind::String, "The serial number. Default: any."),
    ];
    let name = "The value of the attribute `bundle`. Several tables may have the same name.";
    let keys = [
        vec![Field::new("name", Kind::String, name)],
        Field::tables("files", "The files of each device.", files, &["path"]),
        Field::tables(
            "usb",
            "USB devices whose raw device files all go into each device. One must be present.",
            usb,
            &["vendor", "product"],
        ),
        vec![
            Field::new(
                "pair_by",
                Kind::String,
                "Which matches of several paths belong together. Default: `hardware`.",
            )
            .one_of(["hardware", "order"]),
            Field::new(
                "id",
                Kind::String,
                "What a device's ID is made of: its hardware's name, or a SHA-1 digest of its \
                 paths. Default: `hardware`.",
            )
            .one_of(["hardware", "sha1"]),
            Field::new(
                "copies",
                Kind::Integer,
                "The number of devices, each with its own ID, that have the same files. Default: 1.",
            ),
        ],
    ];
    Field::tables("bundle", "Devices that are made of several files.", keys.concat(), &["name"])
}

pub(super) struct Bundle {
    pub(super) files: Vec<FilePattern>,
    pub(super) usb: Vec<Options>,
    pub(super) pairs_by_order: bool,
    pub(super) has_sha1_ids: bool,
    pub(super) copies: usize,
}

/// One item of a bundle's `files`.
pub(super) struct FilePattern {
    pub(super) path: String,
    pub(super) glob: Glob,
    pub(super) drivers: Option<Value>,
    pub(super) container_path: Option<String>,
    pub(super) permissions: Option<String>,
    pub(super) is_optional: bool,
    pub(super) is_mount: bool,
    pub(super) is_read_only: bool,
    pub(super) limit: usize,
}

/// Returns the name of each bundle, with the bundle or with what is wrong with it. A bad bundle
/// must not stop the backend's other devices.
pub(super) fn read(options: &Options) -> Vec<(String, Result<Bundle, String>)> {
    let named = |table: &Options| (text(table, "name").unwrap_or_default(), Bundle::read(table));
    tables(options, "bundle").map(named).collect()
}

impl Bundle {
    fn read(table: &Options) -> Result<Self, String> {
        let bundle = Self {
            files: tables(table, "files").map(FilePattern::read).collect::<Result<_, _>>()?,
            usb: tables(table, "usb").cloned().collect(),
            pairs_by_order: text(table, "pair_by").is_some_and(|value| value == "order"),
            has_sha1_ids: text(table, "id").is_some_and(|value| value == "sha1"),
            copies: count(table, "copies")?,
        };
        match bundle.files.is_empty() && bundle.usb.is_empty() {
            true => Err("the bundle has neither `files` nor `usb`".to_owned()),
            false => Ok(bundle),
        }
    }
}

impl FilePattern {
    fn read(table: &Options) -> Result<Self, String> {
        let is_set = |key: &str| table.get(key) == Some(&Value::Boolean(true));
        let path = text(table, "path").unwrap_or_default();
        if is_set("read_only") && !is_set("mount") {
            return Err(format!(
                "`read_only` is for a mount; for the device file {path}, write `permissions = \"r\"`"
            ));
        }
        Ok(Self {
            glob: Glob::parse(&path)?,
            path,
            drivers: table.get("driver").cloned(),
            container_path: text(table, "container_path"),
            permissions: text(table, "permissions"),
            is_optional: is_set("optional"),
            is_mount: is_set("mount"),
            is_read_only: is_set("read_only"),
            limit: count(table, "limit")?,
        })
    }
}

fn tables<'a>(table: &'a Options, key: &str) -> impl Iterator<Item = &'a Options> {
    table.get(key).into_iter().flat_map(Value::items).filter_map(Value::as_table)
}

fn text(table: &Options, key: &str) -> Option<String> {
    table.get(key).and_then(Value::as_str).map(str::to_owned)
}

fn count(table: &Options, key: &str) -> Result<usize, String> {
    let count = table.get(key).and_then(Value::as_integer).unwrap_or(1).try_into().ok();
    let count = count.filter(|count| (1..=MAX_COUNT).contains(count));
    count.ok_or_else(|| format!("`{key}` must be from 1 to {MAX_COUNT}"))
}
