//! Decides whether an effect is within the grants, and what it is charged to. It does no I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use world_core::Digest;

use super::{
    Goal, Grant,
    effect::{self, CONNECT, READ},
    grant::Target,
};
use crate::rules::Rules;

/// So many calls are suggested when a budget is gone.
const TOP_UP: u64 = 10;

/// What belongs to a workspace, whichever agent works in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    /// From `world grant` and from approvals, by their entries. Each budget is what is left.
    pub added: BTreeMap<u64, Grant>,
    /// By [`Grant::account`], of the grants that sessions bring and of the goal's budgets.
    pub spent: BTreeMap<String, u64>,
    /// With its entry.
    pub goal: Option<(u64, Goal)>,
    /// By a check's shell line: the files on which it last passed, and that run's closing entry.
    pub passed: BTreeMap<String, (Digest, u64)>,
}

pub struct Ledger<'a> {
    pub grants: &'a [Grant],
    pub authority: Authority,
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Need {
    pub effect: &'static str,
    pub target: Target,
}

/// A debit of a limited budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub account: String,
    /// The entry of an added grant, if that is what pays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<u64>,
    pub budget_before: u64,
    pub budget_after: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    /// Such as `denied:budget`.
    pub code: String,
    pub message: String,
    /// The grants with which the same call would succeed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

pub struct Permit {
    pub grant: Grant,
    /// Of the grant, if it was added to the workspace.
    pub entry: Option<u64>,
    pub charges: Vec<Charge>,
}

impl Authority {
    pub fn debit(&mut self, charge: &Charge) {
        let cost = charge.budget_before - charge.budget_after;
        self.book(charge, |left| left.saturating_sub(cost), |spent| spent.saturating_add(cost));
    }

    pub fn refund(&mut self, charge: &Charge) {
        let cost = charge.budget_before - charge.budget_after;
        self.book(charge, |left| left + cost, |spent| spent.saturating_sub(cost));
    }

    fn book(&mut self, charge: &Charge, left: impl Fn(u64) -> u64, spent: impl Fn(u64) -> u64) {
        if let Some(entry) = charge.grant {
            self.added.entry(entry).and_modify(|grant| grant.budget = grant.budget.map(left));
        } else {
            let total = self.spent.entry(charge.account.clone()).or_default();
            *total = spent(*total);
        }
    }
}

impl Ledger<'_> {
    /// The session's grants and then the added ones, each with what is left as its budget.
    pub fn held(&self) -> impl Iterator<Item = (Option<u64>, Grant)> {
        let own = self.grants.iter().map(|grant| (None, self.less_spending(grant)));
        own.chain(self.authority.added.iter().map(|(&entry, grant)| (Some(entry), grant.clone())))
    }

    /// The goal's budgets, each with what is left.
    pub fn caps(&self) -> impl Iterator<Item = Grant> {
        self.goal().into_iter().flat_map(|goal| &goal.budgets).map(|cap| self.less_spending(cap))
    }

    pub fn goal(&self) -> Option<&Goal> {
        self.authority.goal.as_ref().map(|(_, goal)| goal)
    }

    /// Whether any scope of the effect is granted, with or without budget.
    pub fn holds(&self, effect: &str) -> bool {
        effect == effect::STATUS
            || self.held().any(|(_, grant)| grant.effect == effect && grant.is_live(self.now))
    }

    /// The paths for which an effect is granted, with or without budget.
    pub(crate) fn patterns(&self, effect: &str) -> Vec<Rules> {
        let held =
            self.held().filter(|(_, grant)| grant.effect == effect && grant.is_live(self.now));
        held.map(|(_, grant)| grant.pattern()).collect()
    }

    /// Whether every file may be read, with no budget to spend and nobody to ask.
    pub fn reads_freely(&self) -> bool {
        self.goal().is_none_or(|goal| goal.ask.iter().all(|gate| gate.effect != READ))
            && self.decide(READ, &Target::whole(), 1).is_ok_and(|permit| permit.charges.is_empty())
    }

    /// The hosts that the next command may reach.
    pub fn hosts(&self) -> Vec<Grant> {
        let mut hosts: Vec<_> =
            self.held().map(|(_, grant)| grant).filter(|grant| grant.effect == CONNECT).collect();
        hosts.sort_by(|a, b| a.scope.cmp(&b.scope));
        hosts.dedup_by(|a, b| a.scope == b.scope);
        let usable = |host: Grant| self.decide(CONNECT, &Target::Scope(host.scope), 1).ok();
        hosts.into_iter().filter_map(usable).map(|permit| permit.grant).collect()
    }

    /// Tests the name, the scope, the expiry and the budget in that order, and names the first that fails.
    /// The goal's budgets bind the session's grants. A grant that was added later goes beyond them.
    pub fn decide(&self, effect: &str, target: &Target, cost: u64) -> Result<Permit, Denial> {
        let deny = |code: &str, message: String, scope: &str, calls: u64| Denial {
            code: format!("denied:{code}"),
            message,
            missing: vec![
                Grant::new(effect, scope, Some(calls.saturating_mul(cost.max(1)))).to_string(),
            ],
        };
        let mut held: Vec<_> = self.held().filter(|(_, grant)| grant.effect == effect).collect();
        if held.is_empty() {
            return Err(deny(
                "effect-name",
                format!("{effect} is not granted"),
                &target.scope(),
                1,
            ));
        }
        held.retain(|(_, grant)| grant.covers(target));
        if held.is_empty() {
            let message = format!("no grant of {effect} covers `{}`", target.scope());
            return Err(deny("scope", message, &target.scope(), 1));
        }
        let scope = held[0].1.scope.clone();
        held.retain(|(_, grant)| grant.is_live(self.now));
        if held.is_empty() {
            return Err(deny(
                "expired",
                format!("the grant {effect}={scope} has expired"),
                &scope,
                TOP_UP,
            ));
        }
        // For a walk, a grant that covers all of it comes before one that covers a part.
        if let Target::Beneath(path) = target {
            held.sort_by_key(|(_, grant)| !grant.covers_all_beneath(path));
        }
        let caps: Vec<_> = self.caps().filter(|cap| cap.limits(effect, target)).collect();
        let permit = held.into_iter().find_map(|(entry, grant)| {
            let mut least = BTreeMap::new();
            for limit in caps.iter().filter(|_| entry.is_none()).chain([&grant]) {
                if let Some(left) = limit.budget {
                    least
                        .entry(limit.account())
                        .and_modify(|other: &mut u64| *other = left.min(*other))
                        .or_insert(left);
                }
            }
            let charge = |(account, left): (String, u64)| {
                Some(Charge {
                    account,
                    grant: entry,
                    budget_before: left,
                    budget_after: left.checked_sub(cost)?,
                })
            };
            let charges = least.into_iter().map(charge).collect::<Option<Vec<_>>>()?;
            Some(Permit { grant, entry, charges: if cost == 0 { Vec::new() } else { charges } })
        });
        permit.ok_or_else(|| {
            let spent = caps.iter().find(|cap| cap.budget.is_some_and(|left| left < cost));
            let spent = spent.map_or(&scope, |cap| &cap.scope);
            let helping = if matches!(target, Target::Scope(_)) { &scope } else { spent };
            deny("budget", format!("the budget of {effect}={spent} is spent"), helping, TOP_UP)
        })
    }

    /// Decides all that one effect needs, and debits it here, so that a plan cannot spend twice. Each budget pays once.
    pub fn take(&mut self, needs: &[Need], cost: u64) -> Result<Vec<Permit>, Denial> {
        let (mut permits, mut denial) = (Vec::<Permit>::new(), None::<Denial>);
        for need in needs {
            match (self.decide(need.effect, &need.target, cost), &mut denial) {
                (Ok(mut permit), _) => {
                    permit.charges.retain(|new| !permits.iter().any(|it| it.charges.contains(new)));
                    permits.push(permit);
                }
                (Err(further), Some(first)) => first.missing.extend(further.missing),
                (Err(first), None) => denial = Some(first),
            }
        }
        permits.iter().flat_map(|it| &it.charges).for_each(|charge| self.authority.debit(charge));
        denial.map_or(Ok(permits), Err)
    }

    fn less_spending(&self, grant: &Grant) -> Grant {
        let spent = || self.authority.spent.get(&grant.account()).copied().unwrap_or(0);
        Grant { budget: grant.budget.map(|budget| budget.saturating_sub(spent())), ..grant.clone() }
    }
}

impl Denial {
    /// One that no grant would lift.
    pub fn outright(code: &str, message: impl Into<String>) -> Self {
        Self { code: format!("denied:{code}"), message: message.into(), missing: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::broker::effect::WRITE;

    fn grant() -> impl Strategy<Value = Grant> {
        let scope = prop::sample::select(vec!["worktree", "a", "a/**", "*.rs", "b/c.rs"]);
        (scope, 0..4u64, any::<bool>()).prop_map(|(scope, budget, expired)| Grant {
            expires: expired.then_some(Timestamp::UNIX_EPOCH),
            ..Grant::new(WRITE, scope, Some(budget))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_more_is_spent_than_was_granted_and_the_suggested_grant_always_helps(
            grants in prop::collection::vec(grant(), 0..4),
            budgets in prop::collection::vec(grant(), 0..2),
            calls in prop::collection::vec((prop::sample::select(vec!["a/x.rs", "a/y", "b/c.rs", "d"]), any::<bool>()), 0..30),
        ) {
            let goal = Some((0, Goal { budgets, ..Goal::default() }));
            let mut ledger = Ledger { grants: &grants, authority: Authority { goal, ..Authority::default() }, now: Timestamp::now() };
            let mut granted: u64 = grants.iter().filter(|grant| grant.expires.is_none()).filter_map(|grant| grant.budget).sum();
            for (entry, (path, accept)) in (0..).zip(calls) {
                let need = [Need { effect: WRITE, target: Target::Path { path: path.into(), is_folder: false } }];
                let before = ledger.authority.clone();
                if let Err(denial) = ledger.take(&need, 1) {
                    prop_assert_eq!(&ledger.authority, &before);
                    if !accept {
                        continue;
                    }
                    let suggested: Grant = denial.missing[0].parse().unwrap();
                    granted += suggested.budget.unwrap();
                    ledger.authority.added.insert(entry, suggested);
                    prop_assert!(ledger.take(&need, 1).is_ok());
                }
                prop_assert!(granted > 0);
                granted -= 1;
            }
        }
    }
}
