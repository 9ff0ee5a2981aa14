//! A bundle that is dropped on the page: its verdict, its claims, or the record that is damaged.

use std::{io::Cursor, sync::Arc};

use axum::{
    Extension,
    extract::{Request, State},
    response::Response,
};
use jiff::Timestamp;
use maud::{Html, html};
use world_core::{duration, prose::count, size};
use world_gate::{Claim, Code, Evidence, Kind, Reason, Release, Verdict};
use world_kernel::{Caller, words::governed};
use world_store::bundle::{self, PublicKey};

use super::{
    Result, Web,
    asked::{Asked, Params},
    frame::{Answer, Page},
    parts::{Tone, badge, facts, first_of, sentence, table, when},
};
use crate::{
    Verifier, blocking,
    failure::Class,
    front::read_body,
    verifier::{BUNDLE_BYTES_MAX, Wanted, turn},
};

const LISTED_MAX: usize = 500;

pub fn of_project(asked: &Asked) -> Result<Answer> {
    Ok(page(&asked.web.verifier, "/releases").into())
}

pub async fn of_verifier(State(verifier): State<Arc<Verifier>>) -> Response {
    Answer::from(page(&verifier, "/")).sent(None)
}

pub async fn check_in_project(
    State(web): State<Arc<Web>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response> {
    check(web.verifier.clone(), request, move || Ok(caller.as_owner()?.location.known_key()?)).await
}

pub async fn check_in_verifier(
    State(verifier): State<Arc<Verifier>>,
    request: Request,
) -> Result<Response> {
    check(verifier, request, || Ok(None)).await
}

/// The project's own key vouches for its runs' bundles, and never for a release.
async fn check(
    verifier: Arc<Verifier>,
    request: Request,
    own_key: impl FnOnce() -> Result<Option<PublicKey>> + Send + 'static,
) -> Result<Response> {
    let (turn, mut params) = (turn()?, Params::default());
    params.add(request.uri().query().unwrap_or_default().as_bytes());
    let commit = params.text("commit").map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let file = read_body(request.into_body(), BUNDLE_BYTES_MAX).await?;
    blocking::run(None, move |_| {
        let (_turn, keys) = (turn, [verifier.keys.clone(), Vec::from_iter(own_key()?)].concat());
        let is_of_a_run =
            |reason: &Reason| matches!(reason.code, Code::NotEvidence | Code::UnknownSigner);
        let notice = match Evidence::open(&file, &verifier.keys) {
            // To one who names a commit, anything but its evidence is a denial.
            Err(reason) if is_of_a_run(&reason) && commit.is_none() => other_bundle(&file, &keys),
            Err(reason) => refusal(&reason),
            Ok(evidence) if verifier.policy.is_some() => judged(&verifier.judge(
                Ok(evidence),
                Wanted { commit, artifact: None, at: Some(Timestamp::now()) },
            )?),
            Ok(_) if commit.is_some() => {
                return Err(Class::BadRequest.because("this server was given no --policy"));
            }
            Ok(evidence) => unjudged(&evidence),
        };
        Ok(Answer::Done { next: None, notice }.sent(None))
    })
    .await
}

fn page(verifier: &Verifier, action: &str) -> Page {
    let body = html! {
        h1 { "Releases" }
        .with-side {
            div {
                form #drop method="post" action=(action) {
                    label { "Drop a bundle anywhere on this page, or choose one" input type="file" name="bundle" required data-bytes-max=(BUNDLE_BYTES_MAX); }
                    @if verifier.policy.is_some() {
                        .row {
                            label.grow { "The commit that you mean to release, if not the one that it names" input name="commit" pattern="\\s*([0-9a-fA-F]{40}|[0-9a-fA-F]{64})\\s*" title="A commit's whole id" spellcheck="false" autocapitalize="off"; }
                            button { "Check" }
                        }
                    }
                }
                div #verdict aria-live="polite" {}
            }
            .side {
                section.card {
                    h2 { "Judged by" }
                    (facts([
                        ("Keys", html! {
                            @for key in &verifier.keys { div { code title=(key.id()) { (key.id().short()) } } }
                            @if verifier.keys.is_empty() { "None for releases, so only this project's runs verify. Add one with " code { "--key" } "." }
                        }),
                        ("Policy", html! {
                            @if let Some(policy) = &verifier.policy {
                                code title=(policy.digest()) { (policy.digest().short()) } ", with evidence at most " (duration::format(policy.max_age())) " old"
                            } @else {
                                "None, so nothing is authorized. Give one with " code { "--policy" } "."
                            }
                        }),
                    ]))
                }
                section.card {
                    h2 { "Kinds of claim" span.muted { " strongest first" } }
                    dl.kinds { @for &it in Kind::ALL.iter().rev() { dt { (kind(it)) } dd { (meaning(it)) } } }
                }
            }
        }
    };
    Page::new("Releases", body)
}

fn judged(verdict: &Verdict) -> Html {
    let tone = if verdict.is_authorized() { Tone::Good } else { Tone::Bad };
    let reasons: Vec<_> = verdict.reasons.iter().map(reason).collect();
    html! {
        (headline(tone, verdict.decision.name(), html! { p { "For commit " code { (verdict.commit) } } @if !reasons.is_empty() { (first_of(&reasons)) } }))
        @if let Some(release) = &verdict.evidence { (contents(release, &verdict.claims)) }
    }
}

fn unjudged(evidence: &Evidence) -> Html {
    html! {
        (headline(Tone::Unsure, "SIGNED, BUT NOT JUDGED", html! { "Every byte is as a trusted key sealed it. With no policy, that authorizes nothing." }))
        (contents(&evidence.release, &evidence.claims))
    }
}

fn refusal(why: &Reason) -> Html {
    let content = html! {
        p { (reason(why)) }
        "Nothing that this bundle says is believed."
    };
    headline(Tone::Bad, "DENIED", content)
}

fn other_bundle(file: &[u8], keys: &[PublicKey]) -> Html {
    let verified = match bundle::verify_among(Cursor::new(file), keys) {
        Ok(verified) => verified,
        Err(rejection) => return refusal(&rejection.into()),
    };
    let (statement, records) = (verified.statement(), verified.records());
    let rows = html! {
        @for it in records.iter().take(LISTED_MAX) {
            tr { td.wide { code { (it.name) } } td { (size::format(it.bytes)) } td { code { (it.digest.short()) } } }
        }
    };
    let content = html! {
        @if let Some(summary) = statement.predicate["summary"].as_str() { p { (summary) } }
        "Every byte is as it was sealed. Its type is " code { (statement.predicate_type) } ", and it authorizes no release."
    };
    html! {
        (headline(Tone::Note, "VERIFIED", content))
        h2 { "Records" span.muted { @if records.len() > LISTED_MAX { " the first " (LISTED_MAX) " of" } " " (records.len()) } }
        (table("Records", &["Name", "Size", "Digest"], rows))
    }
}

fn headline(tone: Tone, title: &str, content: Html) -> Html {
    html! { div class={ "notice verdict " (tone) } { h2 { (title) } (content) } }
}

fn reason(reason: &Reason) -> Html {
    html! { strong { (governed::word(reason.code).replace('_', " ")) ": " } (sentence(&reason.message)) }
}

/// The weakest claims come first.
fn contents(release: &Release, claims: &[Claim]) -> Html {
    let mut claims: Vec<_> = claims.iter().collect();
    claims.sort_by_key(|claim| claim.kind);
    let mut fields = vec![
        ("Commit", html! { code { (release.commit) } }),
        ("Tree", html! { code { (release.tree) } }),
        ("Sealed", when(release.sealed_at)),
    ];
    fields.extend(
        release
            .artifacts
            .iter()
            .map(|it| ("Artifact", html! { (it.name) " " code { (it.digest) } })),
    );
    html! {
        h2 { (count(claims.len(), "claim")) @if claims.len() > LISTED_MAX { span.muted { " of which the weakest " (LISTED_MAX) " are shown" } } }
        ol.choices { @for it in claims.iter().take(LISTED_MAX) { li { (claim(it)) } } }
        h2 { "What they are about" }
        .card { (facts(fields)) }
    }
}

fn claim(claim: &Claim) -> Html {
    let mut fields = vec![
        ("Procedure", html! { (claim.procedure) }),
        ("Made", html! { "by " (claim.producer) ", " (when(claim.time)) }),
    ];
    fields.extend(claim.assumptions.iter().map(|it| ("Assumes", html! { (it) })));
    fields.extend(
        claim.inputs.iter().map(|(name, digest)| ("Input", html! { (name) " " code { (digest) } })),
    );
    html! {
        details.claim {
            summary {
                span { (kind(claim.kind)) }
                span {
                    strong { (claim.name) } " " span.muted { (claim.result) }
                    @if !claim.is_recomputed() { " " (badge(Tone::Unsure, "an agent's word")) }
                }
            }
            (facts(fields))
        }
    }
}

fn kind(kind: Kind) -> Html {
    let tone = match kind {
        Kind::Failed => Tone::Bad,
        Kind::Unknown => Tone::Unsure,
        Kind::EmpiricallyValidated => Tone::Note,
        Kind::Attested | Kind::ProvedWithinModel => Tone::Good,
    };
    badge(tone, kind.name())
}

fn meaning(kind: Kind) -> &'static str {
    match kind {
        Kind::Failed => "The check ran, and did not hold.",
        Kind::Unknown => "It could not be finished, or could not judge.",
        Kind::EmpiricallyValidated => "A sample held no failure.",
        Kind::Attested => "The gate did it itself, and saw it hold.",
        Kind::ProvedWithinModel => "It holds in every case, under the claim's assumptions.",
    }
}
