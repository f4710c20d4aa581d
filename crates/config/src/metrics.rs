//! This module reads the table `[metrics]`.

use std::net::{Ipv4Addr, SocketAddr};

use devplug_sdk::Kind;

use crate::item::Item;
use crate::keys;
use crate::problem::Problem;

/// Returns the address to listen on.
pub(crate) fn read(item: Item) -> Result<SocketAddr, Problem> {
    let table = item.table()?;
    table.deny_unknown_keys(&keys::names(keys::METRICS))?;
    let item = table.require("listen")?;
    let text = item.text(Kind::Integer)?.trim().replace("localhost:", "127.0.0.1:");
    let port =
        text.trim_start_matches(':').parse().map(|port| (Ipv4Addr::UNSPECIFIED, port).into());
    port.or_else(|_| text.parse()).map_err(|_| {
        let help = "write it like \"127.0.0.1:9420\", \"[::]:9420\" or 9420";
        item.problem("this is not an address with a port").help(help)
    })
}
