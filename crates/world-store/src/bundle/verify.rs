//! Checks a bundle's file with nothing but a public key.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufReader, Read, Seek, SeekFrom},
};

use world_core::{Digest, Hasher, escape};

use super::{
    Checkpoint, ENVELOPE, Envelope, HELD_BYTES_MAX, LOG_CHECKPOINT, LOG_ENTRIES, LOG_PROOFS,
    PublicKey, Record, Statement,
    archive::{self, Member},
};
use crate::{Entry, log, merkle};

/// Why a bundle or a checkpoint is not to be trusted.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    Malformed(String),
    #[error("it was not signed with this key")]
    OtherKey,
    #[error("its signature does not match what it signs")]
    Signature,
    #[error("record `{}` is damaged: {cause}", escape::line(name))]
    Record { name: String, cause: String },
    /// The file could not be read, which says nothing about it.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A bundle whose every byte has been checked. Only [`verify`] makes one.
pub struct VerifiedBundle<R> {
    file: R,
    envelope: Digest,
    signer: Digest,
    statement: Statement,
    records: Vec<Record>,
    /// By name, each record's position, and where it lies in the file.
    places: HashMap<String, (usize, u64)>,
    log: Option<(Checkpoint, Vec<Entry>)>,
}

/// The signature comes first, so a stranger's file is refused before its records are read.
/// What the statement says, and its predicate type, are the caller's to judge.
pub fn verify<R: Read + Seek>(file: R, key: &PublicKey) -> Result<VerifiedBundle<R>, Rejection> {
    verify_among(file, std::slice::from_ref(key))
}

/// Like [`verify`], for a bundle that any of several keys may have signed.
pub fn verify_among<R: Read + Seek>(
    mut file: R,
    keys: &[PublicKey],
) -> Result<VerifiedBundle<R>, Rejection> {
    let (members, ends_well) = archive::list(&mut file)?;
    let by_name: HashMap<_, _> = members.iter().map(|member| (&*member.name, member)).collect();
    let first = by_name.get(ENVELOPE).ok_or_else(|| {
        Rejection::Malformed(format!(
            "it is not a bundle, or `{ENVELOPE}` is damaged: none was found"
        ))
    })?;
    let text = read_member(&mut file, ENVELOPE, first.offset, first.bytes)?;
    let (statement, key) = open_envelope(&text, keys)?;

    let records = statement.records();
    let mut places = HashMap::with_capacity(records.len());
    for (position, record) in records.iter().enumerate() {
        let member = by_name.get(&*record.name);
        let member = member.ok_or_else(|| damage(&record.name, "it is missing or cut short"))?;
        check_content(&mut file, member, record)?;
        places.insert(record.name.clone(), (position, member.offset));
    }
    check_packing(&members, &records, ends_well)?;

    let envelope = Digest::of(text);
    let mut bundle =
        VerifiedBundle { file, envelope, signer: key.id(), statement, records, places, log: None };
    if bundle.places.contains_key(LOG_CHECKPOINT) {
        bundle.log = Some(bundle.check_log(key)?);
    }
    Ok(bundle)
}

impl<R: Read + Seek> VerifiedBundle<R> {
    /// The digest of the envelope, which names the bundle.
    pub fn digest(&self) -> Digest {
        self.envelope
    }

    /// The id of the key that signed it.
    pub fn signer(&self) -> Digest {
        self.signer
    }

    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    /// In the order in which the bundle holds them.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// It is checked again, since the file may have changed.
    pub fn record(&mut self, name: &str) -> Result<Vec<u8>, Rejection> {
        let &(position, offset) =
            self.places.get(name).ok_or_else(|| damage(name, "it is missing"))?;
        let record = &self.records[position];
        let content = read_member(&mut self.file, name, offset, record.bytes)?;
        if Digest::of(&content) == record.digest { Ok(content) } else { Err(damage(name, EDITED)) }
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.log.as_ref().map(|(checkpoint, _)| checkpoint)
    }

    /// Each is proven to be in the log that the checkpoint signs.
    pub fn entries(&self) -> &[Entry] {
        self.log.as_ref().map_or(&[], |(_, entries)| entries)
    }

    fn check_log(&mut self, key: &PublicKey) -> Result<(Checkpoint, Vec<Entry>), Rejection> {
        let mut text = |name| {
            String::from_utf8(self.record(name)?).map_err(|_| damage(name, "it is not text"))
        };
        let checkpoint = Checkpoint::open(&text(LOG_CHECKPOINT)?, key)
            .map_err(|cause| damage(LOG_CHECKPOINT, &cause.to_string()))?;
        let (bodies, proofs, head) = (text(LOG_ENTRIES)?, text(LOG_PROOFS)?, checkpoint.head());
        let mut proofs = proofs.lines().map(serde_json::from_str::<Vec<Digest>>);
        let entries = bodies.lines().zip(1..).map(|(body, line)| {
            let is_proven = |entry: &Entry| {
                proofs.next().and_then(Result::ok).is_some_and(|proof| {
                    merkle::root_by_proof(entry.hash, entry.index, head.size, &proof)
                        == Some(head.root)
                })
            };
            log::parse(body.as_bytes()).ok().filter(is_proven).ok_or_else(|| {
                damage(
                    LOG_ENTRIES,
                    &format!("line {line} is not in the log that the checkpoint signs"),
                )
            })
        });
        Ok((checkpoint, entries.collect::<Result<_, _>>()?))
    }
}

const EDITED: &str = "it was changed after sealing";

fn open_envelope<'k>(
    text: &[u8],
    keys: &'k [PublicKey],
) -> Result<(Statement, &'k PublicKey), Rejection> {
    let unreadable = |error: serde_json::Error| damage(ENVELOPE, &error.to_string());
    let envelope: Envelope = serde_json::from_slice(text).map_err(unreadable)?;
    // What DSSE leaves unsigned, such as the key's id, must still be as it was sealed.
    let Some(key) = keys.iter().find(|key| envelope.names(key)) else {
        let is_ours = keys.iter().any(|key| Statement::open(&envelope, key).is_some());
        return Err(if is_ours { damage(ENVELOPE, EDITED) } else { Rejection::OtherKey });
    };
    match Statement::open(&envelope, key) {
        Some(statement) if serde_json::to_vec(&envelope).is_ok_and(|again| again == text) => {
            Ok((statement.map_err(unreadable)?, key))
        }
        Some(_) => Err(damage(ENVELOPE, EDITED)),
        None => Err(damage(ENVELOPE, &Rejection::Signature.to_string())),
    }
}

fn check_content(
    file: &mut (impl Read + Seek),
    member: &Member,
    record: &Record,
) -> Result<(), Rejection> {
    let mut hasher = Hasher::default();
    if member.bytes == record.bytes {
        file.seek(SeekFrom::Start(member.offset))?;
        let capacity = member.bytes.min(256 << 10) as usize;
        io::copy(&mut BufReader::with_capacity(capacity, file.take(member.bytes)), &mut hasher)?;
        if hasher.finish() == record.digest {
            return Ok(());
        }
    }
    Err(damage(&record.name, EDITED))
}

/// Last, so that a bundle that was unpacked, edited and packed again is blamed on the edit.
fn check_packing(members: &[Member], signed: &[Record], ends_well: bool) -> Result<(), Rejection> {
    let names: Vec<_> =
        [ENVELOPE].into_iter().chain(signed.iter().map(|record| &*record.name)).collect();
    let known: HashSet<_> = names.iter().copied().collect();
    let is_added = |member: &&Member| !known.contains(&*member.name) && !member.name.ends_with('/');
    if let Some(added) = members.iter().find(is_added) {
        return Err(damage(&added.name, "it was added after sealing"));
    }
    for (position, member) in members.iter().enumerate() {
        if !member.untouched || names.get(position) != Some(&&*member.name) {
            return Err(damage(&member.name, "its header, padding or place was changed"));
        }
    }
    ends_well.ok_or_else(|| Rejection::Malformed("its end was cut or changed".into()))
}

fn read_member(
    file: &mut (impl Read + Seek),
    name: &str,
    offset: u64,
    bytes: u64,
) -> Result<Vec<u8>, Rejection> {
    if bytes > HELD_BYTES_MAX {
        return Err(damage(name, &format!("it is larger than {} MiB", HELD_BYTES_MAX >> 20)));
    }
    Ok(archive::read_at(file, offset, bytes as usize)?)
}

fn damage(name: &str, cause: &str) -> Rejection {
    Rejection::Record { name: name.into(), cause: cause.into() }
}
