//! What a request holds, and the addresses that lead to one. A file's name need not be UTF-8, so values are bytes.

use std::{borrow::Cow, collections::HashMap, fmt, str::FromStr};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use world_kernel::{Caller, Project};

use super::{Result, Web};
use crate::failure::Class;

const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/').remove(b':');

pub struct Asked<'a> {
    pub web: &'a Web,
    pub caller: &'a Caller,
    pub project: &'a Project,
    pub params: Params,
}

/// From the path, the query and a form, in that order.
#[derive(Default)]
pub struct Params(Vec<(String, Vec<u8>)>);

/// An address within this server.
#[derive(Clone)]
pub struct Link {
    pub path: String,
    pub fields: Vec<(&'static str, Vec<u8>)>,
}

impl Params {
    pub fn add(&mut self, encoded: &[u8]) {
        let decode = |part: &[u8]| {
            decoded(&Vec::from_iter(part.iter().map(|&it| if it == b'+' { b' ' } else { it })))
        };
        for pair in encoded.split(|&byte| byte == b'&') {
            let mut parts = pair.splitn(2, |&byte| byte == b'=').map(decode);
            if let (Some(name), Some(value)) = (parts.next(), parts.next()) {
                self.0.push((String::from_utf8_lossy(&name).into(), value));
            }
        }
    }

    /// A field that was left empty counts as absent.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self.0.iter().filter(move |(key, value)| key == name && !value.is_empty());
        named.map(|(_, value)| &value[..])
    }

    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.all(name).next().map(String::from_utf8_lossy)
    }

    pub fn optional<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        self.parsed(name, str::parse)
    }

    pub fn required<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?
            .ok_or_else(|| Class::BadRequest.because(format!("`{name}` is missing")))
    }

    pub fn parsed<T, E: fmt::Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let parse = |text: Cow<str>| {
            parse(text.trim()).map_err(|why| {
                Class::BadRequest.because(format!("`{text}` will not do for `{name}`: {why}"))
            })
        };
        self.text(name).map(parse).transpose()
    }
}

impl From<HashMap<String, String>> for Params {
    fn from(path: HashMap<String, String>) -> Self {
        Self(path.into_iter().map(|(name, value)| (name, value.into())).collect())
    }
}

impl Link {
    pub fn to(path: impl Into<String>) -> Self {
        Self { path: path.into(), fields: Vec::new() }
    }

    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        self.with_bytes(name, value.to_string())
    }

    pub fn with_bytes(&self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        let mut link = self.clone();
        link.fields.extend((!value.as_ref().is_empty()).then(|| (name, value.as_ref().into())));
        link
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        self.fields.iter().enumerate().try_for_each(|(position, (name, value))| {
            write!(f, "{}{name}={}", if position == 0 { '?' } else { '&' }, encoded(value))
        })
    }
}

impl maud::ToHtml for Link {
    fn append_html_to(&self, output: &mut maud::Output) {
        output.push(maud::display(self));
    }
}

pub fn encoded(bytes: &[u8]) -> String {
    percent_encode(bytes, RESERVED).to_string()
}

pub fn decoded(text: &[u8]) -> Vec<u8> {
    percent_decode(text).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_come_back_from_a_link(one in vec(any::<u8>(), 1..40), other in "[&=+%#? a2]{1,12}") {
            let link = Link::to("/why").with_bytes("one", &one).with("other", &other).to_string();
            prop_assert!(!link.contains(['#', ' ']));
            let mut params = Params::default();
            params.add(link.strip_prefix("/why?").unwrap().as_bytes());
            prop_assert_eq!(params.0, [("one".into(), one), ("other".into(), other.into_bytes())]);
        }
    }
}
