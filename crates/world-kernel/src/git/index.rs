//! Reads the paths out of git's index: versions 2 to 4, split or whole, SHA-1 or SHA-256.

use std::{collections::HashSet, fs, io, path::Path};

struct Index {
    paths: Vec<Vec<u8>>,
    /// For a split index: the name of the shared file, and which of its entries are deleted.
    shared: Option<(String, HashSet<usize>)>,
}

/// Sorted. The error says what is wrong with the file.
pub fn tracked_paths(git_dir: &Path) -> Result<Vec<Vec<u8>>, String> {
    let Index { mut paths, shared } = read(&git_dir.join("index"))?;
    if let Some((name, deleted)) = shared {
        let shared = read(&git_dir.join(name))?.paths.into_iter().enumerate();
        paths.extend(
            shared.filter(|(position, _)| !deleted.contains(position)).map(|(_, path)| path),
        );
        paths.sort_unstable();
    }
    Ok(paths)
}

fn read(file: &Path) -> Result<Index, String> {
    match fs::read(file) {
        // The file does not say which hash it uses, but only one reading ends exactly at its checksum.
        Ok(bytes) => parse(&bytes, 20)
            .or_else(|| parse(&bytes, 32))
            .ok_or_else(|| "is damaged, or of an unknown version".into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(Index { paths: Vec::new(), shared: None })
        }
        Err(error) => Err(format!("cannot be read: {error}")),
    }
}

fn parse(bytes: &[u8], hash_length: usize) -> Option<Index> {
    const STAT_LENGTH: usize = 40;
    const EXTENDED: u16 = 0x4000;
    const NAME_LENGTH_MAX: usize = 0xfff;
    let rest = &mut bytes.strip_prefix(b"DIRC")?;
    let version = number(rest).filter(|version| (2..=4).contains(version))?;
    let mut paths: Vec<Vec<u8>> = Vec::new();
    for _ in 0..number(rest)? {
        let start = rest.len();
        rest.split_off(..STAT_LENGTH + hash_length)?;
        let flags = u16::from_be_bytes(take(rest)?);
        rest.split_off(..if flags & EXTENDED == 0 { 0 } else { 2 })?;
        let mut path = Vec::new();
        if version == 4 {
            let previous = paths.last().map_or(&[][..], Vec::as_slice);
            path.extend(&previous[..previous.len().checked_sub(varint(rest)?)?]);
        }
        path.extend(rest.split_off(..rest.iter().position(|&byte| byte == 0)?)?);
        rest.split_off(..if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 })?;
        if path.len().min(NAME_LENGTH_MAX) != usize::from(flags) & NAME_LENGTH_MAX {
            return None;
        }
        paths.push(path);
    }
    let mut shared = None;
    while rest.len() != hash_length {
        let (name, length) = (take::<4>(rest)?, number(rest)?);
        let mut body = rest.split_off(..length)?;
        if &name == b"link" {
            let hex: String =
                body.split_off(..hash_length)?.iter().map(|byte| format!("{byte:02x}")).collect();
            shared = Some((format!("sharedindex.{hex}"), set_bits(&mut body).unwrap_or_default()));
        }
    }
    Some(Index { paths, shared })
}

/// An EWAH bitmap: each marker word gives a run of equal words, then a count of literal ones.
fn set_bits(rest: &mut &[u8]) -> Option<HashSet<usize>> {
    const BITS_MAX: usize = 1 << 24;
    let (bits, words) = (number(rest)?.min(BITS_MAX), number(rest)?);
    let mut words = rest.get(..words * 8)?.as_chunks().0.iter().copied().map(u64::from_be_bytes);
    let (mut set, mut position) = (HashSet::new(), 0);
    while let Some(marker) = words.next() {
        let run_end = (position + 64 * (marker >> 1) as u32 as usize).min(bits);
        set.extend((position..run_end).filter(|_| marker & 1 == 1));
        position = run_end;
        for word in words.by_ref().take((marker >> 33) as usize) {
            set.extend((0..64).filter(|bit| word >> bit & 1 == 1).map(|bit| position + bit));
            position += 64;
        }
    }
    Some(set)
}

fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let [byte] = take(rest)?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

fn number(rest: &mut &[u8]) -> Option<usize> {
    take(rest).map(|bytes| u32::from_be_bytes(bytes) as usize)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn agrees_with_git_on_every_kind_of_index() {
        for hash in ["sha1", "sha256"] {
            for form in ["--index-version 2", "--index-version 4", "--split-index"] {
                let folder = tempfile::tempdir().unwrap();
                let script = format!(
                    "git init -q --object-format={hash} && mkdir a && for n in $(seq 150); do echo $n > a/$(printf %0${{n}}d $n); done &&
                     git add . && git update-index {form} && git config splitIndex.maxPercentChange 100 &&
                     git rm -qf --cached a/1 'a/00000*' && echo x > a/02 && touch b c && git add a/02 b && git add -N c && git ls-files"
                );
                let listed = Command::new("sh")
                    .args(["-c", &script])
                    .current_dir(&folder)
                    .env("HOME", folder.path())
                    .output()
                    .unwrap();
                assert!(listed.status.success(), "{listed:?}");
                let mut found = tracked_paths(&folder.path().join(".git")).unwrap();
                found.retain(|path| !path.is_empty());
                assert_eq!(found.join(&b'\n'), listed.stdout.trim_ascii_end(), "{hash} {form}");
            }
        }
    }
}
