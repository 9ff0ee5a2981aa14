//! The tools for the language, and the built-in plans that are written in it.

use serde_json::json;

use crate::{client::Agent, rig::Rig};

#[test]
fn the_language_tools_check_run_and_look_up() {
    let rig = Rig::for_self();
    let Some(z3) = crate::rig::tool("bin") else { return };
    rig.export("PATH", format!("{}:{}", rig.sh("printf %s $PATH"), z3.display()));
    let mut agent = Agent::connect(&rig, &[]);
    agent.write_file("lib/half.ail", "module lib/half\nexport func half(n: int) -> int\nensures { result <= n }\ntests [(4, 2)]\n{ n / 2 }");
    agent.write_file("lib/main.ail", "module lib/main\nimport lib/half (half)\nexport func main(name: string) -> string = \"${name} ${half(8)}\"");
    assert_eq!(
        agent.ok("lang_run", json!({"path": "lib/main.ail", "input": "half is"}))["stdout"],
        "half is 4"
    );
    let checked = agent.call("lang_check", json!({"path": "lib/half.ail"}));
    assert_eq!(
        (&checked["ok"], &checked["rows_passed"], &checked["contracts"][0]["verdict"]),
        (&false.into(), &1.into(), &"counterexample".into())
    );
    agent.write_file("bad.ail", "module bad\nfunc f() -> int = \"a\"");
    assert!(
        agent.call("lang_check", json!({"path": "bad.ail"}))["problems"][0]
            .as_str()
            .unwrap()
            .contains("bad.ail:2")
    );
    assert_eq!(
        agent.ok("lang_docs", json!({"query": "startsWith"}))["entries"][0]["module"],
        "std/string"
    );
}

#[test]
fn the_built_in_plans_pass_their_rows_and_their_contracts_are_proved_and_say_something() {
    let Some(z3) = crate::rig::tool("bin/z3") else { return };
    let rig = Rig::for_self();
    rig.export("TOOLS", concat!(env!("CARGO_MANIFEST_DIR"), "/../world-kernel/tools"));
    rig.sh("world lang test --contracts $TOOLS/*.ail");
    let proofs: serde_json::Value = serde_json::from_str(
        &rig.sh(&format!("world lang prove --json --z3 {} $TOOLS/*.ail", z3.display())),
    )
    .unwrap();
    let functions = proofs["functions"].as_array().unwrap();
    assert!(
        functions.len() >= 19
            && functions
                .iter()
                .all(|proof| proof["verdict"] == "verified" && proof["notes"] == json!([])),
        "{proofs}"
    );
}
