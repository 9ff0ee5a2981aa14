//! The corrupt values that a search tries, and which of them a role can tell apart.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Number, Value};

use super::space::Space;
use crate::{
    engine::{Measure, Model},
    entities::Entity,
    event::{Event, EventIx, Field},
    fault::Corruption,
    predicate::Function,
    scenario::{Firing, Scenario},
    tolerance::Tolerance,
};

/// What corruption can make of the messages to one role.
#[derive(Default)]
pub struct Forgeries {
    /// For each event, one corruption for each reading of it that differs from the original's.
    pub distinct: BTreeMap<EventIx, Vec<Arc<Corruption>>>,
    /// For each series, the events that can be made to count in it.
    pub members: BTreeMap<usize, Vec<EventIx>>,
    /// For each link and target, the events that can be made to refer to it.
    pub referring: BTreeMap<(usize, EventIx), Vec<EventIx>>,
    /// For each link and event, what it can be made to refer to.
    pub targets: BTreeMap<(usize, EventIx), Vec<EventIx>>,
    /// For each rule and event, the entities that it can be made to fire the rule for.
    pub firings: BTreeMap<(usize, EventIx), Vec<Entity>>,
    /// For each invariant, the events that can be made to pass its filter.
    pub offenders: BTreeMap<usize, Vec<EventIx>>,
}

/// All that a role's rules and invariants can see of a message's content.
#[derive(PartialEq)]
struct Appearance {
    /// The series, the weight, and the value that `latest` would give.
    readings: Vec<(usize, i128, Option<String>)>,
    targets: Vec<(usize, EventIx)>,
    firings: Vec<(usize, Entity)>,
    offences: Vec<usize>,
}

/// For each field, the literals that it is compared with.
type Literals = BTreeMap<Field, Vec<Value>>;

/// The domain of the `corrupt` fault for one event.
pub fn corruptions(
    scenario: &Scenario,
    tolerance: &Tolerance,
    event: EventIx,
) -> Vec<Arc<Corruption>> {
    domain(tolerance, &literals(scenario), &scenario.truth[event])
}

impl Forgeries {
    pub fn new(Space { model, tolerance, program, .. }: &Space, role: usize) -> Self {
        // A real program may read what its rule does not.
        let is_opaque = program.is_some_and(|setup| setup.role == role);
        let (truth, literals) = (&model.scenario.truth, literals(&model.scenario));
        let mut forgeries = Self::default();
        for event in truth.indices().filter(|&event| model.receipt(role, event).is_some()) {
            let mut seen = vec![Appearance::of(model, role, &truth[event])];
            for corruption in domain(tolerance, &literals, &truth[event]) {
                let mut content = truth[event].clone();
                corruption.apply(&mut content);
                let appearance = Appearance::of(model, role, &content);
                if is_opaque || !seen.contains(&appearance) {
                    forgeries.add(event, corruption, &appearance);
                    seen.push(appearance);
                }
            }
        }
        forgeries
    }

    fn add(&mut self, event: EventIx, corruption: Arc<Corruption>, appearance: &Appearance) {
        fn note<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, Vec<V>>, key: K, value: V) {
            let values = map.entry(key).or_default();
            if values.last() != Some(&value) {
                values.push(value);
            }
        }
        note(&mut self.distinct, event, corruption);
        appearance.readings.iter().for_each(|(series, ..)| note(&mut self.members, *series, event));
        appearance
            .firings
            .iter()
            .for_each(|&(rule, it)| note(&mut self.firings, (rule, event), it));
        appearance.offences.iter().for_each(|&it| note(&mut self.offenders, it, event));
        for &(link, target) in &appearance.targets {
            note(&mut self.referring, (link, target), event);
            note(&mut self.targets, (link, event), target);
        }
    }
}

impl Appearance {
    fn of(model: &Model, role: usize, content: &Event) -> Self {
        let (scenario, lane) = (&model.scenario, &model.lanes[role]);
        let readings = lane.probes.iter().enumerate().filter_map(|(index, probe)| {
            let reading = probe.read(index, content)?;
            let value = match &probe.measure {
                Measure::Greatest { having: Some(field), .. } => {
                    Some(format!("{:?}", content.get(field)))
                }
                _ => None,
            };
            Some((probe.series(reading.entity), reading.weight, value))
        });
        let target =
            |&link: &usize| Some((link, model.links[link].target(&scenario.truth, content)?));
        let firing = |&rule: &usize| match &scenario.rules[rule].firing {
            Firing::On { trigger, .. } => {
                Some((rule, model.plans[rule].entities.fired_by(trigger, content)?))
            }
            Firing::At(_) => None,
        };
        let offends = |&it: &usize| {
            scenario.invariants[it].check.filter().is_some_and(|it| it.admits(content))
        };
        Self {
            readings: readings.collect(),
            targets: lane.links.iter().filter_map(target).collect(),
            firings: lane.triggered_rules.iter().filter_map(firing).collect(),
            offences: lane.invariants.iter().copied().filter(offends).collect(),
        }
    }
}

fn literals(scenario: &Scenario) -> Literals {
    let mut literals = Literals::new();
    let mut filters: Vec<_> =
        scenario.invariants.iter().filter_map(|it| it.check.filter()).collect();
    for rule in &scenario.rules {
        filters.extend(rule.calls.iter().map(|call| &call.filter));
        if let Firing::On { trigger, .. } = &rule.firing {
            filters.push(trigger);
        }
        for (predicate, _) in &rule.cases {
            predicate.literals(&mut |call, literal| {
                if let Function::Latest { field, .. } = &rule.calls[call].function {
                    literals.entry(field.clone()).or_default().push(literal.clone());
                }
            });
        }
    }
    for condition in filters.iter().flat_map(|filter| &filter.content) {
        literals.entry(condition.field.clone()).or_default().push(condition.literal.clone());
    }
    literals
}

fn domain(tolerance: &Tolerance, literals: &Literals, event: &Event) -> Vec<Arc<Corruption>> {
    let (mut leaves, mut domain) = (Vec::new(), Vec::new());
    collect_leaves(&mut event.payload.entries(), &mut Vec::new(), &mut leaves);
    for (field, original) in leaves {
        let mut values = Vec::new();
        if tolerance.corrupt_values.is_empty() {
            values.extend(garblings(original));
            values.extend(literals.get(&field).into_iter().flatten().flat_map(at_and_beside));
        }
        let declared = tolerance.corrupt_values.iter().filter(|(it, _)| *it == field);
        values.extend(declared.flat_map(|(_, values)| values).cloned());
        for (position, value) in values.iter().enumerate() {
            if value != original && !values[..position].contains(value) {
                domain.push(Corruption::new(field.clone(), value.clone()));
            }
        }
    }
    domain
}

/// The values of a payload that a field can name.
fn collect_leaves<'a>(
    entries: &mut dyn Iterator<Item = (&'a str, &'a Value)>,
    path: &mut Vec<String>,
    leaves: &mut Vec<(Field, &'a Value)>,
) {
    for (key, value) in entries.filter(|(key, _)| !key.is_empty() && !key.contains('.')) {
        path.push(key.into());
        match value {
            Value::Object(map) => {
                collect_leaves(&mut map.iter().map(|(key, it)| (&**key, it)), path, leaves)
            }
            _ => leaves.push((Field::Payload(path.clone()), value)),
        }
        path.pop();
    }
}

fn garblings(original: &Value) -> Vec<Value> {
    match original {
        Value::Bool(value) => vec![(!value).into()],
        Value::Number(number) => [0, -1, 10]
            .iter()
            .filter_map(|&by| map(number, |it| it * by, |it| it * by as f64))
            .collect(),
        _ => vec!["CORRUPT".into(), "".into()],
    }
}

fn at_and_beside(literal: &Value) -> Vec<Value> {
    let Value::Number(number) = literal else { return vec![literal.clone()] };
    let beside = [map(number, |it| it - 1, f64::next_down), map(number, |it| it + 1, f64::next_up)];
    [literal.clone()].into_iter().chain(beside.into_iter().flatten()).collect()
}

fn map(
    number: &Number,
    integer: impl Fn(i128) -> i128,
    float: impl Fn(f64) -> f64,
) -> Option<Value> {
    let mapped = match number.as_i128() {
        Some(whole) => Number::from_i128(integer(whole)),
        None => Number::from_f64(float(number.as_f64()?) + 0.0),
    };
    mapped.map(Value::Number)
}
