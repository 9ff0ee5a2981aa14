//! The `include` of `list` and `search`, in each way that models write one. A pattern that matched nothing would pass for an answer.

use std::path::{Path, PathBuf};

use crate::{Error, Result, rules::Rules};

const INCLUDE_BYTES_MAX: usize = 4096;
const ALTERNATIVES_MAX: usize = 1000;

pub struct Include {
    /// `None` is all.
    wanted: Option<Rules>,
    unwanted: Rules,
    /// A pattern may begin there, as well as at the project's top.
    start: PathBuf,
}

impl Include {
    pub fn parse(text: &str, start: &Path) -> Result<Self> {
        let all = alternatives(text)?;
        let parts = all.iter().flat_map(|it| it.split(',').map(str::trim).chain([&**it]));
        let (unwanted, wanted): (Vec<_>, Vec<_>) = parts.partition(|it| it.starts_with('!'));
        // Git's rules know no `./`.
        let rules = |patterns: &[&str]| {
            let plain = patterns.iter().map(|it| it.trim_prefix('!'));
            let plain = plain
                .map(|it| it.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(it));
            Rules::typed(&Vec::from_iter(plain).join("\n"))
        };
        Ok(Self {
            wanted: (!wanted.is_empty()).then(|| rules(&wanted)),
            unwanted: rules(&unwanted),
            start: start.into(),
        })
    }

    pub fn takes(&self, file: &Path) -> bool {
        let within = file.strip_prefix(&self.start).ok().filter(|it| *it != file);
        let fits =
            |rules: &Rules| [file].into_iter().chain(within).any(|it| rules.cover(it, false));
        self.wanted.as_ref().is_none_or(fits) && !fits(&self.unwanted)
    }
}

/// `*.{c,h}` is two patterns. Git's rules take a brace for a brace.
fn alternatives(pattern: &str) -> Result<Vec<String>> {
    let mut all = vec![pattern.to_owned()];
    if pattern.len() > INCLUDE_BYTES_MAX {
        return Err(Error::refused("`include` takes at most 4096 bytes", ""));
    }
    let mut at = 0;
    while let Some(pattern) = all.get(at) {
        let innermost =
            pattern.split_once('}').and_then(|(it, back)| Some((it.rsplit_once('{')?, back)));
        let Some(((front, choices), back)) = innermost else {
            at += 1;
            continue;
        };
        let expanded = Vec::from_iter(choices.split(',').map(|it| format!("{front}{it}{back}")));
        all.splice(at..=at, expanded);
        if all.len() > ALTERNATIVES_MAX {
            return Err(Error::refused(
                format!("`include` has more than {ALTERNATIVES_MAX} alternatives"),
                "",
            ));
        }
    }
    Ok(all)
}
