//! Searches the standard library and the worked examples. The library's entries are read from its
//! own source, so they cannot drift from it.

use std::cmp::Reverse;

use serde::Serialize;

use crate::load::STD;

const EXAMPLES: [(&str, &str); 3] = [
    ("read", include_str!("../../../examples/transitions/read.ail")),
    ("write", include_str!("../../../examples/transitions/write.ail")),
    ("budget", include_str!("../../../examples/transitions/budget.ail")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Function,
    Type,
    /// A whole module, to learn from.
    Example,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub kind: Kind,
    pub module: &'static str,
    pub name: &'static str,
    /// A function's signature, a type's definition, or an example's source.
    pub definition: String,
    pub summary: String,
    /// Expressions that are true.
    pub examples: Vec<&'static str>,
}

/// The entries that have every word of `query`, best first. An empty query gives all of them.
pub fn search(query: &str) -> Vec<Entry> {
    let query = query.to_lowercase();
    let mut found: Vec<_> = (library().chain(EXAMPLES.map(example)))
        .filter_map(|entry| {
            let scores = query.split_whitespace().map(|word| entry.relevance(word));
            Some((scores.sum::<Option<usize>>()?, entry))
        })
        .collect();
    found.sort_by_key(|(score, _)| Reverse(*score));
    found.into_iter().map(|(_, entry)| entry).collect()
}

impl Entry {
    fn relevance(&self, word: &str) -> Option<usize> {
        let has = |text: &str| text.to_lowercase().contains(word);
        let ranks = [
            has(&self.definition) || self.examples.iter().any(|example| has(example)),
            has(&self.summary),
            has(self.module),
            has(self.name),
            self.name.eq_ignore_ascii_case(word),
        ];
        ranks.iter().rposition(|&rank| rank).map(|rank| 1 << rank)
    }
}

pub(crate) fn modules_that_export(name: &str) -> impl Iterator<Item = &str> {
    let declares = move |entry: &Entry| {
        let alternatives = entry.definition.split(['=', '|']).skip(1);
        let mut constructors = alternatives.map(|text| first_word(text.trim_start()));
        entry.name == name || entry.kind == Kind::Type && constructors.any(|word| word == name)
    };
    library().filter(declares).map(|entry| entry.module)
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// Each paragraph that is a comment and one exported declaration.
fn library() -> impl Iterator<Item = Entry> {
    let paragraphs =
        STD.into_iter().flat_map(|(path, text)| text.split("\n\n").map(move |p| (path, p)));
    paragraphs.filter_map(|(module, paragraph)| {
        let (comment, code) = paragraph.split_once("\nexport ")?;
        let (keyword, declared) = code.trim_start_matches("extern ").split_once(' ')?;
        let name = Some(first_word(declared)).filter(|name| !name.starts_with('_'))?;
        let (kind, definition) = match keyword {
            "type" => (Kind::Type, declared),
            _ => (Kind::Function, declared.split(" =").next()?),
        };
        let definition = [keyword].into_iter().chain(definition.split_whitespace());
        let examples = comment.lines().filter_map(|line| line.strip_prefix("-- > ")).collect();
        let definition = definition.collect::<Vec<_>>().join(" ");
        Some(Entry { kind, module, name, definition, summary: prose(comment), examples })
    })
}

fn example((name, source): (&'static str, &'static str)) -> Entry {
    let summary = prose(source.split("\n\n").next().unwrap_or_default());
    let definition = source.to_owned();
    Entry {
        kind: Kind::Example,
        module: "examples",
        name,
        definition,
        summary,
        examples: Vec::new(),
    }
}

fn prose(comment: &str) -> String {
    let lines = comment.lines().filter_map(|line| line.strip_prefix("-- "));
    lines.filter(|line| !line.starts_with('>')).collect::<Vec<_>>().join(" ")
}
