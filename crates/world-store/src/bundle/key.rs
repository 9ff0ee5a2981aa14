//! Ed25519 keys, in the PEM files that OpenSSL and cosign read.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use ed25519_dalek::{
    Signature, Signer, SigningKey, VerifyingKey,
    pkcs8::{
        DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
        spki::der::pem::LineEnding,
    },
};
use world_core::Digest;

const FILE_BYTES_MAX: u64 = 16 << 10;

pub struct PrivateKey(SigningKey);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(VerifyingKey);

impl PrivateKey {
    pub fn generate() -> io::Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(SigningKey::from_bytes(&seed)))
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        SigningKey::from_pkcs8_pem(&tidy(&read_pem(path)?))
            .map(Self)
            .map_err(|_| invalid("it is not an unencrypted Ed25519 private key in PEM form"))
    }

    /// Writes a new file for the owner alone, whole and synced, and never replaces one.
    pub fn write_new(&self, path: &Path) -> io::Result<()> {
        // With the public half it would be PKCS #8 version 2, which OpenSSL refuses.
        let pair = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None };
        let pem = pair.to_pkcs8_pem(LineEnding::LF).map_err(io::Error::other)?;
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(pem.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(&path)?;
        File::open(folder)?.sync_all()
    }

    /// Of several processes that find no key at once, all get the same one.
    pub fn read_or_generate(path: &Path) -> io::Result<Self> {
        if !path.try_exists()? {
            match Self::generate()?.write_new(path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                written => written?,
            }
        }
        Self::read(path)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    pub(super) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl PublicKey {
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::from_pem(&read_pem(path)?)
    }

    pub fn from_pem(text: &str) -> io::Result<Self> {
        VerifyingKey::from_public_key_pem(&tidy(text)).map(Self).map_err(|_| {
            invalid(match text.contains("PRIVATE KEY") {
                true => "it is a private key, and the public one is wanted",
                false => "it is not an Ed25519 public key in PEM form",
            })
        })
    }

    pub fn to_pem(&self) -> String {
        self.0.to_public_key_pem(LineEnding::LF).unwrap_or_default()
    }

    /// The digest of its 32 bytes.
    pub fn id(&self) -> Digest {
        Digest::of(self.bytes())
    }

    pub(super) fn bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.0.verify_strict(message, &signature).is_ok())
    }
}

fn read_pem(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES_MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy_owned(bytes))
}

/// A key is often pasted, which indents it and adds blank lines.
fn tidy(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
