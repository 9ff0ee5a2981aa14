//! Finds what a check waits for in vain. A search would pass such a check in every world.

mod comparisons;

use std::collections::BTreeSet;

use crate::{
    Model,
    entities::Entities,
    event::{Field, Scalar},
    invariant::{Check, Invariant},
    predicate::{Comparison, Filter, Function},
    scenario::{Firing, Scenario},
    time::{self, SECOND},
};

/// What sort of name it is, and the name.
type Named<'a> = (&'static str, &'a str);

impl Model {
    /// One sentence for each. `only` narrows the invariants to one [`Check::name`].
    pub(crate) fn vacuities(&self, only: Option<&str>) -> Vec<String> {
        self.scenario.futile_readings(only).into_iter().chain(self.cut_off_rules()).collect()
    }

    /// Those that get a trigger, and whose `after` then runs past the horizon.
    fn cut_off_rules(&self) -> impl Iterator<Item = String> {
        let Scenario { rules, horizon, truth, .. } = &self.scenario;
        rules.iter().zip(&self.plans).filter_map(move |(rule, plan)| {
            let Firing::On { after: after @ 1.., .. } = rule.firing else { return None };
            let &(_, receipt, event) =
                plan.arriving(Entities::SHARED, horizon - after + 1, *horizon).last()?;
            Some(format!(
                "the rule {} would decide on {} only after the horizon; one of {} would do",
                rule.id,
                truth[event].id,
                time::exact(
                    receipt.saturating_add(after).saturating_add(SECOND - 1) / SECOND * SECOND
                )
            ))
        })
    }
}

impl Scenario {
    /// One sentence for each name, field or type that a rule or invariant reads, that no event has,
    /// and that `absent` does not list.
    fn futile_readings(&self, only: Option<&str>) -> Vec<String> {
        let occurs = |(sort, name): Named| match sort {
            "kind" => !self.truth.of_kind(name).is_empty(),
            "source" => !self.truth.from_source(name).is_empty(),
            "id" => self.truth.find(name).is_some(),
            _ => self.truth.events.iter().any(|it| it.labels.iter().any(|it| &**it == name)),
        };
        let in_vain = self.names_read(only).into_iter();
        let in_vain = in_vain.filter(|&(.., named)| !occurs(named) && !self.is_absent(named.1));
        let sentence = |(owner, id, (sort, name)): (&str, &str, Named)| {
            format!(
                "the {owner} {id} reads the {sort} `{name}`, which no event has; \
                 mend the name, or list it under `absent`"
            )
        };
        in_vain.map(sentence).chain(self.futile_comparisons(only)).collect()
    }

    fn futile_comparisons(&self, only: Option<&str>) -> BTreeSet<String> {
        let rules = self.rules.iter().map(|it| ("rule", &it.id, self.compared_by_rule(it)));
        let invariants =
            self.checked(only).map(|it| ("invariant", &it.id, self.compared_by_check(&it.check)));
        let sentences = rules.chain(invariants).flat_map(|(owner, id, compared)| {
            let futile = compared.into_iter().filter_map(|it| self.futility(it));
            futile.map(move |clause| format!("the {owner} {id} {clause}"))
        });
        sentences.collect()
    }

    fn checked(&self, only: Option<&str>) -> impl Iterator<Item = &Invariant> {
        self.invariants.iter().filter(move |it| only.is_none_or(|name| it.check.name() == name))
    }

    pub(crate) fn is_absent(&self, name: &str) -> bool {
        self.absent.iter().any(|it| &**it == name)
    }

    pub(crate) fn kinds_read(&self) -> BTreeSet<&str> {
        let named = self.names_read(None).into_iter().map(|(.., named)| named);
        named.filter(|(sort, _)| *sort == "kind").map(|(_, name)| name).collect()
    }

    fn names_read(&self, only: Option<&str>) -> BTreeSet<(&'static str, &str, Named<'_>)> {
        let corrects = Field::corrects();
        // To ask about corrections where there are none is harmless, unless one has another kind.
        let has_corrections =
            self.truth.events.iter().any(|it| it.get(&corrects) != Scalar::Missing);
        let mut read = BTreeSet::new();
        for rule in &self.rules {
            let mut names = Vec::new();
            for call in &rule.calls {
                names.extend(names_in(&call.filter, has_corrections));
                if let Function::Acknowledged { kind, .. } = &call.function {
                    names.push(("kind", kind));
                }
            }
            if let Firing::On { trigger, .. } = &rule.firing {
                names.extend(names_in(trigger, has_corrections));
            }
            read.extend(names.into_iter().map(|named| ("rule", &*rule.id, named)));
        }
        for invariant in self.checked(only) {
            let filter = invariant.check.filter().into_iter();
            let mut names: Vec<_> = filter.flat_map(|it| names_in(it, has_corrections)).collect();
            if let Check::Response { response_kind, .. } = &invariant.check {
                names.push(("kind", response_kind));
            }
            read.extend(names.into_iter().map(|named| ("invariant", &*invariant.id, named)));
        }
        read
    }
}

fn names_in(filter: &Filter, has_corrections: bool) -> impl Iterator<Item = Named<'_>> {
    let compared = filter.content.iter().filter_map(|condition| {
        let sort = match (&condition.field, condition.comparison) {
            (Field::Kind, Comparison::Equal | Comparison::NotEqual) => "kind",
            (Field::Source, Comparison::Equal | Comparison::NotEqual) => "source",
            (Field::Id, Comparison::Equal | Comparison::NotEqual) => "id",
            _ => return None,
        };
        Some((sort, condition.literal.as_str()?))
    });
    let implied = filter.corrected.filter(|_| has_corrections).map(|_| ("kind", "correction"));
    compared.chain(filter.label.as_deref().map(|label| ("label", label))).chain(implied)
}
