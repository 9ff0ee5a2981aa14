//! Text and JSON with `$variables` in them. A value stays apart from the text until it is escaped.

use serde::Serialize;
use serde_json::Value;
use world_core::diagnostic::nearest;

use crate::event::Field;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Template {
    pub pieces: Vec<Piece>,
    /// It is one variable without braces, which keeps its type in JSON.
    pub is_bare: bool,
}

#[derive(Clone, Debug, Serialize)]
pub enum Piece {
    Text(String),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Variable {
    World,
    Rule,
    Entity,
    Now(Unit),
    EventTime(Unit),
    /// The id, the kind, the source, or all or part of the payload.
    Event(Field),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Unit {
    Timestamp,
    Milliseconds,
    Nanoseconds,
}

#[derive(Clone, Debug, Serialize)]
pub enum Json {
    Fixed(Value),
    Text(Template),
    List(Vec<Json>),
    Map(Vec<(Template, Json)>),
}

const VARIABLES: [(&str, Variable); 13] = [
    ("world", Variable::World),
    ("rule", Variable::Rule),
    ("entity", Variable::Entity),
    ("now", Variable::Now(Unit::Timestamp)),
    ("now_ms", Variable::Now(Unit::Milliseconds)),
    ("now_ns", Variable::Now(Unit::Nanoseconds)),
    ("event_time", Variable::EventTime(Unit::Timestamp)),
    ("event_time_ms", Variable::EventTime(Unit::Milliseconds)),
    ("event_time_ns", Variable::EventTime(Unit::Nanoseconds)),
    ("id", Variable::Event(Field::Id)),
    ("kind", Variable::Event(Field::Kind)),
    ("source", Variable::Event(Field::Source)),
    ("payload", Variable::Event(Field::Payload(Vec::new()))),
];

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (mut template, mut rest) = (Self::default(), text);
        while let Some((before, after)) = rest.split_once('$') {
            template.push_text(before);
            let name;
            (name, rest) = match (after.strip_prefix('$'), after.strip_prefix('{')) {
                (Some(after), _) => {
                    template.push_text("$");
                    rest = after;
                    continue;
                }
                (_, Some(after)) => after.split_once('}').ok_or("a `${` lacks its `}`")?,
                _ => {
                    let is_part = |c: char| c.is_alphanumeric() || "_.".contains(c);
                    let word = &after[..after.find(|c| !is_part(c)).unwrap_or(after.len())];
                    let name = word.trim_end_matches('.');
                    template.is_bare = name.len() + 1 == text.len();
                    after.split_at(name.len())
                }
            };
            template.pieces.push(Piece::Variable(Variable::parse(name)?));
        }
        template.push_text(rest);
        Ok(template)
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Variable(variable) => Some(variable),
            Piece::Text(_) => None,
        })
    }

    fn push_text(&mut self, text: &str) {
        self.pieces.extend((!text.is_empty()).then(|| Piece::Text(text.into())));
    }
}

impl Variable {
    fn parse(name: &str) -> Result<Self, String> {
        let known = VARIABLES.into_iter().find(|(known, _)| *known == name).map(|(_, it)| it);
        let part = Field::parse(name).filter(|field| matches!(field, Field::Payload(_)));
        known.or(part.map(Self::Event)).ok_or_else(|| {
            match nearest(name, VARIABLES.map(|(name, _)| name)).filter(|_| name.len() > 1) {
                Some(meant) => format!("unknown variable `${name}`; did you mean `${meant}`?"),
                None => format!(
                    "unknown variable `${name}`; a field is `$payload.NAME`, and a dollar sign `$$`"
                ),
            }
        })
    }
}

impl std::fmt::Display for Variable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (VARIABLES.iter().find(|(_, it)| it == self), self) {
            (None, Self::Event(field)) => write!(f, "${field}"),
            (known, _) => write!(f, "${}", known.map_or_default(|(name, _)| *name)),
        }
    }
}

impl Json {
    pub(crate) fn parse(value: &Value) -> Result<Self, String> {
        Ok(match value {
            Value::String(text) => Self::Text(Template::parse(text)?),
            Value::Array(items) => {
                Self::List(items.iter().map(Self::parse).collect::<Result<_, _>>()?)
            }
            Value::Object(map) => {
                let entry = |(key, value): (&String, _)| {
                    Ok::<_, String>((Template::parse(key)?, Self::parse(value)?))
                };
                Self::Map(map.iter().map(entry).collect::<Result<_, _>>()?)
            }
            fixed => Self::Fixed(fixed.clone()),
        })
    }

    pub(super) fn collect_templates<'a>(&'a self, templates: &mut Vec<&'a Template>) {
        match self {
            Self::Fixed(_) => {}
            Self::Text(text) => templates.push(text),
            Self::List(items) => items.iter().for_each(|item| item.collect_templates(templates)),
            Self::Map(entries) => entries.iter().for_each(|(key, value)| {
                templates.push(key);
                value.collect_templates(templates);
            }),
        }
    }
}
