//! One description of a section of `world.yaml`, from which both its reader and its schema follow.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use world_core::{Diagnostic, yaml::Node};

pub enum Shape {
    /// A single value of these JSON types, and how to read its text.
    One(&'static [&'static str], fn(&str) -> Result<Value, String>),
    /// A list, or a single value that stands for a list of one.
    Each(&'static Shape),
    /// A map whose keys the user chooses.
    Named(fn(&str) -> Result<(), String>, &'static Shape),
    /// Several lists, so that sections can share keys.
    Keys(&'static [&'static [Key]]),
    /// Keys, or a single value that stands for this one of them.
    Short(&'static str, &'static [&'static [Key]]),
    /// Keys, of which these must be given.
    Needs(&'static [&'static str], &'static Shape),
    /// Whatever is there is for another reader.
    Unread,
}

pub struct Key {
    pub name: &'static str,
    pub about: &'static str,
    pub shape: Shape,
}

pub const fn key(name: &'static str, about: &'static str, shape: Shape) -> Key {
    Key { name, about, shape }
}

impl Shape {
    /// As JSON, with each value in the form that its type is stored in. It is whole only if no mistake was added.
    pub fn read(&self, node: &Node, mistakes: &mut Vec<Diagnostic>) -> Value {
        let mut fields = Map::new();
        match self {
            Self::One(_, read) => {
                let text = node.text().filter(|_| !node.is_null());
                let read = text.ok_or_else(|| "expected a single value".to_owned()).and_then(read);
                return read
                    .map_err(|complaint| mistakes.push(bad_value(node, &complaint)))
                    .unwrap_or_default();
            }
            Self::Each(shape) => {
                return items(node).iter().map(|item| shape.read(item, mistakes)).collect();
            }
            Self::Named(check, shape) => {
                for [name, value] in entries(node, mistakes) {
                    let text = name.text().unwrap_or_default();
                    mistakes.extend(check(text).err().map(|complaint| bad_value(name, &complaint)));
                    fields.insert(text.into(), shape.read(value, mistakes));
                }
            }
            Self::Keys(lists) => {
                let keys = || lists.iter().copied().flatten();
                for [name, value] in entries(node, mistakes) {
                    match keys().find(|key| Some(key.name) == name.text()) {
                        Some(key) => {
                            drop(fields.insert(key.name.into(), key.shape.read(value, mistakes)))
                        }
                        None => mistakes.push(unknown(name, keys().map(|key| key.name))),
                    }
                }
            }
            Self::Short(name, lists) if node.entries().is_none() => {
                fields.insert((*name).into(), shape_of(name, lists).read(node, mistakes));
            }
            Self::Short(name, lists) => {
                mistakes.extend(lacking(node, name));
                return Self::Keys(lists).read(node, mistakes);
            }
            Self::Needs(names, shape) => {
                mistakes.extend(names.iter().filter_map(|name| lacking(node, name)));
                return shape.read(node, mistakes);
            }
            Self::Unread => return Value::Null,
        }
        fields.into()
    }

    /// The default stands in if a mistake was added.
    pub(super) fn read_as<T: DeserializeOwned + Default>(
        &self,
        node: &Node,
        mistakes: &mut Vec<Diagnostic>,
    ) -> T {
        let before = mistakes.len();
        serde_json::from_value(self.read(node, mistakes)).unwrap_or_else(|error| {
            mistakes
                .extend((mistakes.len() == before).then(|| bad_value(node, &error.to_string())));
            T::default()
        })
    }

    pub fn schema(&self) -> Value {
        match self {
            Self::One(types, _) => json!({"type": types}),
            Self::Each(shape) => {
                json!({"anyOf": [{"type": "array", "items": shape.schema()}, shape.schema(), {"type": "null"}]})
            }
            Self::Named(_, shape) => {
                json!({"type": ["object", "null"], "additionalProperties": shape.schema()})
            }
            Self::Keys(lists) => {
                let describe = |key: &Key| {
                    let mut schema = key.shape.schema();
                    schema["description"] = key.about.into();
                    (key.name, schema)
                };
                let properties: Value = lists.iter().copied().flatten().map(describe).collect();
                json!({"type": ["object", "null"], "additionalProperties": false, "properties": properties})
            }
            Self::Short(name, lists) => {
                let mut whole = Self::Keys(lists).schema();
                (whole["type"], whole["required"]) = ("object".into(), json!([name]));
                json!({"anyOf": [shape_of(name, lists).schema(), whole]})
            }
            Self::Needs(names, shape) => {
                let mut schema = shape.schema();
                (schema["type"], schema["required"]) = ("object".into(), json!(names));
                schema
            }
            Self::Unread => json!({}),
        }
    }
}

fn shape_of(name: &str, lists: &'static [&'static [Key]]) -> &'static Shape {
    let key = lists.iter().copied().flatten().find(|key| key.name == name);
    &key.expect("a short form stands for one of its keys").shape
}

fn lacking(node: &Node, name: &str) -> Option<Diagnostic> {
    let is_given = node.get(name).is_some_and(|value| !items(value).is_empty());
    let missing = || Diagnostic::error("missing-key", format!("`{name}` is missing"));
    (!is_given).then(|| missing().at(node.span(), ""))
}

/// What follows `; ` in the complaint is its help.
pub(super) fn bad_value(node: &Node, complaint: &str) -> Diagnostic {
    let (message, help) = complaint
        .split_once("; ")
        .map_or((complaint, None), |(message, help)| (message, Some(help.to_owned())));
    Diagnostic { help, ..Diagnostic::error("bad-value", message).at(node.span(), "") }
}

pub(super) fn entries<'a, 't>(
    node: &'a Node<'t>,
    mistakes: &mut Vec<Diagnostic>,
) -> &'a [[Node<'t>; 2]] {
    if node.entries().is_none() && !node.is_null() {
        mistakes.push(bad_value(node, "expected keys with values"));
    }
    node.entries().unwrap_or_default()
}

pub(super) fn items<'a, 't>(node: &'a Node<'t>) -> &'a [Node<'t>] {
    node.items().unwrap_or(if node.is_null() { &[] } else { std::slice::from_ref(node) })
}

pub(super) fn unknown(
    name: &Node,
    known: impl IntoIterator<Item = &'static str> + Clone,
) -> Diagnostic {
    let typed = name.text().unwrap_or_default();
    let listed =
        format!("the keys here are {}", known.clone().into_iter().collect::<Vec<_>>().join(", "));
    Diagnostic::error("unknown-key", format!("unknown key `{typed}`"))
        .at(name.span(), "")
        .help(listed)
        .suggest(typed, known)
}
