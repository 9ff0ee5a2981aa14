//! Forms that programs written for AILANG use, each with the value that it must have.

use std::thread;

use world_lang::{Limits, Options, Program, RowError, Source, Stop, Transition};

use crate::support::{assert_rows_pass, codes, compile, eval_with, program};

#[track_caller]
fn assert_values(declarations: &str, cases: &[(&str, &str)]) {
    for (expr, expected) in cases {
        assert_eq!(eval_with(declarations, expr).as_deref(), Ok(*expected), "{expr}");
    }
}

#[test]
fn operators_bind_as_documented() {
    assert_values(
        "",
        &[
            ("1 + 2 * 3 - 4 / 2 % 3", "5"),
            ("10 - 3 - 2", "5"),
            ("true == 1 <= 2", "true"),
            ("not false && false", "false"),
            ("not(true) || true", "true"),
            ("true || false && false", "true"),
            ("1 :: 2 :: [3] ++ [4]", "[1, 2, 3, 4]"),
            ("- {a: 2}.a * 3", "-6"),
            ("0-1", "-1"),
            ("2 == match 1 { 1 => 2, _ => 3 }", "true"),
            ("1 + if false then 1 else 2 + 3", "6"),
            ("false && 1 / 0 == 1", "false"),
            ("true\n  && false\n  || true", "true"),
        ],
    );
}

#[test]
fn blocks_records_and_strings() {
    assert_values(
        "func point() -> {x: int, y: int} { { y: 2, x: 1 } }",
        &[
            ("{ let a = 1; let a = a + 1; a }", "2"),
            ("{ let a = 1\n let b = a\n b }", "1"),
            ("{ let (a, {x}) = (5, point()); a + x; }", "6"),
            ("{ let a = 1 }", "()"),
            ("let a = 1 in let b = 2 in a + b", "3"),
            ("point(()) == {x: 1, y: 2}", "true"),
            ("{point() | y: 5, x: 4}", "{x: 4, y: 5}"),
            ("{type: 1, result: 2}.type", "1"),
            (
                r#""a ${join("}", ["${1}", "\"${ {k: "v"}.k }"])} $5 {b} \${c}""#,
                r#"a 1}"v $5 {b} ${c}"#,
            ),
            ("\"two\nlines -- kept\"", "two\nlines -- kept"),
            (
                "{ let default = 1; let end = 2; let rec = 3; let _t = 4; default + end + rec + _t }",
                "10",
            ),
        ],
    );
}

#[test]
fn functions_are_values_and_lets_are_generic() {
    let declarations = "
        func even(n: int) -> bool = n == 0 || odd(n - 1)
        pure func odd(n: int) -> bool ! {} { n != 0 && even(n - 1) }
        func larger[a](x: a, y: a) -> a = if x > y then x else y
        func adder(n: int) -> int -> int = \\m. n + m
        func force(f: () -> int) -> int = f()
        func seven() -> int = 7";
    assert_values(
        declarations,
        &[
            ("even(10)", "true"),
            (r#"(larger(1, 2), larger("b", "a"))"#, r#"(2, "b")"#),
            ("adder(1)(2) + force(seven) + force(\\_. 1)", "11"),
            ("map(Some, map(length, [\"ab\"]))", "[Some(2)]"),
            (
                r#"{ let id = \x. x; let none = []; (id(1) :: none, id("a") :: none) }"#,
                r#"([1], ["a"])"#,
            ),
            ("{ let twice = \\x. x + x; (twice(1), twice(0.5)) }", "(2, 1.0)"),
            ("map(\\p. p.b.c, [{a: 1, b: {c: 2}}])", "[2]"),
            ("{ let get = \\p. p.b.c; get({a: 1, b: {c: 2}}) }", "2"),
            ("{ let a = 1; (\\b. \\c. \\d. (a, b, c, d))(2)(3)(4) }", "(1, 2, 3, 4)"),
            ("let k = 2 in letrec f = \\n. if n == 0 then 1 else k * f(n - 1) in f(5)", "32"),
            ("letrec f = \\n. foldl(\\sum m. sum + f(m), 1, take(n, [0, 1, 2])) in f(3)", "8"),
            (
                "(forall i: 0..3 => i < 3, forall i: 0..4 => 1 / (3 - i) == 0, forall i: 2..1 => false)",
                "(true, false, true)",
            ),
        ],
    );
}

#[test]
fn types_and_patterns() {
    let declarations = r#"
        @note("ignored", depth: 2)
        export type Tree[a] = | Leaf | Node(Tree[a], a, Tree[a]) deriving (Eq)
        type Later = Pairs[int]
        type Pairs[a] = list[(a, a)]
        type Only = ONLY
        type Same = Only
        func first(xs: List[(int, int)], _: Same) -> Later = take(1, xs)
        func shape(xs: [Option[int]]) -> string = match xs {
          [] => "none",
          Some(-1) :: [] => "minus",
          [Some(n), _] if n > 1 => "big",
          [None, ...rest] => "rest ${size(rest)}",
          _ :: _ :: _ => "many",
          [_] => "one",
        }"#;
    assert_values(
        declarations,
        &[
            ("first([(1, 2), (3, 4)], ONLY)", "[(1, 2)]"),
            ("match Node(Leaf, \"x\", Leaf) { Node(Leaf, \"x\", _) => 1, _ => 0 }", "1"),
            (
                "map(shape, [[], [Some(-1)], [Some(2), None], [None, None], [Some(1), None], [Some(1)]])",
                r#"["none", "minus", "big", "rest 1", "many", "one"]"#,
            ),
            ("match () { () => 1 }", "1"),
        ],
    );
}

#[test]
fn rows_are_read_by_the_functions_arity() {
    assert_rows_pass(&program(
        r#"
        func none() -> int tests [((), 1)] = 1
        func one(pair: (int, int)) -> int tests [((1, 2), 1), ((((-3, 4))), -3)] = match pair { (a, _) => a }
        func two(a: {n: int}, b: [Option[int]]) -> bool
        tests [(({n: 1}, [Some(1)]), true), (((({n: 1}, []))), false), ({n: 2}, [None], false),]
        { member(Some(a.n), b) }"#,
    ));
}

#[test]
fn a_wrong_row_fails_with_both_values() {
    let program = program(
        r#"func f(n: int) -> [string] tests [(1, ["2"]), (0, []), (2, ["0"])] = ["${1 / n}"]"#,
    );
    let rows: Vec<_> = program.test(Options::default()).map(|row| row.result).collect();
    let [Err(RowError::Differs { expected, actual, .. }), Err(RowError::Stopped(failure)), Ok(())] =
        &rows[..]
    else {
        panic!("{rows:?}");
    };
    assert_eq!(
        (&**expected, &**actual, failure.stop),
        (r#"["2"]"#, r#"["1"]"#, Stop::DivisionByZero)
    );
}

#[test]
fn contracts_are_evaluated_only_on_request() {
    let program = program(
        "func half(n: int) -> int requires { n >= 0 } ensures { result * 2 == n, half(0) == 0 } = n / 2
         export func main(input: string) -> [int] = map(half, [getOrElse(stringToInt(input), 0)])",
    );
    let stop = |input, check_contracts| {
        let outcome =
            program.main().unwrap().run(input, Options { check_contracts, ..Options::default() });
        outcome.value.err().map(|failure| failure.stop)
    };
    assert_eq!([stop("-2", false), stop("3", false), stop("4", true)], [None; 3]);
    assert_eq!([stop("-2", true), stop("3", true)], [Some(Stop::Requires), Some(Stop::Ensures)]);
}

#[test]
fn main_gets_option_result_and_println_unless_it_has_its_own() {
    let text = r#"type Mine = Ok | None
        func show(n: int) -> string = "mine"
        export func main() -> () ! {IO} { println(show(1)); println("${(Ok, None, Some(Err(1)))}") }"#;
    let outcome = compile(text).unwrap().main().unwrap().run("", Options::default());
    assert_eq!(
        (&*outcome.printed, outcome.value.unwrap()),
        ("mine\n(Ok, None, Some(Err(1)))\n", None)
    );
    assert_eq!(
        codes(&compile("func f() -> bool = Some(1) == Some(1)").unwrap_err()),
        ["unknown-name"; 2]
    );
}

#[test]
fn an_alias_is_expanded_where_it_was_defined() {
    let files = [
        ("world/ids", "export type Id = {text: string}"),
        (
            "world/types",
            "import world/ids (Id)\nexport type Item = {id: Id}\nexport type Box = Full(Item)",
        ),
        (
            "world/open",
            "import world/types (Box, Full as F)\nexport func open(b: Box) -> string = match b { F(i) => i.id.text }",
        ),
    ];
    let entry = r#"module app
        import world/types (Item, Full)
        import world/open (open as unpack)
        type Id = int
        export func main() -> string { let item: Item = {id: {text: "a"}}; unpack(Full(item)) }"#;
    let mut requests = Vec::new();
    let program = Program::compile(Source::new("app.ail", entry), &mut |request| {
        requests.push(request.path.to_owned());
        let (path, text) = files.iter().find(|(path, _)| *path == request.path).unwrap();
        Ok(Source::new(*path, &format!("module {path}\n{text}")))
    });
    assert_eq!(
        program.unwrap().main().unwrap().run("", Options::default()).value.unwrap().unwrap(),
        "a"
    );
    assert_eq!(requests, ["world/types", "world/ids", "world/open"]);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let text = "module a -- é\nexport func main(s: string) -> string = \"é\n${s}\"\n";
    let saved = [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.replace('é', "e\u{301}"),
    ];
    for text in saved {
        let transition = Transition::compile(Source::new("a.ail", &text)).unwrap();
        assert_eq!(transition.call("e\u{301}\r\n", Limits::DEFAULT).unwrap(), "é\ne\u{301}\r\n");
    }
}

#[test]
fn one_transition_serves_many_threads() {
    let text = include_str!("../../../../examples/transitions/write.ail");
    let transition = Transition::compile(Source::new("write.ail", text)).unwrap();
    thread::scope(|scope| {
        for worker in 0..4 {
            let transition = &transition;
            scope.spawn(move || {
                for call in 0..50 {
                    let content = format!("{worker}\n\"{call}é");
                    let input = serde_json::json!({"phase": "plan", "args": {"path": "a", "content": content}});
                    let plan = transition.call(&input.to_string(), Limits::DEFAULT).unwrap();
                    let plan: serde_json::Value = serde_json::from_str(&plan).unwrap();
                    assert_eq!(plan["effects"][0]["payload"]["content"], content);
                }
            });
        }
    });
}
