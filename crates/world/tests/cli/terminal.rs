//! A real terminal to type into.

use crate::rig::{Rig, eventually};

/// A tmux server of the test's own, with a shell in it.
pub struct Terminal<'a>(&'a Rig);

impl<'a> Terminal<'a> {
    /// Its prompt is `outer>`.
    pub fn open(rig: &'a Rig) -> Self {
        let terminal = Self(rig);
        terminal.tmux(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "30",
            "env",
            "PS1=outer>",
            "sh",
        ]);
        terminal
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        crate::support::Seen::from(
            self.0
                .command("tmux")
                .arg("-S")
                .arg(self.0.top.join("tmux"))
                .args(args)
                .output()
                .unwrap(),
        )
        .succeeded()
    }

    #[track_caller]
    pub fn expect(&self, keys: &[&str], shown: &str) {
        self.tmux(&[&["send-keys"], keys].concat());
        eventually(|| self.tmux(&["capture-pane", "-p"]).contains(shown));
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.tmux(&["capture-pane", "-p"]));
        }
        self.tmux(&["kill-server"]);
    }
}
