//! Some plugins take the domain of their resources' names from a flag.

use devplug_sdk::ResourceName;

/// Checks that `text` can be the domain of a resource's name.
pub fn parse_domain(text: &str) -> Result<String, String> {
    let name = format!("{text}/a").parse::<ResourceName>();
    name.map(|_| text.to_owned()).map_err(|error| error.rule().to_owned())
}
