//! Builds SMT-LIB terms. Each gets a short name, so a script grows with the work done and not with
//! the size of the formula written out. No name or text of the user's reaches it unescaped.

use std::{
    collections::{HashMap, HashSet},
    fmt::{self, Write},
    rc::Rc,
};

use super::{
    encode::{Encoded, Outside},
    sorts::{Shape, Sort, Sorts, Variant},
};
use crate::check::{
    Facts,
    types::{Type, Types},
};

const SCRIPT_BYTES_MAX: usize = 4 << 20;
/// No string or list is longer: the evaluator's addresses have 32 bits.
const LENGTH_MAX: u32 = u32::MAX;
const SMALL_INTEGER_MAX: u32 = 999;
const SMALL_LENGTH_MAX: u32 = 4;

/// Declares and defines all that the terms mention.
#[derive(Default)]
pub(super) struct Script {
    pub text: String,
    /// That lengths fit in 32 bits. It is true, but can slow Z3's string solver a hundredfold, so
    /// it is for questions about overflow only.
    pub real_lengths: String,
    /// That the arguments are short and simple, which is how a counterexample is best found.
    pub small_arguments: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Term {
    text: Rc<str>,
    pub ty: Type,
    /// Whether arithmetic or joining went into it, so that it may hold an integer or a length that
    /// no real value could. Of any other term, the bounds are simply true.
    pub is_wide: bool,
}

impl Term {
    pub fn atom(text: impl Into<Rc<str>>, ty: Type) -> Self {
        Self { text: text.into(), ty, is_wide: false }
    }

    pub fn bool(value: bool) -> Self {
        Self::atom(value.to_string(), Type::BOOL)
    }

    pub fn int(value: i64) -> Self {
        let size = value.unsigned_abs();
        Self::atom(if value < 0 { format!("(- {size})") } else { size.to_string() }, Type::INT)
    }

    pub fn wide(self) -> Self {
        Self { is_wide: true, ..self }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_true(&self) -> bool {
        self.text() == "true"
    }

    pub fn is_false(&self) -> bool {
        self.text() == "false"
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(super) struct Terms<'a> {
    pub facts: &'a Facts,
    pub types: &'a mut Types,
    pub sorts: Sorts,
    script: Script,
    /// Equal terms get one name. The key has the number of quantifiers around the term.
    names: HashMap<(usize, String), Rc<str>>,
    bounded: HashSet<Rc<str>>,
    constants: usize,
    /// How many `forall`s are open. Their indexes are `i0`, `i1`, and so on.
    pub quantifiers: usize,
}

impl<'a> Terms<'a> {
    pub fn new(facts: &'a Facts, types: &'a mut Types) -> Self {
        Self {
            facts,
            types,
            sorts: Sorts::default(),
            script: Script::default(),
            names: HashMap::new(),
            bounded: HashSet::new(),
            constants: 0,
            quantifiers: 0,
        }
    }

    pub fn finish(mut self) -> (Script, Sorts) {
        if !["str.len", "seq.len", "str.indexof"].iter().any(|word| self.script.text.contains(word))
        {
            self.script.real_lengths.clear();
        }
        self.script.text.insert_str(0, &self.sorts.declarations);
        (self.script, self.sorts)
    }

    pub fn sort(&mut self, ty: Type) -> Encoded<Rc<Sort>> {
        self.sorts.declare(self.facts, self.types, ty)
    }

    /// Names `text`, which is built from `parts`.
    pub fn define(&mut self, ty: Type, text: String, parts: &[&Term]) -> Encoded<Term> {
        let is_wide = ty != Type::BOOL && parts.iter().any(|part| part.is_wide);
        let sort = self.sort(ty)?;
        if !self.types.spend(1 + text.len() / 16) || self.script.text.len() > SCRIPT_BYTES_MAX {
            return Err(Outside::TooLarge);
        }
        let (number, depth) = (self.names.len(), self.quantifiers);
        let name = self.names.entry((depth, text)).or_insert_with_key(|(_, text)| {
            let params: String = (0..depth).map(|index| format!("(i{index} Int)")).collect();
            let _ = writeln!(
                self.script.text,
                "(define-fun t{number} ({params}) {} {text})",
                sort.name
            );
            let args: String = (0..depth).map(|index| format!(" i{index}")).collect();
            if depth == 0 { format!("t{number}") } else { format!("(t{number}{args})") }.into()
        });
        Ok(Term { text: Rc::clone(name), ty, is_wide })
    }

    pub fn apply(&mut self, ty: Type, function: &str, args: &[&Term]) -> Encoded<Term> {
        if args.is_empty() {
            return Ok(Term::atom(function, ty));
        }
        let text: String = args.iter().flat_map(|arg| [" ", arg.text()]).collect();
        self.define(ty, format!("({function}{text})"), args)
    }

    pub fn test(&mut self, relation: &str, args: &[&Term]) -> Encoded<Term> {
        self.apply(Type::BOOL, relation, args)
    }

    /// Any value of the type.
    pub fn constant(&mut self, ty: Type) -> Encoded<Term> {
        self.constants += 1;
        let (term, sort) = (Term::atom(format!("k{}", self.constants), ty), self.sort(ty)?);
        let _ = writeln!(self.script.text, "(declare-const {term} {})", sort.name);
        self.bound(term)
    }

    /// Tells the solver the range of an argument, or of a part that was read from one. This is
    /// asserted on every path, so it must never be done for a wide term. A part that does not
    /// exist, such as the head of an empty list, is the solver's to choose, so a bound is harmless.
    pub fn bound(&mut self, term: Term) -> Encoded<Term> {
        if term.is_wide || self.quantifiers > 0 || !self.bounded.insert(Rc::clone(&term.text)) {
            return Ok(term);
        }
        let (sort, script) = (self.sort(term.ty)?, &mut self.script);
        match sort.shape {
            Shape::Int => {
                script.text += &format!("(assert {})\n", fits(&term));
                script.small_arguments += &format!(" (<= (abs {term}) {SMALL_INTEGER_MAX})");
            }
            Shape::String | Shape::Sequence(_) => {
                script.real_lengths += &format!(" (<= (seq.len {term}) {LENGTH_MAX})");
                script.small_arguments += &format!(" (<= (seq.len {term}) {SMALL_LENGTH_MAX})");
            }
            _ => {}
        }
        Ok(term)
    }

    pub fn select(&mut self, value: &Term, variant: &Variant, field: usize) -> Encoded<Term> {
        let selected = self.apply(variant.fields[field], &variant.selector(field), &[value])?;
        self.bound(selected)
    }

    pub fn is(&mut self, value: &Term, variant: &Variant) -> Encoded<Term> {
        self.test(&format!("(_ is {})", variant.name), &[value])
    }

    pub fn not(&mut self, term: &Term) -> Encoded<Term> {
        if term.is_true() || term.is_false() {
            return Ok(Term::bool(term.is_false()));
        }
        self.test("not", &[term])
    }

    pub fn all<'t>(&mut self, terms: impl IntoIterator<Item = &'t Term>) -> Encoded<Term> {
        self.connect("and", true, terms)
    }

    pub fn any<'t>(&mut self, terms: impl IntoIterator<Item = &'t Term>) -> Encoded<Term> {
        self.connect("or", false, terms)
    }

    fn connect<'t>(
        &mut self,
        connective: &str,
        neutral: bool,
        terms: impl IntoIterator<Item = &'t Term>,
    ) -> Encoded<Term> {
        let (neutral, decisive) = (Term::bool(neutral), Term::bool(!neutral));
        let terms: Vec<_> = terms.into_iter().filter(|term| term.text != neutral.text).collect();
        match terms[..] {
            _ if terms.iter().any(|term| term.text == decisive.text) => Ok(decisive),
            [] => Ok(neutral),
            [only] => Ok(only.clone()),
            _ => self.test(connective, &terms),
        }
    }

    pub fn choose(&mut self, condition: &Term, then: &Term, otherwise: &Term) -> Encoded<Term> {
        match () {
            () if condition.is_true() => Ok(then.clone()),
            () if condition.is_false() => Ok(otherwise.clone()),
            () => self.apply(then.ty, "ite", &[condition, then, otherwise]),
        }
    }
}

/// That an integer has 64 bits.
pub(super) fn fits(term: &Term) -> String {
    format!("(<= {} {term} {})", Term::int(i64::MIN), i64::MAX)
}
