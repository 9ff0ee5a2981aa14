//! The bodies of requests and responses. Their comments are the API's description.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use world_core::{Digest, Raw};
use world_kernel::Approval;

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
    version: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Items<T> {
    pub items: Vec<T>,
}

/// Describes what the kernel's own types serialize to. The tests hold the two together.
macro_rules! described {
    ($($(#[$about:meta])* $name:ident { $($(#[$field_about:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(JsonSchema)]
        #[expect(dead_code, reason = "only its schema is used")]
        pub struct $name { $($(#[$field_about])* $field: $kind,)* }
    )*};
}

described! {
    /// The length of the log, and its RFC 6962 root.
    Head { size: u64, root: String, }
    Entry {
        index: u64,
        time: String,
        kind: String,
        data: Map<String, Value>,
        previous: Option<String>,
        hash: String,
    }
    LogPage {
        items: Vec<Entry>,
        /// The `from` of the next page.
        next: u64,
        /// Whether the log goes on beyond it already. A page can be empty and have more.
        more: bool,
    }
    TreeEntry { name: String, node: Map<String, Value>, }
    /// The tool's own answer, which has further fields.
    Reply {
        ok: Option<bool>,
        /// Why the call did not do what it asked.
        refused: Option<String>,
        /// The entry, the workspace, the plan, and each effect's status.
        world: Option<Map<String, Value>>,
    }
    Receipt { state: ReceiptState, entry: Option<u64>, reply: Option<Reply>, }
    Workspace {
        name: String,
        /// The entry that last changed its files. Send it as `If-Match`.
        revision: u64,
        tree: String,
        changes: u64,
        live: bool,
        used_at: String,
        goal: Option<Map<String, Value>>,
        /// The caller's, each with what is left of its budget.
        grants: Vec<String>,
    }
    Tool {
        name: String,
        title: String,
        description: String,
        input_schema: Value,
        effects: Vec<String>,
        read_only: bool,
        built_in: bool,
    }
    Change {
        path: String, kind: String, }
    Diff {
        revision: u64,
        changes: Vec<Change>,
        /// For reading: it lacks binary files, and bytes that are not UTF-8. The `patch` route is exact.
        patch: String,
        truncated: bool,
        /// What an apply makes of the commits made inside.
        branches: Vec<Map<String, Value>>,
        /// Stands for those. Send it when applying.
        commits: String,
        /// What a person should be told, such as which files run outside the sandbox.
        notes: Vec<String>,
    }
    /// What changed in the real project.
    Changed { workspace: Option<String>, changes: Vec<Change>, notes: Option<Vec<String>>, }
    Account { entry: Option<u64>, call: Option<Map<String, Value>>, broken: Vec<String>, }
}

#[derive(JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[expect(dead_code, reason = "only its schema is used")]
pub enum ReceiptState {
    NotStarted,
    Running,
    Indeterminate,
    Resolved,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Called {
    #[schemars(length(min = 1, max = 200))]
    pub tool: String,
    #[serde(default)]
    pub args: Map<String, Value>,
    /// Marks every entry that the call leads to.
    #[schemars(length(min = 1, max = 200))]
    pub correlation_id: Option<String>,
    /// The entry that led to the call.
    pub causation_id: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Applying {
    /// Only these, from the project's top.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub paths: Vec<Raw>,
    /// The diff's `commits`. With `If-Match`, a workspace that has commits is refused without it.
    #[schemars(with = "Option<String>", regex(pattern = "^sha256:[0-9a-f]{64}$"))]
    pub commits: Option<Digest>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approving {
    /// Of an apply, only these paths.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub only: Vec<Raw>,
    /// A grant within the one that was asked for.
    pub grant: Option<String>,
    /// How long the grant, or the standing approval, lasts.
    pub seconds: Option<u32>,
    /// Let the workspace do the same from now on, without asking.
    #[serde(default)]
    pub always: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Denying {
    /// What the agent is told.
    #[serde(default)]
    pub reason: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deferring {
    /// How long from now the request waits.
    pub seconds: u32,
}

/// A request to a person.
#[derive(Serialize, JsonSchema)]
pub struct Held {
    id: u64,
    workspace: String,
    agent: String,
    tool: String,
    /// `pending`, `approved`, `denied`, `expired` or `stale`.
    standing: String,
    action: Value,
    plan: String,
    evidence: Value,
    authority: Vec<String>,
    reversal: &'static str,
    deadline: String,
    /// What came of approving it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

impl Health {
    pub fn now() -> Self {
        Self { status: "ok", version: env!("CARGO_PKG_VERSION") }
    }
}

impl From<Approval> for Held {
    fn from(Approval { id, packet, standing, .. }: Approval) -> Self {
        Self {
            id,
            workspace: packet.name,
            agent: packet.by.agent,
            tool: packet.tool,
            standing: standing.word().into(),
            action: json!(packet.action),
            plan: packet.plan.to_string(),
            evidence: json!(packet.evidence),
            authority: packet.action.authority(),
            reversal: packet.action.reversal(),
            deadline: packet.deadline.to_string(),
            result: None,
        }
    }
}
