//! Every search against trying every schedule there is. The engine plays them, for speed; that it
//! plays them rightly is the business of `agreement`.

use std::collections::{BTreeMap, BTreeSet};

use world_sim::{
    Evidence, Fault, FaultKind, Finding, Margin, Model, Options, Report, Search, Strategy,
    Tolerance, World,
    event::Field,
    fault::{Effect, Target},
    genome::{Genome, Transfer},
    time::Time,
};

use crate::{
    generate::{Dice, HORIZON},
    reference::{Choice, Reference, swap_delay},
    support::{self, seeds},
};

/// Longer than any delay that can matter in a generated scenario.
const FOREVER: Time = HORIZON as Time + 7;

/// An invariant, the rule or role that it fails for, and where the faults strike.
type Cause = (usize, usize, BTreeSet<(FaultKind, Option<u32>)>);

#[test]
fn single_faults_of_every_kind() {
    agree(seeds(4000), 9, 1, 4);
}

#[test]
fn pairs_of_faults() {
    agree(seeds(2000), 7, 2, 2);
}

#[test]
fn triples_of_faults() {
    agree(seeds(150), 4, 3, 2);
}

fn agree(seeds: std::ops::Range<u64>, events: u64, max_faults: usize, kinds: u64) {
    let (mut proved, mut failed, mut drawn) = (0, 0, 0);
    for seed in seeds {
        let mut dice = Dice::new(seed);
        let (model, text) = dice.model(events);
        let tolerance = loop {
            let tolerance = tolerance(&mut dice, max_faults, kinds);
            if (atoms(&model, &tolerance, 1).len() as u64).pow(max_faults as u32) < 40_000 {
                break tolerance;
            }
        };
        let context = format!("seed {seed}\n{text}\n{}", tolerance.to_yaml());
        let options = Options { tolerance, ..Options::declared_by(&model) };
        let search = Search::new(&model, options.clone());
        let (report, expected) = compare(&search, &context);
        let faulty: Vec<_> = report.findings.iter().filter(|it| !it.faults.is_empty()).collect();
        proved += u32::from(report.verdict == Evidence::ProvedWithinModel);
        failed += u32::from(!faulty.is_empty());

        if seed % 8 != 0 {
            continue;
        }
        for finding in faulty.iter().take(3) {
            let challenge = Genome::extract(&search, finding).unwrap().challenge(&search);
            assert!(challenge.outcome == Transfer::Reproduced && challenge.worlds > 1, "{context}");
        }
        let strategy = dice.pick(&[Strategy::Guided, Strategy::Windowed, Strategy::Random]);
        let sampled =
            Search::new(&model, Options { strategy, budget: Some(20), seed, ..options }).explore();
        assert_ne!(sampled.verdict, Evidence::ProvedWithinModel);
        for finding in sampled.findings.iter().filter(|it| !it.faults.is_empty()) {
            drawn += 1;
            let cause = cause_of(&model, finding);
            assert!(
                expected.keys().any(|known| is_within(known, &cause)),
                "{finding:?} is outside the tolerance, {context}"
            );
        }
    }
    assert!(
        proved > 0 && failed > 0 && drawn > 0,
        "{proved} proved, {failed} failed, {drawn} drawn"
    );
}

/// Requires a search to find exactly the causes that brute force does, at their least delays.
fn compare(search: &Search, context: &str) -> (Report, BTreeMap<Cause, Time>) {
    let (expected, is_wrong_on_time) = all_causes(search.model, &search.options.tolerance);
    let report = search.explore();
    assert!(report.complete, "{:?}, {context}", report.doubts);
    let (on_time, faulty): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(|it| it.faults.is_empty());
    let found: BTreeMap<_, _> =
        faulty.iter().map(|it| (cause_of(search.model, it), total_delay(&it.faults))).collect();
    assert_eq!(found, expected, "{context}");
    assert_eq!((found.len(), !on_time.is_empty()), (faulty.len(), is_wrong_on_time), "{context}");
    (report, expected)
}

/// Each needs one rarely drawn part of the search: without it, a cause is missed.
#[test]
fn corners() {
    let outdone: Vec<_> =
        (1..=5).map(|it| format!("1 a w: 1, v: 9; 6 correction corrects: e{}", 2 * it)).collect();
    let outdone = format!("3 b; 0 a w: 1, v: 1; {}", outdone.join("; "));
    let corners = [
        // Only a delay and a stall together carry it into the window.
        ("at: 10ns, window: 2ns", "exists()", "0 a", "[delay, stall], max_delay: 4ns"),
        // The truth ages by a message that the role never gets.
        ("on: b, harmful: wait", "age(kind='hidden') = 3ns", "1 b; 5 hidden", "[delay]"),
        // The skew must be large enough for one call and small enough for the other.
        (
            "at: 9ns",
            "not acknowledged(kind='a', within=2ns) and exists(kind='ack', event_time > 2ns, event_time < 7ns)",
            "2 a; 3 ack acknowledges: e0",
            "[clock_skew], max_skew: 6ns, max_faults: 1",
        ),
        // Corruption makes a tie, which a delay then decides.
        (
            "at: 9ns",
            "latest(payload.w, by=payload.v) = 1",
            "1 a v: 1, w: 1; 3 a v: 2, w: 0",
            "[delay, corrupt], corrupt_values: {payload.v: [2]}",
        ),
        // One loss moves a sum twice: by the correction, and by what it corrects.
        (
            "at: 9ns",
            "sum(payload.v, not_corrected) > -1",
            "1 a v: -1; 2 correction v: 1, corrects: e0",
            "[drop], max_faults: 1",
        ),
        // The messages that outdo the first are all corrected by the time a late trigger fires.
        (
            "on: b, harmful: wait",
            "latest(payload.w, not_corrected, by=payload.v) = 1",
            &outdone,
            "[delay, drop], max_delay: 4ns",
        ),
    ];
    for (firing, when, events, faults) in corners {
        let event = |(index, text): (usize, &str)| {
            let mut words = text.splitn(3, ' ');
            let [at, kind, payload] = [(); 3].map(|()| words.next().unwrap_or_default());
            let labels = if kind == "hidden" { "[secret]" } else { "[]" };
            format!(
                "{{id: e{index}, at_ns: {at}, source: {kind}, kind: {kind}, labels: {labels}, payload: {{{payload}}}}}"
            )
        };
        let text = format!(
            "id: corner\nclock: {{horizon: 12ns}}\nroles: [{{id: watch}}, {{id: desk, visibility: []}}]\n\
             actors: [{{id: clerk, role: desk, rules: [{{id: rule, {firing}, when: \"{when}\", then: act, otherwise: wait}}]}}]\n\
             events: [{}]\nfaults: {{kinds: {faults}}}",
            events.split("; ").enumerate().map(event).collect::<Vec<_>>().join(", ")
        );
        let model = support::model(&text);
        let (_, causes) = compare(&Search::new(&model, Options::declared_by(&model)), &text);
        assert!(!causes.is_empty(), "{text}");
    }
}

fn tolerance(dice: &mut Dice, max_faults: usize, kinds: u64) -> Tolerance {
    let mut declared = Vec::new();
    if dice.one_in(2) {
        let mut values = |field: &str, values: &[&str]| {
            declared.push((
                Field::parse(field).unwrap(),
                values.iter().map(|it| it.parse().unwrap()).collect(),
            ));
        };
        values("payload.v", &["0", "2"]);
        values("payload.user", &["\"ann\"", "\"bob\"", "null"]);
        values("payload.corrects", &["\"e0\"", "\"e1\""]);
        values("payload.acknowledges", &["\"e0\"", "\"e2\""]);
    }
    let weighted =
        [&FaultKind::ALL[..], &[FaultKind::Delay, FaultKind::Delay, FaultKind::Duplicate]].concat();
    Tolerance {
        kinds: (0..=dice.below(kinds)).map(|_| dice.pick(&weighted)).collect(),
        max_faults,
        max_delay: dice.pick(&[None, None, Some(0), Some(1), Some(2), Some(3), Some(5)]),
        max_copies: dice.pick(&[1, 1, 2]),
        max_skew: dice.pick(&[1, 3, 6]),
        corrupt_values: declared,
    }
}

/// Every single fault on a role that the tolerance allows, in the order of play.
fn atoms(model: &Model, tolerance: &Tolerance, role: usize) -> Vec<Fault> {
    let (truth, longest) = (&model.scenario.truth, tolerance.max_delay.unwrap_or(FOREVER));
    let (mut first, mut copies, mut wide) = (Vec::new(), Vec::new(), Vec::new());
    for event in truth.indices() {
        let mut effects = vec![Effect::Drop];
        effects.extend((1..=longest).map(|by| Effect::Delay { by }));
        let swap = Effect::Reorder { by: None, margin: 1 };
        let is_swapped = !tolerance.allows(FaultKind::Delay)
            && (1..=longest).contains(&swap_delay(model, role, event, 1));
        effects.extend(is_swapped.then_some(swap));
        effects.extend(
            world_sim::corruptions(&model.scenario, tolerance, event)
                .into_iter()
                .map(Effect::Corrupt),
        );
        first.extend(effects.into_iter().map(|effect| Fault::on(role, event, effect)));
        for count in 1..=tolerance.max_copies {
            copies.extend((0..=longest).map(|after| {
                Fault::on(role, event, Effect::Duplicate { count, after, spacing: 0 })
            }));
        }
    }
    let skew = tolerance.max_skew.min(FOREVER);
    for source in truth.sources() {
        let mut effects: Vec<_> =
            (-skew..=skew).map(|offset| Effect::ClockSkew { offset }).collect();
        for from in 0..FOREVER {
            effects.extend(
                (from + 1..=(from + longest).min(FOREVER + 1)).map(|to| Effect::Stall { from, to }),
            );
        }
        wide.extend(effects.into_iter().map(|effect| Fault {
            role: Some(role),
            target: Target::Source(source.clone()),
            effect,
        }));
    }
    wide.extend((0..=FOREVER).map(|from| Fault {
        role: Some(role),
        target: Target::All,
        effect: Effect::Revoke { from },
    }));
    [first, copies, wide]
        .concat()
        .into_iter()
        .filter(|it| tolerance.allows(it.effect.kind()))
        .collect()
}

/// The minimal causes, each with its least total delay, and whether anything fails on time.
fn all_causes(model: &Model, tolerance: &Tolerance) -> (BTreeMap<Cause, Time>, bool) {
    let mut world = World::new(model);
    let on_time = world.broken();
    let mut causes = BTreeMap::new();
    // The role without rules is judged only by `ordering`.
    let has_ordering = model
        .scenario
        .invariants
        .iter()
        .any(|it| it.id.starts_with("ordering") && it.role.is_none());
    for role in usize::from(!has_ordering)..2 {
        each_schedule(
            &atoms(model, tolerance, role),
            tolerance.max_faults,
            &mut Vec::new(),
            &mut |schedule| {
                if sites(model, schedule).len() < schedule.len()
                    || is_too_late(model, tolerance, schedule)
                {
                    return;
                }
                world.play(schedule).unwrap();
                for subject in world.broken().into_iter().filter(|it| !on_time.contains(it)) {
                    let least = causes
                        .entry((subject.invariant(), subject.owner(), sites(model, schedule)))
                        .or_insert(Time::MAX);
                    *least = total_delay(schedule).min(*least);
                }
            },
        );
    }
    let all: Vec<_> = causes.keys().cloned().collect();
    causes.retain(|cause, _| !all.iter().any(|other| other != cause && is_within(other, cause)));
    (causes, !on_time.is_empty())
}

fn each_schedule(
    atoms: &[Fault],
    room: usize,
    chosen: &mut Vec<Fault>,
    visit: &mut impl FnMut(&[Fault]),
) {
    for (position, atom) in atoms.iter().enumerate().filter(|_| room > 0) {
        chosen.push(atom.clone());
        visit(chosen);
        each_schedule(&atoms[position + 1..], room - 1, chosen, visit);
        chosen.pop();
    }
}

/// Whether a copy of a late message passes the longest delay.
fn is_too_late(model: &Model, tolerance: &Tolerance, schedule: &[Fault]) -> bool {
    let lateness = |fault: &Fault| match (&fault.effect, &fault.target) {
        (&Effect::Delay { by } | &Effect::Duplicate { after: by, .. }, _) => by,
        (Effect::Reorder { .. }, &Target::Event(event)) => {
            swap_delay(model, fault.role.unwrap(), event, 1)
        }
        _ => 0,
    };
    let total = |fault: &Fault| {
        schedule.iter().filter(|it| it.target == fault.target).map(lateness).sum::<Time>()
    };
    schedule.iter().any(|fault| tolerance.max_delay.is_some_and(|most| total(fault) > most))
}

/// Zero unless the schedule is made of delays alone.
fn total_delay(schedule: &[Fault]) -> Time {
    let delay =
        |fault: &Fault| if let Effect::Delay { by } = fault.effect { Some(by) } else { None };
    schedule.iter().map(delay).sum::<Option<Time>>().unwrap_or(0)
}

fn sites(model: &Model, schedule: &[Fault]) -> BTreeSet<(FaultKind, Option<u32>)> {
    schedule
        .iter()
        .map(|it| (it.effect.kind(), it.target.events(&model.scenario.truth).next()))
        .collect()
}

fn is_within(smaller: &Cause, larger: &Cause) -> bool {
    (smaller.0, smaller.1) == (larger.0, larger.1) && smaller.2.is_subset(&larger.2)
}

fn cause_of(model: &Model, finding: &Finding) -> Cause {
    (finding.subject.invariant(), finding.subject.owner(), sites(model, &finding.faults))
}

#[test]
fn margins_are_the_least_delays_that_change_a_decision_or_do_harm() {
    let mut count = 0;
    for seed in seeds(2000) {
        let (model, text) = Dice::new(seed).model(9);
        let (scenario, on_time) = (&model.scenario, Reference::play(&model, &[]).unwrap().choices);
        let (mut expected, mut harms) = (BTreeMap::new(), BTreeMap::new());
        for (event, by) in
            scenario.truth.indices().flat_map(|event| (1..FOREVER).map(move |by| (event, by)))
        {
            let late = Reference::play(&model, &[Fault::on(1, event, Effect::Delay { by })])
                .unwrap()
                .choices;
            let occasion =
                |it: &Choice| (it.rule, it.entity.clone(), it.trigger.ok_or(it.at), it.option);
            for changed in on_time
                .iter()
                .filter(|&before| late.iter().all(|it| occasion(it) != occasion(before)))
            {
                let key =
                    (scenario.truth[event].id.clone(), scenario.rules[changed.rule].id.clone());
                expected.entry(key).or_insert(by);
            }
            let is_harm = |it: &Choice| {
                it.option != it.truth_option && scenario.rules[it.rule].is_harmful(it.option)
            };
            let is_same = |a: &Choice, b: &Choice| {
                (a.rule, &a.entity, a.trigger.ok_or(a.at))
                    == (b.rule, &b.entity, b.trigger.ok_or(b.at))
            };
            for harmed in late.iter().filter(|it| is_harm(it)) {
                let before = on_time.iter().find(|it| is_same(it, harmed) && it.option.is_some());
                if before.is_some_and(|it| !is_harm(it)) {
                    let key =
                        (scenario.truth[event].id.clone(), scenario.rules[harmed.rule].id.clone());
                    harms.entry(key).or_insert(by);
                }
            }
        }
        let margins = world_sim::margins(&model);
        let least = |wanted: fn(&Margin) -> bool| -> BTreeMap<_, _> {
            let all = margins.iter().rev().filter(|it| wanted(it));
            all.map(|it| ((it.event_id.clone(), it.rule.clone()), it.threshold_ns.0)).collect()
        };
        assert_eq!(least(|it| it.is_least_change), expected, "seed {seed}\n{text}");
        // A change from one harm to another counts too, so a margin may be less.
        let found = least(|it| it.harmful);
        assert!(
            harms.iter().all(|(key, by)| found.get(key).is_some_and(|it| it <= by)),
            "seed {seed}: {found:?} {harms:?}\n{text}"
        );
        for margin in margins.iter().filter(|it| it.harmful) {
            let (event, by) =
                (scenario.truth.find(&margin.event_id).unwrap(), margin.threshold_ns.0);
            let late = Reference::play(&model, &[Fault::on(1, event, Effect::Delay { by })])
                .unwrap()
                .choices;
            let is_named = |it: &Choice| {
                let rule = &scenario.rules[it.rule];
                (&rule.id, rule.option_name(it.option), rule.option_name(it.truth_option))
                    == (&margin.rule, &*margin.value, &*margin.truth_value)
            };
            assert!(late.iter().any(is_named), "seed {seed}: {margin:?}\n{text}");
        }
        count += margins.iter().filter(|it| !it.is_least_change).count();
    }
    assert!(count > 0);
}

#[test]
fn a_margin_is_harmful_if_any_decision_that_it_flips_is() {
    let events =
        [5, 8, 9].map(|at| format!("{{id: e{at}, at: {at}s, source: s, kind: a}}")).join(", ");
    let model = support::model(&format!(
        "id: tie\nclock: {{horizon: 30s}}\nroles: [{{id: desk, delivery: {{latency: 1s}}}}]\nevents: [{events}]\n\
         actors: [{{id: clerk, role: desk, rules: [{{id: rule, on: a, after: 3s, window: 2s, when: exists(), then: stop, otherwise: go}}]}}]"
    ));
    let margins = world_sim::margins(&model);
    let tie = margins.iter().find(|it| &*it.event_id == "e8").unwrap();
    assert_eq!((tie.threshold_ns.0, tie.harmful), (1, true));
}

/// With this many events, triggers are followed in stages, and old messages pass many decisions.
#[test]
fn margins_of_a_long_stream() {
    let predicates = [
        "count() > 5",
        "sum(payload.v) > 3",
        "latest(payload.v) = 0",
        "latest(id, by=payload.v) > 'k-040'",
        "age() > 3ns",
        "sum(payload.v, payload.v < 1) < -2 or count(payload.v = 2) > count(payload.v = 1)",
        "latest(payload.v) > 1 and count() > 3",
        "latest(payload.v) > latest(payload.v, by=event_time)",
        "count(received_time < 90ns) > 20",
    ];
    let firings = [
        "on: k, window: 10ns",
        "on: k",
        "on: k, after: 2ns, window: 9ns",
        "every: 7ns, window: 10ns",
    ];
    let mut count = 0;
    for (seed, (when, firing)) in
        (0..).zip(predicates.iter().flat_map(|it| firings.map(|firing| (it, firing))))
    {
        let mut dice = Dice::new(seed);
        let events: Vec<_> = (0..70)
            .map(|_| {
                format!(
                    "{{at_ns: {}, source: s, kind: k, payload: {{v: {}}}}}",
                    dice.below(190),
                    dice.below(4) as i64 - 1
                )
            })
            .collect();
        let model = support::model(&format!(
            "id: stream\nclock: {{horizon: 200ns}}\nroles: [{{id: desk, delivery: {{jitter: 2ns}}}}]\nevents: [{}]\n\
             actors: [{{id: clerk, role: desk, rules: [{{id: rule, {firing}, when: \"{when}\", then: act, otherwise: rest}}]}}]",
            events.join(", ")
        ));
        let mut world = World::new(&model);
        let mut options = |schedule: &[Fault]| {
            world.play(schedule).unwrap();
            world
                .decided()
                .into_iter()
                .map(|it| (it.trigger.ok_or(it.at_ns), it.value))
                .collect::<BTreeMap<_, _>>()
        };
        let (on_time, truth) = (options(&[]), &model.scenario.truth);
        let least = |event| {
            let by = (1..=201)
                .find(|&by| options(&[Fault::on(0, event, Effect::Delay { by })]) != on_time);
            Some((truth[event].id.clone(), by?))
        };
        let expected: BTreeMap<_, _> = truth.indices().filter_map(least).collect();
        let found: BTreeMap<_, _> = world_sim::margins(&model)
            .into_iter()
            .filter(|it| it.is_least_change)
            .map(|it| (it.event_id, it.threshold_ns.0))
            .collect();
        assert_eq!(found, expected, "{when}, {firing}");
        count += found.len();
    }
    assert!(count > 1500, "{count}");
}

/// Trying each message at each later instant would take hours.
#[test]
fn margins_of_a_long_stream_in_which_little_changes() {
    const EVENTS: i64 = 30_000;
    let events = (0..EVENTS).map(|it| {
        let heat = if it == EVENTS - 2 { 99 } else { it % 50 };
        format!("{{id: e{it}, at_ns: {}, source: s, kind: k, payload: {{heat: {heat}}}}}", it * 10)
    });
    let (events, horizon) = (Vec::from_iter(events).join(", "), EVENTS * 10);
    for (rule, first_flips_at) in [
        ("window: 100ns, when: count() > 20", horizon + 1),
        ("window: 100ns, when: age() > 50ns", horizon + 1),
        ("when: latest(payload.heat) > 90", horizon - 20),
    ] {
        let model = support::model(&format!(
            "id: calm\nclock: {{horizon_ns: {horizon}}}\nroles: [{{id: desk}}]\nevents: [{events}]\n\
             actors: [{{id: clerk, role: desk, rules: [{{id: rule, on: k, {rule}, then: act, otherwise: rest}}]}}]"
        ));
        let mut margins = world_sim::margins(&model);
        margins.retain(|it| it.is_least_change);
        let first = margins.iter().find(|it| &*it.event_id == "e0").unwrap();
        assert_eq!(
            (margins.len() as i64, first.threshold_ns.0),
            (EVENTS, first_flips_at),
            "{rule}"
        );
    }
}

#[test]
fn a_late_trigger_does_harm_before_it_changes_anything() {
    let model = support::model(
        "id: gap\nclock: {horizon: 1h}\nroles: [{id: desk, delivery: {latency: 1s}, links: {risk: {latency: 30s}}}]\n\
         events: [{id: q, at: 60s, source: api, kind: req}, {id: h, at: 65s, source: risk, kind: hold}]\n\
         actors: [{id: a, role: desk, rules: [{id: r, on: req, when: exists(kind='hold'), then: block, otherwise: pay, harmful: [pay]}]}]",
    );
    let found = world_sim::margins(&model)
        .into_iter()
        .map(|it| (it.threshold_ns.0 / 1_000_000_000, it.harmful, it.change()));
    assert_eq!(
        Vec::from_iter(found),
        [
            (4, true, "still pay, when the truth has come to give block".into()),
            (34, false, "pay to block".into())
        ]
    );
}
