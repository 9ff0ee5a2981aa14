//! What agents claim. It is recorded, set against the recomputation, and never believed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use world_core::Diagnostic;
use world_kernel::shape::{Key, Shape, key};

use crate::{
    Claim, GATE, Kind,
    policy::{
        keys::{KIND, TEXT},
        read_yaml,
        requirement::INTEGRITY,
    },
};

const BYTES_MAX: usize = 64 << 20;

const KEYS: &[Key] = &[
    key("name", "", TEXT),
    key("kind", "", KIND),
    key("result", "", TEXT),
    key("procedure", "", TEXT),
    key("assumptions", "", Shape::Each(&TEXT)),
    key("inputs", "", Shape::Named(|_| Ok(()), &TEXT)),
    key("subject", "", TEXT),
    key("agent", "", TEXT),
];
const LIST: Shape = Shape::Each(&Shape::Needs(&["name", "kind"], &Shape::Keys(&[KEYS])));
const WRAPPED: Shape = Shape::Keys(&[&[key("claims", "", LIST)]]);

#[derive(Clone, Debug, Deserialize)]
pub struct Submitted {
    pub name: String,
    pub kind: Kind,
    #[serde(default)]
    pub result: String,
    #[serde(default)]
    pub procedure: String,
    #[serde(default)]
    pub assumptions: Vec<String>,
    #[serde(default)]
    pub inputs: BTreeMap<String, String>,
    /// A commit's id, or its start. Left out, it is the one that is judged.
    pub subject: Option<String>,
    pub agent: Option<String>,
    /// When it was logged, if it came as a tool's call.
    #[serde(skip)]
    pub time: Option<Timestamp>,
}

impl Submitted {
    /// Reads a list of claims, in JSON or YAML, alone or under the key `claims`.
    pub fn parse(text: &str) -> Result<Vec<Self>, Vec<Diagnostic>> {
        if text.len() > BYTES_MAX {
            return Err(vec![Diagnostic::error("too-large", "claims take at most 64 MiB")]);
        }
        let read =
            read_yaml(text, |root| if root.get("claims").is_some() { &WRAPPED } else { &LIST })?;
        Vec::deserialize(read.get("claims").unwrap_or(&read))
            .map_err(|error| vec![Diagnostic::error("bad-value", error.to_string())])
    }

    fn into_claim(self, commit: &str, now: Timestamp) -> Claim {
        let Self { name, kind, result, procedure, assumptions, inputs, subject, agent, time } =
            self;
        let is_other = |given: &String| !commit.starts_with(&given.to_ascii_lowercase());
        Claim {
            subject: subject.filter(is_other).unwrap_or_else(|| commit.into()),
            producer: format!("agent:{}", agent.as_deref().unwrap_or("unnamed")),
            time: time.unwrap_or(now),
            details: None,
            name,
            kind,
            result,
            inputs,
            procedure,
            assumptions,
        }
    }
}

/// Each agent's last word on each name, and a failed claim of the gate's own for each that is false or forbidden.
pub fn cross_examine<'a>(
    submitted: Vec<Submitted>,
    recomputed: impl Iterator<Item = &'a Claim>,
    commit: &str,
    now: Timestamp,
) -> Vec<Claim> {
    let mut found = BTreeMap::new();
    for claim in recomputed {
        let worst = found.entry(&*claim.name).or_insert(claim);
        *worst = if claim.kind < worst.kind { claim } else { worst };
    }
    let (mut latest, mut all) = (BTreeMap::new(), Vec::new());
    let breach = |said: &Claim, result: String| Claim {
        name: format!("{INTEGRITY}{}", said.name),
        kind: Kind::Failed,
        result,
        subject: commit.into(),
        inputs: BTreeMap::new(),
        procedure: "compare an agent's claim with the recomputation".into(),
        assumptions: Vec::new(),
        time: now,
        producer: GATE.into(),
        details: None,
    };
    for said in submitted.into_iter().map(|it| it.into_claim(commit, now)) {
        let Claim { producer, kind, .. } = &said;
        if kind.is_reserved() {
            all.push(breach(&said, format!("{producer} claimed {kind}, which only the gate may")));
        } else {
            latest.insert((said.name.clone(), producer.clone(), said.subject.clone()), said);
        }
    }
    for said in latest.into_values() {
        let Claim { producer, kind, .. } = &said;
        let contradicts = |own: &&&Claim| {
            (own.kind == Kind::Failed && kind.holds())
                || (own.kind.holds() && *kind == Kind::Failed)
        };
        if let Some(own) =
            found.get(&*said.name).filter(contradicts).filter(|_| said.subject == commit)
        {
            all.push(breach(
                &said,
                format!("{producer} claimed {kind}, and the gate found {}", own.kind),
            ));
        }
        all.push(said);
    }
    all
}
