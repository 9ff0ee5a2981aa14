//! A grant: the right to one effect, within a scope and a budget.

use std::{fmt, path::Path, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use world_core::{canonical::INTEGER_MAX, diagnostic::nearest, escape};
use world_sandbox::net::HostRule;

use super::effect::{self, Scoping};
use crate::rules::Rules;

/// The scope that is the whole workspace.
pub const WORKTREE: &str = "worktree";
const UNLIMITED: &str = "unlimited";
const TEXT_BYTES_MAX: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub effect: String,
    pub scope: String,
    /// `None` is unlimited.
    pub budget: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
}

/// What an effect acts on.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// Only a grant of this very scope will do.
    Scope(String),
    /// Relative, and free of links.
    Path { path: std::path::PathBuf, is_folder: bool },
    /// Whatever a grant covers at or beneath this path. The handler must keep to that grant.
    Beneath(std::path::PathBuf),
}

impl Grant {
    pub fn new(effect: &str, scope: &str, budget: Option<u64>) -> Self {
        Self { effect: effect.into(), scope: scope.into(), budget, expires: None }
    }

    /// As its owner types it. `place` turns a scope that is spelled as a path of the host, from `/` or from `./`, into a pattern.
    pub fn typed(
        text: &str,
        place: impl Fn(String) -> crate::Result<String>,
    ) -> Result<Self, String> {
        let grant: Self = text.parse()?;
        if effect::scoping(&grant.effect) != Scoping::Paths || !grant.scope.starts_with('/') {
            return Ok(grant);
        }
        let dot = if text[grant.effect.len()..].starts_with("=.") { "." } else { "" };
        let mut scope =
            place(format!("{dot}{}", grant.scope)).map_err(|error| error.to_string())?;
        if scope != "*" && grant.scope.ends_with('/') && !scope.ends_with('/') {
            scope.push('/');
        }
        Self { scope, ..grant }.to_string().parse()
    }

    /// What an agent holds unless it is told otherwise: everything inside its workspace.
    pub fn defaults() -> Vec<Self> {
        let inside = effect::ALL.iter().filter(|effect| effect.by_default);
        inside.map(|effect| Self::new(effect.name, WORKTREE, effect.default_budget())).collect()
    }

    /// Whether it gives more than the defaults do.
    pub fn widens(&self) -> bool {
        !Self::defaults().iter().any(|default| self.is_within(default))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        let within_scope = self.scope == other.scope
            || (effect::scoping(&self.effect) == Scoping::Paths
                && self.scope != WORKTREE
                && other.covers_all_beneath(&self.fixed_part()));
        let within_budget =
            other.budget.is_none_or(|most| self.budget.is_some_and(|own| own <= most));
        self.effect == other.effect && within_scope && within_budget
    }

    /// Spending is summed under this, so that no restart and no new grant of it starts afresh.
    pub fn account(&self) -> String {
        format!("{}={}", self.effect, self.scope)
    }

    /// As a goal's budget or gate. It holds for a host however that is spelled, and for any scope that shares a host.
    pub(crate) fn limits(&self, effect: &str, target: &Target) -> bool {
        self.effect == effect
            && match target {
                Target::Scope(scope) if effect::scoping(effect) == Scoping::Hosts => {
                    let [own, opened] =
                        [&self.scope, scope].map(|it| HostRule::parse_all(it).unwrap_or_default());
                    own.iter().any(|limit| opened.iter().any(|rule| limit.bears_on(rule)))
                }
                _ => self.covers(target),
            }
    }

    /// Until the first of them expires.
    pub(crate) fn time_left(all: &[Self]) -> Option<Duration> {
        let first = all.iter().filter_map(|grant| grant.expires).min()?;
        Some(first.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    }

    /// The hosts that they open.
    pub(crate) fn hosts(all: &[Self]) -> Vec<HostRule> {
        let connecting = all.iter().filter(|grant| grant.effect == effect::CONNECT);
        connecting.flat_map(|grant| HostRule::parse_all(&grant.scope)).flatten().collect()
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }

    pub fn covers(&self, target: &Target) -> bool {
        match target {
            Target::Scope(scope) => self.scope == *scope,
            _ if self.scope == WORKTREE => true,
            Target::Path { path, is_folder } => self.pattern().cover(path, *is_folder),
            Target::Beneath(path) => {
                let fixed = self.fixed_part();
                fixed.starts_with(path) || path.starts_with(fixed)
            }
        }
    }

    /// The folders of its scope before any wildcard.
    pub(crate) fn fixed_part(&self) -> std::path::PathBuf {
        let is_plain = |part: &&str| !part.contains(['*', '?', '[', '\\']);
        self.scope.split('/').take_while(is_plain).filter(|part| !part.is_empty()).collect()
    }

    pub fn covers_all_beneath(&self, path: &Path) -> bool {
        self.covers(&Target::Path { path: path.into(), is_folder: true })
            || ["/**", "/*"]
                .iter()
                .filter_map(|all| self.scope.trim_start_matches('/').strip_suffix(all))
                .any(|folder| Path::new(folder) == path)
    }

    /// As in `.gitignore`, except that a plain name means the one at the top, and not all of that name.
    pub(crate) fn pattern(&self) -> Rules {
        let anchor = if self.scope.starts_with(['*', '/']) { "" } else { "/" };
        let text =
            if self.scope == WORKTREE { "*".into() } else { format!("{anchor}{}", self.scope) };
        Rules::typed(&text)
    }

    /// The effect's name may be any, since a published tool may ask for one of its own.
    pub fn check_effect<'a>(
        &self,
        published: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), String> {
        let known: Vec<_> = effect::ALL
            .iter()
            .filter(|effect| effect.is_grantable())
            .map(|effect| effect.name)
            .chain(published)
            .collect();
        if known.contains(&&*self.effect) {
            return Ok(());
        }
        let lower = self.effect.to_lowercase();
        let near = known.iter().copied().find(|name| name.to_lowercase().ends_with(&lower));
        let help = near.or_else(|| nearest(&self.effect, known.iter().copied())).map_or_else(
            || format!("the effects are {}", known.join(", ")),
            |near| format!("did you mean `{near}`?"),
        );
        Err(format!(
            "`{}` is not an effect that can be granted; {help}",
            escape::line(&self.effect)
        ))
    }
}

impl Target {
    pub fn whole() -> Self {
        Self::Scope(WORKTREE.into())
    }

    /// The narrowest scope that covers it.
    pub fn scope(&self) -> String {
        let path = match self {
            Self::Scope(scope) => return scope.clone(),
            Self::Path { path, .. } | Self::Beneath(path) => path,
        };
        match path.to_str().filter(|text| !text.is_empty() && !text.contains(char::is_control)) {
            None => WORKTREE.into(),
            Some(text) if text == WORKTREE => format!("/{text}"),
            Some(text) => text.chars().fold(String::new(), |mut scope, c| {
                scope.extend("*?[\\ !#".contains(c).then_some('\\').into_iter().chain([c]));
                scope
            }),
        }
    }
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write EFFECT=SCOPE:BUDGET, as in `Workspace.Write=src/**:50`";
        let malformed = |what: &str| format!("`{}` {what}; {FORM}", escape::line(text));
        if text.len() > TEXT_BYTES_MAX || text.contains(char::is_control) {
            return Err(format!("a grant is one line of at most {TEXT_BYTES_MAX} bytes"));
        }
        let (effect, rest) = text.split_once('=').ok_or_else(|| malformed("has no `=`"))?;
        let (scope, budget) = rest.rsplit_once(':').ok_or_else(|| malformed("has no budget"))?;
        let budget = match budget {
            UNLIMITED | "*" => None,
            count => {
                Some(count.parse().ok().filter(|&count| count <= INTEGER_MAX).ok_or_else(|| {
                    malformed("needs a whole number or `unlimited` after its last colon")
                })?)
            }
        };
        let scope = match (effect::scoping(effect), scope) {
            (_, "") => return Err(malformed("has no scope")),
            (Scoping::Hosts, host) => {
                return HostRule::parse_all(host).map(|_| Self::new(effect, host, budget));
            }
            (Scoping::Paths | Scoping::Whole, WORKTREE | "*" | "**" | "." | "./") => WORKTREE,
            (Scoping::Whole, _) => {
                return Err(format!(
                    "{effect} cannot be held to some paths; its scope is `{WORKTREE}`"
                ));
            }
            (Scoping::Paths, path)
                if path.starts_with('!') || path.split('/').any(|part| part == "..") =>
            {
                return Err(malformed("covers nothing in the workspace"));
            }
            (Scoping::Paths, path) => {
                path.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(path)
            }
            (Scoping::Named, scope) => scope,
        };
        Ok(Self::new(effect, scope, budget))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budget = self.budget.map_or(UNLIMITED.into(), |budget| budget.to_string());
        write!(f, "{}:{budget}", self.account())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str) -> Target {
        Target::Path { path: path.into(), is_folder: false }
    }

    #[test]
    fn a_scope_covers_what_it_spells_and_no_more() {
        let covers = |scope: &str, path| {
            format!("Workspace.Write={scope}:1").parse::<Grant>().unwrap().covers(&file(path))
        };
        for (scope, inside, outside) in [
            ("src", "src/a/b.rs", "vendor/src/a.rs"),
            ("./src/", "src/a.rs", "srcs/a.rs"),
            ("src/**", "src/a/b.rs", "a/src/b.rs"),
            ("src/*.rs", "src/a.rs", "src/a/b.rs"),
            ("*.md", "docs/a.md", "a.md.rs"),
            ("a:b", "a:b", "a"),
        ] {
            assert!(covers(scope, inside) && !covers(scope, outside), "{scope}");
        }
    }

    #[test]
    fn the_suggested_scope_covers_its_path_alone() {
        for path in [
            "a.rs",
            "worktree",
            "*",
            "**",
            "[id]/page.tsx",
            "a b ",
            "!a",
            "#a",
            "{a,b}",
            "a\\b",
            "a:1",
            "é?",
        ] {
            let grant: Grant = format!("Workspace.Read={}:1", file(path).scope()).parse().unwrap();
            assert!(grant.covers(&file(path)) && !grant.covers(&file("a")), "{path}");
        }
    }

    #[test]
    fn a_scope_is_within_one_that_covers_all_of_it() {
        let grant = |scope: &str| format!("Workspace.Write={scope}:1").parse::<Grant>().unwrap();
        for (inner, outer) in
            [("docs/api/**", "docs/**"), ("docs/a.md", "docs"), ("*.md", "worktree")]
        {
            assert!(
                grant(inner).is_within(&grant(outer)) && !grant(outer).is_within(&grant(inner)),
                "{inner}"
            );
        }
        for (one, other) in
            [("*.md", "docs/**"), ("docs/**", "docs/*.md"), ("*.md", "/*.rs"), ("doc*", "docs")]
        {
            assert!(!grant(one).is_within(&grant(other)), "{one}");
        }
    }

    #[test]
    fn the_budget_follows_the_last_colon() {
        let grant: Grant = "Net.Connect=db.example.test:5432:7".parse().unwrap();
        assert_eq!((&*grant.scope, grant.budget), ("db.example.test:5432", Some(7)));
        for bad in [
            "Workspace.Read",
            "Workspace.Read=src",
            "Workspace.Read=:1",
            "Workspace.Read=a:-1",
            "Workspace.Exec=src:1",
            "Workspace.Read=../a:1",
        ] {
            assert!(bad.parse::<Grant>().is_err(), "{bad}");
        }
    }
}
