//! Tools that people and agents add, in AILANG World's manifest and calling convention.

use serde_json::{Value, json};

use crate::{
    client::Agent,
    rig::{Rig, tool},
};

const DOUBLE: &str = r#"module double
import std/json (decode, encode, getInt, jint, jo, kv)
func double(n: int) -> int
requires { n >= 0, n < 1000 }
ensures { result >= n }
tests [(2, 4)]
{ n * 2 }
export func main(input: string) -> string = match decode(input) {
  Ok(args) => match getInt(args, "n") { Some(n) => encode(jo([kv("twice", jint(double(n)))])), None => "{\"ok\":false}" },
  Err(_) => "{}"
}"#;

/// Plans whatever its arguments say, and finishes with the results that it was given.
const ECHO: &str = r#"module echo
import std/json (decode, encode, get, getOr, jn, jo, kv)
export func main(input: string) -> string = match decode(input) {
  Ok(call) => encode(match get(call, "results") { Some(results) => jo([kv("got", results)]), None => getOr(call, "args", jn()) }),
  Err(_) => ""
}"#;

fn right(effect: &str, cost: u64) -> Value {
    json!({"effect": effect, "scope": "worktree", "cost": cost})
}

fn entry(id: &str, file: &str, effects: &[&str]) -> Value {
    json!({
        "id": id, "title": "A title", "description": "A description", "transitionFnFile": file, "semanticsEpoch": 1,
        "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"},
        "access": right(effects.first().unwrap_or(&"Workspace.Read"), 0),
        "declaredEffects": effects.iter().map(|effect| right(effect, 1)).collect::<Vec<_>>(),
    })
}

fn plan(effects: &[(&str, Value)]) -> Value {
    let effects = (1..).zip(effects).map(|(number, (effect, payload))| json!({"id": format!("e{number}"), "effect": effect, "scope": "worktree", "cost": 1, "payload": payload}));
    json!({"plan": "world/effect-plan/v1", "effects": effects.collect::<Vec<_>>(), "finish": true, "result": null})
}

fn publish(rig: &Rig, manifest: Value) -> crate::support::Seen {
    rig.export("MANIFEST", manifest);
    rig.export("ECHO", ECHO);
    rig.try_sh(r#"printf '\357\273\277%s\r\n' "$MANIFEST" > $TOP/manifest.json; printf %s "$ECHO" > $TOP/echo.ail; world tool publish $TOP/manifest.json"#)
}

#[test]
fn the_example_that_writes_overwrites_only_if_told_and_reports_a_refusal() {
    let rig = Rig::for_self();
    rig.sh("world lang docs example write > $TOP/note.ail; echo kept > old; mkdir folder");
    publish(&rig, json!([entry("note", "note.ail", &["Workspace.Write"])])).succeeded();
    let mut agent = Agent::connect(&rig, &[]);
    agent.ok("note", json!({"path": "new", "content": "1"}));
    agent.refused("note", json!({"path": "old", "content": "2"}), "exists already");
    agent.refused("note", json!({"path": "folder", "content": "2"}), "is a folder");
    agent.ok("note", json!({"path": "new", "content": "3", "overwrite": true}));
    assert_eq!(agent.sh("cat old new"), "kept\n3");
}

#[test]
fn an_agent_proposes_a_tool_which_is_vetted_approved_used_and_retired() {
    let rig = Rig::for_self();
    let Some(z3) = tool("bin") else { return };
    rig.export("PATH", format!("{}:{}", rig.sh("printf %s $PATH"), z3.display()));
    let (mut agent, mut other, proposing) = (
        Agent::connect(&rig, &["-w", "w"]),
        Agent::connect(&rig, &["-w", "other"]),
        json!({"manifest": "tools/manifest.json"}),
    );
    agent.write_file(
        "tools/manifest.json",
        &json!([entry("math.Double", "double.ail", &[])]).to_string(),
    );
    for (from, to, why) in [
        ("n * 2", "n * \"2\"", "double.ail:7"),
        ("(2, 4)", "(2, 5)", "5"),
        ("n >= 0, ", "", "with n = -"),
    ] {
        agent.write_file("tools/double.ail", &DOUBLE.replace(from, to));
        agent.refused("propose_tool", proposing.clone(), why);
    }
    agent.write_file("tools/double.ail", DOUBLE);
    let id = agent.held("propose_tool", proposing.clone());
    let shown = rig.sh("world inbox; world gc");
    assert!(
        [
            "PROVEN    math_double: the contract of `double`: verified",
            "TESTED",
            "{ n * 2 }",
            "it may use nothing"
        ]
        .iter()
        .all(|part| shown.contains(part)),
        "{shown}"
    );
    other.refused("math_double", json!({"n": 2}), "no tool named");

    // What is published is what was shown, whatever the file holds by now.
    agent.write_file("tools/double.ail", &DOUBLE.replace("n * 2", "n * n"));
    rig.as_person(&["approve", &id]).ended(0, "published 1 tool");
    other.receive(|message| message["method"] == "notifications/tools/list_changed");
    assert_eq!(other.call("math_double", json!({"n": 3}))["twice"], 6);

    let id = agent.held("propose_tool", proposing.clone());
    rig.as_person(&["approve", &id]).succeeded();
    assert_eq!(
        agent.ok("propose_tool", proposing)["tools"],
        json!([{"name": "math_double", "version": 2}])
    );
    assert_eq!(other.call("math.Double", json!({"n": 3}))["twice"], 9);
    rig.world(&["tool", "revert", "math_double", "1"]).ended(0, "revision 3");
    assert_eq!(other.call("math_double", json!({"n": 3}))["twice"], 6);
    rig.sh("world tool retire math.Double; world gc");
    assert!(!other.tools().contains(&"math_double".into()));
    other.refused("math_double", json!({"n": 3}), "was retired");
    rig.assert_sound();
}

#[test]
fn ailang_worlds_payloads_and_both_phases_work_unchanged() {
    let rig = Rig::for_user();
    let effects = [
        "Workspace.Read",
        "Workspace.Write",
        "Workspace.Delete",
        "Workspace.Exec",
        "Ailang.Check",
        "Ailang.Run",
        "Ailang.Discover",
        "Ailang.CLI",
    ];
    publish(&rig, json!([entry("ailang-echo", "echo.ail", &effects)])).succeeded();
    publish(&rig, json!([entry("ailang-echo", "echo.ail", &effects)])).ended(0, "revision 1");
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    let source = "module a\nexport func main(s: string) -> string = \"got ${s}\"\n";
    let answer = agent.call(
        "ailang_echo",
        plan(&[
            (
                "Workspace.Write",
                json!({"op": "write", "path": "a.ail", "content": source.replace("got", "old")}),
            ),
            (
                "Workspace.Write",
                json!({"op": "edit", "path": "a.ail", "old_text": "old", "new_text": "got"}),
            ),
            ("Workspace.Read", json!({"op": "read", "path": "a.ail"})),
            ("Ailang.Check", json!({"op": "ai_check", "path": "a.ail"})),
            ("Ailang.Run", json!({"path": "a.ail", "args_json": "\"it\"", "caps": ["IO"]})),
            ("Ailang.Discover", json!({"op": "builtins_list"})),
            ("Ailang.CLI", json!({"op": "test", "path": "a.ail"})),
            ("Workspace.Exec", json!({"command": "echo", "args": ["$HOME; true"]})),
            ("Workspace.Delete", json!({"op": "delete", "path": "a.ail"})),
        ]),
    );
    let got = answer["got"].as_array().unwrap();
    assert!(
        got.iter().all(|result| result["status"] == "ok"
            && result["output"]["ok"] == true
            && result["record"].is_string()),
        "{answer}"
    );
    let stdout = |at: usize| got[at]["output"]["stdout"].as_str().unwrap();
    assert_eq!(
        (got[2]["output"]["content"].as_str().unwrap(), stdout(4), stdout(7)),
        (source, "got it", "$HOME; true\n")
    );
    assert_eq!(
        serde_json::from_str::<Value>(stdout(3)).unwrap(),
        json!({"check": {"passed": true, "error_count": 0, "errors": []}})
    );
    assert!(
        stdout(5).starts_with(&format!("Total: {} builtins\n", stdout(5).lines().count() - 1))
            && stdout(5).contains("\nsplit [pure] std/string\n")
    );
    assert!(answer["world"]["plan"].is_string() && answer["world"]["effects"][8]["id"] == "e9");
    rig.assert_sound();
}

#[test]
fn a_plan_is_allowed_whole_or_not_at_all_and_its_handlers_confine_it() {
    let rig = Rig::for_user();
    rig.sh("echo CANARY > $TOP/outside");
    publish(
        &rig,
        json!([entry("echo", "echo.ail", &["Workspace.Write", "Workspace.Read", "Host.Apply"])]),
    )
    .succeeded();
    let mut agent = Agent::connect(
        &rig,
        &[
            "-w",
            "w",
            "--grant",
            "Workspace.Write=worktree:3",
            "--grant",
            "Workspace.Read=worktree:9",
            "--grant",
            "Human.Approve=worktree:9",
        ],
    );
    let write =
        |path: &str| ("Workspace.Write", json!({"op": "write", "path": path, "content": ""}));
    let mut statuses = |effects: &[(&str, Value)]| {
        let answer = agent.call("echo", plan(effects));
        assert!(!answer.to_string().contains("CANARY"));
        answer["got"]
            .as_array()
            .unwrap()
            .iter()
            .map(|result| result["status"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(statuses(&["a", "b", "c", "d"].map(write)), "skipped skipped skipped denied");
    assert_eq!(
        statuses(&[
            write("a"),
            ("Workspace.Read", json!({"op": "read", "path": "../../../outside"}))
        ]),
        "skipped denied"
    );
    assert_eq!(statuses(&[write("sub/../.git/config")]), "denied");
    assert_eq!(statuses(&[write("a"), ("Host.Apply", json!({}))]), "denied skipped");
    assert!(rig.changes(&[]).is_empty() && rig.entries("approval.requested").is_empty());
    assert_eq!(
        statuses(&[
            (
                "Workspace.Write",
                json!({"op": "edit", "path": "none", "old_text": "a", "new_text": "b"})
            ),
            write("a")
        ]),
        "ok skipped"
    );
    assert_eq!(statuses(&[write("a"), write("b")]), "ok ok");
    agent.refused(
        "echo",
        plan(&[("Workspace.Exec", json!({"command": "true"}))]),
        "did not declare Workspace.Exec",
    );
    rig.assert_sound();
}

#[test]
fn a_manifest_with_a_mistake_publishes_nothing() {
    let rig = Rig::for_user();
    let with = |key: &str, value: Value| {
        let mut changed = entry("second", "echo.ail", &[]);
        changed[key] = value;
        json!([entry("first-tool", "echo.ail", &[]), changed])
    };
    for (manifest, saying) in [
        (json!({}), "a list of 1 to 64 tools"),
        (with("id", "read".into()), "another tool has the name `read`"),
        (with("id", "first.tool".into()), "another tool has the name `first_tool`"),
        (with("inputschema", json!({})), "tool 2: unknown field `inputschema`"),
        (with("inputSchema", json!({"type": "object", "anyOf": []})), "none of anyOf"),
        (
            with("declaredEffects", json!([right("Disk.Format", 1)])),
            "no handler for the effect Disk.Format",
        ),
        (with("semanticsEpoch", 7.into()), "semantics epoch 1"),
        (with("transitionFnFile", "absent.ail".into()), "absent.ail"),
    ] {
        publish(&rig, manifest).ended(2, saying);
    }
    assert!(rig.entries("tool.published").is_empty());

    let mut own = entry(&"a very long name".replace(' ', "/").repeat(3), "echo.ail", &[]);
    own["access"] = json!({"effect": "world.apply", "scope": "world", "cost": 1});
    publish(&rig, json!([own])).succeeded();
    assert!(!rig.sh("world tool list").contains("a_very"));
    let listed = Agent::connect(&rig, &["--grant", "world.apply=world:1"]).tools();
    assert!(
        listed.len() == 2 && listed[1].len() == 32 && listed[1].starts_with("a_very_long_name"),
        "{listed:?}"
    );
}

#[test]
fn a_published_tool_pays_for_its_effects_and_keeps_to_what_it_declared() {
    let rig = Rig::for_user();
    let rights = [
        json!({"effect": "Workspace.Write", "scope": "docs/**", "cost": 0}),
        right("Workspace.Write", 1),
        right("Host.Apply", 1),
    ];
    let mut echo = entry("echo", "echo.ail", &["Workspace.Write"]);
    echo["declaredEffects"] = json!(rights);
    publish(&rig, json!([echo])).succeeded();
    rig.sh("mkdir tmp; touch tmp/a.snap; world goal set w Try --budget 'Workspace.Write=docs/**:1' --protect 'tests/*.snap'");
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    let unfinished = |effects: &[(&str, Value)]| {
        let mut plan = plan(effects);
        plan["finish"] = false.into();
        plan
    };
    let write = |path| ("Workspace.Write", json!({"op": "write", "path": path, "content": ""}));
    let free = |path| {
        let mut plan = unfinished(&[write(path)]);
        (plan["effects"][0]["scope"], plan["effects"][0]["cost"]) = ("docs/**".into(), 0.into());
        plan
    };
    agent.refused("echo", free("src/a"), "declared Workspace.Write=docs/**");
    let mut taking = free("");
    taking["effects"][0]["payload"] = json!({"op": "move", "from": "tmp/a.snap", "to": "docs/a"});
    agent.refused("echo", taking, "does not cover `tmp/a.snap`");
    agent.ok("echo", free("docs/a"));
    agent.refused("echo", free("docs/b"), "is spent");

    let moved = |from, to| ("Workspace.Write", json!({"op": "move", "from": from, "to": to}));
    agent.refused(
        "echo",
        unfinished(&[moved("tmp", "on"), moved("on", "tests")]),
        "at tests/a.snap",
    );
    agent.refused(
        "echo",
        unfinished(&[write("x"), ("Host.Apply", json!({}))]),
        "alone in its plan",
    );
    assert_eq!(rig.last_entry("call.finished")["effects"][0]["status"], "denied");
}
