//! The project's scenarios, explored. Only their rules are played: a page never starts a real program.

mod case;
mod lanes;
mod memo;
mod report;
mod scene;
mod transfer;

use std::{
    collections::HashMap,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use maud::html;
use world_core::{Digest, Raw, locked};
use world_kernel::{Error, Project, Sources, extension::Files};
use world_sim::{FILE_BYTES_MAX, Model, Options, Report, Search, Selection};

use self::{memo::Memo, transfer::Transfers};
pub use self::{report::Exploration, transfer::Other};
use super::{
    Result,
    asked::{Asked, Link},
    frame::{Answer, Page},
    parts::{Tone, empty, notice, table},
};
use crate::failure::Class;

/// A scenario is told from other YAML and JSON by a `clock` within so many bytes of its start.
const SNIFFED_BYTES: usize = 64 << 10;
const OTHERS_MAX: usize = 30;

/// What has been worked out so far.
#[derive(Default)]
pub struct Shelf {
    /// For each file that was looked at: its stamp, and whether it is a scenario.
    sniffed: Mutex<HashMap<PathBuf, (Digest, bool)>>,
    studies: Memo<Result<Study, String>>,
    transfers: Memo<Transfers>,
}

struct Study {
    model: Model,
    /// `None` for a real program.
    report: Option<Report>,
    margins: Vec<world_sim::Margin>,
}

/// Each scenario with a stamp that changes when it, or any file of invariants, does.
type Catalog = Vec<(PathBuf, Digest)>;

struct Host(Sources);

pub fn browse(asked: &Asked) -> Result<Answer> {
    let (shelf, project) = (&asked.web.worlds, asked.project);
    let catalog = shelf.catalog(project)?;
    let Some(file) = asked.params.all("file").next() else { return Ok(list(&catalog).into()) };
    let found = catalog.iter().find(|(path, _)| path.as_os_str().as_bytes() == file);
    let (path, stamp) = found.ok_or_else(|| {
        Class::NotFound.because(format!(
            "`{}` is not among the project's scenarios",
            String::from_utf8_lossy(file)
        ))
    })?;
    let (here, name) = (address(path), Raw::new(path).to_string());
    let (host, own) = (Host(project.sources()?), path.clone());
    let Some(studied) = shelf.studies.get(*stamp, move || study(&host, &own)) else {
        let body = html! { h1 { (name) } div #exploring data-live role="status" { (empty("Exploring its worlds…", html! {})) } };
        return Ok(Page::new(name, body).polling(here).into());
    };
    let Study { model, report, margins } = match &*studied {
        Ok(study) => study,
        Err(mistakes) => {
            let body = html! { h1 { (name) } (notice(Tone::Bad, mistakes)) };
            return Ok(Page::new(name, body).into());
        }
    };
    let transfers = shelf.transfers(project, &catalog, path, &studied)?;
    let exploration = Exploration { model, report: report.as_ref(), margins };
    let chosen = asked.params.text("case");
    let body = exploration.with_one_case(&name, &here, chosen.as_deref(), transfers.as_deref())?;
    let poll = transfers.is_none().then(|| here.with("case", chosen.unwrap_or_default()));
    Ok(Page::new(&*model.scenario.id, body).polling(poll).into())
}

fn list(catalog: &Catalog) -> Page {
    let rows = html! {
        @for (path, _) in catalog { tr { td.wide { a href=(address(path)) data-row { (Raw::new(path)) } } } }
    };
    let body = html! {
        h1 { "Worlds" }
        @if catalog.is_empty() {
            (empty("This project has no scenario", html! { p { code { "world scenario init" } " writes one to start from." } }))
        } @else {
            p.muted { "Each scenario is replayed in worlds where messages come late, twice or never." }
            (table("Scenarios", &["Scenario"], rows))
        }
    };
    Page::new("Worlds", body)
}

fn address(path: &Path) -> Link {
    Link::to("/worlds").with_bytes("file", path.as_os_str().as_bytes())
}

fn study(host: &Host, path: &Path) -> Result<Study, String> {
    let model = world_gate::model(host, path, Selection::Listed).map_err(|error| error.told())?;
    // A real program's rule says what it should do, so a verdict on the rule would be none on the program.
    let is_a_model = model.scenario.system.is_none();
    let report = is_a_model.then(|| Search::new(&model, Options::declared_by(&model)).explore());
    let margins =
        if model.scenario.is_modelled() { world_sim::margins(&model) } else { Vec::new() };
    Ok(Study { model, report, margins })
}

impl Shelf {
    fn catalog(&self, project: &Project) -> Result<Catalog> {
        let sources = project.sources()?;
        let files = sources.find(|path| {
            path.extension()
                .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known))
        });
        let in_library = |path: &Path| path.parent().is_some_and(|it| it.ends_with("invariants"));
        let library = Digest::of(format!(
            "{:?}",
            Vec::from_iter(files.iter().filter(|it| in_library(&it.0)))
        ));
        let (mut sniffed, mut catalog) = (locked(&self.sniffed), Catalog::new());
        let known = std::mem::take(&mut *sniffed);
        for (path, stamp) in files {
            let is_scenario = match known.get(&path) {
                Some(&(seen, answer)) if seen == stamp => answer,
                _ => sources.read(&path, SNIFFED_BYTES).is_ok_and(|start| has_clock(&start)),
            };
            catalog.extend(
                is_scenario.then(|| (path.clone(), Digest::of([library.0, stamp.0].concat()))),
            );
            sniffed.insert(path, (stamp, is_scenario));
        }
        Ok(catalog)
    }

    /// Tries the scenario's mechanisms on itself, and on those nearest to it in the project.
    fn transfers(
        &self,
        project: &Project,
        catalog: &Catalog,
        own: &Path,
        studied: &Arc<Result<Study, String>>,
    ) -> Result<Option<Arc<Transfers>>> {
        let mut others = catalog.clone();
        let shared = |path: &Path| path.iter().zip(own).take_while(|(a, b)| a == b).count();
        others.sort_by_key(|(path, _)| std::cmp::Reverse(shared(path)));
        others.truncate(OTHERS_MAX);
        let (host, studied, left_out) =
            (Host(project.sources()?), studied.clone(), catalog.len() - others.len());
        Ok(self.transfers.get(Digest::of(format!("{left_out} {others:?}")), move || {
            let Ok(Study { model, report: Some(report), .. }) = &*studied else {
                return Transfers::default();
            };
            let others = others.iter().map(|(path, _)| Other {
                name: Raw::new(path).to_string(),
                load: Box::new(|selection| {
                    world_gate::model(&host, path, selection).map_err(|error| error.told())
                }),
            });
            Transfers { left_out, ..Transfers::of(model, report, &Vec::from_iter(others)) }
        }))
    }
}

fn has_clock(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let is_key = |(at, key): (usize, &str)| {
        text[at + key.len()..].trim_start_matches(['"', '\'', ' ', '\t']).starts_with(':')
    };
    text.contains("horizon") && text.match_indices("clock").any(is_key)
}

impl Files for Host {
    fn text(&self, path: &Path) -> world_kernel::Result<String> {
        let unfit = |why: &str| Error::File {
            path: Raw::new(path),
            cause: io::Error::other(why.to_owned()),
        };
        let bytes = self.0.read(path, FILE_BYTES_MAX + 1)?;
        if bytes.len() > FILE_BYTES_MAX {
            return Err(unfit(&format!("it is beyond the limit of {FILE_BYTES_MAX} bytes")));
        }
        String::from_utf8(bytes).map_err(|_| unfit("it must be saved as UTF-8"))
    }

    fn list(&self, folder: &Path) -> world_kernel::Result<Option<Vec<PathBuf>>> {
        self.0.list(folder)
    }
}
