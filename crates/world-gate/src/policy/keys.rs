//! The keys of a policy. Each value is read into one spelling, so that the digest names the meaning.

use serde_json::{Value, json};
use world_core::duration;
use world_kernel::{
    CredentialRule,
    shape::{Key, Shape, key},
    target::parse_path,
    values::{BOOLEAN, FLAG, HOSTS, INTEGER, PORT, STRING, VARIABLES, check_name, flag, one_of},
};
use world_sim::{COPIES_MAX, FAULTS_AT_ONCE_MAX, FaultKind, time};
use world_store::bundle::PublicKey;

use super::pattern::{FilePattern, NamePattern};
use crate::{GATE, Kind};

pub const FILE: Shape = Shape::Keys(&[
    &[
        key("release", "", RELEASE),
        key("sandbox", "", Shape::Unread),
        key("grants", "", Shape::Unread),
        key("targets", "", Shape::Unread),
    ],
    WORLDLINE,
]);

pub const RELEASE: Shape = Shape::Keys(&[
    &[
        key(
            "setup",
            "A shell line that fetches dependencies, run first",
            Shape::Short("run", &[COMMAND]),
        ),
        key(
            "build",
            "A shell line that makes the artifacts",
            Shape::Short("run", &[COMMAND, BUILD]),
        ),
        key(
            "tests",
            "Shell lines that must exit with 0, by name",
            Shape::Named(check_name, &Shape::Short("run", &[COMMAND, TEST])),
        ),
        key(
            "scenarios",
            "Scenarios in which no world may break an invariant",
            Shape::Each(&Shape::Short("files", &[SCENARIOS, FLOOR])),
        ),
        key(
            "causes",
            "Schedules that must be minimal causes of a failure, by name",
            Shape::Named(
                check_name,
                &Shape::Needs(&["scenario", "schedule"], &Shape::Keys(&[CAUSE])),
            ),
        ),
        key(
            "genomes",
            "Genomes to challenge scenarios with, by name",
            Shape::Named(check_name, &Shape::Needs(&["genome"], &Shape::Keys(&[GENOME]))),
        ),
        key(
            "repairs",
            "Repairs that must not be hollow, by name",
            Shape::Named(check_name, &Shape::Needs(&["before", "after"], &Shape::Keys(&[REPAIR]))),
        ),
        key(
            "contracts",
            "Transitions whose contracts must be proved",
            Shape::Each(&Shape::Short("files", &[CONTRACTS])),
        ),
        key(
            "runs",
            "Bundles of runs that must verify; there must be at least one",
            Shape::Keys(&[RUNS]),
        ),
        key(
            "provenance",
            "Check the provenance of each commit since this one",
            Shape::Short("since", &[PROVENANCE]),
        ),
        key(
            "show",
            "Files and folders on the host that the commands see, copy-on-write",
            Shape::Each(&TEXT),
        ),
        key("max_age", "How long evidence stays good; 24h by default", SPAN),
    ],
    FLOOR,
    WORLDLINE,
]);

const COMMAND: &[Key] = &[
    key("run", "The shell line", TEXT),
    key("timeout", "How long it may run; 1h by default", SPAN),
    key("allow_net", "Hosts that it may reach: names, wildcards, addresses and presets", HOSTS),
    key("allow_ports", "Ports on the host's loopback that it may reach", Shape::Each(&PORT)),
    key("env", "Variables that are passed in from the host", VARIABLES),
    key(
        "credentials",
        "VARIABLE=HOST: the value stays outside, and only that host receives it",
        Shape::Each(&Shape::One(STRING, |text| {
            text.parse::<CredentialRule>().map(|_| text.into())
        })),
    ),
];
const BUILD: &[Key] =
    &[key("artifacts", "The files that it makes, whose digests are bound", FILES)];
const TEST: &[Key] = &[
    key("junit", "The JUnit reports that it writes", FILES),
    key("min_tests", "How many tests those must show to have passed; 1 by default", COUNT),
];
const SCENARIOS: &[Key] = &[
    key("files", "A pattern", PATTERN),
    key(
        "strategy",
        "exhaustive by default; guided, windowed and random take a sample",
        Shape::One(STRING, |text| one_of(text, &["exhaustive", "guided", "windowed", "random"])),
    ),
    key("budget", "The most worlds to try", COUNT),
    key(
        "assumes",
        "What else its claims rest on, so that it can be invalidated",
        Shape::Each(&TEXT),
    ),
];
const FLOOR: &[Key] = &[
    key(
        "invariants",
        "Invariants that each scenario must check: ID, or ID@PIN to fix its definition",
        Shape::Each(&TEXT),
    ),
    key("faults", "The least faults that each scenario must declare", Shape::Keys(&[FAULTS])),
];
const FAULTS: &[Key] = &[
    key(
        "kinds",
        "Kinds of fault",
        Shape::Each(&Shape::One(STRING, |text| {
            text.parse::<FaultKind>().map(|kind| kind.name().into())
        })),
    ),
    key(
        "max_faults",
        "How many at once; 1 by default",
        Shape::One(INTEGER, |text| whole(text, FAULTS_AT_ONCE_MAX as u64)),
    ),
    key("max_delay", "How late a message may be", TIME),
    key(
        "max_copies",
        "How many copies a duplicate makes",
        Shape::One(INTEGER, |text| whole(text, COPIES_MAX as u64)),
    ),
    key("max_skew", "How far a clock may be off", TIME),
];
const CAUSE: &[Key] = &[
    key("scenario", "The scenario that it breaks", PATH),
    key("schedule", "A finding's file", PATH),
];
const GENOME: &[Key] = &[
    key("genome", "The output of `world genome extract`", PATH),
    key("reproduces", "Scenarios that it must break", FILES),
    key("immune", "Scenarios that it must not break", FILES),
];
const REPAIR: &[Key] =
    &[key("before", "The scenario that fails", PATH), key("after", "Its repair", PATH)];
const CONTRACTS: &[Key] = &[
    key("files", "A pattern", PATTERN),
    key("functions", "Functions among them that must have a contract", Shape::Each(&TEXT)),
];
const RUNS: &[Key] = &[
    key("files", "Bundles in the commit. Others are given with --run", FILES),
    key(
        "signers",
        "Public keys in PEM form; by default, this project's own",
        Shape::Each(&Shape::One(STRING, signer)),
    ),
];
const PROVENANCE: &[Key] = &[
    key("since", "A branch, tag or commit", TEXT),
    key("every_change", "Whether each changed file must be as a workspace left it", FLAG),
];

/// WORLDLINE's policies have these at their top.
const WORLDLINE: &[Key] = &[
    key("name", "A label", TEXT),
    key(
        "required",
        "Further claims that the gate must have made",
        Shape::Each(&Shape::Short("claim_pattern", &[REQUIRED])),
    ),
    key("max_age_s", "As max_age, in seconds", COUNT),
    key(
        "forbid_producers_for_kinds",
        "By kind of claim, the producers that may not make it",
        Shape::Named(exact_kind, &Shape::Each(&NAMES)),
    ),
];
const REQUIRED: &[Key] = &[
    key("claim_pattern", "A pattern for the names of claims", NAMES),
    key("min_kind", "The weakest kind that will do; EMPIRICALLY_VALIDATED by default", KIND),
    key("optional", "Whether there may be none", FLAG),
    key("bind_subject", "Has no effect: every claim must be about the commit", FLAG),
    key("zero_failed", "Can only be true", Shape::One(BOOLEAN, only_true)),
    key(
        "producer",
        "Can only be `gate`, or `kernel`, which is the same",
        Shape::One(STRING, producer),
    ),
];

pub const TEXT: Shape = Shape::One(STRING, text);
pub const KIND: Shape = Shape::One(STRING, |text| text.parse::<Kind>().map(|kind| json!(kind)));

const COUNT: Shape = Shape::One(INTEGER, |text| whole(text, 1 << 50));
const SPAN: Shape = Shape::One(STRING, span);
const TIME: Shape = Shape::One(STRING, |text| time::parse(text).map(|it| time::exact(it).into()));
const PATH: Shape =
    Shape::One(STRING, |text| Ok(parse_path(text.as_ref())?.to_string_lossy().into()));
const PATTERN: Shape = Shape::One(STRING, |text| {
    FilePattern::try_from(text.to_owned()).map(|it| it.to_string().into())
});
const FILES: Shape = Shape::Each(&PATTERN);
const NAMES: Shape =
    Shape::One(STRING, |text| NamePattern::try_from(text.to_owned()).map(|_| text.into()));

/// An empty shell line would pass.
fn text(text: &str) -> Result<Value, String> {
    match text.trim() {
        "" => Err("it is empty".into()),
        text if text.contains('\0') => Err("it holds a zero byte".into()),
        text => Ok(text.into()),
    }
}

fn exact_kind(text: &str) -> Result<(), String> {
    let kind = text.parse::<Kind>()?;
    (kind.name() == text).ok_or_else(|| format!("write it as {kind}"))
}

fn whole(text: &str, most: u64) -> Result<Value, String> {
    let number = text.replace('_', "").parse().ok().filter(|number| (1..=most).contains(number));
    number.map(Value::from).ok_or_else(|| format!("write a whole number from 1 to {most}"))
}

fn only_true(text: &str) -> Result<Value, String> {
    let refusal = "a failed claim always denies; leave the check out of the policy instead";
    flag(text).and_then(|flag| if flag == true { Ok(flag) } else { Err(refusal.into()) })
}

fn producer(text: &str) -> Result<Value, String> {
    match text {
        GATE | "kernel" => Ok(GATE.into()),
        _ => Err("only what the gate recomputed counts; write `gate`, or leave it out".into()),
    }
}

fn span(text: &str) -> Result<Value, String> {
    match duration::parse(text).map_err(|error| error.to_string())? {
        span if span.is_zero() => Err("write a duration above zero".into()),
        span => Ok(duration::format(span).into()),
    }
}

fn signer(text: &str) -> Result<Value, String> {
    PublicKey::from_pem(text)
        .map(|key| key.to_pem().into())
        .map_err(|error| format!("{error}; put the output of `world key` here, after a `|`"))
}
