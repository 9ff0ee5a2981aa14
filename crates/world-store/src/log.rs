//! The append-only log. Each entry names the one before it, and is a leaf of an RFC 6962 tree.

use std::ops::Range;

use jiff::Timestamp;
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use world_core::{Digest, canonical};

use crate::{
    Error, Result, Store, Transaction,
    merkle::{leaf_hash, node_hash},
};

/// What a caller appends. The objects and trees that it lists are kept for as long as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub kind: String,
    pub data: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Digest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trees: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub index: u64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub content: Draft,
    pub previous: Option<Digest>,
    pub hash: Digest,
}

/// The hashed part of an entry.
#[derive(Serialize, Deserialize)]
struct Body {
    index: u64,
    time: Timestamp,
    #[serde(flatten)]
    content: Draft,
    previous: Option<Digest>,
}

/// What a checkpoint states: the number of entries and their Merkle root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Head {
    pub size: u64,
    pub root: Digest,
}

pub(crate) struct Row {
    pub body: Vec<u8>,
    pub hash: Digest,
    pub subtree: Digest,
}

impl Transaction<'_> {
    pub fn append(&self, content: Draft) -> Result<Entry> {
        let index = self.log_size()?;
        let previous = self.hash_before(index)?;
        let body = Body { index, time: Timestamp::now(), content, previous };
        let bytes = canonical::to_string(&body)?.into_bytes();
        let hash = leaf_hash(&bytes);
        let row = params![index, bytes, hash.0, self.subtree_ending_at(index, hash)?.0];
        self.db.prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?)")?.execute(row)?;
        Ok(body.into_entry(hash))
    }
}

impl Store {
    pub fn log_size(&self) -> Result<u64> {
        let mut query = self.db.prepare_cached("SELECT ifnull(max(position) + 1, 0) FROM log")?;
        Ok(query.query_row([], |row| row.get(0))?)
    }

    /// Reads an entry below [`Store::log_size`], checking its hash and its link to the one before.
    pub fn entry(&self, index: u64) -> Result<Entry> {
        let row = self.log_row(index)?;
        if leaf_hash(&row.body) != row.hash {
            return Err(damaged(index, "its content does not match its hash"));
        }
        let body: Body = serde_json::from_slice(&row.body)
            .map_err(|error| damaged(index, &error.to_string()))?;
        if body.index != index {
            return Err(damaged(index, &format!("it was written as entry {}", body.index)));
        }
        // A neighbour's damage is reported when the neighbour is read, and must not spread here.
        let before = index.checked_sub(1).and_then(|index| self.log_row(index).ok());
        if before
            .is_some_and(|row| Some(row.hash) != body.previous && leaf_hash(&row.body) == row.hash)
        {
            return Err(damaged(
                index,
                "it does not follow from the entry before it, so one of the two was rewritten",
            ));
        }
        Ok(body.into_entry(row.hash))
    }

    /// The indexes of at most two entries whose hashes begin with these hex digits.
    pub fn entries_by_prefix(&self, hex: &str) -> Result<Vec<u64>> {
        const QUERY: &str = "SELECT position FROM log WHERE instr(hex(hash), upper(?)) = 1 LIMIT 2";
        Ok(self.db.prepare(QUERY)?.query_map([hex], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// This reads the log from its end, so it is slow on a long one.
    pub fn last_entry_naming(&self, object: Digest, among: Range<u64>) -> Result<Option<u64>> {
        self.last_entry_holding(&object.hex(), among)
    }

    /// Likewise, for a text anywhere in its JSON.
    pub fn last_entry_holding(&self, text: &str, among: Range<u64>) -> Result<Option<u64>> {
        const QUERY: &str = "SELECT position FROM log WHERE position >= ? AND position < ? AND instr(body, ?) ORDER BY position DESC LIMIT 1";
        let wanted = (among.start, among.end, text.as_bytes());
        Ok(self.db.prepare_cached(QUERY)?.query_row(wanted, |row| row.get(0)).optional()?)
    }

    pub fn head(&self) -> Result<Head> {
        let size = self.log_size()?;
        Ok(Head { size, root: self.root_of(0..size)? })
    }

    fn hash_before(&self, index: u64) -> Result<Option<Digest>> {
        index
            .checked_sub(1)
            .map(|index| or_lost(self.log_row(index).map(|row| row.hash)))
            .transpose()
    }

    pub(crate) fn subtree_ending_at(&self, index: u64, leaf: Digest) -> Result<Digest> {
        (0..index.trailing_ones()).try_fold(leaf, |right, level| {
            Ok(node_hash(
                or_lost(self.log_row(index - (1 << level)).map(|row| row.subtree))?,
                right,
            ))
        })
    }

    pub(crate) fn log_row(&self, index: u64) -> Result<Row> {
        let mut query =
            self.db.prepare_cached("SELECT body, hash, subtree FROM log WHERE position = ?")?;
        let row = query.query_row([index], |row| {
            Ok(Row { body: row.get(0)?, hash: Digest(row.get(1)?), subtree: Digest(row.get(2)?) })
        });
        match row.optional() {
            Ok(row) => row.ok_or_else(|| damaged(index, "it is missing")),
            Err(
                rusqlite::Error::FromSqlConversionFailure(..)
                | rusqlite::Error::InvalidColumnType(..),
            ) => Err(damaged(index, "its row is malformed")),
            Err(error) => Err(match error.into() {
                Error::DamagedFile(cause) => damaged(index, &cause),
                error => error,
            }),
        }
    }
}

impl Body {
    fn into_entry(self, hash: Digest) -> Entry {
        Entry {
            index: self.index,
            time: self.time,
            content: self.content,
            previous: self.previous,
            hash,
        }
    }
}

/// One lost entry must not stop the log for good. It stays named as the first damage.
fn or_lost(hash: Result<Digest>) -> Result<Digest> {
    hash.or_else(|error| if error.is_damage() { Ok(Digest([0; 32])) } else { Err(error) })
}

/// An entry from the text that is hashed.
pub(crate) fn parse(body: &[u8]) -> serde_json::Result<Entry> {
    serde_json::from_slice::<Body>(body).map(|parsed| parsed.into_entry(leaf_hash(body)))
}

pub(crate) fn damaged(index: u64, cause: &str) -> Error {
    Error::DamagedEntry { index, cause: cause.to_owned() }
}
