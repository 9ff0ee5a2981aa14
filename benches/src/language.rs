//! The language, in process and through the command line.

use std::{
    fs,
    hint::black_box,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use world_lang::{Limits, Program, Source, Transition};

const WRITE: &str = include_str!("../../examples/transitions/write.ail");
const MIB: usize = 1 << 20;

pub fn measure_all() {
    let write = transition(WRITE);
    for (size, bytes) in [
        ("1 KiB", 1 << 10),
        ("100 KiB", 100 << 10),
        ("1 MiB", MIB),
        ("10 MiB", 10 * MIB),
        ("15 MiB", 15 * MIB),
    ] {
        let (input, content) = write_call(bytes);
        let plan: Value =
            serde_json::from_str(&write.call(&input, Limits::DEFAULT).unwrap()).unwrap();
        assert_eq!(plan["effects"][0]["payload"]["content"], content);
        measure(&format!("plan a write of {size}"), || write.call(&input, Limits::DEFAULT));
        measure(&format!("  serde_json alone on {size}"), || {
            serde_json::from_str::<Value>(&input).unwrap().to_string()
        });
    }

    let edits = transition(
        r#"module edits
        import std/json (decode, encode, getString, asArray, ja)
        import std/list (filter)
        import std/option (getOrElse)
        import std/string (contains)
        export func main(input: string) -> string = match decode(input) {
          Ok(all) => encode(ja(filter(\e. not contains(getOrElse(getString(e, "path"), ".."), ".."), getOrElse(asArray(all), [])))),
          Err(why) => why
        }"#,
    );
    let scan = transition(
        r#"module scan
        import std/string (length, substring)
        export func main(s: string) -> string = show(forall i: 0..length(s) => substring(s, i, i + 1) != "\u{0}")"#,
    );
    for (size, bytes) in [("1 KiB", 1 << 10), ("1 MiB", MIB), ("10 MiB", 10 * MIB)] {
        let edit = |line| json!({"line": line, "new": "b", "old": "a", "path": "src/lib.rs"});
        let input = Value::from_iter((100_000..).take(bytes.div_ceil(56)).map(edit)).to_string();
        assert!(edits.call(&input, Limits::DEFAULT).unwrap() == input);
        measure(&format!("filter {size} of small objects"), || edits.call(&input, Limits::DEFAULT));
        let text = "naïve ✓ ".repeat(bytes / 11);
        assert_eq!(scan.call(&text, Limits::DEFAULT).unwrap(), "true");
        measure(&format!("visit each character of {size}"), || scan.call(&text, Limits::DEFAULT));
    }

    for lines in [500, 5_000, 50_000] {
        let text = module(lines);
        measure(&format!("check and compile {lines} lines"), || {
            Program::standalone(Source::new("a.ail", &text)).unwrap()
        });
    }

    let spin = transition("module spin export func main(s: string) -> string = main(s)");
    measure("reach the step limit", || spin.call("", Limits::DEFAULT).unwrap_err());

    command_line();
}

fn command_line() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("write.ail", WRITE.to_owned()),
        ("500.ail", module(500)),
        ("small.json", write_call(1 << 10).0),
        ("large.json", write_call(10 * MIB).0),
    ];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    for (args, input) in [
        ("--version", None),
        ("lang check 500.ail", None),
        ("lang run write.ail", Some("small.json")),
        ("lang run write.ail", Some("large.json")),
    ] {
        measure_by(
            ClockId::Monotonic,
            &format!("world {args}{}", input.map_or_default(|name| format!(" < {name}"))),
            || {
                let stdin = input.map_or(Stdio::null(), |name| {
                    fs::File::open(folder.path().join(name)).unwrap().into()
                });
                let mut world = Command::new(crate::bench::world());
                world
                    .args(args.split(' '))
                    .current_dir(&folder)
                    .stdin(stdin)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null());
                assert!(world.status().unwrap().success());
            },
        );
    }
}

fn transition(text: &str) -> Transition {
    Transition::compile(Source::new("bench.ail", text)).unwrap()
}

/// A call of at least this size, and its content: source code, so that there is much to escape.
fn write_call(bytes: usize) -> (String, String) {
    let line = "    let total = format!(\"{} café\", price * count);\n";
    let content = line.repeat(bytes.div_ceil(line.len() + 3));
    let args = json!({"path": "src/billing/invoice.rs", "content": content, "overwrite": true});
    (json!({"phase": "plan", "args": args}).to_string(), content)
}

/// The example's declarations, over and over under new names, to this many lines that are not blank.
fn module(lines: usize) -> String {
    let (header, declarations) = WRITE.split_at(WRITE.find("\ntype ").unwrap());
    let functions = declarations.split("func ").skip(1).map(|rest| rest.split('(').next().unwrap());
    let functions: Vec<_> = functions.collect();
    let copies = lines.div_ceil(declarations.lines().filter(|line| !line.is_empty()).count());
    let copy = |number| {
        let text = declarations.replace("Request", &format!("Request{number}"));
        let rename =
            |text: String, name| text.replace(&format!("{name}("), &format!("{name}{number}("));
        functions.iter().fold(text, rename).replace("(admit,", &format!("(admit{number},"))
    };
    let body: String = (0..copies).map(copy).collect();
    format!("{header}{body}export func main(input: string) -> string = main0(input)\n")
}

/// By this thread's CPU time, which other work on the machine disturbs little.
fn measure<T>(name: &str, work: impl FnMut() -> T) {
    measure_by(ClockId::ThreadCPUTime, name, work);
}

/// Prints the median and the 90th percentile of single calls, over a second and at least five.
fn measure_by<T>(clock: ClockId, name: &str, mut work: impl FnMut() -> T) {
    let now = || Duration::try_from(clock_gettime(clock)).unwrap();
    let (start, mut times) = (now(), Vec::new());
    while times.len() < 5 || now() - start < Duration::from_secs(1) {
        let call = now();
        black_box(work());
        times.push(now() - call);
    }
    times.sort();
    let percentile = |percent| times[times.len() * percent / 100];
    println!("{name:<42}{:>10.2?}   p90 {:>10.2?}", percentile(50), percentile(90));
}
