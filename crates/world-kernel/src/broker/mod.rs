//! The one road from an agent to an effect. Start at [`Session`].
//!
//! ```text
//! Request -> plan (pure) -> authorize -> intent -> effect -> outcome -> Reply
//! ```

mod appender;
pub(crate) mod approval;
mod bench;
mod call;
mod decide;
mod door;
pub(crate) mod effect;
mod goal;
pub(crate) mod grant;
pub(crate) mod knowledge;
pub(crate) mod ledger;
mod owner;
pub(crate) mod plan;
pub(crate) mod record;
pub(crate) mod reply;
mod revocation;
mod rule;
mod session;

pub use approval::{Action, Approval, Evidence, Grade, OnTimeout, Packet, Standing, Verdict};
pub(crate) use bench::{Bench, Job, JobOrder};
pub(crate) use call::Context;
pub use decide::{Decided, Narrowing};
pub use door::Remote;
pub(crate) use door::{SandboxDoor, VARIABLE as DOOR_VARIABLE};
pub use goal::{Checked, Goal};
pub use grant::Grant;
pub use knowledge::Knowledge;
pub use ledger::{Charge, Denial};
pub use owner::Holdings;
pub use record::{Call, EffectRecord, Origin, Status};
pub use reply::Reply;
pub use revocation::Revocable;
pub(crate) use revocation::Watch;
pub use session::{Cancel, Door, Request, Session, SessionOptions};
pub(crate) use session::{Lent, Pool};
