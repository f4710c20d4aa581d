//! This module defines what the import must know of each plugin: how to recognize its config and
//! its installations in a file, and how to translate them.

use devplug_config::Problem;

use crate::installation::Installation;
use crate::place::Place;
use crate::problems::Problems;
use crate::sources::Sources;
use crate::syntax::Syntax;
use crate::tree::Node;

/// A device plugin whose config can be imported.
pub trait Plugin {
    /// The formats of the plugin's config.
    const SYNTAX: Syntax;
    /// The kinds of file that have the plugin's config, for the message that a file has none.
    const FILES: &str;

    /// Returns whether a map is the plugin's own config.
    fn is_config(&self, place: &Place) -> bool;

    /// Returns whether a text that does not parse is meant to be the plugin's config. The argument
    /// is in lower case.
    fn resembles_config(&self, text: &str) -> bool;

    /// Recognizes an installation by settings that only this plugin has.
    fn by_settings(&self, place: &Place) -> Option<Installation>;

    /// Recognizes an installation by a name, such as a chart's. This is asked only if no other is
    /// inside it, because an umbrella chart often has the name of the chart that it contains.
    fn by_name(&self, place: &Place) -> Option<Installation>;

    /// Returns the installations that several of the file's Kubernetes objects make together.
    fn across(&self, _objects: &[Node]) -> Vec<Installation> {
        Vec::new()
    }

    /// Returns the plugin again if it can give each node another config of a map.
    fn by_node(&self) -> Option<&dyn ByNode> {
        None
    }

    /// Returns the TOML for the plugin's config file, if it has one, and its installation.
    fn translate(
        &self,
        config: Option<&Node>,
        installation: &Installation,
        sources: &mut Sources,
        problems: &mut Problems,
    ) -> Result<String, Problem>;
}

/// A plugin that chooses among the configs of a map on each node. The map's values are texts or
/// trees, and a ConfigMap alone has no installation.
pub trait ByNode {
    /// Returns whether the plugin has several configs in `map`, and is installed so that it
    /// chooses.
    fn chooses_among(&self, map: &[(&str, &Node)], installation: Option<&Installation>) -> bool;

    /// Returns the TOML for all nodes.
    fn translate_map(
        &self,
        map: &[(&str, &Node)],
        installation: Option<&Installation>,
        sources: &mut Sources,
        problems: &mut Problems,
    ) -> Result<String, Problem>;
}
