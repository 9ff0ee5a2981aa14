//! Small random scenarios that use every construct. Their clocks run for a dozen nanoseconds, so
//! that ties and edges are the rule, and so that brute force can try every delay there is.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use serde_json::{Value, json};
use world_sim::{Model, Selection};

pub const HORIZON: u64 = 12;
const SOURCES: [&str; 2] = ["north", "south"];
const COMPARISONS: [&str; 6] = [">=", "<=", "=", "!=", ">", "<"];

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.next_u64() % bound
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u64) as usize].clone()
    }

    /// A valid scenario with about this many events, and its text.
    pub fn model(&mut self, events: u64) -> (Model, String) {
        loop {
            let scenario =
                if self.one_in(4) { self.scenario(events) } else { self.spotlight(events) };
            let text = scenario.to_string();
            if let Some(scenario) = world_sim::load(&text, &[], Selection::Listed).scenario {
                return (Model::new(scenario), text);
            }
        }
    }

    fn scenario(&mut self, events: u64) -> Value {
        let count = 2 + self.below(events - 1);
        let events: Vec<_> = (0..count).map(|it| self.event(it, count)).collect();
        let rules: Vec<_> = (0..1 + self.below(2)).map(|it| self.rule(it)).collect();
        let mut role = json!({"id": "desk", "delivery": self.link()});
        if self.one_in(6) {
            role["visibility"] = json!([]);
        }
        if self.one_in(4) {
            role["links"] = json!({"south": self.link()});
        }
        let from = self.below(HORIZON);
        let outages =
            self.one_in(10).then(|| json!([{"id": "cut", "from_ns": from, "to_ns": from + 1}]));
        json!({
            "id": "random",
            "seed": self.below(1000),
            "clock": {"horizon_ns": HORIZON},
            "roles": [{"id": "watch", "delivery": self.link()}, role],
            "actors": [{"id": "clerk", "role": "desk", "rules": rules}],
            "events": events,
            "outages": outages,
            "invariants": self.invariants(),
        })
    }

    /// One construct alone, among events that it reads and close to its threshold. In a scenario
    /// drawn freely most rules are constant or wrong already, and a search has little to miss.
    fn spotlight(&mut self, events: u64) -> Value {
        let (comparison, small) = (self.pick(&COMPARISONS), self.below(3));
        let (mut link, mut filter) = (None, "kind='a'".to_owned());
        match self.below(8) {
            0..3 => {
                link = Some(("correction", "corrects"));
                filter += self.pick(&[", not_corrected", ", corrected"]);
            }
            3 => {
                filter += &format!(
                    ", {}_time_ns{comparison}{}",
                    self.pick(&["event", "received"]),
                    self.below(9)
                )
            }
            _ => {}
        }
        let mut invariant = json!("decision.consistent_with_truth");
        let when = match self.below(9) {
            0 => format!("count({filter}) {comparison} {}", self.below(events)),
            1 => format!("sum(payload.v, {filter}) {comparison} {}", self.below(events)),
            2 | 3 => format!("latest(payload.v, {filter}) {comparison} {small}"),
            4 => format!(
                "latest(payload.w, {filter}, by={}) = 1",
                self.pick(&["payload.v", "event_time"])
            ),
            5 | 6 => format!("age({filter}) {comparison} {}ns", self.below(8)),
            7 => {
                link = Some(("ack", "acknowledges"));
                format!("acknowledged({filter}, within_ns={})", self.below(5))
            }
            _ => {
                link = link.or(Some(("ack", "acknowledges")));
                invariant = self.invariant();
                format!("exists({filter})")
            }
        };
        let (mut list, mut evidence) = (Vec::new(), Vec::new());
        for index in 0..2 + self.below(events - 1) {
            let (mut kind, mut at) = ("a", self.below(9));
            let mut payload = json!({"v": self.below(4), "w": self.below(2)});
            match link.filter(|_| !evidence.is_empty() && self.one_in(2)) {
                Some((link_kind, field)) => {
                    let (target, then): (u64, u64) = self.pick(&evidence);
                    (kind, at, payload[field]) =
                        (link_kind, then + self.below(4), format!("e{target}").into());
                }
                None => evidence.push((index, at)),
            }
            list.push(json!({"id": format!("e{index}"), "at_ns": at, "source": self.pick(&SOURCES), "kind": kind, "payload": payload}));
        }
        let mut rule = json!({"id": "rule", "when": when, "then": "option0", "otherwise": "wait"});
        if self.one_in(2) {
            rule["at_ns"] = (7 + self.below(5)).into();
        } else {
            list.push(json!({"id": "go", "at_ns": 1 + self.below(9), "source": self.pick(&SOURCES), "kind": "b"}));
            (rule["on"], rule["after_ns"]) = ("b".into(), self.below(3).into());
        }
        rule["window_ns"] = json!(self.one_in(3).then(|| 1 + self.below(7)));
        rule["harmful"] =
            self.pick(&[json!(null), json!("option0"), json!("wait"), json!(["option0", "wait"])]);
        json!({
            "id": "spotlight",
            "clock": {"horizon_ns": HORIZON},
            "roles": [{"id": "watch"}, {"id": "desk", "delivery": {"latency_ns": self.below(3)}}],
            "actors": [{"id": "clerk", "role": "desk", "rules": [rule]}],
            "events": list,
            "invariants": [invariant],
        })
    }

    fn link(&mut self) -> Value {
        json!({
            "latency_ns": self.pick(&[0, 0, 1, 2]),
            "jitter_ns": self.pick(&[0, 0, 2]),
            "drop_probability": self.pick(&[0.0, 0.0, 0.0, 0.1]),
            "ordering": self.pick(&["fifo", "network"]),
        })
    }

    fn event(&mut self, index: u64, count: u64) -> Value {
        let kind = self.pick(&["a", "a", "a", "b", "b", "correction", "ack"]);
        let mut payload =
            json!({"v": self.pick(&[json!(0), json!(1), json!(2), json!(-1), json!(1.5)])});
        if !self.one_in(4) {
            payload["user"] = self.pick(&["ann", "bob"]).into();
        }
        let other = format!("e{}", (index + 1 + self.below(count - 1)) % count);
        match kind {
            "correction" => payload["corrects"] = other.into(),
            "ack" => payload["acknowledges"] = other.into(),
            _ => {}
        }
        json!({
            "id": format!("e{index}"),
            "at_ns": self.below(HORIZON - 1),
            "source": self.pick(&SOURCES),
            "kind": kind,
            "payload": payload,
            "priority": self.below(2),
            "labels": self.one_in(8).then_some(["secret"]),
        })
    }

    fn rule(&mut self, index: u64) -> Value {
        let mut rule = match self.below(5) {
            0 => json!({"every_ns": 3 + self.below(4)}),
            1 | 2 => {
                let on = self.pick(&["b", "b", "a", "kind='b', once", "payload.v>=1"]);
                json!({"on": on, "after_ns": self.pick(&[0, 0, 1, 3])})
            }
            _ => json!({"at_ns": 4 + self.below(HORIZON - 3)}),
        };
        let cases = (0..1 + self.below(4) / 3)
            .map(|it| json!({"when": self.predicate(2), "then": format!("option{it}")}));
        rule["cases"] = cases.collect();
        rule["id"] = format!("rule{index}").into();
        rule["otherwise"] = "wait".into();
        rule["window_ns"] = json!(self.one_in(2).then(|| self.below(7)));
        rule["per"] = json!(self.one_in(4).then_some("payload.user"));
        rule["harmful"] = json!(self.one_in(2).then(|| self.pick(&["option0", "wait"])));
        rule
    }

    fn predicate(&mut self, depth: u32) -> String {
        let comparison = self.pick(&COMPARISONS);
        let (filter, small) = (self.filter(), self.below(3));
        match self.below(if depth == 0 { 10 } else { 14 }) {
            0 => format!("exists({filter})"),
            1 | 2 => format!("count({filter}) {comparison} {}", self.pick(&[1, 1, 2, 3, 4, 5])),
            3 => format!(
                "sum(payload.v, {filter}) {comparison} {}",
                self.pick(&[0.0, 1.0, 1.5, 3.0, 7.0])
            ),
            4 | 5 => format!("latest(payload.v, {filter}) {comparison} {small}"),
            6 => format!(
                "latest(payload.user, {filter}, by={}) = 'ann'",
                self.pick(&["payload.v", "event_time_ns"])
            ),
            7 => format!("age({filter}) {comparison} {}ns", self.below(6)),
            8 => format!("acknowledged({filter}, within_ns={})", self.pick(&[1, 3, 20])),
            9 => format!("count({filter}) {comparison} count({})", self.filter()),
            10 => format!("not ({})", self.predicate(depth - 1)),
            11 => format!("{} or {}", self.predicate(depth - 1), self.predicate(depth - 1)),
            _ => format!("({}) and ({})", self.predicate(depth - 1), self.predicate(depth - 1)),
        }
    }

    fn filter(&mut self) -> String {
        let mut filter = self
            .pick(&["kind='a'", "kind='a'", "kind='b'", "kind!='ack'", "priority>=0"])
            .to_owned();
        let comparison = self.pick(&COMPARISONS);
        filter += &match self.below(14) {
            0 | 1 => format!(", payload.v{comparison}1"),
            2 => format!(", received_time_ns{comparison}{}", self.below(HORIZON)),
            3 => format!(", event_time_ns{comparison}{}", self.below(HORIZON)),
            4 => ", quality=null".into(),
            _ => String::new(),
        };
        filter += self.pick(&["", "", "", ", not_corrected", ", not_corrected", ", corrected"]);
        filter + self.pick(&["", "", "", ", once"])
    }

    fn invariants(&mut self) -> Value {
        let others: Vec<_> = (0..self.below(5)).map(|_| self.invariant()).collect();
        others.into_iter().chain([json!("decision.consistent_with_truth")]).collect()
    }

    fn invariant(&mut self) -> Value {
        let matched = json!({"kind": "a", "payload_min": {"v": 1}});
        let window = self.one_in(2).then_some(4);
        let kinds = [
            (
                "quorum",
                json!({"option": "option0", "min_sources": 1 + self.below(2), "match": matched, "exclude_corrected": true, "window_ns": window}),
            ),
            ("epistemic", json!({"rule": "label_isolation", "role": "desk", "label": "secret"})),
            ("epistemic", json!({"rule": "permitted_only"})),
            ("epistemic", json!({})),
            (
                "absence",
                json!({"scope": "decisions", "match": self.pick(&[json!({"corrupted": true}), matched.clone()])}),
            ),
            ("absence", json!({"role": "desk", "match": {"payload": {"v": 10}}})),
            ("duplicate", json!({"match": self.one_in(2).then_some(&matched)})),
            ("latency", json!({"role": "desk", "kind": "a", "bound_ns": 1 + self.below(5)})),
            ("ordering", json!({"role": self.one_in(2).then_some("desk")})),
            (
                "response",
                json!({"role": "desk", "trigger_kind": "a", "response_kind": "ack", "link_field": "acknowledges", "within_ns": self.below(8)}),
            ),
            ("always", json!({"field": "payload.v", "min": -self.pick(&[0, 1, 1])})),
        ];
        let (kind, params) = self.pick(&kinds);
        json!({"id": format!("{kind}.{}", self.below(1000)), "kind": kind, "params": params})
    }

    /// Any fault that a file can hold, in or out of a search's domain.
    pub fn fault(&mut self, model: &Model) -> Value {
        let events = &model.scenario.truth.events;
        let (event, other) = (self.pick(events), self.pick(events));
        let mut target = match self.below(8) {
            0 => json!({}),
            1 => json!({"source_id": event.source}),
            2 => json!({"kind": event.kind}),
            _ => json!({"event_id": event.id}),
        };
        target["role"] = self.pick(&[json!(null), json!("desk"), json!("desk")]);
        let (time, signed) = (self.below(HORIZON), self.below(9) as i64 - 1);
        let corruptions = [
            ("payload.v", json!(self.below(3))),
            ("payload.v", json!("text")),
            ("payload.user", json!(self.pick(&[Some("ann"), Some("bob"), Some("eve"), None]))),
            ("payload.corrects", json!(other.id)),
            ("payload.acknowledges", json!(other.id)),
            ("kind", json!(other.kind)),
            ("source_id", json!(other.source)),
            ("policy_labels", json!(["secret"])),
            ("event_time_ns", json!(time)),
        ];
        let (field, value) = self.pick(&corruptions);
        let (op, params) = match self.below(9) {
            0 => ("delay", json!({"by_ns": signed})),
            1 => ("drop", json!({})),
            2 => (
                "duplicate",
                json!({"count": 1 + self.below(2), "spacing_ns": self.below(3), "after_ns": self.below(3)}),
            ),
            3 if events.iter().rfind(|it| it.kind == event.kind) != Some(&event) => {
                ("reorder", json!({}))
            }
            4 => ("revoke", json!({"from_ns": time})),
            5 => ("clock_skew", json!({"offset_ns": signed - 3})),
            6 => ("stall", json!({"from_ns": time, "to_ns": time + self.below(6)})),
            _ => ("corrupt", json!({"field": field, "value": value})),
        };
        json!({"op": op, "target": target, "params": params})
    }
}
