//! The search of a real program, on programs written here apart from the engine.

use std::{collections::BTreeSet, ops::Range};

use serde_json::{Value, json};
use world_sim::{
    Evidence, Model, Options, Report, Search,
    program::{Act, Judge, Program, Script, Step, Trouble},
    time::MILLISECOND,
};

use crate::{
    generate::Dice,
    support::{model, seeds},
};

/// Decides from the steps before the decision, and the number of the trial.
struct Written<F>(F);

impl<F: Fn(&[Step], usize) -> usize + Sync> Program for Written<F> {
    fn play(&self, script: &Script, trials: Range<usize>) -> Result<Vec<Vec<usize>>, Trouble> {
        let decisions =
            script.steps.iter().enumerate().filter(|(_, it)| !matches!(it.act, Act::Send));
        let trial =
            |trial| decisions.clone().map(|(it, _)| self.0(&script.steps[..=it], trial)).collect();
        Ok(trials.map(trial).collect())
    }
}

fn explore(model: &Model, decide: impl Fn(&[Step], usize) -> usize + Sync) -> Report {
    let program = Written(decide);
    let judge = Judge::new(model, model.scenario.system.as_ref().unwrap(), &program);
    Search { system: &judge, ..Search::new(model, Options::declared_by(model)) }.explore()
}

/// Each finding as its kinds of fault and the events that they strike.
fn causes(report: &Report) -> BTreeSet<Vec<String>> {
    let site = |fault: &Value| format!("{} {}", fault["op"], fault["target"]["event_id"]);
    let sites = |faults: &Value| BTreeSet::from_iter(faults.as_array().unwrap().iter().map(site));
    report.findings.iter().map(|it| Vec::from_iter(sites(&it.schedule))).collect()
}

/// A switch that is set a few times, and looked at once.
fn switch(seed: u64, rule: &str) -> Model {
    let (mut dice, mut at) = (Dice::new(seed), 0);
    let set = |version| {
        at += 2 + dice.below(4);
        json!({"at_ns": at, "source": "s", "kind": "set", "payload": {"on": dice.one_in(2), "version": version}})
    };
    let events: Value = (0..2 + seed % 3).map(set).collect();
    let (look, longest) = (3 + dice.below(16), 1 + dice.below(14));
    model(&format!(
        "id: switch\nclock: {{horizon_ns: 30}}\nroles: [{{id: r}}]\nevents: {events}\n\
         actors: [{{id: a, role: r, rules: [{{id: look, at_ns: {look}, {rule}}}]}}]\n\
         faults: {{kinds: [delay, drop, duplicate], max_delay_ns: {longest}}}\n\
         system: {{start: [p], port: 1, send: {{set: {{post: /}}}}, decisions: {{look: {{ask: {{get: /}}}}}}}}"
    ))
}

#[test]
fn a_program_has_its_own_causes_whatever_its_rule_claims() {
    const BY_ARRIVAL: &str = "when: latest(payload.on), then: lit, otherwise: dark";
    const BY_VERSION: &str =
        "when: 'latest(payload.on, by=payload.version)', then: lit, otherwise: dark";
    let mut misdescribed = 0;
    for seed in seeds(150) {
        let modelled = |rule| {
            let model = switch(seed, rule);
            causes(&Search::new(&model, Options::declared_by(&model)).explore())
        };
        let expected = modelled(BY_ARRIVAL);
        for rule in [BY_ARRIVAL, BY_VERSION, "options: [lit, dark]"] {
            let model = switch(seed, rule);
            let report = explore(&model, |steps, _| {
                let last = steps.iter().rev().find_map(|step| step.message.as_ref());
                usize::from(last.is_none_or(|it| {
                    it.content(&model.scenario.truth).payload.to_value()["on"] == false
                }))
            });
            assert_eq!(causes(&report), expected, "{seed} {rule}");
            let verdict =
                if expected.is_empty() { Evidence::EmpiricallyValidated } else { Evidence::Failed };
            assert_eq!((report.verdict, report.complete), (verdict, false), "{report:?}");
            let disagrees = !report.system.unwrap().disagreements.is_empty();
            if rule != BY_VERSION {
                assert!(!disagrees, "{seed} {rule}");
            } else if modelled(BY_VERSION) != expected {
                assert!(disagrees, "{seed}");
                misdescribed += 1;
            }
        }
    }
    assert!(misdescribed > 20, "{misdescribed}");
}

const TIMED: &str = "id: timed\nclock: {horizon: 2s}\nroles: [{id: r}]\nevents: [{id: news, at: 0, source: s, kind: k}]\n\
         actors: [{id: a, role: r, rules: [{id: d, at: 2s, options: [right, wrong]}]}]\n\
         faults: {kinds: [delay], max_faults: 1, max_delay: 1s}\n\
         system: {start: [p], time: real, resolution: 10ms, decisions: {d: {}}}";

fn timed() -> Model {
    model(TIMED)
}

#[test]
fn a_threshold_that_wavers_is_bracketed() {
    for seed in seeds(40) {
        let mut dice = Dice::new(seed);
        let (least, spread) = (20 + dice.below(800) as i64, dice.below(8) as i64);
        let threshold = |trial: usize| (least + spread * (trial % 5) as i64) * MILLISECOND;
        let report = explore(&timed(), |steps, trial| usize::from(steps[0].at > threshold(trial)));
        let [finding] = &report.findings[..] else { panic!("{report:?}") };
        let (interval, step) = (finding.interval.unwrap(), 10 * MILLISECOND);
        let (never, always) = (interval.never_ns.0, interval.always_ns.unwrap().0);
        assert!((threshold(0) - step + 1..=threshold(0)).contains(&never), "{seed} {finding:?}");
        assert!(
            (threshold(4) + 1..=threshold(4) + 2 * step).contains(&always),
            "{seed} {finding:?}"
        );
        assert!(finding.trials.unwrap().all_failed());
    }
}

#[test]
fn a_failure_in_one_trial_is_a_finding() {
    let report = explore(&timed(), |steps, trial| {
        usize::from(trial == 3 && steps[0].at > 500 * MILLISECOND)
    });
    assert!(report.findings[0].headline.ends_with("in 1 of 5 trials"), "{report:?}");
    assert!(report.findings[0].interval.unwrap().always_ns.is_none());
}

#[test]
fn a_rule_that_only_a_program_can_decide_is_not_proved_without_it() {
    let model = timed();
    let report = Search::new(&model, Options::declared_by(&model)).explore();
    assert_eq!(
        (report.verdict, &*report.doubts[0]),
        (Evidence::Unknown, "only the real program can decide d")
    );
}

#[test]
fn a_program_that_no_invariant_checks_is_not_validated() {
    let unchecked = model(&format!("{TIMED}\ninvariants: [epistemic.permitted_only]"));
    assert_eq!(explore(&timed(), |_, _| 0).verdict, Evidence::EmpiricallyValidated);
    assert_eq!(
        explore(&unchecked, |_, _| 0).doubts,
        ["no invariant checks what the program decides for d"]
    );
}

#[test]
fn too_much_for_real_time_is_refused() {
    for (from, to, said) in [
        ("at: 2s", "every: 10ms", "and 100 decisions"),
        ("horizon: 2s", "horizon: 11m", "at most 10m"),
    ] {
        let loaded = world_sim::load(&TIMED.replace(from, to), &[], world_sim::Selection::Listed);
        assert!(loaded.scenario.is_none() && loaded.diagnostics[0].message.contains(said));
    }
}
