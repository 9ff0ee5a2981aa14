use std::{fs, os::unix::fs::PermissionsExt};

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{REPOSITORY, Seen, WORLD, folder_with, shell, world_in};

const ECHO: (&str, &str) = ("echo.ail", "module echo\nexport func main(s: string) -> string = s");
const CLAIMS: (&str, &str) = (
    "claims.ail",
    "module claims
func next(n: int) -> int ensures { result > n } = n + 1
func same(n: int) -> int ensures { result == n } = n
func half(x: float) -> float ensures { result == result } = x / 2.0",
);

/// Without Z3 the test is skipped, except in CI.
fn has_z3() -> bool {
    let is_found = shell("/", "z3 --version").status == Some(0);
    if !is_found {
        crate::rig::skip("it needs z3 on PATH, which scripts/test installs");
    }
    is_found
}

fn parsed(seen: &Seen) -> Value {
    assert_eq!(seen.stderr, "");
    serde_json::from_str(&seen.stdout).unwrap()
}

/// Each `ail` block is saved under its module's name, and each `console` block must be what is seen.
#[test]
fn the_guide_is_true() {
    if !has_z3() {
        return;
    }
    let guide = fs::read_to_string(format!("{REPOSITORY}/docs/language.md")).unwrap();
    let folder = folder_with(&[]);
    let mut commands = 0;
    for block in guide.split("```").skip(1).step_by(2) {
        if let Some(source) = block.strip_prefix("ail\n") {
            let name = source.split_whitespace().nth(1).unwrap();
            fs::write(folder.path().join(format!("{name}.ail")), source).unwrap();
            continue;
        }
        for exchange in block.strip_prefix("console").unwrap().split("\n$ ").skip(1) {
            let (line, expected) = exchange.split_once('\n').unwrap();
            assert_eq!(
                shell(&folder, &format!("{line} 2>&1")).to_string().trim_end(),
                expected.trim_end()
            );
            commands += 1;
        }
    }
    assert_eq!(commands, guide.matches("\n$ ").count());
}

#[test]
fn the_examples_pass_their_rows_and_proofs() {
    let examples = format!("{REPOSITORY}/examples/transitions");
    let line =
        "world lang check --transition read.ail write.ail && world lang test --contracts *.ail";
    assert_snapshot!(shell(&examples, line));
    assert_snapshot!(shell(
        &examples,
        r#"world lang run read.ail '{"phase":"plan","args":{"path":"a/../.."}}'"#
    ));
    if has_z3() {
        assert_snapshot!(shell(&examples, "world lang prove *.ail"));
    }
}

#[test]
fn check_reports_errors_as_text_or_json() {
    let folder =
        folder_with(&[ECHO, ("bad.ail", "module bad\nfunc f(count: int) -> int = \"é\" ++ cuont")]);
    assert_snapshot!(shell(&folder, "world lang check echo.ail bad.ail"));
    let seen = shell(&folder, "world lang check --json bad.ail");
    let report = parsed(&seen);
    assert_eq!((seen.status, &report["ok"]), (Some(1), &json!(false)));
    assert_eq!(
        report["diagnostics"][1],
        json!({
            "severity": "error", "code": "unknown-name", "message": "unknown name `cuont`",
            "file": "bad.ail", "line": 2, "column": 36, "help": "did you mean `count`?",
        })
    );
    for command in ["test", "prove", "run"] {
        let seen = shell(&folder, &format!("world lang {command} bad.ail --json"));
        assert_eq!((seen.status, &parsed(&seen)["diagnostics"]), (Some(1), &report["diagnostics"]));
    }
}

#[test]
fn a_file_that_cannot_be_read_is_trouble() {
    let folder = folder_with(&[]);
    fs::write(folder.path().join("latin1.ail"), b"module a -- caf\xe9").unwrap();
    let line = "for file in missing.ail latin1.ail . /dev/zero; do world lang check $file 2>&1; echo $?; done";
    assert_snapshot!(shell(&folder, line));
}

#[test]
fn imports_are_found_from_any_folder() {
    let importer =
        |name| format!("module {name}\nimport lib/n (n)\nexport func main() -> int = n()");
    let folder = folder_with(&[
        ("src/lib/n.ail", "module lib/n\nexport func n() -> int = 7"),
        ("src/app/main.ail", &importer("app/main")),
        ("src/smoke.ail", &importer("any/name")),
        ("elsewhere.ail", &importer("elsewhere")),
    ]);
    let line = "world lang run src/app/main.ail; world lang run src/smoke.ail; world lang run elsewhere.ail --root src
        (cd src/app; world lang run main.ail); world lang check elsewhere.ail";
    assert_snapshot!(shell(&folder, line));
}

#[test]
fn a_failed_row_shows_where_long_values_differ() {
    let text = r#"module a
import std/string (repeat)
func f(n: int) -> string tests [
  (0, ""),
  (1, "ab"),
  (200, repeat("a", 150) ++ "b")
] = repeat("a", n)"#;
    let folder = folder_with(&[("a.ail", text)]);
    assert_snapshot!(shell(&folder, "world lang test a.ail"));
    let report = parsed(&shell(&folder, "world lang test a.ail --json"));
    assert_eq!(
        [&report["passed"], &report["failed"], &report["rows"][1]["actual"]],
        [&json!(1), &json!(2), &json!("\"a\"")]
    );
}

#[test]
fn run_takes_input_and_names_what_stopped_it() {
    let text = "module a
func down(n: int) -> int = 1 / n + down(n - 1)
export func main() -> int ! {IO} { println(\"begun\"); 1 + down(5) }";
    let folder = folder_with(&[ECHO, ("a.ail", text)]);
    assert_eq!(shell(&folder, r"printf 'é\033\n' | world lang run echo.ail").stdout, "é\x1b\n\n");
    assert_eq!(parsed(&shell(&folder, "world lang run echo.ail -1 --json"))["value"], "-1");
    assert_snapshot!(shell(&folder, "world lang run a.ail"));
    for (option, limit) in [("steps 3", "step"), ("depth 3", "depth"), ("memory 3B", "memory")] {
        let report =
            parsed(&shell(&folder, &format!("world lang run a.ail --json --max-{option}")));
        assert_eq!(report["diagnostics"][0]["code"], format!("{limit}-limit"));
    }
    assert_snapshot!(shell(
        &folder,
        "world lang run echo.ail --max-memory 99B < /dev/zero; world lang run a.ail x"
    ));
    assert_eq!(
        shell(&folder, "head -c 999999 /dev/zero | world lang run echo.ail | true").stderr,
        ""
    );
}

#[test]
fn only_verified_contracts_exit_0() {
    if !has_z3() {
        return;
    }
    let folder = folder_with(&[
        CLAIMS,
        ("wrong.ail", "module a\nfunc f(s: string) -> bool ensures { result } = s != \"\\u{1b}é\""),
    ]);
    assert_snapshot!(shell(&folder, "world lang prove claims.ail"));
    assert_eq!(shell(&folder, "world lang prove claims.ail --allow-skipped").status, Some(0));
    let seen = shell(&folder, "world lang prove claims.ail wrong.ail --json");
    let (report, wrong) = (parsed(&seen), json!({"s": "\"\\u{1b}é\""}));
    let functions = report["functions"].as_array().unwrap().iter();
    let verdicts: Vec<_> =
        functions.map(|f| format!("{} {}", f["name"], f["verdict"]).replace('"', "")).collect();
    assert_eq!(verdicts, ["next verified", "same verified", "half skipped", "f counterexample"]);
    assert_eq!((seen.status, &report["functions"][3]["arguments"]), (Some(1), &wrong));
    assert!(report["solver"].as_str().unwrap().starts_with("Z3 version"));
}

#[test]
fn a_missing_or_broken_solver_is_never_a_pass() {
    let folder = folder_with(&[
        CLAIMS,
        ("crashes", "#!/bin/sh\necho unsat; kill -KILL $$"),
        ("slow", "#!/bin/sh\necho timeout"),
    ]);
    assert_snapshot!(shell(
        &folder,
        &format!("PATH=/nowhere '{WORLD}' lang prove claims.ail --allow-skipped")
    ));
    for (solver, verdict) in [("./crashes", "error"), ("./slow", "unknown"), ("true", "error")] {
        let _ = fs::set_permissions(folder.path().join(solver), fs::Permissions::from_mode(0o755));
        let seen =
            world_in(folder.path(), &["lang", "prove", "claims.ail", "--json", "--z3", solver]);
        assert_eq!(
            (seen.status, &parsed(&seen)["functions"][0]["verdict"]),
            (Some(2), &json!(verdict))
        );
    }
}

#[test]
fn docs_finds_functions_and_examples() {
    assert_snapshot!(shell("/", "world lang docs stable sort; world lang docs zebra"));
    let example =
        shell("/", "world lang docs example write | world lang check --transition /dev/stdin");
    assert_eq!(example.status, Some(0));
    assert_eq!(
        parsed(&shell("/", "world lang docs --json getInt"))["entries"][0]["module"],
        "std/json"
    );
}
