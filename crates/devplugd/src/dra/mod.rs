//! The DRA front end as the rest of the binary sees it, whether or not it is built in.

#[cfg(not(feature = "dra"))]
mod absent;
#[cfg(feature = "dra")]
mod present;

#[cfg(not(feature = "dra"))]
pub use absent::{Dra, Shelf};
#[cfg(feature = "dra")]
pub use present::{Dra, Shelf};
