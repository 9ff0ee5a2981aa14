//! YAML as a tree that remembers where each node stood, so that every mistake can be shown at once.

use std::{borrow::Cow, fmt::Write, ops::Range, rc::Rc};

use granit_parser::{Event, Parser, ScalarStyle};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Number, Value};

use crate::Diagnostic;

pub const BYTES_MAX: usize = 256 << 20;
const DEPTH_MAX: usize = 64;
/// Aliases count as what they stand for, which stops a small file from unfolding into a vast one.
const NODES_MAX: usize = 30_000_000;
const ALIASED_BYTES_MAX: usize = BYTES_MAX;

#[derive(Clone)]
pub struct Node<'a> {
    start: u32,
    end: u32,
    pub kind: Kind<'a>,
}

#[derive(Clone)]
pub enum Kind<'a> {
    /// Unquoted, so it may be a number, a boolean or null.
    Plain(Cow<'a, str>),
    Quoted(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    /// Keys and values in turn.
    Map(Rc<[Node<'a>]>),
}

/// What a node amounts to with its aliases unfolded.
#[derive(Clone, Copy, Default)]
struct Extent {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

struct Open {
    start: u32,
    anchor: usize,
    first_child: usize,
    before: Extent,
    deepest_child: usize,
}

/// Returns the document and the mistakes in its keys, or the one error that stopped the reading.
pub fn parse(text: &str) -> Result<(Node<'_>, Vec<Diagnostic>), Box<Diagnostic>> {
    if text.len() > BYTES_MAX {
        return Err(too_large(0..0, format!("a file may hold at most {} MiB", BYTES_MAX >> 20)));
    }
    let mut anchors: FxHashMap<usize, (Node, Extent)> = FxHashMap::default();
    let (mut open, mut done, mut mistakes) = (Vec::<Open>::new(), Vec::new(), Vec::new());
    let mut total = Extent::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let offset = error.marker().byte_offset().unwrap_or(0);
            Diagnostic::error("bad-yaml", error.info()).at(offset..offset + 1, "")
        })?;
        let span = span.byte_range().unwrap_or(0..0);
        let (start, end) = (span.start as u32, span.end as u32);
        if let Event::Scalar { tag: Some(tag), .. }
        | Event::SequenceStart { tag: Some(tag), .. }
        | Event::MappingStart { tag: Some(tag), .. } = &event
            && !tag.is_yaml_core_schema()
        {
            let message = "YAML takes a leading `!` for a tag, and would drop it; put the whole value in quotes";
            return Err(Diagnostic::error("bad-yaml", message).at(span, "").into());
        }
        let (node, anchor, extent) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let extent = Extent { nodes: 1, bytes: value.len(), depth: 0 };
                total.add(extent);
                let kind = if is_text { Kind::Quoted(value) } else { Kind::Plain(value) };
                (Node { start, end, kind }, anchor_id, extent)
            }
            Event::Alias { anchor_id, .. } => {
                let cyclic = || Diagnostic::error("bad-yaml", "an alias cannot contain itself");
                let (node, extent) =
                    anchors.get(&anchor_id).ok_or_else(|| cyclic().at(span.clone(), ""))?;
                total.add(*extent);
                (Node { start, end, kind: node.kind.clone() }, 0, *extent)
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                if open.len() == DEPTH_MAX {
                    return Err(too_deep(span));
                }
                let (first_child, before) = (done.len(), total);
                open.push(Open { start, anchor, first_child, before, deepest_child: 0 });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(opened) = open.pop() else { continue };
                let end = done[opened.first_child..].last().map_or(end, |last: &Node| last.end);
                let children: Rc<[Node]> = done.drain(opened.first_child..).collect();
                let kind = match event {
                    Event::SequenceEnd { .. } => Kind::List(children),
                    _ => {
                        mistakes.extend(stray_key(&children, text));
                        Kind::Map(merge(children, &mut mistakes))
                    }
                };
                total.nodes += 1;
                let extent = Extent {
                    nodes: total.nodes - opened.before.nodes,
                    bytes: total.bytes - opened.before.bytes,
                    depth: opened.deepest_child + 1,
                };
                (Node { start: opened.start, end, kind }, opened.anchor, extent)
            }
            _ => continue,
        };
        if total.nodes > NODES_MAX || total.bytes > ALIASED_BYTES_MAX {
            return Err(too_large(span, "with its aliases unfolded, the file is too large".into()));
        }
        if open.len() + extent.depth > DEPTH_MAX {
            return Err(too_deep(span));
        }
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), extent));
        }
        match open.last_mut() {
            Some(parent) => parent.deepest_child = parent.deepest_child.max(extent.depth),
            None if node.is_null() => continue,
            None if done.is_empty() => {}
            None => {
                let error = Diagnostic::error("bad-yaml", "a file holds one document, not several");
                return Err(error.at(node.span(), "").into());
            }
        }
        done.push(node);
    }
    let root = done.pop().ok_or_else(|| Diagnostic::error("bad-yaml", "the file is empty"))?;
    Ok((root, mistakes))
}

/// Escapes the few characters that JSON may hold bare and YAML may not.
pub fn printable(json: &str) -> String {
    let is_refused = |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}');
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        let _ = if is_refused(c) {
            write!(text, "\\u{:04x}", u32::from(c))
        } else {
            text.write_char(c)
        };
    }
    text
}

impl Extent {
    fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.bytes += other.bytes;
    }
}

fn too_large(span: Range<usize>, message: String) -> Box<Diagnostic> {
    Diagnostic::error("too-large", message).at(span, "").into()
}

fn too_deep(span: Range<usize>) -> Box<Diagnostic> {
    too_large(span, format!("a file may nest at most {DEPTH_MAX} deep"))
}

/// YAML reads `{amount: 9,800}` as an amount of 9, and a key `800` without a value.
fn stray_key(entries: &[Node], text: &str) -> Option<Diagnostic> {
    let has_colon = |key: &Node| {
        text.get(key.end as usize..).is_some_and(|rest| rest.trim_start().starts_with(':'))
    };
    let [key, _] =
        entries.as_chunks().0.iter().find(|[key, it]| it.is_null() && !has_colon(key))?;
    let message = "this key has no `:`; a comma ends a value, so leave it out of a number, and put quotes around text that holds one";
    Some(Diagnostic::error("bad-yaml", message).at(key.span(), ""))
}

/// Reports repeated keys, and replaces `<<` with the entries that it brings in.
fn merge<'a>(entries: Rc<[Node<'a>]>, mistakes: &mut Vec<Diagnostic>) -> Rc<[Node<'a>]> {
    let is_merge = |key: &Node| matches!(&key.kind, Kind::Plain(text) if text == "<<");
    let keys = || entries.iter().step_by(2);
    let is_ordinary = |(position, key): (usize, &Node)| {
        !is_merge(key)
            && key.text().is_some()
            && keys().take(position).all(|it| it.text() != key.text())
    };
    if entries.len() <= 32 && keys().enumerate().all(is_ordinary) {
        return entries;
    }
    let (mut seen, mut merged, mut inherited) = (FxHashSet::default(), Vec::new(), Vec::new());
    for [key, value] in entries.as_chunks().0 {
        let mut complain =
            |code, message| mistakes.push(Diagnostic::error(code, message).at(key.span(), ""));
        match key.text() {
            _ if is_merge(key) => {
                let parents = value.items().unwrap_or(std::slice::from_ref(value));
                if parents.iter().any(|parent| parent.entries().is_none()) {
                    complain("bad-yaml", "`<<` merges a map, or a list of maps".into());
                }
                inherited.extend(parents.iter().filter_map(Node::entries).flatten());
            }
            Some(text) if seen.insert(text) => merged.extend([key.clone(), value.clone()]),
            Some(text) => complain("repeated-key", format!("the key `{text}` is given twice")),
            None => complain("bad-yaml", "a key must be text".into()),
        }
    }
    merged.extend(
        inherited
            .into_iter()
            .filter(|[key, _]| key.text().is_some_and(|it| seen.insert(it)))
            .flatten()
            .cloned(),
    );
    merged.into()
}

impl<'a> Node<'a> {
    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// A scalar as it was written, whatever it looks like.
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Plain(text) | Kind::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    pub fn entries(&self) -> Option<&[[Self; 2]]> {
        if let Kind::Map(entries) = &self.kind { Some(entries.as_chunks().0) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries()?.iter().find(|[it, _]| it.text() == Some(key)).map(|[_, value]| value)
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Plain(text) if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// Only `true` and `false` are booleans: `NO`, a date and `007` all stay text.
    pub fn to_value(&self) -> Value {
        match &self.kind {
            _ if self.is_null() => Value::Null,
            Kind::Plain(text) => match &**text {
                "true" | "True" | "TRUE" => true.into(),
                "false" | "False" | "FALSE" => false.into(),
                text => number(text).map_or_else(|| text.into(), Value::Number),
            },
            Kind::Quoted(text) => (**text).into(),
            Kind::List(items) => items.iter().map(Self::to_value).collect(),
            Kind::Map(_) => {
                let entries = self.entries().into_iter().flatten();
                let mut map: serde_json::Map<_, _> = entries
                    .map(|[key, value]| (key.text().unwrap_or_default().into(), value.to_value()))
                    .collect();
                map.sort_keys();
                map.into()
            }
        }
    }

    /// The way to whatever stands at an offset, such as `injects[3].at`.
    pub fn path_to(&self, offset: usize) -> String {
        let (mut path, mut node) = (String::new(), self);
        let holds = |node: &Node| (node.start as usize..=node.end as usize).contains(&offset);
        loop {
            if let Some(index) = node.items().and_then(|items| items.iter().position(holds)) {
                let _ = write!(path, "[{index}]");
                node = &node.items().unwrap_or_default()[index];
            } else if let Some([key, value]) =
                node.entries().and_then(|it| it.iter().find(|entry| entry.iter().any(holds)))
            {
                let dot = if path.is_empty() { "" } else { "." };
                let _ = write!(path, "{dot}{}", key.text().unwrap_or_default());
                node = value;
            } else {
                return path;
            }
        }
    }
}

fn number(text: &str) -> Option<Number> {
    let digits = text.trim_prefix(['-', '+']).as_bytes();
    let is_padded = matches!(digits, [b'0', b'0'..=b'9', ..]);
    if is_padded || !matches!(digits.first()?, b'0'..=b'9' | b'.') {
        return None;
    }
    let text: Cow<str> =
        if text.contains('_') { text.replace('_', "").into() } else { text.into() };
    if text.contains(['.', 'e', 'E']) {
        Number::from_f64(text.parse().ok()?)
    } else {
        Number::from_i128(text.parse().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mistakes(text: &str) -> Vec<String> {
        let all = parse(text).map_or_else(|error| vec![*error], |(_, mistakes)| mistakes);
        all.into_iter().map(|it| it.message).collect()
    }

    #[test]
    fn a_leading_negation_is_never_dropped() {
        for value in ["! grep -q a b", "!exists(a)", "! [ -f a ]", "! { a: b }", "[! a]", "!"] {
            assert!(mistakes(&format!("run: {value}")).concat().contains("in quotes"), "{value}");
        }
        let read = parse("{a: '! b', c: d ! e, f: !!str 1}").unwrap().0.to_value();
        assert_eq!(read, serde_json::json!({"a": "! b", "c": "d ! e", "f": "1"}));
    }

    #[test]
    fn a_comma_never_cuts_a_value_short() {
        for text in ["{amount: 9,800.00}", "{a: 1,5, b: 2}", "a: {note: late, again}"] {
            assert!(mistakes(text).concat().contains("a comma ends a value"), "{text}");
        }
        for text in ["{a:, 'é' : , \"c\":null, d: ~}", "a:\nb: 9,800\n'c':"] {
            assert_eq!(mistakes(text), [""; 0], "{text}");
        }
    }
}
