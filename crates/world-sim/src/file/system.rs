//! Reads the `system:` block, which describes a real program.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use serde_json::{Value, json};

use super::{
    reader::{Fields, Reader},
    readings,
    request::{self, Manner, Scope},
    rules, shape,
    yaml::Node,
};
use crate::{
    event::Name,
    program::{
        ANY_KIND, Body, Channel, Json, Reading, Request, Reset, Setup, Template, Variable, Via,
    },
    scenario::{Firing, Scenario},
    time::{MILLISECOND, SECOND, Time},
};

/// Bounds every wait that a file can ask for, and a world played in real time.
pub const WAIT_MAX: Time = 600 * SECOND;
const TRIALS_MAX: usize = 50;
/// Each world sends them all.
const EVENTS_MAX: usize = 10_000;
const DECISIONS_MAX: usize = 10_000;
/// Each may wait on a thread of its own.
const REAL_TIME_DECISIONS_MAX: usize = 100;

pub fn read<'a>(
    reader: &mut Reader<'a>,
    top: &Fields<'_, 'a>,
    scenario: &Scenario,
) -> Option<Setup> {
    let fields = reader.fields(top.get("system")?, &shape::SYSTEM)?;
    let channel = channel(reader, &fields)?;
    let is_stdio = matches!(channel, Channel::Stdio);
    let manner = Manner { is_stdio, headers: request::headers(reader, &fields) };
    let is_real = reader.choice(&fields, "time") == Some("real");
    let readings = readings(reader, &fields, scenario, &manner);
    let mut wait = |key, default| {
        reader.duration_within(&fields, key, MILLISECOND..=WAIT_MAX).unwrap_or(default)
    };
    let mut setup = Setup {
        resolution: is_real.then(|| wait("resolution", 25 * MILLISECOND)),
        timeout: wait("timeout", 10 * SECOND),
        start_timeout: wait("start_timeout", 60 * SECOND),
        start: command(reader, &fields),
        env: environment(reader, &fields),
        channel,
        ready: fields
            .get("ready")
            .and_then(|it| request::read(reader, it, &manner, Scope::default())),
        reset: match fields.get("reset") {
            Some(node) if node.text() == Some("restart") => Reset::Restart,
            Some(node) => request::read(reader, node, &manner, Scope::default())
                .map_or(Reset::Nothing, Reset::Request),
            None if is_stdio => Reset::Request(line(&json!({"type": "reset"}))),
            None => Reset::Nothing,
        },
        is_isolated: false,
        role: scenario.rules[*readings.keys().next()?].role,
        send: send(reader, &fields, scenario, &manner),
        readings,
        callback_port: port(reader, &fields, "callback_port"),
        trials: reader.count(&fields, "trials", TRIALS_MAX).unwrap_or(if is_real { 5 } else { 1 }),
    };
    let names_world = |request: &Request| {
        request
            .templates()
            .into_iter()
            .flat_map(Template::variables)
            .any(|it| *it == Variable::World)
    };
    setup.is_isolated = !is_stdio
        && !matches!(setup.reset, Reset::Restart)
        && setup.requests().next().is_some()
        && setup.requests().all(names_world);
    if matches!(setup.reset, Reset::Nothing) && !setup.is_isolated {
        setup.reset = Reset::Restart;
    }
    // What is left out for a mistake would be missed again here.
    if !reader.has_errors() {
        check_keys(reader, &fields, &setup, scenario);
        check_rules(reader, &fields, &setup, scenario);
    }
    Some(setup)
}

/// One of the lines that a program gets over stdio unless the scenario words them itself.
pub fn line(json: &Value) -> Request {
    Request { body: Json::parse(json).ok().map(Body::Json), ..Request::default() }
}

fn channel(reader: &mut Reader, fields: &Fields) -> Option<Channel> {
    if reader.one_of(fields, &["start", "url"], true)? == "start" {
        return Some(port(reader, fields, "port").map_or(Channel::Stdio, Channel::Port));
    }
    let url = reader.text_of(fields.get("url")?)?;
    let channel = url.strip_prefix("http://").and_then(|rest| {
        let (authority, base) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = authority.rsplit_once(':')?;
        let hosts: &[IpAddr] = match host {
            "127.0.0.1" => &[Ipv4Addr::LOCALHOST.into()],
            "[::1]" => &[Ipv6Addr::LOCALHOST.into()],
            "localhost" => &[Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            _ => return None,
        };
        let port: u16 = port.parse().ok().filter(|&port| port > 0)?;
        let addresses = hosts.iter().map(|&host| (host, port).into()).collect();
        let base = base.trim_end_matches('/').to_owned();
        (!base.contains(['?', '#'])).then(|| Channel::Url {
            addresses,
            authority: authority.into(),
            base,
        })
    });
    if channel.is_none() {
        let message = "expected this machine's loopback and a port, as in `http://127.0.0.1:8080`";
        reader.error("bad-url", fields.span_of("url"), message);
    }
    channel
}

fn port(reader: &mut Reader, fields: &Fields, name: &str) -> Option<u16> {
    reader.count(fields, name, u16::MAX.into()).map(|port| port as u16)
}

/// A list is the program and its arguments, and a text is a line for the shell.
fn command<'a>(reader: &mut Reader<'a>, fields: &Fields<'_, 'a>) -> Vec<String> {
    let Some(node) = fields.get("start") else { return Vec::new() };
    let mut command: Vec<_> =
        node.text().iter().flat_map(|_| ["sh", "-c"].map(String::from)).collect();
    for word in reader.words(fields, "start") {
        command.extend(reader.scalar(word).and(word.text()).map(String::from));
    }
    if command.is_empty() {
        reader.error("empty", node.span(), "`start` names no program");
    }
    command
}

fn environment<'a>(reader: &mut Reader<'a>, fields: &Fields<'_, 'a>) -> Vec<(String, String)> {
    let entries = reader.entries(fields, "env").iter();
    let variable = |[name, value]: &[Node; 2]| {
        Some((reader.text_of(name)?.into(), reader.scalar(value).and(value.text())?.into()))
    };
    entries.filter_map(variable).collect()
}

fn send<'a>(
    reader: &mut Reader<'a>,
    fields: &Fields<'_, 'a>,
    scenario: &Scenario,
    manner: &Manner,
) -> BTreeMap<Name, Request> {
    let (truth, entries) = (&scenario.truth, reader.entries(fields, "send"));
    if entries.is_empty() && manner.is_stdio {
        let event = json!({
            "type": "event", "now_ns": "${now_ns}", "event_time_ns": "${event_time_ns}",
            "id": "$id", "kind": "$kind", "source": "$source", "payload": "$payload",
        });
        return [(ANY_KIND.into(), line(&event))].into();
    }
    let named: BTreeSet<_> = entries.iter().filter_map(|[kind, _]| kind.text()).collect();
    let mut send = BTreeMap::new();
    for [key, node] in entries {
        let kind = key.text().unwrap_or_default();
        let is_meant = |it: &str| it == kind || kind == ANY_KIND && !named.contains(it);
        let events: Vec<_> = truth.events.iter().filter(|it| is_meant(&it.kind)).collect();
        if events.is_empty() && kind != ANY_KIND && !scenario.is_absent(kind) {
            reader.unknown(("unknown-kind", "kind"), key, truth.kinds().map(|it| &**it));
        }
        let scope = Scope { events: Some(&events), ..Scope::default() };
        send.extend(request::read(reader, node, manner, scope).map(|it| (kind.into(), it)));
    }
    send
}

fn readings<'a>(
    reader: &mut Reader<'a>,
    fields: &Fields<'_, 'a>,
    scenario: &Scenario,
    manner: &Manner,
) -> BTreeMap<usize, Reading> {
    let (entries, mut readings) = (reader.entries(fields, "decisions"), BTreeMap::new());
    if entries.is_empty() && !reader.has_errors() {
        let message = "say under `decisions` how the program's option is read for some rule";
        reader.error("missing-key", fields.span_of("decisions"), message);
    }
    for [key, node] in entries {
        let ids = scenario.rules.iter().map(|it| &*it.id);
        let Some(rule) = reader.among(("unknown-rule", "rule"), key, ids) else { continue };
        let reading = readings::read(reader, node, (scenario, &scenario.rules[rule]), manner);
        readings.extend(reading.map(|reading| (rule, reading)));
    }
    readings
}

fn check_keys(reader: &mut Reader, fields: &Fields, setup: &Setup, scenario: &Scenario) {
    let (is_started, is_real) = (!setup.start.is_empty(), setup.resolution.is_some());
    let calls_back = setup.readings.values().any(|it| matches!(it.via, Via::Callback { .. }));
    for (key, is_allowed, owner) in [
        ("port", is_started, "`start`"),
        ("env", is_started, "`start`"),
        ("headers", !matches!(setup.channel, Channel::Stdio), "`port` or `url`"),
        ("resolution", is_real, "`time: real`"),
        ("callback_port", calls_back, "a decision that is read from a `callback`"),
    ] {
        if fields.get(key).is_some() && !is_allowed {
            reader.error(
                "unknown-key",
                fields.span_of(key),
                format!("`{key}` goes only with {owner}"),
            );
        }
    }
    let rules = setup.readings.keys().map(|&rule| &scenario.rules[rule]);
    let decisions: usize = rules.map(|rule| rules::decisions(rule, &scenario.truth)).sum();
    let decisions_max = if is_real { REAL_TIME_DECISIONS_MAX } else { DECISIONS_MAX };
    let message = if calls_back && setup.callback_port.is_none() {
        "a `callback` needs `callback_port`, on which World listens for it".into()
    } else if !is_started && matches!(setup.reset, Reset::Restart) {
        "World cannot restart this program, so give it a `reset`, or put `$world` in every request"
            .into()
    } else if is_real && scenario.horizon > WAIT_MAX {
        "each world takes as long as `clock.horizon`, which in real time may be at most 10m".into()
    } else if scenario.truth.len() > EVENTS_MAX || decisions > decisions_max {
        format!("a program may be played at most {EVENTS_MAX} events and {decisions_max} decisions")
    } else {
        return;
    };
    reader.error("bad-system", fields.span.clone(), message);
}

fn check_rules(reader: &mut Reader, fields: &Fields, setup: &Setup, scenario: &Scenario) {
    for (&position, reading) in &setup.readings {
        let (rule, span) = (&scenario.rules[position], fields.span_of("decisions"));
        let span = fields.get("decisions").and_then(|it| it.get(&rule.id)).map_or(span, Node::span);
        if rule.role != setup.role {
            reader.error(
                "bad-system",
                span.clone(),
                "one program decides for the rules of one role",
            );
        }
        let unsent =
            scenario.truth.events.iter().filter(|it| setup.request_for(&it.kind).is_none());
        if let (Via::Response, Firing::On { trigger, .. }) = (&reading.via, &rule.firing)
            && let Some(event) = unsent.clone().find(|it| trigger.admits(it))
        {
            let message =
                format!("this needs `ask`, or a request under `send` for `{}`", event.kind);
            reader.error("missing-key", span, message);
        } else if let Some(event) = unsent
            .clone()
            .find(|it| rule.calls.iter().any(|call| call.filter.kind() == Some(&it.kind)))
        {
            let message = format!("this rule reads `{}`, but the program is sent none", event.kind);
            reader.warn("unsent-kind", span, message);
        }
    }
}
