//! A search's report for a person: margins first, then other causes, then what was assumed.

use std::io;

use world_core::prose::count;
use world_sim::{Evidence, Finding, Report, Scenario, Strategy, invariant::Check, time::brief};

use crate::commands::scenario::page::{Page, Tone};

const SHOWN_PER_SECTION: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    OnTime,
    Margins,
    OtherCauses,
    OtherInvariants,
}

pub fn render(page: &mut Page, report: &Report, scenario: &Scenario, all: bool) -> io::Result<()> {
    let section_of =
        |finding: &Finding| match scenario.invariants[finding.subject.invariant()].check {
            Check::Decision if finding.faults.is_empty() => Section::OnTime,
            Check::Decision if finding.threshold_ns.is_some() => Section::Margins,
            Check::Decision => Section::OtherCauses,
            _ => Section::OtherInvariants,
        };
    let mut numbered: Vec<_> = (1..).zip(&report.findings).collect();
    // Two invariants about decisions fail together, and would say the same thing twice.
    numbered.dedup_by(|later, earlier| later.1.headline == earlier.1.headline);
    for findings in numbered.chunk_by(|a, b| section_of(a.1) == section_of(b.1)) {
        section(
            page,
            section_of(findings[0].1),
            findings,
            if all { usize::MAX } else { SHOWN_PER_SECTION },
        )?;
    }
    let disagreements = report.system.as_ref().map_or(&[][..], |it| &it.disagreements);
    if !disagreements.is_empty() {
        page.heading("The program differs from its rule")?;
        disagreements.iter().try_for_each(|it| page.line(format_args!("     {}", it.headline)))?;
        page.blank()?;
    }
    verdict(page, report)?;
    if let Some(block) = &report.survives {
        page.blank()?;
        page.heading("It is proved to survive this, which you could declare in the file:")?;
        block.lines().try_for_each(|line| page.line(format_args!("  {line}")))?;
    }
    if let Some(nearest) = &report.nearest {
        page.blank()?;
        page.heading("Margin, beyond these faults")?;
        page.line(format_args!("  {}", nearest.headline))?;
    }
    Ok(())
}

fn section(
    page: &mut Page,
    section: Section,
    findings: &[(usize, &Finding)],
    most: usize,
) -> io::Result<()> {
    page.heading(match section {
        Section::OnTime => "Wrong with no fault",
        Section::Margins => "Margins",
        Section::OtherCauses => "Causes of a wrong decision",
        Section::OtherInvariants => "Other invariants",
    })?;
    for (number, Finding { headline, violation, .. }) in findings.iter().take(most) {
        match section {
            Section::OtherInvariants => {
                page.line(format_args!("{number:>3}. {}: {headline}", violation.invariant))?
            }
            _ => page.line(format_args!("{number:>3}. {headline}"))?,
        }
    }
    if findings.len() > most {
        page.line(format_args!("     and {} more; --all lists them", findings.len() - most))?;
    }
    page.blank()
}

fn verdict(page: &mut Page, report: &Report) -> io::Result<()> {
    let tone = match report.verdict {
        Evidence::Failed => Tone::Bad,
        Evidence::Unknown => Tone::Unsure,
        Evidence::EmpiricallyValidated | Evidence::ProvedWithinModel => Tone::Good,
    };
    page.labelled(tone, report.verdict.name(), format_args!(": {}", report.summary()))?;
    let model = &report.model;
    let mut row = |name: &str, text: &str| page.line(format_args!("  {name:<11} {text}"));
    let lead = if report.verdict == Evidence::Unknown { "because" } else { "also" };
    report.doubts.iter().try_for_each(|doubt| row(lead, doubt))?;
    if let Some(system) = &report.system {
        row(if system.is_recording { "replay of" } else { "program" }, &system.program)?;
        for (rule, oracle) in &system.oracles {
            row("decides", &format!("{rule}, held against {oracle}"))?;
        }
        if let Some(step) = system.resolution_ns {
            let trials = count(system.trials, "trial");
            row("real time", &format!("{trials} of each world, in steps of {}", brief(step.0)))?;
        }
    }
    let invariants: Vec<_> = report.invariants.iter().map(|it| &*it.id).collect();
    row("invariants", &invariants.join(", "))?;
    row("seed", &format!("{}, which fixes jitter and loss", model.scenario_seed))?;
    if let Some(seed) =
        model.search_seed.as_ref().filter(|_| report.strategy != Strategy::Exhaustive)
    {
        row("search seed", seed)?;
    }
    row("faults", &format!("up to {} at once; {}", model.max_faults, model.combination))?;
    model.faults.iter().try_for_each(|fault| row(fault.kind.name(), &fault.domain))
}
