//! This module asks the kernel what sysfs does not show. A netlink call can block.

pub(crate) mod address;
pub(crate) mod devlink;
pub(crate) mod route;
pub(crate) mod socket;

pub(crate) use address::{Origin, addresses};
pub(crate) use devlink::ddp_profile;
pub(crate) use route::{Family, default_route_interfaces, interface_name};
