//! A search's report as JUnit XML: one test case for each finding, and for each other invariant.

use world_core::escape;
use world_sim::{Outcome, Report};

pub fn render(report: &Report) -> String {
    let (suite, mut cases) = (xml(&report.scenario), String::new());
    let mut case = |name: &str, body: String| {
        cases += &format!(
            "    <testcase classname=\"{suite}\" name=\"{}\">{body}</testcase>\n",
            xml(name)
        );
    };
    for (number, finding) in (1..).zip(&report.findings) {
        let (message, schedule) = (xml(&finding.headline), xml(&finding.schedule.to_string()));
        let name = format!("{} (finding {number})", finding.violation.invariant);
        case(&name, format!("<failure message=\"{message}\">{schedule}</failure>"));
    }
    let (doubts, mut errors) = (xml(&report.doubts.join("; ")), 0);
    let unbroken = report.invariants.iter().filter(|it| it.result != Outcome::Fail);
    for invariant in unbroken.clone() {
        match invariant.result {
            Outcome::Unknown if report.shard.is_some() => {
                case(&invariant.id, format!("<skipped message=\"{doubts}\"/>"))
            }
            Outcome::Unknown => {
                errors += 1;
                case(&invariant.id, format!("<error message=\"{doubts}\"/>"));
            }
            _ => case(&invariant.id, String::new()),
        }
    }
    let failures = report.findings.len();
    let counts = format!(
        "tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\"",
        failures + unbroken.count()
    );
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  \
         <testsuite name=\"{suite}\" {counts}>\n{cases}  </testsuite>\n</testsuites>\n"
    )
}

/// XML cannot hold control characters or non-characters even as references, so they are spelled out.
fn xml(text: &str) -> String {
    let replacements = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
        ('\n', "&#10;"),
        ('\u{fffe}', "\\ufffe"),
        ('\u{ffff}', "\\uffff"),
    ];
    replacements.iter().fold(escape::text(text), |text, (from, to)| text.replace(*from, to))
}
