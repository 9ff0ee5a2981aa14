//! Verifies the bundles of runs that a release rests on.

use std::{fs::File, path::Path};

use world_kernel::target::COMPLETED_RUN;
use world_store::bundle::{self, PublicKey, Rejection};

use super::{Finding, Hearing, named};
use crate::{Kind, Result, checkout::at, policy::requirement::RUN};

impl Hearing<'_> {
    pub(super) fn verify_runs(&mut self) {
        let (checkout, procedure) =
            (self.checkout, "check every byte of the bundle, and its signer");
        for files in self.checks.runs.iter().flat_map(|runs| &runs.files) {
            for path in checkout.matching(files) {
                self.check(named(RUN, path), procedure, |it| {
                    it.verify_run(&checkout.locate(path).map_err(at(path))?)
                });
            }
        }
        for path in &self.options.runs {
            // Named apart, so that it cannot stand in for a file that the commit must hold.
            let name =
                format!("{RUN}/given/{}", path.file_name().unwrap_or_default().to_string_lossy());
            self.check(name, procedure, |it| it.verify_run(path));
        }
    }

    fn verify_run(&self, path: &Path) -> Result<Finding> {
        let signers = self.checks.runs.iter().flat_map(|runs| &runs.signers);
        let mut keys =
            signers.map(|pem| PublicKey::from_pem(pem)).collect::<Result<Vec<_>, _>>()?;
        if keys.is_empty() {
            keys.extend(self.location.known_key()?);
        }
        let run = match bundle::verify_among(File::open(path).map_err(at(path))?, &keys) {
            Ok(run) => run,
            Err(Rejection::Io(error)) => return Err(at(path)(error)),
            Err(Rejection::OtherKey) => {
                return Ok(Finding::new(Kind::Failed, "none of the policy's `signers` signed it"));
            }
            Err(rejection) => return Ok(Finding::new(Kind::Failed, rejection.to_string())),
        };
        let summary = run.statement().predicate["summary"].as_str().unwrap_or_default();
        let found = match run.statement().predicate_type == COMPLETED_RUN {
            true => Finding::new(Kind::Attested, summary),
            false => Finding::new(Kind::Failed, format!("it is not of a completed run: {summary}")),
        };
        Ok(found
            .with_input("bundle", run.digest())
            .with_input("signer", run.signer())
            .assuming([format!("the run {} bears on this commit", run.digest().short())]))
    }
}
