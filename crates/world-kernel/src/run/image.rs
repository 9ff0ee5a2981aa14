//! Running in a container: the image stands in for the host's system and toolchains.

use std::{os::fd::AsFd, sync::Arc};

use world_core::Raw;
use world_sandbox::{
    Layout, Limits, Sandbox,
    driver::{Chosen, Driver, Image, Setting},
};

use super::{SEEDS, Site, view::View};
use crate::{Policy, Project, Result, claim, lock::Lock, project::new_id};

/// Of the host's variables, the others name its programs, folders and locales.
const KEPT: [&str; 6] = ["HOME", "TERM", "COLORTERM", "NO_COLOR", "TZ", "CI"];
const PATH_DEFAULT: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

impl View {
    /// Call this before anything is added to a new view.
    pub fn use_image(&mut self, image: Image, policy: &Policy) {
        self.shown.retain(|_, shown| shown.required);
        self.env.retain(|name, value| {
            let name = name.to_string_lossy();
            KEPT.contains(&&*name)
                || name.starts_with("GIT_")
                || policy.env.contains(&*name)
                || value.starts_with(SEEDS)
        });
        let own = image.env.iter().filter_map(|variable| variable.split_once('='));
        for (name, value) in own.chain([("PATH", PATH_DEFAULT)]) {
            self.env.entry(Raw::new(name)).or_insert_with(|| Raw::new(value));
        }
        self.image = Some((image, policy.limits));
    }

    pub fn driver(&self) -> Chosen {
        self.image.as_ref().map_or(Chosen::Native, |(image, _)| Chosen::Docker(image.clone()))
    }
}

impl Project {
    /// The container is claimed for as long as its sandbox lives.
    pub(super) fn start_container(
        &self,
        lock: &Lock,
        (image, limits): &(Image, Limits),
        layout: &Layout,
    ) -> Result<Sandbox> {
        let (driver, guards) =
            (Chosen::Docker(image.clone()), image.guards(limits, self.state.as_fd())?);
        let (id, programs) = (new_id(), self.programs());
        let (folder, report) = (claim::folder(&self.state_path, &id), Arc::new(drop));
        let setting = Setting {
            layout,
            enforced: &guards.enforced,
            id: &id,
            folder: &folder,
            is_reused: false,
            programs: &programs,
            report,
        };
        let start = || {
            let claimed =
                self.claim(lock, &driver, &setting, driver.claim(&setting)?.unwrap_or_default())?;
            Ok(driver.start(&setting, Some(&claimed.claim.plan))?.sandbox)
        };
        start().inspect_err(|_| drop(self.release_abandoned_claims(lock, false)))
    }

    /// Removes the container, unless another command is still in it.
    pub(super) fn leave_container(&self, site: &Site) -> Result<()> {
        if site.plan.view.image.is_some() {
            if site.is_alone()? {
                Sandbox::await_end(&site.layers.folder)?;
            }
            self.lock()?;
        }
        Ok(())
    }
}
