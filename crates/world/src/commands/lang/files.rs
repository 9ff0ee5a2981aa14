//! Reads a program's files for the language crate, which cannot.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use world_lang::{Program, Request, SOURCE_BYTES_MAX, Source};

use super::Printer;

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
            let root = self.root.clone().unwrap_or_else(|| root_of(file, request.entry));
            source(&root.join(format!("{}.ail", request.path)))
                .map_err(|error| format!("{error:#}"))
        };
        let compiled = Program::compile(source(file)?, &mut load);
        printer.report(compiled.as_ref().map_or_else(|report| report, Program::warnings));
        Ok(compiled.ok())
    }
}

/// For `module a/b` in `src/a/b.ail` it is `src`, from whichever folder the file is named.
fn root_of(file: &Path, module: &str) -> PathBuf {
    let mut root = file.parent().unwrap_or(file).to_owned();
    let folders = Path::new(module).parent().unwrap_or(Path::new(""));
    let absolute = file.canonicalize().unwrap_or_default();
    if absolute.parent().is_some_and(|folder| folder.ends_with(folders)) {
        for folder in folders.iter().rev() {
            if root.file_name() == Some(folder) {
                root.pop();
            } else {
                root.push("..");
            }
        }
    }
    root
}

pub fn source(file: &Path) -> anyhow::Result<Source> {
    let text =
        File::open(file).map_err(Into::into).and_then(|file| read(file, SOURCE_BYTES_MAX as u64));
    let text = text.with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Source::new(file.display().to_string(), &text))
}

pub fn read(from: impl Read, bytes_max: u64) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    from.take(bytes_max + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= bytes_max, "it is beyond the limit of {bytes_max} bytes");
    String::from_utf8(bytes).context("it must be saved as UTF-8")
}
