//! Reading, writing, editing, moving and deleting, through the sandbox's own mounts.

use std::{
    fs::Permissions,
    io::{self, Write},
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use world_core::{Digest, Raw};
use world_sandbox::files::{Folder, as_sandbox_user};

use super::{
    Act, Payload, Step, content,
    edit::{self, Edit},
    paths::{FILE_BYTES_MAX, LastLink, file_target, missing, shown},
};
use crate::{
    Error, Result,
    broker::{
        Context,
        effect::{DELETE, READ, WRITE},
        knowledge,
        record::Seen,
    },
    capture::UNFINISHED,
    error::At,
    history,
};

/// Of a window of lines. Clients cut longer answers short.
const WINDOW_BYTES_MAX: usize = 64 << 10;
/// For a plan that sets no limit.
const WHOLE_BYTES_MAX: usize = 16 << 20;

const ENCODED_BYTES_MAX: usize = 20 << 20;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Text,
    Base64,
}

pub fn read(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        path: Raw,
        offset: Option<usize>,
        limit: Option<usize>,
        #[serde(default)]
        encoding: Encoding,
    }
    let Request { path, offset, limit, encoding } = payload.parse()?;
    let path = cx.resolve(path, LastLink::Follow)?;
    Step::new(
        READ,
        file_target(&path),
        Act::read(move |cx| {
            let content = cx.content(&path)?.map(|(bytes, _)| bytes);
            let shown = |bytes: &Vec<u8>| match encoding {
                Encoding::Base64 => encoded(&path, bytes).map(|answer| (answer, 0..bytes.len())),
                Encoding::Text => check_text(&path, bytes)
                    .and_then(|()| window(bytes, offset.unwrap_or(1).max(1), limit)),
            };
            // A refusal shows nothing, so the agent knows no more than before.
            let answer = content.as_ref().map(shown).transpose()?;
            let digest = content.as_ref().map(Digest::of);
            let is_behind = match (&content, &answer) {
                (Some(bytes), Some((_, span))) if span.len() < bytes.len() => {
                    let older =
                        known_content(cx, &path)?.flatten().filter(|&it| Some(it) != digest);
                    older.is_some_and(|older| !shows_what_is_new(cx, older, bytes, span))
                }
                _ => false,
            };
            if !is_behind {
                cx.saw(Seen { path: Raw::new(&path), content: digest, read: true });
            }
            answer.map(|(answer, _)| answer).ok_or_else(|| missing(&path))
        }),
    )
}

pub fn write(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        path: Raw,
        content: String,
        #[serde(default)]
        encoding: Encoding,
        overwrite: Option<bool>,
    }
    let Request { path, content, encoding, overwrite } = payload.parse()?;
    let is_lossy = content.contains(char::REPLACEMENT_CHARACTER);
    let content = match encoding {
        Encoding::Text => content.into_bytes(),
        Encoding::Base64 => STANDARD
            .decode(content)
            .map_err(|error| Error::refused(format!("`content` is not base64: {error}"), ""))?,
    };
    let path = cx.resolve_to_change(&path, LastLink::Follow)?;
    Step::new(
        WRITE,
        file_target(&path),
        Act::change(move |cx| {
            let old = cx.content(&path)?;
            if old.is_some() && overwrite == Some(false) {
                return Err(Error::refused(format!("{} exists already", shown(&path)), ""));
            }
            check_fresh(cx, &path, old.as_ref().map(|(bytes, _)| Digest::of(bytes)))?;
            if is_lossy && old.as_ref().is_some_and(|(bytes, _)| str::from_utf8(bytes).is_err()) {
                let message = format!(
                    "{} is not UTF-8, and this would replace its other bytes with U+FFFD",
                    shown(&path)
                );
                return Err(Error::refused(message, "Use `edit`, which keeps them."));
            }
            replace(cx, &path, &content, old.as_ref().map(|(_, status)| status.mode))?;
            cx.saw(Seen {
                path: Raw::new(&path),
                content: Some(Digest::of(&content)),
                read: false,
            });
            Ok(json!({"ok": true, "created": old.is_none()}))
        }),
    )
}

pub fn edit(cx: &Context, mut payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        path: Raw,
        edits: Vec<Edit>,
    }
    // AILANG World's plans give one edit, beside the path.
    if !payload.0.contains_key("edits") {
        let only: Value = ["old_text", "new_text"]
            .into_iter()
            .filter_map(|key| payload.0.remove_entry(key))
            .collect();
        payload.0.insert("edits".into(), json!([only]));
    }
    let Request { path, edits } = payload.parse()?;
    let path = cx.resolve_to_change(&path, LastLink::Follow)?;
    Step::new(
        WRITE,
        file_target(&path),
        Act::change(move |cx| {
            let (old, status) = cx.content(&path)?.ok_or_else(|| missing(&path))?;
            check_text(&path, &old)?;
            let (new, replaced) =
                edit::apply(&old, &edits, FILE_BYTES_MAX as usize).map_err(|why| {
                    Error::refused(format!("{} is unchanged: {why}", shown(&path)), "")
                })?;
            replace(cx, &path, &new, Some(status.mode))?;
            // An edit does not show the agent what else has changed in the file.
            if known_content(cx, &path)? == Some(Some(Digest::of(old))) {
                cx.saw(Seen { path: Raw::new(&path), content: Some(Digest::of(new)), read: false });
            }
            Ok(json!({"ok": true, "replaced": replaced}))
        }),
    )
}

pub fn rename(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        from: Raw,
        to: Raw,
    }
    let Request { from, to } = payload.parse()?;
    let is_to_folder = to.bytes().ends_with(b"/");
    let (from, to) =
        (cx.resolve_to_change(&from, LastLink::Keep)?, cx.resolve_to_change(&to, LastLink::Keep)?);
    let needs = content::needs_of(cx, &from, &moving(&from, &to))?;
    let authorized = needs.clone();
    let act = Act::change(move |cx| {
        content::check_again(cx, &from, &moving(&from, &to), &authorized)?;
        let is_folder = cx.status(&from)?.ok_or_else(|| missing(&from))?.is_folder();
        if is_to_folder && !is_folder {
            return Err(Error::refused("a file's new path cannot end in a slash", "Add its name."));
        }
        if cx.status(&to)?.is_some() {
            return Err(Error::refused(
                format!("{} exists already", shown(&to)),
                "Give the whole new path, or delete that first.",
            ));
        }
        let known = match is_folder {
            true => knowledge::known_beneath(&cx.project.store, &cx.call, &from)?,
            false => Vec::from_iter(known_content(cx, &from)?.map(|it| (PathBuf::new(), it))),
        };
        let (root, mask) = (&cx.bench.root, umask());
        let moved = as_sandbox_user(&cx.bench.root, || {
            let (source, name) = root.parent_of(&from)?.ok_or(io::ErrorKind::NotFound)?;
            source.rename(name, &make_parents(root, &to, mask)?, to.file_name().unwrap_or_default())
        });
        mended(cx, moved, r#"mv -T -- "$1" "$2""#, &[&from, &to])?;
        cx.saw(Seen { path: Raw::new(&from), content: None, read: false });
        cx.call.seen.extend(known.into_iter().map(|(inner, content)| Seen {
            path: Raw::new(to.join(inner).components().as_path()),
            content,
            read: false,
        }));
        Ok(json!({"ok": true}))
    });
    Ok(Step { needs, act })
}

/// Moving a file to where it may be read would be a way to read it.
fn moving<'a>(from: &'a Path, to: &'a Path) -> [content::Place<'a>; 3] {
    [(WRITE, to), (DELETE, from), (READ, from)]
}

pub fn delete(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        path: Raw,
        #[serde(default)]
        recursive: bool,
    }
    let Request { path, recursive } = payload.parse()?;
    let path = cx.resolve_to_change(&path, LastLink::Keep)?;
    let needs = content::needs_of(cx, &path, &[(DELETE, &path)])?;
    let authorized = needs.clone();
    let act = Act::change(move |cx| {
        content::check_again(cx, &path, &[(DELETE, &path)], &authorized)?;
        let is_folder = cx.status(&path)?.ok_or_else(|| missing(&path))?.is_folder();
        let (parent, name) = cx.bench.root.parent_of(&path)?.ok_or_else(|| missing(&path))?;
        match as_sandbox_user(&cx.bench.root, || match recursive {
            true => parent.remove_all(name),
            // From outside its namespace, a mount point can be removed whatever is mounted there.
            false
                if is_folder
                    && parent
                        .folder(name)
                        .and_then(|it| it.list())
                        .is_ok_and(|it| !it.is_empty()) =>
            {
                Err(io::ErrorKind::DirectoryNotEmpty.into())
            }
            false => parent.remove(name),
        }) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && !recursive => {
                return Err(Error::refused(
                    format!("{} is a folder that holds files", shown(&path)),
                    "Set `recursive` to delete them too.",
                ));
            }
            removed => mended(
                cx,
                removed,
                if recursive { r#"rm -rf -- "$1""# } else { r#"rmdir -- "$1""# },
                &[&path],
            )?,
        }
        cx.saw(Seen { path: Raw::new(&path), content: None, read: false });
        Ok(json!({"ok": true}))
    });
    Ok(Step { needs, act })
}

/// What an overlay refuses is done by a command inside, whose calls the sandbox mends.
fn mended(cx: &Context, result: io::Result<()>, script: &str, paths: &[&Path]) -> Result<()> {
    match result {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::CrossesDevices | io::ErrorKind::ResourceBusy
            ) =>
        {
            let site = &cx.bench.site;
            cx.project.errand(
                &site.layers,
                &site.plan.view,
                script,
                paths.iter().map(Raw::new),
                &mut io::sink(),
            )
        }
        result => result.at(paths[0]),
    }
}

fn encoded(path: &Path, bytes: &[u8]) -> Result<Value> {
    match bytes.len() {
        ..=ENCODED_BYTES_MAX => Ok(json!({"ok": true, "content": STANDARD.encode(bytes)})),
        _ => Err(Error::refused(format!("{} is larger than 20 MiB", shown(path)), "")),
    }
}

/// With the bytes that it covers.
fn window(bytes: &[u8], offset: usize, limit: Option<usize>) -> Result<(Value, Range<usize>)> {
    let lines = || bytes.split_inclusive(|&byte| byte == b'\n');
    let (total, most) =
        (lines().count(), if limit.is_some() { WINDOW_BYTES_MAX } else { WHOLE_BYTES_MAX });
    if offset > total.max(1) {
        return Err(Error::refused(
            format!("the file has {total} lines, so there is no line {offset}"),
            "",
        ));
    }
    let start: usize = lines().take(offset - 1).map(<[u8]>::len).sum();
    let (mut length, mut taken) = (0, 0);
    for line in
        bytes[start..].split_inclusive(|&byte| byte == b'\n').take(limit.unwrap_or(usize::MAX))
    {
        if taken > 0 && length + line.len() > most {
            break;
        }
        (length, taken) = (length + line.len(), taken + 1);
    }
    let text = String::from_utf8_lossy(&bytes[start..start + length]);
    let shown = &text[..text.floor_char_boundary(most)];
    let mut answer = json!({"ok": true, "content": shown, "lines": total});
    if offset + taken <= total {
        answer["next_offset"] = (offset + taken).into();
    }
    if shown.len() < text.len() {
        answer["omitted_bytes"] = (text.len() - shown.len()).into();
    }
    if matches!(text, std::borrow::Cow::Owned(_)) {
        answer["note"] =
            "It is not UTF-8, and its other bytes are shown as U+FFFD. `edit` keeps them.".into();
    }
    Ok((answer, start..start + length))
}

/// An agent that knew an older version has caught up only once it is shown where the changes end.
fn shows_what_is_new(cx: &Context, older: Digest, bytes: &[u8], span: &Range<usize>) -> bool {
    // An ignored file's old version is not stored, so all of it may have changed.
    let old = cx.project.store.get(older).unwrap_or_default();
    let same_end = old.iter().rev().zip(bytes.iter().rev()).take_while(|(a, b)| a == b).count();
    span.contains(&(bytes.len() - same_end).saturating_sub(1))
}

fn check_text(path: &Path, bytes: &[u8]) -> Result<()> {
    match memchr::memchr(0, bytes) {
        Some(_) => Err(Error::refused(
            format!("{} is binary, or UTF-16", shown(path)),
            "Use `exec` for it.",
        )),
        None => Ok(()),
    }
}

fn known_content(cx: &Context, path: &Path) -> Result<Option<Option<Digest>>> {
    let (path, call) = (Raw::new(path), &cx.call);
    match call.seen.iter().rfind(|seen| seen.path == path) {
        Some(seen) => Ok(Some(seen.content)),
        None => Ok(knowledge::known(&cx.project.store, &call.workspace, &call.by.agent, &path)?
            .map(|known| known.content)),
    }
}

/// A whole-file write would erase a change that the agent has not seen.
fn check_fresh(cx: &Context, path: &Path, present: Option<Digest>) -> Result<()> {
    // A file that is gone holds nothing to erase.
    if present.is_none() || known_content(cx, path)?.is_none_or(|known| known == present) {
        return Ok(());
    }
    let by = match history::last_change(&cx.project.store, &cx.call.workspace, path)? {
        Some(entry) => {
            format!("entry {} ({})", entry.index, history::author_of(&cx.project.store, &entry)?)
        }
        None => "a command, or on the host,".into(),
    };
    let message = format!("{} has been changed by {by} since you last read it", shown(path));
    Err(Error::refused(message, "Read all of it again, or use `edit`."))
}

/// By renaming, so that a running command never reads half a file.
fn replace(cx: &mut Context, path: &Path, content: &[u8], mode: Option<u16>) -> Result<()> {
    let (site, mask) = (&cx.bench.site, umask());
    site.known.exchange_fingerprints(&site.layers.folder, [content].into_iter())?;
    let written = as_sandbox_user(&cx.bench.root, || -> io::Result<()> {
        let (parent, unfinished) = (make_parents(&cx.bench.root, path, mask)?, UNFINISHED.as_ref());
        parent.remove(unfinished)?;
        let mut file = parent.create(unfinished, 0o600)?;
        file.write_all(content)
            .and_then(|()| {
                file.set_permissions(Permissions::from_mode(mode.unwrap_or(0o666 & !mask).into()))
            })
            .and_then(|()| parent.rename(unfinished, &parent, path.file_name().unwrap_or_default()))
            .inspect_err(|_| drop(parent.remove(unfinished)))
    });
    written.at(path).map(|()| cx.replaced.push(path.into()))
}

fn make_parents(root: &Folder, path: &Path, mask: u16) -> io::Result<Folder> {
    root.make_way(path.parent().unwrap_or(path), 0o777 & !mask)
}

/// Read and not set, since setting it would race with other threads.
fn umask() -> u16 {
    static MASK: std::sync::LazyLock<Option<u16>> = std::sync::LazyLock::new(|| {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        u16::from_str_radix(status.lines().find_map(|line| line.strip_prefix("Umask:"))?.trim(), 8)
            .ok()
    });
    MASK.unwrap_or(0o022)
}
