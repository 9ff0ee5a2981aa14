//! WORLDLINE's scenarios, against what its own engine computes for them.

use std::{fs, path::Path};

use serde_json::{Value, json};
use world_sim::{
    Model, Options, Search, Selection, World,
    genome::{Genome, Transfer},
};

use crate::support::{model_with, schedule};

fn read(name: &str) -> Option<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/worldline").join(name);
    let text = fs::read_to_string(&path).ok();
    if text.is_none() {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", path.display());
        // Written past the test harness, which hides what a passing test prints.
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("SKIPPED: {} is missing\n", path.display()).as_bytes(),
        );
    }
    text
}

fn load(name: &str, selection: Selection) -> Option<Model> {
    let (core, extended) = (read("invariants/core.yaml")?, read("invariants/extended.yaml")?);
    Some(model_with(&read(&format!("scenarios/{name}"))?, &[&core, &extended], selection))
}

fn each_scenario(mut check: impl FnMut(&str, &Model, &Value)) {
    let Some(expected) = read("expected.json") else { return };
    let expected: serde_json::Map<_, _> = serde_json::from_str(&expected).unwrap();
    assert_eq!(expected.len(), 5);
    for (name, expected) in &expected {
        check(name, &load(name, Selection::All).unwrap(), expected);
    }
}

#[test]
fn receipts_match() {
    each_scenario(|name, model, expected| {
        let views = World::new(model).trace().views.into_iter();
        let receipts: Value = views
            .map(|(role, view)| {
                (
                    role.to_string(),
                    view.iter().map(|it| json!([it.event_id, it.received_ns.0])).collect::<Value>(),
                )
            })
            .collect();
        assert_eq!(receipts, expected["receipts_ns"], "{name}");
    });
}

#[test]
fn margins_match() {
    each_scenario(|name, model, expected| {
        let mut expected = expected["margins"].as_array().unwrap().clone();
        expected.sort_by_key(|margin| margin["threshold_ns"].as_i64());
        let margins = world_sim::margins(model).into_iter().filter(|it| it.is_least_change);
        let found: Vec<_> = margins
            .map(|it| json!({"event_id": it.event_id, "role": it.role, "rule": it.rule, "threshold_ns": it.threshold_ns.0}))
            .collect();
        assert_eq!(found, expected, "{name}");
    });
}

#[test]
fn decisions_and_verdicts_match_under_every_schedule() {
    each_scenario(|name, model, expected| {
        let mut world = World::new(model);
        for case in expected["cases"].as_array().unwrap() {
            world.play(&schedule(model, &case["schedule"].to_string())).unwrap();
            let trace = world.trace();
            let decisions = trace.decisions.iter();
            let decisions: Value = decisions
                .map(
                    |it| json!({"rule": it.rule, "value": it.value, "truth_value": it.truth_value}),
                )
                .collect();
            assert_eq!(decisions, case["decisions"], "{name}: {}", case["name"]);
            assert_eq!(trace.verdicts.len(), 12);
            for (id, result) in case["verdicts"].as_object().unwrap() {
                assert_eq!(
                    json!(trace.verdicts[id.as_str()].result),
                    *result,
                    "{name}: {}: {id}",
                    case["name"]
                );
            }
        }
    });
}

#[test]
fn the_late_correction_leads_the_findings_whatever_the_background() {
    for name in ["port_alert.yaml", "port_alert_x100.yaml"] {
        let Some(model) = load(name, Selection::Listed) else { return };
        let report = Search::new(&model, Options::declared_by(&model)).explore();
        assert!(report.complete);
        let first = &report.findings[0];
        assert_eq!(first.violation.witness, ["correction-001".into()]);
        if name == "port_alert.yaml" {
            assert_eq!(first.threshold_ns.unwrap().0, 90_218_282_098);
        }
    }
}

#[test]
fn its_genome_reproduces_where_expected() {
    let Some(origin) = load("port_alert.yaml", Selection::Listed) else { return };
    let search = Search::new(&origin, Options::declared_by(&origin));
    let genome = Genome::extract(&search, &search.explore().findings[0]).unwrap();
    each_scenario(|name, model, expected| {
        let reproduces = expected["delayed_correction_genome_reproduces"] == true;
        let outcome = genome.challenge(&Search::new(model, Options::declared_by(model))).outcome;
        assert_eq!(
            outcome,
            if reproduces { Transfer::Reproduced } else { Transfer::NotReproduced },
            "{name}"
        );
    });
}
