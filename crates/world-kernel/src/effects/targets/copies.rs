//! Pushing and pulling files.

use std::path::Path;

use serde::Deserialize;
use world_core::{Digest, Raw};

use super::{Which, changing, listed, on_target, outside, refused, to_read};
use crate::{
    Result,
    broker::{
        Context, Goal,
        effect::{TARGET_EXEC, WRITE},
        grant::Target as Scope,
        ledger::Need,
    },
    effects::{Payload, Step, paths::LastLink},
    target::{Direction, Transfer, parse_path},
};

pub fn push(cx: &Context, payload: Payload) -> Result<Step> {
    copy(cx, payload, Direction::Push)
}

pub fn pull(cx: &Context, payload: Payload) -> Result<Step> {
    copy(cx, payload, Direction::Pull)
}

fn copy(cx: &Context, payload: Payload, direction: Direction) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(flatten)]
        which: Which,
        path: Raw,
        to: Option<Raw>,
        digest: Option<Digest>,
    }
    let Request { which, path, to, digest } = payload.parse()?;
    let is_to_folder = to.as_ref().is_some_and(|to| to.bytes().ends_with(b"/"));
    let (mut from, mut to) =
        (parse_path(&path).map_err(refused)?, parse_path(&to.unwrap_or(path)).map_err(refused)?);
    let needs = if direction == Direction::Push {
        from = Raw::new(cx.resolve(&from, LastLink::Follow)?);
        to_read(cx, &from)?
    } else {
        to = Raw::new(cx.resolve_to_change(&to, LastLink::Keep)?);
        // What comes may be a folder, with anything in it.
        let places = [
            Scope::Path { path: to.to_path_buf(), is_folder: true },
            Scope::Beneath(to.to_path_buf()),
        ];
        places.map(|target| Need { effect: WRITE, target }).into()
    };
    let transfer = Transfer { direction, workspace: None, from, to, is_to_folder, digest };
    let kind = if direction == Direction::Pull { changing } else { outside };
    let mut step = on_target(cx, TARGET_EXEC, which, kind, move |cx, handle, _| {
        let project = cx.project;
        project.standing(handle)?;
        let ledger = cx.ledger()?;
        let (granted, protected) = (ledger.patterns(WRITE), ledger.goal().map(Goal::protected));
        // What a pull brings is known only now.
        let admit = &mut |path: &Path, is_folder| {
            if protected.as_ref().is_some_and(|it| it.cover(path, is_folder)) {
                Err(refused(format!("the goal protects {}", Raw::new(path))))
            } else if !granted.iter().any(|it| it.cover(path, is_folder)) {
                Err(refused(format!("no grant of {WRITE} covers the file `{}`", Raw::new(path))))
            } else {
                Ok(())
            }
        };
        // The call's own entry records what a pull changes.
        let (files, whole) = project.copy_under_lock(cx.lock()?, handle, &transfer, Some(admit))?;
        whole.map(|()| listed(&files))
    })?;
    step.needs.extend(needs);
    Ok(step)
}
