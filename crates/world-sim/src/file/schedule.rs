//! Reads a schedule, and resolves its selectors against a scenario.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    invariants::payload_conditions,
    reader::{Fields, Reader},
    scenario::{UNKNOWN_EVENT, known_role, known_source},
    shape,
    yaml::Node,
};
use crate::{
    event::{EventIx, Field},
    fault::{ARRIVALS_MAX, Corruption, Effect, Fault, FaultKind, Target},
    predicate::Comparison,
    scenario::{Scenario, Truth},
};

const FAULTS_MAX: usize = 10_000;

/// The file is a list of faults, or a map that holds one under `schedule`, as a finding does.
pub fn read<'a>(
    reader: &mut Reader<'a>,
    root: &Node<'a>,
    scenario: &Scenario,
) -> Option<Vec<Fault>> {
    if let Some(digest) = root.get("scenario_digest")
        && digest.text() != Some(&scenario.digest().to_string())
    {
        let message = "this schedule was found on another version of the scenario";
        reader.warn("other-scenario", digest.span(), message);
    }
    let Some(nodes) = root.get("schedule").unwrap_or(root).items() else {
        let start = root.span().start;
        reader.error(
            "wrong-type",
            start..start + 1,
            "expected a list of faults, or a map with one under `schedule`",
        );
        return None;
    };
    let nodes = reader.limited(nodes, FAULTS_MAX, "faults");
    Some(nodes.iter().filter_map(|node| fault(reader, node, scenario)).collect())
}

fn fault<'a>(reader: &mut Reader<'a>, node: &Node<'a>, scenario: &Scenario) -> Option<Fault> {
    let fields = reader.fields(node, &shape::FAULT)?;
    let selector = reader.nested(&fields, "target", &shape::TARGET);
    let kind: FaultKind = reader.choice(&fields, "op")?.parse().ok()?;
    let shape = match kind {
        FaultKind::Delay => &shape::DELAY,
        FaultKind::Drop => &shape::DROP,
        FaultKind::Duplicate => &shape::COPIES,
        FaultKind::Reorder => &shape::REORDER,
        FaultKind::Corrupt => &shape::CORRUPT,
        FaultKind::Revoke => &shape::REVOKE,
        FaultKind::ClockSkew => &shape::SKEW,
        FaultKind::Stall => &shape::STALL,
    };
    let params = reader.nested(&fields, "params", shape);
    let role =
        either(reader, &selector, &params, "role").and_then(|it| known_role(reader, it, scenario));
    let source = either(reader, &selector, &params, "source");
    let target = target(reader, &selector, source, &scenario.truth);
    let (effect, target) = (effect(reader, kind, &params)?, target?);
    if let (Effect::Reorder { by: None, .. }, Target::Event(event)) = (&effect, &target)
        && scenario.truth.later_of_kind(*event).is_empty()
    {
        let message = format!(
            "no event of its kind follows `{}`, so there is none to swap with",
            scenario.truth[*event].id
        );
        reader.error("selects-nothing", selector.span, message);
    }
    Some(Fault { role, target, effect })
}

/// A key that may stand in `target` or in `params`.
fn either<'n, 'a>(
    reader: &mut Reader,
    target: &Fields<'n, 'a>,
    params: &Fields<'n, 'a>,
    key: &str,
) -> Option<&'n Node<'a>> {
    if let Some((first, second)) = target.get(key).zip(params.get(key))
        && first.text() != second.text()
    {
        reader.error("repeated-key", second.span(), format!("`target` names another {key}"));
    }
    target.get(key).or(params.get(key))
}

fn target<'a>(
    reader: &mut Reader<'a>,
    selector: &Fields<'_, 'a>,
    source: Option<&Node>,
    truth: &Truth,
) -> Option<Target> {
    let conditions = payload_conditions(reader, selector, "payload_match", Comparison::Equal);
    let nth = reader.integer(selector, "nth", i64::MIN.into()..=i64::MAX.into());
    let mut written = Map::new();
    let mut broad = Target::All;
    let source = source.map(|node| known_source(reader, node, truth));
    if let Some(source) = source.clone() {
        let source = source?;
        written.insert("source_id".into(), (*source).into());
        broad = Target::Source(source);
    }
    if let Some(node) = selector.get("event_id") {
        let Some(event) = truth.find(reader.text_of(node)?) else {
            reader.unknown(UNKNOWN_EVENT, node, truth.events.iter().map(|it| &*it.id));
            return None;
        };
        broad = Target::Event(event);
    }
    let kind = match selector.get("kind") {
        Some(node) => {
            reader.among(
                ("unknown-kind", "kind"),
                node,
                truth.kinds().map(|it| &**it).collect::<Vec<_>>(),
            )?;
            node.text()
        }
        None => None,
    };
    if kind.is_none()
        && conditions.is_empty()
        && nth.is_none()
        && !matches!(broad, Target::Event(_))
    {
        return Some(broad);
    }
    let matches = |&event: &EventIx| {
        let event = &truth[event];
        kind.is_none_or(|kind| kind == &*event.kind)
            && source.iter().flatten().all(|source| *source == event.source)
            && conditions.iter().all(|condition| condition.holds(event))
    };
    let mut events: Vec<_> = broad.events(truth).filter(matches).collect();
    if let Some(nth) = nth {
        let position = usize::try_from(if nth < 0 { nth + events.len() as i128 } else { nth }).ok();
        events = position.and_then(|it| events.get(it).copied()).into_iter().collect();
    }
    written.extend(kind.map(|kind| ("kind".into(), kind.into())));
    written.extend(selector.get("payload_match").map(|it| ("payload_match".into(), it.to_value())));
    match events[..] {
        [] => {
            reader.error("selects-nothing", selector.span.clone(), "this target selects no event");
            None
        }
        [only] => Some(Target::Event(only)),
        _ => Some(Target::Selected(Arc::new((events, written.into())))),
    }
}

fn effect(reader: &mut Reader, kind: FaultKind, params: &Fields) -> Option<Effect> {
    Some(match kind {
        FaultKind::Delay => Effect::Delay { by: reader.offset(params, "by")? },
        FaultKind::Drop => Effect::Drop,
        FaultKind::Duplicate => Effect::Duplicate {
            count: reader.count(params, "count", ARRIVALS_MAX - 1).unwrap_or(1),
            after: reader.duration(params, "after").unwrap_or(0),
            spacing: reader.duration(params, "spacing").unwrap_or(0),
        },
        FaultKind::Reorder => Effect::Reorder {
            by: reader.offset(params, "by"),
            margin: reader.duration(params, "margin").unwrap_or(1),
        },
        FaultKind::Corrupt => Effect::Corrupt(corruption(reader, params)?.into()),
        FaultKind::Revoke => Effect::Revoke { from: reader.instant(params, "from").unwrap_or(0) },
        FaultKind::ClockSkew => Effect::ClockSkew { offset: reader.offset(params, "offset")? },
        FaultKind::Stall => {
            let (from, to) = (reader.instant(params, "from"), reader.instant(params, "to"));
            if to? < from? {
                reader.error(
                    "out-of-range",
                    params.span_of("to"),
                    "this stall ends before it begins",
                );
            }
            Effect::Stall { from: from?, to: to? }
        }
    })
}

fn corruption(reader: &mut Reader, params: &Fields) -> Option<Corruption> {
    let quality = params.get("quality").and_then(|it| reader.number_of(it)).unwrap_or(0.into());
    let field = reader.field(params.get("field")?)?;
    let value = params.get("value").map_or_default(Node::to_value);
    let is_names =
        |value: &Value| value.as_array().is_some_and(|it| it.iter().all(Value::is_string));
    let (fits, wanted) = match &field {
        Field::Payload(path) => (path.len() <= 64, "at most 64 keys deep"),
        Field::Kind | Field::Source => (value.is_string(), "text"),
        Field::Priority | Field::EventTime => (value.is_i64(), "a whole number"),
        Field::Labels => (is_names(&value), "a list of labels"),
        _ => {
            reader.error(
                "unknown-field",
                params.span_of("field"),
                format!("`{field}` cannot be corrupted"),
            );
            return None;
        }
    };
    if !fits {
        reader.error("wrong-type", params.span_of("value"), format!("`{field}` must be {wanted}"));
    }
    Some(Corruption { field, value, quality })
}
