use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use world_kernel::{Location, Service};
use world_server::{Address, Announce, Options, Role, Server, Tls, Verifier};
use world_store::bundle::PublicKey;

use super::{gate, project, sandbox_flags::SandboxFlags};
use crate::output::{self, Exit};

/// Serve this project to your browser, and over MCP, A2A, REST and gRPC to holders of a token; or serve a public verifier
///
/// It prints its address, and then logs one JSON object a line on standard error. At a terminal, it also prints a sign-in link.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  world serve\n  world serve --listen 0.0.0.0:7644 --tls-cert cert.pem --tls-key key.pem --host world.example.com\n  world serve --verifier --key release.pub"
)]
pub struct Args {
    /// A port on loopback, an address, or unix:PATH. Off loopback it needs TLS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7644")]
    listen: Address,
    /// The server's certificate chain, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Take only clients with a certificate that this authority signed
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    client_ca: Option<PathBuf>,
    /// A name that clients use for it, besides loopback's and its address
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    host: Vec<String>,
    /// Requests a second for each token, and for all that have none
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Check posted bundles, with no project, no store and no private key
    #[arg(long, requires = "key")]
    verifier: bool,
    /// A public key that is trusted to sign releases
    #[arg(long, value_name = "PUBLIC")]
    key: Vec<PathBuf>,
    /// The policy by which releases are authorized
    #[arg(long, value_name = "FILE", requires = "key")]
    policy: Option<PathBuf>,
    /// Where the verifier finds a release's bundle, with {tag} in its path
    #[arg(long, value_name = "PATTERN", requires = "verifier", value_parser = Verifier::check_pattern)]
    bundle_url: Option<String>,
    /// Print the OpenAPI description of the REST routes, and exit
    #[arg(long, exclusive = true)]
    openapi: bool,
    #[command(flatten, next_help_heading = "For the callers' commands")]
    sandbox: SandboxFlags,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    if args.openapi {
        return Ok(writeln!(io::stdout(), "{:#}", world_server::openapi()).map(|()| Exit::YES)?);
    }
    let keys = args.key.iter().map(|path| {
        PublicKey::read(path).with_context(|| format!("cannot use {}", path.display()))
    });
    let policy =
        args.policy.as_deref().map(gate::files::policy).transpose()?.map(|(policy, _)| policy);
    let verifier =
        Verifier { keys: keys.collect::<Result<_, _>>()?, policy, bundle_url: args.bundle_url }
            .into();
    let role = if args.verifier {
        Role::Verifier(verifier)
    } else {
        // A server's callers work at the project's top, wherever it was started.
        let here = project::locate()?;
        let (policy, env) = args.sandbox.resolve(&here);
        ensure!(
            env.is_empty(),
            "a server passes no variable in by flag; name it under `env:` in world.yaml"
        );
        world_sandbox::Guards::take_over_cgroup();
        let service = Service::open(
            Location { cwd: here.root.clone(), ..here },
            world_server::log_notice,
            policy,
        )?;
        // Anywhere else, the link would be kept in a log.
        let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
        let announce: Announce = |link| output::tell(format!("sign in, once, at {link}"));
        Role::Project { service, verifier, announce: is_attended.then_some(announce) }
    };
    let tls = args.tls_cert.zip(args.tls_key).map(|(certificates, key)| Tls {
        certificates,
        key,
        client_authority: args.client_ca,
    });
    let server =
        Server::bind(Options { address: args.listen, tls, hosts: args.host, rate: args.rate })?;
    writeln!(io::stdout(), "{}", server.url())?;
    Ok(server.run(role).map(|()| Exit::YES)?)
}

fn host_name(text: &str) -> Result<String, &'static str> {
    let is_plain =
        !text.is_empty() && !text.contains('/') && (text.ends_with(']') || !text.contains(':'));
    is_plain.then(|| text.to_owned()).ok_or("write the name alone, with no scheme or port")
}
