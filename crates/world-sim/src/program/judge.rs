//! Holds a program's answers against the oracle: the rule over the truth, or else the on-time run.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::{Arc, Mutex, OnceLock},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use world_core::{Digest, locked};

use super::{Act, Script, Setup, script::Due};
use crate::{
    engine::{Answers, Decision, Model, Slot, Subject, Violation, World},
    event::Name,
    fault::{Effect, Fault, Impossible, schedule_to_json},
    scenario::Firing,
    search::{Player, System, Trials, circumstances, size},
    time::Nanos,
};

/// Whatever can be made to live through a script.
pub trait Program: Sync {
    /// For each of these trials, the option of each of the script's decisions.
    fn play(&self, script: &Script, trials: Range<usize>) -> Result<Vec<Vec<usize>>, Trouble>;

    /// Whether the answers come from an earlier run.
    fn is_recording(&self) -> bool {
        false
    }
}

/// Why a program gave no usable answer.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{what}")]
pub struct Trouble {
    pub what: String,
    /// The last that the program printed.
    pub output: String,
}

/// What a report says of the program.
#[derive(Debug, Serialize)]
pub struct Observed {
    pub program: String,
    pub is_recording: bool,
    /// For each rule that the program decides, what it is held against.
    pub oracles: BTreeMap<Name, &'static str>,
    /// Those that the program can tell apart, and so had to play.
    pub worlds: u64,
    pub trials: usize,
    /// Set if it ran in real time.
    pub resolution_ns: Option<Nanos>,
    pub disagreements: Vec<Disagreement>,
    pub trouble: Option<Trouble>,
}

/// The rule and the program were given the same messages, and chose differently.
#[derive(Debug, Serialize)]
pub struct Disagreement {
    pub headline: String,
    pub rule: Name,
    pub model: Name,
    pub program: Name,
    /// The smallest one seen.
    pub schedule: Value,
}

/// A real program as a [`System`]. After its first trouble it is asked nothing more.
pub struct Judge<'a> {
    model: &'a Model,
    setup: &'a Setup,
    program: &'a dyn Program,
    played: Mutex<BTreeMap<(Digest, Round), Playing>>,
    trouble: OnceLock<Trouble>,
    /// By rule, the model's option and the program's.
    disagreements: Mutex<BTreeMap<[usize; 3], Example>>,
    /// The rules for which the program has ever been other than silent.
    heard: Mutex<BTreeSet<usize>>,
}

/// For each trial, for each decision.
type Options = Arc<[Vec<usize>]>;
/// Whoever asks first plays the world, and the others wait. It holds `None` after trouble.
type Playing = Arc<OnceLock<Option<Options>>>;
type Example = (Vec<Fault>, Decision);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    First,
    /// Played afresh, to see whether the program does the same again.
    Again,
}

struct Session<'a> {
    judge: &'a Judge<'a>,
    world: World<'a>,
}

impl<'a> Judge<'a> {
    /// `setup` is the model's own.
    pub fn new(model: &'a Model, setup: &'a Setup, program: &'a dyn Program) -> Self {
        let (played, trouble, disagreements, heard) = Default::default();
        Self { model, setup, program, played, trouble, disagreements, heard }
    }

    /// One world with the program's decisions in it: of its trials, the one in which most fails.
    /// `None` after trouble.
    pub fn play(&self, schedule: &[Fault]) -> Result<Option<World<'a>>, Impossible> {
        let mut world = World::new(self.model);
        world.play(schedule)?;
        let trials = self.answers(&mut world, schedule, Round::First).into_iter().flatten();
        let worst = trials.rev().max_by_key(|answers| world.with(answers.clone()).broken().len());
        Ok(worst.map(|answers| {
            world.with(answers);
            world
        }))
    }

    /// For each trial, each decision's option beside the right one. Leaves `world` played.
    fn answers(&self, world: &mut World, schedule: &[Fault], round: Round) -> Option<Vec<Answers>> {
        world.play(schedule).ok()?;
        let (script, dues) = Script::of((self.model, self.setup), world, schedule);
        let trials = self.options(&script, round)?;
        let mut answers = vec![Answers::default(); trials.len()];
        for due in &dues {
            let right = if self.model.scenario.rules[due.slot.rule].is_modelled() {
                self.compare(&script, due, &trials);
                due.modelled.truth_option
            } else {
                self.on_time(due)?
            };
            for (answers, options) in answers.iter_mut().zip(&*trials) {
                answers.insert(due.slot, (due.position.map(|it| options[it]), right));
            }
        }
        Some(answers)
    }

    fn options(&self, script: &Script, round: Round) -> Option<Options> {
        let cell = locked(&self.played).entry((script.digest, round)).or_default().clone();
        let first = round as usize * self.setup.trials;
        let play = || {
            self.trouble.get().is_none().then_some(())?;
            let played = self.program.play(script, first..first + self.setup.trials);
            let played = played.map_err(|Trouble { what, output }| {
                let when = circumstances(&self.model.scenario, &script.schedule);
                self.trouble.get_or_init(|| Trouble { what: format!("{when}, {what}"), output });
            });
            played.ok().inspect(|trials| self.note_heard(script, trials)).map(Options::from)
        };
        cell.get_or_init(play).clone()
    }

    fn note_heard(&self, script: &Script, trials: &[Vec<usize>]) {
        let rules = script.steps.iter().filter_map(|step| match step.act {
            Act::Decide { rule, .. } => Some(rule),
            Act::Send => None,
        });
        let heard = rules.enumerate().filter(|(position, rule)| {
            trials.iter().any(|it| Some(it[*position]) != self.setup.readings[rule].nothing)
        });
        locked(&self.heard).extend(heard.map(|(_, rule)| rule));
    }

    /// What the program mostly decides when it is asked at the same instant, and all else is on
    /// time. The outer `None` is trouble.
    fn on_time(&self, due: &Due) -> Option<Option<usize>> {
        let (role, Decision { rule, at, trigger, truth_option, .. }) =
            (self.setup.role, due.modelled);
        let mut schedule = Vec::new();
        if truth_option.is_none() {
            return Some(None);
        } else if let (Some(trigger), Some(_), Firing::On { after, .. }) =
            (trigger, due.position, &self.model.scenario.rules[rule].firing)
        {
            let by = at - after - self.model.lanes[role].receipt(trigger);
            schedule.extend((by != 0).then(|| Fault::on(role, trigger, Effect::Delay { by })));
        }
        let mut world = World::new(self.model);
        world.play(&schedule).ok()?;
        let (script, dues) = Script::of((self.model, self.setup), &world, &schedule);
        let trials = self.options(&script, Round::First)?;
        let same = dues.iter().find(|it| it.slot == Slot { nth: 0, ..due.slot });
        Some(same.and_then(|it| it.position).and_then(|position| {
            let options = trials.iter().map(|options| options[position]);
            options.clone().max_by_key(|&option| options.clone().filter(|&it| it == option).count())
        }))
    }

    fn compare(&self, script: &Script, due: &Due, trials: &Options) {
        let (Some(position), Some(modelled)) = (due.position, due.modelled.option) else { return };
        let chosen = trials[0][position];
        // No real timer is exact, so a message that is close to the decision may go either way.
        let is_close = self.setup.resolution.is_some_and(|resolution| {
            let mut sent = script.steps.iter().filter(|step| matches!(step.act, Act::Send));
            sent.any(|step| {
                (step.at - due.modelled.at).abs() <= 2 * resolution
                    && step.message.as_ref().map(|it| it.event) != due.modelled.trigger
            })
        });
        if chosen == modelled || is_close || trials.iter().any(|it| it[position] != chosen) {
            return;
        }
        let rank = |faults: &[Fault], decision: &Decision| {
            (faults.len(), size(faults), decision.at, format!("{faults:?} {decision:?}"))
        };
        let (mut known, key) = (locked(&self.disagreements), [due.slot.rule, modelled, chosen]);
        if known
            .get(&key)
            .is_none_or(|it| rank(&script.schedule, &due.modelled) < rank(&it.0, &it.1))
        {
            known.insert(key, (script.schedule.clone(), due.modelled));
        }
    }

    /// Whether the on-time world, played again after all the others, goes as it did at first.
    fn is_repeatable(&self) -> bool {
        let (script, _) = Script::of((self.model, self.setup), &World::new(self.model), &[]);
        let rounds = self.options(&script, Round::First).zip(self.options(&script, Round::Again));
        rounds.is_none_or(|(first, again)| again.iter().any(|options| first.contains(options)))
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        self.trouble.get()
    }

    fn disagreement(&self, chosen: usize, schedule: &[Fault], decision: &Decision) -> Disagreement {
        let (scenario, world) = (&self.model.scenario, World::new(self.model));
        let (rule, described) = (&scenario.rules[decision.rule], world.describe(decision));
        let choice = world.choice(&Decision { option: Some(chosen), ..*decision }, "");
        let when = circumstances(scenario, schedule);
        Disagreement {
            headline: format!("{when}, {choice}, where its rule gives {}", described.value),
            rule: described.rule,
            model: described.value.into(),
            program: rule.options[chosen].clone(),
            schedule: schedule_to_json(schedule, scenario),
        }
    }
}

impl System for Judge<'_> {
    fn player(&self) -> Box<dyn Player + '_> {
        Box::new(Session { judge: self, world: World::new(self.model) })
    }

    fn doubts(&self) -> Vec<String> {
        let is_repeatable = self.is_repeatable();
        if let Some(trouble) = self.trouble() {
            return vec![trouble.what.clone()];
        }
        let heard = locked(&self.heard);
        let silent = self.setup.readings.iter();
        let silent = silent.filter(|(rule, it)| it.nothing.is_some() && !heard.contains(rule));
        let silent = silent.map(|(&rule, _)| {
            format!(
                "the program was silent on {} in every world, which may only mean that it cannot \
                 be heard; add an event that should make it speak",
                self.model.scenario.rules[rule].id
            )
        });
        let unrepeatable = "the on-time world went otherwise when it was played again, so the \
                            program keeps state between worlds, or needs more `trials`";
        let rules = self.setup.readings.keys();
        let unjudged = rules.filter(|&&rule| self.model.plans[rule].invariants.is_empty());
        let unjudged = unjudged.map(|&rule| {
            let id = &self.model.scenario.rules[rule].id;
            format!("no invariant checks what the program decides for {id}")
        });
        silent.chain(unjudged).chain((!is_repeatable).then(|| unrepeatable.into())).collect()
    }

    fn observed(&self) -> Option<Observed> {
        let rules = self.setup.readings.keys().map(|&rule| &self.model.scenario.rules[rule]);
        let oracle = |is_modelled| if is_modelled { "its rule" } else { "the on-time run" };
        let (played, disagreements) = (locked(&self.played), locked(&self.disagreements));
        let played = played.iter().filter(|((_, round), options)| {
            *round == Round::First && options.get().is_some_and(Option::is_some)
        });
        let disagreements = disagreements.iter();
        Some(Observed {
            program: self.setup.name(),
            is_recording: self.program.is_recording(),
            oracles: rules.map(|rule| (rule.id.clone(), oracle(rule.is_modelled()))).collect(),
            worlds: played.count() as u64,
            trials: self.setup.trials,
            resolution_ns: self.setup.resolution.map(Nanos),
            disagreements: disagreements
                .map(|([.., chosen], (faults, it))| self.disagreement(*chosen, faults, it))
                .collect(),
            trouble: self.trouble().cloned(),
        })
    }
}

impl Session<'_> {
    fn each_trial<T>(
        &mut self,
        schedule: &[Fault],
        round: Round,
        look: impl Fn(&World) -> T,
    ) -> Vec<T> {
        let trials = self.judge.answers(&mut self.world, schedule, round).into_iter().flatten();
        trials.map(|answers| look(self.world.with(answers))).collect()
    }
}

/// A world fails if any of its trials does.
impl Player for Session<'_> {
    fn broken(&mut self, schedule: &[Fault]) -> Vec<Subject> {
        let trials = self.each_trial(schedule, Round::First, |world| world.broken());
        Vec::from_iter(BTreeSet::from_iter(trials.into_iter().flatten()))
    }

    fn explain(&mut self, schedule: &[Fault], subject: Subject) -> Option<Violation> {
        let trials = self.each_trial(schedule, Round::First, |world| world.explain(subject));
        trials.into_iter().flatten().next()
    }

    fn breaks(&mut self, schedule: &[Fault], subject: Subject) -> bool {
        self.trials(schedule, subject).failed > 0
    }

    fn trials(&mut self, schedule: &[Fault], subject: Subject) -> Trials {
        let trials = self.each_trial(schedule, Round::First, |world| world.is_broken(subject));
        Trials { failed: trials.into_iter().filter(|&it| it).count(), of: self.judge.setup.trials }
    }

    /// Where there are several trials, their count says more than one further round would.
    fn confirms(&mut self, schedule: &[Fault], subject: Subject) -> bool {
        let round = if self.judge.setup.trials > 1 { Round::First } else { Round::Again };
        self.each_trial(schedule, round, |world| world.is_broken(subject)).contains(&true)
    }
}
