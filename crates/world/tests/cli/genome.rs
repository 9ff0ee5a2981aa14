use insta::assert_snapshot;

use crate::support::{examples, json_of, shell};

#[test]
fn the_same_mechanism_has_the_same_id_wherever_it_is_found() {
    let folder = examples();
    let id = |arguments| {
        json_of(&folder, &format!("world genome extract examples/{arguments}"))["id"].clone()
    };
    assert_eq!(id("payout/scenario.yaml"), id("revoked-permission/scenario.yaml"));
    assert_ne!(id("payout/scenario.yaml"), id("revoked-permission/scenario.yaml --finding 2"));
}

#[test]
fn a_challenge_has_three_outcomes_and_a_control_must_not_reproduce() {
    let folder = examples();
    shell(
        &folder,
        "world genome extract examples/revoked-permission/scenario.yaml --finding 2 > trigger.json",
    );
    shell(&folder, "world genome extract examples/payout/scenario.yaml > late.json");
    for (arguments, outcome, status) in [
        ("late.json examples/revoked-permission/scenario.yaml", "reproduced", 0),
        ("late.json examples/payout/repaired.yaml", "not_reproduced", 1),
        ("late.json examples/payout/repaired.yaml --max-delay 1h", "reproduced", 0),
        ("late.json examples/payout/repaired.yaml --budget 1", "unknown", 2),
        ("late.json --immune examples/payout/repaired.yaml", "not_reproduced", 0),
        ("late.json --immune examples/payout/scenario.yaml", "reproduced", 1),
        ("trigger.json examples/failover/scenario.yaml", "preconditions_unmet", 1),
    ] {
        let line = format!("world genome challenge {arguments} --json");
        assert_eq!(json_of(&folder, &line)["results"][0]["outcome"], outcome, "{arguments}");
        assert_eq!(shell(&folder, &line).status, Some(status), "{arguments}");
    }
    assert_snapshot!(shell(
        &folder,
        "world genome challenge trigger.json examples/failover/scenario.yaml"
    ));
}

#[test]
fn what_is_not_a_genome_or_has_none_is_refused() {
    let line = "cd examples/payout
        world genome extract repaired.yaml; echo $?
        world genome extract scenario.yaml --finding 9; echo $?
        echo '{}' | world genome challenge - scenario.yaml; echo $?";
    assert_snapshot!(shell(examples(), line));
}
