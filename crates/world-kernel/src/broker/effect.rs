//! The effects that the broker knows. Their names are AILANG World's where it has one.

pub const READ: &str = "Workspace.Read";
pub const WRITE: &str = "Workspace.Write";
pub const DELETE: &str = "Workspace.Delete";
pub const EXEC: &str = "Workspace.Exec";
/// Every agent may learn what it holds.
pub const STATUS: &str = "Workspace.Status";
pub const CHECK: &str = "Ailang.Check";
pub const RUN: &str = "Ailang.Run";
pub const DISCOVER: &str = "Ailang.Discover";
pub const CLI: &str = "Ailang.CLI";
pub const APPROVE: &str = "Human.Approve";
pub const CONNECT: &str = "Net.Connect";
pub const APPLY: &str = "Host.Apply";
pub const PUBLISH: &str = "Registry.Publish";
pub const TARGET_MANAGE: &str = "Target.Manage";
pub const TARGET_EXEC: &str = "Target.Exec";
/// By its name, a target that the owner gave more than the policy does.
pub const TARGET_BORROW: &str = "Target.Borrow";
/// To log a claim for the release gate.
pub const CLAIM: &str = "Release.Claim";
/// Always a person's to decide.
pub const EXTEND: &str = "Grant.Extend";

/// How often an agent may interrupt a person, for each workspace.
const APPROVALS_DEFAULT: u64 = 50;

pub struct Effect {
    pub name: &'static str,
    pub scoping: Scoping,
    pub by_default: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scoping {
    Paths,
    Hosts,
    Whole,
    /// A word that the grant and the tool must agree on.
    Named,
}

const fn inside(name: &'static str, scoping: Scoping) -> Effect {
    Effect { name, scoping, by_default: true }
}

const fn beyond(name: &'static str, scoping: Scoping) -> Effect {
    Effect { name, scoping, by_default: false }
}

pub const ALL: &[Effect] = &[
    inside(READ, Scoping::Paths),
    inside(WRITE, Scoping::Paths),
    inside(DELETE, Scoping::Paths),
    inside(EXEC, Scoping::Whole),
    inside(CHECK, Scoping::Paths),
    inside(RUN, Scoping::Paths),
    inside(DISCOVER, Scoping::Whole),
    inside(CLI, Scoping::Paths),
    inside(CLAIM, Scoping::Whole),
    inside(APPROVE, Scoping::Whole),
    inside(TARGET_MANAGE, Scoping::Whole),
    inside(TARGET_EXEC, Scoping::Whole),
    beyond(TARGET_BORROW, Scoping::Named),
    beyond("Ailang.RunEnv", Scoping::Paths),
    beyond("Ailang.RunNet", Scoping::Paths),
    beyond(CONNECT, Scoping::Hosts),
    beyond(APPLY, Scoping::Whole),
    beyond(PUBLISH, Scoping::Whole),
    beyond(EXTEND, Scoping::Whole),
];

impl Effect {
    pub fn default_budget(&self) -> Option<u64> {
        (self.name == APPROVE).then_some(APPROVALS_DEFAULT)
    }

    pub fn is_grantable(&self) -> bool {
        self.name != EXTEND
    }
}

pub fn scoping(name: &str) -> Scoping {
    ALL.iter().find(|effect| effect.name == name).map_or(Scoping::Named, |effect| effect.scoping)
}
