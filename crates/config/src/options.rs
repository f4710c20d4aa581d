//! This module reads the options that a backend declares.

use devplug_sdk::{Description, Field, Kind, Options, Shape, Value};

use crate::item::{Item, Table};
use crate::misplaced;
use crate::problem::Problem;

/// The declaration of one key of a table.
pub(crate) struct OptionKey {
    pub(crate) name: String,
    pub(crate) field: Field,
    /// The keys of each table, if the option is a list of tables.
    pub(crate) inner: Option<Vec<OptionKey>>,
}

/// Arranges `fields` as the config nests them. A backend declares the keys of a list of tables as
/// further fields, with dotted names.
pub(crate) fn nest(fields: &[Field]) -> Vec<OptionKey> {
    let within = |field: &Field, name: &str| {
        let rest = field.name.strip_prefix(name)?.strip_prefix('.').filter(|rest| *rest != "*")?;
        Some(Field { name: rest.to_owned(), ..field.clone() })
    };
    let is_outer = |field: &&Field| {
        fields.iter().filter_map(Field::tables_name).all(|name| within(field, name).is_none())
    };
    let key = |field: &Field| OptionKey {
        name: field.tables_name().unwrap_or(&field.name).to_owned(),
        field: field.clone(),
        inner: field.tables_name().map(|name| {
            nest(&Vec::from_iter(fields.iter().filter_map(|field| within(field, name))))
        }),
    };
    fields.iter().filter(is_outer).map(key).collect()
}

/// Returns the options of an entry that a claim could set, which are those that are no tables.
pub(crate) fn for_claims(description: &Description) -> Vec<Field> {
    let keys = nest(&description.resource_options).into_iter().filter(|key| key.inner.is_none());
    keys.map(|key| key.field).filter(|field| !matches!(field.shape, Shape::Table(_))).collect()
}

impl OptionKey {
    /// Returns the key for which a single value stands, in place of a table of this list.
    pub(crate) fn sole_required_key(&self) -> Option<&Self> {
        let [required] = &self.field.choices[..] else { return None };
        self.inner.as_ref()?.iter().find(|key| key.name == *required)
    }

    fn read(&self, item: Item, description: &Description) -> Result<Value, Problem> {
        let read_item = |item: Item| match &self.inner {
            Some(inner) => self.read_table(item, inner, description).map(Value::Table),
            None => item.option(&self.field, &[]),
        };
        match &self.field.shape {
            Shape::One => read_item(item),
            Shape::Table(keys) => item.option(&self.field, keys),
            Shape::List => {
                item.items().into_iter().map(read_item).collect::<Result<_, _>>().map(Value::List)
            }
        }
    }

    fn read_table(
        &self,
        item: Item,
        inner: &[Self],
        description: &Description,
    ) -> Result<Options, Problem> {
        if let Some(key) = self.sole_required_key().filter(|_| !item.is_table()) {
            return Ok([(key.name.clone(), key.read(item, description)?)].into());
        }
        let table = item.table()?;
        let options = table.read_keys(inner, &[], description)?;
        self.field.choices.iter().try_for_each(|key| table.require(key).map(drop))?;
        Ok(options)
    }
}

impl Table<'_> {
    /// Reads the options that a backend declares in `fields`. Refuses any key that is in neither
    /// `fields` nor `others`.
    pub(crate) fn options(
        &self,
        fields: &[Field],
        others: &[&str],
        description: &Description,
    ) -> Result<Options, Problem> {
        self.read_keys(&nest(fields), others, description)
    }

    fn read_keys(
        &self,
        keys: &[OptionKey],
        others: &[&str],
        description: &Description,
    ) -> Result<Options, Problem> {
        let names = keys.iter().map(|key| key.name.as_str());
        let known = Vec::from_iter(names.chain(others.iter().copied()));
        misplaced::check_keys(self, &known, Some(description)).map_err(|problem| {
            let unknown = self.first_unknown_key(&known).map(|key| *key.get_ref());
            let has_it =
                |key: &&OptionKey| key.inner.iter().flatten().any(|k| Some(&*k.name) == unknown);
            match keys.iter().find(has_it) {
                Some(list) => problem.help(format!("it belongs in an item of `{}`", list.name)),
                None => problem,
            }
        })?;
        let fields = Vec::from_iter(keys.iter().map(|key| key.field.clone()));
        let read = |key: &OptionKey, item: Item| {
            key.read(item, description).map_err(|problem| match item.string() {
                Ok(text) => misplaced::explain_value(problem, text, &key.field, &fields),
                Err(_) => problem,
            })
        };
        let given = keys.iter().filter_map(|key| Some((key, self.get(&key.name)?)));
        given.map(|(key, item)| Ok((key.name.clone(), read(key, item)?))).collect()
    }
}

impl Item<'_> {
    /// Reads one value of an option. The value is nested in one table for each item of `keys`,
    /// which gives the type of that table's keys.
    pub(crate) fn option(self, field: &Field, keys: &[Kind]) -> Result<Value, Problem> {
        let Some((kind, inner)) = keys.split_first() else {
            self.check_choice(field)?;
            return self.value(field.kind);
        };
        let mut values = Options::new();
        for (key, item) in self.table()?.iter() {
            let name = kind.parse(key.get_ref()).map_err(|e| Problem::new(Some(key.span()), e))?;
            if values.insert(name.to_string(), item.option(field, inner)?).is_some() {
                return Err(Problem::new(Some(key.span()), format!("{name} is here twice")));
            }
        }
        Ok(Value::Table(values))
    }
}
