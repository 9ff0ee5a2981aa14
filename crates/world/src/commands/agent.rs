//! What `mcp`, `call` and `tool list` share: the way to the broker.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use jiff::Timestamp;
use world_core::duration;
use world_kernel::{Door, Grant, Remote, Session, SessionOptions};

use super::{project, sandbox_flags::SandboxFlags};
use crate::output;

#[derive(clap::Args)]
pub struct Agent {
    /// The workspace, which is made if there is none [default: the latest with work left in it]
    #[arg(short, long, value_name = "NAME")]
    pub workspace: Option<String>,
    /// What the agent may do, in place of the defaults: everything inside its workspace
    #[arg(long, value_name = "EFFECT=SCOPE:BUDGET")]
    pub grant: Vec<Grant>,
    /// Let its grants expire after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse)]
    pub lease: Option<Duration>,
    /// The agent's name in the log. World remembers what each name has read
    #[arg(long = "agent", value_name = "NAME")]
    pub name: Option<String>,
}

impl Agent {
    pub fn connect(
        &self,
        flags: Option<SandboxFlags>,
        one_call: bool,
    ) -> anyhow::Result<Arc<dyn Door>> {
        if Remote::is_needed() {
            let is_own =
                self.workspace.is_none() || self.workspace == std::env::var("WORLD_WORKSPACE").ok();
            ensure!(
                is_own && self.grant.is_empty() && self.lease.is_none(),
                "inside a sandbox, the workspace and the grants are those of its `world run`"
            );
            return Ok(Arc::new(Remote::find()?));
        }
        let location = project::locate()?;
        let (policy, env) = flags.map_or_default(|flags| flags.resolve(&location));
        let options = SessionOptions {
            workspace: self.workspace.clone(),
            bound: None,
            grants: self.grant.clone(),
            expires: from_now(self.lease)?,
            policy,
            env,
            one_call,
        };
        Ok(Arc::new(Session::open(location, output::tell, options)?))
    }
}

pub fn from_now(wait: Option<Duration>) -> anyhow::Result<Option<Timestamp>> {
    wait.map(expiry).transpose()
}

pub fn expiry(wait: Duration) -> anyhow::Result<Timestamp> {
    anyhow::ensure!(!wait.is_zero(), "what lasts no time at all would be of no use");
    Timestamp::now().checked_add(wait).map_err(|_| anyhow::anyhow!("that is too long a time"))
}
