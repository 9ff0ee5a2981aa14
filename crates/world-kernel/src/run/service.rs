//! Running a program that World itself talks to, in a workspace that goes when the program does.

use std::io::{self, Write};

use world_sandbox::{Attendant, Outcome, Prepared, Sandbox, Secrets, Service};

use super::{RunRequest, Tape};
use crate::{Project, Result};

struct Both<'a>(Tape, &'a mut (dyn Write + Send));

impl Project {
    /// Blocks until the program ends, or `started` lets go of it. The run is logged like any
    /// other. Its output and errors also go to `streams`, with the secrets still in them.
    pub fn serve(
        &self,
        request: &RunRequest,
        [output, errors]: [&mut (dyn Write + Send); 2],
        started: impl FnOnce(Service, Secrets),
    ) -> Result<Outcome> {
        let request = RunRequest { workspace: None, ..request.clone() };
        let (site, sandbox, mut run) = self.begin(Prepared::launch()?, &request, false)?;
        run.command.policy.publish.clear();
        let serve = |sandbox: Sandbox,
                     job,
                     guards,
                     [of_output, of_errors]: [Tape; 2],
                     attendant: &mut dyn Attendant| {
            sandbox.serve(
                (job, guards, &site.layers.folder),
                [&mut Both(of_output, output), &mut Both(of_errors, errors)],
                attendant,
                |service| started(service, site.known.all.clone()),
            )
        };
        let (ran, name) = (self.carry_out(&site, run, sandbox, serve), site.name.clone());
        drop(site);
        if self.has_workspace(&name)? {
            self.discard(Some(&name))?;
        }
        Ok(ran?.outcome)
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
