//! The one door out: every attempt, however it arrived, is decided and reported here.

use std::{io, mem::DropGuard, sync::Mutex};

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    Network,
    certificates::Authority,
    dial::{Dialer, PATIENCE, Route},
    rules::{self, Denial, Destination, Host},
};

/// A connection, or the lookup of a name that no rule covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    pub host: String,
    /// `None` for a lookup.
    pub port: Option<u16>,
    pub allowed: bool,
    /// The rule that allowed it, or why it was denied.
    pub reason: String,
    /// What would allow a denied one.
    pub flag: Option<String>,
    /// Why an allowed one came to nothing.
    pub failure: Option<String>,
}

pub struct Egress {
    pub network: Network,
    pub dialer: Dialer,
    /// Only if some host has a credential.
    pub authority: Option<Authority>,
    /// Held while a credential is being fetched. A refresh token works once, so a refresh must be seen through.
    pub fetching: Mutex<()>,
    pub report: Box<dyn Fn(Attempt) + Send + Sync>,
}

pub enum Refusal {
    Denied(Denial),
    Failed(io::Error),
}

impl Egress {
    /// Decides, and if allowed lets `connect` take the route.
    pub async fn attempt<T, F>(
        &self,
        to: &Destination,
        plain_http: bool,
        connect: impl FnOnce(Route) -> F,
    ) -> Result<T, Refusal>
    where
        F: Future<Output = io::Result<T>>,
    {
        let rules = &self.network.allow;
        let rule = rules::decide(rules, to)
            .inspect_err(|denial| self.report_denial(&to.host, Some(to.port), denial))
            .map_err(Refusal::Denied)?;
        let failure = Some("it was given up before it connected".into());
        let attempt = Attempt {
            host: to.host.to_string(),
            port: Some(to.port),
            allowed: true,
            reason: rule.to_string(),
            flag: None,
            failure,
        };
        // A client can hang up mid-attempt, when its name has already gone to the resolver.
        let mut attempt = DropGuard::new(attempt, &self.report);
        let connected = async {
            let route = self.dialer.route(to, plain_http).await?;
            if let Route::Direct(addresses) = &route {
                addresses
                    .iter()
                    .try_for_each(|address| rules::decide_address(rules, to, address.ip()))
                    .map_err(Refusal::Denied)?;
            }
            Ok(connect(route).await?)
        };
        let result = timeout(PATIENCE, connected)
            .await
            .unwrap_or_else(|late| Err(Refusal::Failed(late.into())));
        match &result {
            Err(Refusal::Denied(denial)) => *attempt = denied(&to.host, Some(to.port), denial),
            allowed => attempt.failure = allowed.as_ref().err().map(Refusal::cause),
        }
        result
    }

    pub fn report_denial(&self, host: &Host, port: Option<u16>, denial: &Denial) {
        (self.report)(denied(host, port, denial));
    }

    /// TLS is ended, and HTTP read, only on the way to such a host.
    pub fn has_credential_for(&self, to: &Destination) -> bool {
        self.network.credentials.iter().any(|credential| credential.is_for(to))
    }
}

fn denied(host: &Host, port: Option<u16>, denial: &Denial) -> Attempt {
    let Denial { reason, flag } = denial.clone();
    Attempt { host: host.to_string(), port, allowed: false, reason, flag, failure: None }
}

impl Refusal {
    pub fn cause(&self) -> String {
        match self {
            Self::Denied(Denial { reason, flag: Some(flag) }) => {
                format!("{reason}; allow it with {flag}")
            }
            Self::Denied(Denial { reason, .. }) => reason.clone(),
            Self::Failed(error) => error.to_string(),
        }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}
