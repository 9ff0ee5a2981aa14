use std::io::{self, Write};

use serde_json::json;
use world_core::{Digest, Raw, escape};
use world_kernel::Found;
use world_store::{Store, Tree};

use super::project;
use crate::{
    output::{self, Exit},
    render::entry,
};

/// Print a log entry, a stored file or a tree
#[derive(clap::Args)]
pub struct Args {
    /// An entry's index, `head`, or a digest, of which six hex digits may do
    #[arg(value_name = "REF")]
    pub reference: String,
    /// Print an object's exact bytes, control characters too
    #[arg(long, conflicts_with = "json")]
    pub raw: bool,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open_to_read()?;
    let (store, mut out) = (project.store(), io::stdout().lock());
    match project.find(&args.reference)? {
        Some(Found::Entry(entry)) if args.json => {
            output::json_line(out, &entry::json(&project, &entry))?
        }
        Some(Found::Entry(entry)) => entry::write_whole(&mut out, &project, &entry)?,
        Some(Found::Object(digest)) if args.raw => {
            store.copy(digest, out).map_err(|error| match error {
                world_store::Error::Io(error) => anyhow::Error::from(error),
                error => error.into(),
            })?
        }
        Some(Found::Object(digest)) => write_object(out, store, digest, args.json)?,
        None => return Ok(project::tell_not_found(&project, &args.reference)),
    }
    Ok(Exit::YES)
}

fn write_object(
    mut out: impl Write,
    store: &Store,
    digest: Digest,
    as_json: bool,
) -> anyhow::Result<()> {
    let bytes = store.get(digest)?;
    match (Tree::decode(&bytes), as_json) {
        (Some(tree), true) => {
            let entries: Vec<_> = tree
                .entries()
                .iter()
                .map(|entry| json!({"name": Raw::new(&entry.name), "node": entry.node}))
                .collect();
            output::json_line(out, &json!({"digest": digest, "entries": entries}))
        }
        (Some(tree), false) => Ok(tree.entries().iter().try_for_each(|entry| {
            let slash = if entry.node.is_folder() { "/" } else { "" };
            writeln!(
                out,
                "{:04o} {:>10} {} {}{slash}",
                entry.node.mode,
                entry.node.size,
                entry.node.digest.short(),
                Raw::new(&entry.name)
            )
        })?),
        (None, true) => output::json_line(
            out,
            &json!({"digest": digest, "size": bytes.len(), "text": str::from_utf8(&bytes).ok()}),
        ),
        (None, false) => Ok(out.write_all(escape::text(bytes).as_bytes())?),
    }
}
