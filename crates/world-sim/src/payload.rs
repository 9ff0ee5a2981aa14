//! An event's free data.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

/// A JSON object, sorted by key. A [`Map`] takes 600 bytes however little it holds, and there may be millions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Payload(Box<[(Box<str>, Value)]>);

impl Payload {
    /// Empty unless the value is an object.
    pub fn of(mut value: Value) -> Self {
        value.sort_all_objects();
        let Value::Object(map) = value else { return Self::default() };
        let mut entries = Vec::with_capacity(map.len());
        entries.extend(map.into_iter().map(|(key, value)| (key.into(), value)));
        Self(entries.into())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (&**key, value))
    }

    /// `None` for the empty path too.
    pub fn get(&self, path: &[String]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        let found = self.0.binary_search_by(|(key, _)| (**key).cmp(first)).ok()?;
        rest.iter().try_fold(&self.0[found].1, |value, key| value.get(key))
    }

    /// Whatever stands in the way is replaced by a map.
    pub(crate) fn set(&mut self, path: &[String], value: Value) {
        let mut whole = self.to_value();
        *path.iter().fold(&mut whole, |parent, key| {
            if !parent.is_object() {
                *parent = Map::new().into();
            }
            &mut parent[key]
        }) = value;
        *self = Self::of(whole);
    }

    pub fn to_value(&self) -> Value {
        self.entries().map(|(key, value)| (key, value.clone())).collect()
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries())
    }
}
