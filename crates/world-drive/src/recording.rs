//! Every exchange with a program, as JSON lines: a header, then one line for each trial.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    ops::Range,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use world_core::{Digest, Hasher, Raw, locked};
use world_kernel::Location;
use world_sandbox::Secrets;
use world_sim::{
    Scenario,
    event::Name,
    program::{Act, Program, Script, Setup, Trouble},
};

use crate::{Access, Error, Recording, answer, exchange::Exchange};

const FORMAT: &str = "world.exchanges.v1";
const BYTES_MAX: u64 = 2 << 30;

#[derive(PartialEq, Serialize, Deserialize)]
struct Header {
    format: String,
    scenario: Name,
    scenario_digest: Digest,
}

/// With neither decisions nor trouble, it fell behind its schedule and was begun again.
#[derive(Serialize, Deserialize)]
pub struct Played {
    pub script: Digest,
    pub trial: usize,
    pub world: String,
    pub schedule: Value,
    pub exchanges: Vec<Exchange>,
    pub decisions: Option<Vec<Decided>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Trouble>,
}

#[derive(Serialize, Deserialize)]
pub struct Decided {
    pub rule: Name,
    /// A replay reads it anew.
    #[serde(skip)]
    pub option: usize,
    /// The position of the one that it was read from. `None` is silence.
    pub exchange: Option<usize>,
}

pub struct Recorder {
    path: PathBuf,
    written: Mutex<(BufWriter<File>, Hasher, u64)>,
}

/// Answers as the program once did.
pub struct Replay(BTreeMap<(Digest, usize), Result<Vec<usize>, Trouble>>);

impl Header {
    fn of(scenario: &Scenario) -> Self {
        Self {
            format: FORMAT.into(),
            scenario: scenario.id.clone(),
            scenario_digest: scenario.digest(),
        }
    }
}

impl Recorder {
    pub fn create(access: &Access, scenario: &Scenario) -> Result<Self, Error> {
        let path =
            access.record.clone().map_or_else(|| usual_path(&access.folder, scenario), Ok)?;
        let failed = |error| Error::Record(Raw::new(&path), error);
        let file = BufWriter::new(File::create(&path).map_err(failed)?);
        let recorder =
            Self { path: path.clone(), written: Mutex::new((file, Hasher::default(), 0)) };
        recorder.write(&Header::of(scenario), &Secrets::default()).map_err(failed)?;
        Ok(recorder)
    }

    pub fn add(&self, played: &Played, secrets: &Secrets) -> Result<(), Trouble> {
        self.write(played, secrets).map_err(|error| Trouble {
            what: Error::Record(Raw::new(&self.path), error).to_string(),
            output: String::new(),
        })
    }

    pub fn finish(self) -> Result<Recording, Error> {
        let ((file, hasher, _), path) = (&mut *locked(&self.written), Raw::new(&self.path));
        file.flush().map_err(|error| Error::Record(path.clone(), error))?;
        Ok(Recording { path, digest: hasher.finish() })
    }

    fn write(&self, value: &impl Serialize, secrets: &Secrets) -> io::Result<()> {
        let mut line = secrets.redact(&serde_json::to_vec(value)?);
        line.push(b'\n');
        let (file, hasher, bytes) = &mut *locked(&self.written);
        *bytes += line.len() as u64;
        if *bytes > BYTES_MAX {
            return Err(io::Error::other(format!("it would pass {} GiB", BYTES_MAX >> 30)));
        }
        hasher.update(&line);
        file.write_all(&line)
    }
}

fn usual_path(folder: &Path, scenario: &Scenario) -> Result<PathBuf, Error> {
    let all = Location::world_home()?.join("exchanges");
    let failed = |error| Error::Record(Raw::new(&all), error);
    DirBuilder::new().recursive(true).mode(0o700).create(&all).map_err(failed)?;
    let place = Digest::of(folder.canonicalize().map_err(failed)?.as_os_str().as_encoded_bytes());
    let id = &scenario.id[..scenario.id.floor_char_boundary(100)];
    let path = all.join(format!("{id}-{}.jsonl", place.short()));
    // Another run may still be writing the last one.
    let _ = fs::remove_file(&path);
    Ok(path)
}

impl Replay {
    pub fn load(path: &Path, scenario: &Scenario, setup: &Setup) -> Result<Self, Error> {
        Self::read(path, scenario, setup).map_err(|cause| Error::Replay(Raw::new(path), cause))
    }

    fn read(path: &Path, scenario: &Scenario, setup: &Setup) -> Result<Self, String> {
        let file = File::open(path).map_err(|error| error.to_string())?;
        let mut lines = BufReader::new(file.take(BYTES_MAX)).lines();
        let header = lines.next().and_then(|line| serde_json::from_str::<Header>(&line.ok()?).ok());
        match header.filter(|header| header.format == FORMAT) {
            None => return Err(format!("it is not a recording of the format `{FORMAT}`")),
            Some(header) if header != Header::of(scenario) => {
                return Err(
                    "it was recorded on another scenario, or another version of this one".into()
                );
            }
            Some(_) => {}
        }
        let mut trials = BTreeMap::new();
        for (number, line) in (2..).zip(lines) {
            let damaged = |cause: String| format!("line {number} is damaged: {cause}");
            let played: Played = line
                .and_then(|line| Ok(serde_json::from_str(&line)?))
                .map_err(|error| damaged(error.to_string()))?;
            let option = |decided: &Decided| {
                let mut readings = setup.readings.iter();
                let reading = readings.find(|(rule, _)| scenario.rules[**rule].id == decided.rule);
                let heard = decided
                    .exchange
                    .map(|it| played.exchanges.get(it).and_then(|it| it.heard.as_ref()));
                let heard = heard.map(|heard| heard.ok_or("an exchange is missing")).transpose()?;
                answer::option(reading.ok_or("it names an unknown rule")?.1, heard)
            };
            let options = played.decisions.as_ref().map(|it| it.iter().map(option).collect());
            let outcome = options.transpose().map_err(damaged)?.map(Ok).or(played.trouble.map(Err));
            trials.extend(outcome.map(|outcome| ((played.script, played.trial), outcome)));
        }
        Ok(Self(trials))
    }
}

impl Program for Replay {
    fn play(&self, script: &Script, trials: Range<usize>) -> Result<Vec<Vec<usize>>, Trouble> {
        let decisions =
            script.steps.iter().filter(|it| matches!(it.act, Act::Decide { .. })).count();
        let recorded = |trial| match self.0.get(&(script.digest, trial)) {
            Some(Ok(options)) if options.len() == decisions => Ok(options.clone()),
            Some(Err(trouble)) => Err(trouble.clone()),
            _ => Err(Trouble {
                what: "the recording does not hold that world".into(),
                output: String::new(),
            }),
        };
        trials.map(recorded).collect()
    }

    fn is_recording(&self) -> bool {
        true
    }
}
