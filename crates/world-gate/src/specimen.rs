//! A scenario with the way to its real program, read from a commit or from a workspace.

use std::path::Path;

use world_core::{Diagnostic, Raw, diagnostic::Severity};
use world_drive::Access;
use world_kernel::extension::Files;
use world_sim::{
    Decided, Fault, LIBRARY_FOLDERS, Model, Options, Search, Selection, World, is_library_file,
    program::{Judge, Trouble},
};

use crate::{Error, Result, listing};

/// Reads a scenario with its folder of invariants.
pub fn model(files: &dyn Files, path: &Path, selection: Selection) -> Result<Model> {
    let (text, folder) = (files.text(path)?, path.parent().unwrap_or(Path::new("")));
    let mut libraries = LIBRARY_FOLDERS.iter().map(|name| match name.strip_prefix("../") {
        Some(name) => folder.parent().map_or(Ok(None), |above| files.list(&above.join(name))),
        None => files.list(&folder.join(name)),
    });
    let mut paths = libraries.find_map(Result::transpose).transpose()?.unwrap_or_default();
    paths.retain(|path| is_library_file(path));
    paths.sort();
    let library = paths.iter().map(|path| files.text(path)).collect::<Result<Vec<_>>>()?;
    let library: Vec<_> = library.iter().map(String::as_str).collect();
    let loaded = world_sim::load(&text, &library, selection);
    loaded.scenario.map(Model::new).ok_or_else(|| {
        let others = paths.iter().zip(library).zip(&loaded.library_diagnostics);
        let others = others.flat_map(|((path, text), found)| errors(path, text, found));
        Error::refused(listing(others.chain(errors(path, &text, &loaded.diagnostics)), "; "), "")
    })
}

pub fn schedule(name: &Path, text: &str, model: &Model) -> Result<Vec<Fault>> {
    let (schedule, diagnostics) = world_sim::load_schedule(text, &model.scenario);
    schedule.ok_or_else(|| Error::refused(listing(errors(name, text, &diagnostics), "; "), ""))
}

fn errors<'a>(
    path: &'a Path,
    text: &'a str,
    all: &'a [Diagnostic],
) -> impl Iterator<Item = String> {
    all.iter().filter(|it| it.severity == Severity::Error).map(|it| {
        let line = it.locate("", text).line.map_or_default(|line| format!(":{line}"));
        let help = it.help.as_ref().map_or_default(|help| format!(" ({help})"));
        format!("{}{line}: {}{help}", Raw::new(&*path), it.message)
    })
}

pub struct Specimen {
    pub model: Model,
    /// `None` plays the scenario's rules, even if it has a program.
    pub access: Option<Access>,
    /// The most worlds for one search. `None` is the explorer's default.
    pub budget: Option<u64>,
}

impl Specimen {
    /// Within the scenario's declared faults. It is an error if the program could not be played.
    pub(crate) fn search<T: Send>(&self, work: impl FnOnce(&Search) -> T + Send) -> Result<T> {
        let options = Options { budget: self.budget, ..Options::declared_by(&self.model) };
        match &self.access {
            Some(access) => untroubled(world_drive::search(&self.model, options, access, work)),
            None => Ok(work(&Search::new(&self.model, options))),
        }
    }

    /// Lets `work` ask what is decided under any schedules. One that describes no world decides nothing.
    pub(crate) fn decisions<T: Send>(
        &self,
        work: impl FnOnce(&dyn Fn(&[Fault]) -> Vec<Decided>) -> T + Send,
    ) -> Result<T> {
        match self.access.as_ref().filter(|_| self.model.scenario.system.is_some()) {
            Some(access) => untroubled(world_drive::drive(&self.model, access, |judge: &Judge| {
                work(&|faults| judge.play(faults).ok().flatten().map_or_default(|it| it.decided()))
            })),
            None => Ok(work(&|faults| {
                let mut world = World::new(&self.model);
                world.play(faults).map_or_default(|()| world.decided())
            })),
        }
    }
}

fn untroubled<T>(driven: Result<world_drive::Driven<T>, world_drive::Error>) -> Result<T> {
    let driven = driven.map_err(|error| match error {
        world_drive::Error::PortDenied(port) => Error::refused(
            format!(
                "the scenario's program is at port {port} of this machine, outside the sandbox"
            ),
            "",
        ),
        error => Error::refused(error.to_string(), ""),
    })?;
    driven.trouble.map_or(Ok(driven.value), |Trouble { what, output }| {
        let last = output.lines().next_back().map(|line| format!("; it last said: {line}"));
        Err(Error::refused(what + &last.unwrap_or_default(), ""))
    })
}
