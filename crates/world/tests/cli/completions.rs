use std::{path::Path, process::Command};

use crate::support::world_in;

#[test]
fn bash_accepts_the_script() {
    let seen = world_in(Path::new("/"), &["completions", "bash"]);
    let script = format!("{}\ncomplete -p world", seen.stdout);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    assert!(Command::new("bash").arg(file.path()).output().unwrap().status.success(), "{seen}");
}
