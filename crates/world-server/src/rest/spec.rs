//! The OpenAPI description of the route table.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::{Answer, Health, Kind, routes};
use crate::failure::Failed;

const FAILURES: [(&str, &str); 11] = [
    ("400", "The request is malformed"),
    ("401", "The token is missing, unknown, expired or revoked"),
    ("403", "The token may not do that"),
    ("404", "There is no such thing, or it is another's"),
    ("408", "The deadline passed before anything was done"),
    ("409", "The revision is not the present one, or the host is in conflict"),
    ("413", "The body is too large"),
    ("422", "The tool would not do it"),
    ("429", "The token's rate is used up"),
    ("500", "World or its machine failed"),
    ("503", "The server is busy or shutting down"),
];

pub fn openapi() -> Value {
    let mut schemas = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let content = |schema: Value| json!({"application/json": {"schema": schema}});
    let failed = json!(schemas.subschema_for::<Failed>());
    let health = json!({"description": "It is up", "content": content(json!(schemas.subschema_for::<Health>()))});
    let refusal = |about: &str| json!({"description": about, "content": content(failed.clone())});
    let mut paths = json!({"/v1/health": {"get": {"operationId": "get_health", "summary": "Whether the server is up", "security": [], "responses": {"200": health, "429": refusal("Too many requests have no token")}}}});
    for route in routes::ALL {
        let is_call = route.path == "/v1/calls";
        let answer = match route.answer {
            Answer::Json(describe, _) | Answer::Brief(describe, _) => {
                content(json!(describe(&mut schemas)))
            }
            Answer::Stream(kind, _) => json!({kind: {}}),
        };
        let failure = if is_call {
            json!({"anyOf": [failed, answer["application/json"]["schema"]]})
        } else {
            failed.clone()
        };
        let failures = FAILURES.iter().filter(|(status, _)| is_call || *status != "422");
        let mut responses: Map<_, _> = failures
            .map(|(status, about)| {
                (
                    (*status).into(),
                    json!({"description": about, "content": content(failure.clone())}),
                )
            })
            .collect();
        responses.extend(is_call.then(|| {
            ("202".into(), json!({"description": "It waits for a person", "content": answer}))
        }));
        responses.insert("200".into(), json!({"description": route.summary, "content": answer}));
        let parameters = route.parameters.iter().map(|parameter| {
            let schema = match parameter.kind {
                Kind::Count => json!({"type": "integer", "minimum": 0}),
                Kind::Text => json!({"type": "string", "minLength": 1}),
                Kind::Digest => json!({"type": "string", "pattern": "^sha256:[0-9a-f]{64}$"}),
            };
            let place = parameter.place(route);
            json!({"name": parameter.name, "in": place, "required": place == "path", "description": parameter.about, "schema": schema})
        });
        let id = format!(
            "{}{}",
            route.method,
            route.path["/v1".len()..].replace(['{', '}'], "").replace('/', "_")
        );
        let mut operation = json!({"operationId": id, "summary": route.summary, "parameters": Value::from_iter(parameters), "responses": responses});
        if let Some(describe) = route.body {
            operation["requestBody"] =
                json!({"required": true, "content": content(json!(describe(&mut schemas)))});
        }
        paths[route.path][route.method] = operation;
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "World", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}
