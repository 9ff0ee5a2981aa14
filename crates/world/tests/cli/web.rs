//! The web pages, in real Chromium. The flows are in `tests/web`.

use std::{env, process::Command};

use crate::{
    rig::{skip, tool},
    support::{Seen, WORLD},
};

#[test]
fn every_flow_works_in_chromium_and_passes_axe() {
    let Some(playwright) = tool("node/node_modules/@playwright/test/cli.js") else { return };
    let path = env::var_os("PATH").unwrap_or_default();
    if !env::split_paths(&path).any(|folder| folder.join("chromium").exists()) {
        return skip("it needs `chromium` on PATH");
    }
    let mut node = Command::new(tool("bin/node").unwrap());
    node.arg(playwright).arg("test").current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/web"));
    Seen::from(node.env("WORLD", WORLD).output().unwrap()).succeeded();
}
