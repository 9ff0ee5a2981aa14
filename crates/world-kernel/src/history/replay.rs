//! Runs every recorded plan again, with each effect answered from its record.

use serde::Serialize;
use serde_json::Value;
use world_core::Digest;

use super::index;
use crate::{
    Error, Event, Project, Result,
    broker::{
        Call,
        plan::{self, Plan, refusal},
    },
    tools::Toolbox,
};

#[derive(Debug, Default, Serialize)]
pub struct Replayed {
    pub calls: u64,
    /// Calls that were refused before they were planned, or lost before they were answered.
    pub without_plan_or_answer: u64,
    /// Entries whose objects were erased, or masked in a way that changes the plan.
    pub unreplayable: Vec<u64>,
    pub divergence: Option<Divergence>,
}

#[derive(Debug, Serialize)]
pub struct Divergence {
    pub entry: u64,
    /// `record`, `plan`, `effects` or `output`.
    pub stage: &'static str,
    pub detail: String,
}

impl Project {
    /// Stops at the first divergence. With no workspace named, it takes the whole log.
    pub fn replay(&self, name: Option<&str>) -> Result<Replayed> {
        let workspace = name.map(|name| self.recent_workspace(Some(name))).transpose()?;
        let lineage = workspace.map(|id| index::lineage(&self.store, &id)).transpose()?;
        let first = lineage
            .iter()
            .flatten()
            .last()
            .map(|(id, _)| index::fork(&self.store, id))
            .transpose()?;
        let (toolbox, mut replayed) = (Toolbox::default(), Replayed::default());
        for entry in first.map_or(0, |fork| fork.entry)..self.store.log_size()? {
            let is_wanted = |call: &Call| {
                lineage.as_ref().is_none_or(|all| {
                    all.iter().any(|(id, last)| *id == call.workspace && entry <= *last)
                })
            };
            let found = match self
                .store
                .entry(entry)
                .map_err(Error::from)
                .and_then(|entry| Event::of(&entry))
            {
                Ok(Event::CallFinished(call)) if is_wanted(&call) => {
                    if call.plan.is_none() || call.output.is_none() {
                        replayed.without_plan_or_answer += 1;
                        continue;
                    }
                    self.diverges(&toolbox, &call).map(|found| (found, call.masked))
                }
                Ok(_) => continue,
                Err(error) => Err(error),
            };
            let (stage, detail) = match found {
                Ok((None, _)) => {
                    replayed.calls += 1;
                    continue;
                }
                Ok((Some(_), true)) => {
                    replayed.unreplayable.push(entry);
                    continue;
                }
                Ok((Some(found), false)) => found,
                Err(Error::Store(world_store::Error::MissingObject(object)))
                    if self.is_forgotten(object)? =>
                {
                    replayed.unreplayable.push(entry);
                    continue;
                }
                Err(Error::Store(error)) if error.is_damage() => ("record", error.to_string()),
                Err(error) => return Err(error),
            };
            replayed.divergence = Some(Divergence { entry, stage, detail });
            break;
        }
        Ok(replayed)
    }

    fn diverges(&self, toolbox: &Toolbox, call: &Call) -> Result<Option<(&'static str, String)>> {
        let Some(tool) =
            call.version.map(|version| toolbox.load(&self.store, version)).transpose()?
        else {
            return Ok(Some(("record", "it has a plan and no tool".into())));
        };
        let args = self.json(call.input)?;
        let planned = match plan::plan(&tool, &args) {
            Ok(planned) => planned,
            Err(why) => return Ok(Some(("plan", why))),
        };
        if let Some(detail) = self.differs(call.plan, &planned)? {
            return Ok(Some(("plan", detail)));
        }
        let body = match Plan::checked(planned, &tool.descriptor.declared_effects) {
            Ok(plan) => {
                let recorded = call
                    .effects
                    .iter()
                    .map(|effect| (&effect.id, &effect.effect, &effect.scope, effect.cost));
                if !recorded.eq(plan
                    .effects
                    .iter()
                    .map(|effect| (&effect.id, &effect.effect, &effect.scope, effect.cost)))
                {
                    return Ok(Some(("effects", "the recorded effects are not the plan's".into())));
                }
                let outputs = call.effects.iter().map(|effect| {
                    effect.result.map_or(Ok(Value::Null), |result| self.json(result))
                });
                plan.body(&tool, &args, &call.effects, &outputs.collect::<Result<Vec<_>>>()?)
            }
            Err(why) => refusal(why),
        };
        Ok(self.differs(call.output, &body)?.map(|detail| ("output", detail)))
    }

    fn differs(&self, recorded: Option<Digest>, value: &Value) -> Result<Option<String>> {
        let (recorded, now) = (
            recorded.map(|object| self.store.get(object)).transpose()?.unwrap_or_default(),
            value.to_string().into_bytes(),
        );
        let at = recorded.iter().zip(&now).take_while(|(a, b)| a == b).count();
        let around = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[at.saturating_sub(30)..bytes.len().min(at + 30)])
                .into_owned()
        };
        Ok((recorded != now).then(|| {
            format!(
                "at byte {at}, the record has `{}` and the replay `{}`",
                around(&recorded),
                around(&now)
            )
        }))
    }
}
