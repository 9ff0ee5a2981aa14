use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
};

use clap::builder::{OsStringValueParser, TypedValueParser};
use serde_json::json;
use world_core::{Digest, Raw, escape, prose::count, size};
use world_kernel::target::{Direction, FileState, Transfer, parse_name, parse_path};

use super::Which;
use crate::{
    commands::project,
    output::{self, Exit},
};

#[derive(clap::Args)]
pub struct Copy {
    #[command(flatten)]
    which: Which,
    /// From the top of the project
    #[arg(value_parser = path())]
    path: Raw,
    /// Its new path [default: the same]
    to: Option<PathBuf>,
    /// Refuse unless the file has this digest
    #[arg(long)]
    digest: Option<Digest>,
    /// Another workspace than the target's own
    #[arg(short, long, value_name = "NAME")]
    workspace: Option<String>,
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Push {
    #[command(flatten)]
    copy: Copy,
    /// Copy from the project as it is now, and not from a workspace
    #[arg(long, conflicts_with = "workspace")]
    project: bool,
}

/// Put a file or folder that the open run has written into its bundle, as it is now
#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    which: Which,
    #[arg(value_parser = path())]
    path: Raw,
    /// What it is, such as `report` or `log`
    #[arg(long, default_value = "output", value_parser = parse_name)]
    role: String,
    #[arg(long)]
    json: bool,
}

/// Start one of world.yaml's captures in the open run, or `processes`, which is built in
#[derive(clap::Args)]
pub struct Capture {
    #[command(flatten)]
    which: Which,
    capture: String,
    /// Wait for its end, and print what it captured
    #[arg(long)]
    wait: bool,
    #[arg(long)]
    json: bool,
}

pub fn path() -> impl TypedValueParser<Value = Raw> {
    OsStringValueParser::new().try_map(|text| parse_path(text.as_ref()))
}

impl Copy {
    fn transfer(&self, direction: Direction) -> anyhow::Result<Transfer> {
        let to = self.to.as_deref().map(parse_path).transpose().map_err(anyhow::Error::msg)?;
        Ok(Transfer {
            direction,
            workspace: self.workspace.clone(),
            from: self.path.clone(),
            to: to.unwrap_or_else(|| self.path.clone()),
            is_to_folder: self.to.as_ref().is_some_and(|to| Raw::new(to).bytes().ends_with(b"/")),
            digest: self.digest,
        })
    }
}

pub fn push(Push { copy, project: is_of_project }: Push) -> anyhow::Result<Exit> {
    let (transfer, handle) = (copy.transfer(Direction::Push)?, copy.which.handle());
    let files = match is_of_project {
        true => project::open()?.push_from_project(&handle, &transfer)?,
        false => project::open()?.transfer(&handle, &transfer)?,
    };
    list(&files, "pushed", copy.json)
}

pub fn pull(args: Copy) -> anyhow::Result<Exit> {
    let transfer = args.transfer(Direction::Pull)?;
    let files = project::open()?.transfer(&args.which.handle(), &transfer)?;
    list(&files, "pulled into the workspace", args.json)
}

pub fn export(args: Export) -> anyhow::Result<Exit> {
    let files =
        project::open()?.export_from_target(&args.which.handle(), &args.path, &args.role)?;
    list(&files, "exported", args.json)
}

pub fn capture(args: Capture) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let captured = project.capture_in_target(&args.which.handle(), &args.capture, args.wait)?;
    let mut out = io::stdout();
    if args.json {
        output::json_line(out, &captured)?;
    } else if let Some([printed, _]) = &captured.streams {
        for part in [printed.head].into_iter().chain(printed.tail) {
            let bytes = project.store().get(part)?;
            out.write_all(&if io::IsTerminal::is_terminal(&out) {
                escape::text(bytes).into()
            } else {
                bytes
            })?;
        }
    } else {
        output::tell(format!(
            "capture {} is running, and will be in the run's bundle",
            captured.entry
        ));
    }
    captured.failure.iter().for_each(|cause| output::tell(format!("the capture failed: {cause}")));
    Ok(if captured.failure.is_some() { Exit::NO } else { Exit::YES })
}

fn list(files: &BTreeMap<Raw, FileState>, what: &str, as_json: bool) -> anyhow::Result<Exit> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    if as_json {
        let file = |(path, file): (&Raw, &FileState)| json!({"path": path, "digest": file.digest, "size": file.size, "kind": file.kind});
        output::json_line(&mut out, &json!({"files": Vec::from_iter(files.iter().map(file))}))?;
    } else {
        for (path, file) in files {
            writeln!(out, "{}  {path}", file.digest.map_or_default(|digest| digest.to_string()))?;
        }
        out.flush()?;
        let bytes = files.values().map(|file| file.size).sum();
        output::tell(format!("{} {what}, {}", count(files.len(), "file"), size::format(bytes)));
    }
    Ok(out.flush().map(|()| Exit::YES)?)
}
