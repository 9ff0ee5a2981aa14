//! One description of a nested section of `world.yaml`, from which both its reader and its schema follow.

use serde_json::{Map, Value, json};
use world_core::{Diagnostic, yaml::Node};

use super::file::{bad_value, entries, items, unknown};

pub enum Shape {
    /// A single value of these JSON types, and how to read its text.
    One(&'static [&'static str], fn(&str) -> Result<Value, String>),
    /// A list, or a single value that stands for a list of one.
    Each(&'static Shape),
    /// A map whose keys the user chooses.
    Named(fn(&str) -> Result<(), String>, &'static Shape),
    /// Several lists, so that sections can share keys.
    Keys(&'static [&'static [Key]]),
}

pub struct Key {
    pub name: &'static str,
    pub about: &'static str,
    pub shape: Shape,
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
        }
        fields.into()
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
        }
    }
}
