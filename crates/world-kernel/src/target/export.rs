//! Exporting what a run wrote to its bundle.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use world_core::Raw;
use world_sandbox::files::FileType;
use world_store::Transaction;

use super::{
    Act, FileState, Files, Handle, Target,
    command::{OPERATIONS_MAX, check_room},
    control::no_open_run,
    transfer::too_large,
    walk::{Found, walk},
};
use crate::{Error, Project, Result, layers::UPPER};

impl Project {
    /// Adds what the open run has written at a path to its bundle, as it is now.
    pub fn export_from_target(&self, handle: &Handle, path: &Raw, role: &str) -> Result<Files> {
        let target = self.target(handle)?;
        let exported = target.amend_run(&self.store, |tx, run| {
            let files = self.store_output(tx, &target, path, None)?;
            check_room(&target, &run, files.len() as u64)?;
            target
                .record(tx, Act::Exported { role: role.into(), files: files.clone() })
                .map(|_| files)
        });
        exported?.ok_or_else(|| no_open_run(&target))
    }

    /// Links and special files within a folder are counted in `left_out`, or else refused.
    pub(super) fn store_output(
        &self,
        tx: &Transaction,
        target: &Target,
        path: &Raw,
        mut left_out: Option<&mut u64>,
    ) -> Result<Files> {
        let spent = target.open_run(tx)?.map_or(0, |run| run.exported_bytes);
        let (mut room, mut files) =
            (target.generation.spec.transfer_bytes.saturating_sub(spent), Files::new());
        let mut visit = |found: &Found| {
            let (status, inner) = (&found.status, found.path.trim_prefix(UPPER));
            if status.is_folder() || world_sandbox::files::layer::is_whiteout(status) {
                return Ok(true);
            } else if status.kind != FileType::RegularFile {
                if let Some(count) = left_out.as_deref_mut().filter(|_| inner != &**path) {
                    *count += 1;
                    return Ok(true);
                }
                return Err(Error::refused(
                    format!("`{}` is not a regular file, and no link is followed", Raw::new(inner)),
                    "",
                ));
            } else if status.size > room || files.len() as u64 >= OPERATIONS_MAX {
                return Err(too_large(
                    path,
                    target.generation.spec.transfer_bytes.saturating_sub(spent),
                    OPERATIONS_MAX,
                ));
            }
            let file = found
                .parent
                .while_readable(found.name, status, || found.parent.file(found.name))?
                .0;
            let (digest, size) = tx.put_stream(file.take(status.size))?;
            room -= size;
            files.insert(
                Raw::new(inner),
                FileState { size, digest: Some(digest), ..FileState::without_digest(status) },
            );
            Ok(true)
        };
        let upper = Path::new(UPPER).join(path).components().collect::<PathBuf>();
        self.target_files(target)?.map(|layers| walk(&layers, &upper, &mut visit)).transpose()?;
        if files.is_empty() {
            return Err(Error::refused(
                format!("the run of {} has written no file at `{path}`", target.name),
                "",
            ));
        }
        Ok(files)
    }
}
