//! One call, from its request to its reply.

use std::{
    io,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use world_core::{Digest, escape};
use world_store::Blob;

use super::{
    Bench, Call, Cancel, Denial, EffectRecord, Grant, Origin, Reply, Request, Revocable, Session,
    Status,
    appender::Addition,
    grant::Target,
    ledger::{Authority, Ledger, Permit},
    plan::{self, Plan, refusal},
    record::{self, Seen},
    reply,
};
use crate::{
    Error, Event, Project, Result, crash,
    effects::{self, Act, Step},
    lock::Lock,
    project::new_id,
    state,
    tools::Tool,
    workspace::is_plain_name,
};

const INPUT_BYTES_MAX: usize = 32 << 20;
const ID_BYTES_MAX: usize = 200;
/// How long a repeat waits for the first call, which is still running.
const REPEAT_PATIENCE: Duration = Duration::from_secs(45);

/// What a handler works with.
pub struct Context<'a> {
    pub project: &'a Project,
    pub bench: Arc<Bench>,
    pub cancel: &'a Cancel,
    pub call: Call,
    /// Those under which the present effect was allowed, in the order of its needs.
    pub grants: Vec<Grant>,
    /// Those of them that could be taken back.
    pub revocable: Revocable,
    /// The files that its effects have written whole.
    pub replaced: Vec<PathBuf>,
    pub(super) session: &'a Session,
    lock: Option<Lock>,
    /// As it was read when the call began. It serves until the lock is taken, or the plan is ruled on.
    authority: Option<Authority>,
    revision: Option<u64>,
    /// To be stored with the next entry.
    objects: Vec<Blob>,
}

/// What authorizing a plan came to.
pub(super) enum Ruling {
    /// With the grants of each effect.
    Proceed(Vec<Vec<Permit>>),
    /// The effect at this place has its answer without being run, and the others are skipped.
    Stop(usize, Value),
}

pub fn answer(
    session: &Session,
    project: &Project,
    request: Request,
    cancel: &Cancel,
) -> Result<Reply> {
    let Request { tool, args, agent, key, correlation_id, causation_id, revision } = request;
    if causation_id.is_some_and(|index| project.store.log_size().is_ok_and(|size| index >= size)) {
        return Err(Error::refused(
            "a causation id is the index of an entry, and the log has none so high",
            "",
        ));
    }
    check_labels(&agent, [Some(&tool), key.as_ref(), correlation_id.as_ref()])?;
    let (bench, found) = (session.bench(project)?, session.toolbox.find(&project.store, &tool)?);
    let call = Call {
        workspace: bench.site.id.clone(),
        name: bench.site.name.clone(),
        by: Origin { agent, correlation_id: correlation_id.unwrap_or_else(new_id), causation_id },
        version: found.as_ref().ok().map(|tool| tool.digest()),
        tool: found.as_ref().map_or(tool, |tool| tool.name.clone()),
        input: Digest([0; 32]),
        plan: None,
        effects: Vec::new(),
        output: None,
        started: None,
        key,
        goal: None,
        files: None,
        seen: Vec::new(),
        masked: false,
    };
    let mut cx = Context {
        project,
        bench,
        cancel,
        call,
        grants: Vec::new(),
        revocable: Revocable::default(),
        replaced: Vec::new(),
        session,
        lock: None,
        authority: None,
        revision,
        objects: Vec::new(),
    };
    let args = Value::Object(args);
    cx.call.input = cx.keep(&args);
    if cx.objects[0].bytes().len() > INPUT_BYTES_MAX {
        return Err(Error::refused("a call's arguments may take at most 32 MiB", ""));
    }
    if let Some(first) = cx.repeated()? {
        return Ok(first);
    }
    match found {
        Ok(tool) => cx.plan_and_broker(&tool, &args),
        Err(why) => cx.conclude(refusal(why), None),
    }
}

impl<'a> Context<'a> {
    pub fn ledger(&self) -> Result<Ledger<'a>> {
        match self.authority.clone() {
            Some(authority) => Ok(self.session.ledger_of(authority)),
            None => self.session.ledger(self.project, Some(&self.call.workspace)),
        }
    }

    /// For what this call leads to.
    pub fn origin(&self) -> Origin {
        self.call.by.because_of(self.call.started)
    }

    /// Whether the caller came with a token, and so may know of no other workspace.
    pub fn is_bound(&self) -> bool {
        self.session.options.bound.is_some()
    }

    /// How long a command may be waited for. `None` is to its end.
    pub fn patience(&self, asked: Duration) -> Option<Duration> {
        (!self.session.options.one_call).then_some(asked)
    }

    /// Takes the project's lock, and records what running commands have written, so that it is not taken for this call's.
    pub fn lock(&mut self) -> Result<&Lock> {
        self.lock.take_if(|held| !held.is_whole());
        self.hold(Project::lock)
    }

    /// Enough of the lock to edit the workspace's files, so that other workspaces are edited meanwhile.
    pub fn lock_files(&mut self) -> Result<&Lock> {
        let bench = self.bench.clone();
        self.hold(|project| project.lock_workspace(&bench.site.id, &bench.site.layers))
    }

    fn hold(&mut self, take: impl FnOnce(&Project) -> Result<Lock>) -> Result<&Lock> {
        self.authority = None;
        let lock = match self.lock.take() {
            Some(held) => held,
            None => {
                let lock = take(self.project)?;
                self.project.catch_up(&lock, self.workspace()?, Some(&self.bench.site.layers))?;
                lock
            }
        };
        Ok(self.lock.insert(lock))
    }

    pub fn take_lock(&mut self) -> Result<Lock> {
        self.lock()?;
        self.lock.take().map_or_else(|| self.project.lock(), Ok)
    }

    pub fn unlock(&mut self) {
        self.lock = None;
    }

    pub fn workspace(&self) -> Result<crate::Workspace> {
        self.project.workspace_by_id(&self.call.workspace)
    }

    pub fn saw(&mut self, seen: Seen) {
        self.call.seen.push(seen);
    }

    /// The digest under which a value will be stored, with known secrets masked.
    pub(super) fn keep(&mut self, value: &Value) -> Digest {
        let masked = self.bench.site.known.masked(value);
        self.call.masked |= masked.is_some();
        let blob = Blob::new(
            serde_json::to_vec(masked.as_ref().unwrap_or(value)).expect("it is JSON already"),
        );
        let digest = blob.digest();
        self.objects.push(blob);
        digest
    }

    fn plan_and_broker(&mut self, tool: &Arc<Tool>, args: &Value) -> Result<Reply> {
        self.authority = Some(record::authority(&self.project.store, &self.call.workspace)?);
        let ledger = self.ledger()?;
        let (goal, access) =
            (ledger.authority.goal.as_ref().map(|(entry, _)| *entry), tool.denied_access(&ledger));
        self.call.goal = goal;
        if let Some((right, denial)) = access {
            self.call.effects.push(unrun("access", &right.effect, &right.scope, right.cost));
            let body = self.deny(0, denial);
            return self.conclude(body, Some(tool));
        }
        let planned = tool.check_arguments(args).and_then(|()| plan::plan(tool, args));
        self.call.plan = planned.as_ref().ok().map(|plan| self.keep(plan));
        let mut plan =
            match planned.and_then(|plan| Plan::checked(plan, &tool.descriptor.declared_effects)) {
                Ok(plan) => plan,
                Err(why) => return self.conclude(refusal(why), Some(tool)),
            };
        self.call.effects = plan
            .effects
            .iter()
            .map(|effect| unrun(&effect.id, &effect.effect, &effect.scope, effect.cost))
            .collect();
        let mut outputs = vec![Value::Null; plan.effects.len()];
        let steps: Result<Vec<Step>, _> = (plan.effects.iter_mut().enumerate())
            .map(|(at, effect)| effects::prepare(self, effect).map_err(|error| (at, error)))
            .collect();
        match steps {
            Ok(steps) => {
                if let Some(first) = self.broker(tool, steps, &mut outputs)? {
                    return Ok(first);
                }
            }
            Err((at, error)) => {
                outputs[at] = self.deny(at, Denial::outright("request", error.told()))
            }
        }
        for (at, output) in outputs.iter().enumerate().filter(|(_, output)| !output.is_null()) {
            self.call.effects[at].result = Some(self.keep(output));
        }
        let body = plan.body(tool, args, &self.call.effects, &outputs);
        self.conclude(body, Some(tool))
    }

    /// Authorizes the whole plan, and carries it out in order. Returns the first answer if the call turns out to be a repeat.
    fn broker(
        &mut self,
        tool: &Arc<Tool>,
        mut steps: Vec<Step>,
        outputs: &mut [Value],
    ) -> Result<Option<Reply>> {
        let changes = steps.iter().any(|step| !matches!(step.act, Act::Read(_)));
        let crossing = self.prepare_crossing(&mut steps)?;
        // A limited budget is spent under the lock, so that two agents cannot both take the last of it.
        if changes || self.call.key.is_some() || self.revision.is_some() || !self.is_free(&steps)? {
            let only_edits = steps.iter().all(|step| matches!(step.act, Act::Change(_)));
            if only_edits {
                self.lock_files()?;
            }
            // Asking a person settles the deadlines of the whole project.
            if !only_edits || self.ledger()?.goal().is_some_and(|goal| !goal.ask.is_empty()) {
                self.lock()?;
            }
            if let Some(key) = &self.call.key
                && record::keyed(&self.project.store, &self.call.workspace, key)?.is_some()
            {
                self.unlock();
                return self.repeated();
            }
        }
        let unwanted = match self.project.check_revision(&self.call.workspace, self.revision) {
            Err(Error::Stale(why)) => Some(Denial::outright("revision", why)),
            checked => checked.map(|()| {
                self.cancel.is_cancelled().then(|| {
                    Denial::outright("deadline", "its caller stopped waiting before it began")
                })
            })?,
        };
        if let Some(denial) = unwanted.filter(|_| !steps.is_empty()) {
            outputs[0] = self.deny(0, denial);
            return Ok(None);
        }
        let ruling = self.rule(tool, &mut steps, crossing)?;
        self.authority = None;
        let grants = match ruling {
            Ruling::Proceed(grants) => grants,
            Ruling::Stop(at, output) => {
                outputs[at] = output;
                return Ok(None);
            }
        };
        if changes {
            self.call.effects.iter_mut().for_each(|effect| effect.status = Status::Indeterminate);
            let intent = Event::CallStarted {
                call: Box::new(self.call.clone()),
                owner: self.bench.site.owner.clone(),
            };
            self.call.started = Some(self.append(intent, Some(tool))?);
            // A run's own intent follows before anything happens, and its sync covers this entry.
            if !matches!(steps[0].act, Act::Run(_)) {
                self.project.store.sync()?;
            }
            self.call.effects.iter_mut().for_each(|effect| effect.status = Status::Skipped);
        }
        let mut edits = 0;
        for (at, (step, permits)) in steps.into_iter().zip(grants).enumerate() {
            edits += usize::from(matches!(step.act, Act::Change(_)));
            self.revocable = Revocable::new(
                &self.call.workspace,
                permits.iter().filter_map(|it| it.entry).collect(),
            );
            self.grants = permits.into_iter().map(|permit| permit.grant).collect();
            crash::point("before an effect");
            (self.call.effects[at].status, outputs[at]) = match step.act.carry_out(self) {
                Ok(output) => (Status::Ok, output),
                Err(error) => (
                    if is_refusal(&error) { Status::Ok } else { Status::Failed },
                    refusal(error.told()),
                ),
            };
            crash::point("after an effect");
            if outputs[at]["ok"] == false {
                break;
            }
        }
        if edits > 0 {
            let lock = self.lock.take().map_or_else(|| self.project.lock(), Ok)?;
            let (workspace, layers) = (self.workspace()?, &self.bench.site.layers);
            self.call.files = Some(match self.replaced.len() == edits {
                true => self.project.record_edits(&lock, &workspace, layers, &self.replaced)?,
                false => self.project.record_files(&lock, &workspace, layers)?,
            });
            self.lock = Some(lock);
        }
        Ok(None)
    }

    /// Whether no budget and no person has a say in these steps.
    fn is_free(&self, steps: &[Step]) -> Result<bool> {
        let ledger = self.ledger()?;
        let is_unlimited = |effect: &str, target: &Target| {
            ledger.decide(effect, target, 1).is_ok_and(|permit| permit.charges.is_empty())
        };
        let mut needs = steps.iter().flat_map(|step| &step.needs);
        Ok(ledger.goal().is_none_or(|goal| goal.ask.is_empty())
            && needs.all(|need| is_unlimited(need.effect, &need.target)))
    }

    pub(super) fn deny(&mut self, at: usize, mut denial: Denial) -> Value {
        let body = reply::denied(&self.call.name, &denial);
        let known = &self.bench.site.known;
        denial
            .missing
            .iter_mut()
            .chain([&mut denial.message])
            .for_each(|text| *text = known.masked_text(text));
        self.call.effects.iter_mut().for_each(|effect| effect.charges.clear());
        (self.call.effects[at].status, self.call.effects[at].denial) =
            (Status::Denied, Some(denial));
        body
    }

    fn conclude(&mut self, body: Value, tool: Option<&Arc<Tool>>) -> Result<Reply> {
        self.call.output = Some(self.keep(&body));
        let is_pure_read = self.lock.is_none() && self.call.started.is_none();
        let mut call = self.call.clone();
        call.by = self.origin();
        let entry = self.append(Event::CallFinished(Box::new(call)), tool)?;
        // The next call need not wait for this one's disk.
        self.unlock();
        if !is_pure_read {
            self.project.store.sync()?;
        }
        Ok(Reply::new(entry, &self.call, body))
    }

    /// With the objects that were kept since the last entry. It needs no lock, and does not sync.
    pub(super) fn append(&mut self, event: Event, tool: Option<&Arc<Tool>>) -> Result<u64> {
        let (objects, tool) = (std::mem::take(&mut self.objects), tool.cloned());
        crash::point("before a commit");
        let index = self
            .session
            .pool
            .appender
            .append(&self.project.store, Addition { event, objects, tool })?;
        crash::point("after a commit");
        Ok(index)
    }

    /// The first answer, if the call's key has been used.
    fn repeated(&self) -> Result<Option<Reply>> {
        let (Some(key), store, since) = (&self.call.key, &self.project.store, Instant::now())
        else {
            return Ok(None);
        };
        loop {
            let Some(index) = record::keyed(store, &self.call.workspace, key)? else {
                return Ok(None);
            };
            let (first, is_open) = match Event::of(&store.entry(index)?)? {
                Event::CallStarted { call, .. } => (call, true),
                Event::CallFinished(call) => (call, false),
                _ => return Err(state::damaged("keys", key)),
            };
            // Another agent's answer may show what this one is not granted.
            if (&first.tool, first.input) != (&self.call.tool, self.call.input)
                || (first.by.agent != self.call.by.agent && !self.ledger()?.reads_freely())
            {
                let why =
                    format!("the idempotency key was used by entry {index}, for another call");
                return Ok(Some(Reply(refusal(why))));
            }
            if is_open && since.elapsed() < REPEAT_PATIENCE && !self.cancel.is_cancelled() {
                // Taking the lock closes the call if its process has died.
                drop(self.project.lock()?);
                thread::sleep(Duration::from_millis(10));
                continue;
            }
            // Its first caller may still be waiting for the disk.
            store.sync()?;
            return reply::recorded(self.project, index, &first).map(Some);
        }
    }
}

impl Project {
    pub fn json(&self, object: Digest) -> Result<Value> {
        Ok(serde_json::from_slice(&self.store.get(object)?).map_err(io::Error::from)?)
    }
}

fn unrun(id: &str, effect: &str, scope: &str, cost: u64) -> EffectRecord {
    let [id, effect, scope] = [id, effect, scope].map(String::from);
    EffectRecord {
        id,
        effect,
        scope,
        cost,
        status: Status::Skipped,
        result: None,
        charges: Vec::new(),
        denial: None,
        approval: None,
    }
}

/// Whether the request was at fault, and not World or the machine.
pub(super) fn is_refusal(error: &Error) -> bool {
    matches!(
        error,
        Error::Refused { .. } | Error::Denied(_) | Error::Conflicts(_) | Error::File { .. }
    )
}

fn check_labels(agent: &str, others: [Option<&String>; 3]) -> Result<()> {
    if !is_plain_name(agent) {
        let message = format!("`{}` cannot name an agent", escape::line(agent));
        return Err(Error::refused(message, "Use at most 64 letters, digits, `-`, `_` and `.`."));
    }
    if others.into_iter().flatten().any(|text| text.is_empty() || text.len() > ID_BYTES_MAX) {
        return Err(Error::refused(
            "a tool's name, a key and a correlation id take 1 to 200 bytes",
            "",
        ));
    }
    Ok(())
}
