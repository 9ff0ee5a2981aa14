//! A2A over JSON-RPC, versions 1.0 and 0.3. A skill is a tool, and a task is a call, named by its entry.

mod card;
mod task;

use axum::{Extension, Json, body::Body, http::HeaderMap};
pub use card::cards;
use serde_json::{Value, json};
use task::Task;
use world_kernel::{Caller, Cancel, Door, Request};

use crate::{
    blocking,
    failure::{Class, Failure},
    front::{BODY_BYTES_MAX, BaseUrl, read_body},
};

const PAGE_DEFAULT: u64 = 50;
/// Of the idempotency key of a message.
const KEY_START: &str = "a2a:";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Current,
    /// 0.3, which a request with no version means.
    Legacy,
}

/// A JSON-RPC error.
struct Fault(i32, String);

const INVALID_PARAMS: i32 = -32602;
const TASK_NOT_FOUND: i32 = -32001;
const UNSUPPORTED: i32 = -32004;

pub async fn answer(
    Extension(caller): Extension<Caller>,
    Extension(base): Extension<BaseUrl>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Failure> {
    let request = serde_json::from_slice::<Value>(&read_body(body, BODY_BYTES_MAX).await?);
    let id = request.as_ref().map_or_default(|request| request["id"].clone());
    let answered = blocking::run(None, move |cancel| {
        let request = request.map_err(|error| Fault(-32700, error.to_string()));
        Ok(request
            .and_then(|request| dispatch(&caller, &base, Version::of(&headers)?, &request, cancel)))
    });
    Ok(Json(match answered.await? {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(Fault(code, message)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
    }))
}

fn dispatch(
    caller: &Caller,
    base: &BaseUrl,
    version: Version,
    request: &Value,
    cancel: &Cancel,
) -> Result<Value, Fault> {
    let (Some(method), params, Some("2.0")) =
        (request["method"].as_str(), &request["params"], request["jsonrpc"].as_str())
    else {
        return Err(Fault(-32600, "this is not a JSON-RPC 2.0 request".into()));
    };
    let is = |current: &str, legacy: &str| {
        method == if version == Version::Current { current } else { legacy }
    };
    let named = || Task::find(caller, &params["id"], cancel);
    if is("SendMessage", "message/send") {
        let task = send(caller, params, cancel)?.render(version);
        Ok(if version == Version::Current { json!({"task": task}) } else { task })
    } else if is("GetTask", "tasks/get") {
        Ok(named()?.render(version))
    } else if is("CancelTask", "tasks/cancel") {
        Ok(named()?.end(caller)?.render(version))
    } else if is("ListTasks", "tasks/list") {
        list(caller, params, version)
    } else if is("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard") {
        Ok(card::card(base, version, &caller.tools()?))
    } else if is("SendStreamingMessage", "message/stream")
        || is("SubscribeToTask", "tasks/resubscribe")
    {
        Err(Fault(UNSUPPORTED, "this agent does not stream; ask for the task again".into()))
    } else if method.contains("ushNotificationConfig") {
        Err(Fault(-32003, "this agent sends no push notifications".into()))
    } else {
        Err(Fault(
            -32601,
            "there is no such method in this version; 1.0 needs the header `A2A-Version: 1.0`"
                .into(),
        ))
    }
}

fn send(caller: &Caller, params: &Value, cancel: &Cancel) -> Result<Task, Fault> {
    let (message, configuration) = (&params["message"], &params["configuration"]);
    let blocks = configuration["returnImmediately"] != true && configuration["blocking"] != false;
    let mut task = if message["taskId"].is_string() {
        let task = Task::find(caller, &message["taskId"], cancel)?;
        task.is_waiting()
            .then_some(task)
            .ok_or_else(|| Fault(UNSUPPORTED, "that task takes no further message".into()))?
    } else {
        let invalid = |why: &str| Fault(INVALID_PARAMS, why.into());
        let skill = [message, params]
            .into_iter()
            .find_map(|holder| holder["metadata"]["skill_id"].as_str());
        let tool = skill.ok_or_else(|| invalid("name a skill in `metadata.skill_id`"))?;
        let mut args = match message["parts"].as_array().map(Vec::as_slice) {
            Some([part]) if part["data"].is_object() => {
                part["data"].as_object().cloned().unwrap_or_default()
            }
            _ => {
                return Err(Fault(
                    -32005,
                    "send one data part, which holds the skill's arguments".into(),
                ));
            }
        };
        // Protobuf's JSON has only doubles.
        args.values_mut().for_each(whole_numbers);
        if !blocks && task::is_command(tool) {
            args.entry("wait").or_insert(0.into());
        }
        let key = message["messageId"]
            .as_str()
            .filter(|id| !id.is_empty())
            .ok_or_else(|| invalid("`messageId` is missing"))?;
        let context = message["contextId"].as_str().filter(|id| !id.is_empty());
        let request = Request {
            tool: tool.into(),
            args,
            key: Some(format!("{KEY_START}{key}")),
            correlation_id: context.map(String::from),
            ..Request::default()
        };
        let reply = caller.call(request, cancel)?;
        let entry = reply
            .entry()
            .ok_or_else(|| invalid(reply.0["refused"].as_str().unwrap_or_default()))?;
        let task = Task::answered(caller, entry, reply)?;
        // A message that is sent again gets the first answer, which may be old by now.
        if blocks { task } else { task.at_a_glance(caller)? }
    };
    while blocks && task.is_working() && !cancel.is_cancelled() {
        task = task.await_job(caller, true, cancel)?;
    }
    Ok(task)
}

/// It makes no call, so a task that has been approved goes on only once it is asked for.
fn list(caller: &Caller, params: &Value, version: Version) -> Result<Value, Fault> {
    let before = match params["pageToken"].as_str().filter(|token| !token.is_empty()) {
        Some(token) => token.parse().map_err(|_| {
            Fault(INVALID_PARAMS, "that is not a page token of this agent's".into())
        })?,
        None => u64::MAX,
    };
    let size = params["pageSize"].as_u64().unwrap_or(PAGE_DEFAULT).clamp(1, 100);
    let (page, mut tasks) = (caller.own_calls(before, KEY_START)?, Vec::new());
    for &entry in &page.items {
        let mut task = Task::as_it_stands(caller, entry)?.at_a_glance(caller)?.render(version);
        if params["includeArtifacts"] != true {
            task.as_object_mut().map(|fields| fields.remove("artifacts"));
        }
        let fits = |wanted: &Value, value: &Value| wanted.is_null() || wanted == value;
        tasks.extend(
            (fits(&params["contextId"], &task["contextId"])
                && fits(&params["status"], &task["status"]["state"]))
            .then_some(task),
        );
    }
    let total = tasks.len();
    tasks.truncate(size as usize);
    let next = match tasks.last() {
        Some(last) if total > tasks.len() => last["id"].clone(),
        _ if page.more => page.next.to_string().into(),
        _ => "".into(),
    };
    Ok(json!({"totalSize": total, "pageSize": size, "nextPageToken": next, "tasks": tasks}))
}

fn whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) =
                number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15)
            {
                *value = (whole as i64).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers),
        _ => {}
    }
}

impl Version {
    fn of(headers: &HeaderMap) -> Result<Self, Fault> {
        let given =
            headers.get("a2a-version").map_or_default(|version| version.to_str().unwrap_or("?"));
        match given.split('.').take(2).collect::<Vec<_>>()[..] {
            [""] | ["0", "3"] => Ok(Self::Legacy),
            ["1", "0"] => Ok(Self::Current),
            _ => Err(Fault(-32009, "this agent speaks versions 1.0 and 0.3".into())),
        }
    }
}

impl From<world_kernel::Error> for Fault {
    fn from(error: world_kernel::Error) -> Self {
        let Failure { class, message } = error.into();
        Self(
            match class {
                Class::NotFound => TASK_NOT_FOUND,
                Class::Internal | Class::Unavailable => -32603,
                _ => INVALID_PARAMS,
            },
            message,
        )
    }
}
