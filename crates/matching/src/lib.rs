//! This crate has the small languages of the config: selectors for devices and for nodes, templates
//! for resources' names, and the rules for labels. The inventory exports them again, beside the
//! entries that are made of them.

pub mod display;
pub mod label;
mod node_selector;
mod pattern;
mod selector;
mod template;

pub use node_selector::NodeSelector;
pub use pattern::Pattern;
pub use selector::{Condition, Selector};
pub use template::NameTemplate;
