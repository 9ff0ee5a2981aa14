//! Pins the semantics epoch. A recorded run must replay exactly, so this snapshot may gain lines,
//! but a line may change only together with `SEMANTICS_EPOCH`.

use std::fmt::Write;

use world_core::Digest;
use world_lang::{Limits, Options, SEMANTICS_EPOCH, Stop};

use crate::support::{program, run};

const EXPRESSIONS: &str = r#"
(7 / 2, -7 / 2, 7 / -2, -7 / -2, 7 % 2, -7 % 2, 7 % -2, -7 % -2)
1 / 0
1 % 0
9223372036854775807 + 1
-9223372036854775808 - 1
4294967296 * 4294967296
-9223372036854775808 / -1
-9223372036854775808 % -1
-(-9223372036854775808)
(0.1 + 0.2, 1.0, -0.0, 5.5 % 2.0, 1e20, 1e21, 0.000001, 1.5e-7, 1.0 / 0.0, -1.0 / 0.0, 0.0 / 0.0)
let nan = 0.0 / 0.0 in (nan == nan, nan != nan, nan < 1.0, [nan] == [nan], 0.0 == -0.0)
map(floatToInt, [2.9, -2.9, 1e30, -1e30, 0.0 / 0.0])
(intToFloat(9007199254740993), "Z" < "a", "\u{ffff}" < "\u{10000}", compare("b", "ab"))
(["a\"\\\n\r\t\u{1}\${é"], (), Some(None), {b: 1, a: [Ok(2)]}, fromString("é"), size)
{b: 1 / 0, a: 9223372036854775807 + 1}
(_list_head([1]), _str_len("é"), _str_startsWith("ab", "a"), _str_eq("a", "a"), eq_String("a", "b"))
_list_nth([1], 1)
map(stringToInt, ["0", "+7", "-007", "", "-", " 1", "1.0", "1_0", "９", "9223372036854775808", "-9223372036854775808"])
map(stringToFloat, ["1", ".5", "-1e3", "", "inf", "1e999", "1,5"])
(split("", ","), split("", ""), split("é😀", ""), split("aaa", "aa"), words("\u{a0}a\u{2003}b\u{200b}"))
(substring("añb😀", 1, 9), substring("añb", -9223372036854775808, 2), substring("añb", 2, 1), find("😀a", "a"))
(toUpper("ßǆᾳᾀŉ"), toLower("İΣẞ"), trim("\u{85} é\u{3000}"), repeat("é", 3), repeat("", 9223372036854775807), join("", []))
(take(2, 1 :: [2, 3] ++ [4]), drop(3, [1] ++ [2] ++ [3, 4]), last([1] ++ [2]), zip([1, 2], chars("ab")), toInts(fromString("é")))
(sortBy(compare, ["b", "a", "c"]), filter(\n. n > 1, [1, 2]), foldr(\x xs. x :: xs, [], [1, 2]), forall i: 0..3 => i >= 0)
decode(" {\"b\": 1, \"a\": [true, null, \"\\u00e9\\ud83d\\ude00\\/\"], \"b\": -0.5e1} ")
decode("[9007199254740993, 1e-400]")
map(decode, ["", "[1,]", "{\"a\" 1}", "{1}", "[1 2]", "01", "1.", "1e999", "\"a", "\"\n\"", "\"\\x\"", "\"\\ud83d\"", "nul"])
encode(ja(map(jnum, [2.0, -0.0, 0.1, 1e20, 1e21, 1.5e-7, 0.0 / 0.0]) ++ [jint(9223372036854775807)]))
encode(jo([kv("\"", js("\\\u{8}\u{c}\n\r\t\u{0}\u{1f}/<>&é\u{2028}")), kv("\"", jo([]))]))
map(\x. getInt(jo([kv("n", jnum(x))]), "n"), [2.0, 2.5, 9223372036854775808.0, -9223372036854775808.0])
"#;

/// The least memory with which the expression does not reach that limit.
fn memory_needed(expr: &str) -> u32 {
    let program = program(&format!("export func main() -> string = show({expr})"));
    let is_short = |&memory_bytes: &u32| {
        let options =
            Options { limits: Limits { memory_bytes, ..Limits::DEFAULT }, ..Options::default() };
        program.main().unwrap().run("", options).value.is_err_and(|f| f.stop == Stop::MemoryLimit)
    };
    Vec::from_iter(0..1 << 14).partition_point(is_short) as u32
}

#[test]
fn values_and_costs() {
    let mut text = format!("{:?}\n", Limits::DEFAULT);
    for expr in EXPRESSIONS.trim().lines() {
        let outcome = run("", expr, Limits::DEFAULT);
        let value = outcome.value.map_or_else(|failure| failure.to_string(), Option::unwrap);
        let (steps, bytes) = (outcome.steps, memory_needed(expr));
        writeln!(text, "\n{expr}\n  = {value}\n  in {steps} steps and {bytes} bytes").unwrap();
    }
    insta::assert_snapshot!(format!("values_and_costs_of_epoch_{SEMANTICS_EPOCH}"), text);
}

/// A new compiler or dependency may bring new tables.
#[test]
fn unicode_tables() {
    let program = program(
        "export func main(all: string) -> string = toLower(all) ++ toUpper(all) ++ join(\"|\", words(all))",
    );
    let all: String = ('\0'..=char::MAX).collect();
    let mapped = program.main().unwrap().run(&all, Options::default()).value.unwrap().unwrap();
    let tables = format!(
        "case and space: {}\nNFC: {:?}",
        Digest::of(mapped),
        unicode_normalization::UNICODE_VERSION
    );
    insta::assert_snapshot!(format!("unicode_tables_of_epoch_{SEMANTICS_EPOCH}"), tables);
}
