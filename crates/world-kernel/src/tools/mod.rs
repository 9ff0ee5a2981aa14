//! Tools: transitions with a descriptor, built in or published.

mod arguments;
mod built_in;
mod manifest;
mod registry;
mod vet;
mod z3;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, OnceLock},
};

pub use manifest::{imported_file, read_manifest};
pub use registry::{Published, access_effects, derive};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use vet::{Findings, Vetted};
use world_core::{Digest, diagnostic::nearest, escape, locked};
use world_lang::{SEMANTICS_EPOCH, Source, Transition};
use world_store::{Blob, Store};
pub use z3::Z3;

use crate::{
    Result,
    broker::{
        Denial,
        effect::{self, APPROVE, Scoping},
        grant::Target,
        ledger::Ledger,
    },
};

/// One entry of a manifest, less its source.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Descriptor {
    pub id: String,
    #[serde(default)]
    pub title: String,
    pub description: String,
    pub input_schema: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub output_schema: Value,
    /// What a session must hold to see it. Left out, any session does.
    pub access: Option<Right>,
    #[serde(default)]
    pub declared_effects: Vec<Right>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Right {
    pub effect: String,
    pub scope: String,
    pub cost: u64,
}

/// All that a call and its replay depend on. It is stored as one object, whose digest names the version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub descriptor: Descriptor,
    pub source: String,
    /// What the source imports besides `std/`, which only a built-in tool does.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, String>,
    pub semantics_epoch: u32,
}

pub struct Tool {
    /// As clients are given it.
    pub name: String,
    version: Version,
    blob: OnceLock<Blob>,
    transition: OnceLock<Result<Transition, String>>,
}

/// A tool as a client sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub title: String,
    pub description: String,
    pub input_schema: Value,
    pub effects: Vec<String>,
    pub read_only: bool,
    pub built_in: bool,
}

/// The published versions that a session has loaded.
#[derive(Default)]
pub struct Toolbox(Mutex<HashMap<Digest, Arc<Tool>>>);

impl std::ops::Deref for Tool {
    type Target = Version;

    fn deref(&self) -> &Version {
        &self.version
    }
}

impl Tool {
    pub fn new(version: Version) -> Self {
        Self {
            name: manifest::name_for(&version.descriptor.id),
            version,
            blob: OnceLock::new(),
            transition: OnceLock::new(),
        }
    }

    pub fn blob(&self) -> &Blob {
        self.blob.get_or_init(|| Blob::new(json!(self.version).to_string().into_bytes()))
    }

    pub fn digest(&self) -> Digest {
        self.blob().digest()
    }

    pub fn transition(&self) -> Result<&Transition, String> {
        let compile = || {
            if self.semantics_epoch != SEMANTICS_EPOCH {
                return Err(format!(
                    "it was written for semantics epoch {}, and this World has {SEMANTICS_EPOCH}",
                    self.semantics_epoch
                ));
            }
            let source = Source::new(format!("{}.ail", self.name), &self.source);
            let compiled = Transition::link(source, &self.modules);
            compiled.map_err(|report| {
                report
                    .problems()
                    .iter()
                    .take(20)
                    .map(|problem| problem.render(false))
                    .collect::<Vec<_>>()
                    .join("\n")
            })
        };
        self.transition.get_or_init(compile).as_ref().map_err(String::clone)
    }

    pub(crate) fn is_built_in(&self) -> bool {
        !self.modules.is_empty()
    }

    /// A published transition checks its own arguments, as AILANG World's do.
    pub(crate) fn check_arguments(&self, args: &Value) -> Result<(), String> {
        if self.is_built_in() {
            arguments::check(&self.descriptor.input_schema, args)
        } else {
            Ok(())
        }
    }

    /// Budgets do not count, so that a tool stays listed when its budget is gone.
    pub(crate) fn is_accessible(&self, ledger: &Ledger) -> bool {
        let Descriptor { access, declared_effects, .. } = &self.descriptor;
        access.as_ref().is_none_or(|access| match effect::scoping(&access.effect) {
            Scoping::Named if access.effect != effect::STATUS => {
                ledger.decide(&access.effect, &Target::Scope(access.scope.clone()), 0).is_ok()
            }
            _ => {
                ledger.holds(&access.effect)
                    || (access.effect == APPROVE
                        && declared_effects.first().is_some_and(|own| ledger.holds(&own.effect)))
            }
        })
    }

    /// Where the plan's own effects will be denied, that says more, so it is left to them.
    pub(crate) fn denied_access(&self, ledger: &Ledger) -> Option<(Right, Denial)> {
        let is_declared = |access: &&Right| {
            self.descriptor.declared_effects.iter().any(|own| own.effect == access.effect)
        };
        match self
            .descriptor
            .access
            .as_ref()
            .filter(|access| !is_declared(access) && !self.is_accessible(ledger))
        {
            Some(access) => ledger
                .decide(&access.effect, &Target::Scope(access.scope.clone()), 0)
                .err()
                .map(|denial| (access.clone(), denial)),
            None => None,
        }
    }

    pub fn listed(&self) -> Listed {
        let Descriptor { title, description, input_schema, declared_effects, .. } =
            self.descriptor.clone();
        let mut effects: Vec<_> = declared_effects.into_iter().map(|right| right.effect).collect();
        effects.dedup();
        let reads = [
            effect::READ,
            effect::STATUS,
            effect::CHECK,
            effect::RUN,
            effect::DISCOVER,
            effect::CLI,
        ];
        let read_only = effects.iter().all(|effect| reads.contains(&&**effect));
        Listed {
            name: self.name.clone(),
            title,
            description,
            input_schema,
            effects,
            read_only,
            built_in: self.is_built_in(),
        }
    }
}

impl Toolbox {
    /// By its name or its manifest's id. The inner error says that there is none.
    pub fn find(&self, store: &Store, wanted: &str) -> Result<Result<Arc<Tool>, String>> {
        if let Some(tool) = built_in::ALL.iter().find(|tool| tool.name == wanted) {
            return Ok(Ok(tool.clone()));
        }
        match registry::published(store, &manifest::name_for(wanted))?
            .filter(|tool| tool.name == wanted || tool.id == wanted)
        {
            Some(tool) if tool.retired => Ok(Err(format!("the tool `{}` was retired", tool.name))),
            Some(tool) => self.load(store, tool.version).map(Ok),
            None => {
                let all = self.all(store)?;
                let near = nearest(wanted, all.iter().map(|tool| &*tool.name))
                    .map(|near| format!("; did you mean `{near}`?"));
                Ok(Err(format!(
                    "there is no tool named `{}`{}",
                    escape::line(wanted),
                    near.unwrap_or_default()
                )))
            }
        }
    }

    pub fn all(&self, store: &Store) -> Result<Vec<Arc<Tool>>> {
        let published = registry::all_published(store)?.into_iter().filter(|tool| !tool.retired);
        built_in::ALL
            .iter()
            .cloned()
            .map(Ok)
            .chain(published.map(|tool| self.load(store, tool.version)))
            .collect()
    }

    pub fn load(&self, store: &Store, version: Digest) -> Result<Arc<Tool>> {
        if let Some(tool) = locked(&self.0).get(&version) {
            return Ok(tool.clone());
        }
        let tool = Arc::new(Tool::new(
            serde_json::from_slice(&store.get(version)?).map_err(std::io::Error::from)?,
        ));
        locked(&self.0).insert(version, tool.clone());
        Ok(tool)
    }
}
