//! The scenarios and schedules that the benchmark measures.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use world_sim::{
    Fault, FaultKind, Model, Selection, Tolerance,
    fault::{Effect, Target},
    time::SECOND,
};

/// A folder of scenarios, with WORLDLINE's invariants beside those that use them.
pub struct Inputs(PathBuf);

struct Dice(ChaCha8Rng);

impl Dice {
    fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound as u64) as usize
    }

    fn time(&mut self, bound: i64) -> i64 {
        self.below(bound as usize) as i64
    }
}

impl Inputs {
    pub fn new() -> Self {
        let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/worldline");
        let read = |name: &str| {
            fs::read_to_string(shared.join(name))
                .unwrap_or_else(|_| panic!("{name} is missing from {}", shared.display()))
        };
        let inputs = Self(crate::bench::world().with_file_name("bench-inputs"));
        fs::create_dir_all(inputs.0.join("invariants")).unwrap();
        for name in ["invariants/core.yaml", "invariants/extended.yaml"] {
            fs::write(inputs.0.join(name), read(name)).unwrap();
        }
        let port_alert = read("scenarios/port_alert.yaml");
        let scenarios = [
            ("port_alert_x100", read("scenarios/port_alert_x100.yaml")),
            ("port_alert_100000", with_background(&port_alert, 100_000)),
            ("dense_5000", dense(&port_alert, 5000)),
            ("dense_100000", dense(&port_alert, 100_000)),
            ("payouts_10000", payouts(10_000)),
            ("payouts_100000", payouts(100_000)),
            ("limiter_100000", limiter(100_000)),
            ("idle_limiter_100000", limiter(100_000).replace("> 18", "> 100")),
            ("port_alert", port_alert),
        ];
        scenarios.iter().for_each(|(name, text)| fs::write(inputs.path(name), text).unwrap());
        inputs
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.yaml"))
    }

    pub fn model(&self, name: &str, selection: Selection) -> Model {
        let [text, core, extended] = [name, "invariants/core", "invariants/extended"]
            .map(|it| fs::read_to_string(self.path(it)).unwrap());
        Model::new(world_sim::load(&text, &[&core, &extended], selection).scenario.unwrap())
    }
}

const PORT_ALERT_EVENTS: usize = 37;

fn add_events(port_alert: &str, total: usize, mut event: impl FnMut(usize) -> String) -> String {
    let events: String = (0..total - PORT_ALERT_EVENTS)
        .map(|it| format!("  - {{id: extra-{it}, {}}}\n", event(it)))
        .collect();
    port_alert.replace("\ninjects:\n", &format!("\ninjects:\n{events}"))
}

/// Events that no rule counts.
fn with_background(port_alert: &str, total: usize) -> String {
    let mut dice = Dice::new(1);
    add_events(port_alert, total, |index| {
        let (at, source) = (dice.below(3_600_000), dice.below(12));
        let kind = ["ais_position", "tide", "weather", "sighting"][index % 4];
        format!(
            "at_ns: {at}ms, source_id: feed-{source}, kind: {kind}, payload: {{confidence: 0.1, lat: 53.54, lon: 9.98}}, policy_labels: [public]"
        )
    })
}

/// Nearly every event is a sighting that the duty officer counts, or a correction of one, and the
/// count is exactly at the rule's threshold: no bound can settle it, and each sighting has a margin.
fn dense(port_alert: &str, total: usize) -> String {
    let (mut dice, mut credible) = (Dice::new(2), 1);
    let text = add_events(port_alert, total, |index| {
        let source = dice.below(12);
        let (at, rest) = if index % 20 == 19 {
            credible -= 1;
            (
                1_450_000 + dice.below(40_000),
                format!("kind: correction, payload: {{corrects: extra-{}}}", index - 1),
            )
        } else {
            credible += 1;
            (
                900_000 + dice.below(540_000),
                "kind: sighting, payload: {vessel: UNK-1, confidence: 0.8, bearing_deg: 92}".into(),
            )
        };
        format!("at_ns: {at}ms, source_id: post-{source}, {rest}, policy_labels: [coast_shared]")
    });
    text.replace("not_corrected) >= 2", &format!("not_corrected) >= {credible}"))
}

/// A day of payouts, ten events to a merchant, with a rule that fires on each request.
pub fn payouts(total: usize) -> String {
    let mut text = String::from(
        "id: payouts
clock: {horizon: 25h}
roles: [{id: payouts, delivery: {latency: 200ms, jitter: 100ms}, links: {risk: {latency: 8s}}}]
invariants: [decision.consistent_with_truth]
faults: {max_delay: 2m}
actors:
  - id: payer
    role: payouts
    rules:
      - id: pay_or_block
        on: payout_request
        per: payload.merchant
        window: 6h
        when: exists(kind='fraud_hold') or sum(payload.amount, kind='payout_request') > 2500
        then: block
        otherwise: pay
        harmful: [pay]
events:
",
    );
    let mut dice = Dice::new(3);
    for index in 0..total {
        let (source, kind) =
            if index % 10 == 0 { ("risk", "fraud_hold") } else { ("api", "payout_request") };
        let (at, merchant, amount) =
            (dice.below(86_400_000), dice.below(total / 10), dice.below(100_000) as f64 / 100.0);
        writeln!(text, "  - {{at: {at}ms, source: {source}, kind: {kind}, payload: {{merchant: m-{merchant}, amount: {amount}}}}}").unwrap();
    }
    text
}

/// A day of requests to one rate limiter, which decides on each by the last ten seconds.
fn limiter(total: usize) -> String {
    let mut dice = Dice::new(4);
    let request =
        |_| format!("  - {{at: {}ms, source: api, kind: request}}\n", dice.below(86_400_000));
    let header = "id: limiter
clock: {horizon: 25h}
roles: [{id: gateway, delivery: {latency: 5ms, jitter: 5ms}}]
invariants: [decision.consistent_with_truth]
actors:
  - id: limiter
    role: gateway
    rules: [{id: limit, on: request, window: 10s, when: count() > 18, then: refuse, otherwise: serve}]
events:
";
    [header.to_owned()].into_iter().chain((0..total).map(request)).collect()
}

/// Three faults each. Every kind, event and role is equally likely, and "every role" is as likely
/// as any one. A skew always reaches every role.
pub fn random_schedules(model: &Model, seed: u64, count: usize) -> Vec<[Fault; 3]> {
    let (scenario, mut dice) = (&model.scenario, Dice::new(seed));
    let mut fault = || {
        let event = dice.below(scenario.truth.len()) as u32;
        let (source, at) =
            (Target::Source(scenario.truth[event].source.clone()), scenario.truth[event].at);
        let role = dice.below(scenario.roles.len() + 1).checked_sub(1);
        let (one, lag) = (Target::Event(event), 1 + dice.time(300 * SECOND));
        let (role, target, effect) = match FaultKind::ALL[dice.below(8)] {
            FaultKind::Delay => (role, one, Effect::Delay { by: lag }),
            FaultKind::Drop => (role, one, Effect::Drop),
            FaultKind::Duplicate => {
                (role, one, Effect::Duplicate { count: 1 + dice.below(3), after: 0, spacing: 0 })
            }
            FaultKind::Reorder => (role, one, Effect::Reorder { by: None, margin: 1 }),
            FaultKind::Corrupt => {
                let mut choices = world_sim::corruptions(scenario, &Tolerance::default(), event);
                (role, one, Effect::Corrupt(choices.swap_remove(dice.below(choices.len()))))
            }
            FaultKind::Revoke => {
                (Some(dice.below(scenario.roles.len())), Target::All, Effect::Revoke { from: at })
            }
            FaultKind::ClockSkew => {
                (None, source, Effect::ClockSkew { offset: dice.time(120 * SECOND) - 60 * SECOND })
            }
            FaultKind::Stall => (role, source, Effect::Stall { from: at, to: at + lag }),
        };
        Fault { role, target, effect }
    };
    (0..count).map(|_| [fault(), fault(), fault()]).collect()
}
