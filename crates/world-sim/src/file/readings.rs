//! Reads `system.decisions`: how each rule's option is got from the program.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    reader::{Fields, Reader},
    request::{self, Manner, Scope},
    shape,
    system::{WAIT_MAX, line},
    yaml::Node,
};
use crate::{
    program::{Answer, Place, Reading, Via},
    scenario::{Firing, Rule, Scenario},
    time::MILLISECOND,
};

const POLL_EVERY: i64 = 20 * MILLISECOND;

pub fn read<'a>(
    reader: &mut Reader<'a>,
    node: &Node<'a>,
    (scenario, rule): (&Scenario, &Rule),
    manner: &Manner,
) -> Option<Reading> {
    let fields = reader.fields_or_none(node, &shape::READING)?;
    let via = via(reader, &fields, (scenario, rule), manner)?;
    let waits = matches!(via, Via::Poll { .. } | Via::Callback { .. });
    for (key, is_allowed, owner) in [
        ("wait", waits, "`poll` or `callback`"),
        ("every", matches!(via, Via::Poll { .. }), "`poll`"),
        ("pending", matches!(via, Via::Poll { .. }), "`poll`"),
        ("match", matches!(via, Via::Callback { .. }), "`callback`"),
        ("values", fields.get("option").is_none(), "`read`"),
    ] {
        if fields.get(key).is_some() && !is_allowed {
            reader.error(
                "unknown-key",
                fields.span_of(key),
                format!("`{key}` goes only with {owner}"),
            );
        }
    }
    if waits && fields.get("wait").is_none() {
        let message = "say with `wait` how long to wait before nothing has happened";
        reader.error("missing-key", fields.span.clone(), message);
    }
    let option = |reader: &mut Reader, node: &Node| {
        reader.among(("unknown-option", "option"), node, rule.options.iter().map(|it| &**it))
    };
    let answer = match reader.one_of(&fields, &["read", "option"], false) {
        Some("option") => Answer::Fixed(option(reader, fields.get("option")?)?),
        _ => {
            let mut options: BTreeMap<_, _> =
                rule.options.iter().map(|it| it.to_string()).zip(0..).collect();
            for [value, meaning] in reader.entries(&fields, "values") {
                options.extend(value.text().map(String::from).zip(option(reader, meaning)));
            }
            let place = fields.get("read").and_then(|it| place(reader, it));
            Answer::Read { place: place.unwrap_or(Place::Body(Vec::new())), options }
        }
    };
    let nothing = fields.get("nothing").and_then(|it| option(reader, it));
    if matches!(answer, Answer::Fixed(fixed) if !waits || nothing.is_none_or(|it| it == fixed)) {
        let message = "`option` needs `poll` or `callback`, and another option under `nothing`";
        reader.error("missing-key", fields.span_of("option"), message);
    }
    let wait = reader.duration_within(&fields, "wait", MILLISECOND..=WAIT_MAX).unwrap_or(0);
    Some(Reading { via, answer, nothing, pending: reader.names(&fields, "pending"), wait })
}

fn via<'a>(
    reader: &mut Reader<'a>,
    fields: &Fields<'_, 'a>,
    (scenario, rule): (&Scenario, &Rule),
    manner: &Manner,
) -> Option<Via> {
    let triggers: Option<Vec<_>> = match &rule.firing {
        Firing::On { trigger, .. } => {
            Some(scenario.truth.events.iter().filter(|it| trigger.admits(it)).collect())
        }
        Firing::At(_) => None,
    };
    let scope =
        Scope { events: triggers.as_deref(), has_rule: true, has_entity: rule.per.is_some() };
    Some(match reader.one_of(fields, &["ask", "poll", "callback"], false) {
        Some("ask") => Via::Ask(request::read(reader, fields.get("ask")?, manner, scope)?),
        Some("poll") => Via::Poll {
            request: request::read(reader, fields.get("poll")?, manner, scope)?,
            every: reader
                .duration_within(fields, "every", MILLISECOND..=WAIT_MAX)
                .unwrap_or(POLL_EVERY),
        },
        Some(_) => {
            let node = fields.get("callback")?;
            let (path, mut matches) = (request::path(reader, node)?, Vec::new());
            scope.check(reader, &path, node);
            for [key, value] in reader.entries(fields, "match") {
                let wanted = request::template(reader, value);
                wanted.iter().for_each(|it| scope.check(reader, it, value));
                matches.extend(place(reader, key).zip(wanted));
            }
            Via::Callback { path, matches }
        }
        None if manner.is_stdio => Via::Ask(line(&json!({
            "type": "decide", "now_ns": "${now_ns}", "rule": "$rule", "entity": "$entity",
            "id": "$id", "payload": "$payload",
        }))),
        None if matches!(rule.firing, Firing::On { after: 0, .. }) => Via::Response,
        None => {
            let message = "no message gets this decision as its response, so it needs `ask`, `poll` or `callback`";
            reader.error("missing-key", fields.span.clone(), message);
            return None;
        }
    })
}

fn place(reader: &mut Reader, node: &Node) -> Option<Place> {
    let text = reader.text_of(node)?;
    let place = Place::parse(text);
    if place.is_none() {
        let message = format!("expected `status`, `body` or a part of it, such as `body.{text}`");
        reader.error("unknown-field", node.span(), message);
    }
    place
}
