//! Reads a program's files for the language crate, which cannot.

use std::{
    env,
    path::{Path, PathBuf},
};

use world_lang::{Program, Request, SOURCE_BYTES_MAX, Source};

use super::Printer;
use crate::text;

#[derive(clap::Args)]
pub struct Modules {
    /// Where `import a/b` finds `a/b.ail` [default: the folder that puts FILE at its own module
    /// path, else FILE's folder]
    #[arg(long, value_name = "FOLDER")]
    root: Option<PathBuf>,
}

impl Modules {
    /// Reports the program's errors and warnings. There is a program only if there was no error.
    pub(super) fn compile(
        &self,
        file: &Path,
        printer: &mut Printer,
    ) -> anyhow::Result<Option<Program>> {
        let mut load = |request: Request| {
            let imported = match &self.root {
                Some(root) => Ok(root.join(request.file_name())),
                None => locate(request, file),
            };
            imported.and_then(|imported| source(&imported)).map_err(|error| format!("{error:#}"))
        };
        let compiled = Program::compile(source(file)?, &mut load);
        printer.report(compiled.as_ref().map_or_else(|report| report, Program::warnings));
        Ok(compiled.ok())
    }
}

/// The answer is the same from whichever folder the first file is named.
fn locate(request: Request, first: &Path) -> anyhow::Result<PathBuf> {
    let (here, folder) = (env::current_dir()?, first.parent().unwrap_or(first));
    let first = here.join(folder).canonicalize()?.join(first.file_name().unwrap_or_default());
    let found = world_kernel::imported_file(&first, request);
    Ok(found.trim_prefix(&here).to_owned())
}

pub fn source(file: &Path) -> anyhow::Result<Source> {
    Ok(Source::new(file.display().to_string(), &text::read(file, SOURCE_BYTES_MAX as u64)?))
}
