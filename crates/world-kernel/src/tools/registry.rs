//! The published tools. A version never changes; a name moves from one to another.

use std::{fs::File, io::Read, path::Path};

use serde::{Deserialize, Serialize};
use world_core::{Digest, escape};
use world_lang::SOURCE_BYTES_MAX;
use world_store::{Entry, Store, Transaction};

use super::{Right, Toolbox, Version, Vetted, manifest::name_for, read_manifest};
use crate::{
    Error, Event, Project, Result, broker::Origin, error::At, lock::Lock, state::required,
};

const TOOLS: &str = "tools";
const PUBLISHED_MAX: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {
    pub id: String,
    pub name: String,
    pub version: Digest,
    /// Of its revision, from 1.
    pub number: usize,
    /// The entry of each revision.
    pub entries: Vec<u64>,
    pub access: Option<Right>,
    pub effects: Vec<String>,
    pub retired: bool,
}

impl Project {
    /// Vets and publishes a manifest on the host. A tool that has not changed gets no new revision.
    pub fn publish(&self, manifest: &Path) -> Result<(Vec<Vetted>, Vec<Published>)> {
        let mut read = |path: &Path| {
            let mut text = String::new();
            File::open(path)
                .and_then(|file| file.take(SOURCE_BYTES_MAX as u64 + 1).read_to_string(&mut text))
                .at(path)?;
            Ok(text)
        };
        let vetted = self.vet(&read_manifest(manifest, &mut read)?)?;
        let published = self.publish_locked(&self.lock()?, &vetted, None)?;
        Ok((vetted, published))
    }

    /// Makes an earlier revision's version the present one, as a new revision.
    pub fn revert_tool(&self, name: &str, number: usize) -> Result<Published> {
        let (lock, tool) = (self.lock()?, self.required_tool(name)?);
        let missing =
            || Error::refused(format!("{} has the revisions 1 to {}", tool.name, tool.number), "");
        let entry =
            number.checked_sub(1).and_then(|at| tool.entries.get(at)).ok_or_else(missing)?;
        let Event::ToolPublished { tool: earlier, .. } = Event::of(&self.store.entry(*entry)?)?
        else {
            return Err(missing());
        };
        self.publish_locked(&lock, &[*earlier], None)?.pop().ok_or_else(missing)
    }

    pub fn retire(&self, name: &str) -> Result<Published> {
        let (lock, tool) = (self.lock()?, self.required_tool(name)?);
        if !tool.retired {
            self.commit(&lock, [Event::ToolRetired { tool: tool.name.clone() }])?;
        }
        Ok(Published { retired: true, ..tool })
    }

    pub fn tool_version(&self, version: Digest) -> Result<Version> {
        Ok(Toolbox::default().load(&self.store, version)?.version.clone())
    }

    pub(crate) fn publish_locked(
        &self,
        lock: &Lock,
        tools: &[Vetted],
        by: Option<&Origin>,
    ) -> Result<Vec<Published>> {
        let all = all_published(&self.store)?;
        let is_new = |tool: &&Vetted| {
            !all.iter().any(|other| other.version == tool.version && !other.retired)
        };
        if all
            .iter()
            .filter(|tool| !tool.retired && tools.iter().all(|new| new.name != tool.name))
            .count()
            + tools.len()
            > PUBLISHED_MAX
        {
            return Err(Error::refused(
                format!("at most {PUBLISHED_MAX} tools can be published"),
                "Retire some.",
            ));
        }
        // A collection of garbage since it was vetted may have taken it.
        tools.iter().try_for_each(|tool| self.store.get(tool.version).map(drop))?;
        let event =
            |tool: &Vetted| Event::ToolPublished { tool: Box::new(tool.clone()), by: by.cloned() };
        self.commit(lock, tools.iter().filter(is_new).map(event))?;
        tools.iter().map(|tool| required(&self.store, TOOLS, &tool.name)).collect()
    }

    fn required_tool(&self, name: &str) -> Result<Published> {
        let missing =
            || Error::refused(format!("no tool named `{}` was published", escape::line(name)), "");
        published(&self.store, &name_for(name))?.ok_or_else(missing)
    }
}

pub fn published(store: &Store, name: &str) -> Result<Option<Published>> {
    Ok(store.row(TOOLS, name)?)
}

pub fn all_published(store: &Store) -> Result<Vec<Published>> {
    Ok(store.rows(TOOLS, u32::MAX)?.into_iter().rev().collect())
}

/// The effects that published tools ask their callers to hold.
pub fn access_effects(store: &Store) -> Result<Vec<String>> {
    Ok(all_published(store)?.into_iter().filter_map(|tool| Some(tool.access?.effect)).collect())
}

pub fn derive(tx: &Transaction, entry: &Entry, event: &Event) -> Result<()> {
    let tool = match event {
        Event::ToolPublished { tool, .. } => {
            let Vetted { id, name, version, access, effects, .. } = (**tool).clone();
            let mut entries = published(tx, &name)?.map_or_default(|before| before.entries);
            entries.push(entry.index);
            Published {
                id,
                name,
                version,
                number: entries.len(),
                entries,
                access,
                effects,
                retired: false,
            }
        }
        Event::ToolRetired { tool } => Published { retired: true, ..required(tx, TOOLS, tool)? },
        _ => return Ok(()),
    };
    Ok(tx.set_row(TOOLS, &tool.name, &tool)?)
}
