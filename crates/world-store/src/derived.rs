//! Rows that a caller derives from the log, so that it need not replay the log to start.

use rusqlite::OptionalExtension;
use serde::{Serialize, de::DeserializeOwned};
use world_core::canonical;

use crate::{Error, Result, Store, Transaction};

impl Transaction<'_> {
    pub fn set_row(&self, space: &str, key: &str, value: &impl Serialize) -> Result<()> {
        let row = [space, key, &canonical::to_string(value)?];
        self.db.prepare_cached("REPLACE INTO derived VALUES (?, ?, ?)")?.execute(row)?;
        Ok(())
    }

    pub fn clear_rows(&self) -> Result<()> {
        Ok(self.db.execute_batch("DELETE FROM derived")?)
    }

    pub fn remove_row(&self, space: &str, key: &str) -> Result<()> {
        self.db
            .prepare_cached("DELETE FROM derived WHERE space = ? AND key = ?")?
            .execute([space, key])?;
        Ok(())
    }
}

impl Store {
    pub fn row<T: DeserializeOwned>(&self, space: &str, key: &str) -> Result<Option<T>> {
        let mut query =
            self.db.prepare_cached("SELECT value FROM derived WHERE space = ? AND key = ?")?;
        let value: Option<String> = query.query_row([space, key], |row| row.get(0)).optional()?;
        value.map(|value| parse(space, key, &value)).transpose()
    }

    /// At most `count` rows, greatest key first.
    pub fn rows<T: DeserializeOwned>(&self, space: &str, count: u32) -> Result<Vec<T>> {
        self.rows_before(space, "\u{10ffff}", count)
    }

    /// Like [`Store::rows`], of those whose keys are less than `end`.
    pub fn rows_before<T: DeserializeOwned>(
        &self,
        space: &str,
        end: &str,
        count: u32,
    ) -> Result<Vec<T>> {
        // SQLite would compile the statement anew for each count that is bound to a LIMIT.
        const QUERY: &str =
            "SELECT key, value FROM derived WHERE space = ? AND key < ? ORDER BY key DESC";
        let mut query = self.db.prepare_cached(QUERY)?;
        let rows = query.query_and_then([space, end], |row| {
            let (key, value) = <(String, String)>::try_from(row)?;
            parse(space, &key, &value)
        })?;
        rows.take(count as usize).collect()
    }

    /// Fails at the first derived row in which the two stores differ.
    pub fn check_rows_against(&self, expected: &Store) -> Result<()> {
        let (found, expected) = (self.all_rows()?, expected.all_rows()?);
        match found.symmetric_difference(&expected).next() {
            Some((space, key, _)) => {
                Err(Error::DamagedRow { space: space.clone(), key: key.clone() })
            }
            None => Ok(()),
        }
    }

    fn all_rows(&self) -> Result<std::collections::BTreeSet<(String, String, String)>> {
        let mut query = self.db.prepare("SELECT space, key, value FROM derived")?;
        Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

fn parse<T: DeserializeOwned>(space: &str, key: &str, value: &str) -> Result<T> {
    serde_json::from_str(value)
        .map_err(|_| Error::DamagedRow { space: space.into(), key: key.into() })
}
