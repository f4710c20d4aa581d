//! An entry's fixed `nodes`, `mounts` and `env`.

use devplug_inventory::Grant;
use devplug_sdk::{AbsolutePath, Edits, Kind, Merge, Mount, Node, Variable};

use crate::item::{Item, Table};
use crate::problem::Problem;

pub(crate) fn read(entry: &Table) -> Result<Edits, Problem> {
    let items = |key: &str| entry.get(key).map(Item::items).unwrap_or_default();
    let mut edits = Edits::default();
    for item in items("nodes") {
        let (host_path, container_path, permissions) = paths(item, "permissions")?;
        let permissions = permissions.map(Item::parse).transpose()?.unwrap_or_default();
        if host_path.as_str().contains(['*', '?']) {
            return Err(item.problem("`nodes` takes no globs").help("name each node"));
        }
        edits.nodes.push(Node { host_path, container_path, permissions, alias: None });
    }
    for item in items("mounts") {
        let (host_path, container_path, read_only) = paths(item, "read_only")?;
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

/// A bare path, or a table of both paths and the key `extra`.
fn paths<'a>(
    item: Item<'a>,
    extra: &str,
) -> Result<(AbsolutePath, AbsolutePath, Option<Item<'a>>), Problem> {
    if !item.is_table() {
        if item.string()?.contains(":/") {
            let problem = item.problem("a bare path cannot name the container's side");
            return Err(problem.help("write `{ host_path = \"...\", container_path = \"...\" }`"));
        }
        return Ok((item.parse()?, item.parse()?, None));
    }
    let table = item.table()?;
    table.allow(&["host_path", "container_path", extra])?;
    let host_path = table.require("host_path")?;
    Ok((
        host_path.parse()?,
        table.get("container_path").unwrap_or(host_path).parse()?,
        table.get(extra),
    ))
}
