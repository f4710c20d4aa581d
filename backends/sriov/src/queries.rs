//! This module lists the reads and netlink calls of this backend that can block.
//!
//! They wait for firmware, or for the kernel's network lock, which a driver can keep for seconds.
//! Each card has its own background thread, so a stuck card delays no other.

use std::sync::Arc;
use std::time::Duration;

use devplug_sdk::{Host, PciAddress};
use devplug_sysfs::{BackgroundReader, BlockingFile, BlockingRead};

use crate::netlink::{self, Family, Origin};

/// A scan waits this long for all values that have never been read.
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Query {
    /// Reads an attribute that never changes.
    Constant(BlockingFile),
    /// Reads an attribute that changes with the link.
    LinkDependent(BlockingFile),
    /// Asks for a card's DDP package. The package is loaded with the driver, so a new interface
    /// index means that it may have changed.
    Ddp(PciAddress, Option<u32>),
    /// Asks for one address of this origin on each interface, in lines of a name and an address.
    /// It sorts before the routes, so the addresses are known whenever the routes are.
    Addresses(Origin),
    /// Asks for the interfaces that default routes leave through, joined by spaces.
    Routes(Family),
}

/// A query yields text, no value, or the reason why the value is unknown.
pub(crate) type QueryResult = Result<Option<String>, String>;

/// Runs queries against the kernel.
pub(crate) struct KernelQueries;

pub(crate) type QueryReader = BackgroundReader<KernelQueries>;

impl BlockingRead for KernelQueries {
    /// The address names the card, and is `None` for addresses and routes.
    type Key = (Option<PciAddress>, Query);
    type Value = QueryResult;
    type Group = Option<PciAddress>;
    const THREAD_NAME: &'static str = "sriov-query";

    fn group((card, _): &Self::Key) -> Self::Group {
        *card
    }

    fn read(&self, (_, query): &Self::Key) -> QueryResult {
        match query {
            Query::Constant(file) | Query::LinkDependent(file) => {
                file.read().map_err(|error| error.to_string())
            }
            Query::Ddp(address, _) => {
                netlink::ddp_profile(*address).map_err(|error| error.to_string())
            }
            Query::Addresses(origin) => netlink::addresses(*origin)
                .map(|all| Some(all.iter().map(|(name, ip)| format!("{name} {ip}\n")).collect()))
                .map_err(|error| error.to_string()),
            Query::Routes(family) => netlink::default_route_interfaces(*family)
                .map(|names| Some(names.join(" ")))
                .map_err(|error| error.to_string()),
        }
    }

    /// A failure may be temporary, because a driver shows its interface before it answers devlink.
    fn can_change((_, query): &Self::Key, result: &QueryResult) -> bool {
        !matches!(query, Query::Constant(_) | Query::Ddp(..)) || result.is_err()
    }
}

pub(crate) fn reader(host: Arc<dyn Host>) -> QueryReader {
    BackgroundReader::new(KernelQueries, host, TIMEOUT)
}

impl Query {
    /// Returns the latest result for `card`, and queues the query if that is missing or stale.
    pub(crate) fn get(self, reader: &mut QueryReader, card: Option<PciAddress>) -> QueryResult {
        let result = reader.get((card, self)).cloned();
        result.unwrap_or_else(|| Err("the kernel has not answered yet".to_owned()))
    }
}
