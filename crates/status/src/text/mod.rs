//! This module lays each report out for a terminal.

mod causes;
pub mod devices;
pub mod diff;
pub mod explain;
pub mod status;
mod table;
mod tone;
pub mod topology;

pub use tone::Tone;
