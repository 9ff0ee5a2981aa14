//! The flags that shape a search, shared by every command that runs one.

use std::{num::NonZeroUsize, path::Path, time::Duration};

use clap::builder::RangedU64ValueParser;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use world_drive::Driven;
use world_sim::{
    COPIES_MAX, FAULTS_AT_ONCE_MAX, FaultKind, Model, Options, Progress, Search, Strategy,
    time::{self, Time},
};

use crate::commands::scenario::program::ProgramFlags;

/// A search that ends sooner than this shows no bar at all.
const QUIET_START: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(next_help_heading = "Search (these override the scenario's `faults:` block)")]
pub struct SearchFlags {
    /// `all`, or some of: delay, drop, duplicate, reorder, corrupt, revoke, clock_skew, stall
    /// [default: the first four]
    #[arg(long, value_name = "KINDS", value_parser = kinds)]
    faults: Option<Kinds>,
    /// How many faults at once [default: 2]
    #[arg(long, value_name = "K", value_parser = within(0, FAULTS_AT_ONCE_MAX))]
    max_faults: Option<usize>,
    #[arg(long, value_enum, default_value = "exhaustive")]
    strategy: StrategyFlag,
    /// Chooses the sample of a strategy that takes one
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(clap::Args)]
pub struct Limits {
    /// The longest delay, such as 2m, or `none` for no bound [default: none]
    #[arg(long, value_name = "TIME", value_parser = bound)]
    max_delay: Option<Bound>,
    /// How many copies a duplicate makes [default: 1]
    #[arg(long, value_name = "N", value_parser = within(1, COPIES_MAX))]
    max_copies: Option<usize>,
    /// How far a clock may be off [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_skew: Option<Time>,
    /// The most worlds to try [default: up to 20000000 if exhaustive, else up to 20000; fewer for a real program]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    budget: Option<u64>,
    /// Threads to use; results do not depend on it [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    pub program: ProgramFlags,
}

#[derive(Clone)]
struct Kinds(Vec<FaultKind>);

#[derive(Clone, Copy)]
struct Bound(Option<Time>);

#[derive(Clone, Copy, clap::ValueEnum)]
enum StrategyFlag {
    /// One world from every class that can make a difference; only this can prove
    Exhaustive,
    /// Random faults on the messages that some rule or invariant reads
    Guided,
    /// As guided, with times taken from the edges of windows and deadlines
    Windowed,
    /// Random faults on any message
    Random,
}

impl SearchFlags {
    /// Runs some work on the search that the flags describe.
    pub fn with_progress<T: Send>(
        &self,
        scenario: (&Path, &Model),
        work: impl FnOnce(&Search) -> T + Send,
    ) -> anyhow::Result<Driven<T>> {
        self.limits.with_progress(scenario, |search| {
            let mut search = search.clone();
            let Options { tolerance, strategy, seed, .. } = &mut search.options;
            if let Some(Kinds(kinds)) = &self.faults {
                tolerance.kinds = kinds.iter().copied().collect();
            }
            tolerance.max_faults = self.max_faults.unwrap_or(tolerance.max_faults);
            *seed = self.seed;
            *strategy = match self.strategy {
                StrategyFlag::Exhaustive => Strategy::Exhaustive,
                StrategyFlag::Guided => Strategy::Guided,
                StrategyFlag::Windowed => Strategy::Windowed,
                StrategyFlag::Random => Strategy::Random,
            };
            work(&search)
        })
    }
}

impl Limits {
    pub fn start_threads(&self) -> anyhow::Result<()> {
        // More threads than this only cost memory.
        const JOBS_MAX: usize = 1024;
        if let Some(jobs) = self.jobs {
            rayon::ThreadPoolBuilder::new().num_threads(jobs.get().min(JOBS_MAX)).build_global()?;
        }
        Ok(())
    }

    /// Runs some work on a search within these limits, with a bar if stderr is a terminal.
    pub fn with_progress<T: Send>(
        &self,
        (file, model): (&Path, &Model),
        work: impl FnOnce(&Search) -> T + Send,
    ) -> anyhow::Result<Driven<T>> {
        let access = self.program.access(file, &model.scenario, self.jobs)?;
        let style = ProgressStyle::with_template(
            "{wide_bar} {human_pos} of {human_len} worlds planned so far",
        );
        let bar = ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden())
            .with_style(style.expect("the template is fixed"));
        let reveal = std::sync::Once::new();
        let progress = |progress| match progress {
            Progress::Planned(worlds) => bar.inc_length(worlds),
            Progress::Tried(worlds) => {
                bar.inc(worlds);
                if !reveal.is_completed() && bar.elapsed() > QUIET_START {
                    reveal.call_once(|| bar.set_draw_target(ProgressDrawTarget::stderr()));
                }
            }
        };
        let work = |search: &Search| work(&Search { progress: &progress, ..search.clone() });
        let result = match access {
            Some(access) => world_drive::search(model, self.options(model), &access, work),
            None => Ok(Driven::plain(work(&Search::new(model, self.options(model))))),
        };
        bar.finish_and_clear();
        Ok(result?)
    }

    fn options(&self, model: &Model) -> Options {
        let mut options = Options { budget: self.budget, ..Options::declared_by(model) };
        let tolerance = &mut options.tolerance;
        tolerance.max_delay = self.max_delay.map_or(tolerance.max_delay, |bound| bound.0);
        tolerance.max_copies = self.max_copies.unwrap_or(tolerance.max_copies);
        tolerance.max_skew = self.max_skew.unwrap_or(tolerance.max_skew);
        options
    }
}

fn within(least: u64, most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most as u64)
}

fn kinds(text: &str) -> Result<Kinds, String> {
    match text {
        "all" => Ok(Kinds(FaultKind::ALL.into())),
        _ => text.split(',').map(|name| name.trim().parse()).collect::<Result<_, _>>().map(Kinds),
    }
}

fn bound(text: &str) -> Result<Bound, String> {
    Ok(Bound(if text == "none" { None } else { Some(duration(text)?) }))
}

fn duration(text: &str) -> Result<Time, String> {
    match if text == "0" { 0 } else { time::parse(text)? } {
        ..0 => Err("it cannot be negative".into()),
        time => Ok(time),
    }
}
