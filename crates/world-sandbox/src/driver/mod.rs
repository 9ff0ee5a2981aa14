//! The ways to make a sandbox of a [`Layout`]. Each ends in the same init and keepers, so commands,
//! terminals, limits, observation and the gateway are written once.

mod android;
mod docker;

use std::{any::Any, os::fd::BorrowedFd, path::Path, sync::Arc};

pub use android::{Device, parse_device_socket, parse_serial};
pub use docker::Image;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Enforced, Guards, Layout, Limits, Prepared, Programs, Result, Sandbox, Seen};

pub trait Driver {
    /// Settles how each limit will be kept, or refuses. `disk` is on the disk that will hold the layers.
    fn guards(&self, limits: &Limits, disk: BorrowedFd) -> Result<Guards> {
        Guards::new(limits, disk)
    }

    /// Describes what [`Driver::start`] will make that does not die with its caller, if anything.
    /// The caller stores this first, and at the end or after a crash gives it to [`Driver::release`].
    fn claim(&self, _: &Setting) -> Result<Option<Value>> {
        Ok(None)
    }

    fn start(&self, setting: &Setting, claim: Option<&Value>) -> Result<Live>;

    /// Removes what was claimed, and nothing that differs from it. It may be repeated, and after an
    /// error it should be. It returns why something was left for good.
    fn release(&self, _claim: &Value, _: &Programs) -> Result<Option<String>> {
        Ok(None)
    }

    /// What has gone wrong beyond the sandbox, if anything.
    fn trouble(&self) -> Option<String> {
        None
    }
}

pub struct Setting<'a> {
    pub layout: &'a Layout,
    pub enforced: &'a Enforced,
    /// Unique, and fit to name a file.
    pub id: &'a str,
    /// The driver's own from its start to its release, on the disk of the layers.
    pub folder: &'a Path,
    /// Whether an earlier run used what this one will.
    pub is_reused: bool,
    pub programs: &'a Programs,
    pub report: Arc<dyn Fn(Seen) + Send + Sync>,
}

pub struct Live {
    pub sandbox: Sandbox,
    /// What must last until the release.
    pub beside: Box<dyn Any>,
}

/// A driver with its settings, as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Chosen {
    #[default]
    Native,
    Docker(Image),
    Android(Device),
}

struct Native;

impl Driver for Native {
    fn start(&self, setting: &Setting, _: Option<&Value>) -> Result<Live> {
        let sandbox = Prepared::launch()?.build(setting.layout)?;
        sandbox.await_built().map(|()| Live { sandbox, beside: Box::new(()) })
    }
}

impl Chosen {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Docker(_) => "docker",
            Self::Android(_) => "android",
        }
    }
}

impl std::ops::Deref for Chosen {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Native => &Native,
            Self::Docker(image) => image,
            Self::Android(device) => device,
        }
    }
}
