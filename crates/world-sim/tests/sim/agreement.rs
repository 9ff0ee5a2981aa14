//! The engine against the reference, on random scenarios and any schedule that a file can hold.

use serde_json::Value;
use world_sim::{Model, Outcome, World, fault::schedule_to_json};

use crate::{
    generate::Dice,
    reference::Reference,
    support::{self, seeds},
};

#[test]
fn the_engine_agrees_with_the_reference() {
    let (mut impossible, mut failing, mut passing) = (0, 0, 0);
    for seed in seeds(2000) {
        let mut dice = Dice::new(seed);
        let (model, text) = dice.model(12);
        // One world plays them all, so that anything left over from a schedule shows.
        let mut world = World::new(&model);
        for _ in 0..12 {
            let written: Value = (0..dice.below(5)).map(|_| dice.fault(&model)).collect();
            let schedule = support::schedule(&model, &written.to_string());
            let rewritten = schedule_to_json(&schedule, &model.scenario).to_string();
            assert_eq!(support::schedule(&model, &rewritten), schedule);
            let context = format!("seed {seed}\n{text}\n{written}");
            let reference = Reference::play(&model, &schedule);
            assert_eq!(world.play(&schedule).is_ok(), reference.is_some(), "{context}");
            match reference {
                None => impossible += 1,
                Some(reference) if compare(&model, &world, &reference, &context) => failing += 1,
                Some(_) => passing += 1,
            }
        }
    }
    assert!(impossible > 0 && failing > 0 && passing > 0);
}

/// Returns whether anything fails.
fn compare(model: &Model, world: &World, reference: &Reference, context: &str) -> bool {
    let scenario = &model.scenario;
    for (role, messages) in reference.messages.iter().enumerate() {
        let due = messages.iter().filter(|it| it.arrival <= scenario.horizon);
        let expected: Vec<_> = due.map(|it| (it.event, it.arrival, it.stamp)).collect();
        let view: Vec<_> = world
            .view(role)
            .iter()
            .map(|it| (it.event, it.received_ns.0, it.event_time_ns.0))
            .collect();
        assert_eq!(view, expected, "{context}");
    }

    let mut expected = Vec::new();
    for choice in &reference.choices {
        let rule = &scenario.rules[choice.rule];
        let options =
            [choice.option, choice.truth_option].map(|it| rule.option_name(it).to_owned());
        expected.push((rule.id.clone(), choice.at, choice.entity.clone(), options));
    }
    let decided = world.decided().into_iter();
    let mut decided: Vec<_> = decided
        .map(|it| {
            (it.rule, it.at_ns.0, it.entity.map(|it| it.to_string()), [it.value, it.truth_value])
        })
        .collect();
    expected.sort();
    decided.sort();
    assert_eq!(decided, expected, "{context}");

    let breaches = reference.breaches();
    for (index, (id, verdict)) in world.verdicts().iter().enumerate() {
        let expected = breaches.iter().filter(|breach| breach.0 == index).count();
        assert_eq!(verdict.violations.len(), expected, "{id}, {context}");
        assert_eq!(verdict.result == Outcome::Fail, expected > 0, "{id}, {context}");
        assert!(verdict.violations.iter().all(|it| !it.witness.is_empty()), "{id}, {context}");
    }
    !breaches.is_empty()
}
