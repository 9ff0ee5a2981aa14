//! The environment inside a sandbox. Variables often hold credentials, so only known ones pass.

use std::{collections::BTreeMap, env};

use world_core::Raw;

use super::layout::{GIT_CONFIG, home_inside};
use crate::Location;

const PASSED: &[&str] = &[
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "TZ",
    "LANG",
    "LANGUAGE",
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "EDITOR",
    "VISUAL",
    "PAGER",
    "CI",
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
];
const PATH_DEFAULT: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn environment(
    location: &Location,
    workspace: &str,
    added: Vec<(Raw, Raw)>,
) -> Vec<(Raw, Raw)> {
    let is_passed = |name: &str| PASSED.contains(&name) || name.starts_with("LC_");
    let passed = env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(is_passed))
        .map(|(name, value)| (Raw(name), Raw(value)));
    let own = [
        ("HOME", Raw::new(home_inside(location))),
        ("PWD", Raw::new(&location.cwd)),
        ("GIT_CONFIG_SYSTEM", Raw::new(GIT_CONFIG)),
        ("WORLD_WORKSPACE", Raw::new(workspace)),
    ];
    let mut variables = BTreeMap::from([(Raw::new("PATH"), Raw::new(PATH_DEFAULT))]);
    variables.extend(passed.chain(own.map(|(name, value)| (Raw::new(name), value))).chain(added));
    variables.into_iter().collect()
}
