//! Plays one schedule on a scenario.
//!
//! A [`Model`] works out the world with no fault once, and indexes it: each call of each rule
//! becomes a series that can be read at any instant. A [`World`] is that baseline plus an overlay
//! of the deliveries that its faults touch, so it costs what they touch and not what the scenario
//! holds. The truth side of a rule is the same machinery over receipts with no lag.

mod check;
mod explain;
mod lane;
mod link;
mod model;
mod network;
mod overlay;
mod probe;
mod table;
mod trace;
mod twister;
mod world;

pub use self::{
    check::{Outcome, Subject},
    explain::{Cause, Violation},
    model::Model,
    trace::{Decided, Received, Trace, Verdict},
    world::{Decision, World},
};
pub(crate) use self::{
    probe::{Measure, Probe, Series},
    world::{Answers, Slot},
};
