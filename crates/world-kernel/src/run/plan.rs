//! Works out all that a run is given, from its request, `world.yaml` and any agent's profile.

use std::{collections::BTreeMap, env, sync::Arc};

use world_core::Raw;
use world_sandbox::net::{Credential, HostRule};

use super::{
    RunRequest,
    agents::{Profile, placeholder_for},
    view::View,
};
use crate::{Error, Notice, Policy, Project, Result};

pub struct Plan {
    pub policy: Policy,
    pub view: View,
    pub argv: Vec<Raw>,
    pub credentials: Vec<Credential>,
    /// The variables that the user handed in, any of which may be a secret.
    pub given: Vec<(Raw, Raw)>,
    /// The values of the credentials that came from variables.
    pub lent: Vec<String>,
}

impl Project {
    pub(crate) fn plan_run(&self, request: &RunRequest) -> Result<Plan> {
        self.plan_under(self.configured_policy()?.merged(request.policy.clone()), request)
    }

    pub(super) fn plan_under(&self, mut policy: Policy, request: &RunRequest) -> Result<Plan> {
        policy.check()?;
        let mut view = View::new(&self.location, &policy, self.git_config())?;
        if let Some(reference) = &policy.image {
            view.use_image(world_sandbox::driver::Image::find(reference)?, &policy);
        }
        let mut given: Vec<_> = policy
            .env
            .iter()
            .filter_map(|name| Some((Raw::new(name), Raw(env::var_os(name)?))))
            .collect();
        given.extend(request.env.clone());
        view.env.extend(request.env.clone());

        let (mut argv, mut credentials, mut lent) = (request.argv.clone(), Vec::new(), Vec::new());
        if let Some(profile) =
            argv.first().and_then(|program| Profile::of(program)).filter(|_| request.use_profile)
        {
            let (hosts, own) = profile.fit(&self.location, &mut view, &mut argv);
            (self.notify)(Notice::Profile {
                title: profile.title,
                hosts: hosts.iter().map(HostRule::to_string).collect(),
                signed_in: !own.is_empty(),
            });
            policy.allow_net.extend(hosts);
            credentials = own;
        }

        let mut hosts_of = BTreeMap::<&str, Vec<HostRule>>::new();
        policy
            .credentials
            .iter()
            .for_each(|rule| hosts_of.entry(&rule.variable).or_default().push(rule.host.clone()));
        for (name, hosts) in hosts_of {
            let unset = || {
                Error::refused(
                    format!("the credential ${name} is not set"),
                    "Export it in the shell that starts World.",
                )
            };
            let (value, placeholder) = (
                env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(unset)?,
                placeholder_for(name),
            );
            view.set(name, &placeholder);
            policy.allow_net.extend(hosts.clone());
            lent.push(value.clone());
            credentials.push(Credential { placeholder, hosts, source: Arc::new(value) });
        }
        Ok(Plan { policy, view, argv, credentials, given, lent })
    }
}
