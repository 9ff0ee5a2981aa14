//! The keys of every kind of map in a file. The reader and the JSON Schema both work from these.

use serde_json::{Map, Value, json};

use crate::fault::FaultKind;

pub struct Shape {
    pub name: &'static str,
    pub keys: &'static [Key],
}

pub struct Key {
    /// The plain spelling first. Each name of a time may also end in `_ns`.
    pub names: &'static [&'static str],
    pub holds: Holds,
    pub is_required: bool,
    pub about: &'static str,
}

pub enum Holds {
    Any,
    Text,
    Texts,
    Bool,
    Integer,
    Number,
    Time,
    FreeMap,
    OneOf(&'static [&'static str]),
    Map(&'static Shape),
    List(&'static Shape),
    MapOf(&'static Shape),
    /// A list of ids and maps.
    IdsOr(&'static Shape),
}

const fn may(names: &'static [&'static str], holds: Holds, about: &'static str) -> Key {
    Key { names, holds, is_required: false, about }
}

const fn must(names: &'static [&'static str], holds: Holds, about: &'static str) -> Key {
    Key { names, holds, is_required: true, about }
}

macro_rules! shapes {
    ($($shape:ident $name:literal: $($key:expr),* ;)*) => {
        $(pub static $shape: Shape = Shape { name: $name, keys: &[$($key),*] };)*
    };
}

use Holds::{Any, Bool, FreeMap, IdsOr, Integer, List, MapOf, Number, OneOf, Text, Texts, Time};

pub const ORDERINGS: [&str; 2] = ["fifo", "network"];
pub const INVARIANT_KINDS: [&str; 9] = [
    "decision",
    "quorum",
    "epistemic",
    "absence",
    "duplicate",
    "latency",
    "ordering",
    "response",
    "always",
];
pub const EPISTEMIC_RULES: [&str; 3] = ["no_future_knowledge", "label_isolation", "permitted_only"];
pub const ABSENCE_SCOPES: [&str; 2] = ["views", "decisions"];
pub const WITNESS_STYLES: [&str; 2] = ["fault_attributed", "missing"];

const LATENCY_KEY: Key = may(&["latency", "base_latency"], Time, "The fixed lag of every message");
const JITTER: Key = may(&["jitter"], Time, "The upper bound of a further lag, drawn from the seed");
const LOSS: Key = may(&["drop_probability"], Number, "The chance of silent loss, from 0 to 1");
const ORDER: Key = may(&["ordering"], OneOf(&ORDERINGS), "Whether jitter may reorder messages");
const ROLE_KEY: Key = may(&["role"], Text, "The one role that this is about");
const RULE_KEY: Key = may(&["rule_id"], Text, "The one rule that this is about");
const MATCH_KEY: Key = may(&["match"], Holds::Map(&MATCH), "The events that this is about");
const KIND_KEY: Key = may(&["kind"], Text, "The kind of event that this is about");
const SOURCE_KEY: Key = may(&["source", "source_id"], Text, "The one source that this is about");

shapes! {
    SCENARIO "a scenario":
        must(&["id"], Text, "A name of letters, digits, `_`, `.` and `-`"),
        may(&["description"], Text, "For the reader"),
        may(&["seed"], Integer, "Fixes jitter and loss; 0 by default"),
        must(&["clock"], Holds::Map(&CLOCK), "The span of virtual time"),
        may(&["roles"], List(&ROLE), "Who hears of events, and how quickly"),
        may(&["actors"], List(&ACTOR), "Who decides"),
        may(&["events", "injects"], List(&EVENT), "What really happens"),
        may(&["outages", "transitions"], List(&OUTAGE), "Times whose events are never delivered"),
        may(&["invariants"], IdsOr(&INVARIANT), "What must hold: ids, or invariants written here"),
        may(&["faults"], Holds::Map(&FAULTS), "What the system must survive"),
        may(&["system"], Holds::Map(&SYSTEM), "A real program to play the worlds against"),
        may(&["absent"], Texts, "Names that are read, and that no event is meant to have"),
        may(&["specimen"], Bool, "Marks a scenario that is meant to fail"),
        may(&["provenance"], FreeMap, "Where the data came from");
    MAPPING "a mapping":
        may(&["log"], Holds::Map(&LOG), ""), may(&["id"], Text, ""),
        may(&["description"], Text, ""), may(&["seed"], Integer, ""),
        may(&["roles"], List(&ROLE), ""), may(&["actors"], List(&ACTOR), ""),
        may(&["outages"], List(&OUTAGE), ""), may(&["invariants"], IdsOr(&INVARIANT), ""),
        may(&["faults"], Holds::Map(&FAULTS), ""), may(&["absent"], Texts, ""),
        may(&["system"], Holds::Map(&SYSTEM), "");
    LOG "the log":
        may(&["time"], Text, ""), may(&["received"], Text, ""), may(&["kind"], Text, ""),
        may(&["source"], Text, ""), may(&["id"], Text, ""), may(&["corrects"], Text, ""),
        may(&["default_kind"], Text, ""), may(&["default_source"], Text, ""),
        may(&["payload"], Texts, ""), may(&["text"], Texts, ""),
        may(&["dates"], OneOf(&["dmy", "mdy"]), ""),
        may(&["decimal"], OneOf(&["point", "comma"]), ""),
        may(&["epoch"], OneOf(&["s", "ms", "us", "ns", "spreadsheet"]), ""),
        may(&["time_format"], Text, ""), may(&["timezone"], Text, ""),
        may(&["from"], Text, ""), may(&["to"], Text, ""),
        may(&["decisions"], Text, ""), may(&["per"], Text, ""),
        may(&["licence", "license"], Text, ""), may(&["url"], Text, "");
    CLOCK "the clock":
        must(&["horizon"], Time, "The last instant"),
        may(&["start"], Text, "The timestamp of time zero; by default the earliest event's"),
        may(&["epoch"], Time, "Has no effect"),
        may(&["tick"], Time, "Has no effect");
    ROLE "a role":
        must(&["id"], Text, "Its name"),
        may(&["visibility"], Texts, "The labels that it may see; `*`, the default, is all"),
        may(&["delivery"], Holds::Map(&DELIVERY), "How messages reach it"),
        may(&["recorded"], Bool, "Whether it gets each event at its `received`, if it has one"),
        may(&["links"], MapOf(&DELIVERY), "Sources with a link of their own, and how it differs");
    DELIVERY "a link": LATENCY_KEY, JITTER, LOSS, ORDER;
    ACTOR "an actor":
        must(&["id"], Text, "Its name"),
        must(&["role"], Text, "The role that it learns through"),
        may(&["rules", "decision_rules"], List(&RULE), "Its decisions");
    RULE "a rule":
        must(&["id"], Text, "Its name"),
        may(&["at"], Time, "Fire once, at this instant"),
        may(&["every"], Time, "Fire again and again, this far apart"),
        may(&["from"], Time, "The first firing of `every`; one period in by default"),
        may(&["until"], Time, "No firing of `every` is later; the horizon by default"),
        may(&["on"], Text, "Fire when a message arrives: a kind, or conditions as in a call"),
        may(&["after"], Time, "How long `on` waits before it fires"),
        may(&["per"], Text, "Decide apart for each value of this field"),
        may(&["window"], Time, "How far back calls look, by time of receipt; unbounded by default"),
        may(&["when"], Text, "The predicate"),
        may(&["then"], Text, "The option if the predicate holds"),
        may(&["cases"], List(&CASE), "Several predicates; the first that holds gives the option"),
        may(&["otherwise"], Text, "The option if no predicate holds"),
        may(&["options"], Texts, "In place of predicates: what a real program may choose"),
        may(&["harmful"], Texts, "The options that do harm when wrong; all by default");
    CASE "a case":
        must(&["when"], Text, "The predicate"),
        must(&["then"], Text, "The option if it holds");
    EVENT "an event":
        may(&["id"], Text, "Its name; `<kind>-001` and so on by default"),
        must(&["at"], Time, "When it happens"),
        may(&["received"], Time, "When it really arrived, for the roles that are `recorded`"),
        must(&["source", "source_id"], Text, "Who reports it"),
        must(&["kind"], Text, "What it is"),
        may(&["payload"], FreeMap, "Free data; `corrects` and `acknowledges` name another event"),
        may(&["labels", "policy_labels"], Texts, "A role sees it only if it may see each of these"),
        may(&["priority"], Integer, "Of two events at one instant, the higher comes first"),
        may(&["geometry"], FreeMap, "Carried along");
    OUTAGE "an outage":
        must(&["id"], Text, "Its name"),
        may(&["kind"], OneOf(&["outage"]), "Always `outage`"),
        must(&["from"], Time, "Its first instant"),
        must(&["to"], Time, "Its last instant"),
        SOURCE_KEY,
        may(&["roles"], Texts, "The roles that are cut off; all by default"),
        may(&["params"], FreeMap, "Has no effect");
    FAULTS "the faults":
        may(&["kinds"], Texts, "The kinds of fault, or `all`"),
        may(&["max_faults"], Integer, "How many at once; 2 by default"),
        may(&["max_delay"], Time, "The longest delay, reordering or stall; unbounded by default"),
        may(&["max_copies"], Integer, "How many copies a duplicate makes; 1 by default"),
        may(&["max_skew"], Time, "How far a clock may be off; 60s by default"),
        may(&["corrupt_values"], FreeMap, "For each payload field, what it may be corrupted to");
    SYSTEM "the system":
        may(&["start"], Texts, "The command, run in the sandbox: a list of words, or a shell line"),
        may(&["env"], FreeMap, "Variables for the command"),
        may(&["port"], Integer, "Where the command serves HTTP; without it, JSON lines over stdio"),
        may(&["url"], Text, "In place of `start`: a program that runs on this machine's loopback"),
        may(&["ready"], Holds::Map(&REQUEST), "A request that succeeds once the program is ready"),
        may(&["reset"], Any, "A request to send before each world, or `restart`"),
        may(&["headers"], FreeMap, "Sent with every request"),
        may(&["send"], MapOf(&REQUEST), "The request for each kind of event; `*` is all others"),
        may(&["decisions"], MapOf(&READING), "For each rule, how the program's option is read"),
        may(&["callback_port"], Integer, "Where World listens for the program's callbacks"),
        may(&["time"], OneOf(&["virtual", "real"]), "`real` if the program has timers of its own"),
        may(&["resolution"], Time, "In real time, the step of a threshold; 25ms by default"),
        may(&["trials"], Integer, "How often each world is played; 1, or 5 in real time"),
        may(&["timeout"], Time, "How long an answer may take; 10s by default"),
        may(&["start_timeout"], Time, "How long it may take to become ready; 60s by default");
    REQUEST "a request":
        may(&["get"], Text, "The path"), may(&["post"], Text, "The path"),
        may(&["put"], Text, "The path"), may(&["patch"], Text, "The path"),
        may(&["delete"], Text, "The path"),
        may(&["headers"], FreeMap, "Its headers"),
        may(&["json"], Any, "A body of JSON"),
        may(&["form"], FreeMap, "A body of form fields"),
        may(&["text"], Text, "A body of text"),
        may(&["accept"], Texts, "Statuses that are as good as success");
    LINE "a line over stdio": must(&["json"], Any, "");
    READING "a decision":
        may(&["ask"], Holds::Map(&REQUEST), "A request whose response holds the decision"),
        may(&["poll"], Holds::Map(&REQUEST), "The same, repeated until it does"),
        may(&["every"], Time, "The pause between polls; 20ms by default"),
        may(&["callback"], Text, "The path that the program calls when it decides"),
        may(&["match"], FreeMap, "What a callback holds if it is about this decision"),
        may(&["wait"], Time, "How long to poll, or to wait for a callback"),
        may(&["read"], Text, "Where the value is: `status`, `body`, or a part such as `body.result`"),
        may(&["values"], FreeMap, "The option that each value stands for, besides its own name"),
        may(&["option"], Text, "In place of `read`: the option that any answer stands for"),
        may(&["pending"], Texts, "The values with which a poll says that there is no answer yet"),
        may(&["nothing"], Text, "The option that no answer stands for");
    INVARIANT "an invariant":
        must(&["id"], Text, "Its name"),
        may(&["version"], Text, "Recorded with its verdicts"),
        must(&["kind"], OneOf(&INVARIANT_KINDS), "What it checks"),
        may(&["description"], Text, "For the reader"),
        may(&["params"], FreeMap, "The parameters of its kind"),
        may(&["required_signals"], Texts, "Kinds of event without which it is UNKNOWN");
    LIBRARY "a file of invariants": must(&["invariants"], List(&INVARIANT), "");
    MATCH "a match":
        KIND_KEY, SOURCE_KEY,
        may(&["label"], Text, ""), may(&["quality"], Number, ""), may(&["corrupted"], Bool, ""),
        may(&["payload"], FreeMap, ""),
        may(&["payload_min"], FreeMap, ""),
        may(&["payload_max"], FreeMap, "");
    DECISION "a decision invariant": RULE_KEY, may(&["witness"], OneOf(&WITNESS_STYLES), "");
    QUORUM "a quorum invariant":
        RULE_KEY, MATCH_KEY,
        may(&["option"], Text, ""), must(&["min_sources"], Integer, ""),
        may(&["exclude_corrected"], Bool, ""), may(&["window"], Time, "");
    EPISTEMIC "an epistemic invariant":
        ROLE_KEY, RULE_KEY, may(&["rule"], OneOf(&EPISTEMIC_RULES), ""), may(&["label"], Text, "");
    ABSENCE "an absence invariant":
        ROLE_KEY, RULE_KEY, must(&["match"], Holds::Map(&MATCH), ""),
        may(&["scope"], OneOf(&ABSENCE_SCOPES), "");
    DUPLICATE "a duplicate invariant": RULE_KEY, MATCH_KEY, may(&["use_provenance"], Bool, "");
    LATENCY "a latency invariant": ROLE_KEY, KIND_KEY, must(&["bound"], Time, "");
    ORDERING "an ordering invariant": ROLE_KEY, may(&["link_fields"], Texts, "");
    RESPONSE "a response invariant":
        ROLE_KEY, must(&["trigger_kind"], Text, ""), must(&["response_kind"], Text, ""),
        must(&["within"], Time, ""), may(&["link_field"], Text, "");
    ALWAYS "an always invariant":
        KIND_KEY, must(&["field"], Text, ""), may(&["min"], Number, ""), may(&["max"], Number, ""),
        may(&["equals"], Any, ""), may(&["not_equals"], Any, "");
    FAULT "a fault":
        must(&["op"], OneOf(&FaultKind::NAMES), ""),
        may(&["target"], Holds::Map(&TARGET), ""),
        may(&["params"], FreeMap, "");
    TARGET "a target":
        ROLE_KEY, KIND_KEY, SOURCE_KEY,
        may(&["event_id", "event"], Text, ""),
        may(&["payload_match"], FreeMap, ""),
        may(&["nth"], Integer, "");
    DELAY "a delay": ROLE_KEY, must(&["by"], Time, "");
    DROP "a drop": ROLE_KEY;
    COPIES "a duplicate":
        ROLE_KEY, may(&["count"], Integer, ""),
        may(&["after"], Time, ""),
        may(&["spacing"], Time, "");
    REORDER "a reorder": ROLE_KEY, may(&["by"], Time, ""), may(&["margin"], Time, "");
    CORRUPT "a corruption":
        ROLE_KEY, must(&["field"], Text, ""),
        may(&["value"], Any, ""),
        may(&["quality"], Number, "");
    REVOKE "a revoke": ROLE_KEY, may(&["from"], Time, "");
    SKEW "a clock skew": ROLE_KEY, SOURCE_KEY, must(&["offset"], Time, "");
    STALL "a stall": ROLE_KEY, SOURCE_KEY, must(&["from"], Time, ""), must(&["to"], Time, "");
}

impl Key {
    pub fn is_spelled(&self, written: &str) -> bool {
        let plain = written.strip_suffix("_ns").filter(|_| matches!(self.holds, Time));
        self.names.contains(&plain.unwrap_or(written))
    }

    pub fn spellings(&self) -> Vec<String> {
        let suffixes: &[&str] = if matches!(self.holds, Time) { &["", "_ns"] } else { &[""] };
        let names = self.names.iter();
        names.flat_map(|name| suffixes.iter().map(move |it| format!("{name}{it}"))).collect()
    }
}

/// The JSON Schema of a scenario file, for editors.
pub fn schema() -> Value {
    let mut schema = SCENARIO.schema();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "World scenario".into();
    schema["patternProperties"] = json!({"^x-": true});
    schema
}

impl Shape {
    fn schema(&self) -> Value {
        let (mut properties, mut requirements) = (Map::new(), Vec::new());
        for key in self.keys {
            let mut schema = key.holds.schema();
            if !key.is_required {
                schema = json!({"anyOf": [schema, {"type": "null"}]});
            }
            if !key.about.is_empty() {
                schema["description"] = key.about.into();
            }
            let spellings = key.spellings();
            properties.extend(spellings.iter().map(|name| (name.clone(), schema.clone())));
            if key.is_required {
                let choices: Vec<_> =
                    spellings.iter().map(|it| json!({"required": [it]})).collect();
                requirements.push(json!({"oneOf": choices}));
            }
        }
        let mut schema =
            json!({"type": "object", "properties": properties, "additionalProperties": false});
        if !requirements.is_empty() {
            schema["allOf"] = requirements.into();
        }
        schema
    }
}

impl Holds {
    fn schema(&self) -> Value {
        let text = json!({"type": ["string", "number", "boolean"]});
        match self {
            Any => json!({}),
            Text => text,
            Texts => json!({"anyOf": [text, {"type": "array", "items": text}]}),
            Bool => json!({"type": "boolean"}),
            Integer => json!({"type": ["integer", "string"], "pattern": "^-?[0-9_]+$"}),
            Number => json!({"type": "number"}),
            Time => json!({"type": ["string", "integer"]}),
            FreeMap => json!({"type": "object"}),
            OneOf(words) => json!({"enum": words}),
            Self::Map(shape) => shape.schema(),
            List(shape) => json!({"type": "array", "items": shape.schema()}),
            MapOf(shape) => json!({"type": "object", "additionalProperties": shape.schema()}),
            IdsOr(shape) => json!({"type": "array", "items": {"anyOf": [text, shape.schema()]}}),
        }
    }
}
