//! Checking, running and looking up transitions. They are pure and metered, so they run in this process.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use world_core::Raw;
use world_lang::{
    Limits, Options, Problem, Program, Report, Source,
    docs::{self, Kind},
};

use super::{
    Act, Payload, Step,
    paths::{LastLink, file_target},
};
use crate::{
    Error, Result,
    broker::{
        Context,
        effect::{CHECK, CLI, DISCOVER, RUN},
        grant::Target,
    },
    tools::{Findings, imported_file},
};

const OPTIONS: Options = Options {
    limits: Limits { steps: 100_000_000, memory_bytes: 256 << 20, ..Limits::DEFAULT },
    check_contracts: true,
};
const SHOWN_BYTES_MAX: usize = 64 << 10;
const PROBLEMS_SHOWN_MAX: usize = 20;

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    path: Raw,
    #[serde(default)]
    query: String,
    prove: Option<bool>,
    max_results: Option<usize>,
    stdin: Option<String>,
    args_json: Option<String>,
}

type Compiled = std::result::Result<Program, Report>;

pub fn verify(cx: &Context, payload: Payload) -> Result<Step> {
    with_program(cx, CHECK, payload, |request, compiled| match compiled {
        Ok(program) => {
            let findings = Findings::of(&program, request.prove != Some(false));
            let mut answer = json!(findings);
            (answer["ok"], answer["warnings"]) =
                (findings.problems.is_empty().into(), rendered(program.warnings()).into());
            answer
        }
        Err(report) => json!({"ok": false, "problems": rendered(&report)}),
    })
}

pub fn run(cx: &Context, payload: Payload) -> Result<Step> {
    with_program(cx, RUN, payload, |request, compiled| {
        // AILANG World's plans give `main` its argument as JSON.
        let argument =
            request.args_json.as_deref().and_then(|text| serde_json::from_str::<String>(text).ok());
        let input = argument.or(request.stdin).unwrap_or_default();
        let outcome = compiled.and_then(|program| Ok(program.main()?.run(&input, OPTIONS)));
        let (printed, errors) = match outcome {
            Ok(outcome) => match outcome.value {
                Ok(value) => (outcome.printed + &value.unwrap_or_default(), Vec::new()),
                Err(failure) => (outcome.printed, vec![failure.problem.render(false)]),
            },
            Err(report) => (String::new(), rendered(&report)),
        };
        let mut answer = as_process(errors.is_empty(), &printed, &errors.join("\n"));
        answer["admitted"] = true.into();
        answer
    })
}

pub fn docs(_: &Context, payload: Payload) -> Result<Step> {
    discover(payload, |request| {
        let mut entries = docs::search(&request.query);
        entries.truncate(request.max_results.unwrap_or(10));
        let is_listing = request.query.is_empty();
        for (rank, entry) in entries.iter_mut().enumerate() {
            if entry.kind == Kind::Example && (rank > 0 || is_listing) {
                entry.definition = format!("Ask for `example {}`.", entry.name);
            }
            entry.examples.retain(|_| !is_listing);
        }
        json!({"ok": true, "entries": entries})
    })
}

pub fn check_as_ailang(cx: &Context, payload: Payload) -> Result<Step> {
    with_program(cx, CHECK, payload, |_, compiled| {
        let report = compiled.err().unwrap_or_default();
        let errors: Vec<_> = report
            .problems()
            .iter()
            .filter(|problem| problem.is_error())
            .map(Problem::locate)
            .collect();
        let check =
            json!({"passed": errors.is_empty(), "error_count": errors.len(), "errors": errors});
        json!({"ok": errors.is_empty(), "exit_code": u8::from(!errors.is_empty()), "stdout": json!({"check": check}).to_string(), "stderr": ""})
    })
}

pub fn builtins_as_ailang(_: &Context, payload: Payload) -> Result<Step> {
    discover(payload, |_| {
        let functions = docs::search("").into_iter().filter(|entry| entry.kind == Kind::Function);
        let effect =
            |entry: &docs::Entry| if entry.definition.contains("! {") { "io" } else { "pure" };
        let lines: Vec<_> = functions
            .map(|entry| format!("{} [{}] {}\n", entry.name, effect(&entry), entry.module))
            .collect();
        as_process(true, &format!("Total: {} builtins\n{}", lines.len(), lines.concat()), "")
    })
}

pub fn examples_as_ailang(_: &Context, payload: Payload) -> Result<Step> {
    discover(payload, |request| {
        let examples =
            docs::search(&request.query).into_iter().filter(|entry| entry.kind == Kind::Example);
        as_process(true, &examples.map(|example| example.definition + "\n").collect::<String>(), "")
    })
}

pub fn cli_check(cx: &Context, payload: Payload) -> Result<Step> {
    with_program(cx, CLI, payload, |_, compiled| {
        as_process(compiled.is_ok(), "", &rendered(&compiled.err().unwrap_or_default()).join("\n"))
    })
}

pub fn cli_test(cx: &Context, payload: Payload) -> Result<Step> {
    with_program(cx, CLI, payload, |_, compiled| {
        match compiled.map(|program| Findings::of(&program, false)) {
            Ok(Findings { rows_passed, problems, .. }) => as_process(
                problems.is_empty(),
                &format!("{rows_passed} passed\n"),
                &problems.join("\n"),
            ),
            Err(report) => as_process(false, "", &rendered(&report).join("\n")),
        }
    })
}

pub fn refuse_impure(_: &Context, _: Payload) -> Result<Step> {
    Err(Error::refused("a program here has neither an environment nor a network", "Use `exec`."))
}

fn with_program(
    cx: &Context,
    effect: &'static str,
    payload: Payload,
    answer: fn(Request, Compiled) -> Value,
) -> Result<Step> {
    let request: Request = payload.parse()?;
    let path = cx.resolve(&request.path, LastLink::Follow)?;
    Step::new(
        effect,
        file_target(&path),
        Act::read(move |cx| {
            // A mistake is shown with its line, so only sources may be named, and only within the grant.
            let source = |path: &Path| match cx.resolve(path, LastLink::Follow)? {
                path if path.extension().is_some_and(|ending| ending == "ail")
                    && cx.grants[0].covers(&file_target(&path)) =>
                {
                    Ok(Source::new(Raw::new(&path).to_string(), &cx.text(&path)?))
                }
                path => Err(Error::refused(
                    format!("{} is not an .ail file that the grant covers", Raw::new(path)),
                    "",
                )),
            };
            let mut load = |import: world_lang::Request| {
                source(&imported_file(&path, import)).map_err(|error| error.to_string())
            };
            Ok(answer(request, Program::compile(source(&path)?, &mut load)))
        }),
    )
}

fn discover(payload: Payload, answer: fn(Request) -> Value) -> Result<Step> {
    let request = payload.parse()?;
    Step::new(DISCOVER, Target::whole(), Act::read(move |_| Ok(answer(request))))
}

fn rendered(report: &Report) -> Vec<String> {
    report.problems().iter().take(PROBLEMS_SHOWN_MAX).map(|problem| problem.render(false)).collect()
}

fn as_process(ok: bool, stdout: &str, stderr: &str) -> Value {
    let shown = &stdout[..stdout.floor_char_boundary(SHOWN_BYTES_MAX)];
    let mut answer =
        json!({"ok": ok, "exit_code": u8::from(!ok), "stdout": shown, "stderr": stderr});
    if shown.len() < stdout.len() {
        answer["stdout_omitted_bytes"] = (stdout.len() - shown.len()).into();
    }
    answer
}
