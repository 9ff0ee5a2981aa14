//! The broker as an MCP server, for every revision that the SDK knows.

mod cancellation;

use std::{sync::Arc, time::Duration};

use axum::{Router, http::request::Parts, middleware};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock,
        GetPromptRequestParams, GetPromptResponse, GetPromptResult, Implementation,
        InitializeRequestParams, InitializeResult, ListPromptsResult, ListToolsResult,
        PaginatedRequestParams, Prompt, PromptArgument, PromptMessage, Role, ServerCapabilities,
        ServerConfig, SubscriptionFilter, Tool, ToolAnnotations,
    },
    service::{NotificationContext, RequestContext, SubscriptionContext},
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use world_gate::prompts;
use world_kernel::{Caller, Cancel, Door, ListedTool, Reply, Request};

use crate::{blocking, front::BODY_BYTES_MAX};

const INSTRUCTIONS: &str = "You work in a sandboxed fork of the project, and may do anything there without asking. \
    Paths are relative to the project's top. Nothing reaches the real project until `request_apply` is approved. \
    `status` shows your goal and your grants. A denial names the grant that was missing, which `request_grant` asks for.";
/// How soon a client hears of a new tool or grant.
const LIST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Mcp {
    /// Over HTTP there is none, since each request brings its own caller.
    door: Option<Arc<dyn Door>>,
    agent: String,
}

/// It keeps no session, so each request is authenticated alone.
pub fn router() -> Router {
    // The front has checked the host and the origin.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(BODY_BYTES_MAX)
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(
        || Ok(Mcp { door: None, agent: String::new() }),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    Router::new()
        .route_service("/mcp", service.clone())
        .route_service("/mcp/", service)
        .route_layer(middleware::from_fn(cancellation::attend))
}

impl Mcp {
    pub fn new(door: Arc<dyn Door>, agent: String) -> Self {
        Self { door: Some(door), agent }
    }

    fn door(&self, context: &RequestContext<RoleServer>) -> Result<Arc<dyn Door>, ErrorData> {
        let caller = || {
            context
                .extensions
                .get::<Parts>()?
                .extensions
                .get::<Caller>()
                .map(|caller| Arc::new(caller.clone()) as _)
        };
        self.door.clone().or_else(caller).ok_or_else(|| trouble("there is no token"))
    }

    /// Calls `announce` at each change to the list of tools, until it fails.
    async fn watch_tools<F: Future<Output = bool>>(&self, announce: impl Fn() -> F) {
        let Some(door) = &self.door else { return };
        let mut known = tools(door.clone()).await.ok();
        loop {
            tokio::time::sleep(LIST_INTERVAL).await;
            let now = tools(door.clone()).await.ok();
            if now != known && !announce().await {
                return;
            }
            known = now;
        }
    }
}

impl ServerHandler for Mcp {
    fn get_info(&self) -> ServerConfig {
        let tools = ServerCapabilities::builder().enable_prompts().enable_tools();
        ServerConfig::new(if self.door.is_some() {
            tools.enable_tool_list_changed().build()
        } else {
            tools.build()
        })
        .with_server_info(Implementation::new("world", env!("CARGO_PKG_VERSION")))
        .with_instructions(INSTRUCTIONS)
    }

    /// Later requests are answered in the revision that was agreed on, not in the one that was asked for.
    async fn initialize(
        &self,
        mut hello: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        let agreed = self.negotiate_initialize(&hello)?;
        hello.protocol_version = agreed.protocol_version.clone();
        context.peer.set_peer_info(hello);
        Ok(agreed)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(
            tools(self.door(&context)?).await?.into_iter().map(describe).collect(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let meta = |name: &str| context.meta.get(&format!("world/{name}"));
        let unfit =
            |name| ErrorData::invalid_params(format!("`world/{name}` has the wrong type"), None);
        let text = |name| {
            meta(name)
                .map(|value| value.as_str().map(String::from).ok_or_else(|| unfit(name)))
                .transpose()
        };
        let number =
            |name| meta(name).map(|value| value.as_u64().ok_or_else(|| unfit(name))).transpose();
        let request = Request {
            tool: call.name.into(),
            args: call.arguments.unwrap_or_default(),
            agent: self.agent.clone(),
            key: text("idempotencyKey")?,
            correlation_id: text("correlationId")?,
            causation_id: number("causationId")?,
            revision: number("revision")?,
        };
        let (door, within) =
            (self.door(&context)?, number("deadlineMs")?.map(Duration::from_millis));
        // One client's read takes less time than handing it to another thread and back.
        let is_brief = self.door.is_some() && request.tool == "read";
        // A model sees the text of a failed call, and often nothing of a protocol error.
        let answer = move |cancel: &Cancel| {
            door.call(request, cancel).unwrap_or_else(|error| Reply::of_error(&error))
        };
        let reply = if is_brief {
            answer(&Cancel::within(within))
        } else {
            tokio::select! {
                reply = blocking::run(within, |cancel| Ok(answer(cancel))) => reply.map_err(|failure| trouble(failure.message))?,
                () = context.ct.cancelled() => return Err(trouble("it was cancelled")),
            }
        };
        let content = vec![ContentBlock::text(reply.text())];
        let mut result = if reply.is_error() {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        result.structured_content = Some(reply.0);
        Ok(result.into())
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        let describe = |prompt: &prompts::Prompt| {
            let arguments = prompt.arguments.iter().map(|(name, about)| {
                PromptArgument::new(*name).with_description(*about).with_required(true)
            });
            Prompt::new(prompt.name, Some(prompt.description), Some(arguments.collect()))
        };
        Ok(ListPromptsResult::with_all_items(prompts::ALL.iter().map(describe).collect()))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let text = prompts::render(&request.name, &request.arguments.unwrap_or_default())
            .map_err(|why| ErrorData::invalid_params(why, None))?;
        Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]).into())
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let (server, peer) = (self.clone(), context.peer);
        tokio::spawn(async move {
            server.watch_tools(|| async { peer.notify_tool_list_changed().await.is_ok() }).await
        });
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        tokio::select! {
            () = context.cancelled() => {}
            () = self.watch_tools(|| async { context.sink().notify_tool_list_changed().await.is_ok() }) => context.cancelled().await,
        }
        Ok(())
    }
}

async fn tools(door: Arc<dyn Door>) -> Result<Vec<ListedTool>, ErrorData> {
    blocking::run(None, move |_| Ok(door.tools()?))
        .await
        .map_err(|failure| trouble(failure.message))
}

/// No output schema is declared: a denial or a held call could not meet a tool's own.
fn describe(tool: ListedTool) -> Tool {
    let schema = tool.input_schema.as_object().cloned().unwrap_or_default();
    let mut described = Tool::new(tool.name, tool.description, schema)
        .with_annotations(ToolAnnotations::new().read_only(tool.read_only));
    described.title = Some(tool.title).filter(|title| !title.is_empty());
    described
}

fn trouble(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
