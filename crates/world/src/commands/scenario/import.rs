//! `world scenario import`

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail, ensure};
use world_core::{escape, prose::count};
use world_sim::{
    import::{
        Content, ImportError, Imported, Late, Mapping, SOURCE_BYTES_MAX, Source, import, usgs,
    },
    time::brief,
};

use super::{
    input::{self, Checked},
    page::{self},
};
use crate::{output, output::Exit};

const SHOWN_MAX: usize = 10;

/// Make a scenario of recorded events: logs in JSON Lines or CSV, or earthquakes from the USGS
///
/// The scenario goes to standard output. Where the log has times of receipt, the summary gives the
/// delays, and the decisions that were made on late information.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  world scenario import events.csv --map time=created_at --map kind=action > scenario.yaml"
)]
pub struct Args {
    /// Logs, or the USGS's GeoJSON; `-` is standard input
    #[arg(value_name = "FILE", required_unless_present = "usgs", conflicts_with = "usgs")]
    files: Vec<PathBuf>,
    /// A file that says how to read the log, and holds the scenario's actors
    #[arg(long, value_name = "FILE")]
    mapping: Option<PathBuf>,
    /// Set one key of the mapping's `log:` block, such as time, received, kind, source, id or corrects
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    map: Vec<(String, String)>,
    /// Leave out what happened before this timestamp
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Leave out what happened after this timestamp
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Write the scenario to this file, which must not exist
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the summary as JSON, with the scenario's text in it unless --out takes that
    #[arg(long)]
    json: bool,
    /// Fetch the earthquakes of the window from the USGS
    #[arg(long, help_heading = "Earthquakes")]
    usgs: bool,
    /// Fetch only those that now have this magnitude or more
    #[arg(
        long,
        value_name = "M",
        default_value_t = 5.5,
        requires = "usgs",
        help_heading = "Earthquakes"
    )]
    min_magnitude: f64,
    /// Fetch from this FDSN service
    #[arg(long, value_name = "URL", default_value = usgs::SERVICE, requires = "usgs", help_heading = "Earthquakes")]
    service: String,
    /// Keep what was fetched in this file, to import it again
    #[arg(long, value_name = "FILE", requires = "usgs", help_heading = "Earthquakes")]
    save: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    for path in args.out.iter().chain(&args.save) {
        ensure!(!path.exists(), "{} exists already", path.display());
    }
    let zones = |name: &str| jiff::tz::TimeZone::get(name).ok();
    let text = args.mapping.as_deref().map(input::read).transpose()?;
    let show = |diagnostics| {
        let (name, text) = args.mapping.as_ref().zip(text.clone())?;
        Checked { name: name.display().to_string(), text, diagnostics }.show();
        Some(name.display())
    };
    let mut mapping = Mapping::default();
    if let Some((false, diagnostics)) = text.as_deref().map(|text| mapping.read(text, &zones)) {
        bail!("there are errors in {}", show(diagnostics).context("no mapping was given")?);
    }
    let window =
        [("from", &args.from), ("to", &args.to)].map(|(key, it)| Some((key, it.as_ref()?)));
    for (key, value) in
        args.map.iter().map(|(key, it)| (&**key, it)).chain(window.into_iter().flatten())
    {
        mapping.set(key, value, &zones).map_err(|cause| anyhow!("cannot set {key}: {cause}"))?;
    }
    let sources = if args.usgs { fetch(&args, &mapping)? } else { read(&args.files)? };
    let mut written = Ok(());
    let deliver = |text: &str| written = write(text, &args);
    let mut imported = import(&sources, &mapping, deliver).inspect_err(|error| {
        if let ImportError::Mapping(diagnostics) = error {
            show(diagnostics.clone());
        }
    })?;
    show(std::mem::take(&mut imported.diagnostics));
    written?;
    if args.json {
        let mut summary = serde_json::to_value(&imported)?;
        if args.out.is_none() {
            summary["scenario"] = imported.text.into();
        }
        output::print_json(&summary)?;
    } else {
        summarize(&imported);
    }
    Ok(Exit::YES)
}

fn write(scenario: &str, args: &Args) -> anyhow::Result<()> {
    match &args.out {
        Some(path) => File::create_new(path)
            .and_then(|mut file| file.write_all(scenario.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display())),
        None if args.json => Ok(()),
        None => Ok(io::stdout().write_all(scenario.as_bytes())?),
    }
}

fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Source>> {
    let (mut sources, mut room) = (Vec::new(), SOURCE_BYTES_MAX as u64);
    for path in paths {
        let text = crate::text::read(path, room)?;
        room -= text.len() as u64;
        // The folders above it are nobody else's business.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = if path == "-" { "standard input".into() } else { name.into() };
        sources.push(Source { name, text, content: Content::Any });
    }
    Ok(sources)
}

fn fetch(args: &Args, mapping: &Mapping) -> anyhow::Result<Vec<Source>> {
    const ANSWER_BYTES_MAX: usize = 64 << 20;
    let [Some(from), Some(to)] = mapping.window() else { bail!("--usgs needs --from and --to") };
    ensure!(
        !args.service.contains(['@', '?', '#']),
        "--service is an address without a password or a query"
    );
    let mut room = SOURCE_BYTES_MAX;
    let mut get = |url: String| {
        let mut get = || {
            let (status, body) = world_sandbox::net::get(&url, ANSWER_BYTES_MAX.min(room))?;
            let said = escape::line(body[..body.len().min(200)].trim_ascii());
            ensure!(matches!(status, 200 | 204), "the service answered {status}: {said}");
            room -= body.len();
            Ok(String::from_utf8(body)?)
        };
        let text = get().with_context(|| format!("cannot fetch {url}"))?;
        anyhow::Ok(Source { name: url, text, content: Content::Earthquakes })
    };
    let listing = get(usgs::listing(&args.service, [&from, &to], args.min_magnitude))?;
    let queries = usgs::histories(&args.service, &listing.text)
        .map_err(|it| anyhow!("{}: {it}", listing.name))?;
    ensure!(!queries.is_empty(), "the service knows no such earthquake in that window");
    let sources = queries.into_iter().map(get).collect::<Result<Vec<_>, _>>()?;
    if let Some(path) = &args.save {
        let all: String = sources.iter().flat_map(|it| [&it.text, "\n"]).collect();
        fs::write(path, all).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok([Source { content: Content::Listing, ..listing }].into_iter().chain(sources).collect())
}

fn summarize(imported: &Imported) {
    let (events, corrections) =
        (count(imported.events, "event"), count(imported.corrections, "correction"));
    page::note(format_args!("Imported {events}, with {corrections}."));
    imported
        .provenance
        .notes
        .iter()
        .take(SHOWN_MAX)
        .for_each(|it| page::note(format_args!("  {it}")));
    // With one source, all of them together say the same.
    let delays = &imported.delays[usize::from(imported.delays.len() == 2)..];
    delays.first().iter().for_each(|_| page::note("Delays"));
    for it in delays.iter().take(SHOWN_MAX) {
        let [min, median, p95, max] =
            [it.min_ns, it.median_ns, it.p95_ns, it.max_ns].map(|it| brief(it.0));
        page::note(format_args!(
            "  {}: least {min}, median {median}, 95% within {p95}, longest {max}; {} of {} out of order",
            it.source.as_deref().unwrap_or("all sources"),
            it.overtakings,
            it.receipts
        ));
    }
    let late = [
        (&imported.wrong_decisions, "would have gone otherwise if all had been known"),
        (
            &imported.uninformed_decisions,
            "in the log came while an earlier event was still on its way",
        ),
    ];
    for (late, what) in late {
        if let Some(Late { count: wrong, of, decisions }) = late {
            page::note(format_args!("{wrong} of {} {what}", count(*of, "decision")));
            decisions
                .iter()
                .take(SHOWN_MAX)
                .for_each(|it| page::note(format_args!("  {}", it.headline)));
        }
    }
    if !delays.is_empty() && late.iter().all(|(late, _)| late.is_none()) {
        page::note(
            "To find decisions made on late information, give --mapping with actors, or --map decisions=KIND.",
        );
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').ok_or("write a key and its value, as in `time=created_at`")?;
    Ok((key.into(), value.into()))
}
