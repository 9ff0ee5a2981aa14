//! A public service that checks bundles. It holds public keys, and no store and no private key.

use std::{
    io::{Cursor, Read},
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, State},
    http::Uri,
    routing::{get, post},
};
use jiff::Timestamp;
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use world_core::Digest;
use world_gate::{Artifact, Evidence, Expected, Policy, Reason, Verdict};
use world_store::bundle::{self, PublicKey, Rejection, VerifiedBundle};

use crate::{
    blocking,
    client::{failed, http_client, is_private},
    failure::{Class, Failure},
    front::read_body,
};

pub const BUNDLE_BYTES_MAX: usize = 128 << 20;
/// Each holds a bundle in memory.
const CHECKS_MAX: usize = 4;
const FETCH_TIME_MAX: Duration = Duration::from_secs(60);
const TAG: &str = "{tag}";

static CHECKS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(CHECKS_MAX));

type Verified<'a> = Result<VerifiedBundle<Cursor<&'a [u8]>>, Rejection>;

pub struct Verifier {
    pub keys: Vec<PublicKey>,
    /// Without one it can verify, but not authorize.
    pub policy: Option<Policy>,
    /// Where a release's bundle is, with `{tag}` in its path.
    pub bundle_url: Option<String>,
}

/// What the caller means to release.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub commit: Option<String>,
    pub artifact: Option<Digest>,
    pub at: Option<Timestamp>,
}

impl Verifier {
    pub fn check_pattern(pattern: &str) -> Result<String, &'static str> {
        let [one, other] = ["one", "other"].map(|tag| Url::parse(&pattern.replace(TAG, tag)).ok());
        match one.zip(other) {
            Some((one, other))
                if one.origin() == other.origin()
                    && one.path() != other.path()
                    && is_private(&one) =>
            {
                Ok(pattern.into())
            }
            _ => Err("write an https:// address with {tag} in its path"),
        }
    }

    pub(crate) fn router(self: Arc<Self>) -> Router {
        Router::new()
            .route("/v1/verify", post(verify))
            .route("/v1/authorize", post(authorize))
            .route("/v1/releases/{tag}", get(release))
            .with_state(self)
    }

    fn verify<'a>(&self, file: &'a [u8]) -> Verified<'a> {
        bundle::verify_among(Cursor::new(file), &self.keys)
    }

    /// What `wanted` leaves out is taken from the evidence: its own commit, as of when it was sealed.
    pub(crate) fn judge(
        &self,
        evidence: Result<Evidence, Reason>,
        wanted: Wanted,
    ) -> Result<Verdict, Failure> {
        let policy = self.policy.as_ref();
        let policy =
            policy.ok_or_else(|| Class::NotFound.because("this verifier was given no --policy"))?;

        let own = evidence.as_ref().ok().map(|evidence| &evidence.release);
        let commit = wanted.commit.or(own.map(|release| release.commit.clone()));
        let at = wanted.at.or(own.map(|release| release.sealed_at)).unwrap_or_else(Timestamp::now);
        let mut expected = Expected::new(&commit.unwrap_or_default(), at);
        expected.artifacts.extend(
            wanted.artifact.map(|digest| Artifact { name: "the given one".into(), digest }),
        );
        Ok(world_gate::judge(evidence, policy, &expected))
    }

    /// The tag fills one part of one address, so a caller cannot send the verifier anywhere else.
    fn fetch(&self, tag: &str) -> Result<Vec<u8>, Failure> {
        let pattern = self
            .bundle_url
            .as_ref()
            .ok_or_else(|| Class::NotFound.because("this verifier was given no --bundle-url"))?;
        if tag.len() > 128
            || !tag.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
        {
            return Err(Class::BadRequest
                .because("a tag is up to 128 letters, digits, `.`, `_`, `-` and `+`"));
        }
        // Release hosts send their downloads on to a store. What comes is believed only for its signature.
        let onward = reqwest::redirect::Policy::custom(|hop| {
            if hop.url().scheme() == "https" && hop.previous().len() < 4 {
                hop.follow()
            } else {
                hop.stop()
            }
        });
        let unreached =
            |error| Class::Unavailable.because(failed(reqwest::Error::without_url(error)));
        let response = reqwest::blocking::ClientBuilder::from(http_client().redirect(onward))
            .timeout(FETCH_TIME_MAX)
            .build()
            .and_then(|client| client.get(pattern.replace(TAG, tag)).send())
            .map_err(unreached)?;
        let (status, mut file) = (response.status(), Vec::new());
        if !status.is_success() {
            let class = if status.as_u16() == 404 { Class::NotFound } else { Class::Unavailable };
            return Err(
                class.because(format!("asked for the bundle of {tag}, its host answered {status}"))
            );
        }
        response
            .take(BUNDLE_BYTES_MAX as u64 + 1)
            .read_to_end(&mut file)
            .map_err(|error| Class::Unavailable.because(error))?;
        if file.len() > BUNDLE_BYTES_MAX {
            Err(Class::PayloadTooLarge.because("its bundle is larger than 128 MiB"))
        } else {
            Ok(file)
        }
    }
}

fn describe(verified: &Verified) -> Value {
    match verified {
        Ok(bundle) => json!({
            "verified": true,
            "bundle": bundle.digest(),
            "key": bundle.signer(),
            "type": bundle.statement().predicate_type,
            "records": bundle.records().len(),
        }),
        Err(rejection) => {
            let record =
                if let Rejection::Record { name, .. } = rejection { Some(name) } else { None };
            json!({"verified": false, "reason": rejection.to_string(), "record": record})
        }
    }
}

async fn verify(State(verifier): State<Arc<Verifier>>, body: Body) -> Result<Json<Value>, Failure> {
    let turn = turn()?;
    let file = read_body(body, BUNDLE_BYTES_MAX).await?;
    blocking::run(None, move |_| Ok((Json(describe(&verifier.verify(&file))), turn).0)).await
}

async fn authorize(
    State(verifier): State<Arc<Verifier>>,
    uri: Uri,
    body: Body,
) -> Result<Json<Verdict>, Failure> {
    let (turn, mut wanted) = (turn()?, Wanted::of(&uri)?);
    if wanted.commit.is_none() {
        return Err(Class::BadRequest.because("say which commit is to be released, as ?commit=ID"));
    }
    wanted.at.get_or_insert_with(Timestamp::now);
    let file = read_body(body, BUNDLE_BYTES_MAX).await?;
    blocking::run(None, move |_| {
        Ok((Json(verifier.judge(Evidence::open(&file, &verifier.keys), wanted)?), turn).0)
    })
    .await
}

async fn release(
    State(verifier): State<Arc<Verifier>>,
    Path(tag): Path<String>,
    uri: Uri,
) -> Result<Json<Value>, Failure> {
    let (turn, wanted) = (turn()?, Wanted::of(&uri)?);
    blocking::run(None, move |_| {
        let (file, _turn) = (verifier.fetch(&tag)?, turn);
        let verified = verifier.verify(&file);
        let mut answer = describe(&verified);
        // A question that only a policy can answer must not be passed over.
        if verifier.policy.is_some() || uri.query().is_some() {
            answer["verdict"] = json!(verifier.judge(Evidence::of(verified), wanted)?);
        }
        Ok(Json(answer))
    })
    .await
}

impl Wanted {
    fn of(uri: &Uri) -> Result<Self, Failure> {
        let Query::<Self>(wanted) = Query::try_from_uri(uri).map_err(|error| {
            let has_plus = uri.query().is_some_and(|query| query.contains('+'));
            let hint = if has_plus { "; in an address, `+` is written %2B" } else { "" };
            Class::BadRequest.because(format!("{error}{hint}"))
        })?;
        if wanted.commit.as_deref().is_some_and(|commit| !world_gate::is_id(commit)) {
            return Err(Class::BadRequest
                .because("give the commit's whole id, as `git rev-parse` prints it"));
        }
        Ok(wanted)
    }
}

pub fn turn() -> Result<impl Drop + Send, Failure> {
    CHECKS
        .try_acquire()
        .map_err(|_| Class::Unavailable.because(format!("{CHECKS_MAX} bundles are being checked")))
}
