//! Reads a manifest, which is AILANG World's: a JSON list of descriptors, each with its source.

use std::path::{Path, PathBuf};

use serde_json::Value;
use world_core::{Digest, Raw, escape};
use world_lang::SEMANTICS_EPOCH;

use super::{Descriptor, Tool, Version, built_in};
use crate::{Error, Result, broker::plan, effects};

const NAME_BYTES_MAX: usize = 32;
const TOOLS_MAX: usize = 64;
const DESCRIPTOR_BYTES_MAX: usize = 64 << 10;
/// One of these at the top of a schema makes some clients drop the tool, or the whole list.
const COMBINATORS: [&str; 6] = ["anyOf", "oneOf", "allOf", "not", "if", "$ref"];

pub type Reader<'a> = dyn FnMut(&Path) -> Result<String> + 'a;

pub fn read_manifest(path: &Path, read: &mut Reader) -> Result<Vec<Tool>> {
    let tools: Vec<_> = versions(path, read)?.into_iter().map(Tool::new).collect();
    for (at, tool) in tools.iter().enumerate() {
        let is_taken = built_in::ALL.iter().any(|other| other.name == tool.name)
            || tools[..at].iter().any(|other| other.name == tool.name);
        let checked = if is_taken {
            Err(format!("another tool has the name `{}`", tool.name))
        } else {
            check(&tool.descriptor)
        };
        checked.map_err(|why| {
            mistake(path, format!("`{}`: {why}", escape::line(&tool.descriptor.id)))
        })?;
    }
    Ok(tools)
}

pub(super) fn versions(path: &Path, read: &mut Reader) -> Result<Vec<Version>> {
    let text = read(path)?;
    let entries = match plan::parse(text.trim_start_matches('\u{feff}'))
        .map_err(|error| mistake(path, error))?
    {
        Value::Array(entries) if (1..=TOOLS_MAX).contains(&entries.len()) => entries,
        _ => return Err(mistake(path, format!("a manifest is a list of 1 to {TOOLS_MAX} tools"))),
    };
    let version = |(number, mut entry): (usize, Value)| {
        let wrong = |why: String| mistake(path, format!("tool {number}: {why}"));
        let [file, inline, epoch] = ["transitionFnFile", "transitionFn", "semanticsEpoch"]
            .map(|key| entry.as_object_mut().and_then(|fields| fields.remove(key)));
        let descriptor = serde_json::from_value(entry).map_err(|error| wrong(error.to_string()))?;
        if epoch.is_some_and(|epoch| epoch != SEMANTICS_EPOCH) {
            return Err(wrong(format!("this World has semantics epoch {SEMANTICS_EPOCH}")));
        }
        let source = match (file, inline) {
            // AILANG World looks in the current folder, and people expect the manifest's.
            (Some(Value::String(file)), None) => read(&path.with_file_name(&file))
                .or_else(|error| read(Path::new(&file)).map_err(|_| error))?,
            (None, Some(Value::String(source))) if source.parse::<Digest>().is_err() => source,
            _ => {
                return Err(wrong(
                    "give a path in `transitionFnFile`, or the source in `transitionFn`".into(),
                ));
            }
        };
        Ok(Version {
            descriptor,
            source,
            modules: Default::default(),
            semantics_epoch: SEMANTICS_EPOCH,
        })
    };
    (1..).zip(entries).map(version).collect()
}

pub(super) fn check(descriptor: &Descriptor) -> Result<(), String> {
    let Descriptor { id, input_schema, declared_effects, access, .. } = descriptor;
    let is_word = |text: &str| {
        (1..=200).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
    };
    if !is_word(id)
        || !access
            .iter()
            .chain(declared_effects)
            .all(|right| is_word(&right.effect) && is_word(&right.scope) && right.cost < 1 << 32)
    {
        return Err("an id, an effect and a scope are 1 to 200 printable ASCII characters, and a cost is below 2^32".into());
    } else if input_schema["type"] != "object"
        || COMBINATORS.iter().any(|key| input_schema.get(key).is_some())
    {
        return Err(format!(
            "`inputSchema` must have the type `object`, and none of {} at its top",
            COMBINATORS.join(", ")
        ));
    } else if serde_json::to_vec(descriptor).is_ok_and(|text| text.len() > DESCRIPTOR_BYTES_MAX) {
        return Err("a descriptor takes at most 64 KiB".into());
    }
    let unhandled = declared_effects.iter().find(|right| !effects::has_handler(&right.effect));
    unhandled.map_or(Ok(()), |right| {
        Err(format!("World has no handler for the effect {}", right.effect))
    })
}

/// The name that every client accepts. It never changes for an id.
pub(super) fn name_for(id: &str) -> String {
    let plain: String = id
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .collect();
    match plain.get(..NAME_BYTES_MAX - 9).filter(|_| plain.len() > NAME_BYTES_MAX) {
        Some(start) => format!("{start}_{}", &Digest::of(id).hex()[..8]),
        None => plain,
    }
}

/// From `module a/b` in `src/a/b.ail`, which is `first`, `import a/c` is `src/a/c.ail`.
pub fn imported_file(first: &Path, import: world_lang::Request) -> PathBuf {
    let (folder, folders) = (
        first.parent().unwrap_or(first),
        Path::new(import.entry).parent().unwrap_or(Path::new("")),
    );
    let above =
        folder.ancestors().nth(folders.iter().count()).filter(|_| folder.ends_with(folders));
    above.unwrap_or(folder).join(import.file_name())
}

fn mistake(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::refused(format!("{}: {why}", Raw::new(path)), "")
}
