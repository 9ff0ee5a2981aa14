//! A search's report as a page, whether it is served or written to a file.

use maud::{Html, html};
use world_core::prose::count;
use world_sim::{
    Evidence, Finding, Margin, Model, Report,
    time::{Time, brief, exact, in_seconds},
};

use super::{
    case::{Case, Delay},
    lanes,
    transfer::{Other, Transfers},
};
use crate::{
    failure::Class,
    web::{
        Result,
        asked::Link,
        frame::Page,
        parts::{Tone, badge, facts, first_of, notice, warnings},
    },
};

/// So many findings, and so many margins, are listed at once.
const LISTED: usize = 10;

pub struct Exploration<'a> {
    pub model: &'a Model,
    /// `None` if it was not searched.
    pub report: Option<&'a Report>,
    pub margins: &'a [Margin],
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Finding(usize),
    Margin(usize),
    /// The whole scenario, with no fault.
    Overview,
}

/// How one gets from the lists to a case.
enum Way<'a> {
    /// All that are listed are in the file.
    Anchors,
    Links(&'a Link, Choice),
}

impl Exploration<'_> {
    /// One file, with the first findings and margins. Their mechanisms are tried on the others.
    pub fn to_html(&self, name: &str, others: &[Other]) -> String {
        let transfers =
            self.report.map_or_default(|report| Transfers::of(self.model, report, others));
        let findings = self.listed_findings(0).map(|(index, _)| Choice::Finding(index));
        let mut choices: Vec<_> = findings.collect();
        for index in 0..self.margins.len().min(LISTED) {
            choices.extend(
                Some(self.case_of_margin(index, &Way::Anchors)).filter(|it| !choices.contains(it)),
            );
        }
        choices.extend(choices.is_empty().then_some(Choice::Overview));
        let cases: Vec<_> = choices.into_iter().filter_map(|choice| self.case(choice)).collect();
        let (first, rest) = cases.split_at(cases.len().min(1));
        let body = html! {
            (self.page(name, first, &Way::Anchors, Some(&transfers)))
            @for case in rest { (self.exhibit(case)) }
        };
        Page::new(format!("{} · World", self.model.scenario.id), body).standalone()
    }

    pub(super) fn with_one_case(
        &self,
        name: &str,
        here: &Link,
        id: Option<&str>,
        transfers: Option<&Transfers>,
    ) -> Result<Html> {
        let first = match (self.findings(), self.margins.iter().position(|it| it.harmful)) {
            ([_, ..], _) => Choice::Finding(0),
            (_, None) if self.margins.is_empty() => Choice::Overview,
            (_, harmful) => Choice::Margin(harmful.unwrap_or(0)),
        };
        let choice = id.map_or(Some(first), Choice::parse);
        let found = choice.and_then(|choice| Some((choice, self.case(choice)?)));
        let (choice, case) = found.ok_or_else(|| {
            Class::NotFound.because("this scenario has no such finding or margin")
        })?;
        Ok(self.page(name, &[case], &Way::Links(here, choice), transfers))
    }

    fn page(&self, name: &str, cases: &[Case], way: &Way, transfers: Option<&Transfers>) -> Html {
        let scenario = &self.model.scenario;
        html! {
            .title {
                h1 { (scenario.id) }
                @if let Some(report) = self.report { (badge(tone(report.verdict), report.verdict.name())) }
                span.muted { (name) " · " (count(scenario.truth.len(), "event")) }
            }
            @if let Some(report) = self.report {
                p { (report.summary()) "." }
                (warnings(report.doubts.iter().map(|doubt| html! { (doubt) })))
            }
            @if self.report.is_none() {
                (notice(Tone::Note, html! {
                    "A page never starts this scenario's program, so nothing was searched, and any decision drawn is its rule's. "
                    code { "world explore --html" } " plays the worlds against the program."
                }))
            }
            @for case in cases { (self.exhibit(case)) }
            .pair.lists { (self.finding_list(way)) (self.margin_chart(way)) }
            div #transfers data-live {
                @if let Some(transfers) = transfers { (transfers.render()) } @else { h2 { "Where it transfers" } p.muted { "Trying its mechanisms on the project's scenarios…" } }
            }
            @if let Some(report) = self.report { (premises(report)) }
        }
    }

    fn exhibit(&self, case: &Case) -> Html {
        let causes = case
            .finding
            .iter()
            .flat_map(|it| &it.violation.causes)
            .map(|it| html! { (it.explanation) });
        let causes: Vec<_> = causes.filter(|_| case.delay.is_none()).collect();
        html! {
            section.card.case id=(case.id) {
                h2 { (case.headline) }
                @if !causes.is_empty() { .muted { (first_of(&causes)) } }
                (lanes::beside(self.model, case))
            }
        }
    }

    fn finding_list(&self, way: &Way) -> Html {
        let (total, from) = (self.findings().len(), way.first_listed(Choice::Finding));
        html! {
            section {
                h2 { "Findings" span.muted { " " (total) } }
                @if total == 0 { p.muted { @if self.report.is_some() { "None within these faults." } @else { "None was looked for." } } }
                ol.choices {
                    @for (index, finding) in self.listed_findings(from) {
                        li { (way.link(Choice::Finding(index), html! { span.muted { (index + 1) } span { (finding.headline) } })) }
                    }
                }
                (way.pager("findings", Choice::Finding, total))
                @if let Some(nearest) = self.report.and_then(|report| report.nearest.as_ref()) { p { "Beyond them, " (nearest.headline) "." } }
            }
        }
    }

    fn margin_chart(&self, way: &Way) -> Html {
        let from = way.first_listed(Choice::Margin);
        let shown =
            &self.margins[from.min(self.margins.len())..(from + LISTED).min(self.margins.len())];
        let bound = self.report.and_then(|report| report.model.max_delay_ns).map(|it| it.0);
        let times = shown
            .iter()
            .map(|it| it.threshold_ns.0)
            .chain(bound)
            .map(|it| (it.max(1) as f64).log10());
        let least = times.clone().fold(f64::MAX, f64::min) - 0.5;
        let most = times.fold(0.0, f64::max) + 0.05;
        let x = |time: Time| {
            format!("{:.1}%", 100.0 * ((time.max(1) as f64).log10() - least) / (most - least))
        };
        html! {
            section {
                h2 { "Margins" span.muted { " " (self.margins.len()) } }
                @if shown.is_empty() {
                    p.muted { @if self.model.scenario.is_modelled() { "No single delay changes a decision." } @else { "Margins need rules that say how to decide." } }
                }
                ol.choices.margins {
                    @for (index, margin) in (from..).zip(shown) {
                        @let threshold = margin.threshold_ns.0;
                        @let tone = if !margin.harmful { Tone::Plain } else if bound.is_none_or(|most| threshold <= most) { Tone::Bad } else { Tone::Note };
                        li { (way.link(self.case_of_margin(index, way), html! {
                            span { strong { (margin.event_id) } " to " (margin.role) span.muted { ": " (margin.change()) @if !margin.harmful { ", harmless" } } }
                            span.figures title=(in_seconds(threshold)) { (brief(threshold)) }
                            svg.figure height="10" aria-hidden="true" {
                                rect class=(tone) y="2" width=(x(threshold)) height="6" rx="2" {}
                                @if let Some(bound) = bound { line.bound x1=(x(bound)) x2=(x(bound)) y1="-3" y2="13" {} }
                            }
                        })) }
                    }
                }
                (way.pager("margins", Choice::Margin, self.margins.len()))
                @if !shown.is_empty() {
                    p.muted.small {
                        "The least delays that change a decision or do harm, on a logarithmic scale. "
                        @if let Some(bound) = bound { "The line is the " (exact(bound)) " that it must survive. " }
                        @if self.model.scenario.system.is_some() { "These are the rules' margins; the program was not asked." }
                    }
                }
            }
        }
    }

    fn findings(&self) -> &[Finding] {
        self.report.map_or(&[], |report| &report.findings)
    }

    fn listed_findings(&self, from: usize) -> impl Iterator<Item = (usize, &Finding)> {
        self.findings().iter().enumerate().skip(from).take(LISTED)
    }

    /// A file does not draw the same delay twice.
    fn case_of_margin(&self, index: usize, way: &Way) -> Choice {
        let delay = Delay::of_margin(self.model, &self.margins[index])
            .filter(|_| matches!(way, Way::Anchors) && !self.is_real());
        let same = self
            .listed_findings(0)
            .find(|(_, finding)| delay.is_some() && Delay::of(finding) == delay);
        same.map_or(Choice::Margin(index), |(index, _)| Choice::Finding(index))
    }

    fn is_real(&self) -> bool {
        self.report.is_some_and(|report| report.system.is_some())
    }

    fn case(&self, choice: Choice) -> Option<Case<'_>> {
        match choice {
            Choice::Finding(index) => Some(Case::of_finding(
                choice.id(),
                self.model,
                self.findings().get(index)?,
                self.is_real(),
            )),
            Choice::Margin(index) => {
                Case::of_margin(choice.id(), self.model, self.margins.get(index)?)
            }
            Choice::Overview => Some(Case {
                id: choice.id(),
                headline: "The on-time world".into(),
                ..Case::default()
            }),
        }
    }
}

impl Choice {
    fn id(self) -> String {
        match self {
            Self::Finding(index) => format!("finding-{}", index + 1),
            Self::Margin(index) => format!("margin-{}", index + 1),
            Self::Overview => "overview".into(),
        }
    }

    fn parse(id: &str) -> Option<Self> {
        let (kind, number) = id.split_once('-')?;
        let index = number.parse::<usize>().ok()?.checked_sub(1)?;
        [("finding", Self::Finding(index)), ("margin", Self::Margin(index))]
            .into_iter()
            .find_map(|(name, it)| (name == kind).then_some(it))
    }
}

impl Way<'_> {
    fn link(&self, choice: Choice, content: Html) -> Html {
        match self {
            Self::Anchors => html! { a href={ "#" (choice.id()) } { (content) } },
            Self::Links(here, current) => html! {
                a href=(here.with("case", choice.id())) aria-current=[(*current == choice).then_some("true")] data-row { (content) }
            },
        }
    }

    /// A list shows the stretch that holds the present case.
    fn first_listed(&self, kind: fn(usize) -> Choice) -> usize {
        match *self {
            Self::Links(_, current @ (Choice::Finding(index) | Choice::Margin(index)))
                if current == kind(index) =>
            {
                index - index % LISTED
            }
            _ => 0,
        }
    }

    fn pager(&self, what: &str, kind: fn(usize) -> Choice, total: usize) -> Html {
        let from = self.first_listed(kind);
        html! {
            @if total > LISTED {
                @if let Self::Links(here, _) = self {
                    nav.pager aria-label={ "More " (what) } {
                        @if from > 0 { a href=(here.with("case", kind(from - LISTED).id())) { "Previous " (what) } }
                        @if from + LISTED < total { a href=(here.with("case", kind(from + LISTED).id())) { "Next " (what) } }
                    }
                } @else {
                    p.muted { "And " (total - LISTED) " more, which this file does not draw." }
                }
            }
        }
    }
}

fn premises(report: &Report) -> Html {
    let invariants = Vec::from_iter(report.invariants.iter().map(|it| &*it.id)).join(", ");
    let mut fields = vec![
        ("invariants", html! { (invariants) }),
        ("seed", html! { (report.model.scenario_seed) ", which fixes jitter and loss" }),
        (
            "faults",
            html! { "up to " (report.model.max_faults) " at once; " (report.model.combination) },
        ),
    ];
    fields.extend(
        report.model.faults.iter().map(|fault| (fault.kind.name(), html! { (fault.domain) })),
    );
    fields.extend(
        report.system.as_ref().map(|system| ("program", html! { code { (system.program) } })),
    );
    let disagreements = report.system.iter().flat_map(|system| &system.disagreements);
    fields.extend(disagreements.map(|it| ("differs from its rule", html! { (it.headline) })));
    fields.extend(
        report
            .survives
            .as_ref()
            .map(|block| ("proved to survive", html! { pre { (block.trim_end()) } })),
    );
    html! { h2 { "What was assumed" } .card { (facts(fields)) } }
}

fn tone(verdict: Evidence) -> Tone {
    match verdict {
        Evidence::Failed => Tone::Bad,
        Evidence::Unknown => Tone::Unsure,
        Evidence::EmpiricallyValidated => Tone::Note,
        Evidence::ProvedWithinModel => Tone::Good,
    }
}
