//! Finds lines in the workspace's files.

use std::{io::Read, path::Path};

use rayon::prelude::*;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use world_core::Raw;
use world_sandbox::files::{FileType, Folder};

use super::{
    Act, Payload, Step,
    paths::{FILE_BYTES_MAX, LastLink},
    walk::{reading_beneath, walk, within_grant},
};
use crate::{Error, Result, broker::Context};

const RESULTS_MAX: usize = 10_000;
const LINE_BYTES_SHOWN: usize = 300;
/// Files are searched so many at a time, so that a search that has enough can stop.
const BATCH: usize = 256;

pub fn search(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        pattern: String,
        #[serde(default)]
        regex: bool,
        #[serde(default)]
        ignore_case: bool,
        #[serde(default)]
        path: Raw,
        include: Option<String>,
        max_results: Option<usize>,
    }
    let request: Request = payload.parse()?;
    let path = cx.resolve(&request.path, LastLink::Follow)?;
    reading_beneath(
        cx,
        path.clone(),
        Act::read(move |cx| {
            let pattern =
                if request.regex { request.pattern } else { regex::escape(&request.pattern) };
            let pattern = (RegexBuilder::new(&pattern)
                .case_insensitive(request.ignore_case)
                .multi_line(true)
                .crlf(true)
                .build())
            .map_err(|error| Error::refused(error.to_string(), ""))?;
            let (most, root) =
                (request.max_results.unwrap_or(100).min(RESULTS_MAX), &cx.bench.root);
            let (mut batch, mut matches, mut unsearched) = (Vec::new(), Vec::new(), Vec::new());
            let mut flush = |batch: &mut Vec<std::path::PathBuf>| {
                let results: Vec<_> = batch
                    .par_iter()
                    .with_min_len(32)
                    .map(|path| lines_in(root, path, (&pattern, request.regex), most + 1))
                    .collect();
                for (path, result) in batch.drain(..).zip(results) {
                    match result {
                        Some(found) => matches.extend(
                            found.into_iter().take((most + 1).saturating_sub(matches.len())),
                        ),
                        None => unsearched.extend((unsearched.len() < 100).then(|| Raw::new(path))),
                    }
                }
                matches.len() <= most && !cx.cancel.is_cancelled()
            };
            walk(cx, &path, usize::MAX, request.include.as_deref(), &mut |found| {
                batch.extend(
                    (found.is_closed || found.kind == FileType::RegularFile && !found.is_ignored)
                        .then_some(found.path),
                );
                batch.len() < BATCH || flush(&mut batch)
            })?;
            let truncated = !flush(&mut batch);
            matches.truncate(most);
            let mut answer = json!({"ok": true, "matches": matches, "truncated": truncated});
            if !unsearched.is_empty() {
                answer["too_large_or_unreadable"] = json!(unsearched);
            }
            Ok(within_grant(cx, answer))
        }),
    )
}

fn lines_in(
    root: &Folder,
    path: &Path,
    (pattern, is_regex): (&Regex, bool),
    most: usize,
) -> Option<Vec<Value>> {
    let (file, status) =
        root.file(path).ok().filter(|(_, status)| status.size <= FILE_BYTES_MAX)?;
    let mut bytes = Vec::with_capacity(status.size as usize + 1);
    file.take(FILE_BYTES_MAX).read_to_end(&mut bytes).ok()?;
    let bytes = bytes.trim_prefix("\u{feff}".as_bytes());
    let (mut found, mut from, mut line) = (Vec::new(), 0, 1);
    if memchr::memchr(0, bytes).is_some() {
        return Some(found);
    }
    // `.` matches no stray byte, and does match the U+FFFD that `read` shows for it.
    let text = is_regex.then(|| String::from_utf8_lossy(bytes));
    let bytes = text.as_ref().map_or(bytes, |text| text.as_bytes());
    while from < bytes.len()
        && found.len() < most
        && let Some(hit) = pattern.find_at(bytes, from)
    {
        let start = memchr::memrchr(b'\n', &bytes[..hit.start()]).map_or(0, |at| at + 1);
        let end =
            memchr::memchr(b'\n', &bytes[hit.start()..]).map_or(bytes.len(), |at| hit.start() + at);
        line += memchr::memchr_iter(b'\n', &bytes[from..start]).count();
        // A class such as `\s` may have run on into the next line.
        if let Some(within) = pattern.find(&bytes[start..end]).filter(|_| start < bytes.len()) {
            let skipped = if end - start > LINE_BYTES_SHOWN {
                within.start().saturating_sub(LINE_BYTES_SHOWN / 3)
            } else {
                0
            };
            let text = String::from_utf8_lossy(
                &bytes[start + skipped..end.min(start + skipped + LINE_BYTES_SHOWN)],
            );
            found.push(
                json!({"path": Raw::new(path), "line": line, "text": text.trim_end_matches('\r')}),
            );
        }
        (from, line) = (end + 1, line + 1);
    }
    Some(found)
}
