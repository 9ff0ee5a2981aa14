//! A public service that checks bundles. It holds public keys, and no store and no private key.

use std::{
    io::{Cursor, Read},
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, State},
    routing::{get, post},
};
use reqwest::Url;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use world_store::bundle::{self, PublicKey, Rejection};

use crate::{
    blocking,
    client::{failed, http_client, is_private},
    failure::{Class, Failure},
    front::read_body,
};

const BUNDLE_BYTES_MAX: usize = 128 << 20;
/// Each holds a bundle in memory.
const CHECKS_MAX: usize = 4;
const FETCH_TIME_MAX: Duration = Duration::from_secs(60);
const TAG: &str = "{tag}";

static CHECKS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(CHECKS_MAX));

pub struct Verifier {
    pub keys: Vec<PublicKey>,
    /// Where a release's bundle is, with `{tag}` in its path.
    pub bundle_url: Option<String>,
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
            .route("/v1/releases/{tag}", get(release))
            .with_state(self)
    }

    fn verify(&self, file: &[u8]) -> Value {
        let mut verdicts = self
            .keys
            .iter()
            .map(|key| bundle::verify(Cursor::new(file), key).map(|verified| (key, verified)));
        match verdicts
            .find(|verdict| !matches!(verdict, Err(Rejection::OtherKey)))
            .unwrap_or(Err(Rejection::OtherKey))
        {
            Ok((key, verified)) => {
                json!({"verified": true, "bundle": verified.digest(), "key": key.id(), "type": verified.statement().predicate_type, "records": verified.statement().subject.len()})
            }
            Err(rejection) => {
                let record =
                    if let Rejection::Record { name, .. } = &rejection { Some(name) } else { None };
                json!({"verified": false, "reason": rejection.to_string(), "record": record})
            }
        }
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
        let response = http_client()
            .redirect(onward)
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

async fn verify(State(verifier): State<Arc<Verifier>>, body: Body) -> Result<Json<Value>, Failure> {
    let turn = turn()?;
    let file = read_body(body, BUNDLE_BYTES_MAX).await?;
    blocking::run(None, move |_| Ok((Json(verifier.verify(&file)), turn).0)).await
}

async fn release(
    State(verifier): State<Arc<Verifier>>,
    Path(tag): Path<String>,
) -> Result<Json<Value>, Failure> {
    let turn = turn()?;
    blocking::run(None, move |_| Ok((Json(verifier.verify(&verifier.fetch(&tag)?)), turn).0)).await
}

fn turn() -> Result<impl Drop + Send, Failure> {
    CHECKS
        .try_acquire()
        .map_err(|_| Class::Unavailable.because(format!("{CHECKS_MAX} bundles are being checked")))
}
