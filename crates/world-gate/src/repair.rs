//! Tells a repair from a hollow fix: one that passes by deciding nothing, or by asking less.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;
use world_core::{Digest, prose::count};
use world_sim::{
    Decided, Fault, Invariant, Options, Report, Scenario,
    event::Name,
    fault::{Effect, Target},
    scenario::{Firing, NO_DECISION, Rule},
    time::{NEVER, Time},
};

use crate::{Kind, Result, Specimen, listing};

/// How many events are each lost in turn, to see what else a rule can choose.
const PROBES_MAX: usize = 200;

#[derive(Debug, Serialize)]
pub struct Repair {
    /// The worst of its checks, and at best what the search of the repair gave.
    pub verdict: Kind,
    pub checks: Vec<RepairCheck>,
    /// What the repair changes around the rules, which must then be so in the real system.
    pub relies_on: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RepairCheck {
    pub name: &'static str,
    pub kind: Kind,
    pub result: String,
}

/// By rule.
type Choices = BTreeSet<(Name, String)>;

pub fn check_repair(before: &Specimen, after: &Specimen) -> Result<Repair> {
    let (old, new) = (&before.model.scenario, &after.model.scenario);
    let (original, repaired) =
        (before.search(|it| it.explore())?, after.search(|it| it.explore())?);
    let offered = old
        .rules
        .iter()
        .flat_map(|rule| rule.options.iter().map(|it| (rule.id.clone(), it.to_string())));
    let (on_time, reachable) = survey(before, &offered.collect())?;
    let (on_time_now, reachable_now) = survey(after, &reachable)?;

    let unreachable = reachable
        .difference(&reachable_now)
        .map(|(rule, option)| format!("{rule} can no longer choose {option}"));
    let (chosen, chosen_now) = (rightly_chosen(&on_time), choices(&on_time_now));
    let unchosen = chosen.difference(&chosen_now).filter(|it| reachable_now.contains(it));
    let unchosen =
        unchosen.map(|(rule, option)| format!("with no fault, {rule} no longer chooses {option}"));
    let faults = |it: &Specimen| Options::declared_by(&it.model).tolerance;
    let checks = vec![
        still_fails(&original),
        RepairCheck {
            name: "the repair holds",
            kind: repaired.verdict.into(),
            result: headline(&repaired),
        },
        unless("each option stays reachable", unreachable.chain(unchosen).collect()),
        unless(
            "each decision is still made",
            lost_decisions((old, &on_time), (new, &on_time_now), &original),
        ),
        unless("the invariants are not weakened", weakened_invariants(old, new)),
        unless("the faults are not weakened", faults(after).shortfalls(&faults(before))),
        unless("the same things happen", changed_story(old, new)),
    ];
    let worst = checks.iter().map(|check| check.kind).filter(|kind| !kind.holds()).min();
    let verdict = worst.unwrap_or(checks[1].kind);
    Ok(Repair { verdict, checks, relies_on: changed_delivery(old, new) })
}

/// What a search came to, as a clause.
pub fn headline(report: &Report) -> String {
    match &report.findings[..] {
        [] if !report.doubts.is_empty() => listing(&report.doubts, "; "),
        [] => format!("no finding in {}", count(report.worlds, "world")),
        [only] => only.headline.clone(),
        [first, rest @ ..] => {
            format!("{}; and {}", first.headline, count(rest.len(), "other finding"))
        }
    }
}

/// Names what an invariant demands, with the harm that a rule admits to if it judges decisions.
pub fn pin(scenario: &Scenario, invariant: &Invariant) -> String {
    let rules = scenario.rules.iter().filter(|_| invariant.check.judges_decisions());
    let harms: BTreeMap<_, _> = rules.map(|rule| (&rule.id, &rule.harmful)).collect();
    Digest::of(json!([invariant, harms]).to_string()).hex()[..32].into()
}

fn unless(name: &'static str, faults: Vec<String>) -> RepairCheck {
    let kind = if faults.is_empty() { Kind::Attested } else { Kind::Failed };
    RepairCheck { name, kind, result: listing(faults, "; ") }
}

fn still_fails(original: &Report) -> RepairCheck {
    let kind = match original.verdict.into() {
        Kind::Failed => Kind::Attested,
        Kind::Unknown => Kind::Unknown,
        _ => Kind::Failed,
    };
    RepairCheck { name: "the original still fails", kind, result: headline(original) }
}

/// The decisions with no fault, and all that is chosen then or once some messages are lost.
fn survey(specimen: &Specimen, sought: &Choices) -> Result<(Vec<Decided>, Choices)> {
    let truth = &specimen.model.scenario.truth;
    let lose = |target| Fault { role: None, target, effect: Effect::Drop };
    let kinds = truth
        .kinds()
        .map(|kind| truth.of_kind(kind).iter().map(|&it| lose(Target::Event(it))).collect());
    let singly = truth.indices().take(PROBES_MAX).map(|event| vec![lose(Target::Event(event))]);
    let probes: Vec<Vec<Fault>> =
        kinds.take(PROBES_MAX).chain(singly).chain([vec![lose(Target::All)]]).collect();
    specimen.decisions(|decide| {
        let on_time = decide(&[]);
        let mut found = choices(&on_time);
        for probe in &probes {
            if !sought.is_subset(&found) {
                found.append(&mut choices(&decide(probe)));
            }
        }
        found.retain(|choice| sought.contains(choice));
        (on_time, found)
    })
}

fn choices(decisions: &[Decided]) -> Choices {
    decisions.iter().map(|it| (it.rule.clone(), it.value.clone())).collect()
}

fn rightly_chosen(decisions: &[Decided]) -> Choices {
    let right = decisions.iter().filter(|it| it.value == it.truth_value);
    right.map(|it| (it.rule.clone(), it.value.clone())).collect()
}

/// A repair may wait, but not for ever. Nor may it make a wrong choice right by changing what right is.
fn lost_decisions(
    (old, decided): (&Scenario, &[Decided]),
    (new, decided_now): (&Scenario, &[Decided]),
    original: &Report,
) -> Vec<String> {
    let (firings, firings_now) = (instants(old), instants(new));
    let mut made = BTreeMap::<_, Vec<_>>::new();
    decided_now.iter().for_each(|it| made.entry(matter(it)).or_default().push(it));
    // A decision by the clock may be put off, but not until the next is due.
    let leeway = |it: &Decided| match firings.get(&it.rule) {
        Some(times) => {
            let next = times.get(times.partition_point(|&time| time <= it.at_ns.0));
            it.at_ns.0..next.copied().unwrap_or(NEVER)
        }
        None => 0..NEVER,
    };
    let choice_now = |it: &Decided| {
        let (all, leeway) = (made.get(&matter(it))?, leeway(it));
        let first = all.get(all.partition_point(|now| now.at_ns.0 < leeway.start))?;
        leeway.contains(&first.at_ns.0).then_some(&first.value)
    };
    // A rule that repeats to the end loses its last turn to the horizon by any wait at all.
    let is_cut_off = |it: &Decided| match (firings.get(&it.rule), firings_now.get(&it.rule)) {
        (Some([.., before, last]), Some([.., before_now, last_now])) => {
            let next = last_now + (last_now - before_now);
            it.at_ns.0 == *last && new.horizon < next && next - last < last - before
        }
        _ => false,
    };
    let unmade = |it: &Decided| format!("{} is never decided", occasion(it));
    let is_unmade = |it: &&Decided| match choice_now(it) {
        Some(choice) => choice == NO_DECISION && it.value != NO_DECISION,
        None => !(is_cut_off(it) && made.contains_key(&matter(it))),
    };
    let wrong = original.findings.iter().filter_map(|it| it.violation.decision.as_ref());
    let unmended = wrong.filter(|it| it.value != it.truth_value).filter_map(|wrong| {
        let right = &wrong.truth_value;
        match choice_now(wrong) {
            Some(choice) => (choice != right).then(|| {
                format!("{} was to be {right}, and now is not even with no fault", occasion(wrong))
            }),
            None => wrong.trigger.is_none().then(|| unmade(wrong)),
        }
    });
    let mut seen = BTreeSet::new();
    let all = unmended.chain(decided.iter().filter(is_unmade).map(unmade));
    all.filter(|it| seen.insert(it.clone())).collect()
}

/// When each rule that goes by the clock fires.
fn instants(scenario: &Scenario) -> BTreeMap<&Name, &[Time]> {
    let timed = scenario.rules.iter().filter_map(|rule| match &rule.firing {
        Firing::At(times) => Some((&rule.id, &times[..])),
        Firing::On { .. } => None,
    });
    timed.collect()
}

/// What a decision is about, whenever it is made.
fn matter(it: &Decided) -> (Name, Option<Name>, Option<Name>) {
    (it.rule.clone(), it.entity.clone(), it.trigger.clone())
}

fn occasion(it: &Decided) -> String {
    let entity = it.entity.as_ref().map_or_default(|entity| format!(" for {entity}"));
    match &it.trigger {
        Some(trigger) => format!("{}{entity} on {trigger}", it.rule),
        None => format!("{}{entity} at {}", it.rule, world_sim::time::exact(it.at_ns.0)),
    }
}

fn weakened_invariants(old: &Scenario, new: &Scenario) -> Vec<String> {
    let invariants = old.invariants.iter().filter_map(|invariant| {
        match new.invariants.iter().find(|it| it.id == invariant.id) {
            None => Some(format!("{} is no longer checked", invariant.id)),
            Some(now) => {
                (json!(now) != json!(invariant)).then(|| format!("{} was changed", invariant.id))
            }
        }
    });
    let rules = old.rules.iter().filter_map(|rule| {
        new.rules.iter().find(|it| it.id == rule.id).map(|now| excused_options(rule, now))
    });
    invariants.chain(rules.flatten()).collect()
}

/// Only the original can call an option harmless: a new one may be a harmful one by another name.
fn excused_options(rule: &Rule, now: &Rule) -> Vec<String> {
    let lists = |rule: &Rule, option: &str| {
        rule.harmful.as_ref().is_none_or(|all| all.iter().any(|it| &**it == option))
    };
    let known = rule.options.iter().map(|it| &**it).chain([NO_DECISION]);
    let lost = known.filter(|it| lists(rule, it) && !lists(now, it));
    let added = now.options.iter().filter(|it| !rule.options.contains(it) && !lists(now, it));
    lost.map(|option| format!("{} no longer calls a wrong {option} harmful", rule.id))
        .chain(added.map(|it| format!("{} does not call its new option {it} harmful", rule.id)))
        .collect()
}

fn changed_story(old: &Scenario, new: &Scenario) -> Vec<String> {
    let mut all = Vec::new();
    for event in &old.truth.events {
        match new.truth.find(&event.id) {
            None => all.push(format!("the event {} is gone", event.id)),
            Some(now) if new.truth[now] != *event => {
                all.push(format!("the event {} was changed", event.id))
            }
            Some(_) => {}
        }
    }
    let roles = old.roles.iter().filter(|role| new.role(&role.id).is_none());
    all.extend(roles.map(|role| format!("the role {} is gone", role.id)));
    let outages =
        old.outages.iter().filter(|outage| new.outages.iter().all(|it| json!(it) != json!(outage)));
    all.extend(outages.map(|outage| format!("the outage {} is gone or changed", outage.id)));
    all.extend((new.horizon < old.horizon).then(|| "the horizon is shorter".into()));
    all.extend((new.seed != old.seed).then(|| "the seed is another".into()));
    all.extend(
        (old.system.is_some() && new.system.is_none())
            .then(|| "the real program is left out".into()),
    );
    all
}

fn changed_delivery(old: &Scenario, new: &Scenario) -> Vec<String> {
    let is_changed = |role| old.roles.iter().all(|it| json!(it) != json!(role));
    let roles = new.roles.iter().filter(|role| is_changed(*role));
    let added = new.truth.events.iter().filter(|event| old.truth.find(&event.id).is_none());
    let added = Some(listing(added.map(|event| &event.id), ", ")).filter(|ids| !ids.is_empty());
    roles
        .map(|role| format!("messages reach {} as the repair now says", role.id))
        .chain(added.map(|ids| format!("these events also happen: {ids}")))
        .collect()
}
