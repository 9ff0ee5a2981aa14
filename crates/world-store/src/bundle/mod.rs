//! Sealed, signed records that verify offline. The format is in `docs/bundles.md`.
//!
//! A bundle lives in a store as its envelope and the objects that it names, and travels as a tar file.
//! Like the rest of the store, this knows neither what a record means nor what a predicate says.
//!
//! ```
//! use world_store::{Store, bundle::{self, PrivateKey, Sealer}};
//!
//! let (store, key) = (Store::open(":memory:".as_ref())?, PrivateKey::generate()?);
//! let sealed = store.write(|tx| {
//!     let mut sealer = Sealer::new(tx, &key);
//!     sealer.record("report.txt", b"12 passed")?;
//!     sealer.seal("urn:example:report:v1", &"made on Tuesday")
//! })?;
//! let mut file = Vec::new();
//! store.export_bundle(sealed.envelope, &mut file)?;
//!
//! let mut verified = bundle::verify(std::io::Cursor::new(file), &key.public())?;
//! assert_eq!(verified.record("report.txt")?, b"12 passed");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod archive;
mod checkpoint;
mod envelope;
mod key;
mod seal;
mod statement;
mod verify;

pub use checkpoint::{Checkpoint, Departure};
pub use envelope::Envelope;
pub use key::{PrivateKey, PublicKey};
pub use seal::{Sealed, Sealer};
pub use statement::{Record, Statement, Subject};
pub use verify::{Rejection, VerifiedBundle, verify, verify_among};

const ENVELOPE: &str = "envelope.json";
const LOG_CHECKPOINT: &str = "log/checkpoint";
const LOG_ENTRIES: &str = "log/entries.jsonl";
const LOG_PROOFS: &str = "log/proofs.jsonl";

pub const RECORDS_MAX: usize = 150_000;
/// Of the envelope, and of any record that is read into memory.
pub const HELD_BYTES_MAX: u64 = 256 << 20;
