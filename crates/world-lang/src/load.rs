//! Finds and parses a program's modules.

use std::{collections::HashMap, sync::Arc};

use world_core::Diagnostic;

use crate::{
    limits::{MODULES_MAX, SOURCE_BYTES_MAX, with_stack},
    source::{Report, Source, listing},
    syntax::{
        self,
        ast::{Ast, File},
    },
};

/// Gives the source of an imported module, or says why it cannot.
pub type Loader<'a> = dyn FnMut(Request<'_>) -> Result<Source, String> + 'a;

/// An import of a module outside `std/`.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Words joined by `/` or `-`, so it cannot lead out of a folder.
    pub path: &'a str,
    /// The path on the `module` line of the program's first file.
    pub entry: &'a str,
}

impl Request<'_> {
    /// From the folder at which module paths begin.
    pub fn file_name(&self) -> String {
        format!("{}.ail", self.path)
    }
}

/// The path and source of each module of the standard library.
pub(crate) const STD: [(&str, &str); 8] = [
    ("std/prelude", include_str!("../std/prelude.ail")),
    ("std/option", include_str!("../std/option.ail")),
    ("std/result", include_str!("../std/result.ail")),
    ("std/io", include_str!("../std/io.ail")),
    ("std/string", include_str!("../std/string.ail")),
    ("std/list", include_str!("../std/list.ail")),
    ("std/json", include_str!("../std/json.ail")),
    ("std/bytes", include_str!("../std/bytes.ail")),
];
/// The first modules of [`STD`] supply names that need no import, and are the first of any program.
pub(crate) const IMPLICIT_MODULES: usize = 4;

pub(crate) struct Module {
    pub path: String,
    pub is_std: bool,
    pub source: Arc<Source>,
    pub file: File,
    /// The module behind each of the file's imports, unless it could not be loaded.
    pub imports: Vec<Option<usize>>,
}

/// Each module comes after those that it imports, so the entry is last.
pub(crate) fn load(entry: Source, loader: &mut Loader, report: &mut Report) -> (Ast, Vec<Module>) {
    let mut load = Load {
        loader,
        report,
        ast: Ast::default(),
        modules: Vec::new(),
        loaded: HashMap::new(),
        importing: Vec::new(),
        bytes: 0,
    };
    for (path, text) in &STD[..IMPLICIT_MODULES] {
        load.add(Some(path), Source::new(format!("{path}.ail"), text));
    }
    load.add(None, entry);
    (load.ast, load.modules)
}

struct Load<'a, 'b> {
    loader: &'a mut Loader<'b>,
    report: &'a mut Report,
    ast: Ast,
    modules: Vec<Module>,
    loaded: HashMap<String, usize>,
    /// The chain of imports that led here, from the entry.
    importing: Vec<String>,
    bytes: usize,
}

impl Load<'_, '_> {
    fn add(&mut self, imported_as: Option<&str>, source: Source) -> usize {
        let source = Arc::new(source);
        let is_std = imported_as.is_some_and(|path| path.starts_with("std/"));
        self.bytes += if is_std { 0 } else { source.text().len() };
        let file = if is_std || self.bytes <= SOURCE_BYTES_MAX {
            syntax::parse(&source, is_std, &mut self.ast, self.report)
        } else {
            let message = format!(
                "the program is beyond the limit of {} MiB of source",
                SOURCE_BYTES_MAX >> 20
            );
            self.report.push(&source, Diagnostic::error("source-limit", message));
            File::default()
        };
        if let (Some(wanted), Some((declared, span))) = (imported_as, &file.path)
            && wanted != declared
        {
            let message = format!("this module is imported as `{wanted}`, but named `{declared}`");
            self.report
                .push(&source, Diagnostic::error("module-name", message).at(span.range(), ""));
        }
        let declared = file.path.as_ref().map(|(path, _)| path.as_str());
        let path = imported_as.or(declared).unwrap_or_default().to_owned();

        self.importing.push(path.clone());
        let mut imports = Vec::new();
        for import in &file.imports {
            let module = with_stack(|| self.import(&import.path));
            let module =
                module.map_err(|e| self.report.push(&source, e.at(import.span.range(), "")));
            imports.push(module.ok());
            if self.report.is_full() {
                break;
            }
        }
        self.importing.pop();

        self.loaded.insert(path.clone(), self.modules.len());
        self.modules.push(Module { path, is_std, source, file, imports });
        self.modules.len() - 1
    }

    fn import(&mut self, path: &str) -> Result<usize, Diagnostic> {
        if let Some(&module) = self.loaded.get(path) {
            return Ok(module);
        }
        if let Some((_, text)) = STD.iter().find(|(name, _)| *name == path) {
            return Ok(self.add(Some(path), Source::new(format!("{path}.ail"), text)));
        }
        if path.starts_with("std/") {
            let names = STD[1..].iter().map(|(name, _)| *name);
            let message = format!("`{path}` is not in the standard library of transitions");
            let help = format!("it has {}; other effects go in the plan", listing(names));
            return Err(Diagnostic::error("unknown-module", message).help(help));
        }
        if let Some(first) = self.importing.iter().position(|importer| importer == path) {
            let chain = self.importing[first..].join("` imports `");
            let message = format!("a cycle of imports: `{chain}` imports `{path}`");
            return Err(Diagnostic::error("import-cycle", message));
        }
        if self.modules.len() + self.importing.len() >= MODULES_MAX {
            let message = format!("the program is beyond the limit of {MODULES_MAX} modules");
            return Err(Diagnostic::error("module-limit", message));
        }
        if self.bytes > SOURCE_BYTES_MAX {
            return Err(Diagnostic::error("source-limit", "not read: the program is too large"));
        }
        let source = (self.loader)(Request { path, entry: &self.importing[0] }).map_err(|why| {
            Diagnostic::error("unknown-module", format!("cannot import `{path}`: {why}"))
        })?;
        Ok(self.add(Some(path), source))
    }
}
