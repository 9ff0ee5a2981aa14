//! A binary file's change, as `git diff --binary` writes it.

use sha1::{Digest as _, Sha1};
use world_core::{Digest, size};
use world_store::{Change, Node};

use super::{Repository, config, read_regular};
use crate::{Error, Project, Result};

/// Git refuses a patch of 1 GiB.
const BYTES_MAX: u64 = 256 << 20;
const LINE_BYTES: usize = 52;
const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

impl Project {
    /// What follows the `diff --git` line and the modes.
    pub fn binary_patch(&self, change: &Change) -> Result<Vec<u8>> {
        let load = |node: Option<Node>| match node {
            Some(node) if node.size > BYTES_MAX => Err(Error::refused(
                format!(
                    "{} is larger than the {} that a patch can hold",
                    change.path,
                    size::format(BYTES_MAX)
                ),
                "Name the other paths.",
            )),
            node => Ok(node.map(|node| self.store.get(node.digest)).transpose()?),
        };
        let (before, after) = (load(change.before)?, load(change.after)?);
        let settings = Repository::at(&self.location.root)
            .map(|it| read_regular(&it.common_dir.join("config")));
        let is_sha256 = config::uses_sha256(&settings.unwrap_or_default());
        let [old, new] = [&before, &after].map(|content| blob_id(content.as_deref(), is_sha256));
        let mut patch = format!("index {old}..{new}\nGIT binary patch\n").into_bytes();
        [after, before]
            .into_iter()
            .for_each(|content| write_literal(&content.unwrap_or_default(), &mut patch));
        Ok(patch)
    }
}

/// Zeros stand for no file.
fn blob_id(content: Option<&[u8]>, is_sha256: bool) -> String {
    let object =
        content.map(|content| [format!("blob {}\0", content.len()).as_bytes(), content].concat());
    match (object, is_sha256) {
        (Some(object), true) => Digest::of(object).hex(),
        (Some(object), false) => hex::encode(Sha1::digest(object)),
        (None, _) => "0".repeat(if is_sha256 { 64 } else { 40 }),
    }
}

/// Deflated, and in base 85. A letter gives the length of each line.
fn write_literal(content: &[u8], patch: &mut Vec<u8>) {
    patch.extend(format!("literal {}\n", content.len()).bytes());
    for line in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(LINE_BYTES) {
        patch.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let number =
                u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            patch.extend(
                (0..5).rev().map(|place| DIGITS[(number / 85u32.pow(place) % 85) as usize]),
            );
        }
        patch.push(b'\n');
    }
    patch.push(b'\n');
}
