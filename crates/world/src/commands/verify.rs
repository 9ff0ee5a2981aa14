use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::{Value, json};
use world_core::{Raw, escape, prose::count};
use world_kernel::{Error, Location};
use world_store::bundle::{self, Checkpoint, PublicKey, Rejection};

use super::project;
use crate::output::{self, Exit};

/// Recheck every hash in the store or in a bundle, and name the first damage
#[derive(clap::Args)]
pub struct Args {
    /// Check this bundle and not the store; with --key it needs no project
    bundle: Option<PathBuf>,
    /// The signer's public key, as `world key` prints it [default: this project's]
    #[arg(long, value_name = "PUBLIC")]
    key: Option<PathBuf>,
    /// Also check that the log continues this checkpoint, or the one in this bundle
    #[arg(long, value_name = "FILE", conflicts_with = "bundle")]
    checkpoint: Option<PathBuf>,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let Some(file) = args.bundle.as_ref().or(args.checkpoint.as_ref()) else {
        anyhow::ensure!(args.key.is_none(), "--key goes with a bundle or with --checkpoint");
        return verify_store(None, args.json);
    };
    let key = key(args.key.as_deref())?;
    let checked = match args.bundle {
        Some(_) => verify_bundle(file, &key, args.json),
        None => read_checkpoint(file, &key).map(|kept| verify_store(Some(kept), args.json)),
    };
    checked.unwrap_or_else(|rejection| match rejection {
        Rejection::Io(error) => Err(error).context(Raw::new(file)),
        _ => {
            let record =
                if let Rejection::Record { name, .. } = &rejection { Some(name) } else { None };
            unsound(&format!("{}: {rejection}", Raw::new(file)), record, args.json)
        }
    })
}

fn key(path: Option<&Path>) -> anyhow::Result<PublicKey> {
    match path {
        Some(path) => PublicKey::read(path).context(Raw::new(path)),
        None => Location::of_process().map_or(Ok(None), |location| location.known_key())?.context(
            "no project here has signed anything; give the signer's public key with --key",
        ),
    }
}

fn verify_bundle(
    path: &Path,
    key: &PublicKey,
    as_json: bool,
) -> Result<anyhow::Result<Exit>, Rejection> {
    let bundle = bundle::verify(File::open(path)?, key)?;
    let (statement, head) = (bundle.statement(), bundle.checkpoint().map(Checkpoint::head));
    let records = bundle.records();
    let report = json!({
        "sound": true,
        "bundle": bundle.digest(),
        "key": key.id(),
        "predicate_type": statement.predicate_type,
        "predicate": statement.predicate,
        "records": records,
        "checkpoint": head,
    });
    let mut text = format!(
        "sound: {}, signed by key {}\nstatement: {}",
        count(records.len(), "record"),
        key.id().short(),
        escape::line(&statement.predicate_type)
    );
    if let Some(summary) = statement.predicate["summary"].as_str() {
        text += &format!("\nsummary: {}", escape::line(summary));
    }
    if let Some(head) = head {
        text += &format!(
            "\nlog: {} of {}, root {}",
            count(bundle.entries().len(), "entry"),
            head.size,
            head.root
        );
    }
    Ok(answer(&report, &text, as_json).map(|()| Exit::YES))
}

fn read_checkpoint(path: &Path, key: &PublicKey) -> Result<Checkpoint, Rejection> {
    let (file, mut start) = (File::open(path)?, Vec::new());
    (&file).take(Checkpoint::BYTES_MAX).read_to_end(&mut start)?;
    if start.contains(&0) {
        let kept = bundle::verify(file, key)?.checkpoint().copied();
        return kept.ok_or_else(|| Rejection::Malformed("that bundle holds no checkpoint".into()));
    }
    // A note that was mailed or pasted has had its line ends changed.
    let text = String::from_utf8_lossy(&start);
    let lines = text.trim_start_matches('\u{feff}').trim().lines();
    Checkpoint::open(&String::from_iter(lines.flat_map(|line| [line.trim(), "\n"])), key)
}

fn verify_store(kept: Option<Checkpoint>, as_json: bool) -> anyhow::Result<Exit> {
    let checked = project::open_to_read().and_then(|project| {
        let verified = project.verify()?;
        let departure = kept.map(|kept| project.store().departure_from(&kept)).transpose()?;
        Ok((verified, departure.flatten()))
    });
    let verified = match checked {
        Ok((verified, None)) => verified,
        Ok((_, Some(departure))) => return unsound(&departure.to_string(), None, as_json),
        Err(Error::Store(damage)) if damage.is_damage() => {
            return unsound(&damage.to_string(), None, as_json);
        }
        Err(error) => return Err(error.into()),
    };
    let (head, complete) = (verified.head, kept.map(|kept| kept.head().size));
    let report = json!({"sound": true, "entries": head.size, "objects": verified.objects, "root": head.root, "complete_through": complete});
    let counts = [count(head.size, "entry"), count(verified.objects, "object")].join(" and ");
    let mut text = format!("sound: {counts}\nroot: {}", head.root);
    text.extend(
        complete.map(|size| format!("\ncomplete: the checkpoint's {}", count(size, "entry"))),
    );
    answer(&report, &text, as_json)?;
    if complete.is_none() && !as_json {
        output::tell(
            "completeness is unknown: entries cut off the end leave no trace here; keep `world checkpoint` elsewhere, and give it to --checkpoint",
        );
    }
    Ok(Exit::YES)
}

fn unsound(damage: &str, record: Option<&String>, as_json: bool) -> anyhow::Result<Exit> {
    let mut report = json!({"sound": false, "damage": damage});
    if let Some(record) = record {
        report["record"] = json!(record);
    }
    answer(&report, &escape::text(damage), as_json).map(|()| Exit::NO)
}

fn answer(report: &Value, text: &str, as_json: bool) -> anyhow::Result<()> {
    if as_json { output::print_json(report) } else { Ok(writeln!(io::stdout(), "{text}")?) }
}
