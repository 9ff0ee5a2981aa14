//! The one integration test binary: every module drives the real `world` program.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

#[macro_use]
mod rig;

#[macro_use]
mod client;

mod agents;
mod apply;
mod approvals;
mod bad_input;
mod campaign;
mod checkpoints;
mod confinement;
mod crashes;
mod credentials;
mod demo;
mod diff;
mod doctor;
mod explore;
mod file_tools;
mod forget;
mod format_1;
mod gate;
mod gate_agents;
mod gate_checks;
mod gate_outside;
mod gate_rig;
mod genome;
mod git;
mod grants;
mod history;
mod import;
mod lang;
mod lang_tools;
mod limits;
mod manual;
mod mcp;
mod network;
mod overlay_traps;
mod packaging;
mod policy;
mod processes;
mod programs;
mod publishing;
mod random_edits;
mod scenario;
mod secrets;
mod serve;
mod serve_a2a;
mod serve_grpc;
mod serve_review;
mod served;
mod server;
mod services;
mod store;
mod streams;
mod support;
mod target_android;
mod target_contract;
mod target_copies;
mod target_crashes;
mod target_docker;
mod target_policy;
mod target_rig;
mod target_runs;
mod target_tools;
mod terminal;
mod toolchains;
mod verifier;
mod web;
mod workspaces;

#[test]
fn no_test_file_is_left_out() {
    let crates = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for name in ["cli", "gate", "lang", "sim", "store"] {
        let package = if name == "cli" { "world".into() } else { format!("world-{name}") };
        let folder = crates.join(package).join("tests").join(name);
        let listed = std::fs::read_to_string(folder.join("main.rs")).unwrap();
        for file in std::fs::read_dir(folder).unwrap() {
            let name = file.unwrap().file_name().into_string().unwrap();
            let module = name.strip_suffix(".rs").filter(|&module| module != "main");
            assert!(module.is_none_or(|it| listed.contains(&format!("mod {it};"))), "{name}");
        }
    }
}
