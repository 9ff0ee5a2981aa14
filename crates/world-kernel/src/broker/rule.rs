//! Authorizes a plan against the grants, the goal and what a person has said.

use jiff::Timestamp;
use serde_json::Value;
use world_core::{Digest, Hasher};

use super::{
    Action, Approval, Context, Denial, EffectRecord, Grant, Packet, Standing, Status,
    approval::{self, PATIENCE_DEFAULT},
    call::{Ruling, is_refusal},
    effect::{APPROVE, Scoping, scoping},
    grant::{Target, WORKTREE},
    ledger::Need,
    plan::refusal,
    reply,
};
use crate::{
    Event, Result,
    effects::{Act, Binding, Proposal, Step},
    tools::Tool,
};

/// How far a step beyond the workspace has come before the lock is taken.
pub(super) enum Crossing {
    None,
    /// It has been asked for already, or may not be.
    Unproposed(Binding),
    Proposed(Binding, Proposal),
    /// There is nothing to ask yet, for this reason.
    Answered(Value),
    /// Its plan has other effects too.
    Accompanied,
}

impl Context<'_> {
    /// Gathers the evidence, which may take a while. A person is asked only once the checks have passed.
    pub(super) fn prepare_crossing(&mut self, steps: &mut [Step]) -> Result<Crossing> {
        let alone = steps.len() == 1;
        let Some(step) = steps.iter_mut().find(|step| matches!(step.act, Act::Cross(..))) else {
            return Ok(Crossing::None);
        };
        let unproposed = Act::Outside(Box::new(|_| Ok(refusal("it was not proposed"))));
        let Act::Cross(binding, propose) = std::mem::replace(&mut step.act, unproposed) else {
            return Ok(Crossing::None);
        };
        if !alone {
            return Ok(Crossing::Accompanied);
        }
        let ledger = self.ledger()?;
        let allows = |effect, target: &Target| ledger.decide(effect, target, 1).is_ok();
        let can_go_on = allows(APPROVE, &Target::whole())
            || step.needs.iter().all(|need| allows(need.effect, &need.target));
        let asked = self.asked(binding)?.1;
        self.unlock();
        if !can_go_on || asked.is_some_and(|approval| approval.standing != Standing::Lapsed) {
            return Ok(Crossing::Unproposed(binding));
        }
        let proposed = propose(self);
        self.unlock();
        match proposed {
            Ok(Ok(proposal)) => {
                let action = proposal.action.clone();
                step.act = Act::Outside(Box::new(move |cx| {
                    let lock = cx.take_lock()?;
                    cx.project.carry_out_action(
                        &lock,
                        &cx.call.workspace,
                        &action,
                        &[],
                        &cx.origin(),
                    )
                }));
                Ok(Crossing::Proposed(binding, proposal))
            }
            Ok(Err(answer)) => Ok(Crossing::Answered(answer)),
            Err(error) if is_refusal(&error) => Ok(Crossing::Answered(refusal(error.told()))),
            Err(error) => Err(error),
        }
    }

    /// Every effect of the plan is allowed, or none is.
    pub(super) fn rule(
        &mut self,
        tool: &Tool,
        steps: &mut [Step],
        crossing: Crossing,
    ) -> Result<Ruling> {
        let (binding, proposal) = match crossing {
            Crossing::None => (None, None),
            Crossing::Unproposed(binding) => (Some(binding), None),
            Crossing::Proposed(binding, proposal) => (Some(binding), Some(proposal)),
            Crossing::Accompanied => {
                let why = "an effect beyond the workspace must be alone in its plan";
                return Ok(Ruling::Stop(0, self.deny(0, Denial::outright("request", why))));
            }
            Crossing::Answered(answer) => {
                self.call.effects[0].status = Status::Ok;
                return Ok(Ruling::Stop(0, answer));
            }
        };
        let mut ledger = self.ledger()?;
        let (mut grants, mut gated, mut ungranted) = (Vec::new(), Vec::new(), None);
        for (at, step) in steps.iter().enumerate() {
            // A published tool cannot make its effects free, or go beyond the scope that it declared.
            let cost = self.call.effects[at].cost.max(u64::from(!tool.is_built_in()));
            if let Some(denial) = beyond_declared(&self.call.effects[at], &step.needs) {
                return Ok(Ruling::Stop(at, self.deny(at, denial)));
            }
            if let Some(goal) = ledger.goal() {
                if let Some(denial) = step.needs.iter().find_map(|need| goal.forbids(need)) {
                    return Ok(Ruling::Stop(at, self.deny(at, denial)));
                }
                let costs = cost > 0 || !matches!(step.act, Act::Read(_));
                gated.extend(
                    step.needs
                        .iter()
                        .filter(|need| costs && goal.asks_about(need))
                        .map(|need| format!("{}={}", need.effect, need.target.scope())),
                );
            }
            match ledger.take(&step.needs, cost) {
                Ok(permits) => {
                    self.call.effects[at].charges =
                        permits.iter().flat_map(|permit| permit.charges.clone()).collect();
                    grants.push(permits);
                }
                Err(denial) if binding.is_some() => ungranted = Some(denial),
                Err(denial) => return Ok(Ruling::Stop(at, self.deny(at, denial))),
            }
        }
        let needs_person = ungranted.is_some() || !gated.is_empty();
        if !needs_person && (binding.is_none() || proposal.is_some()) {
            return Ok(Ruling::Proceed(grants));
        }

        let (subject, asked) = self.asked(binding.unwrap_or(Binding::Files))?;
        let Some(approval) = asked else {
            let proposal = match binding {
                None => {
                    Some(Proposal { action: Action::Call { effects: gated }, evidence: Vec::new() })
                }
                Some(_) => proposal,
            };
            return self.ask(subject, proposal).map(|output| Ruling::Stop(0, output));
        };
        self.call.effects[0].approval = Some(approval.id);
        self.call.by = self.call.by.because_of(approval.decided);
        let (status, output) = match (approval.standing, ungranted) {
            (Standing::Approved, _) if binding.is_none() => return Ok(Ruling::Proceed(grants)),
            (Standing::Lapsed, None) => return Ok(Ruling::Proceed(grants)),
            (Standing::Lapsed, Some(denial)) => (Status::Denied, self.deny(0, denial)),
            (Standing::Pending, _) => (Status::Held, reply::held(approval.id)),
            (Standing::Used(Some(result)), _) => (Status::Ok, self.project.json(result)?),
            (Standing::Approved | Standing::Used(None), _) => (
                Status::Indeterminate,
                reply::indeterminate(approval.decided.unwrap_or(approval.id)),
            ),
            (Standing::Refused(code, why), _) => (
                Status::Denied,
                self.deny(0, Denial::outright(&code, format!("request {}: {why}", approval.id))),
            ),
        };
        self.call.effects.iter_mut().for_each(|effect| effect.charges.clear());
        self.call.effects[0].status = status;
        Ok(Ruling::Stop(0, output))
    }

    /// The plan's subject, and any request for it. This takes the lock.
    fn asked(&mut self, binding: Binding) -> Result<(Digest, Option<Approval>)> {
        let project = self.project;
        project.settle_deadlines(self.lock()?)?;
        let state = match binding {
            Binding::Files => Some(self.workspace()?.head),
            Binding::Content(digest) => Some(digest),
            Binding::Nothing => None,
        };
        let mut subject = Hasher::default();
        subject.update([u8::from(self.call.masked)]);
        for digest in [self.call.version, self.call.plan, state].into_iter().flatten() {
            subject.update(digest.0);
        }
        Ok((
            subject.finish(),
            approval::untold(&project.store, &self.call.workspace, subject.finish())?,
        ))
    }

    /// Interrupting a person is an effect with a budget of its own.
    fn ask(&mut self, subject: Digest, proposal: Option<Proposal>) -> Result<Value> {
        let mut ledger = self.ledger()?;
        let permits = match ledger.take(&[Need { effect: APPROVE, target: Target::whole() }], 1) {
            Ok(permits) => permits,
            Err(denial) => return Ok(self.deny(0, denial)),
        };
        let (Some(Proposal { action, mut evidence }), Some(plan)) = (proposal, self.call.plan)
        else {
            return Ok(self
                .deny(0, Denial::outright("stale", "the workspace changed meanwhile; ask again")));
        };
        if self.call.masked {
            // The person would not see, and the subject would not cover, what stands behind the mask.
            return Ok(self.deny(
                0,
                Denial::outright(
                    "request",
                    "a call that holds a known secret cannot be put to a person",
                ),
            ));
        }
        evidence.sort_by_key(|evidence| evidence.grade);
        let goal = ledger.goal().cloned().unwrap_or_default();
        let patience = goal.approval_timeout.unwrap_or(PATIENCE_DEFAULT);
        let packet = Packet {
            workspace: self.call.workspace.clone(),
            name: self.call.name.clone(),
            by: self.call.by.clone(),
            tool: self.call.tool.clone(),
            plan,
            subject,
            action,
            evidence,
            deadline: Timestamp::now().saturating_add(patience).unwrap_or(Timestamp::MAX),
            on_timeout: goal.on_timeout,
            charges: permits.into_iter().flat_map(|permit| permit.charges).collect(),
        };
        let id = self.append(Event::ApprovalRequested(Box::new(packet)), None)?;
        self.call.effects.iter_mut().for_each(|effect| effect.charges.clear());
        (self.call.effects[0].status, self.call.effects[0].approval) = (Status::Held, Some(id));
        Ok(reply::held(id))
    }
}

fn beyond_declared(
    EffectRecord { effect, scope, .. }: &EffectRecord,
    needs: &[Need],
) -> Option<Denial> {
    let declared = Grant::new(effect, scope, None);
    let is_beyond = |need: &&Need| match &need.target {
        _ if scope == WORKTREE
            || [&**effect, need.effect].iter().any(|it| scoping(it) != Scoping::Paths) =>
        {
            false
        }
        Target::Beneath(path) => !declared.covers_all_beneath(path),
        target => !declared.covers(target),
    };
    let scope_needed = needs.iter().find(is_beyond)?.target.scope();
    Some(Denial::outright(
        "request",
        format!("the tool declared {effect}={scope}, which does not cover `{scope_needed}`"),
    ))
}
