//! Paths and arguments, which on Linux are bytes and need not be UTF-8.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    ops::Deref,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::escape;

/// Displays with control characters escaped. In JSON it is the plain text, unless that is not UTF-8
/// or begins with `"`: then it is [`quoted`], so that no name is ever lost or confused.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Raw(pub OsString);

impl Raw {
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().to_owned())
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::new(OsStr::from_bytes(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// Quotes a name as git does: in `"`, with octal escapes for all but printable ASCII.
pub fn quoted(bytes: &[u8]) -> String {
    let escaped = bytes.iter().map(|&byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn unquoted(text: &str) -> Option<Vec<u8>> {
    let mut rest = text.strip_circumfix('"', '"')?.as_bytes();
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match rest {
            [] => return Some(bytes),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
            [b'\\', ..] => (u8::from_str_radix(str::from_utf8(rest.get(1..4)?).ok()?, 8).ok()?, 4),
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

impl Deref for Raw {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl AsRef<Path> for Raw {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl AsRef<OsStr> for Raw {
    fn as_ref(&self) -> &OsStr {
        &self.0
    }
}

impl fmt::Display for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&escape::line(self.bytes()))
    }
}

impl Serialize for Raw {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) if !text.starts_with('"') => serializer.serialize_str(text),
            _ => serializer.serialize_str(&quoted(self.bytes())),
        }
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if !text.starts_with('"') {
            return Ok(Self(text.into()));
        }
        let bytes = unquoted(&text).ok_or_else(|| de::Error::custom("a badly quoted name"))?;
        Ok(Self(OsString::from_vec(bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_json() {
        let all: Vec<u8> = (0..=255).collect();
        for bytes in [&all[..], b"\"a\"", b"\"", b"a\\377", b"\xff\\377", b"", "é\n".as_bytes()] {
            let raw = Raw::from_bytes(bytes);
            let json = serde_json::to_string(&raw).unwrap();
            assert_eq!(serde_json::from_str::<Raw>(&json).unwrap(), raw);
        }
    }

    #[test]
    fn ordinary_names_are_plain_json() {
        assert_eq!(serde_json::to_string(&Raw::new("src/é b.c")).unwrap(), "\"src/é b.c\"");
    }
}
