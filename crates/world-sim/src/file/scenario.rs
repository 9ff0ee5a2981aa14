//! Reads a scenario file: its clock, roles, events, outages and declared faults.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde_json::Value;
use world_core::{Diagnostic, diagnostic::nearest};

use super::{
    Selection, invariants,
    reader::{Fields, Reader},
    rules, shape, system,
    yaml::Node,
};
use crate::{
    event::{Event, Field, Name, Scalar, parse_timestamp},
    fault::FaultKind,
    invariant::Invariant,
    payload::Payload,
    scenario::{Delivery, Outage, Role, Scenario, Truth},
    time::{TIME_MAX, Time},
    tolerance::{COPIES_MAX, FAULTS_AT_ONCE_MAX, Tolerance},
};

pub const EVENTS_MAX: usize = 2_000_000;
const ROLES_MAX: usize = 1000;
const OUTAGES_MAX: usize = 1000;
/// Events times roles.
const DELIVERIES_MAX: usize = 20_000_000;

pub const UNKNOWN_ROLE: (&str, &str) = ("unknown-role", "role");
pub const UNKNOWN_SOURCE: (&str, &str) = ("unknown-source", "source");
pub const UNKNOWN_EVENT: (&str, &str) = ("unknown-event", "event");

pub fn read<'a>(
    reader: &mut Reader<'a>,
    root: &Node<'a>,
    library: Vec<Invariant>,
    selection: Selection,
) -> Option<Scenario> {
    let top = reader.fields(root, &shape::SCENARIO)?;
    reader.flag(&top, "specimen");
    let event_nodes = reader.list(&top, "events");
    let event_nodes = reader.limited(event_nodes, EVENTS_MAX, "events");
    let horizon = clock(reader, &top, event_nodes).unwrap_or(TIME_MAX);
    let truth = Truth::new(events(reader, event_nodes, horizon));
    let scenario = around(reader, &top, (horizon, truth, Vec::new()), library, selection);
    warn_of_unread_kinds(reader, event_nodes, &scenario);
    for (is_empty, key) in
        [(event_nodes.is_empty(), "events"), (scenario.rules.is_empty(), "rules")]
    {
        if is_empty && !reader.has_errors() {
            reader.warn("empty", top.span.clone(), format!("the scenario has no {key}"));
        }
    }
    Some(scenario)
}

/// Reads all but the clock and the events. `given` roles stand before the file's own.
pub fn around<'a>(
    reader: &mut Reader<'a>,
    top: &Fields<'_, 'a>,
    (horizon, truth, given): (Time, Truth, Vec<Role>),
    library: Vec<Invariant>,
    selection: Selection,
) -> Scenario {
    let mut scenario = Scenario {
        id: id(reader, top).unwrap_or_default(),
        seed: reader.integer(top, "seed", i128::MIN..=i128::MAX).unwrap_or(0),
        start: reader.start,
        horizon,
        roles: [given, roles(reader, top, &truth)].concat(),
        rules: Vec::new(),
        truth,
        outages: Vec::new(),
        invariants: Vec::new(),
        tolerance: None,
        absent: reader.names(top, "absent"),
        system: None,
        digest: Default::default(),
    };
    scenario.outages = outages(reader, top, &scenario);
    scenario.rules = rules::read(reader, top, &scenario);
    scenario.invariants = invariants::select(reader, top, &scenario, library, selection);
    scenario.tolerance = top.get("faults").and_then(|it| tolerance(reader, it, &scenario.truth));
    scenario.system = system::read(reader, top, &scenario);
    scenario
}

pub fn id(reader: &mut Reader, top: &Fields) -> Option<Name> {
    let id = reader.name(top, "id")?;
    if !id.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c)) {
        reader.error("bad-id", top.span_of("id"), "an id holds letters, digits, `_`, `.` and `-`");
    }
    Some(id)
}

/// A slip in one event's kind hides that event from every check.
fn warn_of_unread_kinds(reader: &mut Reader, events: &[Node], scenario: &Scenario) {
    const KINDS_COMPARED_MAX: usize = 200;
    let read = scenario.kinds_read();
    let unread = scenario.truth.kinds().filter(|kind| !read.contains(&***kind));
    for kind in unread.take(KINDS_COMPARED_MAX) {
        let candidates = read.iter().copied().take(KINDS_COMPARED_MAX);
        let occurring = candidates.filter(|it| !scenario.truth.of_kind(it).is_empty());
        let Some(meant) = probably_meant(kind, occurring) else { continue };
        let mut written = events.iter().filter_map(|event| event.get("kind"));
        if let Some(node) = written.find(|it| it.text() == Some(kind)) {
            let warning = Diagnostic::warning("unread-kind", format!("nothing reads `{kind}`"));
            reader.report(warning.at(node.span(), "").help(format!("did you mean `{meant}`?")));
        }
    }
}

/// Short names, such as `s1` and `s2`, are all close to each other.
fn probably_meant<'k>(typed: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    nearest(typed, known).filter(|_| typed.len() > 3)
}

/// For a kind that is read: an error if it looks like a slip for one that occurs, and otherwise
/// a warning if it does not occur.
pub fn check_kind(kind: &str, scenario: &Scenario) -> Option<Diagnostic> {
    if !scenario.truth.of_kind(kind).is_empty() || scenario.is_absent(kind) {
        return None;
    }
    let message = format!("no event has the kind `{kind}`");
    Some(match probably_meant(kind, scenario.truth.kinds().map(|it| &**it)) {
        Some(meant) => Diagnostic::error("unknown-kind", message)
            .help(format!("did you mean `{meant}`? If not, list `{kind}` under `absent`")),
        None => Diagnostic::warning("never-occurs", message)
            .help("nothing can be proved until an event has it, or `absent` lists it"),
    })
}

/// Sets the start that timestamps count from, and returns the horizon.
fn clock<'a>(reader: &mut Reader<'a>, top: &Fields<'_, 'a>, events: &[Node]) -> Option<Time> {
    let timestamp = |node: &Node| parse_timestamp(node.text()?);
    let earliest =
        events.iter().filter_map(|it| timestamp(it.get("at").or(it.get("at_ns"))?)).min();
    reader.start = earliest;
    let clock = reader.fields(top.get("clock")?, &shape::CLOCK)?;
    if let Some(start) = clock.get("start") {
        reader.start = timestamp(start).or(earliest);
        if timestamp(start).is_none() {
            reader.error(
                "bad-time",
                start.span(),
                "expected a timestamp, such as `2026-03-01T09:00:00Z`",
            );
        }
    }
    reader.offset(&clock, "epoch");
    reader.duration(&clock, "tick");
    reader.instant(&clock, "horizon")
}

fn events<'a>(reader: &mut Reader<'a>, nodes: &[Node<'a>], horizon: Time) -> Vec<Event> {
    let mut events = Vec::with_capacity(nodes.len());
    let mut counts: FxHashMap<Name, usize> = FxHashMap::default();
    let mut times: FxHashMap<Name, Time> = FxHashMap::default();
    let mut references = Vec::new();
    for node in nodes {
        let Some(fields) = reader.fields(node, &shape::EVENT) else { continue };
        let kind = reader.name(&fields, "kind").unwrap_or_default();
        let count = counts.entry(kind.clone()).or_default();
        *count += 1;
        let id = fields.get("id").and_then(|id| reader.text_of(id));
        let event = Event {
            id: id.map_or_else(|| format!("{kind}-{count:03}").into(), Name::from),
            at: reader.instant(&fields, "at").unwrap_or(0),
            received: reader.instant(&fields, "received"),
            source: reader.name(&fields, "source").unwrap_or_default(),
            kind,
            payload: reader.map(&fields, "payload").map_or_default(Payload::of),
            labels: reader.names(&fields, "labels"),
            priority: reader
                .integer(&fields, "priority", i64::MIN.into()..=i64::MAX.into())
                .unwrap_or(0) as i64,
            geometry: reader.map(&fields, "geometry").unwrap_or_default(),
            quality: None,
        };
        if event.received.is_some_and(|received| received < event.at) {
            reader.error(
                "bad-time",
                fields.span_of("received"),
                "this is before the event happens",
            );
        }
        if times.insert(event.id.clone(), event.at).is_some() {
            reader.error(
                "repeated-id",
                fields.span_of("id"),
                format!("two events are named `{}`", event.id),
            );
        }
        let link = |key| fields.get("payload")?.get(key).filter(|target| !target.is_null());
        let links = ["corrects", "acknowledges"].into_iter().filter_map(link);
        references.extend(links.map(|target| (event.id.clone(), event.at, target)));
        if &*event.kind == "correction" && link("corrects").is_none() {
            let message = "this correction has no `payload.corrects`, so it corrects nothing";
            reader.warn("idle-correction", fields.span_of("kind"), message);
        }
        if event.at > horizon {
            reader.warn(
                "after-horizon",
                fields.span_of("at"),
                "this event is after the horizon, so it never happens",
            );
        } else {
            events.push(event);
        }
    }
    for (id, at, node) in references {
        let Some(target) = reader.scalar(node) else { continue };
        let target = Scalar::from(&target).as_name().unwrap_or_default();
        match times.get(&*target) {
            None => reader.unknown(UNKNOWN_EVENT, node, events.iter().map(|it| &*it.id)),
            Some(_) if *target == *id => {
                reader.error("self-reference", node.span(), "an event cannot refer to itself")
            }
            Some(&then) if then > at => reader.warn(
                "later-reference",
                node.span(),
                format!("`{target}` happens after `{id}`"),
            ),
            Some(_) => {}
        }
    }
    events
}

fn roles<'a>(reader: &mut Reader<'a>, top: &Fields<'_, 'a>, truth: &Truth) -> Vec<Role> {
    let labels: BTreeSet<&str> =
        truth.events.iter().flat_map(|it| &it.labels).map(|it| &**it).collect();
    let nodes = reader.list(top, "roles");
    let most = ROLES_MAX.min(DELIVERIES_MAX / truth.len().max(1));
    let mut roles: Vec<Role> = Vec::new();
    for node in reader.limited(nodes, most, &format!("roles with {} events", truth.len())) {
        let Some(fields) = reader.fields(node, &shape::ROLE) else { continue };
        let id = reader.name(&fields, "id").unwrap_or_default();
        if roles.iter().any(|role| role.id == id) {
            reader.error(
                "repeated-id",
                fields.span_of("id"),
                format!("two roles are named `{id}`"),
            );
        }
        let allowed = reader.names(&fields, "visibility");
        let sees_all = fields.get("visibility").is_none() || allowed.iter().any(|it| &**it == "*");
        for label in allowed.iter().filter(|label| &***label != "*" && !labels.contains(&***label))
        {
            let warning =
                Diagnostic::warning("unused-label", format!("no event has the label `{label}`"));
            reader.report(
                warning.at(fields.span_of("visibility"), "").suggest(label, labels.iter().copied()),
            );
        }
        let common = reader.nested(&fields, "delivery", &shape::DELIVERY);
        let common = delivery(reader, &common, Delivery::INSTANT);
        let mut links = BTreeMap::new();
        for [source, link] in reader.entries(&fields, "links") {
            let source = known_source(reader, source, truth);
            let link =
                reader.fields(link, &shape::DELIVERY).map(|it| delivery(reader, &it, common));
            links.extend(source.zip(link));
        }
        let role = Role {
            id,
            visibility: (!sees_all).then_some(allowed),
            delivery: common,
            links,
            is_recorded: reader.flag(&fields, "recorded").unwrap_or(false),
        };
        if !truth.is_empty() && !truth.events.iter().any(|event| role.sees(event)) {
            reader.warn(
                "blind-role",
                fields.span_of("visibility"),
                format!("`{}` can see no event", role.id),
            );
        }
        roles.push(role);
    }
    roles
}

fn delivery(reader: &mut Reader, fields: &Fields, default: Delivery) -> Delivery {
    let probability = fields.get("drop_probability").and_then(|it| reader.number_of(it)?.as_f64());
    if probability.is_some_and(|it| !(0.0..=1.0).contains(&it)) {
        reader.error(
            "out-of-range",
            fields.span_of("drop_probability"),
            "a probability is from 0 to 1",
        );
    }
    Delivery {
        latency: reader.duration(fields, "latency").unwrap_or(default.latency),
        jitter: reader.duration(fields, "jitter").unwrap_or(default.jitter),
        drop_probability: probability.unwrap_or(default.drop_probability),
        fifo: reader.choice(fields, "ordering").map_or(default.fifo, |it| it == "fifo"),
    }
}

pub fn known_source(reader: &mut Reader, node: &Node, truth: &Truth) -> Option<Name> {
    let source = reader.name_of(node)?;
    let Some(&event) = truth.from_source(&source).first() else {
        reader.unknown(UNKNOWN_SOURCE, node, truth.sources().map(|it| &**it));
        return None;
    };
    Some(truth[event].source.clone())
}

pub fn known_role(reader: &mut Reader, node: &Node, scenario: &Scenario) -> Option<usize> {
    reader.among(UNKNOWN_ROLE, node, scenario.roles.iter().map(|role| &*role.id))
}

fn outages<'a>(reader: &mut Reader<'a>, top: &Fields<'_, 'a>, scenario: &Scenario) -> Vec<Outage> {
    let (nodes, mut outages) = (reader.list(top, "outages"), Vec::<Outage>::new());
    for node in reader.limited(nodes, OUTAGES_MAX, "outages") {
        let Some(fields) = reader.fields(node, &shape::OUTAGE) else { continue };
        reader.choice(&fields, "kind");
        let id = reader.name(&fields, "id").unwrap_or_default();
        if outages.iter().any(|outage| outage.id == id) {
            reader.error(
                "repeated-id",
                fields.span_of("id"),
                format!("two outages are named `{id}`"),
            );
        }
        let source = fields.get("source").and_then(|it| known_source(reader, it, &scenario.truth));
        let roles = reader.words(&fields, "roles");
        let roles: Vec<_> =
            roles.iter().filter_map(|it| known_role(reader, it, scenario)).collect();
        let (from, to) = (reader.instant(&fields, "from"), reader.instant(&fields, "to"));
        let Some((from, to)) = from.zip(to) else { continue };
        let outage = Outage { id, from, to, source, roles };
        let role = outage.roles.first().copied().unwrap_or(0);
        if to < from {
            reader.error("out-of-range", fields.span_of("to"), "this outage ends before it begins");
        } else if !scenario.truth.events.iter().any(|event| outage.silences(role, event)) {
            reader.warn("idle-outage", fields.span_of("id"), "this outage silences no event");
        }
        outages.push(outage);
    }
    outages
}

fn tolerance<'a>(reader: &mut Reader<'a>, node: &Node<'a>, truth: &Truth) -> Option<Tolerance> {
    let (fields, default) = (reader.fields(node, &shape::FAULTS)?, Tolerance::default());
    let mut kinds = BTreeSet::new();
    for word in reader.words(&fields, "kinds") {
        let known = FaultKind::NAMES.into_iter().chain(["all"]);
        match reader.among(("unknown-fault", "fault"), word, known).map(|it| FaultKind::ALL.get(it))
        {
            Some(Some(&kind)) => kinds.extend([kind]),
            Some(None) => kinds.extend(FaultKind::ALL),
            None => {}
        }
    }
    let mut corrupt_values = Vec::new();
    for [key, values] in reader.entries(&fields, "corrupt_values") {
        let Some(field) = reader.field(key) else { continue };
        let occurs = truth.events.iter().any(|event| event.get(&field) != Scalar::Missing);
        if !occurs || !matches!(field, Field::Payload(_)) {
            reader.error(
                "unknown-field",
                key.span(),
                format!("no event has `{field}` in its payload"),
            );
        }
        let values = values.items().unwrap_or(std::slice::from_ref(values));
        corrupt_values.push((field, values.iter().map(Node::to_value).collect::<Vec<Value>>()));
    }
    Some(Tolerance {
        kinds: if fields.get("kinds").is_some() { kinds } else { default.kinds },
        max_faults: reader
            .integer(&fields, "max_faults", 0..=FAULTS_AT_ONCE_MAX as i128)
            .map_or(default.max_faults, |count| count as usize),
        max_delay: reader.duration(&fields, "max_delay"),
        max_copies: reader.count(&fields, "max_copies", COPIES_MAX).unwrap_or(default.max_copies),
        max_skew: reader.duration(&fields, "max_skew").unwrap_or(default.max_skew),
        corrupt_values,
    })
}
