//! This module describes where a value stands in a file.

use crate::tree::Node;

/// A value, with all that is around it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The value itself.
    pub node: &'a Node,
    /// The key of the value, or of the list that it is in.
    pub key: &'a str,
    /// The map that has the key.
    pub parent: Option<&'a Place<'a>>,
    /// What the value belongs to.
    pub owner: &'a Owner,
    /// Whether the value may be all of a chart's values.
    pub may_be_values: bool,
    /// The objects of the file that another may refer to by name.
    pub referable: &'a [Node],
}

/// The document, Kubernetes object or Helm release that a value belongs to.
#[derive(Debug, Clone, Default)]
pub struct Owner {
    /// The position at which it starts, which tells it from others of the same name.
    pub(crate) start: usize,
    /// The name of the object or release. A document that is neither has its number.
    pub name: String,
    pub(crate) is_named: bool,
    /// The name or the address of a release's chart.
    pub chart: Option<String>,
    /// The version of that chart, or a range of versions.
    pub chart_version: Option<String>,
    /// The names of the files and ConfigMaps with further values, which are not in this file.
    pub(crate) missing_values: Vec<Node>,
    /// A patch of the release that changes a container's arguments or environment.
    pub(crate) patch: Option<Node>,
    /// Whether all of a release's values are among the missing ones.
    pub(crate) has_no_values: bool,
}

impl<'a> Place<'a> {
    /// Returns this place and those around it, from the inside out.
    pub fn outwards(&self) -> impl Iterator<Item = &Place<'a>> {
        std::iter::successors(Some(self), |place| place.parent)
    }

    /// Returns whether this is a container. A pod has a list of them, and common charts a map.
    pub fn is_container(&self) -> bool {
        self.outwards().take(2).any(|place| place.key == "containers")
    }

    /// Returns a container's name, after that of its controller in a chart or else of its object.
    pub fn container_name(&self) -> Option<String> {
        let own = self.node.text_at("name").unwrap_or(self.key);
        let is_controller = |place: &&Place| place.parent.is_some_and(|p| p.key == "controllers");
        let outer =
            self.outwards().find(is_controller).map_or(&*self.owner.name, |place| place.key);
        self.is_container().then(|| format!("{outer}/{own}"))
    }

    /// Returns whether these are the values of a chart or a subchart whose name has one of `words`.
    pub fn is_chart(&self, words: &[&str]) -> bool {
        let name = if self.may_be_values { self.owner.chart.as_deref() } else { Some(self.key) };
        name.is_some_and(|name| words.iter().any(|word| name.contains(word)))
    }

    /// Returns the container's image with its tag. A chart may give it once for all containers.
    pub fn image(&self) -> Option<String> {
        let image = self.outwards().find_map(|place| place.node.get("image"))?;
        let name = image.scalar().or(image.text_at("repository")).unwrap_or_default();
        Some(image.text_at("tag").map_or(name.to_owned(), |tag| format!("{name}:{tag}")))
    }

    /// Returns the data of the ConfigMap or Secret of this name.
    pub fn config_map(&self, name: &str) -> Option<&'a Node> {
        self.named(name).find_map(data)
    }

    /// Returns the objects that a reference to this name may mean.
    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = &'a Node> {
        self.referable.iter().filter(move |object| object.text_at("metadata.name") == Some(name))
    }
}

/// Returns the keys and texts of a ConfigMap or a Secret.
pub(crate) fn data(object: &Node) -> Option<&Node> {
    match object.text_at("kind")? {
        "ConfigMap" => object.get("data"),
        "Secret" => object.get("stringData"),
        _ => None,
    }
}
