//! A C2SP checkpoint: the log's size and root as a signed note. Kept elsewhere, it shows a log that
//! was shortened or forked, which the log's own hashes cannot.

use base64::{Engine, engine::general_purpose::STANDARD};
use world_core::{Digest, Hasher};

use super::{PrivateKey, PublicKey, Rejection};
use crate::{Head, Result, Store};

const SIGNATURE_MARK: &str = "\u{2014} ";
const ED25519: u8 = 1;

/// A head whose signature has been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint(Head);

/// How a log fails to continue a checkpoint.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Departure {
    #[error(
        "the log was shortened: it has {found} of the {signed} entries that the checkpoint signs"
    )]
    Shortened { found: u64, signed: u64 },
    #[error(
        "the log was forked: its first {signed} entries are not those that the checkpoint signs"
    )]
    Forked { signed: u64 },
}

impl Checkpoint {
    pub const BYTES_MAX: u64 = 128 << 10;

    /// A key signs for one log, so the log takes its name from the key.
    pub fn origin(key: &PublicKey) -> String {
        format!("world/log/{}", &key.id().hex()[..32])
    }

    /// Signatures by other keys, such as witnesses', are passed over.
    pub fn open(note: &str, key: &PublicKey) -> Result<Self, Rejection> {
        let malformed = || Rejection::Malformed("it is not a checkpoint".into());
        let (body, signatures) = note.rsplit_once("\n\n").ok_or_else(malformed)?;
        let (text, origin) = (&note[..=body.len()], Self::origin(key));
        let mut lines = body.split('\n');
        let (named, size, root) = (lines.next(), lines.next(), lines.next());
        let size = size.and_then(|size| size.parse().ok());
        let root = root.and_then(|root| STANDARD.decode(root).ok()?.try_into().ok()).map(Digest);
        let (size, root) = size.zip(root).ok_or_else(malformed)?;

        let own = |line: &str| {
            let (name, encoded) = line.strip_prefix(SIGNATURE_MARK)?.split_once(' ')?;
            let bytes = STANDARD.decode(encoded).ok().filter(|_| name == origin)?;
            bytes.strip_prefix(&key_hint(key)).map(<[u8]>::to_vec)
        };
        match signatures.lines().find_map(own) {
            None => Err(Rejection::OtherKey),
            Some(signature)
                if named == Some(&origin) && key.has_signed(text.as_bytes(), &signature) =>
            {
                Ok(Self(Head { size, root }))
            }
            Some(_) => Err(Rejection::Signature),
        }
    }

    pub fn head(&self) -> Head {
        self.0
    }
}

impl Store {
    /// The signed note for the log as it is now.
    pub fn checkpoint(&self, key: &PrivateKey) -> Result<String> {
        let head = self.read(|| self.head())?;
        // An entry that a power cut could take back must never be signed for.
        self.sync()?;
        Ok(sign(head, key))
    }

    /// This trusts the stored hashes, so call [`Store::verify`] first.
    pub fn departure_from(&self, checkpoint: &Checkpoint) -> Result<Option<Departure>> {
        let (Head { size: signed, root }, found) = (checkpoint.0, self.log_size()?);
        Ok(if found < signed {
            Some(Departure::Shortened { found, signed })
        } else {
            (self.root_of(0..signed)? != root).then_some(Departure::Forked { signed })
        })
    }
}

pub(super) fn sign(head: Head, key: &PrivateKey) -> String {
    let origin = Checkpoint::origin(&key.public());
    let text = format!("{origin}\n{}\n{}\n", head.size, STANDARD.encode(head.root.0));
    let signature = [&key_hint(&key.public())[..], &key.sign(text.as_bytes())].concat();
    format!("{text}\n{SIGNATURE_MARK}{origin} {}\n", STANDARD.encode(signature))
}

fn key_hint(key: &PublicKey) -> [u8; 4] {
    let mut hasher = Hasher::default();
    hasher.update(Checkpoint::origin(key)).update([b'\n', ED25519]).update(key.bytes());
    let [a, b, c, d, ..] = hasher.finish().0;
    [a, b, c, d]
}
