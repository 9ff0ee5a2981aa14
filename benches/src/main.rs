//! Times the `world` that lies beside this program, in turn with its peers. Arguments name sections.
//! `scripts/bench` builds both, and installs what the sections need. The method is in docs/benchmarks.md.
#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod bench;
mod contain;
mod explore;
mod gate;
mod governed;
mod language;
mod served;
mod targets;
mod web;

use std::process::ExitCode;

use explore::inputs::Inputs;

const SECTIONS: &[(&str, fn())] = &[
    ("start", contain::start),
    ("fork", contain::fork),
    ("scale", contain::scale),
    ("output", contain::output),
    ("projects", contain::projects),
    ("target-lifecycle", targets::lifecycle),
    ("target-output", targets::output),
    ("target-observed", targets::observed),
    ("target-live", targets::live),
    ("mcp", governed::mcp),
    ("task", governed::task),
    ("history", governed::history),
    ("language", language::measure_all),
    ("clients", served::clients),
    ("doors", served::doors),
    ("soak", served::soak),
    ("worlds", || explore::worlds(&Inputs::new())),
    ("commands", || explore::commands(&Inputs::new())),
    ("strategies", || explore::strategies(&Inputs::new())),
    ("opa", || explore::opa::measure(&Inputs::new())),
    ("import", || explore::logs::measure(&Inputs::new())),
    ("gate", gate::measure),
];

fn main() -> ExitCode {
    let wanted = Vec::from_iter(std::env::args().skip(1));
    let names = Vec::from_iter(SECTIONS.iter().map(|(name, _)| *name));
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no section `{unknown}`; the sections are {}", names.join(", "));
        return ExitCode::from(2);
    }
    for (name, section) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n## {name}");
            section();
        }
    }
    ExitCode::SUCCESS
}
