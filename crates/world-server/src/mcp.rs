//! The broker as an MCP server, for every revision that the SDK knows.

use std::{sync::Arc, time::Duration};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        InitializeRequestParams, InitializeResult, ListToolsResult, PaginatedRequestParams,
        ServerCapabilities, ServerConfig, SubscriptionFilter, Tool, ToolAnnotations,
    },
    service::{NotificationContext, RequestContext, SubscriptionContext},
};
use tokio::sync::Semaphore;
use world_kernel::{Cancel, Door, ListedTool, Reply, Request};

const INSTRUCTIONS: &str = "You work in a sandboxed fork of the project, and may do anything there without asking. \
    Paths are relative to the project's top. Nothing reaches the real project until `request_apply` is approved. \
    `status` shows your goal and your grants. A denial names the grant that was missing, which `request_grant` asks for.";
/// Further calls wait their turn.
const CALLS_MAX: usize = 32;
/// How soon a client hears of a new tool or grant.
const LIST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Mcp {
    door: Arc<dyn Door>,
    agent: String,
    turns: Arc<Semaphore>,
}

impl Mcp {
    pub fn new(door: Arc<dyn Door>, agent: String) -> Self {
        Self { door, agent, turns: Arc::new(Semaphore::new(CALLS_MAX)) }
    }

    async fn tools(&self) -> Result<Vec<ListedTool>, ErrorData> {
        let door = self.door.clone();
        tokio::task::spawn_blocking(move || door.tools()).await.map_err(trouble)?.map_err(trouble)
    }

    /// Calls `announce` at each change to the list of tools, until it fails.
    async fn watch_tools<F: Future<Output = bool>>(&self, announce: impl Fn() -> F) {
        let mut known = self.tools().await.ok();
        loop {
            tokio::time::sleep(LIST_INTERVAL).await;
            let now = self.tools().await.ok();
            if now != known && !announce().await {
                return;
            }
            known = now;
        }
    }
}

impl ServerHandler for Mcp {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build(),
        )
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
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools().await?.into_iter().map(describe).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let meta = |name: &str| context.meta.get(&format!("world/{name}"));
        let text = |name| match meta(name) {
            None => Ok(None),
            Some(value) => value.as_str().map(|text| Some(text.to_owned())).ok_or_else(|| {
                ErrorData::invalid_params(format!("`world/{name}` must be a string"), None)
            }),
        };
        let request = Request {
            tool: call.name.into(),
            args: call.arguments.unwrap_or_default(),
            agent: self.agent.clone(),
            key: text("idempotencyKey")?,
            correlation_id: text("correlationId")?,
            causation_id: meta("causationId").and_then(serde_json::Value::as_u64),
        };
        let _turn = self.turns.acquire().await.map_err(trouble)?;
        let (door, cancel) = (self.door.clone(), Cancel::default());
        let cancelled = cancel.clone();
        let mut running = tokio::task::spawn_blocking(move || door.call(request, &cancelled));
        let answered = tokio::select! {
            answered = &mut running => answered,
            () = context.ct.cancelled() => {
                cancel.cancel();
                running.await
            }
        };
        // A model sees the text of a failed call, and often nothing of a protocol error.
        let reply = answered.map_err(trouble)?.unwrap_or_else(|error| Reply::of_error(&error));
        let content = vec![ContentBlock::text(reply.text())];
        let mut result = if reply.is_error() {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        result.structured_content = Some(reply.0);
        Ok(result.into())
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
