//! The commands by job, each with an example. `--help`, the manual pages and the reference all come from here.

use std::fmt::Write;

use clap::{Command, CommandFactory, builder::StyledStr};

use crate::Cli;

/// A command's name, its gist, and an example's words after the name.
type Row = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
pub const JOBS: &[(&str, &[Row])] = &[
    ("Start here", &[
        ("demo", "See all of it at work", ""),
        ("doctor", "Check this machine", ""),
    ]),
    ("Contain: work on a fork, and keep what you like", &[
        ("run", "Run a command in a sandbox", "-- claude"),
        ("ls", "List the workspaces", ""),
        ("diff", "Show what one would change", "--stat"),
        ("apply", "Change the real files", "fix src/pay.rs"),
        ("undo", "Take that back", ""),
        ("discard", "Throw a workspace away", "fix"),
        ("fork", "Copy a workspace", "fix other"),
        ("trust", "Let world.yaml widen the sandbox", ""),
        ("target", "Observe an untrusted program", "exec lab -- ./app"),
        ("top", "Show what targets take", ""),
        ("watch", "Follow what they do", "lab"),
    ]),
    ("Govern: give agents tools, and account for each call", &[
        ("mcp", "Offer the tools over MCP", "-w fix"),
        ("call", "Call one from a shell", "read --arg path=src/pay.rs"),
        ("tool", "List or publish tools", "list"),
        ("lang", "Check and prove a tool's plan", "prove note.ail"),
        ("grant", "Let agents do more", "fix Net.Connect=crates:20"),
        ("goal", "Say what must pass", "set fix Rounding --check ./test"),
        ("compare", "Set forks side by side", "fix other"),
        ("inbox", "Show what waits for you", ""),
        ("approve", "Say yes, once", "19 --only src"),
        ("deny", "Say no", "19 --reason untested"),
        ("defer", "Decide later", "19 --for 8h"),
        ("why", "Say who wrote a line, and why", "src/pay.rs:42"),
        ("replay", "Run the recorded plans again", "fix"),
        ("provenance", "Print a commit trailer", "fix"),
        ("serve", "Serve the web app and the APIs", "--listen 7644"),
        ("token", "Mint and revoke its tokens", "mint -w fix --for 8h"),
    ]),
    ("Explore: find decisions made on late information", &[
        ("scenario", "Write, import or play a model", "init"),
        ("explore", "Find the message that breaks it", "payout.yaml"),
        ("genome", "Try that cause elsewhere", "extract payout.yaml"),
    ]),
    ("Gate: release only on recomputed evidence", &[
        ("gate", "Attest and authorize a commit", "keygen gate.key gate.pub"),
        ("verify", "Check a bundle, or the store", "run.tar --key project.pub"),
    ]),
    ("Look after the store", &[
        ("log", "Print the history", "-n 20"),
        ("show", "Print an entry or an object", "head"),
        ("checkpoint", "Sign the log's state", ""),
        ("key", "Print the project's public key", ""),
        ("backup", "Copy the store to a file", "store.backup"),
        ("restore", "Put such a copy in place", "store.backup"),
        ("forget", "Erase a payload", "12"),
        ("gc", "Free unused space", ""),
    ]),
    ("Set up", &[
        ("completions", "Print a completion script", "bash"),
        ("manual", "Print or write the reference", "--pages man1"),
    ]),
];

const ENDING: &str = "Exit status: 0 for yes, 1 for no (a finding, a denial, a conflict), 2 for trouble. A command that reports takes --json.
`world help COMMAND` says more.";

/// The command line with its help. Only a request for help pays for building this.
pub fn command() -> Command {
    let mut command = Cli::command();
    let (heading, literal) =
        (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut template = StyledStr::from("{about}\n\n{usage-heading} {usage}\n");
    for (job, rows) in JOBS {
        let _ = writeln!(template, "\n{heading}{job}{heading:#}");
        for (name, gist, words) in *rows {
            let example = example(name, words);
            let _ = writeln!(template, "  {literal}{name:11}{literal:#}  {gist:32}  {example}");
            // A command's own examples are added later, and take this one's place.
            let examples = format!("Example:\n  {example}");
            command = command.mut_subcommand(name, |own| own.after_help(examples));
        }
    }
    let _ = write!(template, "\n{heading}Options{heading:#}\n{{options}}{{after-help}}");
    command.help_template(template).after_help(ENDING)
}

fn example(name: &str, words: &str) -> String {
    format!("world {name} {words}").trim_end().into()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::Parser;

    use super::*;

    #[test]
    fn each_command_has_one_job_and_an_example_that_parses() {
        let rows: Vec<_> = JOBS.iter().flat_map(|(_, rows)| *rows).collect();
        let command = Cli::command();
        let names: BTreeSet<_> = command.get_subcommands().map(Command::get_name).collect();
        assert_eq!(
            (rows.iter().map(|row| row.0).collect(), rows.len()),
            (names.clone(), names.len())
        );
        for (name, _, words) in rows {
            Cli::try_parse_from(example(name, words).split(' ')).map(drop).unwrap();
        }
    }

    #[test]
    fn each_command_in_the_manuals_shell_blocks_parses() {
        let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs")).unwrap();
        let pages = docs.filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok());
        let text = pages.chain([include_str!("../../../README.md").into()]).collect::<String>();
        let joined = text.replace("\\\n", "").replace("sha256:…", &format!("sha256:{:064}", 0));
        let blocks = joined.split("```").filter_map(|block| block.strip_prefix("sh\n"));
        let lines: Vec<_> =
            blocks.flat_map(str::lines).filter(|it| it.starts_with("world ")).collect();
        assert!(lines.len() > 30);
        for line in lines {
            let words = shlex::split(line).unwrap().into_iter();
            let own = words.take_while(|word| !["|", ">", "&", "&&"].contains(&word.as_str()));
            Cli::try_parse_from(own).map_or_else(|error| panic!("{line}\n{error}"), drop);
        }
    }
}
