//! Commands on files that the caller supplies, shown in the project's place. Nothing of the working
//! folder or of `world.yaml` counts. It is no workspace, so no agent can join it, and it logs nothing:
//! its caller keeps the record.
//!
//! ```text
//! cleanrooms/ID/sources     the lower layer, which no command can change
//!              /shared      the layers of the commands
//!              /ID          a copy of those, for one program
//! ```

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use world_core::{Raw, locked};
use world_sandbox::{
    Enforced, Guards, Job, Outcome, Prepared, Sandbox, Secrets, Service, Streams,
    files::{Folder, if_present},
    net::{Attempt, Gateway, Network},
};

use super::{Recorder, RunRequest, Tape, plan::Plan};
use crate::{
    Location, Policy, Project, Result, error::At, frozen::Frozen, layers::Layers, project::new_id,
    secrets::Known,
};

const CLEANROOMS: &str = "cleanrooms";
const SOURCES: &str = "sources";
const SHARED: &str = "shared";
/// Of a command's output, so much of the start is kept, and as much of the end.
const EXCERPT_BYTES: usize = 512 << 10;
const ATTEMPTS_MAX: usize = 100;

/// Dropping it has all that it held removed.
pub struct Cleanroom {
    project: Mutex<Project>,
    policy: Policy,
    path: PathBuf,
    folder: Folder,
    shared: Layers,
    /// Keeps the commands' sandbox up, from the first of them on.
    held: Mutex<Option<Sandbox>>,
    _alive: File,
}

pub struct Executed {
    pub outcome: Outcome,
    pub enforced: Enforced,
    /// Its output and errors together, with known secrets masked.
    pub output: Vec<u8>,
    /// The first distinct ones.
    pub attempts: Vec<Attempt>,
}

impl Cleanroom {
    /// `policy` holds for every command. What is shown and hidden can be said nowhere else.
    pub fn new(location: Location, policy: Policy) -> Result<Self> {
        let project = Project::open(location, drop)?;
        let (lock, id) = (project.lock()?, new_id());
        project.clear_dead_cleanrooms()?;
        let path = project.state_path.join(CLEANROOMS).join(&id);
        let folder = project.state.make_folders(Path::new(CLEANROOMS).join(&id)).at(&path)?;
        let alive = File::open(&path).and_then(|file| file.lock().map(|()| file)).at(&path)?;
        drop(lock);
        folder.make_folder(SOURCES.as_ref()).at(&path)?;
        let (shared, held) = (Layers::within(&folder, &path, SHARED)?, Mutex::default());
        Ok(Self { project: project.into(), policy, path, folder, shared, held, _alive: alive })
    }

    /// The folder to fill before the first command.
    pub fn sources(&self) -> PathBuf {
        self.path.join(SOURCES)
    }

    /// A path for the caller's own use, which no command sees.
    pub fn scratch(&self) -> PathBuf {
        self.path.join(new_id())
    }

    /// The files as the commands have left them.
    pub fn files(&self) -> Result<Folder> {
        let root = Raw::new(&locked(&self.project).location.root);
        self.with_held(|held| Ok(held.folder(&root)?))
    }

    /// Runs a command to its end, on what the earlier ones left.
    pub fn run(&self, request: &RunRequest) -> Result<Executed> {
        let sandbox = self.with_held(|_| {
            let joined = Sandbox::join(&self.shared.folder);
            Ok(joined.ok_or_else(|| io::Error::other("the sandbox ended"))?)
        })?;
        let attempts = Arc::new(Mutex::new(Vec::new()));
        let noted = attempts.clone();
        let note = move |attempt| {
            let mut noted = locked(&noted);
            if noted.len() < ATTEMPTS_MAX && !noted.contains(&attempt) {
                noted.push(attempt);
            }
        };
        let (job, guards, secrets, _gateway) =
            self.equip((&sandbox, &self.shared), self.plan(request)?, "".as_ref(), note)?;
        let (tape, enforced) = (Tape::new(Recorder::new(&secrets)), guards.enforced.clone());
        let streams =
            Streams { inherit: false, output: &mut tape.clone(), errors: &mut tape.clone() };
        let outcome = sandbox.run(job, guards, streams, &mut ())?;
        let (output, attempts) =
            (tape.recorder().excerpt(EXCERPT_BYTES), locked(&attempts).clone());
        Ok(Executed { outcome, enforced, output, attempts })
    }

    /// As [`Project::serve`], on a copy of what the commands have left, in one of its folders.
    pub fn serve(
        &self,
        request: &RunRequest,
        folder: &Path,
        streams: [&mut (dyn Write + Send); 2],
        started: impl FnOnce(Service, Secrets),
    ) -> Result<Outcome> {
        let (name, plan) = (new_id(), self.plan(request)?);
        let layers = Layers::within(&self.folder, &self.path, &name)?;
        self.shared.copy_into(&layers).at(&layers.path)?;
        let sandbox = self.build(&layers, &plan)?;
        let (job, guards, secrets, gateway) =
            self.equip((&sandbox, &layers), plan, folder, drop)?;
        let outcome = sandbox.serve((job, guards, &layers.folder), streams, &mut (), |service| {
            started(service, secrets)
        });
        drop((gateway, Sandbox::await_end(&layers.folder)?));
        self.folder.remove_all(name.as_ref()).at(&layers.path)?;
        Ok(outcome?)
    }

    fn plan(&self, request: &RunRequest) -> Result<Plan> {
        let policy = self.policy.clone().merged(request.policy.clone());
        let mut plan = locked(&self.project).plan_under(policy, request)?;
        plan.view.hide(&plan.policy);
        Ok(plan)
    }

    fn with_held<T>(&self, body: impl FnOnce(&Sandbox) -> Result<T>) -> Result<T> {
        let mut held = locked(&self.held);
        let sandbox = match held.take() {
            Some(sandbox) => sandbox,
            None => self.build(&self.shared, &self.plan(&RunRequest::default())?)?,
        };
        body(held.insert(sandbox))
    }

    fn build(&self, layers: &Layers, plan: &Plan) -> Result<Sandbox> {
        let (prepared, sources) =
            (Prepared::launch()?, Frozen { layers: vec![Raw::new(self.sources())], is_new: true });
        let layout = locked(&self.project).lay_out_apart(layers, &plan.view, sources)?;
        let sandbox = prepared.build(&layout)?;
        sandbox.await_built()?;
        Ok(sandbox)
    }

    fn equip(
        &self,
        (sandbox, layers): (&Sandbox, &Layers),
        Plan { policy, view, argv, credentials, given, lent }: Plan,
        folder: &Path,
        report: impl Fn(Attempt) + Send + Sync + 'static,
    ) -> Result<(Job, Guards, Secrets, Gateway)> {
        let known = Known::gather(&self.folder, &[], &given);
        lent.iter().for_each(|secret| known.add_lent(secret.as_bytes()));
        let cwd: PathBuf = locked(&self.project).location.root.join(folder).components().collect();
        let env = [(Raw::new("PWD"), Raw::new(&cwd))].into_iter().chain(view.env).collect();
        let mut job = Job { argv, env, cwd: Raw::new(cwd), seeds: view.seeds, touch: Vec::new() };
        let network = Network {
            allow: Vec::from_iter(policy.allow_net),
            publish: Vec::new(),
            credentials,
            authorities: view.authorities,
            secrets: known.all.clone(),
            lent: known.lent.clone(),
        };
        let gateway = Gateway::open(sandbox, layers.folder.folder("")?, network, &mut job, report)?;
        Ok((job, Guards::new(&policy.limits, &self.folder)?, known.all, gateway))
    }
}

impl Drop for Cleanroom {
    fn drop(&mut self) {
        if locked(&self.held).take().is_some() {
            let _ = Sandbox::await_end(&self.shared.folder);
        }
        let project = locked(&self.project);
        let own = Path::new(CLEANROOMS).join(self.path.file_name().unwrap_or_default());
        let _ = project.drop_soon(&own);
    }
}

impl Project {
    /// Those of a process that was killed. The caller holds the project's lock.
    pub(crate) fn clear_dead_cleanrooms(&self) -> Result<()> {
        let Some(all) = if_present(self.state.folder(CLEANROOMS))? else { return Ok(()) };
        for (name, _) in all.list()? {
            if File::open(all.path_to(&name)).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = all.remove_all(&name);
            }
        }
        Ok(())
    }
}
