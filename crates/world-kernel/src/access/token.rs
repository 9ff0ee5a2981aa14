//! Bearer tokens. The log holds only their hashes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use world_core::{Digest, escape};
use world_store::Transaction;

use crate::{Error, Event, Grant, Project, Result, state::required, workspace::check_name};

const TOKENS: &str = "tokens";
/// Lets a scanner for leaked secrets recognize one.
const PREFIX: &str = "world_";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub hash: Digest,
    /// Whom the log names for its calls.
    pub holder: String,
    /// The id and the name of its workspace. Only a person's token can have none, and it is then the owner's.
    pub bound: Option<(String, String)>,
    pub grants: Vec<Grant>,
    pub expires: Timestamp,
    /// Whether it may decide requests, apply and discard.
    pub is_person: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revoked: bool,
}

#[derive(Clone, Debug)]
pub struct Minting {
    /// Left out, it is made of the token's id.
    pub holder: Option<String>,
    /// It is made if there is none.
    pub workspace: Option<String>,
    /// In place of those of `world.yaml`, or else the defaults.
    pub grants: Vec<Grant>,
    pub expires: Timestamp,
    pub is_person: bool,
}

impl Token {
    pub fn id(&self) -> String {
        self.hash.short()
    }
}

impl Project {
    /// Returns the secret, which cannot be had again.
    pub fn mint(
        &self,
        Minting { holder, workspace, mut grants, expires, is_person }: Minting,
    ) -> Result<(String, Token)> {
        if workspace.is_none() && !is_person {
            return Err(Error::refused(
                "an agent's token is bound to a workspace",
                "Name one with -w.",
            ));
        }
        holder.as_deref().map(check_name).transpose()?;
        if grants.is_empty() {
            grants = self.configured_policy()?.grants.unwrap_or_else(Grant::defaults);
        }
        self.check_grants(&grants)?;
        let (secret, lock) = (format!("{PREFIX}{}", random_secret()?), self.lock()?);
        let workspace =
            workspace.map(|name| self.made_if_missing(&lock, Some(&name))).transpose()?;
        let (hash, bound) =
            (Digest::of(&secret), workspace.map(|workspace| (workspace.id, workspace.name)));
        let holder = holder.unwrap_or_else(|| format!("token-{}", &hash.hex()[..6]));
        let token = Token { hash, holder, bound, grants, expires, is_person, revoked: false };
        self.commit(&lock, [Event::TokenMinted(Box::new(token.clone()))])?;
        Ok((secret, token))
    }

    /// Expired and revoked ones too, the soonest to expire first.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        let mut all: Vec<Token> = self.store.rows(TOKENS, u32::MAX)?;
        all.sort_by_key(|token| token.expires);
        Ok(all)
    }

    /// By its id, its holder or the secret itself. It counts from each one's next request.
    pub fn revoke_tokens(&self, wanted: &str) -> Result<Vec<Token>> {
        let lock = self.lock()?;
        let mut tokens = self.tokens()?;
        tokens.retain(|token| {
            token.id() == wanted || token.holder == wanted || token.hash == Digest::of(wanted)
        });
        if tokens.is_empty() {
            let named = if wanted.starts_with(PREFIX) {
                "with that secret".into()
            } else {
                format!("`{}`", escape::line(wanted))
            };
            return Err(Error::NotFound(format!("there is no token {named}")));
        }
        let standing = tokens.iter().filter(|token| !token.revoked);
        self.commit(&lock, standing.map(|token| Event::TokenRevoked { hash: token.hash }))?;
        Ok(tokens)
    }

    /// The time of the lookup gives nothing away, since it is the hash that is looked up.
    pub(super) fn live_token(&self, hash: Digest) -> Result<Token> {
        let why = match self.store.row::<Token>(TOKENS, &hash.hex())? {
            None => "unknown",
            Some(token) if token.revoked => "revoked",
            Some(token) if token.expires <= Timestamp::now() => "expired",
            Some(token) => return Ok(token),
        };
        Err(Error::Unauthenticated(why))
    }
}

/// 256 bits, in hex.
pub fn random_secret() -> Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(Digest(random).hex())
}

pub fn derive(tx: &Transaction, event: &Event) -> Result<()> {
    let token = match event {
        Event::TokenMinted(token) => (**token).clone(),
        Event::TokenRevoked { hash } => {
            Token { revoked: true, ..required(tx, TOKENS, &hash.hex())? }
        }
        _ => return Ok(()),
    };
    Ok(tx.set_row(TOKENS, &token.hash.hex(), &token)?)
}
