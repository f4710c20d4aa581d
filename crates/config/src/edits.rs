//! This module reads an entry's `nodes`, `mounts` and `env`, which add device files, mounts and
//! environment variables to a container.

use devplug_inventory::Grant;
use devplug_sdk::{AbsolutePath, Edits, Kind, Merge, Mount, Node, Variable};

use crate::item::{Item, Table};
use crate::problem::Problem;

pub(crate) fn read(entry: &Table) -> Result<Edits, Problem> {
    let items = |key: &str| entry.get(key).map(Item::items).unwrap_or_default();
    let mut edits = Edits::default();
    for item in items("nodes") {
        let (host_path, container_path, permissions) = read_path_mapping(item, "permissions")?;
        let permissions = permissions.map(Item::parse).transpose()?.unwrap_or_default();
        if host_path.as_str().contains(['*', '?']) {
            return Err(item.problem("`nodes` takes no globs").help("name each device file"));
        }
        edits.nodes.push(Node { host_path, container_path, permissions, alias: None });
    }
    for item in items("mounts") {
        let (host_path, container_path, read_only) = read_path_mapping(item, "read_only")?;
        let read_only = read_only.map_or(Ok(false), Item::boolean)?;
        edits.mounts.push(Mount { host_path, container_path, read_only });
    }
    for (name, item) in entry.get("env").map(Item::table).transpose()?.iter().flat_map(Table::iter)
    {
        let variable = Variable::new(name.get_ref(), item.text(Kind::String)?, Merge::Set);
        edits.env.push(variable.map_err(|error| Problem::new(Some(name.span()), error))?);
    }
    Grant::check(&edits).map_err(|refusal| entry.problem(refusal))?;
    Ok(edits)
}

/// Reads a bare path, or a table. Returns the host path, the container path, and the value of
/// `extra_key`.
fn read_path_mapping<'a>(
    item: Item<'a>,
    extra_key: &str,
) -> Result<(AbsolutePath, AbsolutePath, Option<Item<'a>>), Problem> {
    if !item.is_table() {
        if item.string()?.contains(":/") {
            let problem = item.problem("a bare path cannot name the container's side");
            return Err(problem.help("write `{ host_path = \"...\", container_path = \"...\" }`"));
        }
        return Ok((item.parse()?, item.parse()?, None));
    }
    let table = item.table()?;
    table.deny_unknown_keys(&["host_path", "container_path", extra_key])?;
    let host_path = table.require("host_path")?;
    Ok((
        host_path.parse()?,
        table.get("container_path").unwrap_or(host_path).parse()?,
        table.get(extra_key),
    ))
}
