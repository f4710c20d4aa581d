//! This crate has all that the author of a devplugd backend needs: the device model and the
//! [`Backend`] trait. Devices enter the flow as these types: a backend returns a [`Snapshot`] from
//! its worker process, and the daemon turns that into resources for the kubelet.
//!
//! A backend knows hardware and nothing of Kubernetes. It reports the devices that it finds, and
//! says what a container needs in order to use them. The daemon does the rest.
//!
//! Implement [`Backend`] in a crate of type `cdylib`, and [`export!`] it. A library that is built
//! once loads in every later daemon.
//!
//! # How the SDK grows
//!
//! Source that compiles with one release compiles with every later one, even if it has full struct
//! literals, exhaustive patterns and matches with no wildcard.
//!
//! - A released struct or enum is frozen. It gains no field, no variant and no `#[non_exhaustive]`.
//! - [`Backend`] gains only methods and constants that have defaults. [`Host`] gains only methods
//!   that have defaults, because a constant would rule out `dyn Host`.
//! - All else comes as new functions and new types. A new struct or enum is `#[non_exhaustive]` or
//!   has private fields, so that it can grow, and a new struct has a constructor.
//!
//! The same rules apply to [`wire`] and [`abi`], which say how the protocol gains a call.

pub mod abi;
mod backend;
mod cdi;
mod changes;
mod describe;
mod device;
mod doctor;
mod edits;
mod extended_edits;
mod invalid;
mod labels;
mod name;
mod path;
mod pci;
mod scan;
mod size;
pub mod text;
mod value;
mod version;
pub mod wire;

pub use backend::{Backend, Error, Host, Labeller, Prepare, PrepareRequest, Setup};
pub use cdi::CdiKind;
pub use changes::{Changes, ChangesRequest};
pub use describe::{Check, DefaultResource, Description, Field, ListVariable, Shape, Trigger};
pub use device::{Device, Effect, Finding, Health, Locality};
pub use doctor::DoctorCheck;
pub use edits::{
    CdiEntry, Edits, EditsRequest, HostFile, Merge, Mount, Node, ResourceEdits, Variable,
};
pub use extended_edits::{CdiHook, ExtendedEdits, ExtendedEditsRequest};
pub use invalid::Invalid;
pub use labels::{ConfigEntry, Labels, LabelsRequest};
pub use name::{DeviceId, ResourceName};
pub use path::{AbsolutePath, Permissions};
pub use pci::PciAddress;
pub use scan::{Event, Fault, Notes, ScanRequest, Snapshot};
pub use size::Size;
pub use value::{Kind, Options, Value};
pub use version::Version;
