//! What must hold in every world, as plain data.

use serde::Serialize;

use crate::{
    event::{Field, Name},
    predicate::{Condition, Filter},
    time::Time,
};

#[derive(Clone, Debug, Serialize)]
pub struct Invariant {
    pub id: Name,
    pub version: Name,
    /// Kinds of event without which the verdict is UNKNOWN.
    pub required_signals: Vec<Name>,
    /// Narrows the check to one role. A folder of invariants serves many scenarios, so this and
    /// `rule` stay names, and one that a scenario lacks makes the verdict UNKNOWN.
    pub role: Option<Name>,
    /// Narrows the check to the decisions of one rule.
    pub rule: Option<Name>,
    pub check: Check,
}

#[derive(Clone, Debug, Serialize)]
pub enum Check {
    /// Each decision is the one that the truth would give.
    Decision,
    /// An option is chosen only on the word of enough distinct sources.
    Quorum {
        option: Option<Name>,
        sources_min: usize,
        filter: Filter,
        window: Time,
    },
    /// No message arrives before it happens. The engine refuses such a world outright.
    NoFutureKnowledge,
    /// No view holds a match.
    NeverReceived(Filter),
    /// No decision is made while knowing a match.
    NeverKnown(Filter),
    /// No decision is made while knowing what the role may not see.
    PermittedOnly,
    /// No decision is made while knowing two copies of a match.
    NoDuplicates(Filter),
    Latency {
        kind: Option<Name>,
        bound: Time,
    },
    /// A message never arrives before one that it refers to.
    Ordering {
        link_fields: Vec<Field>,
    },
    Response {
        trigger_kind: Name,
        response_kind: Name,
        link_field: Field,
        within: Time,
    },
    /// Every event of the truth that has the field keeps its bounds.
    Always {
        kind: Option<Name>,
        field: Field,
        bounds: Vec<Condition>,
    },
}

impl Check {
    /// What is checked, free of any scenario's names.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Decision => "decision",
            Self::Quorum { .. } => "quorum",
            Self::NoFutureKnowledge => "no_future_knowledge",
            Self::NeverReceived(_) => "never_received",
            Self::NeverKnown(_) => "never_known",
            Self::PermittedOnly => "permitted_only",
            Self::NoDuplicates(_) => "duplicate",
            Self::Latency { .. } => "latency",
            Self::Ordering { .. } => "ordering",
            Self::Response { .. } => "response",
            Self::Always { .. } => "always",
        }
    }

    /// Whether it judges each decision. The others judge each delivery, or each event.
    pub fn judges_decisions(&self) -> bool {
        matches!(self, Self::Decision | Self::Quorum { .. })
    }

    /// Whether a delivery offends only once a decision is made with it.
    pub fn judges_knowledge(&self) -> bool {
        matches!(self, Self::NeverKnown(_) | Self::PermittedOnly | Self::NoDuplicates(_))
    }

    pub fn filter(&self) -> Option<&Filter> {
        match self {
            Self::Quorum { filter, .. }
            | Self::NeverReceived(filter)
            | Self::NeverKnown(filter)
            | Self::NoDuplicates(filter) => Some(filter),
            _ => None,
        }
    }
}
