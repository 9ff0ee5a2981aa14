//! Takes typed values out of a YAML tree. A mistake is noted and the reading goes on.

use std::{
    iter,
    ops::{Range, RangeInclusive},
};

use rustc_hash::FxHashSet;
use serde_json::Value;
use smallvec::SmallVec;
use world_core::{Diagnostic, diagnostic::Severity};

use super::{
    shape::{Holds, Shape},
    yaml::{self, Node},
};
use crate::{
    event::{Field, Name, parse_timestamp},
    time::{self, Time},
};

/// Of each severity, in one file. Past this, one mistake is usually being repeated.
const DIAGNOSTICS_MAX: usize = 100;

pub struct Reader<'a> {
    pub text: &'a str,
    /// The timestamp of time zero.
    pub start: Option<i128>,
    diagnostics: Vec<Diagnostic>,
    errors: usize,
    warnings: usize,
    names: FxHashSet<Name>,
}

/// The entries of a map, in the order of its shape's keys.
pub struct Fields<'n, 'a> {
    pub span: Range<usize>,
    shape: &'static Shape,
    entries: SmallVec<Option<&'n [Node<'a>; 2]>, 16>,
    /// The keys that were probably meant by unknown ones.
    misspelled: Vec<String>,
}

impl<'n, 'a> Fields<'n, 'a> {
    fn entry(&self, name: &str) -> Option<&'n [Node<'a>; 2]> {
        self.entries[self.shape.keys.iter().position(|key| key.names[0] == name)?]
    }

    pub fn get(&self, name: &str) -> Option<&'n Node<'a>> {
        self.entry(name).map(|[_, value]| value)
    }

    pub fn is_misspelled(&self, name: &str) -> bool {
        self.misspelled.iter().any(|it| it == name)
    }

    /// Where a value stands, or else the map that lacks it.
    pub fn span_of(&self, name: &str) -> Range<usize> {
        self.get(name).map_or(self.span.clone(), Node::span)
    }
}

/// Reads one file. There is a result only if there is no error.
pub fn read<'a, T>(
    text: &'a str,
    interpret: impl FnOnce(&mut Reader<'a>, &Node<'a>) -> Option<T>,
) -> (Option<T>, Vec<Diagnostic>) {
    let (root, mistakes) = match yaml::parse(text) {
        Ok(parsed) => parsed,
        Err(error) => return (None, vec![*error]),
    };
    let (diagnostics, names) = Default::default();
    let mut reader = Reader { text, start: None, diagnostics, errors: 0, warnings: 0, names };
    mistakes.into_iter().for_each(|mistake| reader.report(mistake));
    let result = interpret(&mut reader, &root).filter(|_| reader.errors == 0);
    let mut diagnostics = reader.diagnostics;
    for label in diagnostics.iter_mut().filter_map(|it| it.labels.first_mut()) {
        label.text = root.path_to(label.span.start);
    }
    diagnostics.sort_by_key(|it| it.labels.first().map(|label| label.span.start));
    let unshown = |count: usize| count.checked_sub(DIAGNOSTICS_MAX).filter(|&more| more > 0);
    let errors = unshown(reader.errors).map(|more| format!("and {more} more errors"));
    let warnings = unshown(reader.warnings).map(|more| format!("and {more} more warnings"));
    diagnostics.extend(errors.map(|message| Diagnostic::error("more", message)));
    diagnostics.extend(warnings.map(|message| Diagnostic::warning("more", message)));
    (result, diagnostics)
}

impl<'a> Reader<'a> {
    pub fn report(&mut self, diagnostic: Diagnostic) {
        let is_error = diagnostic.severity == Severity::Error;
        let count = if is_error { &mut self.errors } else { &mut self.warnings };
        *count += 1;
        if *count <= DIAGNOSTICS_MAX {
            self.diagnostics.push(diagnostic);
        }
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    pub fn error(&mut self, code: &'static str, span: Range<usize>, message: impl Into<String>) {
        self.report(Diagnostic::error(code, message).at(span, ""));
    }

    pub fn warn(&mut self, code: &'static str, span: Range<usize>, message: impl Into<String>) {
        self.report(Diagnostic::warning(code, message).at(span, ""));
    }

    /// Reports a name that names nothing, with the nearest one that does.
    pub fn unknown<'k>(
        &mut self,
        (code, what): (&'static str, &str),
        node: &Node,
        known: impl IntoIterator<Item = &'k str>,
    ) {
        let typed = node.text().unwrap_or_default();
        let mut error =
            Diagnostic::error(code, format!("unknown {what} `{typed}`")).at(node.span(), "");
        if self.errors < DIAGNOSTICS_MAX {
            let known: Vec<_> = known.into_iter().collect();
            if (1..=16).contains(&known.len()) {
                error = error.help(format!("expected one of: {}", known.join(", ")));
            }
            error = error.suggest(typed, known);
        }
        self.report(error);
    }

    fn expected<T>(&mut self, node: &Node, what: &str) -> Option<T> {
        let found = match node.text() {
            _ if node.is_null() => "nothing".into(),
            Some(text) => format!("`{}`", &text[..text.floor_char_boundary(60)]),
            None if node.items().is_some() => "a list".into(),
            None => "a map".into(),
        };
        self.error("wrong-type", node.span(), format!("expected {what}, found {found}"));
        None
    }

    pub fn fields<'n>(
        &mut self,
        node: &'n Node<'a>,
        shape: &'static Shape,
    ) -> Option<Fields<'n, 'a>> {
        let entries =
            node.entries().or_else(|| self.expected(node, &format!("a map for {}", shape.name)))?;
        let span = entries.first().map_or(node.span(), |[key, _]| key.span());
        Some(self.sort_entries(entries, span, shape))
    }

    /// As [`Self::fields`], where nothing at all stands for an empty map.
    pub fn fields_or_none<'n>(
        &mut self,
        node: &'n Node<'a>,
        shape: &'static Shape,
    ) -> Option<Fields<'n, 'a>> {
        match node.is_null() {
            true => Some(self.sort_entries(&[], node.span(), shape)),
            false => self.fields(node, shape),
        }
    }

    /// Which of some keys is given, where no two may be.
    pub fn one_of(
        &mut self,
        fields: &Fields,
        keys: &[&'static str],
        is_required: bool,
    ) -> Option<&'static str> {
        let mut given = keys.iter().copied().filter(|key| fields.get(key).is_some());
        let (first, second) = (given.next(), given.next());
        if let Some((first, second)) = first.zip(second) {
            let message = format!("`{first}` and `{second}` do not go together");
            self.error("repeated-key", fields.span_of(second), message);
        } else if first.is_none() && is_required && !keys.iter().any(|it| fields.is_misspelled(it))
        {
            let message = format!("{} needs one of `{}`", fields.shape.name, keys.join("`, `"));
            self.error("missing-key", fields.span.clone(), message);
        }
        first
    }

    /// The fields of a map that may be left out.
    pub fn nested<'n>(
        &mut self,
        parent: &Fields<'n, 'a>,
        name: &str,
        shape: &'static Shape,
    ) -> Fields<'n, 'a> {
        match parent.get(name) {
            Some(node) => self.fields(node, shape).unwrap_or_else(|| Fields {
                span: node.span(),
                shape,
                entries: iter::repeat_n(None, shape.keys.len()).collect(),
                misspelled: Vec::new(),
            }),
            None => self.sort_entries(&[], parent.span.clone(), shape),
        }
    }

    fn sort_entries<'n>(
        &mut self,
        entries: &'n [[Node<'a>; 2]],
        span: Range<usize>,
        shape: &'static Shape,
    ) -> Fields<'n, 'a> {
        let unset = iter::repeat_n(None, shape.keys.len()).collect();
        let mut fields = Fields { span, shape, entries: unset, misspelled: Vec::new() };
        let mut misspelled = Vec::new();
        for entry @ [key, value] in entries {
            let written = key.text().unwrap_or_default();
            match shape.keys.iter().position(|key| key.is_spelled(written)) {
                Some(_) if value.is_null() => {}
                Some(position) => {
                    if let Some([earlier, _]) = fields.entries[position].replace(entry) {
                        let earlier = earlier.text().unwrap_or_default();
                        let message = format!("`{written}` and `{earlier}` are the same key");
                        self.error("repeated-key", key.span(), message);
                    }
                }
                None if written.starts_with("x-") => {}
                None => misspelled.extend(self.unknown_key(key, shape)),
            }
        }
        for (key, entry) in shape.keys.iter().zip(&fields.entries) {
            if key.is_required && entry.is_none() && !misspelled.iter().any(|it| key.is_spelled(it))
            {
                let message = format!("{} needs `{}`", shape.name, key.names[0]);
                self.error("missing-key", fields.span.clone(), message);
            }
        }
        Fields { misspelled, ..fields }
    }

    /// Returns the key that was probably meant, so that it is not also reported as missing.
    fn unknown_key(&mut self, key: &Node, shape: &Shape) -> Option<String> {
        let written = key.text().unwrap_or_default();
        let spellings: Vec<_> = shape.keys.iter().flat_map(|key| key.spellings()).collect();
        let meant = world_core::diagnostic::nearest(written, spellings.iter().map(String::as_str));
        let names: Vec<_> = shape.keys.iter().map(|key| key.names[0]).collect();
        let help = match meant {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("expected one of: {}", names.join(", ")),
        };
        let error =
            Diagnostic::error("unknown-key", format!("unknown key `{written}` in {}", shape.name));
        self.report(error.at(key.span(), "").help(help));
        meant.map(String::from)
    }

    pub fn list<'n>(&mut self, fields: &Fields<'n, 'a>, name: &str) -> &'n [Node<'a>] {
        let items =
            fields.get(name).and_then(|it| it.items().or_else(|| self.expected(it, "a list")));
        items.unwrap_or_default()
    }

    /// A list, where a lone word stands for a list of one.
    pub fn words<'n>(&mut self, fields: &Fields<'n, 'a>, name: &str) -> &'n [Node<'a>] {
        match fields.get(name) {
            Some(word) if word.text().is_some() => std::slice::from_ref(word),
            _ => self.list(fields, name),
        }
    }

    pub fn entries<'n>(&mut self, fields: &Fields<'n, 'a>, name: &str) -> &'n [[Node<'a>; 2]] {
        let entries =
            fields.get(name).and_then(|it| it.entries().or_else(|| self.expected(it, "a map")));
        entries.unwrap_or_default()
    }

    pub fn map(&mut self, fields: &Fields<'_, 'a>, name: &str) -> Option<Value> {
        let node = fields.get(name)?;
        node.entries().map(|_| node.to_value()).or_else(|| self.expected(node, "a map"))
    }

    pub fn text_of<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let text = node.text().filter(|text| !text.trim().is_empty() && !node.is_null());
        text.or_else(|| self.expected(node, "text"))
    }

    /// Equal names share their memory, which also makes comparing them quick.
    pub fn name_of(&mut self, node: &Node) -> Option<Name> {
        let text = self.text_of(node)?;
        let name = self.names.get(text).cloned().unwrap_or_else(|| text.into());
        self.names.insert(name.clone());
        Some(name)
    }

    pub fn name(&mut self, fields: &Fields, name: &str) -> Option<Name> {
        self.name_of(fields.get(name)?)
    }

    pub fn names(&mut self, fields: &Fields<'_, 'a>, name: &str) -> Vec<Name> {
        self.words(fields, name).iter().filter_map(|node| self.name_of(node)).collect()
    }

    /// The position of a name among those known.
    pub fn among<'k>(
        &mut self,
        what: (&'static str, &str),
        node: &Node,
        known: impl IntoIterator<Item = &'k str, IntoIter: Clone>,
    ) -> Option<usize> {
        let (known, text) = (known.into_iter(), self.text_of(node)?);
        let position = known.clone().position(|it| it == text);
        if position.is_none() {
            self.unknown(what, node, known);
        }
        position
    }

    /// One of the words that the shape allows for this key.
    pub fn choice(&mut self, fields: &Fields, name: &str) -> Option<&'static str> {
        let key = fields.shape.keys.iter().find(|key| key.names[0] == name)?;
        let Holds::OneOf(words) = key.holds else { return None };
        Some(words[self.among(("unknown-value", name), fields.get(name)?, words.iter().copied())?])
    }

    pub fn field(&mut self, node: &Node) -> Option<Field> {
        let text = self.text_of(node)?;
        let field = Field::parse(text);
        if field.is_none() {
            let error = Diagnostic::error("unknown-field", format!("unknown field `{text}`"));
            let error = error.help(format!("a field of the payload is written `payload.{text}`"));
            self.report(
                error.at(node.span(), "").suggest(text, Field::NAMES.map(|(name, _)| name)),
            );
        }
        field
    }

    pub fn scalar(&mut self, node: &Node) -> Option<Value> {
        node.text().map(|_| node.to_value()).or_else(|| self.expected(node, "a single value"))
    }

    pub fn flag(&mut self, fields: &Fields, name: &str) -> Option<bool> {
        let node = fields.get(name)?;
        node.to_value().as_bool().or_else(|| self.expected(node, "`true` or `false`"))
    }

    pub fn number_of(&mut self, node: &Node) -> Option<serde_json::Number> {
        node.to_value().as_number().cloned().or_else(|| self.expected(node, "a number"))
    }

    pub fn integer(
        &mut self,
        fields: &Fields,
        name: &str,
        range: RangeInclusive<i128>,
    ) -> Option<i128> {
        let node = fields.get(name)?;
        let integer = whole_number(node).or_else(|| self.expected(node, "a whole number"))?;
        if !range.contains(&integer) {
            let message = format!("`{name}` must be from {} to {}", range.start(), range.end());
            self.error("out-of-range", node.span(), message);
            return None;
        }
        Some(integer)
    }

    pub fn count(&mut self, fields: &Fields, name: &str, most: usize) -> Option<usize> {
        self.integer(fields, name, 1..=most as i128).map(|count| count as usize)
    }

    /// A length of time, which may be negative.
    pub fn offset(&mut self, fields: &Fields, name: &str) -> Option<Time> {
        let [key, node] = fields.entry(name)?;
        let text = node.text().or_else(|| self.expected(node, "a duration"))?;
        let is_in_nanoseconds = key.text().is_some_and(|key| key.ends_with("_ns"));
        let time = match whole_number(node) {
            Some(number) if is_in_nanoseconds || number == 0 => time::checked(number),
            Some(_) => {
                Err(format!("`{text}` has no unit; write `{text}s`, `{text}ms` or the like"))
            }
            None => time::parse(text),
        };
        time.map_err(|message| self.error("bad-time", node.span(), message)).ok()
    }

    pub fn duration(&mut self, fields: &Fields, name: &str) -> Option<Time> {
        let time = self.offset(fields, name)?;
        if time < 0 {
            self.error("bad-time", fields.span_of(name), format!("`{name}` cannot be negative"));
            return None;
        }
        Some(time)
    }

    pub fn duration_within(
        &mut self,
        fields: &Fields,
        name: &str,
        range: RangeInclusive<Time>,
    ) -> Option<Time> {
        let time = self.duration(fields, name)?;
        if !range.contains(&time) {
            let [least, most] = [*range.start(), *range.end()].map(time::exact);
            let message = format!("`{name}` must be from {least} to {most}");
            self.error("out-of-range", fields.span_of(name), message);
        }
        Some(time)
    }

    /// A duration since the start, or a timestamp.
    pub fn instant(&mut self, fields: &Fields, name: &str) -> Option<Time> {
        let node = fields.get(name)?;
        let text = node.text().unwrap_or_default();
        let time = match (parse_timestamp(text), self.start) {
            (None, _) if text.contains(['/', ':']) || text.matches(['-', '.']).count() > 1 => {
                Err(format!("`{text}` is not a time; write `25m` or `2026-03-01T09:25:00Z`"))
            }
            (None, _) => return self.duration(fields, name),
            (Some(_), None) => Err("a timestamp needs `clock.start` to count from".into()),
            (Some(at), Some(start)) if at < start => Err("this is before `clock.start`".into()),
            (Some(at), Some(start)) => time::checked(at - start),
        };
        time.map_err(|message| self.error("bad-time", node.span(), message)).ok()
    }

    /// Refuses a list that is longer than the format allows.
    pub fn limited<'n>(
        &mut self,
        items: &'n [Node<'a>],
        most: usize,
        what: &str,
    ) -> &'n [Node<'a>] {
        let Some(excess) = items.get(most) else { return items };
        let start = excess.span().start;
        self.error("too-large", start..start + 1, format!("there may be at most {most} {what}"));
        &[]
    }
}

/// Also digits in quotes, which is how JSON carries a large integer, and `1.5e9`.
fn whole_number(node: &Node) -> Option<i128> {
    let float = || node.to_value().as_f64().filter(|float| float.fract() == 0.0);
    node.text()?.trim().replace('_', "").parse().ok().or_else(|| float().map(|it| it as i128))
}
