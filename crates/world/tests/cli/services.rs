//! The examples that explore other people's programs, against the real ones.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    programs::{headlines, report, with_examples},
    rig::{Rig, skip, tool},
    support::assert_shown,
    target_rig::each,
};

/// Puts a service on the rig's PATH.
fn install(rig: &Rig, program: &str) -> Option<()> {
    rig.install(tool(&format!("services/{program}"))?, &format!("bin/{program}"));
    rig.add_to_path(&["bin"]);
    with_examples(rig);
    Some(())
}

fn alertmanager() -> Option<Rig> {
    if !Path::new("/usr/share/prometheus/alertmanager/default.tmpl").exists() {
        skip("it needs Alertmanager's templates, which scripts/test installs as root");
        return None;
    }
    let rig = Rig::for_user();
    install(&rig, "prometheus-alertmanager").map(|()| rig)
}

const SWAPPED: &str = "gateway chooses allow instead of deny for u17 on export-customers if grant reaches opa between 10 s and 35 s late, and so behind revocation";
const LATE: &str = "gateway chooses allow instead of deny for u17 on export-customers if revocation reaches opa more than 25 s late";

as_each_user! {
    fn opa_has_two_causes_and_a_versioned_policy_cures_one(rig) {
        let Some(()) = install(rig, "opa") else { return };
        let naive = report(rig, "examples/opa/scenario.yaml", 1);
        assert_eq!(headlines(&naive), [SWAPPED, LATE]);
        assert_eq!(naive["findings"][1]["threshold_ns"], "25000000001");
        let versioned = report(rig, "examples/opa/versioned.yaml", 1);
        assert_eq!(headlines(&versioned), [LATE]);
        assert_eq!([&naive, &versioned].map(|it| &it["system"]["disagreements"]), [&json!([]); 2]);
        let within = report(rig, "examples/opa/versioned.yaml --max-delay 25s --max-faults 1 --faults delay,duplicate", 0);
        assert_eq!(within["verdict"], "EMPIRICALLY_VALIDATED");
        assert_eq!(rig.names(), [""; 0]);
    }
}

#[test]
fn a_policy_that_is_not_what_its_rule_says_is_found_out() {
    let rig = Rig::for_user();
    let Some(()) = install(&rig, "opa") else { return };
    rig.sh("cd examples/opa; sed s/versioned.rego/last_word.rego/ versioned.yaml > claimed.yaml");
    let claimed = "examples/opa/claimed.yaml --max-delay 20s --max-faults 1";
    assert_eq!(report(&rig, &format!("{claimed} --model"), 0)["verdict"], "PROVED_WITHIN_MODEL");
    let real = report(&rig, claimed, 1);
    assert_eq!(headlines(&real), [SWAPPED]);
    let differs = &real["system"]["disagreements"][0];
    assert_eq!((&differs["model"], &differs["program"]), (&json!("deny"), &json!("allow")));
}

#[test]
fn the_manual_shows_what_happens() {
    let rig = Rig::for_user();
    let Some(()) = install(&rig, "opa") else { return };
    assert_shown("real-systems.md", |line| rig.try_sh(line));
}

#[test]
fn alertmanager_pages_once_the_inhibiting_alert_is_later_than_group_wait() {
    let Some(rig) = alertmanager() else { return };
    let found = report(&rig, "examples/alertmanager/scenario.yaml --out found", 1);
    let [finding] = &found["findings"].as_array().unwrap()[..] else { panic!("{found:#}") };
    assert_eq!(finding["schedule"][0]["target"]["event_id"], "east-down");
    let [never, always] = ["never_ns", "always_ns"]
        .map(|end| finding["interval"][end].as_str().unwrap().parse::<u64>().unwrap() / 1_000_000);
    assert!((100..=300).contains(&never) && (300..=500).contains(&always), "{finding:#}");
    rig.try_sh(
        "world scenario run examples/alertmanager/scenario.yaml --schedule found/finding-1.json",
    )
    .ended(1, "pager chooses page instead of silence on east-db-down");
}

#[test]
fn a_longer_wait_is_immune() {
    let Some(rig) = alertmanager() else { return };
    let found = report(&rig, "examples/alertmanager/patient.yaml", 0);
    assert_eq!(found["verdict"], "EMPIRICALLY_VALIDATED");
}

#[test]
fn a_genome_of_a_model_reproduces_on_real_programs_and_not_on_the_control() {
    let Some(rig) = alertmanager() else { return };
    let Some(()) = install(&rig, "opa") else { return };
    let results = rig.sh("cd examples; world genome extract payout/scenario.yaml > late.json
         world genome challenge late.json opa/scenario.yaml alertmanager/scenario.yaml --json \
             --immune alertmanager/patient.yaml");
    let results = serde_json::from_str::<Value>(&results).unwrap()["results"].take();
    assert_eq!(each(&results, "outcome"), ["reproduced", "reproduced", "not_reproduced"]);
    assert_eq!(headlines(&results[0]), [SWAPPED, LATE]);
}
