//! Reads the requests of a `system:` block, and checks their variables against the events.

use super::{
    reader::{Fields, Reader},
    shape,
    yaml::Node,
};
use crate::{
    event::{Event, Field, Scalar},
    program::{Body, Json, Piece, Request, Template, Variable},
};

const METHODS: [&str; 5] = ["get", "post", "put", "patch", "delete"];
/// They frame a request, which is not the scenario's to do.
const RESERVED_HEADERS: [&str; 4] =
    ["connection", "content-length", "transfer-encoding", "upgrade"];

/// What the variables of one request can stand for.
#[derive(Clone, Copy, Default)]
pub struct Scope<'e> {
    /// The events that it is made from, if it is made from one.
    pub events: Option<&'e [&'e Event]>,
    pub has_rule: bool,
    pub has_entity: bool,
}

/// What all the requests to one program share.
pub struct Manner {
    pub is_stdio: bool,
    pub headers: Vec<(String, Template)>,
}

pub fn read<'a>(
    reader: &mut Reader<'a>,
    node: &Node<'a>,
    manner: &Manner,
    scope: Scope,
) -> Option<Request> {
    if manner.is_stdio && METHODS.iter().any(|method| node.get(method).is_some()) {
        reader.error("missing-key", node.span(), "this is HTTP, so the system needs a `port`");
        return None;
    }
    let fields =
        reader.fields(node, if manner.is_stdio { &shape::LINE } else { &shape::REQUEST })?;
    let mut request = Request { body: body(reader, &fields), ..Request::default() };
    if !manner.is_stdio {
        let method = reader.one_of(&fields, &METHODS, true)?;
        request.method = method.to_uppercase();
        request.path = path(reader, fields.get(method)?)?;
        request.headers = headers(reader, &fields);
        let common = manner.headers.iter();
        let common = common.filter(|(name, _)| request.headers.iter().all(|(it, _)| it != name));
        request.headers.extend(common.cloned().collect::<Vec<_>>());
        for node in reader.words(&fields, "accept") {
            match node.text().and_then(|it| it.parse().ok()) {
                Some(status @ 200..600) => request.accept.push(status),
                _ => reader.error("out-of-range", node.span(), "a status is from 200 to 599"),
            }
        }
    }
    request.templates().into_iter().for_each(|it| scope.check(reader, it, node));
    Some(request)
}

fn body<'a>(reader: &mut Reader<'a>, fields: &Fields<'_, 'a>) -> Option<Body> {
    Some(match reader.one_of(fields, &["json", "form", "text"], false)? {
        "json" => {
            let (node, span) = (fields.get("json")?, fields.span_of("json"));
            let json = Json::parse(&node.to_value());
            Body::Json(json.map_err(|message| reader.error("bad-template", span, message)).ok()?)
        }
        "form" => {
            let entries = reader.entries(fields, "form").iter();
            let field =
                |[key, value]: &[Node; 2]| template(reader, key).zip(template(reader, value));
            Body::Form(entries.filter_map(field).collect())
        }
        _ => Body::Text(template(reader, fields.get("text")?)?),
    })
}

pub fn template(reader: &mut Reader, node: &Node) -> Option<Template> {
    reader.scalar(node)?;
    let parsed = Template::parse(node.text()?);
    parsed.map_err(|message| reader.error("bad-template", node.span(), message)).ok()
}

pub fn path(reader: &mut Reader, node: &Node) -> Option<Template> {
    let path = template(reader, node)?;
    if !matches!(path.pieces.first(), Some(Piece::Text(text)) if text.starts_with('/')) {
        reader.error("bad-template", node.span(), "a path begins with `/`, and names no host");
    }
    Some(path)
}

pub fn headers<'a>(reader: &mut Reader<'a>, fields: &Fields<'_, 'a>) -> Vec<(String, Template)> {
    let mut headers = Vec::new();
    for [key, value] in reader.entries(fields, "headers") {
        let name = key.text().unwrap_or_default().to_ascii_lowercase();
        let is_token = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if name.is_empty() || !is_token || RESERVED_HEADERS.contains(&&*name) {
            reader.error("bad-header", key.span(), format!("`{name}` cannot be set as a header"));
        }
        headers.extend(template(reader, value).map(|value| (name, value)));
    }
    headers
}

impl Scope<'_> {
    pub fn check(self, reader: &mut Reader, template: &Template, node: &Node) {
        for variable in template.variables() {
            let problem = match (variable, self.events) {
                (Variable::Rule, _) if !self.has_rule => Some("no rule is deciding here".into()),
                (Variable::Entity, _) if !self.has_entity => {
                    Some("no rule with `per` is deciding here".into())
                }
                (Variable::Event(_) | Variable::EventTime(_), None) => {
                    Some("no event is at hand here".into())
                }
                (Variable::Event(field @ Field::Payload(_)), Some(events)) => {
                    let mut lacking = events.iter().filter(|it| it.get(field) == Scalar::Missing);
                    // Alone in JSON it can be null, but within text it would leave a hole.
                    let is_optional = template.is_bare && lacking.clone().count() < events.len();
                    lacking
                        .next()
                        .filter(|_| !is_optional)
                        .map(|it| format!("`{}` lacks it", it.id))
                }
                _ => None,
            };
            if let Some(problem) = problem {
                let message = format!("`{variable}` has no value: {problem}");
                reader.error("bad-template", node.span(), message);
            }
        }
    }
}
