//! What errors look like. Each case is a module with several mistakes, all reported in one run.

use world_lang::{Program, Source, Transition};

use crate::support::compile;

macro_rules! cases {
    ($($name:ident: $text:expr,)*) => {$(
        #[test]
        fn $name() {
            let report = compile($text).map_or_else(|report| report, |program| program.warnings().clone());
            insta::with_settings!({omit_expression => true}, { insta::assert_snapshot!(report) });
        }
    )*};
}

cases! {
    syntax_and_type_errors_together: r#"
func a(x: int) -> int = x +
func b(x: int) -> string = a(x)
func c(x int) -> int = 1
func d() -> int = c(1) + missing
"#,
    several_syntax_errors_in_one_body: r#"
func f(x: int) -> int
requires { x > }
{
  let a = [1, , 2];
  let b = (x * );
  match x { 1 -> 2, _ => if a then 1 }
}
"#,
    unclosed_brackets: r#"
func f(x: int) -> int {
  match x { 0 => g(x, 1 => 2, _ => 3 }
}
func g(x: int) -> int {
  x + 1
func h() -> bool = g(1)
"#,
    unclosed_string: r#"
func f() -> string = "one
func g() -> string = "two"
func h() -> int = "three"
"#,
    bad_literals: r#"
func a() -> int = 9223372036854775808
func b() -> float = 1e999
func c() -> string = "\d+"
func d() -> int = 0xff
func e() -> string = "${}"
func f() -> int = 1 ∗ 2
"#,
    constructs_of_later_releases: r#"
import std/fs (readFile)
import std/json (JInt)
func a(x: int) -> int = x |> a
func b(x: int) -> int = a(x)?
func c() -> () ! {IO @limit=3} = ()
func d(x: string<secret>) -> int = 1
test "adds" { 1 }
"#,
    habits_of_other_languages: r#"
// a comment
let limit = 3
func a(xs: [int]) -> int = xs[0]
func b(x: bool) -> bool = !x
func c() -> string = 'a'
func d(x: int) -> bool { if x = 1 then True else False }
func e(x: Int) -> int { return x }
func f() -> {a: int} { a: 1 }
func g() -> int { let h = func(x: int) -> int { x }; 1 }
func h(type: int) -> int = 1
"#,
    unknown_names: r#"
import std/string (lenght, map)
type Colour = Red | Green
func a(count: int) -> int = cuont + length([1])
func b(c: Color) -> Option[int] = Some(Gren)
func c(x: a) -> Colour = Colour
"#,
    mismatches: r#"
import std/option (Option, Some)
func a(n: int) -> float = n * 2
func b(n: int) -> string = if n > 0 then "yes" else n
func c(o: Option[int]) -> int = 1 + o
func d(n: int) -> Option[int] = n
func e() -> int { let xs = [1, "two"]; a }
func f(n: int) -> int requires { n } = match n { "0" => 0, _ => 1 }
"#,
    calls: r#"
import std/list (foldl)
func add(a: int, b: int) -> int = a + b
func a() -> int = add(1) + a(2) + add()
func b() -> int = foldl(\sum. \x. sum + x, 0, [1])
func c(n: int) -> (int, int) {
  let m = n
  (m, m)
}
func d() -> int { let f = \x. x(x); 1 }
"#,
    records: r#"
type Point = {x: int, height: int}
func a(p: Point) -> int = p.hieght + p.x.y
func b() -> Point = {x: 1, z: 2}
func c(p: Point) -> Point = {p | x: "1"}
func d() -> Point = {x: 1, x: 2, height: 3}
"#,
    a_record_of_unknown_type: r#"
func a() -> int { let getX = \p. p.x; 1 }
"#,
    operators: r#"
type Handler = Handler(int -> int)
func same[a](x: a, y: a) -> bool = viaAnother([x], [y])
func viaAnother[b](x: b, y: b) -> bool = x == y
func a(h: Handler) -> bool = same(h, h) && same(1, 1)
func b() -> string = "a" + "b"
func c() -> bool = [1] < [2]
func d() -> bool { let twice = \x. x + x; twice(1.5) > 0.0 && twice(true) }
"#,
    missing_cases: r#"
import std/option (Option, Some, None)
type Shape = Dot | Line(int) | Box(int, int)
func a(s: Shape) -> int = match s { Dot => 0 }
func b(o: Option[Option[bool]]) -> int = match o { None => 0, Some(None) => 1, Some(Some(true)) => 2 }
func c(xs: [int]) -> int = match xs { [] => 0, [_] => 1 }
func d(n: int) -> int = match n { 0 => 0, 1 => 1 }
func e(p: (bool, {on: bool})) -> int = match p { (true, _) => 0, (_, {on: true}) => 1 }
func f(o: Option[int]) -> int = match o { Some(n) if n > 0 => n, None => 0 }
func g(o: Option[int]) -> int { let Some(n) = o; n }
func h(s: Shape) -> int = match s { Box(w) => w, _ => 0 }
"#,
    effects: r#"
import std/io (println)
import std/list (map)
func log(line: string) -> bool ! {IO} { println(line); true }
func a() -> bool = log("a")
func b() -> [()] = map(println, ["b"])
func c() -> int ! {IO} requires { log("c") } = 1
pure func d() -> int ! {IO} = 1
"#,
    declarations: r#"
import std/list (length)
import std/string (length)
import std/option (Option)
type Node = {next: Option[Node]}
type A = Same | Other
type B = Same
func f(x: int, x: Option) -> int = 1
func f() -> int = 2
func g(a: int, b: int) -> int tests [(1, 2)] = a
func h(a: int) -> int tests [("1", true)] = a
"#,
    warnings: r#"
import std/list (map)
func map(n: int) -> int { n + 1; match n { other => 0, 1 => 1 } }
"#,
}

#[test]
fn modules() {
    let files = [
        ("lib/a", "module lib/a\nimport lib/b (two)\nfunc hidden() -> int = two()"),
        ("lib/b", "module lib/b\nimport lib/a (hidden)\nexport func two() -> int = \"2\""),
        ("lib/c", "module lib/see"),
    ];
    let entry = "module app\nimport lib/a (hidden)\nimport lib/c ()\nimport lib/d (four)\n\
                 func f() -> int = hidden() + two() + four()";
    let report = Program::compile(Source::new("app.ail", entry), &mut |request| {
        let (path, text) =
            files.iter().find(|(path, _)| *path == request.path).ok_or("no such file")?;
        Ok(Source::new(format!("{path}.ail"), text))
    });
    insta::assert_snapshot!(report.unwrap_err());
}

#[test]
fn unfit_to_publish() {
    let reports = [
        "func main(input: string) -> string = input",
        "module a",
        "module a\nfunc main(input: string) -> string = input",
        "module a\nexport func main(n: int) -> string = \"\"",
        "module a\nexport func main() -> string = \"\"",
        "module a\nexport func main(input: string) -> string ! {IO} = input",
        "module a\nimport b (c)\nexport func main(input: string) -> string = c(input)",
    ];
    let reports = reports
        .map(|text| Transition::compile(Source::new("a.ail", text)).unwrap_err().to_string());
    insta::assert_snapshot!(reports.join("\n\n"));
}
