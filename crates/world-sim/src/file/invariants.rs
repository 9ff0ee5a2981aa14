//! Reads invariants, and chooses those that a scenario is checked against.

use std::collections::BTreeMap;

use serde_json::Value;
use world_core::Diagnostic;

use super::{
    Selection,
    reader::{self, Fields, Reader},
    scenario::{check_kind, known_role},
    shape,
    yaml::Node,
};
use crate::{
    event::{Field, Name},
    invariant::{Check, Invariant},
    predicate::{Comparison, Condition, Filter},
    scenario::Scenario,
    time::NEVER,
};

const INVARIANTS_MAX: usize = 1000;
const DEFAULT: &str = "decision.consistent_with_truth";

/// The invariants that mean the same in every scenario.
const BUILT_IN: &str = "
- {id: decision.consistent_with_truth, kind: decision}
- {id: decision.fault_attributed, kind: decision}
- {id: duplicate.suppressed, kind: duplicate}
- {id: ordering.causal, kind: ordering}
- {id: epistemic.no_future_knowledge, kind: epistemic}
- {id: epistemic.permitted_only, kind: epistemic, params: {rule: permitted_only}}
- {id: absence.no_corrupted_in_decision, kind: absence, params: {scope: decisions, match: {corrupted: true}}}
";

/// Adds the invariants of one file to those already declared.
pub fn read_library<'a>(
    reader: &mut Reader<'a>,
    root: &Node<'a>,
    declared: &mut Vec<Invariant>,
) -> Option<()> {
    let nodes = match root.items() {
        Some(nodes) => nodes,
        None => {
            let fields = reader.fields(root, &shape::LIBRARY)?;
            reader.list(&fields, "invariants")
        }
    };
    for node in reader.limited(nodes, INVARIANTS_MAX.saturating_sub(declared.len()), "invariants") {
        let invariant = invariant(reader, node, None);
        declare(reader, node, invariant, declared);
    }
    Some(())
}

fn declare(
    reader: &mut Reader,
    node: &Node,
    invariant: Option<Invariant>,
    declared: &mut Vec<Invariant>,
) {
    if let Some(Invariant { id, .. }) = &invariant
        && declared.iter().any(|other| other.id == *id)
    {
        let span = node.get("id").unwrap_or(node).span();
        reader.error("repeated-id", span, format!("two invariants are named `{id}`"));
    }
    declared.extend(invariant);
}

/// An invariant written in the scenario hides one in the library, which hides a built-in one.
pub fn select<'a>(
    reader: &mut Reader<'a>,
    top: &Fields<'_, 'a>,
    scenario: &Scenario,
    library: Vec<Invariant>,
    selection: Selection,
) -> Vec<Invariant> {
    let mut built_in = Vec::new();
    reader::read(BUILT_IN, |reader, root| read_library(reader, root, &mut built_in));
    let nodes = reader.list(top, "invariants");
    let nodes = reader.limited(nodes, INVARIANTS_MAX, "invariants");
    let (named, written): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.text().is_some());
    let mut inline = Vec::new();
    for node in written {
        let invariant = invariant(reader, node, Some(scenario));
        declare(reader, node, invariant, &mut inline);
    }
    let ids = |invariants: &[Invariant]| invariants.iter().map(|it| it.id.clone()).collect();
    let mut chosen: Vec<Name> = if nodes.is_empty() { ids(&library) } else { ids(&inline) };
    let mut catalog: BTreeMap<_, _> =
        built_in.into_iter().chain(library).chain(inline).map(|it| (it.id.clone(), it)).collect();
    for node in named {
        let id = node.text().unwrap_or_default();
        if !catalog.contains_key(id) {
            let error = Diagnostic::error("unknown-invariant", format!("unknown invariant `{id}`"))
                .help("write it out here, or in an `invariants` folder beside this file or one level up");
            reader.report(error.at(node.span(), "").suggest(id, catalog.keys().map(|it| &**it)));
        }
        chosen.push(id.into());
    }
    let is_about_decisions =
        |id: &Name| catalog.get(id).is_some_and(|it| matches!(it.check, Check::Decision));
    if nodes.is_empty() && !chosen.iter().any(is_about_decisions) {
        chosen.extend((chosen.is_empty() || !scenario.rules.is_empty()).then(|| DEFAULT.into()));
    } else if !chosen.iter().any(is_about_decisions)
        && !scenario.rules.is_empty()
        && selection == Selection::Listed
        && !reader.has_errors()
    {
        let warning = Diagnostic::warning(
            "unchecked-decisions",
            "no invariant here checks that decisions are right",
        );
        reader.report(warning.at(top.span_of("invariants"), "").help(format!("add `{DEFAULT}`")));
    }
    catalog.retain(|id, _| {
        [Selection::All, Selection::With(id)].contains(&selection) || chosen.contains(id)
    });
    catalog.into_values().collect()
}

/// `owner` is the scenario that the invariant is written in, whose names it must use.
fn invariant<'a>(
    reader: &mut Reader<'a>,
    node: &Node<'a>,
    owner: Option<&Scenario>,
) -> Option<Invariant> {
    let fields = reader.fields(node, &shape::INVARIANT)?;
    let id = reader.name(&fields, "id");
    let version = reader.name(&fields, "version").unwrap_or_else(|| "1.0".into());
    let required_signals = reader.names(&fields, "required_signals");
    let kind = reader.choice(&fields, "kind")?;
    let shape = match kind {
        "decision" => &shape::DECISION,
        "quorum" => &shape::QUORUM,
        "epistemic" => &shape::EPISTEMIC,
        "absence" => &shape::ABSENCE,
        "duplicate" => &shape::DUPLICATE,
        "latency" => &shape::LATENCY,
        "ordering" => &shape::ORDERING,
        "response" => &shape::RESPONSE,
        _ => &shape::ALWAYS,
    };
    let params = reader.nested(&fields, "params", shape);
    if let Some(scenario) = owner {
        check_names(reader, &params, scenario);
    }
    let (role, rule) = (reader.name(&params, "role"), reader.name(&params, "rule_id"));
    let check = check(reader, kind, &params)?;
    Some(Invariant { id: id?, version, required_signals, role, rule, check })
}

fn check_names(reader: &mut Reader, params: &Fields, scenario: &Scenario) {
    if let Some(role) = params.get("role") {
        known_role(reader, role, scenario);
    }
    if let Some(rule) = params.get("rule_id") {
        reader.among(("unknown-rule", "rule"), rule, scenario.rules.iter().map(|it| &*it.id));
    }
    if let Some(option) = params.get("option") {
        let options = scenario.rules.iter().flat_map(|rule| &rule.options);
        reader.among(("unknown-option", "option"), option, options.map(|it| &**it));
    }
    let matched = params.get("match").and_then(|it| it.get("kind"));
    for node in ["kind", "trigger_kind", "response_kind"]
        .map(|key| params.get(key))
        .into_iter()
        .chain([matched])
        .flatten()
    {
        if let Some(doubt) = node.text().and_then(|kind| check_kind(kind, scenario)) {
            reader.report(doubt.at(node.span(), ""));
        }
    }
}

fn check<'a>(reader: &mut Reader<'a>, kind: &str, params: &Fields<'_, 'a>) -> Option<Check> {
    let mut filter = filter(reader, params);
    Some(match kind {
        "decision" => {
            reader.choice(params, "witness");
            Check::Decision
        }
        "quorum" => {
            filter.corrected =
                reader.flag(params, "exclude_corrected").and_then(|it| it.then_some(false));
            Check::Quorum {
                option: reader.name(params, "option"),
                window: reader.duration(params, "window").unwrap_or(NEVER),
                filter,
                sources_min: reader.count(params, "min_sources", 1_000_000)?,
            }
        }
        "epistemic" => match reader.choice(params, "rule") {
            Some("permitted_only") => Check::PermittedOnly,
            Some("label_isolation") => {
                if params.get("label").is_none() || params.get("role").is_none() {
                    reader.error(
                        "missing-key",
                        params.span.clone(),
                        "`label_isolation` needs `role` and `label`",
                    );
                }
                Check::NeverReceived(Filter { label: reader.name(params, "label"), ..filter })
            }
            _ => Check::NoFutureKnowledge,
        },
        "absence" if reader.choice(params, "scope") == Some("decisions") => {
            Check::NeverKnown(filter)
        }
        "absence" => Check::NeverReceived(filter),
        "duplicate" => {
            reader.flag(params, "use_provenance");
            Check::NoDuplicates(filter)
        }
        "latency" => Check::Latency {
            kind: reader.name(params, "kind"),
            bound: reader.duration(params, "bound")?,
        },
        "ordering" => {
            let usual = ["corrects", "acks", "acknowledges", "in_reply_to"].map(Name::from);
            let named = reader.names(params, "link_fields");
            let names = if named.is_empty() { &usual[..] } else { &named };
            Check::Ordering { link_fields: names.iter().map(|name| payload_field(name)).collect() }
        }
        "response" => {
            let link_field =
                payload_field(reader.name(params, "link_field").as_deref().unwrap_or("acks"));
            let (trigger, response) =
                (reader.name(params, "trigger_kind"), reader.name(params, "response_kind"));
            let within = reader.duration(params, "within")?;
            Check::Response { trigger_kind: trigger?, response_kind: response?, link_field, within }
        }
        _ => always(reader, params)?,
    })
}

fn always(reader: &mut Reader, params: &Fields) -> Option<Check> {
    use Comparison::{AtLeast, AtMost, Equal, NotEqual};
    let field = reader.field(params.get("field")?)?;
    let mut bounds = Vec::new();
    for (key, comparison) in
        [("min", AtLeast), ("max", AtMost), ("equals", Equal), ("not_equals", NotEqual)]
    {
        let Some(node) = params.get(key) else { continue };
        let is_ordered = matches!(comparison, AtLeast | AtMost);
        let literal =
            if is_ordered { reader.number_of(node).map(Value::from) } else { reader.scalar(node) };
        bounds.push(Condition {
            field: field.clone(),
            comparison,
            literal: literal.unwrap_or_default(),
        });
    }
    if bounds.is_empty() {
        reader.error(
            "missing-key",
            params.span.clone(),
            "`always` needs `min`, `max`, `equals` or `not_equals`",
        );
    }
    Some(Check::Always { kind: reader.name(params, "kind"), field, bounds })
}

fn filter<'a>(reader: &mut Reader<'a>, params: &Fields<'_, 'a>) -> Filter {
    let fields = reader.nested(params, "match", &shape::MATCH);
    let mut content = Vec::new();
    for (key, field) in [("kind", Field::Kind), ("source", Field::Source)] {
        content.extend(reader.name(&fields, key).map(|name| Condition::equals(field, &*name)));
    }
    let quality = fields.get("quality").and_then(|it| reader.number_of(it));
    content.extend(quality.map(|quality| Condition::equals(Field::Quality, quality)));
    content.extend(payload_conditions(reader, &fields, "payload", Comparison::Equal));
    content.extend(payload_conditions(reader, &fields, "payload_min", Comparison::AtLeast));
    content.extend(payload_conditions(reader, &fields, "payload_max", Comparison::AtMost));
    let (label, corrupted) = (reader.name(&fields, "label"), reader.flag(&fields, "corrupted"));
    Filter { content, label, corrupted, ..Filter::default() }
}

pub fn payload_conditions<'a>(
    reader: &mut Reader<'a>,
    fields: &Fields<'_, 'a>,
    name: &str,
    comparison: Comparison,
) -> Vec<Condition> {
    let entries = reader.entries(fields, name).iter();
    entries
        .filter_map(|[key, value]| {
            let literal = match comparison {
                Comparison::Equal => reader.scalar(value)?,
                _ => reader.number_of(value)?.into(),
            };
            Some(Condition { field: payload_field(key.text()?), comparison, literal })
        })
        .collect()
}

fn payload_field(path: &str) -> Field {
    let path = path.trim_prefix("payload.");
    Field::Payload(path.split('.').map(String::from).collect())
}
