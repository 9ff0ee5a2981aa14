//! Walks the workspace as git would see it, within the grants. `list` is that and no more.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::json;
use world_core::Raw;
use world_sandbox::files::{DEPTH_MAX, FileType, Folder};
use world_store::TreeReader;

use super::{
    Act, Payload, Step,
    include::Include,
    paths::{LastLink, missing},
};
use crate::{
    Result,
    broker::{
        Context, Grant,
        effect::READ,
        grant::{Target, WORKTREE},
        ledger::Need,
    },
    error::At,
    nodes::read_start,
    rules::{Excludes, IGNORE_BYTES_MAX, IGNORE_FILE, Rules, is_git_name},
};

const LISTED_MAX: usize = 100_000;

pub struct Found {
    pub path: PathBuf,
    pub kind: FileType,
    pub is_ignored: bool,
    /// A folder that was to be entered, and could not be.
    pub is_closed: bool,
}

struct Walk<'a> {
    granted: Option<Vec<Rules>>,
    /// The folders that the grants name. Those on the way to them are shown too.
    leads: Vec<PathBuf>,
    include: Option<Include>,
    excludes: Excludes,
    /// A file that git tracks counts, whatever the rules say.
    base: TreeReader<'a>,
    depth_max: usize,
    /// Returns whether to go on.
    visit: &'a mut dyn FnMut(Found) -> bool,
}

pub fn list(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(default)]
        path: Raw,
        depth: Option<usize>,
        max_entries: Option<usize>,
        include: Option<String>,
    }
    let Request { path, depth, max_entries, include } = payload.parse()?;
    let path = cx.resolve(path, LastLink::Follow)?;
    reading_beneath(
        cx,
        path.clone(),
        Act::read(move |cx| {
            let (most, mut entries) = (max_entries.unwrap_or(1000).min(LISTED_MAX), Vec::new());
            walk(cx, &path, depth.unwrap_or(1), include.as_deref(), &mut |mut found| {
                if found.kind == FileType::Directory {
                    found.path.push("");
                }
                entries.push(Raw::new(found.path));
                entries.len() <= most
            })?;
            let truncated = entries.len() > most;
            entries.truncate(most);
            Ok(within_grant(cx, json!({"ok": true, "entries": entries, "truncated": truncated})))
        }),
    )
}

/// Unless one grant covers the whole folder, it is read under each that covers a part.
pub fn reading_beneath(cx: &Context, path: PathBuf, act: Act) -> Result<Step> {
    let (ledger, target) = (cx.ledger()?, Target::Beneath(path.clone()));
    let first =
        ledger.decide(READ, &target, 1).ok().filter(|first| !first.grant.covers_all_beneath(&path));
    let mut others = BTreeSet::new();
    if let Some(first) = first {
        let parts = ledger
            .held()
            .map(|(_, grant)| grant)
            .filter(|it| it.effect == READ && it.covers(&target));
        others.extend(parts.map(|grant| grant.scope).filter(|scope| *scope != first.grant.scope));
    }
    let others =
        others.into_iter().map(Target::Scope).filter(|it| ledger.decide(READ, it, 1).is_ok());
    let needs = [target].into_iter().chain(others).map(|target| Need { effect: READ, target });
    Ok(Step { needs: needs.collect(), act })
}

/// Says so, if the grants kept part of the workspace out of an answer.
pub fn within_grant(cx: &Context, mut answer: serde_json::Value) -> serde_json::Value {
    if let Some(grants) = narrow_grants(cx) {
        answer["only_within"] =
            Vec::from_iter(grants.iter().map(|it| &*it.scope)).join(", ").into();
    }
    answer
}

fn narrow_grants<'a>(cx: &'a Context) -> Option<&'a [Grant]> {
    cx.grants.first().filter(|grant| grant.scope != WORKTREE).map(|_| &cx.grants[..])
}

/// Visits in order of name. What is ignored is visited but not entered, unless the walk starts in it.
pub fn walk(
    cx: &Context,
    start: &Path,
    depth_max: usize,
    include: Option<&str>,
    visit: &mut dyn FnMut(Found) -> bool,
) -> Result<()> {
    let (base, store, root) = (cx.workspace()?.base, &cx.project.store, &cx.bench.root);
    let kind = cx.status(start)?.ok_or_else(|| missing(start))?.kind;
    let mut walk = Walk {
        granted: narrow_grants(cx).map(|grants| grants.iter().map(Grant::pattern).collect()),
        leads: cx.grants.iter().map(Grant::fixed_part).collect(),
        include: include
            .filter(|text| !text.is_empty())
            .map(|text| Include::parse(text, start))
            .transpose()?,
        excludes: serde_json::from_value(cx.project.json(base.excludes)?)
            .map_err(std::io::Error::from)?,
        base: TreeReader::new(store, base.project.tree),
        depth_max: depth_max.min(DEPTH_MAX),
        visit,
    };
    if kind != FileType::Directory {
        walk.offer(Found { path: start.into(), kind, is_ignored: false, is_closed: false });
        return Ok(());
    }
    let above: Vec<_> = start.ancestors().skip(1).collect();
    let rules = above
        .into_iter()
        .rev()
        .try_fold(Rules::default(), |rules, path| {
            root.enter(path).map(|folder| walk.rules_in(&folder, path, rules))
        })
        .at(start)?;
    let rules = (start == Path::new("") || !rules.cover(start, true)).then_some(rules);
    walk.folder(&root.folder(start).at(start)?, start, rules, 1).map(drop)
}

impl Walk<'_> {
    fn folder(
        &mut self,
        folder: &Folder,
        path: &Path,
        rules: Option<Rules>,
        depth: usize,
    ) -> Result<bool> {
        let rules = rules.map(|rules| self.rules_in(folder, path, rules));
        for (name, mut kind) in
            folder.list().at(path)?.into_iter().filter(|(name, _)| !is_git_name(name))
        {
            if kind == FileType::Unknown {
                kind = folder.status(&name)?.map_or(kind, |status| status.kind);
            }
            let (path, is_folder) = (path.join(&name), kind == FileType::Directory);
            let is_ignored = rules.as_ref().is_some_and(|rules| rules.cover(&path, is_folder))
                && !self.base.node(&path)?.is_some_and(|node| node.class.is_source());
            let inner =
                (is_folder && !is_ignored && depth < self.depth_max).then(|| folder.folder(&name));
            let is_closed = matches!(inner, Some(Err(_)));
            if !self.offer(Found { path: path.clone(), kind, is_ignored, is_closed }) {
                return Ok(false);
            }
            if let Some(Ok(inner)) = inner
                && !self.folder(&inner, &path, rules.clone(), depth + 1)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn offer(&mut self, found: Found) -> bool {
        let is_folder = found.kind == FileType::Directory;
        let is_wanted = self.granted.as_ref().is_none_or(|all| {
            all.iter().any(|it| it.cover(&found.path, is_folder))
                || (is_folder && self.leads.iter().any(|it| it.starts_with(&found.path)))
        }) && self
            .include
            .as_ref()
            .is_none_or(|include| found.is_closed || !is_folder && include.takes(&found.path));
        !is_wanted || (self.visit)(found)
    }

    fn rules_in(&self, folder: &Folder, path: &Path, outer: Rules) -> Rules {
        let own = self
            .excludes
            .get(&Raw::new(path))
            .map(|excludes| Rules::default().with(path, excludes.bytes().into()));
        own.unwrap_or(outer).with(path, read_start(folder, IGNORE_FILE, IGNORE_BYTES_MAX))
    }
}
