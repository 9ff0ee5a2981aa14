//! A running program as a [`Program`]: it is started when needed, and each trial is recorded.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::Duration,
};

use world_core::locked;
use world_sim::{
    Scenario,
    fault::schedule_to_json,
    program::{Program, Reset, Script, Setup, Trouble},
};

use crate::{
    Access, duration,
    instance::Instance,
    recording::{Played, Recorder},
    trial::{Stop, Trial},
};

/// How often a trial in real time is begun again because World itself fell behind.
const ATTEMPTS_MAX: u32 = 20;
/// Keeps the trials of one world from all sending at the same instants.
const STAGGER: Duration = Duration::from_millis(7);

pub struct Live<'a> {
    scenario: &'a Scenario,
    setup: &'a Setup,
    access: &'a Access,
    recorder: &'a Recorder,
    /// Begins each world's name, which a program that outlives this run has then never seen.
    prefix: String,
    worlds: AtomicU32,
    playing: AtomicU32,
    instance: Mutex<Option<Result<Arc<Instance<'a>>, Trouble>>>,
    /// Held for a whole trial, unless worlds are isolated.
    turn: Mutex<()>,
    trouble: OnceLock<Trouble>,
}

impl<'a> Live<'a> {
    pub fn new(
        scenario: &'a Scenario,
        setup: &'a Setup,
        access: &'a Access,
        recorder: &'a Recorder,
    ) -> Self {
        let prefix = format!("w{:08x}", RandomState::new().hash_one(()) as u32);
        let (worlds, playing, instance, turn, trouble) = Default::default();
        Self { scenario, setup, access, recorder, prefix, worlds, playing, instance, turn, trouble }
    }

    fn trial(&self, script: &Script, trial: usize) -> Result<Vec<usize>, Trouble> {
        let _turn = (!self.setup.is_isolated).then(|| locked(&self.turn));
        for attempt in 1.. {
            self.playing.fetch_add(1, Ordering::Relaxed);
            let played = self.attempt(script, trial, attempt == ATTEMPTS_MAX);
            self.playing.fetch_sub(1, Ordering::Relaxed);
            if let Some(options) = played? {
                return Ok(options);
            }
            thread::sleep(duration(self.setup.resolution.unwrap_or(0)) * attempt);
        }
        unreachable!("the last attempt gives options or trouble")
    }

    /// `None` if it fell behind its schedule, and so counts for nothing.
    fn attempt(
        &self,
        script: &Script,
        trial: usize,
        is_last: bool,
    ) -> Result<Option<Vec<usize>>, Trouble> {
        let mut played = Played {
            script: script.digest,
            trial,
            world: format!("{}{:08x}", self.prefix, self.worlds.fetch_add(1, Ordering::Relaxed)),
            schedule: schedule_to_json(&script.schedule, self.scenario),
            exchanges: Vec::new(),
            decisions: None,
            trouble: None,
        };
        let instance = self.instance();
        match &instance {
            Ok(instance) => {
                let decided;
                (decided, played.exchanges) =
                    Trial::play((self.scenario, instance), script, &played.world);
                match decided {
                    Ok(decided) => played.decisions = Some(decided),
                    Err(Stop::Late(_)) if !is_last => {}
                    Err(Stop::Late(late)) => {
                        played.trouble = Some(self.abandon(instance, too_late(late)))
                    }
                    Err(Stop::Trouble(what)) => played.trouble = Some(self.abandon(instance, what)),
                }
            }
            Err(trouble) => played.trouble = Some(trouble.clone()),
        }
        let secrets = instance.map_or_default(|it| it.secrets.clone());
        self.recorder.add(&played, &secrets)?;
        let options = played.decisions.map(|it| it.iter().map(|it| it.option).collect());
        played.trouble.map_or(Ok(options), Err)
    }

    fn instance(&self) -> Result<Arc<Instance<'a>>, Trouble> {
        let start = || Instance::start(self.setup, self.access, &self.prefix).map(Arc::new);
        match (self.trouble.get(), &self.setup.reset) {
            (Some(trouble), _) => Err(trouble.clone()),
            (None, Reset::Restart) => start(),
            (None, _) => locked(&self.instance).get_or_insert_with(start).clone(),
        }
    }

    /// The first trouble is the one that counts, since ending the program troubles every world.
    fn abandon(&self, instance: &Instance, mut what: String) -> Trouble {
        let examine = || {
            if self.playing.load(Ordering::Relaxed) > self.setup.trials as u32 {
                what += " (other worlds were being played too; --jobs 1 tells which is the cause)";
            }
            instance.abandon(what)
        };
        self.trouble.get_or_init(examine).clone()
    }
}

impl Program for Live<'_> {
    fn play(&self, script: &Script, trials: Range<usize>) -> Result<Vec<Vec<usize>>, Trouble> {
        if !self.setup.is_isolated || self.setup.resolution.is_none() {
            return trials.map(|trial| self.trial(script, trial)).collect();
        }
        thread::scope(|scope| {
            let begin = |trial| {
                thread::sleep(STAGGER);
                scope.spawn(move || self.trial(script, trial))
            };
            let threads: Vec<_> = trials.map(begin).collect();
            threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
                .collect()
        })
    }
}

fn too_late(late: Duration) -> String {
    format!(
        "World fell behind the schedule in {ATTEMPTS_MAX} attempts, lastly by {} ms; the machine is \
         too busy, or the program answers too slowly, for this `resolution`",
        late.as_millis()
    )
}
