//! Immutable bytes, named by their digest. Large ones are split, so that none is ever held whole.

use std::io::{Read, Write};

use rusqlite::{OptionalExtension, params};
use world_core::{Digest, Hasher};

use crate::{Error, Result, Store, Transaction};

pub const PART_SIZE: usize = 1 << 20;

/// Bytes with their digest, so that hashing can be done away from the thread that writes.
pub struct Blob {
    bytes: Vec<u8>,
    digest: Digest,
}

impl Blob {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), bytes }
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Transaction<'_> {
    pub fn put(&self, bytes: &[u8]) -> Result<Digest> {
        match bytes.len() {
            ..=PART_SIZE => self.insert(Digest::of(bytes), false, bytes),
            _ => Ok(self.put_stream(bytes)?.0),
        }
    }

    pub fn put_blob(&self, blob: &Blob) -> Result<Digest> {
        match blob.bytes.len() {
            ..=PART_SIZE => self.insert(blob.digest, false, &blob.bytes),
            _ => self.put(&blob.bytes),
        }
    }

    /// Returns the digest and the size.
    pub fn put_stream(&self, mut source: impl Read) -> Result<(Digest, u64)> {
        let (mut whole, mut parts, mut size) = (Hasher::default(), Vec::new(), 0);
        let mut part = Vec::with_capacity(16 << 10);
        loop {
            part.clear();
            size += source.by_ref().take(PART_SIZE as u64).read_to_end(&mut part)? as u64;
            if parts.is_empty() && part.len() < PART_SIZE {
                return Ok((self.put(&part)?, size));
            }
            if part.is_empty() {
                return Ok((self.insert(whole.finish(), true, &parts)?, size));
            }
            whole.update(&part);
            parts.extend(self.put(&part)?.0);
        }
    }

    /// Stores the bytes in parts that end at these offsets, none longer than [`PART_SIZE`], so that
    /// versions which differ in a few parts share the rest.
    pub(crate) fn put_cut(&self, bytes: &[u8], ends: &[usize]) -> Result<Digest> {
        let (digest, mut start, mut parts) = (Digest::of(bytes), 0, Vec::new());
        if self.contains(digest)? {
            return Ok(digest);
        }
        for &end in ends {
            parts.extend(self.put(&bytes[std::mem::replace(&mut start, end)..end])?.0);
        }
        self.insert(digest, true, &parts)
    }

    /// A whole object takes the place of a split one, since it may be about to serve as a part.
    fn insert(&self, digest: Digest, split: bool, data: &[u8]) -> Result<Digest> {
        let mut query = self.db.prepare_cached("SELECT split FROM objects WHERE digest = ?")?;
        match query.query_row([digest.0], |row| row.get(0)).optional()? {
            Some(true) if !split => drop(self.delete(digest)?),
            Some(_) => return Ok(digest),
            None => {}
        }
        self.db.prepare_cached("INSERT INTO contents (data) VALUES (?)")?.execute([data])?;
        let row = params![digest.0, split, self.db.last_insert_rowid()];
        self.db.prepare_cached("INSERT INTO objects VALUES (?, ?, ?)")?.execute(row)?;
        Ok(digest)
    }

    /// Returns how many bytes its own row held, if it was there.
    pub(crate) fn delete(&self, digest: Digest) -> Result<Option<u64>> {
        const CONTENT: &str = "DELETE FROM contents WHERE id = (SELECT content FROM objects WHERE digest = ?) RETURNING length(data)";
        let mut content = self.db.prepare_cached(CONTENT)?;
        let bytes = content.query_row([digest.0], |row| row.get(0)).optional()?;
        let mut object = self.db.prepare_cached("DELETE FROM objects WHERE digest = ?")?;
        Ok((object.execute([digest.0])? > 0).then(|| bytes.unwrap_or(0)))
    }
}

impl Store {
    pub fn contains(&self, digest: Digest) -> Result<bool> {
        Ok(self.db.prepare_cached("SELECT 1 FROM objects WHERE digest = ?")?.exists([digest.0])?)
    }

    pub fn get(&self, digest: Digest) -> Result<Vec<u8>> {
        match self.object_row(digest)? {
            Row::Whole(bytes) => Ok(bytes),
            Row::Split(parts) => {
                let mut bytes = Vec::new();
                self.copy_parts(digest, &parts, &mut bytes)?;
                Ok(bytes)
            }
        }
    }

    /// Without reading it, and so without checking it.
    pub fn size_of(&self, digest: Digest) -> Result<u64> {
        const QUERY: &str = "SELECT length(data), iif(split, data, NULL) \
                             FROM objects JOIN contents ON id = content WHERE digest = ?";
        let mut query = self.db.prepare_cached(QUERY)?;
        let mut row_of = |digest: Digest| {
            let row = query.query_row([digest.0], |row| <(u64, Option<Vec<u8>>)>::try_from(row));
            row.optional()?.ok_or(Error::MissingObject(digest))
        };
        match row_of(digest)? {
            (bytes, None) => Ok(bytes),
            (_, Some(parts)) => split_parts(&parts).map(|part| Ok(row_of(part)?.0)).sum(),
        }
    }

    /// The objects that have this one as a part. It reads the row of each object.
    pub fn holders_of(&self, part: Digest) -> Result<Vec<Digest>> {
        const QUERY: &str = "SELECT digest FROM objects JOIN contents ON id = content WHERE split AND instr(data, ?)";
        let mut query = self.db.prepare(QUERY)?;
        Ok(query.query_map([part.0], |row| row.get(0).map(Digest))?.collect::<Result<_, _>>()?)
    }

    /// Streams an object. After an error, what was written must be thrown away.
    pub fn copy(&self, digest: Digest, mut sink: impl Write) -> Result<()> {
        match self.object_row(digest)? {
            Row::Whole(bytes) => Ok(sink.write_all(&bytes)?),
            Row::Split(parts) => self.copy_parts(digest, &parts, sink),
        }
    }

    /// The first two objects whose digests begin with these hex digits: enough to tell if one is meant.
    pub fn objects_by_prefix(&self, hex: &str) -> Result<Vec<Digest>> {
        let bound = |filler: &str| {
            format!("sha256:{hex}{}", filler.repeat(64usize.saturating_sub(hex.len())))
        };
        let (Ok(Digest(low)), Ok(Digest(high))) = (bound("0").parse(), bound("f").parse()) else {
            return Ok(Vec::new());
        };
        let mut query =
            self.db.prepare("SELECT digest FROM objects WHERE digest BETWEEN ? AND ? LIMIT 2")?;
        Ok(query.query_map([low, high], |row| row.get(0).map(Digest))?.collect::<Result<_, _>>()?)
    }

    fn copy_parts(&self, digest: Digest, parts: &[Digest], mut sink: impl Write) -> Result<()> {
        let mut whole = Hasher::default();
        for &part in parts {
            let Row::Whole(bytes) = self.object_row(part)? else {
                return Err(damaged(digest, "one of its parts is itself split"));
            };
            whole.update(&bytes);
            sink.write_all(&bytes)?;
        }
        if whole.finish() == digest { Ok(()) } else { Err(damaged(digest, MISMATCH)) }
    }

    fn object_row(&self, digest: Digest) -> Result<Row> {
        const QUERY: &str =
            "SELECT split, data FROM objects JOIN contents ON id = content WHERE digest = ?";
        let found = self
            .db
            .prepare_cached(QUERY)?
            .query_row([digest.0], |row| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?)));
        match found.optional().map_err(Error::from) {
            Ok(None) => Err(Error::MissingObject(digest)),
            Ok(Some((true, data))) => Ok(Row::Split(split_parts(&data).collect())),
            Ok(Some((false, data))) if Digest::of(&data) == digest => Ok(Row::Whole(data)),
            Ok(Some(_)) => Err(damaged(digest, MISMATCH)),
            Err(Error::DamagedFile(cause)) => Err(damaged(digest, &cause)),
            Err(error) => Err(error),
        }
    }
}

enum Row {
    Whole(Vec<u8>),
    Split(Vec<Digest>),
}

const MISMATCH: &str = "its bytes do not match its digest";

pub(crate) fn split_parts(data: &[u8]) -> impl Iterator<Item = Digest> {
    data.as_chunks().0.iter().copied().map(Digest)
}

pub(crate) fn damaged(digest: Digest, cause: &str) -> Error {
    Error::DamagedObject { digest, cause: cause.to_owned() }
}
