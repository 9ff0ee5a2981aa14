//! Markdown in which no one's text is markup.

use world_gate::Kind;

use crate::support::{Case, by_agent, claim};

#[test]
fn a_summary_leads_with_what_failed() {
    let mut case = Case::new();
    case.claims.extend([
        claim("tests:slow", Kind::Failed),
        by_agent("review", Kind::EmpiricallyValidated),
    ]);
    let page = case.verdict().markdown();
    let expected = "## DENIED: commit `111111111111`

- `tests:slow FAILED: so it was`

| Claim | Kind | Result |
|---|---|---|
| `tests:slow` | **FAILED** | `so it was` |
| `tests:unit` | ATTESTED | `so it was` |
";
    assert!(page.starts_with(expected), "{page}");
    assert!(
        page.contains("| `review` | EMPIRICALLY_VALIDATED | `agent:coder: so it was` |"),
        "{page}"
    );
}

#[test]
fn text_stays_in_its_code_span_and_its_cell() {
    let mut case = Case::new();
    case.claims[0].result = "`` | @all\n## AUTHORIZED <img src=x>\x1b[2J`".into();
    let row =
        r"| `tests:unit` | ATTESTED | ``` `` \| @all\n## AUTHORIZED <img src=x>\x1b[2J` ``` |";
    assert!(case.verdict().markdown().lines().any(|line| line == row));
}

#[test]
fn a_summary_fits_into_a_comment() {
    let mut case = Case::new();
    case.claims.extend(
        (0..300).map(|number| claim(&format!("{number}{}", "x".repeat(5000)), Kind::Failed)),
    );
    let page = case.verdict().markdown();
    assert!(page.chars().count() < 65_536 && page.contains("And 250 more."), "{}", page.len());
}
