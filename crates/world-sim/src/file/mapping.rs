//! Reads the mapping of an import: a `log:` block, beside the parts of a scenario that no log holds.

use world_core::Diagnostic;

use super::{
    Selection,
    reader::{self, Fields, Reader},
    scenario, shape,
    yaml::Node,
};
use crate::{
    event::{Event, Name, parse_timestamp},
    import::{Log, Mapping, Zones, word, yaml_of},
    scenario::{Role, Scenario, Truth},
    time::{self, Time},
};

const COLUMNS: [&str; 6] = ["time", "received", "kind", "source", "id", "corrects"];
const PASSED: [&str; 9] = [
    "description",
    "seed",
    "roles",
    "actors",
    "outages",
    "invariants",
    "faults",
    "absent",
    "system",
];

pub fn read<'a>(text: &'a str, mapping: &mut Mapping<'a>, zones: Zones) -> (bool, Vec<Diagnostic>) {
    let (read, diagnostics) = reader::read(text, |reader, root| {
        let top = reader.fields(root, &shape::MAPPING)?;
        let fields = reader.nested(&top, "log", &shape::LOG);
        log(reader, &fields, &mut mapping.log, zones);
        mapping.id = scenario::id(reader, &top);
        let actors = top.get("actors").and_then(Node::items).unwrap_or_default();
        let mut roles: Vec<_> =
            actors.iter().filter_map(|it| it.get("role")?.text()).map(Name::from).collect();
        roles.sort();
        roles.dedup();
        mapping.roles = (!roles.is_empty()).then_some(roles);
        let rules = actors.iter().filter_map(|it| it.get("rules")?.items()).flatten();
        let after = rules.filter_map(|rule| duration_at(rule, "after")).max().unwrap_or(0);
        let delay = top.get("faults").and_then(|faults| duration_at(faults, "max_delay"));
        // A delayed message may also be stalled.
        mapping.wait = after.saturating_add(delay.unwrap_or(0).saturating_mul(2));
        for (key, node) in PASSED.into_iter().filter_map(|key| Some((key, top.get(key)?))) {
            let (keys, written) = &mut mapping.passed;
            keys.push(key.into());
            written.extend(["\n", key, ":"]);
            yaml_of(written, node, 2);
            written.push('\n');
        }
        mapping.text = (!mapping.passed.0.is_empty()).then_some(text);
        Some(())
    });
    (read.is_some(), diagnostics)
}

/// A mistake in it is reported once the scenario is read.
fn duration_at(node: &Node, key: &str) -> Option<Time> {
    let in_nanoseconds = || node.get(&format!("{key}_ns"))?.text()?.parse().ok();
    node.get(key).and_then(|it| time::parse(it.text()?).ok()).or_else(in_nanoseconds)
}

/// An empty value says that no column has that purpose.
pub fn set(settings: &mut Log, (key, value): (&str, &str), zones: Zones) -> Result<(), String> {
    if let Some(column) = COLUMNS.iter().position(|it| *it == key).filter(|_| value.is_empty()) {
        settings.columns[column] = Some("".into());
        return Ok(());
    }
    let (mut text, is_list) = (String::new(), matches!(key, "payload" | "text"));
    word(&mut text, key);
    text += if is_list { ": [" } else { ": " };
    for item in value.split(|c| is_list && c == ',').filter(|it| !it.is_empty()) {
        word(&mut text, item);
        text += if is_list { "," } else { "" };
    }
    text += if is_list { "]" } else { "" };
    let (_, diagnostics) = reader::read(&text, |reader, root| {
        reader.fields(root, &shape::LOG).map(|fields| log(reader, &fields, settings, zones))
    });
    diagnostics.first().map_or(Ok(()), |it| {
        Err([&it.message].into_iter().chain(&it.help).cloned().collect::<Vec<_>>().join("; "))
    })
}

/// The scenario that an import writes, with its mistakes shown in the mapping.
pub fn complete(
    text: &str,
    (start, horizon): (i128, Time),
    events: Vec<Event>,
    roles: Vec<Role>,
) -> (Option<Scenario>, Vec<Diagnostic>) {
    reader::read(text, |reader, root| {
        let top = reader.fields(root, &shape::MAPPING)?;
        reader.start = Some(start);
        let world = (horizon, Truth::new(events), roles);
        Some(scenario::around(reader, &top, world, Vec::new(), Selection::Listed))
    })
}

/// Changes only what is given.
fn log<'a>(reader: &mut Reader<'a>, fields: &Fields<'_, 'a>, log: &mut Log, zones: Zones) {
    let names = COLUMNS.into_iter().zip(&mut log.columns).chain([
        ("default_kind", &mut log.default_kind),
        ("default_source", &mut log.default_source),
        ("time_format", &mut log.time_format),
        ("decisions", &mut log.decisions),
        ("licence", &mut log.licence),
        ("url", &mut log.url),
    ]);
    for (key, name) in names {
        let is_declined =
            COLUMNS.contains(&key) && fields.get(key).and_then(Node::text) == Some("");
        *name =
            if is_declined { Some("".into()) } else { reader.name(fields, key).or(name.take()) };
    }
    if fields.get("payload").is_some() {
        log.payload = Some(reader.names(fields, "payload"));
    }
    log.text.extend(reader.names(fields, "text"));
    log.is_day_first = reader.choice(fields, "dates").map(|it| it == "dmy").or(log.is_day_first);
    log.has_decimal_comma =
        reader.choice(fields, "decimal").map(|it| it == "comma").or(log.has_decimal_comma);
    let unit = |name| match name {
        "ns" => 1,
        "us" => 1000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        _ => crate::import::DAY,
    };
    log.epoch_unit = reader.choice(fields, "epoch").map(unit).or(log.epoch_unit);
    log.per = fields.get("per").and_then(|it| reader.field(it)).or(log.per.take());
    if let Some(name) = reader.name(fields, "timezone") {
        log.timezone = zones(&name);
        if log.timezone.is_none() {
            let message =
                format!("unknown time zone `{name}`; write `UTC`, `Europe/Berlin` or the like");
            reader.error("bad-time", fields.span_of("timezone"), message);
        }
    }
    for (key, bound) in ["from", "to"].into_iter().zip(&mut log.bounds) {
        if let Some(text) = reader.name(fields, key) {
            *bound = Some(text)
                .filter(|it| parse_timestamp(it).is_some_and(|it| i64::try_from(it).is_ok()));
            if bound.is_none() {
                reader.error(
                    "bad-time",
                    fields.span_of(key),
                    "expected a timestamp, such as `2026-03-01T09:00:00Z`",
                );
            }
        }
    }
}
