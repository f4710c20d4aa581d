//! This crate reads YAML, JSON and TOML, and finds a device plugin's config and settings in them:
//! in manifests, Helm values and GitOps releases. It names no plugin.
//!
//! `devplug-import` implements [`plugin::Plugin`] for each plugin, and passes it to
//! [`search::translate`].

pub mod installation;
pub mod json;
pub mod place;
pub mod plugin;
pub mod problems;
pub mod search;
pub mod sources;
pub mod syntax;
pub mod tree;
