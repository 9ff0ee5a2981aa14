//! The tools that every World has. Their manifest and transitions are in this crate's `tools/` folder.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use super::{Tool, manifest};
use crate::effects::extension;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../tools/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "manifest.json",
    "plan.ail",
    "read.ail",
    "write.ail",
    "edit.ail",
    "list.ail",
    "search.ail",
    "move.ail",
    "delete.ail",
    "exec.ail",
    "job.ail",
    "diff.ail",
    "why.ail",
    "status.ail",
    "request_apply.ail",
    "request_grant.ail",
    "propose_tool.ail",
    "lang_check.ail",
    "lang_run.ail",
    "lang_docs.ail",
    "target.ail",
    "target_exec.ail",
    "target_push.ail",
    "target_pull.ail",
    "target_show.ail",
];

pub static ALL: LazyLock<Vec<Arc<Tool>>> =
    LazyLock::new(|| [FILES].into_iter().chain(extension::files()).flat_map(link).collect());

fn link(files: &[(&str, &str)]) -> Vec<Arc<Tool>> {
    let file = |path: &Path| {
        let found = files.iter().chain(FILES).find(|(name, _)| path == Path::new(name));
        found.expect("every file is listed").1.to_owned()
    };
    let versions = manifest::versions(Path::new("manifest.json"), &mut |path| Ok(file(path)))
        .expect("the built-in manifest is valid");
    let linked = versions.into_iter().map(|mut version| {
        version.modules.insert("tools/plan".into(), file(Path::new("plan.ail")));
        Arc::new(Tool::new(version))
    });
    linked.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compiles_and_would_pass_as_a_published_one() {
        for tool in ALL.iter() {
            assert_eq!(tool.transition().err(), None);
            manifest::check(&tool.descriptor).unwrap();
        }
    }
}
