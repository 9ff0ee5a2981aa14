use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;
use world_core::Raw;
use world_store::bundle::PrivateKey;

use super::files;
use crate::output::{self, Exit};

/// Make a key pair for signing evidence; neither file may exist
#[derive(clap::Args)]
pub struct Args {
    /// Keep it outside the repository
    private: PathBuf,
    public: PathBuf,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    for path in [&args.private, &args.public] {
        ensure!(
            fs::symlink_metadata(path).is_err(),
            "{} exists, and a key is never replaced",
            Raw::new(path)
        );
    }
    ensure!(
        std::path::absolute(&args.private)? != std::path::absolute(&args.public)?,
        "the two halves need two files"
    );
    files::check_writable(&args.public)?;
    let key = PrivateKey::generate()?;
    key.write_new(&args.private).context(Raw::new(&args.private))?;
    files::write(&args.public, key.public().to_pem().as_bytes())?;
    let id = key.public().id();
    match args.json {
        true => output::print_json(&json!({"id": id, "pem": key.public().to_pem()}))?,
        false => output::tell(format!(
            "made key {}; only {} is to be shared",
            id.short(),
            Raw::new(&args.public)
        )),
    }
    Ok(Exit::YES)
}
