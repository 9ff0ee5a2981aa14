//! Takes a plan's steps on the host. Taking the reversed steps, from any point, rolls them back.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs::File,
    io,
    path::Path,
};

use rustix::fs::XattrFlags;
use world_core::Raw;
use world_sandbox::files::{Folder, Status, if_present};
use world_store::{Change, Node, Store};

use super::{
    Conflict,
    plan::{Present, look},
};
use crate::{Error, Result, crash, error::At, nodes, review::is_folder};

/// Past this many steps, one sync of the whole disk is quicker than one for each file.
const SYNCED_SINGLY_MAX: usize = 100;

/// What to do about a path that is in neither of its step's states.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interference {
    Fail,
    Leave,
}

pub struct Steps<'a> {
    store: &'a Store,
    host: &'a Folder,
    steps: &'a [Change],
    by_path: HashMap<&'a Path, &'a Change>,
    /// The index of the intent's entry, which names the staged files so that they can be found again.
    intent: u64,
}

impl<'a> Steps<'a> {
    pub fn new(store: &'a Store, host: &'a Folder, steps: &'a [Change], intent: u64) -> Self {
        Self {
            store,
            host,
            steps,
            by_path: steps.iter().map(|step| (&*step.path, step)).collect(),
            intent,
        }
    }

    /// Returns the paths that were left as someone else had made them.
    pub fn take(&self, interference: Interference) -> Result<Vec<Raw>> {
        let numbered = || self.steps.iter().enumerate();
        self.steps.iter().try_for_each(|step| self.open_folder(step).at(&step.path))?;
        for (number, step) in numbered() {
            self.staging(number, step)?
                .map(|(folder, name)| folder.remove(&name))
                .transpose()
                .at(&step.path)?;
        }

        // All new content is on disk before anything is replaced, so a full disk stops it unharmed.
        let mut due = Vec::new();
        for (number, step) in
            numbered().filter(|(_, step)| step.after.is_some_and(|node| !node.is_folder()))
        {
            if !self.holds(step, step.after)? {
                self.stage(number, step).at(&step.path)?;
                due.push(number);
            }
        }
        self.keep_order_of_times(&due)?;
        self.sync_disk_if_many()?;

        let mut left = Vec::new();
        let mut settle = |step: &Change, done: Result<bool>| {
            crash::point("after a step on the host");
            match (done.at(&step.path)?, interference) {
                (true, _) => {}
                (false, Interference::Leave) => left.push(step.path.clone()),
                (false, Interference::Fail) => {
                    let conflict = Conflict {
                        entry: None,
                        path: step.path.clone(),
                        reason: "changed on the host just now",
                    };
                    return Err(Error::Conflicts(vec![conflict]));
                }
            }
            Ok(())
        };
        for step in self.steps.iter().rev().filter(|step| is_cleared_first(step)) {
            settle(step, self.clear(step))?;
        }
        for (number, step) in numbered() {
            if is_folder(step.after) {
                settle(step, self.make_folder(step))?;
            } else if due.binary_search(&number).is_ok() {
                settle(step, self.place(number, step))?;
            }
        }
        self.close_folders()?;
        left.sort();
        left.dedup();
        Ok(left)
    }

    fn open_folder(&self, step: &Change) -> Result<()> {
        if let Some((parent, name)) = self.host.parent_of(&step.path)?
            && let Some(status) = parent
                .status(name)?
                .filter(|status| status.is_folder() && status.mode & 0o700 != 0o700)
        {
            parent.set_mode(name, status.mode | 0o700)?;
        }
        Ok(())
    }

    /// Where a step's new content waits: the nearest folder that exists both before and after.
    fn staging(&self, number: usize, step: &Change) -> Result<Option<(Folder, OsString)>> {
        let lasts = |folder: &&Path| {
            self.by_path
                .get(folder)
                .is_none_or(|step| is_folder(step.before) && is_folder(step.after))
        };
        let folder = step.path.ancestors().skip(1).find(lasts).unwrap_or(Path::new(""));
        Ok(if_present(self.host.enter(folder))
            .at(folder)?
            .map(|folder| (folder, format!(".world-{}-{number}.tmp", self.intent).into())))
    }

    fn stage(&self, number: usize, step: &Change) -> Result<()> {
        let (Some((folder, name)), Some(node)) = (self.staging(number, step)?, &step.after) else {
            return Ok(());
        };
        let file = nodes::create(self.store, &folder, &name, node)?;
        let replaced = self.host.file(&step.path).ok();
        inherit_owner(&folder, &name, replaced.as_ref().map(|(_, status)| *status))?;
        if let Some(file) = file {
            replaced.iter().for_each(|(replaced, _)| copy_attributes(replaced, &file));
            // A new owner or access list may have changed the mode.
            nodes::set_mode(&file, node)?;
            self.sync_singly(&file)?;
        }
        crash::point("after staging a file");
        Ok(())
    }

    /// The files all get the present time, but an output that was older than its source must stay so.
    fn keep_order_of_times(&self, staged: &[usize]) -> Result<()> {
        let time_of = |number: usize| self.steps[number].after.map(|node| node.mtime_ns);
        let times =
            Vec::from_iter(BTreeSet::from_iter(staged.iter().map(|&number| time_of(number))));
        let mut now_ns = None;
        for &number in staged.iter().filter(|_| times.len() > 1) {
            let step = &self.steps[number];
            if let Some((folder, name)) = self.staging(number, step)?
                && let Some(status) = folder.status(&name).at(&step.path)?
            {
                let rank = times.partition_point(|&time| time < time_of(number)) as i64;
                folder
                    .set_mtime(&name, *now_ns.get_or_insert(status.mtime_ns) + rank)
                    .at(&step.path)?;
            }
        }
        Ok(())
    }

    fn clear(&self, step: &Change) -> Result<bool> {
        let Some((parent, name)) = self.host.parent_of(&step.path)? else { return Ok(true) };
        if !self.holds(step, step.before)? {
            return Ok(self.holds(step, None)? || self.holds(step, step.after)?);
        }
        match parent.remove(name) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(false),
            removed => Ok(removed.map(|()| true)?),
        }
    }

    fn make_folder(&self, step: &Change) -> Result<bool> {
        let Some((parent, name)) = self.host.parent_of(&step.path)? else { return Ok(false) };
        if parent.make_folder(name)? {
            inherit_owner(&parent, name, None)?;
        }
        self.holds(step, step.after)
    }

    fn place(&self, number: usize, step: &Change) -> Result<bool> {
        let Some((folder, staged)) = self.staging(number, step)? else { return Ok(false) };
        let expected = if is_cleared_first(step) { None } else { step.before };
        match self.host.parent_of(&step.path)? {
            Some((parent, name)) if self.holds(step, expected)? => {
                Ok(folder.rename(&staged, &parent, name).map(|()| true)?)
            }
            _ => Ok(folder.remove(&staged).map(|()| false)?),
        }
    }

    /// Syncs each folder whose entries changed, and gives it its final mode, innermost first.
    fn close_folders(&self) -> Result<()> {
        let touched: BTreeSet<&Path> =
            self.steps.iter().flat_map(|step| step.path.ancestors().take(2)).collect();
        for path in touched.into_iter().rev() {
            let Some(folder) = if_present(self.host.folder(path)).at(path)? else { continue };
            let file = File::from(rustix::io::dup(&folder).map_err(io::Error::from)?);
            if let Some(node) =
                self.by_path.get(path).and_then(|step| step.after).filter(Node::is_folder)
                && Status::of(&file)?.mode != node.mode
            {
                nodes::set_mode(&file, &node).at(path)?;
            }
            self.sync_singly(&file).at(path)?;
        }
        self.sync_disk_if_many()
    }

    /// A folder's mode is not compared, since these steps themselves loosen it for a while.
    fn holds(&self, step: &Change, expected: Option<Node>) -> Result<bool> {
        Ok(match look(self.host, &step.path, None).at(&step.path)? {
            Present::Node(present) => {
                Node::same(present.as_ref(), expected.as_ref())
                    || (is_folder(present) && is_folder(expected))
            }
            Present::Other => false,
        })
    }

    fn sync_singly(&self, file: &File) -> io::Result<()> {
        if self.steps.len() <= SYNCED_SINGLY_MAX { file.sync_all() } else { Ok(()) }
    }

    fn sync_disk_if_many(&self) -> Result<()> {
        if self.steps.len() > SYNCED_SINGLY_MAX {
            rustix::fs::syncfs(self.host).map_err(io::Error::from)?;
        }
        Ok(())
    }
}

/// Anything else is replaced by a rename, so that it is never seen missing or half written.
fn is_cleared_first(step: &Change) -> bool {
    step.before.is_some()
        && (step.after.is_none() || is_folder(step.before) != is_folder(step.after))
}

/// Under root, new files belong to the owner of those they replace or lie among. Others keep the group if they may.
fn inherit_owner(folder: &Folder, name: &OsStr, replaced: Option<Status>) -> io::Result<()> {
    let user = rustix::process::geteuid();
    match replaced {
        _ if user.is_root() => {
            folder.set_owner(name, replaced.map_or_else(|| Status::of(folder), Ok)?.owner)
        }
        Some(replaced) => folder.set_owner(name, (user.as_raw(), replaced.owner.1)).or(Ok(())),
        None => Ok(()),
    }
}

/// Access lists, labels and the user's own attributes outlive an edit. File capabilities must not.
fn copy_attributes(from: &File, to: &File) {
    const BYTES_MAX: usize = 64 << 10;
    let mut names = Vec::with_capacity(BYTES_MAX);
    let _ = rustix::fs::flistxattr(from, rustix::buffer::spare_capacity(&mut names));
    for name in names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty() && *name != b"security.capability")
    {
        let mut value = Vec::with_capacity(BYTES_MAX);
        if rustix::fs::fgetxattr(from, name, rustix::buffer::spare_capacity(&mut value)).is_ok() {
            let _ = rustix::fs::fsetxattr(to, name, &value, XattrFlags::empty());
        }
    }
}
