//! Counts the cases in JUnit reports. A suite's own totals count only against it.

use std::fmt;

use quick_xml::{
    Reader, XmlVersion,
    events::{BytesStart, Event},
};
use world_core::prose::count;

use crate::listing;

#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    pub passed: u64,
    pub skipped: u64,
    /// By name.
    pub failed: Vec<String>,
}

struct Case {
    name: String,
    has_failed: bool,
    is_skipped: bool,
    /// Node.js runs such a test, and holds no failure against it.
    is_todo: bool,
}

impl Totals {
    pub fn add(&mut self, report: &str) -> Result<(), String> {
        let (mut reader, failed_before) = (Reader::from_str(report), self.failed.len());
        reader.config_mut().expand_empty_elements = true;
        let (mut case, mut depth, mut is_report, mut admits_failure) =
            (None::<Case>, 0, false, false);
        let (mut failures_admitted, mut failures_excused) = (0, 0);
        loop {
            match reader.read_event().map_err(|error| format!("it is not XML: {error}"))? {
                Event::Start(element) => {
                    depth += 1;
                    match (element.local_name().into_inner(), &mut case) {
                        ("testsuites" | "testsuite", _) => {
                            is_report = true;
                            let number = |name| attribute(&element, name).parse().unwrap_or(0u64);
                            failures_admitted = failures_admitted.max(number("failures"));
                            admits_failure |= number("errors") > 0;
                        }
                        ("testcase", None) => {
                            let is_skipped =
                                ["notrun", "disabled"].contains(&&*attribute(&element, "status"));
                            case = Some(Case {
                                name: attribute(&element, "name"),
                                has_failed: false,
                                is_skipped,
                                is_todo: false,
                            });
                        }
                        ("failure" | "error", Some(case)) => case.has_failed = true,
                        ("failure" | "error", None) => admits_failure = true,
                        ("skipped", Some(case)) => {
                            (case.is_skipped, case.is_todo) =
                                (true, attribute(&element, "type") == "todo")
                        }
                        _ => {}
                    }
                }
                Event::End(element) => {
                    depth -= 1;
                    match case.take_if(|_| element.local_name().into_inner() == "testcase") {
                        Some(Case { is_todo: true, has_failed, .. }) => {
                            self.skipped += 1;
                            failures_excused += u64::from(has_failed);
                        }
                        Some(Case { has_failed: true, name, .. }) => self.failed.push(name),
                        Some(Case { is_skipped: true, .. }) => self.skipped += 1,
                        Some(_) => self.passed += 1,
                        None => {}
                    }
                }
                Event::Eof if !is_report => return Err("it is not a JUnit report in UTF-8".into()),
                Event::Eof if depth > 0 => return Err("it is cut short".into()),
                Event::Eof => break,
                _ => {}
            }
        }
        admits_failure |= failures_admitted > failures_excused;
        if admits_failure && self.failed.len() == failed_before {
            self.failed.push("a suite as a whole".into());
        }
        Ok(())
    }
}

/// As it is written, if it has an entity that XML does not define.
fn attribute(element: &BytesStart, name: &str) -> String {
    let Ok(Some(found)) = element.try_get_attribute(name) else { return String::new() };
    found.normalized_value(XmlVersion::Implicit1_0).unwrap_or(found.value).into_owned()
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.failed.is_empty() {
            write!(f, "{} failed ({}), ", self.failed.len(), listing(&self.failed, ", "))?;
        }
        if self.skipped > 0 {
            write!(f, "{} skipped, ", self.skipped)?;
        }
        write!(f, "{} passed", count(self.passed, "test"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(report: &str) -> Result<String, String> {
        let mut totals = Totals::default();
        totals.add(report).map(|()| totals.to_string())
    }

    #[test]
    fn cases_are_counted_and_a_suites_word_is_not_taken() {
        let report = "\u{feff}<?xml version='1.0'?>\r\n<testsuites><testsuite tests='90'>
            <testcase name='a'/><testcase name='b'><system-out><![CDATA[<failure/>]]></system-out></testcase>
            <testcase name='c'><skipped/></testcase><testcase name='d' status='notrun'/>
            <testcase name='e'><error message='x'/></testcase><!-- <testcase/> --></testsuite></testsuites>";
        assert_eq!(totals(report).unwrap(), "1 failed (e), 2 skipped, 2 tests passed");
        assert_eq!(totals("<testsuite tests='9'/>").unwrap(), "0 tests passed");
        assert!(
            totals("<testsuite errors='1'><testcase/></testsuite>")
                .unwrap()
                .starts_with("1 failed")
        );
    }

    #[test]
    fn a_test_that_is_yet_to_do_may_fail_and_excuses_no_other() {
        let report = |failures| {
            totals(&format!(
                "<testsuite failures='{failures}'><testcase><skipped type='todo'/><failure/></testcase><testcase/></testsuite>"
            ))
        };
        assert_eq!(report(1).unwrap(), "1 skipped, 1 test passed");
        assert!(report(2).unwrap().starts_with("1 failed"));
    }

    #[test]
    fn entities_in_a_name_are_resolved() {
        for (name, shown) in [("a&amp;b &#60;c&gt;", "(a&b <c>)"), ("a&nbsp;b", "(a&nbsp;b)")] {
            let report =
                format!("<testsuite><testcase name='{name}'><error/></testcase></testsuite>");
            assert!(totals(&report).unwrap().contains(shown), "{name}");
        }
    }

    #[test]
    fn what_is_no_whole_report_is_refused() {
        for report in ["", "ok", "<html/>", "<testsuite><testcase/>", "<testsuite></testcase>"] {
            assert!(totals(report).is_err(), "{report}");
        }
        assert_eq!(totals(&"<testsuite>".repeat(200_000)).unwrap_err(), "it is cut short");
    }
}
