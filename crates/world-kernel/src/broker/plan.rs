//! The calling convention: what a transition is given, and the rules for what it gives back.
//! A live call and a replay both go through here.

use serde::Deserialize;
use serde_json::{Map, Value, json};
pub use world_core::unrepeated::parse;
use world_lang::Limits;

use super::record::{EffectRecord, Status};
use crate::tools::{Right, Tool};

const FORMAT: &str = "world/effect-plan/v1";
const EFFECTS_MAX: usize = 64;
/// Part of what a replay depends on, like the semantics epoch.
const LIMITS: Limits = Limits { steps: 300_000_000, ..Limits::DEFAULT };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    plan: String,
    pub effects: Vec<Planned>,
    #[serde(default)]
    finish: bool,
    #[serde(default)]
    result: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Planned {
    pub id: String,
    pub effect: String,
    pub scope: String,
    pub cost: u64,
    pub payload: Map<String, Value>,
}

/// A tool with no declared effects gives its result at once, which is a plan with nothing to do.
pub fn plan(tool: &Tool, args: &Value) -> Result<Value, String> {
    if tool.descriptor.declared_effects.is_empty() {
        let result = evaluate(tool, &args.to_string())?;
        return Ok(json!({"plan": FORMAT, "effects": [], "finish": false, "result": result}));
    }
    evaluate(tool, &format!(r#"{{"phase":"plan","args":{args}}}"#))
}

impl Plan {
    pub fn checked(plan: Value, declared: &[Right]) -> Result<Self, String> {
        let plan = serde_json::from_value::<Self>(plan).map_err(|error| error.to_string());
        plan.and_then(|plan| plan.check(declared).map(|()| plan))
            .map_err(|why| format!("the tool's plan is invalid: {why}"))
    }

    fn check(&self, declared: &[Right]) -> Result<(), String> {
        let rules = [
            (self.plan == FORMAT, "`plan` must be \"world/effect-plan/v1\""),
            (self.effects.len() <= EFFECTS_MAX, "it has more than 64 effects"),
            (
                self.effects.is_empty() != self.result.is_null(),
                "it must have a result or effects, and not both",
            ),
            (!(self.finish && self.effects.is_empty()), "`finish` needs an effect"),
        ];
        if let Some((_, broken)) = rules.iter().find(|(holds, _)| !holds) {
            return Err((*broken).into());
        }
        for (at, Planned { id, effect, scope, cost, .. }) in self.effects.iter().enumerate() {
            let is_plain = (1..=16).contains(&id.len())
                && id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
            if !is_plain || self.effects[..at].iter().any(|earlier| earlier.id == *id) {
                return Err("ids must be distinct, of 1 to 16 lower-case letters and digits".into());
            }
            if !declared
                .iter()
                .any(|right| (&right.effect, &right.scope, right.cost) == (effect, scope, *cost))
            {
                return Err(format!("the tool did not declare {effect}={scope} at cost {cost}"));
            }
        }
        if self.result.is_null() { Ok(()) } else { check_body(&self.result) }
    }

    /// The answer to the caller: the plan's result, else the finish phase's, else the last handler's.
    pub fn body(
        &self,
        tool: &Tool,
        args: &Value,
        records: &[EffectRecord],
        outputs: &[Value],
    ) -> Value {
        if self.effects.is_empty() {
            return self.result.clone();
        }
        let is_held = records.iter().any(|record| record.status == Status::Held);
        if !self.finish || is_held {
            let last =
                records.iter().zip(outputs).rfind(|(record, _)| record.status != Status::Skipped);
            return last.map_or_else(|| json!({}), |(_, output)| output.clone());
        }
        let results = records.iter().zip(outputs).map(|(record, output)| {
            let status = if record.status == Status::Indeterminate { Status::Failed } else { record.status };
            let output = (status == Status::Ok).then_some(output);
            json!({"id": record.id, "effect": record.effect, "status": status, "record": record.result, "output": output})
        });
        let results = Value::from_iter(results);
        let finished =
            evaluate(tool, &format!(r#"{{"phase":"finish","args":{args},"results":{results}}}"#));
        let checked = finished.and_then(|body| match body.get("effects") {
            Some(_) => Err("a finish phase may not plan effects".into()),
            None => check_body(&body).map(|()| body),
        });
        checked.unwrap_or_else(|why| refusal(format!("the effects were brokered, but {why}")))
    }
}

pub fn refusal(why: impl Into<String>) -> Value {
    json!({"ok": false, "refused": why.into()})
}

fn check_body(body: &Value) -> Result<(), String> {
    match body.as_object() {
        Some(fields) if !fields.contains_key("world") => Ok(()),
        _ => Err("a result must be an object without the key `world`".into()),
    }
}

fn evaluate(tool: &Tool, input: &str) -> Result<Value, String> {
    let text = tool
        .transition()?
        .call(input, LIMITS)
        .map_err(|failure| format!("the tool's transition stopped: {failure}"))?;
    parse(&text).map_err(|error| format!("the tool's transition did not give JSON: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_json_has_one_spelling() {
        assert_eq!(
            parse(r#"{"b": [1, 2.5], "a": {"d": null, "c": true}}"#).unwrap().to_string(),
            r#"{"a":{"c":true,"d":null},"b":[1,2.5]}"#
        );
        assert!(parse(r#"[{"a": 1, "a": 2}]"#).is_err());
    }

    #[test]
    fn each_plan_rule_is_kept() {
        let declared = [Right { effect: "E".into(), scope: "s".into(), cost: 1 }];
        let effect = |id: &str, cost: u64| json!({"id": id, "effect": "E", "scope": "s", "cost": cost, "payload": {}});
        let plan = |effects: Value, finish: bool, result: Value| json!({"plan": FORMAT, "effects": effects, "finish": finish, "result": result});
        assert!(
            Plan::checked(
                plan(json!([effect("a", 1), effect("b", 1)]), true, Value::Null),
                &declared
            )
            .is_ok()
        );
        for (bad, why) in [
            (plan(json!([effect("a", 0)]), false, Value::Null), "did not declare"),
            (plan(json!([effect("a", 1), effect("a", 1)]), false, Value::Null), "distinct"),
            (plan(json!([effect("A", 1)]), false, Value::Null), "lower-case"),
            (plan(json!([effect("a", 1)]), false, json!({})), "not both"),
            (plan(json!([]), false, Value::Null), "a result or effects"),
            (plan(json!([]), true, json!({})), "needs an effect"),
            (plan(json!([]), false, json!({"world": 1})), "`world`"),
            (json!({"plan": FORMAT, "effects": [], "result": {}, "more": 1}), "unknown field"),
            (json!({"plan": "v2", "effects": [], "result": {}}), "`plan` must be"),
        ] {
            assert!(Plan::checked(bad, &declared).err().unwrap().contains(why), "{why}");
        }
    }
}
