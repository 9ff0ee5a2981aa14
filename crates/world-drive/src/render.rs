//! Fills in a request's variables. Each value is escaped for where it goes, so it stays data.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use world_sim::{
    event::{Event, Field},
    program::{Body, Json, Piece, Request, Template, Unit, Variable},
};

use crate::exchange::Sent;

const IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The scenario's own text keeps its `/`, `?`, `&` and `%`.
const IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');

/// What the variables stand for. Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Default)]
pub struct Bindings<'a> {
    pub world: &'a str,
    pub now: i128,
    pub event: Option<(&'a Event, i128)>,
    pub rule: Option<&'a str>,
    pub entity: Option<&'a str>,
}

impl Bindings<'_> {
    pub fn request(&self, request: &Request) -> Result<Sent, String> {
        let mut headers = Vec::new();
        for (name, template) in &request.headers {
            let value = self.text(template);
            if value.contains(|c: char| c.is_control() && c != '\t') {
                return Err(format!("the header {name} cannot hold `{}`", value.escape_debug()));
            }
            headers.push((name.clone(), value));
        }
        let (content_type, body) = match &request.body {
            Some(Body::Json(json)) => ("application/json", self.json(json).to_string()),
            Some(Body::Form(fields)) => ("application/x-www-form-urlencoded", self.form(fields)),
            Some(Body::Text(text)) if text.is_bare => {
                ("text/plain; charset=utf-8", self.text(text))
            }
            Some(Body::Text(text)) => {
                ("text/plain; charset=utf-8", self.join(text, str::to_owned, within_quotes))
            }
            None => ("", String::new()),
        };
        let is_typed = headers.iter().any(|(name, _)| name == "content-type");
        if request.body.is_some() && !request.method.is_empty() && !is_typed {
            headers.push(("content-type".into(), content_type.into()));
        }
        Ok(Sent { method: request.method.clone(), path: self.path(&request.path)?, headers, body })
    }

    pub fn path(&self, template: &Template) -> Result<String, String> {
        let path = self.join(template, |text| encoded(text, IN_PATH), |it| encoded(it, IN_VALUE));
        // Servers resolve these even when they are escaped.
        let mut segments = path.split('?').take(1).flat_map(|path| path.split('/'));
        match segments.find(|segment| matches!(*segment, "." | "..")) {
            Some(dots) => Err(format!("`{dots}` cannot be a part of the path {path}")),
            None => Ok(path),
        }
    }

    pub fn text(&self, template: &Template) -> String {
        self.join(template, str::to_owned, str::to_owned)
    }

    fn form(&self, fields: &[(Template, Template)]) -> String {
        let part = |template| encoded(&self.text(template), IN_VALUE);
        let fields = fields.iter().map(|(name, value)| format!("{}={}", part(name), part(value)));
        fields.collect::<Vec<_>>().join("&")
    }

    fn json(&self, json: &Json) -> Value {
        match json {
            Json::Fixed(value) => value.clone(),
            Json::Text(text) => match text.variables().next().filter(|_| text.is_bare) {
                Some(variable) => self.value(variable),
                None => self.text(text).into(),
            },
            Json::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Json::Map(entries) => {
                entries.iter().map(|(k, v)| (self.text(k), self.json(v))).collect()
            }
        }
    }

    fn join(
        &self,
        template: &Template,
        written: impl Fn(&str) -> String,
        escaped: impl Fn(&str) -> String,
    ) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => written(text),
            Piece::Variable(variable) => {
                escaped(&as_text(&self.value(variable)).unwrap_or_default())
            }
        };
        template.pieces.iter().map(piece).collect()
    }

    fn value(&self, variable: &Variable) -> Value {
        match (variable, self.event) {
            (Variable::World, _) => self.world.into(),
            (Variable::Rule, _) => self.rule.into(),
            (Variable::Entity, _) => self.entity.into(),
            (Variable::Now(unit), _) => time(self.now, *unit),
            (Variable::EventTime(unit), Some((_, stamp))) => time(stamp, *unit),
            (Variable::Event(Field::Payload(keys)), Some((event, _))) => match &keys[..] {
                [] => event.payload.to_value(),
                _ => event.payload.get(keys).cloned().unwrap_or_default(),
            },
            (Variable::Event(field), Some((event, _))) => event.get(field).as_name().into(),
            (_, None) => Value::Null,
        }
    }
}

/// Text as it is, and anything else but null as JSON.
pub fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn time(nanoseconds: i128, unit: Unit) -> Value {
    match unit {
        Unit::Timestamp => {
            jiff::Timestamp::from_nanosecond(nanoseconds).ok().map(|it| it.to_string()).into()
        }
        Unit::Milliseconds => i64::try_from(nanoseconds.div_euclid(1_000_000)).ok().into(),
        Unit::Nanoseconds => i64::try_from(nanoseconds).ok().into(),
    }
}

fn encoded(text: &str, escaped: &'static AsciiSet) -> String {
    utf8_percent_encode(text, escaped).to_string()
}

/// So that a value can end neither its line nor the quotes around it.
fn within_quotes(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;
    use world_sim::Selection;

    use super::*;

    fn rendered(request: &str, value: &str) -> Result<Sent, String> {
        let text = format!(
            "id: s\nclock: {{horizon: 1s}}\nroles: [{{id: r}}]\n\
             events: [{{at: 0, source: s, kind: k, payload: {{v: x, n: 7}}}}]\n\
             actors: [{{id: a, role: r, rules: [{{id: d, on: k, options: [y, n]}}]}}]\n\
             system: {{start: [p], port: 1, decisions: {{d: {{}}}}, send: {{k: {request}}}}}"
        );
        let loaded = world_sim::load(&text, &[], Selection::Listed);
        let scenario = loaded.scenario.unwrap_or_else(|| panic!("{:?}", loaded.diagnostics));
        let payload = world_sim::payload::Payload::of(json!({"v": value, "n": 7}));
        let event = Event { payload, ..scenario.truth[0].clone() };
        let bindings =
            Bindings { now: 1_500_000_000, event: Some((&event, 0)), ..Default::default() };
        bindings.request(&scenario.system.as_ref().unwrap().send["k"])
    }

    #[test]
    fn a_bare_variable_keeps_its_type() {
        let request = r#"{post: /, json: [$payload.n, "${payload.n}", "$$$id.", $now, $now_ms]}"#;
        let body = rendered(request, "").unwrap().body;
        assert_eq!(body, r#"[7,"7","$k-001.","1970-01-01T00:00:01.5Z",1500]"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn any_value_stays_data(value in r#"[./?#&=%+"\\\r\n $a-c{}é\x00]{0,6}"#) {
            let decoded = |text: &str| percent_decode_str(text).decode_utf8().unwrap().into_owned();
            match rendered(r#"{post: "/a/$payload.v/b?q=$payload.v&r"}"#, &value) {
                Ok(sent) => {
                    let parts: Vec<_> = sent.path.split(['/', '?', '&', '=', '#']).map(decoded).collect();
                    prop_assert_eq!(parts, ["", "a", &value, "b", "q", &value, "r"]);
                    prop_assert!(sent.path.parse::<hyper::Uri>().is_ok());
                }
                Err(_) => prop_assert!(value == "." || value == ".."),
            }
            let body = |request| rendered(request, &value).unwrap().body;
            let json = body(r#"{post: /, json: {$payload.v: "<$payload.v>"}}"#);
            prop_assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), json!({&value: format!("<{value}>")}));
            let form = body("{post: /, form: {a: $payload.v, b: c}}");
            let fields: Vec<_> = form.split(['&', '=', '+']).map(decoded).collect();
            prop_assert_eq!(fields, ["a", &value, "b", "c"]);
            let text = body(r#"{post: /, text: '"$payload.v"'}"#);
            prop_assert_eq!(&serde_json::from_str::<String>(&text).unwrap(), &value);
            let header = rendered("{get: /, headers: {X-V: $payload.v}}", &value);
            prop_assert_eq!(header.is_err(), value.contains(['\r', '\n', '\0']));
        }
    }
}
