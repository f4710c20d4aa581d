//! This module describes how a file runs a plugin. A container, a chart's values and an operator's
//! custom resource all come down to the same: flags, environment variables and a config file.

use devplug_config::Problem;

use crate::place::Place;
use crate::tree::{Node, Value};

/// Linux starts no program with a longer argument.
const MAX_FLAG_BYTES: usize = 128 << 10;

/// One way in which a file runs the plugin.
#[derive(Debug, Clone, Default)]
pub struct Installation {
    /// A name by which `--key` chooses it, beside the name of its object or release.
    pub name: Option<String>,
    /// The container's image, with its tag.
    pub image: Option<String>,
    /// The flags, without their dashes.
    pub flags: Vec<(String, Node)>,
    /// The environment variables. A value that comes from outside the file is null.
    pub env: Vec<(String, Node)>,
    /// The configs that it contains, each with its key, as text or as a tree.
    pub configs: Vec<(String, Node)>,
    /// The names of the ConfigMaps that may have its config.
    pub config_maps: Vec<Node>,
    /// The key of the config that a node gets by default.
    pub default_key: Option<String>,
    /// The settings of the container that chooses among its configs by a label of the node.
    pub sidecar: Option<Box<Installation>>,
    /// Whether a config that is in the same object or release is its own.
    pub mounts_configs: bool,
    /// Whether its flags say all that matters, so that it needs no config file.
    pub is_complete: bool,
    /// The setting that turns the plugin off, if there is one.
    pub turned_off: Option<Node>,
    /// The problems that count only if this installation is the one that is imported.
    pub warnings: Vec<Problem>,
    /// The errors, which count on the same condition as the warnings.
    pub errors: Vec<Problem>,
}

impl Installation {
    /// Reads a container, in the form of a pod or in that of the common charts.
    pub fn of_container(place: &Place) -> Self {
        let (name, image) = (place.container_name(), place.image());
        let mut this = Self { name, image, mounts_configs: true, ..Self::default() };
        for source in place.node.items_at("envFrom") {
            let paths = ["configMapRef.name", "secretRef.name", "configMap", "secret"];
            let name = paths.iter().find_map(|path| source.text_at(path));
            match name.and_then(|name| place.config_map(name)) {
                Some(data) => this.read_env(data, place),
                None => this.warnings.push(
                    source
                        .problem("these environment variables are not in this file, so they do not count")
                        .help("add their ConfigMap to the file, after a line `---`"),
                ),
            }
        }
        place.node.get("env").into_iter().for_each(|env| this.read_env(env, place));
        this.read_flags(&["command", "args", "extraArgs"].map(|k| place.node.items_at(k)).concat());
        let volumes = place.outwards().find_map(|outer| outer.node.get("volumes"));
        let volumes = volumes.map_or(&[][..], Node::items).iter();
        let names = volumes.filter_map(|v| v.get("configMap.name").or(v.get("secret.secretName")));
        this.config_maps.extend(names.cloned());
        let persistence = place.outwards().find_map(|outer| outer.node.get("persistence"));
        let volumes = persistence.map_or(&[][..], Node::pairs).iter().map(|pair| &pair.value);
        let volumes = volumes.filter(|volume| volume.text_at("type") == Some("configMap"));
        this.config_maps.extend(volumes.filter_map(|volume| volume.get("name")).cloned());
        this
    }

    /// Adds environment variables, which are a list of names and values, or a map.
    pub fn read_env(&mut self, env: &Node, place: &Place) {
        let value = |variable: &Node| {
            let reference = variable.get("valueFrom.configMapKeyRef");
            let referred = || {
                place.config_map(reference?.text_at("name")?)?.member(reference?.text_at("key")?)
            };
            match variable.get("value").or_else(referred) {
                Some(value) => value.clone(),
                None if variable.has_any(&["valueFrom"]) => variable.with(Value::Null),
                None if variable.is_map() => variable.with_text(""),
                None => variable.with_text(variable.scalar().unwrap_or_default()),
            }
        };
        let by_key = env.pairs().iter().map(|pair| (&*pair.key, &pair.value));
        let listed = env.items().iter().filter_map(|item| Some((item.text_at("name")?, item)));
        self.env.extend(by_key.chain(listed).map(|(name, node)| (name.to_owned(), value(node))));
    }

    /// Adds the flags of a command line. A flag with no value has the value `true`.
    pub fn read_flags(&mut self, words: &[Node]) {
        fn flag(word: &Node) -> Option<&str> {
            let text = word.scalar()?.strip_prefix('-')?;
            let text = text.strip_prefix('-').unwrap_or(text);
            text.starts_with(|c: char| c.is_ascii_alphabetic()).then_some(text)
        }
        let words = split_script(words);
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            let Some(text) = flag(word) else { continue };
            let (name, value) = match text.split_once(['=', ' ']) {
                Some((name, value)) => (name, word.with_text(value)),
                None => {
                    let value = words.next_if(|next| flag(next).is_none());
                    (text, value.cloned().unwrap_or_else(|| word.with_text("true")))
                }
            };
            self.flags.push((name.to_owned(), self.expand(value)));
        }
    }

    /// Replaces each `$(NAME)` with the value of that environment variable, as Kubernetes does.
    fn expand(&self, value: Node) -> Node {
        let Some(text) = value.scalar().filter(|text| text.contains("$(")) else { return value };
        let name = text.strip_prefix("$(").and_then(|rest| rest.strip_suffix(')'));
        if let Some(whole) = name.and_then(|name| self.variable(name)) {
            return whole.clone();
        }
        let mut parts = text.split("$(");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let known = part.split_once(')').and_then(|(name, rest)| {
                let text = self.variable(name)?.scalar()?;
                (expanded.len() < MAX_FLAG_BYTES).then_some([text, rest])
            });
            expanded.extend(known.unwrap_or(["$(", part]));
        }
        value.with_text(&expanded)
    }

    /// Returns each value of a flag.
    pub fn values_of<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a Node> {
        self.flags.iter().filter(move |(name, _)| name == flag).map(|(_, value)| value)
    }

    /// Returns the last value of a flag.
    pub fn flag<'a>(&'a self, flag: &'a str) -> Option<&'a Node> {
        self.values_of(flag).last()
    }

    /// Returns the last value of an environment variable.
    pub fn variable(&self, variable: &str) -> Option<&Node> {
        self.env.iter().rfind(|(name, _)| name == variable).map(|(_, value)| value)
    }
}

/// Returns the words of the script if `words` are like `sh -c SCRIPT`, and else `words` themselves.
fn split_script(words: &[Node]) -> Vec<Node> {
    let split = || {
        let [shell, .., option, script] = words else { return None };
        let option = option.scalar()?.strip_prefix('-')?;
        let is_script = shell.scalar()?.ends_with("sh") && option.contains('c');
        let words = shlex::split(script.scalar().filter(|_| is_script)?)?;
        // A short option is for one of the script's other commands, as in `set -e`.
        let words = words.iter().filter(|word| word.len() > 4 || !word.starts_with('-'));
        Some(words.map(|word| script.with_text(word)).collect())
    };
    split().unwrap_or_else(|| words.to_vec())
}

/// Returns the last part of a path, which is the key of the file in its ConfigMap.
pub fn file_name(path: &Node) -> Option<String> {
    path.scalar()?.rsplit('/').next().map(str::to_owned)
}

/// Returns the first two numbers of a version such as `v25.10.1`, or of a range such as `~0.17`.
pub fn version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.trim_start_matches(['v', '~', '=']).split(['.', '-', '@']);
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
