//! Where the mechanisms of one scenario's findings also bite.

use maud::{Html, html};
use world_core::prose::{count, cut};
use world_sim::{
    Model, Options, Report, Search, Selection,
    genome::{Genome, Transfer},
};

use crate::web::parts::{Tone, badge, sentence, table};

const GENOMES_MAX: usize = 4;
/// Findings come in order of weight, and most share a few mechanisms.
const FINDINGS_READ_MAX: usize = 50;

/// A scenario to try them on.
pub struct Other<'a> {
    pub name: String,
    pub load: Box<Load<'a>>,
}

type Load<'a> = dyn Fn(Selection) -> Result<Model, String> + 'a;

#[derive(Default)]
pub struct Transfers {
    /// Each genome, with what comes of it in each scenario.
    pub tables: Vec<(Genome, Vec<Trial>)>,
    /// How many scenarios were not tried.
    pub left_out: usize,
}

pub struct Trial {
    scenario: String,
    outcome: Transfer,
    detail: String,
}

impl Transfers {
    pub fn of(model: &Model, report: &Report, others: &[Other]) -> Self {
        let (search, mut tables) = (Search::new(model, Options::declared_by(model)), Vec::new());
        let findings = report
            .findings
            .iter()
            .take(FINDINGS_READ_MAX)
            .filter(|_| report.system.is_none() && !others.is_empty());
        for genome in findings.filter_map(|finding| Genome::extract(&search, finding).ok()) {
            if tables.len() < GENOMES_MAX
                && tables.iter().all(|(known, _): &(Genome, _)| known.id != genome.id)
            {
                let trials = others.iter().map(|other| Trial::of(&genome, other)).collect();
                tables.push((genome, trials));
            }
        }
        Self { tables, left_out: 0 }
    }

    pub fn render(&self) -> Html {
        html! {
            @if !self.tables.is_empty() { h2 { "Where it transfers" } }
            @for (genome, trials) in &self.tables {
                @let rows = html! {
                    @for Trial { scenario, outcome, detail } in trials {
                        @let tone = match outcome {
                            Transfer::Reproduced => Tone::Bad,
                            Transfer::NotReproduced => Tone::Good,
                            Transfer::PreconditionsUnmet => Tone::Plain,
                            Transfer::Unknown => Tone::Unsure,
                        };
                        tr { th scope="row" { (scenario) } td { (badge(tone, outcome.name())) } td.wide { (cut(detail, 400)) } }
                    }
                };
                h3 { (sentence(&genome.summary)) " " span.muted { (genome.id) } }
                (table(&genome.summary, &["Scenario", "Outcome", "How"], rows))
            }
            @if self.left_out > 0 && !self.tables.is_empty() {
                p.muted { "Not tried: " (count(self.left_out, "scenario")) " further off. " code { "world genome challenge" } " takes any." }
            }
        }
    }
}

impl Trial {
    fn of(genome: &Genome, other: &Other) -> Self {
        let (outcome, detail) = match (other.load)(Selection::With(&genome.origin.invariant)) {
            Ok(model) if model.scenario.system.is_none() => {
                let challenge =
                    genome.challenge(&Search::new(&model, Options::declared_by(&model)));
                (challenge.outcome, challenge.detail())
            }
            Ok(_) => {
                (Transfer::Unknown, "it is about a real program, which was not started".into())
            }
            Err(mistakes) => (Transfer::Unknown, mistakes),
        };
        Self { scenario: other.name.clone(), outcome, detail }
    }
}
