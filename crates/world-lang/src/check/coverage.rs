//! Finds a value that no arm matches, by Maranget's method ("Warnings for pattern matching",
//! 2007): split on one column's constructors until a row matches anything, or no row is left.

use std::{collections::BTreeMap, mem};

use world_core::Diagnostic;

use super::{Checker, ConstructorId, Facts, explain::shorten, types::Layout};
use crate::{
    limits::{NESTING_MAX, with_stack},
    source::{Span, listing},
    syntax::ast::{Ast, Literal, PatternId, PatternKind},
};

pub(super) struct Match {
    pub span: Span,
    /// Those of the arms that have no guard.
    pub patterns: Vec<PatternId>,
    pub is_let: bool,
    pub has_guards: bool,
}

impl Checker<'_> {
    pub fn check_coverage(&mut self) {
        for Match { span, patterns, is_let, has_guards } in mem::take(&mut self.matches) {
            let Some(fuel) = self.coverage_fuel.as_mut().filter(|_| !self.report.is_full()) else {
                return;
            };
            let mut search = Search { ast: self.ast, facts: &self.facts, fuel };
            let rows =
                patterns.iter().map(|&id| search.extend(Row::default(), vec![Some(id)])).collect();
            let diagnostic = match search.missing(rows, 1, 0) {
                Ok(None) => continue,
                Ok(Some(mut witness)) => {
                    let mut cases = witness.pop().unwrap_or_default();
                    cases.iter_mut().for_each(shorten);
                    let help = match (is_let, has_guards) {
                        (true, _) => "a `let` must match every value; use `match`",
                        (_, true) => "add an arm with no guard: one with `if` may not match",
                        _ if cases == ["_"] => "add a last arm, `_ => …`, for every other value",
                        _ => "add an arm for each missing case, or `_ => …` for all of them",
                    };
                    let cases = listing(cases.iter().map(String::as_str));
                    Diagnostic::error("missing-case", format!("nothing matches {cases}")).help(help)
                }
                Err(OutOfFuel) => {
                    self.coverage_fuel = None;
                    Diagnostic::error(
                        "match-limit",
                        "beyond the limit on the search for missing cases",
                    )
                    .help("match on fewer values at once, or end with `_ => …`")
                }
            };
            self.error(diagnostic.at(span.range(), ""));
        }
    }
}

/// The outermost form of a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Case {
    Constructor(ConstructorId),
    Bool(bool),
    Nil,
    Cons,
    Tuple(usize),
    Record(Layout),
    /// A number or a string. No set of these covers its type.
    Literal,
}

#[derive(Clone, Default)]
struct Row {
    /// The first column is last. `None` matches anything.
    columns: Vec<Option<PatternId>>,
    /// How many columns are not `None`.
    tests: usize,
}

/// For each column, the first last: one or more patterns that the rows miss.
type Witness = Vec<Vec<String>>;

struct OutOfFuel;

struct Search<'a> {
    ast: &'a Ast,
    facts: &'a Facts,
    fuel: &'a mut usize,
}

impl Search<'_> {
    fn spend(&mut self, amount: usize) -> Result<(), OutOfFuel> {
        *self.fuel = self.fuel.checked_sub(amount).ok_or(OutOfFuel)?;
        Ok(())
    }

    fn missing(
        &mut self,
        rows: Vec<Row>,
        width: usize,
        depth: usize,
    ) -> Result<Option<Witness>, OutOfFuel> {
        if rows.iter().any(|row| row.tests == 0) {
            return Ok(None);
        }
        if rows.is_empty() {
            self.spend(width)?;
            return Ok(Some(vec![vec!["_".to_owned()]; width]));
        }
        self.spend(if depth > 8 * NESTING_MAX { usize::MAX } else { rows.len() })?;

        let mut by_case = BTreeMap::<Case, Vec<Row>>::new();
        let mut wildcards = Vec::new();
        for mut row in rows {
            let Some(pattern) = row.columns.pop().flatten() else {
                wildcards.push(row);
                continue;
            };
            row.tests -= 1;
            let (case, fields) = self.split(pattern);
            self.spend(fields.len())?;
            by_case.entry(case).or_default().push(self.extend(row, fields));
        }

        let absent = self.absent(&by_case);
        if !absent.is_empty() {
            let witness = with_stack(|| self.missing(wildcards, width - 1, depth + 1))?;
            return Ok(witness.map(|mut witness| {
                witness.push(absent);
                witness
            }));
        }
        let cases = by_case.len();
        for (index, (case, mut rows)) in by_case.into_iter().enumerate() {
            let arity = self.arity(case);
            let is_last = index + 1 == cases;
            self.spend(wildcards.len() * (arity + if is_last { 0 } else { width }))?;
            let others = if is_last { mem::take(&mut wildcards) } else { wildcards.clone() };
            rows.extend(others.into_iter().map(|row| self.extend(row, vec![None; arity])));
            if let Some(mut witness) =
                with_stack(|| self.missing(rows, width - 1 + arity, depth + 1))?
            {
                let fields = witness.split_off(witness.len() - arity);
                let fields = fields.into_iter().rev().map(|mut choices| choices.swap_remove(0));
                witness.push(vec![self.describe(case, fields)]);
                return Ok(Some(witness));
            }
        }
        Ok(None)
    }

    fn extend(&self, mut row: Row, fields: Vec<Option<PatternId>>) -> Row {
        for field in fields.into_iter().rev() {
            let test = field.filter(|&id| match self.ast[id].kind {
                PatternKind::Wildcard | PatternKind::Bind(_) => false,
                // Only `{}`, or one whose error is reported, has no layout.
                PatternKind::Record(_) => {
                    self.facts.types.layout_of(self.facts.matched_type(id)).is_some()
                }
                _ => true,
            });
            row.tests += usize::from(test.is_some());
            row.columns.push(test);
        }
        row
    }

    fn split(&self, id: PatternId) -> (Case, Vec<Option<PatternId>>) {
        let all = |parts: &[PatternId]| parts.iter().copied().map(Some).collect();
        let ty = self.facts.matched_type(id);
        match (
            &self.ast[id].kind,
            self.facts.matched_constructor(id),
            self.facts.types.layout_of(ty),
        ) {
            (PatternKind::Constructor(_, fields), Some(id), _) => {
                (Case::Constructor(id), all(fields))
            }
            (PatternKind::Literal(Literal::Bool(value)), ..) => (Case::Bool(*value), Vec::new()),
            (PatternKind::Nil, ..) => (Case::Nil, Vec::new()),
            (PatternKind::Cons(head, tail), ..) => (Case::Cons, all(&[*head, *tail])),
            (PatternKind::Tuple(parts), ..) => (Case::Tuple(parts.len()), all(parts)),
            (PatternKind::Record(named), _, Some(layout)) => {
                let mut fields = vec![None; self.facts.types[layout].len()];
                for (name, pattern) in named {
                    if let Some(index) = self.facts.types.field_index(self.ast, ty, name.symbol) {
                        fields[index] = Some(*pattern);
                    }
                }
                (Case::Record(layout), fields)
            }
            _ => (Case::Literal, Vec::new()),
        }
    }

    fn arity(&self, case: Case) -> usize {
        match case {
            Case::Constructor(id) => self.facts[id].fields.len(),
            Case::Cons => 2,
            Case::Tuple(arity) => arity,
            Case::Record(layout) => self.facts.types[layout].len(),
            Case::Bool(_) | Case::Nil | Case::Literal => 0,
        }
    }

    /// The first few forms of the column's type that no row names.
    fn absent(&self, present: &BTreeMap<Case, Vec<Row>>) -> Vec<String> {
        let all: Box<dyn Iterator<Item = Case>> = match present.keys().next() {
            None | Some(Case::Literal) => return vec!["_".to_owned()],
            Some(Case::Tuple(_) | Case::Record(_)) => return Vec::new(),
            Some(Case::Bool(_)) => Box::new([Case::Bool(true), Case::Bool(false)].into_iter()),
            Some(Case::Nil | Case::Cons) => Box::new([Case::Nil, Case::Cons].into_iter()),
            Some(Case::Constructor(id)) => {
                Box::new(self.facts[self.facts[*id].sum].constructors().map(Case::Constructor))
            }
        };
        let absent = all.filter(|case| !present.contains_key(case)).take(13);
        let blanks = |case| std::iter::repeat_n("_".to_owned(), self.arity(case).min(80));
        absent.map(|case| self.describe(case, blanks(case))).collect()
    }

    fn describe(&self, case: Case, fields: impl Iterator<Item = String>) -> String {
        let mut fields: Vec<_> = fields.collect();
        match case {
            Case::Constructor(id) if fields.is_empty() => self.ast[self.facts[id].name].to_owned(),
            Case::Constructor(id) => {
                format!("{}({})", &self.ast[self.facts[id].name], fields.join(", "))
            }
            Case::Bool(value) => value.to_string(),
            Case::Nil => "[]".to_owned(),
            Case::Cons => {
                if fields[0].contains("::") {
                    fields[0] = format!("({})", fields[0]);
                }
                fields.join(" :: ")
            }
            Case::Tuple(_) => format!("({})", fields.join(", ")),
            Case::Record(layout) => {
                let named =
                    self.facts.types[layout].iter().zip(fields).filter(|(_, field)| field != "_");
                let named: Vec<_> =
                    named.map(|(&name, field)| format!("{}: {field}", &self.ast[name])).collect();
                format!("{{{}}}", named.join(", "))
            }
            Case::Literal => "_".to_owned(),
        }
    }
}
