//! A push copies from a fork, which the project may have left behind. The owner must then say which is meant.

use std::path::Path;

use world_core::Raw;
use world_sandbox::files::{Folder, Status};
use world_store::{Class, Kind, Node, TreeReader};

use super::{
    Files, Handle, Transfer,
    walk::{Found, status_at, walk},
};
use crate::{
    Error, Event, Project, Result, Workspace,
    lock::Lock,
    nodes,
    rules::is_git_path,
    secrets::{Hidden, is_secret},
};

impl Project {
    /// Pushes from the project as it is now, by way of a fork that lasts as long as the copy.
    pub fn push_from_project(&self, handle: &Handle, transfer: &Transfer) -> Result<Files> {
        self.standing(handle)?;
        let lock = self.lock()?;
        let Workspace { id, name, .. } =
            self.fork_host(&lock, None, self.target(handle)?.generation.spec.hide)?;
        let transfer = Transfer { workspace: Some(name.clone()), ..transfer.clone() };
        let copied = self.copy_under_lock(&lock, handle, &transfer, None);
        self.commit(&lock, [Event::Dropped { workspace: id.clone(), name }])?;
        self.drop_layers(&lock, &id)?;
        copied.and_then(|(files, whole)| whole.map(|()| files))
    }

    /// `shown` is the top of the workspace, as its sandbox has it.
    pub(super) fn check_not_outdated(
        &self,
        lock: &Lock,
        workspace: &Workspace,
        shown: &Folder,
        from: &Path,
    ) -> Result<()> {
        let Workspace { name, base, agreed, head, .. } =
            self.catch_up(lock, workspace.clone(), None)?;
        let (host, hidden) = (self.host()?, Hidden::new(&self.location, &base.hide));
        let [forked, agreed, head] =
            [base.project.tree, agreed, head].map(|tree| TreeReader::new(&self.store, tree));
        // What the workspace has written, and not applied, is its own version and no old one.
        let is_own = |path: &Path| {
            let [agreed, head] = [agreed.node(path)?, head.node(path)?]
                .map(|node| node.filter(|it| it.class.is_source()));
            Result::<_>::Ok(match agreed.or(head) {
                Some(_) => !Node::same(agreed.as_ref(), head.as_ref()),
                None => {
                    forked.node(path)?.map(|it| (it.size, it.mtime_ns))
                        != status_at(shown, path).map(|it| (it.size, it.mtime_ns))
                }
            })
        };
        let mut check = |&Found { parent, name: file, ref status, path }: &Found| {
            let is_live = forked.node(path)?.is_some_and(|node| node.kind == Kind::LiveFolder);
            let is_withheld = || status_at(shown, path).is_none() && is_secret(parent, file);
            // The walk would open it up, which is not for World to do in the real project.
            let is_closed = status.is_folder()
                && (status.mode & 0o500 != 0o500 || parent.folder(file).is_err());
            if is_live || is_closed || is_git_path(path) || hidden.covers(path, status.is_folder())
            {
                return Ok(false);
            }
            let is_file = !status.is_folder() && nodes::outline(status, Class::Source).is_ok();
            if !is_file || is_alike([&host, shown], path) || is_withheld() || is_own(path)? {
                return Ok(true);
            }
            Err(Error::refused(
                format!(
                    "`{}` has changed in the project since {name}, which a push copies from, was forked",
                    Raw::new(path)
                ),
                format!("Say which you mean: --project, or --workspace {name}."),
            ))
        };
        // A large ignored folder shows what the project has now.
        if base.project.live.iter().any(|live| from.starts_with(live)) {
            return Ok(());
        }
        let mut tops = [&host, shown]
            .into_iter()
            .filter(|top| from.is_empty() || status_at(top, from).is_some());
        tops.try_for_each(|top| walk(top, from, &mut check).map(drop))
    }
}

/// Whether both have the same file or link at a path. Content is read only if the times differ.
fn is_alike(tops: [&Folder; 2], path: &Path) -> bool {
    let [Some(one), Some(other)] = tops.map(|top| status_at(top, path)) else { return false };
    if (one.kind, one.size, one.mode & 0o777) != (other.kind, other.size, other.mode & 0o777) {
        return false;
    }
    let digest = |top: &Folder, status: &Status| {
        let ((parent, name), outline) =
            (top.parent_of(path).ok()??, nodes::outline(status, Class::Source).ok()?);
        Some(nodes::read(&parent, name, status, outline, None).ok()?.digest)
    };
    let is_readable = one.mode & 0o400 != 0;
    one.mtime_ns == other.mtime_ns
        || (is_readable && digest(tops[0], &one) == digest(tops[1], &other))
}
