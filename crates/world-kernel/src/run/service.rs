//! Running a program that World itself talks to, in a workspace that goes when the program does.

use std::io::{self, Write};

use world_sandbox::{
    Guards, Outcome, Prepared, Secrets, Service,
    net::{Gateway, Network},
};

use super::{RunRequest, recorder::Recorder, traffic::Traffic};
use crate::{Project, Result};

struct Both<'a>(&'a mut Recorder, &'a mut (dyn Write + Send));

impl Project {
    /// Blocks until the program ends, or `started` lets go of it. The run is logged like any
    /// other. Its output and errors also go to `streams`, with the secrets still in them.
    pub fn serve(
        &self,
        request: &RunRequest,
        [output, errors]: [&mut (dyn Write + Send); 2],
        started: impl FnOnce(Service, Secrets),
    ) -> Result<Outcome> {
        let (prepared, request) =
            (Prepared::launch()?, &RunRequest { workspace: None, ..request.clone() });
        let mut plan = self.plan_run(request)?;
        let guards = Guards::new(&plan.policy.limits, &self.state)?;
        let (run, sandbox, mut job, mut live) =
            self.start(prepared, request, &mut plan, &guards.enforced)?;
        let (secrets, own) = (&run.secrets, &run.layers.folder);
        let network = Network {
            allow: Vec::from_iter(plan.policy.allow_net),
            publish: Vec::new(),
            credentials: plan.credentials,
            authorities: plan.view.authorities,
            secrets: secrets.clone(),
        };
        let traffic = Traffic::new(&self.store, run.entry, secrets.clone());
        let (reporter, mut records) = (traffic.clone(), [(); 2].map(|()| Recorder::new(secrets)));
        let report = move |attempt| reporter.report(attempt);
        let outcome = Gateway::open(&sandbox, own.folder("")?, network, &mut job, report).and_then(
            |_gateway| {
                let [of_output, of_errors] = &mut records;
                sandbox.serve(
                    (job, guards, own),
                    [&mut Both(of_output, output), &mut Both(of_errors, errors)],
                    &mut live,
                    |service| started(service, secrets.clone()),
                )
            },
        );
        let (workspace, _) = self.finish(run, &outcome, records, traffic.finish().1)?;
        workspace.map(|workspace| self.discard(Some(&workspace.name))).transpose()?;
        Ok(outcome?)
    }
}

impl Write for Both<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes).and_then(|()| self.1.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
