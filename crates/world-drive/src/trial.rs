//! Plays one script once.

use std::{
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use world_core::locked;
use world_sim::{
    Scenario,
    event::Name,
    program::{Act, Reading, Request, Reset, Script, Step, Via},
};

use crate::{
    answer,
    callbacks::Callback,
    duration,
    exchange::{Exchange, Heard},
    instance::Instance,
    recording::Decided,
    render::Bindings,
};

pub struct Trial<'a> {
    scenario: &'a Scenario,
    instance: &'a Instance<'a>,
    script: &'a Script,
    world: &'a str,
    opened: Instant,
    exchanges: Mutex<Vec<Exchange>>,
}

pub enum Stop {
    /// A step was due this long before it could be taken, so another world was being played.
    Late(Duration),
    Trouble(String),
}

/// An answer, with its position among the exchanges.
type Said = (usize, Heard);

impl<'a> Trial<'a> {
    pub fn play(
        (scenario, instance): (&'a Scenario, &'a Instance<'a>),
        script: &'a Script,
        world: &'a str,
    ) -> (Result<Vec<Decided>, Stop>, Vec<Exchange>) {
        let (opened, exchanges) = (Instant::now(), Mutex::default());
        let trial = Self { scenario, instance, script, world, opened, exchanges };
        let decided = trial.reset().and_then(|()| trial.steps());
        for callback in instance.callbacks.iter().flat_map(|it| it.close(world)) {
            trial.note_callback("callback".into(), callback);
        }
        (decided, std::mem::take(&mut locked(&trial.exchanges)))
    }

    fn reset(&self) -> Result<(), Stop> {
        if let Reset::Request(request) = &self.instance.setup.reset {
            let bindings =
                Bindings { world: self.world, now: self.time_zero(), ..Bindings::default() };
            self.exchange("reset".into(), request, &bindings, |_| false)?;
        }
        self.instance.callbacks.iter().for_each(|it| it.open(self.world));
        Ok(())
    }

    fn time_zero(&self) -> i128 {
        match self.instance.setup.resolution {
            Some(_) => jiff::Timestamp::now().as_nanosecond(),
            None => self.scenario.start.unwrap_or(0),
        }
    }

    fn steps(&self) -> Result<Vec<Decided>, Stop> {
        let (setup, began, zero) = (self.instance.setup, Instant::now(), self.time_zero());
        thread::scope(|scope| {
            let (mut decided, mut waiting, mut responses) = (Vec::new(), Vec::new(), Vec::new());
            for step in &self.script.steps {
                let (bindings, due) = (self.bindings(step, zero), began + duration(step.at));
                let event = step.message.as_ref().map(|message| message.event);
                let Act::Decide { rule, .. } = step.act else {
                    self.keep_time(due)?;
                    responses.push((event, self.send(&bindings)?));
                    continue;
                };
                let (reading, id) = (&setup.readings[&rule], &self.scenario.rules[rule].id);
                if matches!(reading.via, Via::Ask(_) | Via::Poll { .. }) {
                    self.keep_time(due)?;
                }
                let is_answered = matches!(reading.via, Via::Response);
                let mut earlier = responses.iter().rev().take_while(|_| is_answered);
                let response = earlier.find(|(sent, _)| *sent == event);
                let response = response.and_then(|(_, said)| said.clone());
                let from = if setup.resolution.is_some() { due } else { Instant::now() };
                let decide = move || self.decide((id, reading), &bindings, response, from);
                // In real time, later messages keep arriving while a decision is waited for.
                if setup.resolution.is_some() && reading.wait > 0 {
                    waiting.push((decided.len() + waiting.len(), scope.spawn(decide)));
                } else {
                    decided.push(decide()?);
                }
            }
            for (position, thread) in waiting {
                let decision = thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it));
                decided.insert(position, decision?);
            }
            if decided.iter().any(|decision| decision.exchange.is_none()) {
                self.instance.probe().map_err(|it| format!("it fell silent: {it}"))?;
            }
            Ok(decided)
        })
    }

    fn keep_time(&self, due: Instant) -> Result<(), Stop> {
        let Some(resolution) = self.instance.setup.resolution else { return Ok(()) };
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let late = due.elapsed();
        if late > duration(resolution) { Err(Stop::Late(late)) } else { Ok(()) }
    }

    fn bindings(&self, step: &'a Step, zero: i128) -> Bindings<'a> {
        let (rule, entity) = match &step.act {
            Act::Decide { rule, entity } => {
                (Some(&*self.scenario.rules[*rule].id), entity.as_deref())
            }
            Act::Send => (None, None),
        };
        let message = step.message.as_ref();
        let event =
            message.map(|it| (it.content(&self.scenario.truth), zero + i128::from(it.stamp)));
        Bindings { world: self.world, now: zero + i128::from(step.at), event, rule, entity }
    }

    fn send(&self, bindings: &Bindings) -> Result<Option<Said>, String> {
        let setup = self.instance.setup;
        let Some((event, _)) = bindings.event else { return Ok(None) };
        let Some(request) = setup.request_for(&event.kind) else { return Ok(None) };
        let decides_by_status = setup.readings.iter().any(|(&rule, reading)| {
            matches!(reading.via, Via::Response)
                && answer::reads_status(reading)
                && self.scenario.rules[rule].is_fired_by(event)
        });
        // A program may rightly refuse what comes twice or out of order. With no fault, a refusal
        // more likely means that the request is written wrongly.
        let may_refuse = decides_by_status || !self.script.schedule.is_empty();
        let is_expected = |status| may_refuse && (400..500).contains(&status);
        self.exchange(event.id.clone(), request, bindings, is_expected).map(Some)
    }

    fn decide(
        &self,
        (rule, reading): (&Name, &Reading),
        bindings: &Bindings,
        response: Option<Said>,
        from: Instant,
    ) -> Result<Decided, String> {
        let deadline = from + duration(reading.wait);
        let ask = |request| {
            let is_absent =
                |status| status == 404 && (reading.nothing.is_some() || reading.wait > 0);
            let is_expected = |status| is_absent(status) || answer::reads_status(reading);
            self.exchange(rule.clone(), request, bindings, is_expected)
        };
        let hear = || match &reading.via {
            Via::Response => Ok(response),
            Via::Ask(request) => ask(request).map(Some),
            Via::Poll { request, every } => loop {
                let is_last = Instant::now() >= deadline;
                let said = ask(request)?;
                if is_last
                    || answer::spoken(reading, &said.1)?
                        .is_some_and(|it| Some(it) != reading.nothing)
                {
                    return Ok(Some(said));
                }
                thread::sleep(
                    duration(*every).min(deadline.saturating_duration_since(Instant::now())),
                );
            },
            Via::Callback { path, matches } => {
                let Some(callbacks) = &self.instance.callbacks else { return Ok(None) };
                let path = bindings.path(path)?;
                let is_wanted = |heard: &Heard| {
                    heard.path.iter().any(|it| *it == path || it.split('?').next() == Some(&path))
                        && matches.iter().all(|(place, wanted)| {
                            answer::text_at(heard, place) == Ok(Some(bindings.text(wanted)))
                        })
                };
                let callback = callbacks.claim(self.world, deadline, is_wanted)?;
                Ok::<_, String>(callback.map(|it| self.note_callback(rule.clone(), it)))
            }
        };
        let decided = hear().and_then(|said| {
            let option = answer::option(reading, said.as_ref().map(|(_, heard)| heard))?;
            Ok(Decided { rule: rule.clone(), option, exchange: said.map(|(position, _)| position) })
        });
        decided.map_err(|problem| format!("for {rule}, {problem}"))
    }

    fn exchange(
        &self,
        about: Name,
        request: &Request,
        bindings: &Bindings,
        is_expected: impl Fn(u16) -> bool,
    ) -> Result<Said, String> {
        let (sent, at) = (bindings.request(request)?, Instant::now());
        let heard = self.instance.exchange(&sent);
        let refusal = heard.as_ref().ok().filter(|heard| {
            heard
                .status
                .is_some_and(|it| it >= 300 && !request.accept.contains(&it) && !is_expected(it))
        });
        let refusal = refusal.map(|heard| format!("{sent} was answered with {heard}"));
        let exchange =
            Exchange { at_us: self.micros(at), about, sent: Some(sent), heard: heard.clone().ok() };
        let position = self.note(exchange);
        refusal.map_or(heard.map(|heard| (position, heard)), Err)
    }

    fn note_callback(&self, about: Name, Callback { at, heard }: Callback) -> Said {
        (
            self.note(Exchange {
                at_us: self.micros(at),
                about,
                sent: None,
                heard: Some(heard.clone()),
            }),
            heard,
        )
    }

    fn note(&self, exchange: Exchange) -> usize {
        let mut exchanges = locked(&self.exchanges);
        exchanges.push(exchange);
        exchanges.len() - 1
    }

    fn micros(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.opened).as_micros() as u64
    }
}

impl From<String> for Stop {
    fn from(what: String) -> Self {
        Self::Trouble(what)
    }
}
