//! What is done to a folder is done to all in it, and the goal may have a rule for something there.

use std::path::{Path, PathBuf};

use world_core::Raw;

use crate::{
    Error, Result,
    broker::{Context, Goal, grant::Target, ledger::Need},
    rules::Rules,
    target::walk,
};

/// An effect, and the path at which a folder is or will be.
pub type Place<'a> = (&'static str, &'a Path);

/// The goal's rules that no need of a step has met so far.
struct Unmet(Vec<(String, Rules)>);

impl Unmet {
    fn by(cx: &Context, needs: &[Need]) -> Result<Self> {
        let mut unmet = Self(cx.ledger()?.goal().map_or_default(Goal::watched));
        unmet.0.retain(|(effect, _)| needs.iter().any(|need| need.effect == effect));
        needs.iter().for_each(|need| _ = unmet.meet(need));
        Ok(unmet)
    }

    /// Tells whether the need meets any, which then count as met.
    fn meet(&mut self, Need { effect, target }: &Need) -> bool {
        let Target::Path { path, is_folder } = target else { return false };
        self.0.extract_if(.., |(own, rules)| own == effect && rules.cover(path, *is_folder)).count()
            > 0
    }

    /// For what turns up only once the step has been authorized.
    fn refuse(&mut self, need: &Need) -> Result<()> {
        match &need.target {
            Target::Path { path, .. } if self.meet(need) => Err(Error::refused(
                format!("the goal has a rule for {} at {}", need.effect, Raw::new(path)),
                "Name that path in a call of its own.",
            )),
            _ => Ok(()),
        }
    }
}

/// The needs of doing these to whatever is at `path`, with one more for each rule that only its content meets.
pub fn needs_of(cx: &Context, path: &Path, places: &[Place]) -> Result<Vec<Need>> {
    let is_folder = cx.status(path)?.is_some_and(|status| status.is_folder());
    let mut needs = Vec::from_iter(at(places, Path::new(""), is_folder));
    let mut unmet = Unmet::by(cx, &needs)?;
    each_within(cx, path, places, &mut unmet, |unmet, need| {
        needs.extend(unmet.meet(&need).then_some(need));
        Ok(())
    })?;
    Ok(needs)
}

/// An earlier effect of the plan, or a command, may have filled the folder since `needs` were worked out.
pub fn check_again(cx: &Context, path: &Path, places: &[Place], needs: &[Need]) -> Result<()> {
    each_within(cx, path, places, &mut Unmet::by(cx, needs)?, |unmet, need| unmet.refuse(&need))
}

fn each_within(
    cx: &Context,
    path: &Path,
    places: &[Place],
    unmet: &mut Unmet,
    mut visit: impl FnMut(&mut Unmet, Need) -> Result<()>,
) -> Result<()> {
    if !unmet.0.is_empty() {
        walk(&cx.bench.root, path, &mut |found| {
            let inner = found.path.trim_prefix(path);
            at(places, inner, found.status.is_folder()).try_for_each(|need| visit(unmet, need))?;
            Ok(!unmet.0.is_empty())
        })?;
    }
    Ok(())
}

fn at(places: &[Place], inner: &Path, is_folder: bool) -> impl Iterator<Item = Need> {
    places.iter().map(move |&(effect, top)| {
        let path: PathBuf = top.components().chain(inner.components()).collect();
        Need { effect, target: Target::Path { path, is_folder } }
    })
}
