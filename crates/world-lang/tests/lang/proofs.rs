//! Verdicts from the real Z3. Most refuted claims here are ones that a careless encoding proves.

use std::cell::RefCell;

use world_lang::prove::{Effort, Solver, SolverError, Verdict};

use crate::support::{Z3, program};

/// Each function's name begins with its verdict, and ends with the codes of its notes.
#[track_caller]
fn assert_verdicts(text: &str) {
    let Some(z3) = Z3::find() else { return };
    let program = program(text);
    let mut wrong = Vec::new();
    let mut proofs = 0;
    for proof in program.prove(&z3, Effort::DEFAULT) {
        let mut words = proof.function.split('_');
        let (verdict, notes): (_, Vec<_>) = (words.next().unwrap(), words.skip(1).collect());
        let found: Vec<_> =
            proof.notes.iter().map(|note| note.code().replace("-body", "")).collect();
        if !proof.verdict.name().starts_with(verdict) || notes != found {
            wrong.push(format!("{proof:?}").chars().take(400).collect::<String>());
        }
        proofs += 1;
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(proofs, text.matches("ensures").count());
}

#[test]
fn division_truncates_and_must_be_defined() {
    assert_verdicts(
        "
        func verified_truncates(a: int) -> int requires { a == -7 } ensures { result == -3, a % 2 == -1 } = a / 2
        func verified_signs(a: int) -> int ensures { a / -3 == -(a / 3), a < 0 || result >= 0 } = a % -3
        func counter_euclid(a: int) -> int ensures { result >= 0 } = a % 2
        func counter_zero(a: int, b: int) -> int ensures { true } = a / b
        func counter_unused(b: int) -> int ensures { true } { let _ = 1 % b; 0 }
        func counter_inRequires(b: int) -> int requires { 1 / b < 5 } ensures { true } = 0
        func counter_inEnsures(b: int) -> int ensures { 0 / b == 0 / b } = 0
        func verified_guarded(b: int) -> bool requires { b != 5, 1 / (b - 5) < 9 } ensures { true } = b == 0 || 1 / b > 0
        func verified_inGuard(b: int) -> int ensures { result < 3 } = match b { 0 => 0, n if 1 / n > 0 => 1, _ => 2 }
        func verified_least_overflow(a: int, b: int) -> int requires { b != 0 } ensures { true } = a / b",
    );
}

#[test]
fn integers_have_64_bits() {
    assert_verdicts(
        "
        func verified_range(a: int, r: {n: int}, xs: [int]) -> int
          ensures { result <= 9223372036854775807, r.n >= -9223372036854775808 } = getOrElse(head(xs), a)
        func verified_next_overflow(a: int) -> int ensures { result > a, result <= 9223372036854775807 } = a + 1
        func verified_bounded(a: int) -> int requires { a < 100 } ensures { result > a } = a + 1
        func verified_negation_overflow(a: int) -> int ensures { result >= 0 } = if a < 0 then -a else a
        func counter_faultFirst(b: int) -> int ensures { true } { let a = 1 / b; 9223372036854775807 + 1 }
        func counter_untakenBranch(a: int) -> int ensures { result != 0 || a < 0 } =
          if a < 9223372036854775807 then {n: a + 1}.n else 0
        func unknown_clauseOverflows(a: int) -> int ensures { 9223372036854775807 + 1 < 0 } = a
        func counter_clauseMayOverflow(a: int) -> int requires { a > 0 } ensures { a * 2 < 10 } = a
        func verified_never_vacuous_overflow() -> int ensures { false } = 9223372036854775807 + 1",
    );
}

#[test]
fn strings_count_code_points_and_clamp() {
    assert_verdicts(
        r#"
        func verified_accent() -> int ensures { result == 3 } = length("é😀\\")
        func verified_backslash() -> int ensures { result == 7 } = length("\\u{41}\"")
        func verified_injection(s: string) -> bool requires { s == "\")) (assert false) ;\n" } ensures { result } = length(s) == 21
        func verified_clamp(s: string) -> string requires { length(s) > 2 } ensures { length(result) == 2 } = substring(s, -5, 2)
        func verified_end(s: string) -> string requires { length(s) > 4 } ensures { length(result) == 1 } = substring(s, 2, 3)
        func counter_negativeStart(s: string) -> string ensures { result == "" } = substring(s, -1, 1)
        func verified_prefix(a: string, b: string) -> string ensures { startsWith(result, a), endsWith(result, b) } = "${a}/${b}"
        func verified_shown(n: int) -> string requires { n == -12 } ensures { result == "-12true" } = "${n}${n < 0}"
        func verified_found(s: string) -> int ensures { (result >= 0) == contains(s, "=") } = find(s, "=")
        func counter_long(s: string) -> bool ensures { result } = length(s) < 4096
        func verified_lengthsAdd(a: string, b: string) -> int ensures { result >= 0 } = length(a) + length(b)
        func verified_segments(p: string) -> bool
          ensures { result == (p == ".." || startsWith(p, "../") || endsWith(p, "/..") || contains(p, "/../")) } =
          contains("/${p}/", "/../")
        func counter_quoted(s: string) -> bool ensures { result } = s != "\"\\u{41}é\u{0}"
        func counter_greatest(s: string) -> bool requires { length(s) == 1 } ensures { result } = s <= "\u{1ffff}"
        func skipped_beyondAlphabet(s: string) -> bool requires { length(s) == 1 } ensures { result } = s <= "\u{2ffff}""#,
    );
}

#[test]
fn records_sums_lists_and_floats() {
    assert_verdicts(
        r#"
        type Score = {name: string, value: float, seen: [Score2], raw: bytes, extra: Json}
        type Score2 = Low | High(float)
        type Even = Zero | After(Odd)
        type Odd = Next({even: Even})
        func verified_unread(s: Score) -> Score ensures { result.name == "a", result.seen == [] } = {s | name: "a", seen: []}
        func counter_unread(s: Score) -> bool ensures { result } = s.name != "a"
        func counter_nan(s: Score2) -> bool ensures { result } = s == s
        func counter_unordered(x: float) -> bool ensures { result } = x < 1.0 || x >= 1.0
        func verified_floats(x: float) -> bool requires { x > 0.5 } ensures { result, 0.0 == -0.0 } = -x < -0.25
        func skipped_nanInList(xs: [float]) -> bool ensures { result } = xs == xs
        func counter_mutual(e: Even) -> bool ensures { result } = match e { After(Next({even: After(_)})) => false, _ => true }
        func verified_cons(x: int, xs: [int]) -> [int] ensures { size(result) == size(xs) + 1, head(result) == Some(x) } = x :: xs
        func verified_slices(xs: [int], n: int) -> [int] ensures { result == xs } = take(n, xs) ++ drop(n, xs)
        func counter_index(xs: [string]) -> string ensures { true } = _list_head(xs)
        func counter_nested(xs: [[(int, bool)]]) -> bool ensures { result } = xs != [[], [(-1, true)]]
        func verified_genericLet(n: int) -> ([int], [string]) ensures { result == ([n], ["a"]), true } { let none = []; (n :: none, "a" :: none) }"#,
    );
}

#[test]
fn calls_are_inlined_and_their_requires_proved() {
    assert_verdicts(
        "
        func positive(n: int) -> int requires { n > 0 } = n
        func counter_liar(n: int) -> int ensures { result == 0 } = n
        func counter_trustsLiar(n: int) -> int ensures { result == 0 } = counter_liar(n)
        func counter_call(n: int) -> int requires { n >= 0 } ensures { true } = positive(n)
        func counter_callInClause(n: int) -> int ensures { positive(n) == n } = n
        func verified_call(n: int) -> int ensures { result > 0 } = if n > 0 then positive(n) else 1
        func verified_symmetric(a: int, b: int) -> int ensures { result == verified_symmetric(b, a) } = if a > b then a else b
        func verified_tree(n: int) -> int requires { n <= 4 } ensures { result >= 0, result <= 3 } =
          if n <= 0 then 0 else if n == 1 then 1 else verified_tree(n - 1) + verified_tree(n - 2)
        func verified_bounded(n: int) -> int requires { n >= 0, n <= 10 } ensures { result >= 1, result <= 3628800 } =
          if n == 0 then 1 else n * verified_bounded(n - 1)
        func unknown_deep(n: int) -> int requires { n >= 0 } ensures { result < 50 } = if n == 0 then 0 else 1 + unknown_deep(n - 1)
        func counter_shallow(n: int) -> int requires { n >= 0 } ensures { result < 3 } = if n == 0 then 0 else 1 + counter_shallow(n - 1)
        func unknown_endless(n: int) -> int ensures { false } = unknown_endless(n)
        func unknown_branching(n: int) -> bool ensures { result } =
          n <= 0 || unknown_branching(n - 1) && unknown_branching(n - 2) && unknown_branching(n - 3) && unknown_branching(n - 4)
        func verified_member(s: string) -> bool requires { s == \"b\" } ensures { result } = member(s, [\"a\", \"b\"])",
    );
}

#[test]
fn forall_excludes_its_end() {
    assert_verdicts(
        "
        func verified_range(n: int) -> int ensures { forall i: 0..n => i < result } = n
        func counter_last(n: int) -> int requires { n < 9 } ensures { forall i: 0..n => i + 1 < result } = n
        func verified_assumed(xs: [int]) -> int
          requires { size(xs) > 1, forall i: 0..size(xs) => _list_nth(xs, i) > 0 } ensures { result > 0 } = _list_nth(xs, 1)
        func counter_faultInside(n: int) -> bool requires { n < 9 } ensures { true } = forall i: 0..n => 6 / (3 - i) > 0
        func verified_nested(n: int) -> int ensures { forall i: 0..n => forall j: 0..i => j < n - 1 } = n
        func counter_endsBeforeOverflow() -> bool ensures { result } = forall i: 0..2 => i + 9223372036854775807 < 0",
    );
}

#[test]
fn empty_contracts_are_flagged_and_the_rest_skipped() {
    assert_verdicts(
        "
        func small(n: int) -> bool = n < 3
        func verified_a_vacuous(n: int) -> int requires { n > 1, n < 2 } ensures { false } = n
        func verified_b_repeats(n: int) -> bool ensures { result == (n < 3) } { let answer = small(n); answer }
        func verified_c(n: int) -> bool ensures { result == (n <= 2) } = small(n)
        func skipped_json(s: string) -> bool ensures { result } = decode(s) != Ok(jn())
        func skipped_case(s: string) -> string ensures { length(result) == length(s) } = toLower(s)
        func skipped_lambda(xs: [int]) -> [int] ensures { size(result) == size(xs) } = map(\\x. x, xs)
        func skipped_float(x: float) -> float ensures { result >= x } = x + 1.0
        func skipped_effect() -> int ! {IO} ensures { result == 1 } = 1
        func skipped_generic[a](x: a) -> a ensures { result == x } = x
        type Grows[a] = End | More(Grows[(a, a)])
        func skipped_endlessType(g: Grows[int]) -> int ensures { true } = 1",
    );
    let doubling: String =
        (0..40).map(|i| format!("func f{}(n: int) -> int = f{i}(f{i}(n))\n", i + 1)).collect();
    assert_verdicts(&format!(
        "func f0(n: int) -> int = n\n{doubling}func skipped_huge(n: int) -> int ensures {{ true }} = f40(n)"
    ));
}

#[test]
fn the_resource_limit_gives_unknown() {
    let Some(z3) = Z3::find() else { return };
    let program = program(
        "func f(a: int, b: int, c: int) -> bool requires { a > 0, b > 0, c > 0 } ensures { a*a*a + b*b*b != c*c*c } = true",
    );
    let proof =
        program.prove(&z3, Effort { resource_limit: 50_000, ..Effort::DEFAULT }).next().unwrap();
    assert!(
        matches!(&proof.verdict, Verdict::Unknown(why) if why.contains("limit of 50000")),
        "{proof:?}"
    );
}

/// Prints the same for every script, and keeps the last.
struct Scripted(&'static str, RefCell<String>);

impl Solver for Scripted {
    fn run(&self, script: &str) -> Result<String, SolverError> {
        self.1.replace(script.to_owned());
        Ok(self.0.to_owned())
    }
}

#[test]
fn a_solver_is_not_taken_on_trust() {
    let program =
        program("func secret(n: int) -> int requires { n != 5 } ensures { result < 5 } = n");
    for (output, verdict) in [
        ("sat\n((k1 6))", "counterexample"),
        ("sat\n((k1 4))", "unknown"),
        ("sat\n((k1 5))", "unknown"),
        ("sat\n((k1 \"6\"))", "unknown"),
        ("sat\n((k1", "unknown"),
        ("(error \"line 3: unknown constant\")\nunsat\n", "error"),
        ("unsatisfied\n", "error"),
        ("", "error"),
    ] {
        let solver = Scripted(output, RefCell::default());
        let proof = program.prove(&solver, Effort::DEFAULT).next().unwrap();
        assert_eq!(proof.verdict.name(), verdict, "{output}");
        assert!(!solver.1.borrow().contains("secret"));
    }
}
