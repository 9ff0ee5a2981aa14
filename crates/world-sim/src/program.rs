//! Real programs: the `system:` block as plain data, and the judge of what a program decides.
//!
//! A [`Judge`] turns each schedule into a [`Script`], has a [`Program`] play it, and lays the
//! answers over the model's world. So a search, a witness and a verdict are the model's own code.

mod judge;
mod script;
mod template;

use std::{collections::BTreeMap, net::SocketAddr};

use serde::Serialize;

pub use self::{
    judge::{Disagreement, Judge, Observed, Program, Trouble},
    script::{Act, Message, Script, Step},
    template::{Json, Piece, Template, Unit, Variable},
};
use crate::{event::Name, time::Time};

/// In `send`, it stands for every kind that is not named.
pub const ANY_KIND: &str = "*";

/// How to start a program and talk to it.
#[derive(Debug, Serialize)]
pub struct Setup {
    /// The command, unless the program runs already.
    pub start: Vec<String>,
    pub env: Vec<(String, String)>,
    pub channel: Channel,
    pub ready: Option<Request>,
    pub reset: Reset,
    /// Whether every request names its world, so that several can be played at once.
    pub is_isolated: bool,
    /// The role whose deliveries the program gets.
    pub role: usize,
    /// By kind of event.
    pub send: BTreeMap<Name, Request>,
    /// By the position of the rule.
    pub readings: BTreeMap<usize, Reading>,
    pub callback_port: Option<u16>,
    /// Set if the program has timers of its own, so that worlds are played in real time.
    pub resolution: Option<Time>,
    pub trials: usize,
    /// For each answer.
    pub timeout: Time,
    pub start_timeout: Time,
}

#[derive(Debug, Serialize)]
pub enum Channel {
    /// JSON lines on its input and output.
    Stdio,
    /// HTTP on the sandbox's own loopback.
    Port(u16),
    /// HTTP on the host's loopback, at the first of these addresses that answers.
    Url { addresses: Vec<SocketAddr>, authority: String, base: String },
}

/// What happens before each world.
#[derive(Debug, Serialize)]
pub enum Reset {
    Nothing,
    Request(Request),
    Restart,
}

/// Over stdio it has only a JSON body.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Request {
    pub method: String,
    pub path: Template,
    pub headers: Vec<(String, Template)>,
    pub body: Option<Body>,
    /// Statuses that are as good as success.
    pub accept: Vec<u16>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Body {
    Json(Json),
    Form(Vec<(Template, Template)>),
    Text(Template),
}

/// How one rule's decisions are got from the program.
#[derive(Debug, Serialize)]
pub struct Reading {
    pub via: Via,
    pub answer: Answer,
    /// The option that silence stands for.
    pub nothing: Option<usize>,
    /// The values with which a poll says that there is no answer yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Name>,
    /// How long, in real time, silence lasts before it counts.
    pub wait: Time,
}

#[derive(Debug, Serialize)]
pub enum Via {
    /// The response to the message that fires the rule.
    Response,
    Ask(Request),
    Poll {
        request: Request,
        every: Time,
    },
    Callback {
        path: Template,
        matches: Vec<(Place, Template)>,
    },
}

#[derive(Debug, Serialize)]
pub enum Answer {
    /// To hear anything at all means this option.
    Fixed(usize),
    /// The option is the one that the value's text stands for.
    Read { place: Place, options: BTreeMap<String, usize> },
}

/// Where a value lies in what the program said.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Place {
    Status,
    /// Keys and positions within JSON. With none, it is the whole body, JSON or not.
    Body(Vec<String>),
}

impl Setup {
    pub fn request_for(&self, kind: &str) -> Option<&Request> {
        self.send.get(kind).or_else(|| self.send.get(ANY_KIND))
    }

    /// Whether it can tell when a message arrives, and not only in what order.
    pub fn sees_time(&self) -> bool {
        self.resolution.is_some() || self.uses(|it| matches!(it, Variable::Now(_)))
    }

    pub fn sees_stamps(&self) -> bool {
        self.uses(|it| matches!(it, Variable::EventTime(_)))
    }

    /// The program in a few words.
    pub fn name(&self) -> String {
        match &self.channel {
            Channel::Url { authority, base, .. } => format!("http://{authority}{base}"),
            _ => self.start.join(" "),
        }
    }

    /// All that is sent for a world.
    pub(crate) fn requests(&self) -> impl Iterator<Item = &Request> {
        let asked = self.readings.values().filter_map(|reading| match &reading.via {
            Via::Ask(request) | Via::Poll { request, .. } => Some(request),
            _ => None,
        });
        let reset = if let Reset::Request(request) = &self.reset { Some(request) } else { None };
        self.send.values().chain(asked).chain(reset)
    }

    fn uses(&self, is_wanted: impl Fn(&Variable) -> bool) -> bool {
        self.requests().flat_map(Request::templates).flat_map(Template::variables).any(is_wanted)
    }
}

impl Request {
    pub(crate) fn templates(&self) -> Vec<&Template> {
        let mut templates = vec![&self.path];
        templates.extend(self.headers.iter().map(|(_, value)| value));
        match &self.body {
            Some(Body::Json(json)) => json.collect_templates(&mut templates),
            Some(Body::Form(fields)) => templates.extend(fields.iter().flat_map(|(a, b)| [a, b])),
            Some(Body::Text(text)) => templates.push(text),
            None => {}
        }
        templates
    }
}

impl Place {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.split('.').collect::<Vec<_>>()[..] {
            ["status"] => Some(Self::Status),
            ["body", ref keys @ ..] if !keys.contains(&"") => {
                Some(Self::Body(keys.iter().map(|&key| key.into()).collect()))
            }
            _ => None,
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self::Body(keys) = self else { return f.write_str("status") };
        f.write_str("body").and_then(|()| keys.iter().try_for_each(|key| write!(f, ".{key}")))
    }
}
