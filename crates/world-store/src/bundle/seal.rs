//! Making a bundle in a transaction, and writing one out.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use serde::Serialize;
use world_core::Digest;

use super::{
    ENVELOPE, Envelope, HELD_BYTES_MAX, LOG_CHECKPOINT, LOG_ENTRIES, LOG_PROOFS, PrivateKey,
    RECORDS_MAX, Record, Statement, Subject, archive, checkpoint,
};
use crate::{Error, Result, Store, Transaction, objects::damaged};

pub struct Sealer<'a> {
    tx: &'a Transaction<'a>,
    key: &'a PrivateKey,
    about: Vec<Subject>,
    records: Vec<Record>,
    names: HashSet<String>,
}

pub struct Sealed {
    /// The bundle's name in the store.
    pub envelope: Digest,
    /// The envelope and every record. An entry must list them, or they are garbage.
    pub objects: Vec<Digest>,
}

impl<'a> Sealer<'a> {
    pub fn new(tx: &'a Transaction<'a>, key: &'a PrivateKey) -> Self {
        Self { tx, key, about: Vec::new(), records: Vec::new(), names: [ENVELOPE.into()].into() }
    }

    /// Names something outside the bundle that the statement is about.
    pub fn about(&mut self, subject: Subject) {
        self.about.push(subject);
    }

    /// A name is a relative path of at most 100 letters, digits, `-`, `_` and `.`.
    pub fn record(&mut self, name: &str, content: &[u8]) -> Result<Digest> {
        let digest = self.tx.put(content)?;
        self.stored_record(name, digest).map(|()| digest)
    }

    /// Adds an object of the store without reading it.
    pub fn stored_record(&mut self, name: &str, digest: Digest) -> Result<()> {
        if !archive::is_plain(name) || !self.names.insert(name.into()) {
            return Err(refused(format!("`{}` cannot name a record", name.escape_debug())));
        } else if self.records.len() >= RECORDS_MAX {
            return Err(refused(format!("a bundle holds at most {RECORDS_MAX} records")));
        }
        self.records.push(Record { name: name.into(), digest, bytes: self.tx.size_of(digest)? });
        Ok(())
    }

    /// Adds these entries, a checkpoint of the log as it is now, and the proof that each is in it.
    /// The transaction must be one of [`Store::write`], so that what is signed for is never lost.
    pub fn log(&mut self, indexes: impl IntoIterator<Item = u64>) -> Result<()> {
        let (head, mut entries, mut proofs) = (self.tx.head()?, Vec::new(), Vec::new());
        for index in indexes {
            self.tx.entry(index)?;
            entries.extend(self.tx.log_row(index)?.body);
            entries.push(b'\n');
            serde_json::to_writer(&mut proofs, &self.tx.inclusion_proof(index, head.size)?)
                .map_err(io::Error::from)?;
            proofs.push(b'\n');
        }
        self.record(LOG_CHECKPOINT, checkpoint::sign(head, self.key).as_bytes())?;
        self.record(LOG_ENTRIES, &entries)?;
        self.record(LOG_PROOFS, &proofs).map(drop)
    }

    pub fn seal(self, predicate_type: &str, predicate: &impl Serialize) -> Result<Sealed> {
        let subject =
            self.about.into_iter().chain(self.records.iter().map(Subject::from)).collect();
        let predicate = serde_json::to_value(predicate).map_err(io::Error::from)?;
        let envelope = Statement::new(subject, predicate_type, predicate).sign(self.key)?;
        let text = serde_json::to_vec(&envelope).map_err(io::Error::from)?;
        if text.len() as u64 > HELD_BYTES_MAX {
            return Err(refused("the statement is too large to be verified".into()));
        }
        let envelope = self.tx.put(&text)?;
        let mut objects: Vec<_> = self.records.iter().map(|record| record.digest).collect();
        objects.push(envelope);
        objects.sort_unstable();
        objects.dedup();
        Ok(Sealed { envelope, objects })
    }
}

impl Store {
    /// Streams a sealed bundle as its tar file. After an error, what was written must be thrown away.
    pub fn export_bundle(&self, envelope: Digest, mut sink: impl Write) -> Result<()> {
        let first =
            Record { name: ENVELOPE.into(), digest: envelope, bytes: self.size_of(envelope)? };
        for record in [first].into_iter().chain(self.sealed_statement(envelope)?.records()) {
            archive::write_member(&mut sink, &record.name, record.bytes, |sink| {
                self.copy(record.digest, sink)
            })?;
        }
        sink.write_all(&archive::END)?;
        Ok(sink.flush()?)
    }

    /// The statement of a bundle that this store sealed. Its digest vouches for it, not its signature.
    pub fn sealed_statement(&self, envelope: Digest) -> Result<Statement> {
        let parsed = serde_json::from_slice::<Envelope>(&self.get(envelope)?).ok();
        parsed
            .and_then(|parsed| serde_json::from_slice(&parsed.unverified_payload()?).ok())
            .ok_or_else(|| damaged(envelope, "it is not the envelope of a bundle"))
    }
}

fn refused(cause: String) -> Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause).into()
}
