//! What the commands that work on a project share.

use std::{ffi::OsString, path::PathBuf};

use serde_json::json;
use world_kernel::{Error, Location, Project, Remote, Selection};

use crate::output::{self, Exit};

/// Inside a sandbox the store is not to be seen, and a new one there would only mislead.
pub fn locate() -> world_kernel::Result<Location> {
    if Remote::is_needed() {
        let hint = "Here there are `world call`, `world tool list` and `world mcp`. The rest is for the person outside.";
        return Err(Error::Refused {
            message: "World cannot run inside its own sandbox, where its store is absent".into(),
            hint: Some(hint.into()),
        });
    }
    Ok(Location { program: std::env::current_exe().ok(), ..Location::of_process()? })
}

pub fn open() -> world_kernel::Result<Project> {
    Project::open(locate()?, output::tell)
}

/// For the commands that must work on a damaged store.
pub fn open_to_read() -> world_kernel::Result<Project> {
    open().or_else(|_| Project::open_as_it_is(locate()?, output::tell))
}

#[derive(clap::Args)]
pub struct Choice {
    /// The workspace [default: the latest], then any paths to limit it to. An ignored path counts only if named
    #[arg(value_name = "NAME|PATH")]
    pub words: Vec<OsString>,
    /// Paths, even if a workspace has the same name
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

impl Choice {
    pub fn resolve(self, project: &Project) -> world_kernel::Result<Selection> {
        self.split(|word| project.has_workspace(word))
    }

    pub fn split(
        self,
        is_workspace: impl FnOnce(&str) -> world_kernel::Result<bool>,
    ) -> world_kernel::Result<Selection> {
        let mut words = self.words.into_iter().peekable();
        let is_name = match words.peek().and_then(|word| word.to_str()) {
            // A bare word that names nothing on the host is more likely a mistyped name than a new file.
            Some(word) => {
                is_workspace(word)?
                    || !(word.contains(['/', '.']) || std::fs::symlink_metadata(word).is_ok())
            }
            None => false,
        };
        let workspace = words.next_if(|_| is_name).and_then(|word| word.into_string().ok());
        Ok(Selection { workspace, paths: words.map(PathBuf::from).chain(self.paths).collect() })
    }
}

pub fn tell_not_found(project: &Project, reference: &str) -> Exit {
    match reference.parse().is_ok_and(|digest| project.is_forgotten(digest).unwrap_or(false)) {
        true => output::tell(format!("{reference} was erased by `world forget`")),
        false => output::tell(format!("the store holds nothing named `{reference}`")),
    }
    Exit::NO
}

/// A conflict is an answer, and not trouble.
pub fn report_conflicts(error: Error, as_json: bool) -> anyhow::Result<Exit> {
    let Error::Conflicts(conflicts) = &error else { return Err(error.into()) };
    if as_json {
        output::print_json(&json!({"conflicts": conflicts}))?;
    } else {
        let lines: String = conflicts.iter().map(|conflict| format!("\n  {conflict}")).collect();
        output::tell(format!("{error}:{lines}"));
    }
    Ok(Exit::NO)
}
