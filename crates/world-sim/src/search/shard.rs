//! Splits one search among machines, and puts the parts together again.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use world_core::Digest;

use super::{
    Evidence, Report, Search,
    causes::{Failure, Tally},
};
use crate::{
    ENGINE, FAULTS_AT_ONCE_MAX, engine::Subject, fault::schedule_to_json, file::reload_schedule,
    scenario::digest_of,
};

/// Written `2/4`, and counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    index: u64,
    count: u64,
}

/// What one shard hands to the merge.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShardResult {
    pub shard: Shard,
    /// Of the engine, the scenario and the options.
    search: Digest,
    worlds: u64,
    is_over_budget: bool,
    has_more_causes: bool,
    failures: Vec<(Subject, Value)>,
    /// Of all the above. It shows damage and edits, though not a forgery.
    seal: Digest,
}

/// What a merge makes of shards that found nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// It searches again, since only that can show that there is nothing to find.
    Checked,
    /// It takes their word, which is no proof.
    Trusted,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    #[error("shard {0} comes from another scenario or other options; merge with the same flags")]
    OtherSearch(Shard),
    #[error("each shard is needed exactly once, but these are: {0}")]
    Incomplete(String),
    #[error("shard {0} reports a failure that does not happen")]
    Damaged(Shard),
    #[error("shard {0} was changed after it was written")]
    Edited(Shard),
    #[error("the shards report no failure, but there is one: {0}")]
    Omitted(String),
    #[error("the search of a real program cannot be split")]
    RealProgram,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    pub(super) fn owns(self, turn: u64) -> bool {
        turn % self.count + 1 == self.index
    }

    pub(super) fn count(self) -> u64 {
        self.count
    }
}

impl ShardResult {
    fn content(&self) -> Digest {
        let Self { shard, search, worlds, is_over_budget, has_more_causes, failures, .. } = self;
        let mut content = json!([shard, search, worlds, is_over_budget, has_more_causes, failures]);
        content.sort_all_objects();
        digest_of(&content)
    }
}

impl Search<'_> {
    /// The report holds this shard's own findings, and under `shard` what [`Self::merge`] needs.
    pub fn explore_shard(&self, shard: Shard) -> Report {
        let tally = self.run(shard);
        let to_json =
            |it: &Failure| (it.subject, schedule_to_json(&it.schedule, &self.model.scenario));
        let mut result = ShardResult {
            shard,
            search: self.digest(),
            worlds: tally.worlds,
            is_over_budget: tally.is_over_budget,
            has_more_causes: tally.has_more_causes,
            failures: tally.causes.values().map(to_json).collect(),
            seal: self.digest(),
        };
        result.seal = result.content();
        self.report(&tally, Some(result))
    }

    /// Gives the report that [`Self::explore`] would. Each failure is played again.
    pub fn merge(&self, results: &[ShardResult], silence: Silence) -> Result<Report, MergeError> {
        if !self.system.is_the_model() {
            return Err(MergeError::RealProgram);
        }
        let mut shards: Vec<_> = results.iter().map(|result| result.shard).collect();
        shards.sort_by_key(|shard| shard.index);
        let count = shards.len() as u64;
        if count == 0 || (1..).zip(&shards).any(|(index, shard)| *shard != Shard { index, count }) {
            let names: Vec<_> = shards.iter().map(Shard::to_string).collect();
            return Err(MergeError::Incomplete(names.join(", ")));
        }
        let mut player = self.system.player();
        let mut tally = Tally { broken_on_time: player.broken(&[]), ..Tally::default() };
        for result in results {
            if result.search != self.digest() {
                return Err(MergeError::OtherSearch(result.shard));
            }
            if result.seal != result.content() {
                return Err(MergeError::Edited(result.shard));
            }
            tally.worlds = tally.worlds.saturating_add(result.worlds);
            tally.is_over_budget |= result.is_over_budget;
            tally.has_more_causes |= result.has_more_causes;
            for &(subject, ref schedule) in &result.failures {
                let schedule = reload_schedule(schedule, &self.model.scenario);
                let schedule = schedule.filter(|it| {
                    it.len() <= FAULTS_AT_ONCE_MAX && player.broken(it).contains(&subject)
                });
                tally.add(
                    self.model,
                    Failure {
                        subject,
                        schedule: schedule.ok_or(MergeError::Damaged(result.shard))?,
                    },
                );
            }
        }
        tally.is_hearsay = true;
        let report = self.conclude(tally);
        if report.verdict != Evidence::EmpiricallyValidated || silence == Silence::Trusted {
            return Ok(report);
        }
        let report = self.explore();
        match report.findings.first() {
            Some(finding) => Err(MergeError::Omitted(finding.headline.clone())),
            None => Ok(report),
        }
    }

    fn digest(&self) -> Digest {
        digest_of(&(ENGINE, self.model.scenario.digest(), &self.options))
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(index, count): (&str, &str)| {
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        };
        let shard =
            text.split_once('/').and_then(parse).filter(|it| (1..=it.count).contains(&it.index));
        shard.ok_or_else(|| "a shard is written I/N, with I from 1 to N, such as 2/4".into())
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
