//! The decisions that were in fact made on late information.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    Model, Scenario, World,
    event::{Event, Field, Name},
    parallel,
    scenario::Rule,
    time::{Nanos, brief},
};

const LISTED_MAX: usize = 100;
const EVENTS_NAMED_MAX: usize = 3;

#[derive(Debug, Default, Serialize)]
pub struct Late {
    pub count: usize,
    /// How many decisions there were in all.
    pub of: usize,
    /// The first hundred.
    pub decisions: Vec<LateDecision>,
}

#[derive(Debug, Serialize)]
pub struct LateDecision {
    pub headline: String,
    /// Since the scenario's start.
    pub at_ns: Nanos,
    /// The events that came too late for it.
    pub witness: Vec<Name>,
}

/// By the rules: those that the truth would have decided otherwise, whether or not that did harm.
/// `None` if no rule decides on recorded receipts.
pub fn wrong(scenario: Scenario) -> Option<Late> {
    scenario.rules.iter().find(|rule| is_judged(&scenario, rule))?;
    // No invariant has a say in what is wrong, so none need be judged.
    let model = Model::new(Scenario { invariants: Vec::new(), ..scenario });
    let late = wrong_in(&model);
    // Nobody need wait for millions of events to be freed.
    rayon::spawn(|| drop(model));
    Some(late)
}

fn is_judged(scenario: &Scenario, rule: &Rule) -> bool {
    rule.is_modelled() && scenario.roles[rule.role].is_recorded
}

fn wrong_in(model: &Model) -> Late {
    let (world, scenario) = (World::new(model), &model.scenario);
    let rules = scenario.rules.iter().enumerate().filter(|(_, rule)| is_judged(scenario, rule));
    let occasions = rules.flat_map(|(rule, _)| model.occasions(rule).map(move |it| (rule, it)));
    let judge = |occasions: &[(usize, u32)]| {
        let (world, mut of) = (World::new(model), 0);
        let all = occasions.iter().flat_map(|&(rule, occasion)| world.decisions(rule, occasion));
        let wrong = all.inspect(|_| of += 1).filter(|it| it.option != it.truth_option);
        vec![(Vec::from_iter(wrong), of)]
    };
    let judged = parallel::by_stretch(&Vec::from_iter(occasions), parallel::LIGHT, judge);
    let of = judged.iter().map(|(_, of)| of).sum();
    let mut wrong = Vec::from_iter(judged.into_iter().flat_map(|(wrong, _)| wrong));
    wrong.sort_by_key(|decision| decision.at);
    let listed = wrong.iter().take(LISTED_MAX).map(|decision| {
        let violation = world.blame(decision);
        let headline = format!("{}{}", violation.outcome, violation.because());
        LateDecision { headline, at_ns: Nanos(decision.at), witness: violation.witness }
    });
    Late { count: wrong.len(), of, decisions: listed.collect() }
}

/// By the log: the events of one kind that happened while another, about the same entity or about
/// none, had happened and not yet arrived. `events` are in order of time.
pub fn uninformed(events: &[Event], kind: &str, per: Option<&Field>) -> Result<Late, String> {
    let entity_of =
        |event: &Event| per.and_then(|field| event.get(field).as_name()).map(String::from);
    let decisions = events.iter().filter(|event| &*event.kind == kind);
    if decisions.clone().next().is_none() {
        return Err(format!("`decisions` names the kind `{kind}`, which no event has"));
    } else if events.iter().all(|event| event.received.is_none()) {
        return Err(
            "`decisions` needs times of receipt; name their column with --map received=COLUMN"
                .into(),
        );
    } else if let Some((field, event)) =
        per.zip(decisions.clone().find(|it| entity_of(it).is_none()))
    {
        return Err(format!("the decision `{}` has no `{field}`", event.id));
    }
    let mut others = events.iter().enumerate().filter(|(_, event)| &*event.kind != kind).peekable();
    let (mut late, mut on_the_way) = (Late::default(), BTreeMap::<_, BTreeSet<_>>::new());
    for decision in decisions {
        while let Some((position, event)) = others.next_if(|(_, event)| event.at <= decision.at) {
            if let Some(received) = event.received.filter(|&it| it > decision.at) {
                on_the_way.entry(entity_of(event)).or_default().insert((received, position));
            }
        }
        let about = BTreeSet::from([entity_of(decision), None]);
        let unheard = about.iter().filter_map(|entity| on_the_way.get(entity));
        let unheard =
            unheard.flat_map(|it| it.range((decision.at + 1, 0)..)).take(EVENTS_NAMED_MAX);
        let unheard: Vec<_> =
            unheard.map(|&(received, position)| (&events[position].id, received)).collect();
        late.of += 1;
        late.count += usize::from(!unheard.is_empty());
        if !unheard.is_empty() && late.decisions.len() < LISTED_MAX {
            let clauses = unheard
                .iter()
                .map(|(id, it)| format!("{id}, which arrived {} later", brief(it - decision.at)));
            late.decisions.push(LateDecision {
                headline: format!(
                    "{} was decided without {}",
                    decision.id,
                    clauses.collect::<Vec<_>>().join(", and ")
                ),
                at_ns: Nanos(decision.at),
                witness: unheard.into_iter().map(|(id, _)| id.clone()).collect(),
            });
        }
    }
    Ok(late)
}
