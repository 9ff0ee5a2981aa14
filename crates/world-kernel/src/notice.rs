use std::fmt;

use world_core::Raw;

/// Something that the user should hear of, though it is not the answer to their request.
#[derive(Debug)]
pub enum Notice {
    Waiting,
    Profile {
        title: &'static str,
        hosts: Vec<String>,
        signed_in: bool,
    },
    /// What an untrusted `world.yaml` asks for, and does not get.
    Untrusted(Vec<String>),
    /// Paths that a fork does not hold, each with the reason.
    LeftOut(Vec<(Raw, &'static str)>),
    RunLost {
        workspace: String,
    },
    RolledBack {
        what: &'static str,
        edited_since: Vec<Raw>,
    },
    Rebuilt {
        workspace: String,
    },
    /// A file that undoing it would need has been forgotten.
    PastUndoing {
        apply: u64,
    },
    Revoked {
        entry: u64,
    },
    /// Of a target, or of what its driver left.
    Target(String),
    /// The host's changes to large ignored folders are noticed only when a run starts.
    Unwatched(std::io::Error),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED_MAX: usize = 5;
        match self {
            Self::Waiting => write!(f, "waiting for another World command in this project"),
            Self::Profile { title, hosts, signed_in } => {
                let sign_in = if *signed_in {
                    "its credentials stay outside"
                } else {
                    "no sign-in was found"
                };
                write!(
                    f,
                    "{title} profile: it may reach {}; {sign_in}; its own sandbox and prompts are off",
                    hosts.join(", ")
                )
            }
            Self::Untrusted(asked) => write!(
                f,
                "world.yaml is not trusted, so this run may not {}; `world trust` allows that",
                asked.join(", ")
            ),
            Self::LeftOut(paths) => {
                let named: Vec<_> = paths
                    .iter()
                    .take(NAMED_MAX)
                    .map(|(path, reason)| format!("{path} ({reason})"))
                    .collect();
                write!(f, "left out of the fork: {}", named.join(", "))?;
                paths
                    .get(NAMED_MAX)
                    .map_or(Ok(()), |_| write!(f, " and {} more", paths.len() - NAMED_MAX))
            }
            Self::Revoked { entry } => {
                write!(
                    f,
                    "the grant of entry {entry} was revoked, which ends the command that ran under it"
                )
            }
            Self::Target(text) => f.write_str(text),
            Self::RunLost { workspace } => {
                write!(f, "a run in {workspace} was cut short; what it wrote is kept")
            }
            Self::RolledBack { what, edited_since } => {
                write!(f, "an interrupted {what} was rolled back")?;
                edited_since.iter().try_for_each(|path| {
                    write!(f, "\n  {path} was edited since, and is left as it is")
                })
            }
            Self::Rebuilt { workspace } => write!(
                f,
                "{workspace} was rebuilt from the store, without the ignored files that it had written; its commits and its HOME may be gone too"
            ),
            Self::PastUndoing { apply } => {
                write!(f, "apply {apply} needed that file, so `world undo` cannot go back past it")
            }
            Self::Unwatched(cause) => write!(
                f,
                "cannot watch the large ignored folders ({cause}), so a build on the host during this run would \
                 go unnoticed; raise fs.inotify.max_user_watches and max_user_instances"
            ),
        }
    }
}
