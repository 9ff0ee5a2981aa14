//! A temporary project, in which the demo's commands really run, and the telling of what they print.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, ensure};
use serde_json::Value;
use world_core::{Raw, escape, prose};
use world_kernel::Location;
use world_sandbox::files::Folder;

use crate::output::{Exit, Palette};

const LINE_CHARS_MAX: usize = 150;

pub struct Stage {
    pub location: Location,
    top: PathBuf,
    keep: bool,
    palette: Palette,
}

impl Stage {
    /// It has a HOME and a store of its own, so nothing of the user's is read or changed.
    pub fn new(files: &[(&str, &str)], keep: bool) -> anyhow::Result<Self> {
        // /tmp is often in memory, where older kernels cannot keep an overlay.
        let parent = env::var_os("TMPDIR").filter(|it| !it.is_empty()).unwrap_or("/var/tmp".into());
        let made = tempfile::Builder::new().prefix("world-demo-").tempdir_in(&parent);
        let top = made.context("cannot make a temporary folder")?.keep().canonicalize()?;
        let [root, home, world_home] = ["payouts", "home", "state"].map(|name| top.join(name));
        let program = Some(env::current_exe()?);
        let location = Location { cwd: root.clone(), root, home, world_home, program };
        let stage = Self { location, top, keep, palette: Palette::of(&io::stdout()) };
        [&stage.location.root, &stage.location.home].into_iter().try_for_each(fs::create_dir)?;
        files.iter().try_for_each(|(name, text)| fs::write(stage.path(name), text))?;
        Ok(stage)
    }

    pub fn path(&self, from_project: &str) -> PathBuf {
        self.location.root.join(from_project)
    }

    pub fn heading(&self, text: &str) -> io::Result<()> {
        let style = self.palette.pick(Style::new().bold());
        writeln!(io::stdout(), "\n{style}{text}{style:#}")
    }

    pub fn say(&self, text: &str) -> io::Result<()> {
        text.lines().try_for_each(|line| writeln!(io::stdout(), "  {line}"))
    }

    /// Shows the command, and the lines of its output that are `wanted`.
    pub fn show(
        &self,
        words: &[&str],
        expected: Exit,
        wanted: impl FnMut(&&str) -> bool,
    ) -> anyhow::Result<()> {
        self.prompt(words)?;
        Ok(self.run(words, expected)?.lines().filter(wanted).try_for_each(|it| self.quote(it))?)
    }

    /// Shows an agent's call and its answer, without the receipt.
    pub fn call(&self, tool: &str, args: &[&str], expected: Exit) -> anyhow::Result<()> {
        let args = args.iter().flat_map(|&arg| ["--arg", arg]);
        let words: Vec<_> = ["call", tool].into_iter().chain(args).collect();
        self.prompt(&words)?;
        let mut answer: Value = serde_json::from_str(
            &self.run(&[&words[..], &["--agent", "agent"]].concat(), expected)?,
        )?;
        answer.as_object_mut().map(|fields| fields.remove("world"));
        let refused = answer["refused"].as_str().zip(answer["remedy"].as_str());
        Ok(match refused {
            Some((why, remedy)) => self.quote(&format!("denied: {why}. To allow it: {remedy}")),
            None => self.quote(&answer.to_string()),
        }?)
    }

    /// Returns all that it printed. Any other status than the expected one ends the demo.
    pub fn run(&self, words: &[&str], expected: Exit) -> anyhow::Result<String> {
        let Location { root, home, world_home, .. } = &self.location;
        let mut command = Command::new(env::current_exe()?);
        command.args(words).current_dir(root).stdin(Stdio::null()).env_clear();
        command.env("PATH", "/usr/bin:/bin").env("HOME", home).env("WORLD_HOME", world_home);
        let output = command.output()?;
        let printed = String::from_utf8_lossy_owned([output.stdout, output.stderr].concat());
        ensure!(
            output.status.code() == Some(expected.0.into()),
            "`world {}` did not end as it should; `world doctor` checks this machine\n{}",
            words[0],
            printed.trim_end()
        );
        Ok(printed)
    }

    /// What to type to look around in it, if it stays.
    pub fn way_in(&self) -> Option<String> {
        let [root, state] = [&self.location.root, &self.location.world_home]
            .map(|path| escape::shell_word(&Raw::new(path).to_string()));
        self.keep.then(|| format!("cd {root} && WORLD_HOME={state} world log"))
    }

    fn prompt(&self, words: &[&str]) -> io::Result<()> {
        let style = self.palette.pick(AnsiColor::Cyan.on_default());
        let words: Vec<_> = words.iter().map(|word| escape::shell_word(word)).collect();
        writeln!(io::stdout(), "  {style}$ world {}{style:#}", words.join(" "))
    }

    fn quote(&self, line: &str) -> io::Result<()> {
        writeln!(io::stdout(), "    {}", prose::cut(&escape::text(line), LINE_CHARS_MAX))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Some((parent, name)) =
            self.top.parent().zip(self.top.file_name()).filter(|_| !self.keep)
        {
            let _ = Folder::open(Path::new(parent)).and_then(|parent| parent.remove_all(name));
        }
    }
}
