//! The meaning of a scenario, written as plainly as it can be: lists, scanned again and again.
//!
//! It shares the parsed file, the comparison of two values and the on-time receipts with the
//! engine, and nothing else.

use std::collections::BTreeSet;

use world_sim::{
    Fault, Invariant, Model, Scenario,
    event::{Event, Field, Scalar},
    fault::Effect,
    invariant::Check,
    predicate::{Filter, Function},
    scenario::{Firing, Rule},
    time::Time,
};

#[derive(Clone, Debug)]
pub struct Message {
    pub event: u32,
    pub content: Event,
    pub arrival: Time,
    pub stamp: Time,
    pub is_copy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    pub rule: usize,
    pub entity: Option<String>,
    pub trigger: Option<u32>,
    pub at: Time,
    pub option: Option<usize>,
    pub truth_option: Option<usize>,
}

/// An invariant, the rule or role that it fails for, and the decision or event that it fails on.
pub type Breach = (usize, usize, String);

pub struct Reference<'a> {
    scenario: &'a Scenario,
    /// For each role, in order of receipt, those past the horizon included.
    pub messages: Vec<Vec<Message>>,
    pub choices: Vec<Choice>,
}

impl<'a> Reference<'a> {
    /// `None` if a message would arrive before it happens.
    pub fn play(model: &'a Model, schedule: &[Fault]) -> Option<Self> {
        let scenario = &model.scenario;
        let messages = (0..scenario.roles.len()).map(|role| deliver(model, role, schedule));
        let mut world =
            Self { scenario, messages: messages.collect::<Option<_>>()?, choices: Vec::new() };
        world.choices =
            (0..scenario.rules.len()).flat_map(|rule| world.choices_of(model, rule)).collect();
        Some(world)
    }

    fn choices_of(&self, model: &Model, index: usize) -> Vec<Choice> {
        let (scenario, rule) = (self.scenario, &self.scenario.rules[index]);
        let truth: Vec<_> = scenario
            .truth
            .indices()
            .map(|it| message(scenario, it, scenario.truth[it].at))
            .collect();
        let mut entities: BTreeSet<_> =
            truth.iter().map(|it| entity_of(rule, &it.content)).collect();
        entities.retain(|entity| entity.is_some() == rule.per.is_some());
        let view = &self.messages[rule.role];
        let choice = |entity: &Option<String>, trigger, at| Choice {
            rule: index,
            entity: entity.clone(),
            trigger,
            at,
            option: Some(decide(rule, view, entity, at)),
            truth_option: Some(decide(rule, &truth, entity, at)),
        };
        let (trigger, after) = match &rule.firing {
            Firing::On { trigger, after } => (trigger, after),
            Firing::At(times) => {
                return entities
                    .iter()
                    .flat_map(|entity| times.iter().map(|&at| choice(entity, None, at)))
                    .collect();
            }
        };
        let fires = |event: &Event| {
            Some(entity_of(rule, event)).filter(|it| trigger.admits(event) && entities.contains(it))
        };
        let mut choices = Vec::new();
        for message in view
            .iter()
            .filter(|it| !(trigger.once && it.is_copy) && it.arrival + after <= scenario.horizon)
        {
            if let Some(entity) = fires(&message.content) {
                let mut made = choice(&entity, Some(message.event), message.arrival + after);
                made.truth_option = made
                    .truth_option
                    .filter(|_| fires(&scenario.truth[message.event]) == Some(entity));
                choices.push(made);
            }
        }
        for Message { event, content, .. } in &truth {
            let is_due =
                model.receipt(rule.role, *event).unwrap_or(content.at) + after <= scenario.horizon;
            if let Some(entity) = fires(content).filter(|_| is_due)
                && !choices.iter().any(|it| it.trigger == Some(*event) && it.entity == entity)
            {
                choices.push(Choice {
                    option: None,
                    ..choice(&entity, Some(*event), content.at + after)
                });
            }
        }
        choices
    }

    pub fn breaches(&self) -> BTreeSet<Breach> {
        let (scenario, mut breaches) = (self.scenario, BTreeSet::new());
        for (index, invariant) in scenario.invariants.iter().enumerate() {
            for choice in self.choices.iter().filter(|it| self.choice_offends(&invariant.check, it))
            {
                let occasion = choice
                    .trigger
                    .map_or(format!("{:?} {}", choice.entity, choice.at), |it| it.to_string());
                breaches.insert((index, choice.rule, occasion));
            }
            for role in (0..scenario.roles.len())
                .filter(|&it| invariant.role.iter().all(|id| *id == scenario.roles[it].id))
            {
                let offenders = scenario
                    .truth
                    .indices()
                    .filter(|&it| self.delivery_offends(invariant, role, it));
                breaches.extend(offenders.map(|event| (index, role, event.to_string())));
            }
        }
        breaches
    }

    fn choice_offends(&self, check: &Check, choice: &Choice) -> bool {
        let rule = &self.scenario.rules[choice.rule];
        match check {
            Check::Decision => {
                choice.option != choice.truth_option && rule.is_harmful(choice.option)
            }
            Check::Quorum { option, sources_min, filter, window } => {
                let support = matches(
                    rule,
                    filter,
                    *window,
                    &self.messages[rule.role],
                    &choice.entity,
                    choice.at,
                );
                let sources: BTreeSet<_> = support.iter().map(|it| &it.content.source).collect();
                choice.option.map(|it| &rule.options[it]) == option.as_ref()
                    && sources.len() < *sources_min
            }
            _ => false,
        }
    }

    fn delivery_offends(&self, invariant: &Invariant, role: usize, event: u32) -> bool {
        let (scenario, original) = (self.scenario, &self.scenario.truth[event]);
        let view = || self.messages[role].iter().filter(|it| it.arrival <= scenario.horizon);
        let own = || view().filter(|it| it.event == event);
        let decisions = || {
            self.choices
                .iter()
                .filter(|it| it.option.is_some() && scenario.rules[it.rule].role == role)
        };
        let known = || own().filter(|it| decisions().any(|decision| it.arrival <= decision.at));
        match &invariant.check {
            Check::NeverReceived(filter) => own().any(|it| filter.admits(&it.content)),
            Check::NeverKnown(filter) => known().any(|it| filter.admits(&it.content)),
            Check::PermittedOnly => known().any(|it| !scenario.roles[role].sees(&it.content)),
            Check::NoDuplicates(filter) => {
                known().filter(|it| filter.admits(&it.content)).count() > 1
            }
            Check::Latency { kind, bound } => {
                let is_late = |message: &Message| message.arrival - original.at > *bound;
                let first = self.messages[role].iter().find(|it| it.event == event);
                kind.as_ref() == Some(&original.kind)
                    && scenario.roles[role].sees(original)
                    && (first.is_none_or(is_late) || own().any(is_late))
            }
            Check::Ordering { link_fields } => own().any(|message| {
                let mut targets = link_fields
                    .iter()
                    .filter_map(|it| scenario.truth.find(&message.content.get(it).as_name()?));
                targets.any(|target| {
                    !view().any(|it| it.event == target && it.arrival <= message.arrival)
                })
            }),
            Check::Response { trigger_kind, response_kind, link_field, within } => {
                own().any(|trigger| {
                    let answers = |it: &Message| {
                        refers(it, response_kind, link_field, trigger)
                            && it.arrival <= trigger.arrival + within
                    };
                    trigger.content.kind == *trigger_kind && !view().any(answers)
                })
            }
            Check::Always { field, bounds, .. } => {
                role == 0
                    && original.get(field) != Scalar::Missing
                    && bounds.iter().any(|it| !it.holds(original))
            }
            Check::Decision | Check::Quorum { .. } | Check::NoFutureKnowledge => false,
        }
    }
}

fn message(scenario: &Scenario, event: u32, arrival: Time) -> Message {
    let content = scenario.truth[event].clone();
    Message { event, stamp: content.at, content, arrival, is_copy: false }
}

fn deliver(model: &Model, role: usize, schedule: &[Fault]) -> Option<Vec<Message>> {
    let (scenario, truth) = (&model.scenario, &model.scenario.truth);
    let on_time = |event| Some(message(scenario, event, model.receipt(role, event)?));
    let mut messages: Vec<_> = truth.indices().filter_map(on_time).collect();
    for fault in schedule.iter().filter(|it| it.role.is_none_or(|only| only == role)) {
        let (struck, mut next): (Vec<_>, Vec<_>) =
            messages.into_iter().partition(|it| fault.target.contains(truth, it.event));
        for mut message in struck {
            match fault.effect {
                Effect::Delay { by } | Effect::Reorder { by: Some(by), .. } => {
                    message.arrival += by
                }
                Effect::Reorder { margin, .. } => {
                    message.arrival += swap_delay(model, role, message.event, margin)
                }
                Effect::Drop => continue,
                Effect::Revoke { from } if message.arrival >= from => continue,
                Effect::Stall { from, to } if from <= message.arrival => {
                    message.arrival = message.arrival.max(to)
                }
                Effect::Revoke { .. } | Effect::Stall { .. } => {}
                Effect::ClockSkew { offset } => message.stamp += offset,
                Effect::Duplicate { count, after, spacing } => {
                    next.extend((1..=count as Time).map(|copy| Message {
                        arrival: message.arrival + after + copy * spacing,
                        is_copy: true,
                        ..message.clone()
                    }))
                }
                Effect::Corrupt(ref corruption) => {
                    corruption.apply(&mut message.content);
                    if corruption.field == Field::EventTime {
                        message.stamp = corruption.value.as_i64().unwrap();
                    }
                }
            }
            next.push(message);
        }
        messages = next;
    }
    messages.sort_by_key(|it| (it.arrival, it.event, it.is_copy));
    messages.iter().all(|it| it.arrival >= truth[it.event].at).then_some(messages)
}

pub fn swap_delay(model: &Model, role: usize, event: u32, margin: Time) -> Time {
    let truth = &model.scenario.truth;
    let later = truth.indices().filter(|&it| it > event && truth[it].kind == truth[event].kind);
    let next = later.filter_map(|it| model.receipt(role, it)).next();
    next.zip(model.receipt(role, event)).map_or(0, |(next, own)| (next + margin - own).max(0))
}

fn entity_of(rule: &Rule, event: &Event) -> Option<String> {
    Some(event.get(rule.per.as_ref()?).as_name()?.into())
}

fn refers(message: &Message, kind: &str, field: &Field, target: &Message) -> bool {
    &*message.content.kind == kind
        && message.content.get(field).as_name().as_deref() == Some(&target.content.id)
}

fn matches<'a>(
    rule: &Rule,
    filter: &Filter,
    window: Time,
    view: &'a [Message],
    entity: &Option<String>,
    at: Time,
) -> Vec<&'a Message> {
    let known = || view.iter().filter(|it| it.arrival <= at);
    let corrects = Field::parse("payload.corrects").unwrap();
    let is_match = |message: &&Message| {
        at - message.arrival <= window
            && entity_of(rule, &message.content).is_none_or(|it| Some(it) == *entity)
            && filter.admits(&message.content)
            && filter.admits_timing(message.stamp, message.arrival)
            && !(filter.once && message.is_copy)
            && filter.corrected.is_none_or(|wanted| {
                wanted == known().any(|it| refers(it, "correction", &corrects, message))
            })
    };
    known().filter(is_match).collect()
}

fn decide(rule: &Rule, view: &[Message], entity: &Option<String>, at: Time) -> usize {
    let value_of = |call: usize| {
        let matches = matches(rule, &rule.calls[call].filter, rule.window, view, entity, at);
        let contents = || matches.iter().map(|it| &it.content);
        match &rule.calls[call].function {
            Function::Count => Scalar::Integer(matches.len() as i128),
            Function::Exists => Scalar::Bool(!matches.is_empty()),
            Function::Sum(field) => {
                Scalar::Amount(contents().filter_map(|it| it.get(field).amount()).sum())
            }
            Function::Age => Scalar::Integer(
                matches.iter().map(|it| i128::from(at - it.stamp)).min().unwrap_or(i128::MAX),
            ),
            Function::Latest { field, by } => {
                let rank = |message: &Message| match by {
                    Field::ReceivedTime => Some(message.arrival.into()),
                    Field::EventTime => Some(message.stamp.into()),
                    _ => message.content.get(by).rank(),
                };
                let eligible = matches
                    .iter()
                    .filter(|it| it.content.get(field) != Scalar::Missing && rank(it).is_some());
                eligible
                    .max_by_key(|it| rank(it))
                    .map_or(Scalar::Missing, |it| it.content.get(field))
            }
            Function::Acknowledged { kind, within } => {
                let field = Field::parse("payload.acknowledges").unwrap();
                let is_acknowledged = |message: &&Message| {
                    let mut acks = view
                        .iter()
                        .filter(|it| it.arrival <= at && refers(it, kind, &field, message));
                    acks.any(|ack| (0..=*within).contains(&(ack.stamp - message.stamp)))
                };
                Scalar::Bool(!matches.is_empty() && matches.iter().all(is_acknowledged))
            }
        }
    };
    rule.cases
        .iter()
        .find(|(predicate, _)| predicate.holds(&value_of))
        .map_or(rule.otherwise, |case| case.1)
}
