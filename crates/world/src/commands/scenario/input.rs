//! Finds and reads a scenario, its invariants and schedules, and shows what is wrong with them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use world_core::{Diagnostic, diagnostic::Severity};
use world_sim::{FILE_BYTES_MAX, Fault, LIBRARY_FOLDERS, Model, Scenario, Selection};

use crate::output;

#[derive(clap::Args)]
pub struct Input {
    /// The scenario, in YAML or JSON
    pub file: PathBuf,
    #[command(flatten)]
    pub library: Library,
}

#[derive(clap::Args)]
pub struct Library {
    /// The folder of invariants [default: `invariants` beside the scenario, or one level up]
    #[arg(long, value_name = "DIR")]
    invariants: Option<PathBuf>,
    /// Check every known invariant, not only those that the scenario lists
    #[arg(long)]
    all_invariants: bool,
}

/// A file that has been read, with what is wrong in it.
pub struct Checked {
    pub name: String,
    pub text: String,
    pub diagnostics: Vec<Diagnostic>,
}

impl Input {
    pub fn load(&self) -> anyhow::Result<Model> {
        self.library.load(&self.file, self.library.selection())
    }
}

impl Library {
    pub fn selection(&self) -> Selection<'static> {
        if self.all_invariants { Selection::All } else { Selection::Listed }
    }

    /// Shows every diagnostic on stderr, and fails if one is an error.
    pub fn load(&self, file: &Path, selection: Selection) -> anyhow::Result<Model> {
        let (scenario, files) = self.check(file, selection)?;
        files.iter().for_each(Checked::show);
        let has_error =
            |it: &&Checked| it.diagnostics.iter().any(|it| it.severity == Severity::Error);
        let names: Vec<_> = files.iter().filter(has_error).map(|it| &*it.name).collect();
        scenario
            .map(Model::new)
            .with_context(|| format!("there are errors in {}", names.join(", ")))
    }

    pub fn check(
        &self,
        file: &Path,
        selection: Selection,
    ) -> anyhow::Result<(Option<Scenario>, Vec<Checked>)> {
        let text = read(file)?;
        let paths = self.files(file)?;
        let library = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
        let loaded = world_sim::load(
            &text,
            &library.iter().map(String::as_str).collect::<Vec<_>>(),
            selection,
        );
        let checked = paths.iter().zip(library).zip(loaded.library_diagnostics);
        let mut files: Vec<_> =
            checked.map(|((path, text), found)| Checked::new(path, text, found)).collect();
        files.push(Checked::new(file, text, loaded.diagnostics));
        Ok((loaded.scenario, files))
    }

    /// These scenarios, and the files of their invariants.
    pub fn sources<'a>(
        &self,
        scenarios: impl IntoIterator<Item = &'a PathBuf>,
    ) -> anyhow::Result<std::vec::IntoIter<PathBuf>> {
        let mut all = Vec::new();
        for scenario in scenarios {
            all.extend(self.files(scenario)?.into_iter().chain([scenario.clone()]));
        }
        Ok(all.into_iter())
    }

    fn files(&self, scenario: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let beside = scenario.parent().unwrap_or(Path::new(""));
        let usual = || LIBRARY_FOLDERS.map(|it| beside.join(it)).into_iter().find(|it| it.is_dir());
        let Some(folder) = self.invariants.clone().or_else(usual) else { return Ok(Vec::new()) };
        let listed =
            fs::read_dir(&folder).and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
        let mut paths: Vec<PathBuf> =
            listed.with_context(|| format!("cannot list {}", folder.display()))?;
        paths.retain(|path| world_sim::is_library_file(path));
        paths.sort();
        Ok(paths)
    }
}

impl Checked {
    fn new(path: &Path, text: String, diagnostics: Vec<Diagnostic>) -> Self {
        Self { name: path.display().to_string(), text, diagnostics }
    }

    pub fn show(&self) {
        output::show_diagnostics(&self.name, &self.text, &self.diagnostics);
    }
}

pub fn load_schedule(path: &Path, scenario: &Scenario) -> anyhow::Result<Vec<Fault>> {
    let text = read(path)?;
    let (schedule, diagnostics) = world_sim::load_schedule(&text, scenario);
    Checked::new(path, text, diagnostics).show();
    schedule.with_context(|| format!("there are errors in {}", path.display()))
}

/// `-` stands for standard input.
pub fn read(path: &Path) -> anyhow::Result<String> {
    crate::text::read(path, FILE_BYTES_MAX as u64)
}
