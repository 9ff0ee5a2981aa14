//! The manual is true: its reference is current, its links lead somewhere, and its guides show what happens.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    rig::Rig,
    support::{REPOSITORY, assert_shown, world_in},
};

fn pages() -> Vec<(PathBuf, String)> {
    let in_folder = |folder| fs::read_dir(Path::new(REPOSITORY).join(folder)).unwrap();
    let paths = [".", "docs"].into_iter().flat_map(in_folder).map(|entry| entry.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn the_reference_is_current() {
    let kept = fs::read_to_string(format!("{REPOSITORY}/docs/commands.md")).unwrap();
    let printed = world_in(Path::new("/"), &["manual"]).succeeded();
    assert!(printed == kept, "run `world manual > docs/commands.md`");
    let help = world_in(Path::new("/"), &["--help"]).succeeded();
    assert!(help.contains("\nGate: ") && help.contains("  world run -- claude\n"), "{help}");
}

#[test]
fn the_guides_show_what_happens() {
    for page in ["contain.md", "govern.md", "operations.md"] {
        let rig = Rig::for_user();
        assert_shown(page, |line| match line.contains("world approve") {
            true => rig.try_sh(&format!("script -qec '{line}' /dev/null")),
            false => rig.try_sh(&format!("set +e; {line}")),
        });
    }
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let prose = text.split('`').step_by(2).collect::<String>();
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !target.exists()
                || !(wanted.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
