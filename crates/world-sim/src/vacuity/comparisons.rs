//! Finds the comparisons that no event can sway: the field is missing, or is of another type.

use crate::{
    event::{Field, Scalar, Type},
    invariant::Check,
    predicate::{Call, Condition, Expr, Filter, Function, Operand},
    scenario::{Firing, Rule, Scenario},
};

/// A field of the events of one kind, or of all, and the types that it is compared with.
pub struct Compared<'a> {
    kind: Option<&'a str>,
    field: &'a Field,
    against: Vec<Type>,
}

impl Scenario {
    pub(super) fn compared_by_rule<'a>(&self, rule: &'a Rule) -> Vec<Compared<'a>> {
        let mut all: Vec<_> = rule.calls.iter().flat_map(|it| in_filter(&it.filter)).collect();
        if let Firing::On { trigger, .. } = &rule.firing {
            all.extend(in_filter(trigger));
        }
        let mut note = |call: usize, against| {
            let latest = latest_of(&rule.calls[call]);
            all.extend(latest.map(|(kind, field)| Compared { kind, field, against }));
        };
        for (predicate, _) in &rule.cases {
            predicate.terms(&mut |call, term| match term {
                Expr::Compare(.., Operand::Literal(literal)) => {
                    note(call, Vec::from_iter(Scalar::from(literal).type_of()));
                }
                Expr::Compare(.., Operand::Call(other)) => {
                    note(call, self.types_of(&rule.calls[*other]));
                    note(*other, self.types_of(&rule.calls[call]));
                }
                _ => {}
            });
        }
        all
    }

    pub(super) fn compared_by_check<'a>(&self, check: &'a Check) -> Vec<Compared<'a>> {
        match check {
            // With no such field at all, it is UNKNOWN by itself.
            Check::Always { kind, field, bounds } if self.has(kind.as_deref(), field) => {
                in_conditions(kind.as_deref(), bounds).collect()
            }
            _ => check.filter().into_iter().flat_map(in_filter).collect(),
        }
    }

    /// What is wrong with a comparison that comes out alike in every world, as a clause.
    pub(super) fn futility(&self, Compared { kind, field, against }: Compared) -> Option<String> {
        // Only corruption sets a quality, and a kind without events is reported as that.
        if *field == Field::Quality
            || (against.is_empty() && self.has(kind, field))
            || self.truth.within(kind).next().is_none()
            || against.iter().any(|&wanted| self.can_be(kind, field, wanted))
            || self.is_absent(&field.to_string())
        {
            return None;
        }
        let events = kind.map_or("event".into(), |kind| format!("`{kind}` event"));
        Some(match self.has(kind, field) {
            true => format!(
                "compares `{field}` with {}, which it is in no {events}; \
                 mend the type, or list the field under `absent`",
                against[0]
            ),
            false => format!(
                "reads `{field}`, which no {events} has; mend the name, or list it under `absent`"
            ),
        })
    }

    fn types_of(&self, call: &Call) -> Vec<Type> {
        let Some((kind, field)) = latest_of(call) else { return vec![Type::Number] };
        let all = [Type::Number, Type::Text, Type::Bool].into_iter();
        all.filter(|&it| self.can_be(kind, field, it)).collect()
    }

    fn has(&self, kind: Option<&str>, field: &Field) -> bool {
        self.truth.within(kind).any(|event| self.truth[event].get(field) != Scalar::Missing)
    }

    /// The usual corrupt values do not count, since they are taken from the comparisons themselves.
    fn can_be(&self, kind: Option<&str>, field: &Field, wanted: Type) -> bool {
        let declared = self.tolerance.iter().flat_map(|it| &it.corrupt_values);
        let declared = declared.filter(|(it, _)| it == field && self.has(kind, field));
        let corrupt = declared.flat_map(|(_, values)| values).map(Scalar::from);
        let real = self.truth.within(kind).map(|event| self.truth[event].get(field));
        real.chain(corrupt).any(|value| value.type_of() == Some(wanted))
    }
}

/// The kind and field that it reads, if its value is an event's own.
fn latest_of(call: &Call) -> Option<(Option<&str>, &Field)> {
    let Function::Latest { field, .. } = &call.function else { return None };
    Some((call.filter.kind(), field))
}

fn in_filter(filter: &Filter) -> impl Iterator<Item = Compared<'_>> {
    in_conditions(filter.kind(), &filter.content)
}

fn in_conditions<'a>(
    kind: Option<&'a str>,
    conditions: &'a [Condition],
) -> impl Iterator<Item = Compared<'a>> {
    conditions.iter().map(move |Condition { field, literal, .. }| Compared {
        kind,
        field,
        against: Vec::from_iter(Scalar::from(literal).type_of()),
    })
}
