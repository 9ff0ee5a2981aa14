//! What a commit changes of its own. For a merge, that is all that merging its parents would not give.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use crate::{
    Commit, Result,
    git::{Difference, Git, Mode, OBJECT_BYTES_MAX, Objects, Version},
};

pub fn own_changes(
    git: &Git,
    objects: &mut Objects,
    commit: &Commit,
) -> Result<BTreeMap<PathBuf, Difference>> {
    if commit.parents.len() < 2 {
        return git.differences(commit.parents.first().map(String::as_str), &commit.id);
    }
    let mut bases = Vec::from_iter(git.merge_bases(&commit.parents)?.into_iter().map(Some));
    bases.extend(bases.is_empty().then_some(None));
    // Where there are several bases, one may settle what is a conflict from another.
    let (mut own, mut conflicts, mut settled) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    for base in &bases {
        let since_base = |id: &String| git.differences(base.as_deref(), id);
        let sides = commit.parents.iter().map(since_base).collect::<Result<Vec<_>>>()?;
        let result = since_base(&commit.id)?;
        for path in BTreeSet::from_iter(sides.iter().chain([&result]).flat_map(BTreeMap::keys)) {
            let [original, _] =
                sides.iter().find_map(|side| side.get(path)).unwrap_or_else(|| &result[path]);
            let version_in = |side: &BTreeMap<_, Difference>| {
                side.get(path).map_or(original, |[_, new]| new).clone()
            };
            let (merged, mut edits) =
                (version_in(&result), Vec::from_iter(sides.iter().map(version_in)));
            let first = edits[0].clone();
            edits.retain(|edit| edit != original);
            edits.dedup();
            let is_automatic = match &edits[..] {
                [] => Some(merged == *original),
                [only] => Some(merged == *only),
                several => is_merged_text(objects, original, several, &merged)?,
            };
            match is_automatic {
                Some(true) => drop(settled.insert(path.clone())),
                Some(false) => drop(own.insert(path.clone(), [first, merged])),
                None => drop(conflicts.insert(path.clone(), [first, merged])),
            }
        }
    }
    own.extend(conflicts.into_iter().filter(|(path, _)| !settled.contains(path)));
    Ok(own)
}

/// `None` if the edits conflict.
fn is_merged_text(
    objects: &mut Objects,
    original: &Option<Version>,
    edits: &[Option<Version>],
    merged: &Option<Version>,
) -> Result<Option<bool>> {
    let all: Option<Vec<_>> =
        [original, merged].into_iter().chain(edits).map(Option::as_ref).collect();
    let is_file = |version: &&Version| matches!(version.mode, Mode::File | Mode::Executable);
    let Some([original, merged, edits @ ..]) = all.as_deref().filter(|all| all.iter().all(is_file))
    else {
        return Ok(None);
    };
    let new_mode = edits.iter().map(|edit| edit.mode).find(|&mode| mode != original.mode);
    let mut read = |version: &Version| objects.bounded(&version.id, "blob", OBJECT_BYTES_MAX);
    let base = read(original)?;
    let mut text = Some(base.clone());
    for edit in edits {
        let edited = read(edit)?;
        text = text.and_then(|text| world_kernel::merge(&base, &text, &edited));
    }
    let is_mode_merged = merged.mode == new_mode.unwrap_or(original.mode);
    text.map(|text| Ok(is_mode_merged && text == read(merged)?)).transpose()
}
