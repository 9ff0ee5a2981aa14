//! What a workspace wrote at an ignored path. It is read only when the user names that path.

use std::{collections::BTreeSet, ffi::OsString, path::Path};

use world_core::Raw;
use world_sandbox::files::{Folder, if_present, layer};
use world_store::{Change, Class, Node, Transaction, TreeReader};

use crate::{
    Project, Result, Workspace,
    capture::HOLDS_SECRET,
    error::At,
    layers::Layers,
    lock::Lock,
    nodes,
    rules::is_git_name,
    secrets::{Hidden, is_secret},
};

impl Project {
    /// The changes at and beneath `chosen`, and the folders that they need above it.
    pub(crate) fn ignored_changes(
        &self,
        _: &Lock,
        workspace: &Workspace,
        layers: &Layers,
        chosen: &Path,
    ) -> Result<Vec<Change>> {
        let area = &workspace.base.project;
        let live = area.live.iter().find(|live| chosen.starts_with(live)).map(|live| &**live);
        let (overlay, top) = match live {
            Some(live) if layers.still_holds(Path::new(""), live)? => {
                (Layers::overlay_name(&area.path.join(live)), live)
            }
            _ => (Default::default(), Path::new("")),
        };
        let host = self.host()?;
        self.store.stage(|tx| {
            let agreed = TreeReader::new(tx, workspace.agreed);
            let forked_ns = workspace.base.taken_at.as_nanosecond() as i64;
            let mut walk = Walk {
                tx,
                host: &host,
                hidden: Hidden::new(&self.location, &workspace.base.hide),
                agreed,
                live,
                forked_ns,
                chosen,
                withheld: &workspace.written.withheld,
                changes: Vec::new(),
            };
            layers.with_upper(&overlay, |upper| walk.folder(Some(upper), top, false))?;
            Ok(walk.changes)
        })
    }
}

struct Walk<'a> {
    tx: &'a Transaction<'a>,
    host: &'a Folder,
    hidden: Hidden,
    agreed: TreeReader<'a>,
    /// The live folder that holds the chosen path. There, the host itself stands in for the base.
    live: Option<&'a Path>,
    forked_ns: i64,
    chosen: &'a Path,
    /// One of these that holds a secret is carried only if it is named itself.
    withheld: &'a [(Raw, String)],
    changes: Vec<Change>,
}

impl Walk<'_> {
    /// With `opaque`, whatever the base held here and `upper` lacks was deleted.
    fn folder(&mut self, upper: Option<&Folder>, path: &Path, opaque: bool) -> Result<()> {
        let names_in =
            |folder: &Folder| folder.list().map(|names| names.into_iter().map(|(name, _)| name));
        let mut names: BTreeSet<OsString> =
            upper.map(names_in).transpose()?.into_iter().flatten().collect();
        if opaque {
            names
                .extend(self.agreed.folder(path)?.entries().iter().map(|entry| entry.name.clone()));
            if self.is_live(path)
                && let Some(folder) = if_present(self.host.folder(path))?
            {
                names.extend(names_in(&folder)?);
            }
        }
        for path in names.iter().filter(|name| !is_git_name(name)).map(|name| path.join(name)) {
            if (path.starts_with(self.chosen) || self.chosen.starts_with(&path))
                && !self.hidden.covers(&path, true)
                && (path == self.chosen
                    || !self.withheld.iter().any(|it| *it.0 == *path && it.1 == HOLDS_SECRET))
            {
                self.entry(upper, &path, opaque).at(&path)?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, upper: Option<&Folder>, path: &Path, opaque: bool) -> Result<()> {
        let name = path.file_name().unwrap_or_default();
        let written = upper
            .map(|upper| Ok::<_, std::io::Error>(upper.status(name)?.map(|status| (upper, status))))
            .transpose()?
            .flatten();
        let on_host = self
            .host
            .parent_of(path)?
            .map(|(parent, _)| {
                parent.status(name).map(|status| status.map(|status| (parent, status)))
            })
            .transpose()?
            .flatten();
        let agreed = self.agreed.node(path)?;
        let secret = |(folder, status): (&Folder, &world_sandbox::files::Status)| {
            !status.is_folder() && is_secret(folder, name)
        };
        let host_secret = on_host.as_ref().is_some_and(|(parent, status)| secret((parent, status)));
        if agreed.is_none()
            && (host_secret
                || (path != self.chosen
                    && written.is_some_and(|(upper, status)| secret((upper, &status)))))
        {
            return Ok(());
        }

        let read = |folder, status| {
            nodes::outline(status, Class::Ignored)
                .ok()
                .map(|outline| nodes::read(folder, name, status, outline, Some(self.tx)))
                .transpose()
        };
        let before = match &on_host {
            // What the host changed after the fork is nothing that the workspace agreed to, and so conflicts.
            Some((parent, status))
                if agreed.is_none()
                    && self.is_live(path)
                    && (status.is_folder() || status.ctime_ns < self.forked_ns) =>
            {
                read(parent, status)?
            }
            _ => agreed,
        };
        let after = written
            .as_ref()
            .map(|(upper, status)| read(upper, status))
            .transpose()?
            .flatten()
            .map(|node| nodes::without_privilege(node, before.as_ref()));
        let is_new_folder = before.is_none() && after.is_some_and(|node| node.is_folder());
        if !Node::same(before.as_ref(), after.as_ref())
            && (path.starts_with(self.chosen) || is_new_folder)
        {
            self.changes.push(Change { path: Raw::new(path), before, after });
        }
        match written {
            Some((upper, status)) if status.is_folder() => {
                upper.while_readable(name, &status, || {
                    let inner = upper.folder_within(name, path.iter().count())?;
                    self.folder(Some(&inner), path, opaque || layer::is_opaque(&inner)?)
                })
            }
            _ if before.is_some_and(|node| node.is_folder()) => self.folder(None, path, true),
            _ => Ok(()),
        }
    }

    fn is_live(&self, path: &Path) -> bool {
        self.live.is_some_and(|live| path.starts_with(live))
    }
}
