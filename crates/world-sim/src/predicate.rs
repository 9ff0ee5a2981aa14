//! The language of `when`: calls that measure a role's known events, compared and combined.

mod parse;

use std::cmp::Ordering;

use serde::Serialize;
use serde_json::Value;

pub(crate) use self::parse::{Mention, Parser};
use crate::{
    event::{Event, Field, Name, Scalar},
    time::Time,
};

/// Calls are kept in a list beside the expression and named by position.
#[derive(Clone, Debug, Serialize)]
pub enum Expr {
    Or(Vec<Expr>),
    And(Vec<Expr>),
    Not(Box<Expr>),
    Truthy(usize),
    Compare(usize, Comparison, Operand),
}

#[derive(Clone, Debug, Serialize)]
pub enum Operand {
    Call(usize),
    Literal(Value),
    /// A number compared with a sum, in billionths.
    Amount(i128),
}

#[derive(Clone, Debug, Serialize)]
pub struct Call {
    pub function: Function,
    pub filter: Filter,
}

#[derive(Clone, Debug, Serialize)]
pub enum Function {
    Count,
    Exists,
    Sum(Field),
    /// The field of the match that arrived last, or that is greatest `by` another field.
    Latest {
        field: Field,
        by: Field,
    },
    /// How long ago the newest match happened, going by its timestamp.
    Age,
    Acknowledged {
        kind: Name,
        within: Time,
    },
}

/// Which deliveries a call, a trigger or an invariant is about. All parts must hold.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Filter {
    pub content: Vec<Condition>,
    /// Conditions on the timestamp and the time of receipt.
    pub timing: Vec<Condition>,
    pub label: Option<Name>,
    pub corrupted: Option<bool>,
    pub corrected: Option<bool>,
    /// Ignore the copies of a message.
    pub once: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Condition {
    pub field: Field,
    pub comparison: Comparison,
    pub literal: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Expr {
    pub fn holds<'a>(&'a self, value_of: &impl Fn(usize) -> Scalar<'a>) -> bool {
        match self {
            Self::Or(terms) => terms.iter().any(|term| term.holds(value_of)),
            Self::And(terms) => terms.iter().all(|term| term.holds(value_of)),
            Self::Not(term) => !term.holds(value_of),
            Self::Truthy(call) => value_of(*call).is_truthy(),
            Self::Compare(call, comparison, operand) => {
                let left = value_of(*call);
                match operand {
                    Operand::Call(other) => comparison.between(left, value_of(*other)),
                    Operand::Literal(literal) => comparison.with_literal(left, literal),
                    Operand::Amount(amount) => comparison.between(left, Scalar::Amount(*amount)),
                }
            }
        }
    }

    /// Its value, if that follows from the terms whose value is known.
    pub(crate) fn certainty<'a>(
        &'a self,
        known: &impl Fn(&'a Self) -> Option<bool>,
    ) -> Option<bool> {
        let joined = |terms: &'a [Self], decisive: bool| {
            let mut otherwise = Some(!decisive);
            for term in terms {
                match term.certainty(known) {
                    Some(value) if value == decisive => return Some(decisive),
                    value => otherwise = value.and(otherwise),
                }
            }
            otherwise
        };
        match self {
            Self::Or(terms) => joined(terms, true),
            Self::And(terms) => joined(terms, false),
            Self::Not(term) => term.certainty(known).map(|holds| !holds),
            Self::Truthy(_) | Self::Compare(..) => known(self),
        }
    }

    /// Visits each term, with the call on its left.
    pub(crate) fn terms<'a>(&'a self, visit: &mut impl FnMut(usize, &'a Self)) {
        match self {
            Self::Or(terms) | Self::And(terms) => terms.iter().for_each(|it| it.terms(visit)),
            Self::Not(term) => term.terms(visit),
            Self::Truthy(call) | Self::Compare(call, ..) => visit(*call, self),
        }
    }

    /// Visits each comparison of a call with a literal.
    pub(crate) fn literals<'a>(&'a self, visit: &mut impl FnMut(usize, &'a Value)) {
        self.terms(&mut |call, term| {
            if let Self::Compare(_, _, Operand::Literal(literal)) = term {
                visit(call, literal);
            }
        });
    }
}

impl Comparison {
    /// False if either side is missing, whatever the comparison.
    pub fn between(self, left: Scalar, right: Scalar) -> bool {
        match (left, right, left.order(right)) {
            (.., Some(order)) => self.accepts(order),
            (Scalar::Missing, ..) | (_, Scalar::Missing, _) => false,
            (Scalar::Bool(a), Scalar::Bool(b), _) if a == b => self == Self::Equal,
            _ => self == Self::NotEqual,
        }
    }

    /// As [`Self::between`], but `= null` and `!= null` ask whether the value is missing.
    pub fn with_literal(self, value: Scalar, literal: &Value) -> bool {
        match (literal, self) {
            (Value::Null, Self::Equal) => value == Scalar::Missing,
            (Value::Null, Self::NotEqual) => value != Scalar::Missing,
            _ => self.between(value, literal.into()),
        }
    }

    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}

impl Condition {
    pub fn equals(field: Field, literal: impl Into<Value>) -> Self {
        Self { field, comparison: Comparison::Equal, literal: literal.into() }
    }

    pub fn holds(&self, event: &Event) -> bool {
        self.comparison.with_literal(event.get(&self.field), &self.literal)
    }
}

impl Filter {
    pub fn of_kind(kind: &str) -> Self {
        Self { content: vec![Condition::equals(Field::Kind, kind)], ..Self::default() }
    }

    /// Whether the message's content passes. Timing, corrections and copies are judged apart.
    pub fn admits(&self, event: &Event) -> bool {
        self.content.iter().all(|condition| condition.holds(event))
            && self.label.as_ref().is_none_or(|label| event.labels.contains(label))
            && self.corrupted.is_none_or(|wanted| wanted == event.quality.is_some())
    }

    pub fn admits_timing(&self, stamp: Time, arrival: Time) -> bool {
        self.timing.iter().all(|Condition { field, comparison, literal }| {
            let time = if *field == Field::EventTime { stamp } else { arrival };
            comparison.with_literal(Scalar::Integer(time.into()), literal)
        })
    }

    /// The one kind of event that can pass, if the filter names one.
    pub fn kind(&self) -> Option<&str> {
        let names_kind =
            |it: &&Condition| it.field == Field::Kind && it.comparison == Comparison::Equal;
        self.content.iter().find(names_kind)?.literal.as_str()
    }
}
