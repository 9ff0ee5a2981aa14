//! Over HTTP, a client of the older revisions cancels a call by a notification, and keeps the call's
//! connection open. The SDK matches the two only within a session, and this server keeps none.

use std::{
    collections::HashMap,
    mem::DropGuard,
    sync::{LazyLock, Mutex},
};

use axum::{
    Extension, Json,
    extract::Request,
    http::HeaderValue,
    middleware::Next,
    response::{IntoResponse, Response},
};
use rmcp::model::RequestId;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;
use world_core::{Digest, locked};
use world_kernel::{Caller, random_secret};

use crate::{
    failure::Failure,
    front::{BODY_BYTES_MAX, read_body},
};

/// It only tells apart the clients of one token, which number their requests alike.
const SESSION_HEADER: &str = "mcp-session-id";
const CANCELLED: i32 = -32800;

type Call = (Digest, HeaderValue, RequestId);

static UNDER_WAY: LazyLock<Mutex<HashMap<Call, oneshot::Sender<()>>>> =
    LazyLock::new(Mutex::default);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    id: Option<RequestId>,
    method: String,
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    request_id: Option<RequestId>,
}

pub async fn attend(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let body = read_body(body, BODY_BYTES_MAX).await?;
    // What is wrong with a message is for the SDK to say.
    let Message { id, method, params } = serde_json::from_slice(&body).unwrap_or_default();
    let session = head.headers.get(SESSION_HEADER).cloned();
    let call = |id: Option<RequestId>| Some((caller.token().hash, session?, id?));
    let answer = next.run(Request::from_parts(head, body.into()));
    match &*method {
        "initialize" => Ok(([(SESSION_HEADER, random_secret()?)], answer.await).into_response()),
        "notifications/cancelled" => {
            let named = call(params.request_id).and_then(|call| locked(&UNDER_WAY).remove(&call));
            named.map(|cancel| cancel.send(()));
            Ok(answer.await)
        }
        "tools/call" if let Some(call) = call(id) => {
            let (cancel, cancelled) = oneshot::channel();
            locked(&UNDER_WAY).insert(call.clone(), cancel);
            let call = DropGuard::new(call, |call| drop(locked(&UNDER_WAY).remove(&call)));
            let error = json!({"code": CANCELLED, "message": "it was cancelled"});
            // Dropping the answer ends the call, as a client's hanging up does.
            Ok(tokio::select! {
                response = answer => response,
                Ok(()) = cancelled => Json(json!({"jsonrpc": "2.0", "id": call.2, "error": error})).into_response(),
            })
        }
        _ => Ok(answer.await),
    }
}
