//! The tar file in which a bundle travels. It has one spelling, so that no byte can change unnoticed.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tar::{EntryType, Header};

use super::{RECORDS_MAX, Rejection};

const BLOCK: u64 = 512;
const NAME_BYTES_MAX: usize = 100;
pub const END: [u8; 1024] = [0; 1024];

pub struct Member {
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
    /// Whether its header and padding are as [`write_member`] writes them.
    pub untouched: bool,
}

/// No name may steer `tar` out of the folder in which a bundle is unpacked.
pub fn is_plain(name: &str) -> bool {
    let is_plain_part = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    name.len() <= NAME_BYTES_MAX && name.split('/').all(is_plain_part)
}

pub fn write_member<E: From<io::Error>>(
    sink: &mut impl Write,
    name: &str,
    bytes: u64,
    content: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    sink.write_all(header(name, bytes)?.as_bytes())?;
    content(sink)?;
    Ok(sink.write_all(&END[..padding(bytes)])?)
}

/// Reads the headers alone. The flag says whether the file ends as it was written to.
/// A header that cannot be read ends the list, so that the record behind it is found missing.
pub fn list(file: &mut (impl Read + Seek)) -> Result<(Vec<Member>, bool), Rejection> {
    let (length, mut members, mut start) = (file.seek(SeekFrom::End(0))?, Vec::new(), 0);
    while let Some(member) = member_at(file, start, length)? {
        start = member.offset + member.bytes.next_multiple_of(BLOCK);
        members.push(member);
        if members.len() > 2 * RECORDS_MAX {
            return Err(Rejection::Malformed(format!("it holds over {RECORDS_MAX} records")));
        }
    }
    let ends_well = length - start == END.len() as u64 && read_at(file, start, END.len())? == END;
    Ok((members, ends_well))
}

fn member_at(file: &mut (impl Read + Seek), start: u64, length: u64) -> io::Result<Option<Member>> {
    let offset = start + BLOCK;
    if offset > length {
        return Ok(None);
    }
    let block = read_at(file, start, BLOCK as usize)?;
    let found = Header::from_byte_slice(&block);
    let fits = |bytes: &u64| *bytes <= (length - offset) / BLOCK * BLOCK;
    let Some(bytes) = found.entry_size().ok().filter(fits) else { return Ok(None) };
    let name = String::from_utf8_lossy(&found.path_bytes()).into_owned();
    let untouched = header(&name, bytes).is_ok_and(|expected| expected.as_bytes() == &block[..])
        && read_at(file, offset + bytes, padding(bytes))?.iter().all(|&byte| byte == 0);
    Ok(Some(Member { name, offset, bytes, untouched }))
}

pub fn read_at(file: &mut (impl Read + Seek), offset: u64, bytes: usize) -> io::Result<Vec<u8>> {
    let mut content = vec![0; bytes];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut content).map(|()| content)
}

fn header(name: &str, bytes: u64) -> io::Result<Header> {
    let mut header = Header::new_ustar();
    header.set_path(name)?;
    header.set_entry_type(EntryType::Regular);
    header.set_size(bytes);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    // GNU tar warns of a time of zero.
    header.set_mtime(1);
    header.set_cksum();
    Ok(header)
}

fn padding(bytes: u64) -> usize {
    (bytes.next_multiple_of(BLOCK) - bytes) as usize
}
