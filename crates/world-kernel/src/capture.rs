//! Reads a workspace's upper layer into the store, at a cost that follows what was written.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    sync::MutexGuard,
};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw, locked};
use world_sandbox::files::{FileType, Folder, Status, if_present, layer};
use world_store::{Change, Class, Kind, Node, Transaction, Tree, TreeReader};

use crate::{
    Project, Result, Workspace,
    error::At,
    event::{FileChange, Files},
    layers::{HOME, Layers, OVERLAY_PREFIX},
    lock::Lock,
    nodes,
    project::{CLOCK_TICK_NS, now_ns},
    review::reviewable,
    rules::{Excludes, IGNORE_FILE, Rules, is_git_path},
    secrets::{Fingerprints, Hidden, is_secret, is_secret_as},
};

/// How many paths an entry lists of each sort. Counts are always whole.
const LISTED_MAX: usize = 200;
/// A file that World is writing, until it is renamed into place.
pub const UNFINISHED: &str = ".world-writing";

pub const HOLDS_SECRET: &str = "it holds a known secret";

/// What a workspace holds besides changes to source files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Written {
    /// How many ignored files were written or removed.
    pub ignored: u64,
    /// The outermost ignored paths that hold them.
    pub ignored_in: Vec<Raw>,
    /// Files that are neither stored nor applied, each with the reason.
    pub withheld: Vec<(Raw, String)>,
    /// Git's metadata, beyond refreshing its index.
    pub git: bool,
    /// HOME, or a cache.
    pub home: bool,
}

impl Project {
    /// Stores the workspace's files, and describes them for the log.
    pub(crate) fn record_files(
        &self,
        lock: &Lock,
        workspace: &Workspace,
        layers: &Layers,
    ) -> Result<Files> {
        self.describe(workspace, self.capture(lock, workspace, layers)?)
    }

    /// Like [`Project::record_files`] after World's own edits, which did no more than write the `replaced`
    /// files. If those are sources, nothing else is counted again.
    pub(crate) fn record_edits(
        &self,
        lock: &Lock,
        workspace: &Workspace,
        layers: &Layers,
        replaced: &[PathBuf],
    ) -> Result<Files> {
        let replaced = workspace.written.withheld.is_empty().then_some(replaced);
        let (after, Written { withheld, .. }) =
            self.read_layers(workspace, layers, replaced.map_or(Reach::Sources, Reach::Only))?;
        let is_whole = replaced.is_none() || withheld.is_empty();
        match self
            .describe(workspace, (after, Written { withheld, ..workspace.written.clone() }))?
        {
            files if files.changed > 0 && is_whole => Ok(files),
            _ => self.record_files(lock, workspace, layers),
        }
    }

    fn describe(
        &self,
        workspace: &Workspace,
        (after, written): (Digest, Written),
    ) -> Result<Files> {
        let changes = reviewable(self.source_changes(workspace.head, after)?);
        let listed = changes.iter().take(LISTED_MAX).map(FileChange::from).collect();
        Ok(Files {
            before: workspace.head,
            after,
            changed: changes.len() as u64,
            changes: listed,
            written,
            during: if changes.is_empty() { Vec::new() } else { self.runs_in(workspace)? },
        })
    }

    pub(crate) fn capture(
        &self,
        _: &Lock,
        workspace: &Workspace,
        layers: &Layers,
    ) -> Result<(Digest, Written)> {
        self.read_layers(workspace, layers, Reach::All)
    }

    fn read_layers(
        &self,
        workspace: &Workspace,
        layers: &Layers,
        reach: Reach,
    ) -> Result<(Digest, Written)> {
        let (base, host) = (&workspace.base, self.host()?);
        self.store.stage(|tx| {
            let excludes =
                serde_json::from_slice(&tx.get(base.excludes)?).map_err(io::Error::from)?;
            let mut capture = Capture {
                tx,
                host: &host,
                base: TreeReader::new(tx, base.project.tree),
                recorded: [base.project.tree, workspace.head],
                names_by_content: None,
                excludes,
                hidden: Hidden::new(&self.location, &base.hide),
                fingerprints: Fingerprints::of(&layers.folder),
                edits: Vec::new(),
                reach,
                hashed: locked(&layers.hashed),
                settled_ns: now_ns() - CLOCK_TICK_NS,
                written: Written::default(),
            };
            let top = Within {
                path: Path::new(""),
                depth: 0,
                class: Class::Source,
                rules: Rules::default(),
                opaque: false,
            };
            layers
                .with_upper(Path::new(""), |upper| capture.folder(upper, top))?
                .ok_or(io::Error::from(io::ErrorKind::NotFound))
                .at(&layers.path)?;
            if reach == Reach::All {
                capture.other_overlays(workspace, layers)?;
            }
            let onto = if let Reach::Only(_) = reach { workspace.head } else { base.project.tree };
            Ok((tx.edit_tree(onto, &capture.edits)?, capture.written))
        })
    }
}

/// What is looked at.
#[derive(Clone, Copy, PartialEq)]
enum Reach<'a> {
    All,
    Sources,
    /// These files and the folders above them. All else is as it was last recorded, removals included.
    Only(&'a [PathBuf]),
}

struct Capture<'a> {
    tx: &'a Transaction<'a>,
    host: &'a Folder,
    base: TreeReader<'a>,
    /// The base, and the head as it was last recorded.
    recorded: [Digest; 2],
    /// Of the source files of both, once that has been asked.
    names_by_content: Option<HashMap<Digest, Vec<OsString>>>,
    excludes: Excludes,
    hidden: Hidden,
    fingerprints: Fingerprints,
    edits: Vec<Change>,
    reach: Reach<'a>,
    hashed: MutexGuard<'a, HashMap<u64, (Status, Digest)>>,
    /// A file that was last changed before this gets another change time if it is changed again.
    settled_ns: i64,
    written: Written,
}

struct Within<'a> {
    path: &'a Path,
    depth: usize,
    class: Class,
    rules: Rules,
    /// Whether the base is hidden here, so that all it held and the layer lacks was deleted.
    opaque: bool,
}

impl Capture<'_> {
    fn folder(&mut self, upper: &Folder, mut within: Within) -> Result<()> {
        let names: Vec<OsString> = match self.reach {
            Reach::Only(paths) => {
                let rests = paths.iter().filter_map(|path| path.strip_prefix(within.path).ok());
                rests.filter_map(|rest| Some(rest.iter().next()?.into())).collect()
            }
            _ => upper.list()?.into_iter().map(|(name, _)| name).collect(),
        };
        let below = self.base.folder(within.path)?;
        // The rules are the base's, so that a sandbox cannot hide its work by ignoring it.
        if let Some(excludes) = self.excludes.get(&Raw::new(within.path)) {
            (within.rules, within.class) =
                (Rules::default().with(within.path, excludes.bytes().into()), Class::Source);
        }
        if let Some(file) = below.get(IGNORE_FILE.as_ref()).filter(|node| node.kind == Kind::File) {
            within.rules = within.rules.with(within.path, self.tx.get(file.digest)?);
        }
        for entry in below.entries().iter().filter(|_| within.opaque) {
            if names.binary_search(&entry.name).is_err() {
                self.removed(&within.path.join(&entry.name), &entry.node);
            }
        }
        for name in names {
            let path = within.path.join(&name);
            if let Some(status) = upper.status(&name).at(&path)? {
                self.entry(upper, &name, &status, &path, below.get(&name), &within).at(&path)?;
            }
        }
        Ok(())
    }

    fn entry(
        &mut self,
        upper: &Folder,
        name: &OsStr,
        status: &Status,
        path: &Path,
        old: Option<&Node>,
        within: &Within,
    ) -> Result<()> {
        let keeps_shape = |old: &&Node| match status.kind {
            FileType::Directory => old.is_folder(),
            FileType::RegularFile | FileType::Symlink => !old.is_folder(),
            _ => false,
        };
        if let Some(replaced) = old.filter(|old| !keeps_shape(old)) {
            self.removed(path, replaced);
        }
        if layer::is_whiteout(status) {
            return Ok(());
        }
        let old = old.filter(keeps_shape);
        let class = old.map_or_else(
            || within.rules.classify(within.class, path, status.is_folder(), || false),
            |old| old.class,
        );
        if class == Class::Git && old.is_none() {
            self.withhold(
                path,
                "a repository made inside: its files are carried, but not its commits",
            );
        }
        if !class.is_source() && self.reach != Reach::All {
            return Ok(());
        } else if !class.is_source() {
            let count = count_written(
                upper,
                name,
                within.depth,
                if class == Class::Git { IN_GIT } else { ANYTHING },
            )?;
            self.note(path, class, count.max(u64::from(old.is_none())));
            return Ok(());
        }
        let is_hidden = self.hidden.covers(path, status.is_folder());
        let outline = match if is_hidden {
            Err("a hidden path")
        } else if name == UNFINISHED {
            Err("an unfinished write")
        } else {
            nodes::outline(status, class)
        } {
            Ok(outline) => outline,
            Err(reason) => {
                self.withhold(path, reason);
                return Ok(());
            }
        };
        if status.is_folder() {
            self.edit(path, Some(outline));
            return upper.while_readable(name, status, || {
                let Some(inner) = if_present(upper.folder_within(name, within.depth))? else {
                    return Ok(());
                };
                let opaque = within.opaque || layer::is_opaque(&inner)?;
                self.folder(
                    &inner,
                    Within {
                        path,
                        depth: within.depth + 1,
                        class,
                        rules: within.rules.clone(),
                        opaque,
                    },
                )
            });
        }
        let read = |tx| match nodes::read(upper, name, status, outline, tx) {
            // A live sandbox may have removed it just now.
            Err(crate::Error::Io(error)) => Ok(if_present(Err(error))?),
            read => read.map(Some),
        };
        if let Some(reason) = self.why_secret(upper, name, status, old)? {
            let content = read(None)?.map(|node| node.digest);
            if !self.was_moved(upper, name, content)?
                || (old.is_none() && !matches!(self.host.status_at(path), Ok(None)))
            {
                // It stays as it was last recorded, which the host may have by now.
                let last = TreeReader::new(self.tx, self.recorded[1]).node(path)?;
                if last.is_some_and(|it| !it.is_folder()) {
                    self.edit(path, last);
                }
                self.withhold(path, reason);
                return Ok(());
            }
        }
        let node = match self.hashed.get(&status.inode) {
            Some(&(then, digest)) if then == *status && self.tx.contains(digest)? => {
                Some(Node { digest, ..outline })
            }
            _ => read(Some(self.tx))?,
        };
        if let Some(node) = node {
            if status.ctime_ns < self.settled_ns && node.size == status.size {
                self.hashed.insert(status.inode, (*status, node.digest));
            }
            self.edit(path, Some(nodes::without_privilege(node, old)));
        }
        Ok(())
    }

    /// Whether the workspace has had this content in a source file that looked as secret, and so was a tracked one.
    fn was_moved(&mut self, upper: &Folder, name: &OsStr, content: Option<Digest>) -> Result<bool> {
        let Some(content) = content else { return Ok(false) };
        if self.names_by_content.is_none() && self.tx.contains(content)? {
            let (mut names, [base, head]) = (HashMap::<_, Vec<_>>::new(), self.recorded);
            for [before, after] in [[Tree::empty_digest(), base], [base, head]] {
                for Change { path, after, .. } in
                    self.tx.compare(before, after, |node| node.class.is_source())?
                {
                    if let Some((node, name)) = after.zip(path.file_name()) {
                        names.entry(node.digest).or_default().push(name.into());
                    }
                }
            }
            self.names_by_content = Some(names);
        }
        let earlier = self.names_by_content.as_ref().and_then(|all| all.get(&content));
        let is_by_name = is_secret(upper, name);
        Ok(earlier.into_iter().flatten().any(|it| !is_by_name || is_secret_as(upper, name, it)))
    }

    fn why_secret(
        &self,
        upper: &Folder,
        name: &OsStr,
        status: &Status,
        old: Option<&Node>,
    ) -> Result<Option<&'static str>> {
        if old.is_none() && is_secret(upper, name) {
            return Ok(Some("a secret file"));
        } else if self.fingerprints.is_empty() {
            return Ok(None);
        }
        let found = match status.kind {
            FileType::Symlink => {
                self.fingerprints.found_in(upper.read_link(name)?.as_encoded_bytes())
            }
            _ => upper
                .while_readable(name, status, || self.fingerprints.found_in(upper.file(name)?.0)),
        };
        let found = if_present(found)?.unwrap_or_default();
        let before = old
            .filter(|_| !found.is_empty())
            .map(|old| self.tx.get(old.digest))
            .transpose()?
            .unwrap_or_default();
        Ok((!found.is_subset(&self.fingerprints.found_in(&before[..])?)).then_some(HOLDS_SECRET))
    }

    fn other_overlays(&mut self, workspace: &Workspace, layers: &Layers) -> Result<()> {
        let mut counted = Vec::new();
        let mut count = |at: &Path, counts| {
            counted.push(Layers::overlay_name(at));
            layers
                .with_upper(&Layers::overlay_name(at), |upper| Ok(count_within(upper, 0, counts)?))
                .map(Option::unwrap_or_default)
        };
        let project = &workspace.base.project;
        for live in &project.live {
            let class = if is_git_path(live) { Class::Git } else { Class::Ignored };
            self.note(live, class, count(&project.path.join(live), ANYTHING)?);
        }
        if let Some(git) = &workspace.base.git {
            for at in
                git.live.iter().map(|live| git.path.join(live)).chain([git.path.to_path_buf()])
            {
                self.written.git |= count(&at, IN_GIT)? > 0;
            }
        }
        self.written.home = count_written(&layers.folder, HOME.as_ref(), 0, IN_HOME)? > 0;
        for (name, _) in layers.folder.list()? {
            if name.as_encoded_bytes().starts_with(OVERLAY_PREFIX.as_bytes())
                && !counted.contains(&name.clone().into())
                && !self.written.home
            {
                self.written.home = layers
                    .with_upper(name.as_ref(), |upper| Ok(!upper.list()?.is_empty()))?
                    == Some(true);
            }
        }
        Ok(())
    }

    fn removed(&mut self, path: &Path, old: &Node) {
        match self.reach {
            Reach::Only(_) => {}
            _ if old.class.is_source() => self.edit(path, None),
            _ => self.note(path, old.class, 1),
        }
    }

    fn edit(&mut self, path: &Path, after: Option<Node>) {
        self.edits.push(Change { path: Raw::new(path), before: None, after });
    }

    fn note(&mut self, path: &Path, class: Class, count: u64) {
        if class == Class::Git {
            self.written.git |= count > 0;
        } else if count > 0 {
            self.written.ignored += count;
            let (listed, path) = (&mut self.written.ignored_in, Raw::new(path));
            listed.extend((listed.len() < LISTED_MAX && !listed.contains(&path)).then_some(path));
        }
    }

    fn withhold(&mut self, path: &Path, reason: &str) {
        let withheld = &mut self.written.withheld;
        withheld.extend((withheld.len() < LISTED_MAX).then(|| (Raw::new(path), reason.to_owned())));
    }
}

/// Whether an entry of this name, and perhaps size, is work to keep.
type Counts = fn(&Folder, &OsStr) -> bool;

const ANYTHING: Counts = |_, _| true;
/// `git status` rewrites the index.
const IN_GIT: Counts = |_, name| name != "index";
/// A file that is shown in HOME leaves an empty one where it was mounted.
const IN_HOME: Counts = |folder, name| {
    folder.status(name).is_ok_and(|status| status.is_some_and(|status| status.size > 0))
};

/// Files and deletions at or beneath an entry.
fn count_written(parent: &Folder, name: &OsStr, depth: usize, counts: Counts) -> io::Result<u64> {
    match parent.status(name)? {
        Some(status) if status.is_folder() => parent.while_readable(name, &status, || {
            if_present(
                parent
                    .folder_within(name, depth)
                    .and_then(|folder| count_within(&folder, depth + 1, counts)),
            )
            .map(Option::unwrap_or_default)
        }),
        status => Ok(u64::from(status.is_some() && counts(parent, name))),
    }
}

fn count_within(folder: &Folder, depth: usize, counts: Counts) -> io::Result<u64> {
    let count = |(name, kind): &(OsString, FileType)| match kind {
        FileType::RegularFile => Ok(u64::from(counts(folder, name))),
        _ => count_written(folder, name, depth, counts),
    };
    folder.list()?.iter().map(count).sum()
}
