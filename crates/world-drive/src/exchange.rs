//! What is said to a program and what it says, whichever way the words travel.

use std::fmt;

use serde::{Deserialize, Serialize};
use world_sim::event::Name;

/// Of a response, a callback or a line.
pub const BODY_BYTES_MAX: usize = 1 << 20;

/// Over stdio, it has only a body.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sent {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub method: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
    pub body: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heard {
    /// Of an HTTP response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Of a callback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub body: String,
}

/// A callback has nothing `sent`, and a request that failed nothing `heard`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange {
    /// In real time, since its world began.
    pub at_us: u64,
    /// An event's id, a rule's, `reset` or `callback`.
    pub about: Name,
    pub sent: Option<Sent>,
    pub heard: Option<Heard>,
}

impl fmt::Display for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.method {
            "" => write!(f, "`{}`", abridged(&self.body)),
            method => write!(f, "{method} {}", abridged(&self.path)),
        }
    }
}

impl fmt::Display for Heard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status.iter().try_for_each(|status| write!(f, "{status} "))?;
        write!(f, "`{}`", abridged(&self.body))
    }
}

pub fn abridged(text: &str) -> String {
    world_core::prose::cut(text.trim(), 300)
}
