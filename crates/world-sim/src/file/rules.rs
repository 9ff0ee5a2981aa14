//! Reads actors and their rules, and checks what the rules mention against the events.

use std::{collections::BTreeSet, ops::Range};

use serde_json::Value;
use world_core::Diagnostic;

use super::{
    reader::{Fields, Reader},
    scenario::{check_kind, known_role},
    shape,
    yaml::Node,
};
use crate::{
    event::{Field, Name, Scalar},
    predicate::{Call, Mention, Parser},
    scenario::{Firing, NO_DECISION, Rule, Scenario, Truth},
    time::{NEVER, Time},
};

const CALLS_MAX: usize = 10_000;
const DECISIONS_MAX: usize = 2_000_000;
/// Each call times the events of its kind and the entities of its rule.
const READINGS_MAX: usize = 20_000_000;

/// How much work the rules read so far ask for.
#[derive(Default)]
struct Load {
    calls: usize,
    decisions: usize,
    readings: usize,
}

pub fn read<'a>(reader: &mut Reader<'a>, top: &Fields<'_, 'a>, scenario: &Scenario) -> Vec<Rule> {
    let (mut rules, mut load) = (Vec::new(), Load::default());
    let (mut actor_ids, mut rule_ids) = (BTreeSet::new(), BTreeSet::new());
    for node in reader.list(top, "actors") {
        let Some(actor) = reader.fields(node, &shape::ACTOR) else { continue };
        let name = unique_id(reader, &actor, &mut actor_ids, "actors");
        let role = actor.get("role").and_then(|it| known_role(reader, it, scenario));
        for node in reader.list(&actor, "rules") {
            let Some(fields) = reader.fields(node, &shape::RULE) else { continue };
            let id = unique_id(reader, &fields, &mut rule_ids, "rules");
            let rule = rule(reader, &fields, scenario, (id, name.clone(), role.unwrap_or(0)));
            if let Err(message) = load.add(&rule, &scenario.truth) {
                reader.error("too-large", fields.span_of("id"), message);
                return rules;
            }
            let decisions = top.get("system").and_then(|it| it.get("decisions"));
            if fields.get("options").is_some()
                && decisions.and_then(|it| it.get(&rule.id)).is_none()
            {
                let message =
                    "only a program can decide this rule, so `system.decisions` must name it";
                reader.error("missing-key", fields.span_of("id"), message);
            }
            if role.is_some() {
                warn_of_idle_parts(reader, &fields, &rule, scenario);
            }
            rules.push(rule);
        }
    }
    rules
}

fn unique_id(reader: &mut Reader, fields: &Fields, taken: &mut BTreeSet<Name>, what: &str) -> Name {
    let Some(id) = reader.name(fields, "id") else { return Name::default() };
    if !taken.insert(id.clone()) {
        reader.error("repeated-id", fields.span_of("id"), format!("two {what} are named `{id}`"));
    }
    id
}

fn rule<'a>(
    reader: &mut Reader<'a>,
    fields: &Fields<'_, 'a>,
    scenario: &Scenario,
    (id, actor, role): (Name, Name, usize),
) -> Rule {
    let mut options: Vec<Name> = Vec::new();
    let mut option = |name: Name| {
        options.iter().position(|it| *it == name).unwrap_or_else(|| {
            options.push(name);
            options.len() - 1
        })
    };
    let nodes = reader.list(fields, "cases");
    let nodes = reader.limited(nodes, CALLS_MAX, "cases");
    let listed: Vec<_> = nodes.iter().filter_map(|it| reader.fields(it, &shape::CASE)).collect();
    let has = |key| fields.get(key).is_some();
    match (has("when"), has("then"), nodes.is_empty()) {
        (false, false, true) if has("options") && !has("otherwise") => {
            let listed = reader.names(fields, "options").into_iter().map(&mut option);
            if listed.max().is_none_or(|last| last == 0) {
                reader.error("empty", fields.span_of("options"), "a decision needs two options");
            }
        }
        _ if has("options") => {
            let message = "`options` stands in place of `when`, `then`, `cases` and `otherwise`";
            reader.error("unknown-key", fields.span_of("options"), message);
        }
        (true, true, true) | (false, false, false) if has("otherwise") => {}
        // A misspelled key has been reported as that.
        (true, true, true) | (false, false, false) if fields.is_misspelled("otherwise") => {}
        (true, true, true) | (false, false, false) => {
            reader.error("missing-key", fields.span.clone(), "a rule needs `otherwise`")
        }
        _ => reader.error(
            "missing-key",
            fields.span.clone(),
            "a rule needs either `when` and `then`, or `cases`",
        ),
    }
    let (mut calls, mut cases) = (Vec::new(), Vec::new());
    for case in listed.iter().chain([fields]) {
        let when = case
            .get("when")
            .and_then(|it| parse(reader, it, scenario, &mut calls, |it| it.predicate()));
        cases.extend(when.zip(reader.name(case, "then").map(&mut option)));
    }
    let otherwise = match has("options") {
        true => 0,
        false => option(reader.name(fields, "otherwise").unwrap_or_default()),
    };
    let known = || options.iter().map(|it| &**it).chain([NO_DECISION]);
    for word in reader.words(fields, "harmful") {
        reader.among(("unknown-option", "option"), word, known());
    }
    if fields.get("harmful").and_then(Node::items).is_some_and(<[_]>::is_empty) {
        reader.error(
            "empty",
            fields.span_of("harmful"),
            "with no harmful option, no decision could be wrong",
        );
    }
    if options.iter().any(|it| &**it == NO_DECISION) {
        reader.error(
            "bad-id",
            fields.span.clone(),
            format!("`{NO_DECISION}` is kept for a rule that does not fire"),
        );
    }
    let firing = firing(reader, fields, scenario).unwrap_or(Firing::At(Vec::new()));
    Rule {
        id,
        actor,
        role,
        window: reader.duration(fields, "window").unwrap_or(NEVER),
        per: fields.get("per").and_then(|it| entity_field(reader, it, &firing, &scenario.truth)),
        firing,
        calls,
        cases,
        otherwise,
        harmful: fields.get("harmful").map(|it| {
            let words = it.items().unwrap_or(std::slice::from_ref(it));
            words.iter().filter_map(Node::text).map(Name::from).collect()
        }),
        options,
    }
}

fn firing(reader: &mut Reader, fields: &Fields, scenario: &Scenario) -> Option<Firing> {
    let has = |key| fields.get(key).is_some();
    for (key, owner) in [("from", "every"), ("until", "every"), ("after", "on")] {
        if has(key) && !has(owner) {
            reader.error(
                "unknown-key",
                fields.span_of(key),
                format!("`{key}` goes only with `{owner}`"),
            );
        }
    }
    let mut instant = |key| {
        let time = reader.instant(fields, key)?;
        if time > scenario.horizon {
            reader.error(
                "after-horizon",
                fields.span_of(key),
                "this decision is after the horizon",
            );
        }
        Some(time)
    };
    let (at, from, until) = (instant("at"), instant("from"), instant("until"));
    match (has("at"), has("every"), fields.get("on")) {
        (true, false, None) => Some(Firing::At(vec![at?])),
        (false, true, None) => {
            let period = reader.duration(fields, "every")?;
            let (from, until) = (from.unwrap_or(period), until.unwrap_or(scenario.horizon));
            let problem = match (until - from).checked_div(period) {
                None => "`every` must be longer than zero".into(),
                _ if until < from => "this rule never fires before it ends".into(),
                Some(last) if last < DECISIONS_MAX as Time => {
                    return Some(Firing::At((0..=last).map(|step| from + step * period).collect()));
                }
                _ => format!("a scenario may make at most {DECISIONS_MAX} decisions"),
            };
            reader.error("out-of-range", fields.span_of("every"), problem);
            None
        }
        (false, false, Some(on)) => {
            let trigger = parse(reader, on, scenario, &mut Vec::new(), |it| it.trigger())?;
            Some(Firing::On { trigger, after: reader.duration(fields, "after").unwrap_or(0) })
        }
        _ => {
            reader.error(
                "missing-key",
                fields.span.clone(),
                "a rule needs exactly one of `at`, `every` and `on`",
            );
            None
        }
    }
}

fn entity_field(reader: &mut Reader, node: &Node, firing: &Firing, truth: &Truth) -> Option<Field> {
    let field = reader.field(node).filter(|field| {
        let is_content = !field.is_time();
        if !is_content {
            reader.error("unknown-field", node.span(), "a time does not name an entity");
        }
        is_content
    })?;
    let lacks = |event: &&crate::event::Event| event.get(&field).as_name().is_none();
    if truth.events.iter().all(|event| lacks(&event)) {
        reader.report(absent_field(&field, None, truth).at(node.span(), ""));
    } else if let Firing::On { trigger, .. } = firing
        && let Some(event) = truth.events.iter().filter(|it| trigger.admits(it)).find(lacks)
    {
        reader.error(
            "unknown-field",
            node.span(),
            format!("`{}` fires this rule, but has no `{field}`", event.id),
        );
    }
    Some(field)
}

fn parse<T>(
    reader: &mut Reader,
    node: &Node,
    scenario: &Scenario,
    calls: &mut Vec<Call>,
    entry: impl FnOnce(&mut Parser) -> Result<T, Box<Diagnostic>>,
) -> Option<T> {
    let text = reader.text_of(node)?;
    // Escapes and folded lines shift the offsets; then the whole value is marked.
    let start = reader.text[node.span()].find(text).map(|offset| node.span().start + offset);
    let place = |span: Range<usize>| {
        start.map_or(node.span(), |start| start + span.start..start + span.end)
    };
    let mut parser = Parser::new(text, calls);
    let parsed = entry(&mut parser).map_err(|mut error| {
        error.labels.iter_mut().for_each(|label| label.span = place(label.span.clone()));
        reader.report(*error);
    });
    let parsed = parsed.ok()?;
    for mention in parser.mentions.iter().take(CALLS_MAX) {
        if let Some(doubt) = check_mention(mention, scenario) {
            reader.report(doubt.at(place(mention.span.clone()), ""));
        }
    }
    Some(parsed)
}

fn check_mention(mention: &Mention, scenario: &Scenario) -> Option<Diagnostic> {
    let (Mention { field, kind, literal, .. }, truth) = (mention, &scenario.truth);
    match (field, literal) {
        (Field::Kind, Some(Value::String(name))) => return check_kind(name, scenario),
        (Field::Source, Some(Value::String(name))) => {
            return (truth.from_source(name).is_empty() && !scenario.is_absent(name)).then(|| {
                Diagnostic::warning("never-occurs", format!("no event has the {field} `{name}`"))
                    .suggest(name, truth.sources().map(|it| &**it))
            });
        }
        _ => {}
    }
    let events = truth.within(kind.as_deref()).map(|event| &truth[event]);
    let mut present = events.clone().filter(|event| event.get(field) != Scalar::Missing).peekable();
    if present.peek().is_none() {
        let is_typo = matches!(field, Field::Payload(_)) && *literal != Some(Value::Null);
        let is_typo = is_typo && events.clone().next().is_some();
        return is_typo.then(|| absent_field(field, kind.as_deref(), truth));
    }
    let (misfit, wanted) = match literal.as_ref().map(Scalar::from) {
        _ if mention.is_summed => {
            (present.find(|it| it.get(field).amount().is_none())?, "a number")
        }
        _ if mention.is_ranked => {
            (present.find(|it| it.get(field).rank().is_none())?, "a number or a timestamp")
        }
        None | Some(Scalar::Missing) => return None,
        Some(literal) => {
            let misfit = present.find(|event| event.get(field).type_of() != literal.type_of())?;
            let message = format!(
                "`{field}` of `{}` is of another type than this value, and never equals it",
                misfit.id
            );
            return Some(Diagnostic::warning("mixed-types", message));
        }
    };
    Some(Diagnostic::error("wrong-type", format!("`{field}` of `{}` is not {wanted}", misfit.id)))
}

fn absent_field(field: &Field, kind: Option<&str>, truth: &Truth) -> Diagnostic {
    let payloads = truth.within(kind).take(1000).map(|event| &truth[event].payload);
    let keys: BTreeSet<_> = payloads.flat_map(|it| it.entries()).map(|(key, _)| key).collect();
    let typed = field.to_string();
    let events = kind.map_or("event".into(), |kind| format!("`{kind}` event"));
    let error = Diagnostic::error("unknown-field", format!("no {events} has `{typed}`"));
    let key = typed.trim_start_matches("payload.");
    match world_core::diagnostic::nearest(key, keys) {
        Some(meant) if meant.contains('.') => error.help(format!(
            "`{meant}` is one key with a dot in it, which a rule cannot read; nest it, or rename it"
        )),
        Some(meant) => error.help(format!("did you mean `payload.{meant}`?")),
        None => error,
    }
}

fn warn_of_idle_parts(reader: &mut Reader, fields: &Fields, rule: &Rule, scenario: &Scenario) {
    let (truth, role) = (&scenario.truth, &scenario.roles[rule.role]);
    let mut warn = |key, message: String| reader.warn("idle-rule", fields.span_of(key), message);
    if rule.options.len() == 1 && !rule.cases.is_empty() && matches!(rule.firing, Firing::At(_)) {
        warn("otherwise", "this rule has one option, so it cannot be wrong".into());
    }
    if rule.window == 0 {
        warn(
            "window",
            "a window of zero holds only what arrives at the instant of the decision".into(),
        );
    }
    if rule.calls.iter().any(|it| it.filter.corrected.is_some())
        && truth.of_kind("correction").is_empty()
    {
        warn(
            "when",
            "this rule asks about corrections, but no event has the kind `correction`".into(),
        );
    }
    for kind in rule.calls.iter().filter_map(|call| call.filter.kind()).collect::<BTreeSet<_>>() {
        let mut events = truth.of_kind(kind).iter().map(|&event| &truth[event]);
        let Some(first) = events.clone().next() else { continue };
        if !events.any(|event| role.sees(event)) {
            warn("when", format!("`{}` may see no `{kind}` event", role.id));
        } else if matches!(&rule.firing, Firing::At(times) if times.last().is_some_and(|&last| last < first.at))
        {
            warn("when", format!("every `{kind}` event happens after this rule has decided"));
        }
    }
}

fn entities(rule: &Rule, truth: &Truth) -> usize {
    truth.entities(&rule.per).deciding().len()
}

fn of_kind(kind: Option<&str>, truth: &Truth) -> usize {
    kind.map_or(truth.len(), |it| truth.of_kind(it).len())
}

/// The most that a rule makes with no fault.
pub fn decisions(rule: &Rule, truth: &Truth) -> usize {
    match &rule.firing {
        Firing::At(times) => times.len() * entities(rule, truth),
        Firing::On { trigger, .. } => of_kind(trigger.kind(), truth),
    }
}

impl Load {
    fn add(&mut self, rule: &Rule, truth: &Truth) -> Result<(), String> {
        let entities = entities(rule, truth);
        self.calls += rule.calls.len().max(1);
        self.readings +=
            rule.calls.iter().map(|it| of_kind(it.filter.kind(), truth) + entities).sum::<usize>();
        self.readings += if matches!(rule.firing, Firing::On { .. }) { truth.len() } else { 0 };
        self.decisions += decisions(rule, truth);
        let limits = [
            (self.calls, CALLS_MAX, "calls"),
            (self.decisions, DECISIONS_MAX, "decisions"),
            (self.readings, READINGS_MAX, "readings of an event"),
        ];
        match limits.into_iter().find(|(amount, most, _)| amount > most) {
            Some((_, most, what)) => {
                Err(format!("the rules of a scenario may make at most {most} {what}"))
            }
            None => Ok(()),
        }
    }
}
