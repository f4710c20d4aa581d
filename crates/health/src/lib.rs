//! This crate decides over time which findings and faults count against a device's health. The
//! daemon's scanner passes each scan through it, before the inventory assigns the devices. It does no
//! I/O and reads no clock.

mod damper;
mod faults;

pub use damper::HealthDamper;
pub use faults::{ActiveFault, Faults};
