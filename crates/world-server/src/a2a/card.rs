//! The agent card. Without a token it has no skills.

use std::sync::Arc;

use axum::{Extension, Json, Router, http::HeaderMap, routing::get};
use serde_json::{Value, json};
use world_kernel::{Door, ListedTool, Service};

use super::Version;
use crate::{
    blocking,
    failure::Failure,
    front::{BaseUrl, Front},
};

pub fn cards(front: Arc<Front>, service: Arc<Service>) -> Router {
    let answer = async move |Extension(base): Extension<BaseUrl>, headers: HeaderMap| {
        let caller = front.identify(&service, &headers)?;
        let tools =
            blocking::run(None, move |_| Ok(caller.map(|caller| caller.tools()).transpose()?))
                .await?;
        Ok::<_, Failure>(Json(card(
            &base,
            Version::of(&headers).unwrap_or(Version::Current),
            &tools.unwrap_or_default(),
        )))
    };
    Router::new().route("/.well-known/agent-card.json", get(answer))
}

/// Clients fetch it before they have agreed on a version, so with none named it has the fields of both.
pub(super) fn card(BaseUrl(base): &BaseUrl, version: Version, tools: &[ListedTool]) -> Value {
    let url = format!("{base}/a2a");
    let skills = tools.iter().map(|tool| {
        json!({
            "id": tool.name,
            "name": if tool.title.is_empty() { &tool.name } else { &tool.title },
            "description": format!("{} Its data part has this schema: {}", tool.description, tool.input_schema),
            "tags": Vec::from_iter(std::iter::once("world").chain(tool.effects.iter().map(String::as_str))),
        })
    });
    let mut card = json!({
        "name": "World",
        "description": "Reads, edits and runs code in a sandboxed workspace, under grants. Name a skill in `metadata.skill_id`, and send its arguments as one data part.",
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": (["1.0", "0.3"].map(|version| json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}))),
        "capabilities": {"streaming": false, "pushNotifications": false, "extendedAgentCard": true},
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/json"],
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
        "securityRequirements": [{"schemes": {"token": {"list": []}}}],
        "skills": Value::from_iter(skills),
    });
    if version == Version::Legacy {
        (card["url"], card["protocolVersion"], card["preferredTransport"]) =
            (url.into(), "0.3.0".into(), "JSONRPC".into());
        (card["supportsAuthenticatedExtendedCard"], card["security"]) =
            (true.into(), json!([{"token": []}]));
        (card["securitySchemes"]["token"]["type"], card["securitySchemes"]["token"]["scheme"]) =
            ("http".into(), "bearer".into());
    }
    card
}
