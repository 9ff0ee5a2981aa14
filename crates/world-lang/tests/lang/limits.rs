//! No source or input may crash or hang the host. What could recurse deeply runs on a small stack.

use std::thread;

use world_lang::{Limits, Options, Program, RowError, SOURCE_BYTES_MAX, Source, Stop};

use crate::{
    exercise::exercise,
    support::{codes, compile, eval_with, program, run},
};

fn on_small_stack(test: impl FnOnce() + Send + 'static) {
    thread::Builder::new().stack_size(256 << 10).spawn(test).unwrap().join().unwrap();
}

#[track_caller]
fn assert_refused(text: &str, code: &str) {
    let report = compile(text).err().unwrap_or_else(|| panic!("accepted: {text:.80}"));
    assert_eq!(codes(&report).first(), Some(&code), "{text:.80}");
}

fn numbered(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// Ways to nest: what comes before, the innermost part, and what comes after.
const NESTINGS: [(&str, &str, &str); 14] = [
    ("(", "1", ")"),
    ("[", "1", "]"),
    ("{", "1", "}"),
    ("{a: ", "1", "}"),
    ("Some(", "1", ")"),
    ("not ", "true", ""),
    ("\\x. ", "1", ""),
    ("\"${", "1", "}\""),
    ("1 :: ", "[]", ""),
    ("", "1", " + 1"),
    ("if false then 0 else ", "1", ""),
    ("let a = 1 in ", "a", ""),
    ("match 1 { _ => ", "1", "}"),
    ("forall i: 0..1 => ", "true", ""),
];

#[test]
fn nesting_works_up_to_the_limit_and_is_refused_beyond() {
    on_small_stack(|| {
        for (before, inner, after) in NESTINGS {
            let nest = |depth| format!("{}{inner}{}", before.repeat(depth), after.repeat(depth));
            assert!(eval_with("", &nest(1_900)).is_ok(), "{before}{after}");
            let claim = format!(
                "module a import std/option (Some) func f() -> () ensures {{ true }} {{ let _ = {} }}",
                nest(1_900)
            );
            assert_eq!(exercise(&claim), [""; 0]);
            let text = format!("export func main() -> string = show({})", nest(20_000));
            assert_refused(&text, "nesting-limit");
        }
        let many = |text: &str| text.repeat(20_000);
        for text in [
            format!("type A = {}int{}", many("["), many("]")),
            format!("type A = {}int", many("int -> ")),
            format!("func f(x: int) -> int = x{}", many(".a")),
            format!("func f(x: int) -> int = f{}", many("()")),
            format!("func f(x: [int]) -> int = match x {{ [{}] => 1, _ => 0 }}", many("1, ")),
            format!("func f(x: int) -> int = match x {{ {}y{} => 1 }}", many("("), many(")")),
            numbered(20_000, "\n", |i| format!("type A{i} = [A{}]", i + 1)) + "\ntype A20000 = int",
        ] {
            assert_refused(&text, "nesting-limit");
        }
    });
}

#[test]
fn long_flat_programs_are_accepted() {
    on_small_stack(|| {
        let n = 10_000;
        let lets = numbered(n, ";", |i| format!("let a{} = a{i} + 1", i + 1));
        assert_eq!(eval_with("", &format!("{{ let a0 = 0; {lets}; a{n} }}")).unwrap(), "10000");
        let sum = format!("type T = {}", numbered(n, "|", |i| format!("C{i}(bool)")));
        let arms = numbered(n, ",", |i| format!("C{i}(true) => {i}, C{i}(false) => 0"));
        assert_eq!(eval_with(&sum, &format!("match C9999(true) {{ {arms} }}")).unwrap(), "9999");
        let record = numbered(n, ",", |i| format!("f{i}: {i}"));
        let reads = numbered(n, ",", |i| format!("r.f{i}"));
        assert_eq!(
            eval_with("", &format!("let r = {{{record}}} in last([{reads}])")).unwrap(),
            "Some(9999)"
        );
        let calls =
            numbered(n, "\n", |i| format!("func f{i}(x: Option[int]) -> bool = f{}(x)", i + 1));
        assert_eq!(
            eval_with(&format!("{calls}\nfunc f{n}[a](x: a) -> bool = x == x"), "f0(None)")
                .unwrap(),
            "true"
        );
    });
}

#[test]
fn exponential_types_are_shared_or_refused() {
    on_small_stack(|| {
        let doubling = |name: &str| {
            numbered(200, ";", |i| format!("let {name}{} = ({name}{i}, {name}{i})", i + 1))
        };
        let shared = format!(
            "func f() -> int {{ let g = \\a0 b0. {{ {}; {}; [a200, b200] }}; g(1, 2) }}",
            doubling("a"),
            doubling("b")
        );
        let report = compile(&shared).unwrap_err();
        assert_eq!(codes(&report), ["type-mismatch"]);
        assert!(report.problems()[0].diagnostic.message.len() < 400);

        let squaring = numbered(40, ";", |i| format!("let f{} = \\x. f{i}(f{i}(x))", i + 1));
        assert_refused(
            &format!("func f() -> int {{ let f0 = \\x. (x, x); {squaring}; 1 }}"),
            "type-limit",
        );
        assert_refused(
            &format!("func f() -> int {{ let a0 = \\x. x; {}; 1 }}", doubling("a")),
            "type-limit",
        );
        let aliases = numbered(40, "\n", |i| format!("type A{}[a] = A{i}[A{i}[a]]", i + 1));
        assert_refused(&format!("type A0[a] = (a, a)\n{aliases}"), "type-limit");
    });
}

#[test]
fn a_match_that_encodes_a_hard_problem_is_refused() {
    // The arms cover every case only because 10 pigeons do not fit in 9 holes.
    let (pigeons, holes) = (10, 9);
    let arm = |test: &dyn Fn(usize, usize) -> &'static str| {
        format!(
            "({}) => 0",
            numbered(pigeons * holes, ",", |i| test(i % pigeons, i / pigeons).to_owned())
        )
    };
    let mut arms = Vec::new();
    for a in 0..pigeons {
        arms.push(arm(&|pigeon, _| if pigeon == a { "false" } else { "_" }));
        for (b, shared) in (0..a).flat_map(|b| (0..holes).map(move |hole| (b, hole))) {
            arms.push(arm(&|pigeon, hole| {
                if hole == shared && [a, b].contains(&pigeon) { "true" } else { "_" }
            }));
        }
    }
    let columns = vec!["bool"; pigeons * holes].join(",");
    assert_refused(
        &format!("func f(x: ({columns})) -> int = match x {{ {} }}", arms.join(",")),
        "match-limit",
    );
}

#[test]
fn sizes_and_counts_are_bounded() {
    assert_refused(&" ".repeat(SOURCE_BYTES_MAX), "source-limit");
    assert_refused(&format!("func {}() -> int = 1", "a".repeat(256)), "name-limit");
    assert_refused(&format!("import {}a ()", "a/".repeat(128)), "name-limit");
    assert_refused(&format!("func f() -> int ! {{{}}} = 1", "IO,".repeat(65)), "effect-limit");
    let generic = format!("func f[{}]() -> () = ()", numbered(2_000, ",", |i| format!("a{i}")));
    assert_refused(
        &format!("{generic} func g() -> () {{ {} }}", "f();".repeat(2_000)),
        "type-limit",
    );
    for mistake in ["func f() -> int = +\n", "func f() -> int = x\n", "import std/no (a)\n"] {
        let codes = codes(&compile(&mistake.repeat(5_000)).unwrap_err());
        assert_eq!((codes.len(), codes[200]), (201, "too-many-errors"));
    }
    on_small_stack(|| {
        let endless =
            Program::compile(Source::new("a.ail", "module a import m0 ()"), &mut |request| {
                let next = request.path[1..].parse::<u32>().unwrap() + 1;
                Ok(Source::new(request.path, &format!("module {} import m{next} ()", request.path)))
            });
        assert_eq!(codes(&endless.unwrap_err()), ["module-limit"]);
    });
}

const LOOPS: &str = r#"
    type Tree = Leaf | Node(Tree, Tree)
    func spin(n: int) -> int = spin(n)
    func count(n: int) -> int = if n == 0 then 0 else 1 + count(n - 1)
    func times[a](n: int, f: a -> a, x: a) -> a = if n == 0 then x else times(n - 1, f, f(x))
    func wide() -> Tree = times(100, \t. Node(t, t), Leaf)
    func deep() -> Tree = times(50000, \t. Node(t, Leaf), Leaf)"#;

#[test]
fn each_run_time_limit_is_named() {
    let limits = Limits { steps: 2_000_000, memory_bytes: 1 << 20, depth: 10_000 };
    for (expr, stop, message) in [
        ("spin(1)", Stop::StepLimit, "limit of 2000000 steps"),
        ("forall i: 0..9223372036854775807 => true", Stop::StepLimit, "steps"),
        ("wide() == wide()", Stop::StepLimit, "steps"),
        (
            "let s = repeat(\"a\", 99999) in forall i: 0..999 => not contains(s, \"b\")",
            Stop::StepLimit,
            "steps",
        ),
        ("count(10000)", Stop::DepthLimit, "depth limit of 10000 calls"),
        ("wide()", Stop::MemoryLimit, "memory limit of 1048576 bytes"),
        ("repeat(\"ab\", 9223372036854775807)", Stop::MemoryLimit, "memory"),
        ("times(99, \\s. s ++ s, \"a\")", Stop::MemoryLimit, "memory"),
        ("times(99, \\xs. xs ++ xs, [1])", Stop::MemoryLimit, "memory"),
        ("encode(times(99, \\j. ja([j, j]), js(repeat(\"a\", 99))))", Stop::MemoryLimit, "memory"),
        ("decode(repeat(\"[\", 999999))", Stop::MemoryLimit, "memory"),
    ] {
        let failure = run(LOOPS, expr, limits).value.unwrap_err();
        assert!(failure.stop == stop && failure.to_string().contains(message), "{expr}: {failure}");
    }
    assert_eq!(run(LOOPS, "count(9999)", limits).value.unwrap().unwrap(), "9999");
    let bottomless = Limits { depth: u32::MAX, ..limits };
    assert_eq!(run(LOOPS, "count(-1)", bottomless).value.unwrap_err().stop, Stop::MemoryLimit);
}

#[test]
fn a_run_needs_exactly_the_steps_that_it_reports() {
    let expr = "encode(ja(map(js, sortBy(compare, chars(\"héllo\")))))";
    let steps = run("", expr, Limits::DEFAULT).steps;
    let within = |steps| run("", expr, Limits { steps, ..Limits::DEFAULT }).value.is_ok();
    assert_eq!((within(steps), within(steps - 1)), (true, false));
}

#[test]
fn deep_values_are_compared_shown_encoded_and_dropped() {
    on_small_stack(|| {
        let nested = r#"repeat("[", 50000) ++ repeat("]", 50000)"#;
        for expr in [
            "deep() == deep() && length(show(deep())) == 600004".to_owned(),
            format!(
                "match decode({nested}) {{ Ok(j) => encode(j) == {nested} && j == j, _ => false }}"
            ),
            "times(50000, \\f. \\n. f(n + 1), \\n. n)(0) == 50000".to_owned(),
        ] {
            assert_eq!(eval_with(LOOPS, &expr).as_deref(), Ok("true"), "{expr}");
        }
    });
}

#[test]
fn tail_calls_take_no_depth() {
    let declarations = "
        func even(n: int) -> bool = n == 0 || { let m = n - 1; match m { 0 => false, _ => even(m - 1) } }";
    let expr =
        "even(20000) && any(\\c. c == \"b\", map(toLower, chars(repeat(\"A\", 20000) ++ \"B\")))
        && letrec go = \\n. if n == 0 then true else go(n - 1) in go(20000)";
    let outcome = run(declarations, expr, Limits { depth: 4, ..Limits::DEFAULT });
    assert_eq!(outcome.value.unwrap().unwrap(), "true");
}

/// Steps stand for time here, since every built-in pays for its work in them.
#[test]
fn loops_over_large_values_are_linear() {
    for expr in [
        r#"let s = repeat("é", #) in forall i: 0..length(s) => substring(s, i, i + 1) == "é""#,
        r#"times(#, \s. substring(s, 1, length(s)), repeat("é", #))"#,
        r#"length(times(#, \s. "${s}${1}é", ""))"#,
        r#"let xs = chars(repeat("a", #)) in forall i: 0..size(xs) => nth(xs, i) != None"#,
        r#"size(times(#, \xs. [1] ++ xs, []))"#,
    ] {
        let steps = |n: &str| {
            let outcome = run(LOOPS, &expr.replace('#', n), Limits::DEFAULT);
            outcome.value.map(|_| outcome.steps).unwrap()
        };
        assert!(steps("20000") <= 11 * steps("2000"), "{expr}");
    }
}

#[test]
fn many_looping_rows_share_a_budget() {
    let program =
        program(&format!("func f(n: int) -> int tests [{}] = f(n)", "(1, 1),".repeat(20)));
    let options =
        Options { limits: Limits { steps: 1_000, ..Limits::DEFAULT }, ..Options::default() };
    let not_run = program.test(options).filter(|row| matches!(row.result, Err(RowError::NotRun)));
    assert_eq!(not_run.count(), 12);
}
