//! This target fuzzes patterns and name templates, and the matcher that indexes them.
//!
//! Each line adds to the latest entry or device. `TYPE` is the first letter of a name in [`KINDS`],
//! and also names the attribute.
//!
//! ```text
//! eTEMPLATE             an entry
//! m                     a table of its `match`
//! x                     a table of its `exclude`
//! cTYPE PATTERN|...     a condition of the latest table
//! d                     a device
//! aTYPE VALUE|...       one of its attributes
//! ```

#![no_main]

use devplug_inventory::{Condition, Entry, NameTemplate, Pattern, Selector};
use devplug_sdk::{Device, DeviceId, Kind, Value};

const KINDS: [(&str, Kind); 10] = [
    ("text", Kind::String),
    ("caseless", Kind::Caseless),
    ("integer", Kind::Integer),
    ("boolean", Kind::Boolean),
    ("version", Kind::Version),
    ("hex", Kind::HexId),
    ("address", Kind::PciAddress),
    ("size", Kind::Size),
    ("path", Kind::Path),
    ("rights", Kind::Permissions),
];

#[derive(Default)]
struct Case {
    entries: Vec<Entry>,
    is_excluding: bool,
    devices: Vec<Device>,
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut case = Case::default();
    // The checks compare all entries with each other, for each device.
    for line in input.lines().take(48) {
        case.add(line);
    }
    devplug_fuzz::check_matching(&case.entries, &case.devices);
});

impl Case {
    fn add(&mut self, line: &str) -> Option<()> {
        match line.split_at_checked(1)? {
            ("e", text) => {
                let template: NameTemplate = text.parse().ok()?;
                assert_eq!(template.to_string().parse().as_ref(), Ok(&template));
                self.entries.push(Entry::new(template));
            }
            (key @ ("m" | "x"), _) => {
                self.is_excluding = key == "x";
                self.selector()?.get_or_insert(Selector(Vec::new())).0.push(Vec::new());
            }
            ("c", rest) => {
                let (attribute, kind, texts) = typed(rest)?;
                let patterns = texts.split('|').filter_map(|text| pattern(kind, text)).collect();
                let condition = Condition { attribute: attribute.into(), patterns };
                self.selector()?.as_mut()?.0.last_mut()?.push(condition);
            }
            ("d", _) => self.devices.push(Device::new(DeviceId::fit("d"))),
            ("a", rest) => {
                let (attribute, kind, texts) = typed(rest)?;
                let mut items = Vec::from_iter(texts.split('|').filter_map(|t| value(kind, t)));
                let value = if items.len() == 1 { items.remove(0) } else { Value::List(items) };
                self.devices.last_mut()?.set(attribute, value);
            }
            _ => {}
        }
        Some(())
    }

    fn selector(&mut self) -> Option<&mut Option<Selector>> {
        let entry = self.entries.last_mut()?;
        Some(if self.is_excluding { &mut entry.exclude } else { &mut entry.matches })
    }
}

fn typed(text: &str) -> Option<(&str, Kind, &str)> {
    let (letter, rest) = text.split_at_checked(1)?;
    let (_, kind) = KINDS.iter().find(|(name, _)| name.starts_with(letter))?;
    Some((letter, *kind, rest.strip_prefix(' ')?))
}

fn pattern(kind: Kind, text: &str) -> Option<Pattern> {
    let pattern = Pattern::parse(kind, text).ok()?;
    // A value that is copied from a device into a `match` must select that device.
    if let Ok(value) = kind.parse(text) {
        assert!(pattern.matches(&value), "{kind:?} {text:?} does not match itself");
    }
    Some(pattern)
}

fn value(kind: Kind, text: &str) -> Option<Value> {
    let value = kind.parse(text).ok()?;
    assert_eq!(kind.parse(&value.to_string()).as_ref(), Ok(&value));
    Some(value)
}
