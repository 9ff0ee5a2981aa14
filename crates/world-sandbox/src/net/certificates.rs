//! The authorities that the host trusts, and the one that a run makes for itself.

use std::{
    collections::BTreeSet,
    env, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::rules::Host;

/// Each names a file of authorities, to one family of tools.
pub const BUNDLE_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
];
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Its key exists only in this process's memory.
pub struct Authority {
    pub certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new() -> io::Result<Self> {
        let (key, mut params) =
            (KeyPair::generate().map_err(io::Error::other)?, CertificateParams::default());
        params.distinguished_name.push(DnType::CommonName, "World, for one run");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key).map_err(io::Error::other)?.into();
        Ok(Self { certificate, issuer: Issuer::new(params, key) })
    }

    pub fn server_config(
        &self,
        host: &Host,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let names = match host {
            Host::Loopback => ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec(),
            Host::Address(address) => vec![address.to_string()],
            Host::Name(name) => vec![name.clone()],
        };
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new(names)?);
        params.distinguished_name.push(DnType::CommonName, "World's gateway");
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        Ok(Arc::new(
            ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?,
        ))
    }
}

/// The files of authorities that the host trusts.
#[derive(Clone)]
pub struct Trust {
    added: BTreeSet<PathBuf>,
}

impl Trust {
    /// The system's, those that the environment names, and these.
    pub fn with(files: &BTreeSet<PathBuf>) -> Self {
        let named =
            BUNDLE_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from).chain(files.clone());
        Self { added: named.filter(|path| path.is_file()).collect() }
    }

    pub fn is_systems_alone(&self) -> bool {
        self.added.is_empty()
    }

    /// Only certificates are taken from the files, never a key that lies beside one.
    pub fn certificates(&self) -> Vec<CertificateDer<'static>> {
        let mut files = self.added.clone();
        files.extend(
            SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.is_file()).map(Path::to_owned),
        );
        let mut all: Vec<_> =
            files.iter().flat_map(CertificateDer::pem_file_iter).flatten().flatten().collect();
        all.sort_by(|a, b| a[..].cmp(b));
        all.dedup();
        all
    }

    pub fn client_config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.certificates());
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no large C build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn to_pem(certificate: &CertificateDer) -> String {
    let lines: String =
        certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
