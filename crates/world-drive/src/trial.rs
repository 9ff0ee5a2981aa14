//! Plays one script once.

use std::{
    collections::HashMap,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use world_core::locked;
use world_sim::{
    Scenario,
    event::{EventIx, Name},
    program::{Act, Reading, Request, Reset, Script, Step, Via},
};

use crate::{
    answer,
    callbacks::{Address, Callback},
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

/// When each message was first sent, and how often it has been.
type Sent = HashMap<Option<EventIx>, (Instant, usize)>;

fn event_of(step: &Step) -> Option<EventIx> {
    step.message.as_ref().map(|message| message.event)
}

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
            let mut sent = Sent::new();
            for (position, step) in self.script.steps.iter().enumerate() {
                let (bindings, due) = (self.bindings(step, zero), began + duration(step.at));
                let event = event_of(step);
                let Act::Decide { rule, .. } = step.act else {
                    self.keep_time(due)?;
                    sent.entry(event).or_insert((Instant::now(), 0)).1 += 1;
                    responses.push((event, self.send(&bindings)?));
                    self.pass_over_callbacks(position, zero, &sent)?;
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
                let since = sent.get(&event).map_or(self.opened, |&(first, _)| first);
                let span = [since, from + duration(reading.wait)];
                let decide = move || self.decide((id, reading), &bindings, response, span);
                if setup.resolution.is_none() || reading.wait == 0 {
                    decided.push(decide()?);
                    self.pass_over_callbacks(position, zero, &sent)?;
                    continue;
                }
                // In real time, later messages keep arriving while a decision is waited for.
                let later: Box<dyn FnOnce() -> _> = match reading.via {
                    // Each keeps its time of arrival, so the decisions can take them in order afterwards.
                    Via::Callback { .. } => Box::new(decide),
                    _ => {
                        let thread = scope.spawn(decide);
                        Box::new(|| {
                            thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
                        })
                    }
                };
                waiting.push((decided.len() + waiting.len(), later));
                self.pass_over_callbacks(position, zero, &sent)?;
            }
            for (position, decide) in waiting {
                decided.insert(position, decide()?);
            }
            if decided.iter().any(|decision| decision.exchange.is_none()) {
                self.instance.probe().map_err(|it| format!("it fell silent: {it}"))?;
            }
            Ok(decided)
        })
    }

    /// A copy of a trigger may fire no rule, and still make the program call back. That must not answer a later decision,
    /// so it is waited for once the step at `position` is the last about that message.
    fn pass_over_callbacks(&self, position: usize, zero: i128, sent: &Sent) -> Result<(), String> {
        let (done, later) = self.script.steps.split_at(position + 1);
        let event = event_of(&done[position]);
        let Some(&(since, copies @ 2..)) = sent.get(&event) else { return Ok(()) };
        if later.iter().any(|it| event_of(it) == event) {
            return Ok(());
        }
        for (&rule, reading) in &self.instance.setup.readings {
            let decides =
                |step: &&Step| matches!(step.act, Act::Decide { rule: own, .. } if own == rule);
            let made =
                Vec::from_iter(done.iter().filter(decides).filter(|it| event_of(it) == event));
            let Some(first) = made.first().filter(|_| made.len() < copies) else { continue };
            let address = |step| Address::of(reading, &self.bindings(step, zero));
            let Some(own) = address(first)? else { continue };
            let alike = later
                .iter()
                .filter(decides)
                .find(|it| address(it).is_ok_and(|it| it.as_ref() == Some(&own)));
            let Some(next) = alike.map(event_of) else { continue };
            let trigger =
                later.iter().find(|it| matches!(it.act, Act::Send) && event_of(it) == next);
            let is_real = self.instance.setup.resolution.is_some();
            if sent.contains_key(&next)
                || trigger.is_some_and(|it| is_real && it.at - done[position].at < reading.wait)
            {
                return Err(format!(
                    "a callback for a copy cannot be told from the next decision of {}; add `$id` to its `match`",
                    self.scenario.rules[rule].id
                ));
            }
            let span = [since, Instant::now() + duration(reading.wait)];
            for _ in (made.len()..copies).filter(|_| !is_real) {
                self.await_callback(&own, span)?
                    .map(|it| self.note_callback("callback".into(), it));
            }
        }
        Ok(())
    }

    fn await_callback(
        &self,
        address: &Address,
        span: [Instant; 2],
    ) -> Result<Option<Callback>, String> {
        let Some(callbacks) = &self.instance.callbacks else { return Ok(None) };
        callbacks.claim(self.world, span, |heard| address.fits(heard))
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
        span @ [_, deadline]: [Instant; 2],
    ) -> Result<Decided, String> {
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
                if is_last || answer::spoken(reading, &said.1)?.is_some() {
                    return Ok(Some(said));
                }
                thread::sleep(
                    duration(*every).min(deadline.saturating_duration_since(Instant::now())),
                );
            },
            Via::Callback { .. } => {
                let Some(address) = Address::of(reading, bindings)? else { return Ok(None) };
                let callback = self.await_callback(&address, span)?;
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
