//! Git's configuration: the few settings that World needs, and a copy without credentials for the sandbox.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use world_sandbox::files::Folder;

use super::read_regular;
use crate::{nodes::read_start, secrets::scrub::without_user_info};

/// Settings whose names hold one of these words carry a credential, or need one that stays outside.
const DROPPED_WORDS: &[&str] =
    &["extraheader", "token", "pass", "secret", "cookie", "proxy", "gpgsign", "helper", "apikey"];
const INCLUDED_MAX: usize = 32;
const BYTES_MAX: u64 = 16 << 20;

/// The system's and the user's settings.
pub struct UserConfig {
    /// Without credentials. The first includes the others as `FOLDER/gitconfig-N`.
    pub files: Vec<Vec<u8>>,
    /// The user's own ignore rules, for every repository.
    pub excludes: Vec<u8>,
}

/// A line, with any that continue it.
struct Line<'a> {
    /// A setting may follow its section's header on the same line.
    header: &'a [u8],
    setting: &'a [u8],
    /// Both in lower case.
    section: String,
    name: String,
}

impl UserConfig {
    /// `folder` is where the sandbox will find the files. Git itself then decides which includes apply.
    pub fn read(home: &Path, folder: &str) -> Self {
        let xdg = env::var_os("XDG_CONFIG_HOME")
            .filter(|path| !path.is_empty())
            .map_or_else(|| home.join(".config"), PathBuf::from)
            .join("git");
        let own = env::var_os("GIT_CONFIG_GLOBAL").map_or_else(
            || vec![xdg.join("config"), home.join(".gitconfig")],
            |path| vec![path.into()],
        );
        let mut reader =
            Reader { home, folder, files: vec![Vec::new()], excludes_file: xdg.join("ignore") };
        let texts: Vec<_> = [PathBuf::from("/etc/gitconfig")]
            .iter()
            .chain(&own)
            .map(|file| reader.read(file, true))
            .collect();
        reader.files[0] = texts.join(&b'\n');
        Self { excludes: read_regular(&reader.excludes_file), files: reader.files }
    }
}

struct Reader<'a> {
    home: &'a Path,
    folder: &'a str,
    files: Vec<Vec<u8>>,
    excludes_file: PathBuf,
}

impl Reader<'_> {
    fn read(&mut self, file: &Path, always_applies: bool) -> Vec<u8> {
        let mut kept = Vec::new();
        for line in lines(&read_regular(file)) {
            let path = || line.path(self.home, file.parent().unwrap_or(file));
            match (line.section.as_str(), line.name.as_str()) {
                ("core", "excludesfile") if always_applies => self.excludes_file = path(),
                ("include" | "includeif", "path") if self.files.len() < INCLUDED_MAX => {
                    let (number, path) = (self.files.len(), path());
                    self.files.push(Vec::new());
                    self.files[number] =
                        self.read(&path, always_applies && line.section == "include");
                    kept.extend(
                        [
                            line.header,
                            format!("\tpath = {}/gitconfig-{number}\n", self.folder).as_bytes(),
                        ]
                        .concat(),
                    );
                    continue;
                }
                _ => {}
            }
            kept.extend(line.without_credentials());
        }
        kept
    }
}

pub fn is_config_name(name: &OsStr) -> bool {
    name == "config" || name == "config.worktree"
}

/// Whether it is a repository's, also of one that is bare or lies where World does not look for any.
pub fn is_config(folder: &Folder, path: &Path) -> bool {
    path.file_name().is_some_and(is_config_name)
        && folder.status_at(&path.with_file_name("HEAD")).is_ok_and(|head| head.is_some())
}

/// `None` unless it is a repository's configuration, with something to leave out.
pub fn cleaned(folder: &Folder, name: &OsStr) -> Option<Vec<u8>> {
    let text = is_config(folder, name.as_ref()).then(|| read_start(folder, name, BYTES_MAX))?;
    Some(without_credentials(&text)).filter(|cleaned| *cleaned != text)
}

pub fn without_credentials(text: &[u8]) -> Vec<u8> {
    lines(text).iter().flat_map(Line::without_credentials).collect()
}

pub fn uses_sha256(text: &[u8]) -> bool {
    let names_it =
        |line: &Line| line.name == "objectformat" && line.setting.trim_ascii().ends_with(b"sha256");
    lines(text).iter().any(names_it)
}

/// The paths that a setting names, each resolved against `relative_to`.
pub fn paths(
    text: &[u8],
    (section, name): (&str, &str),
    home: &Path,
    relative_to: &Path,
) -> Vec<PathBuf> {
    lines(text)
        .iter()
        .filter(|line| line.section.starts_with(section) && line.name == name)
        .map(|line| line.path(home, relative_to))
        .collect()
}

fn lines(text: &[u8]) -> Vec<Line<'_>> {
    let (mut rest, mut lines, mut section) =
        (text.trim_prefix("\u{feff}".as_bytes()), Vec::new(), String::new());
    let word = |text: &[u8]| {
        let letters = text
            .trim_ascii_start()
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-');
        letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect::<String>()
    };
    while !rest.is_empty() {
        let end = memchr::memchr_iter(b'\n', rest)
            .find(|&end| !rest[..end].ends_with(b"\\") && !rest[..end].ends_with(b"\\\r"));
        let line = rest.split_off(..end.map_or(rest.len(), |end| end + 1)).unwrap_or_default();
        let header_end = line.trim_ascii_start().strip_prefix(b"[").and_then(|inner| {
            section = word(inner);
            line.iter().position(|&byte| byte == b']')
        });
        let (header, setting) = line.split_at(header_end.map_or(0, |end| end + 1));
        lines.push(Line { header, setting, section: section.clone(), name: word(setting) });
    }
    lines
}

impl Line<'_> {
    fn without_credentials(&self) -> Vec<u8> {
        // A credential that was commented out is one still.
        let before_value = String::from_utf8_lossy(
            self.setting.split(|&byte| byte == b'=').next().unwrap_or_default(),
        )
        .to_ascii_lowercase();
        let setting = match DROPPED_WORDS.iter().any(|word| before_value.contains(word)) {
            true if self.header.is_empty() => b"",
            true => &b"\n"[..],
            false => self.setting,
        };
        without_user_info(&[self.header, setting].concat())
    }

    fn path(&self, home: &Path, relative_to: &Path) -> PathBuf {
        let value = match self
            .setting
            .splitn(2, |&byte| byte == b'=')
            .nth(1)
            .unwrap_or_default()
            .trim_ascii()
        {
            [b'"', quoted @ ..] => quoted.split(|&byte| byte == b'"').next(),
            bare => bare.split(|byte| b"#;".contains(byte)).next().map(<[u8]>::trim_ascii),
        };
        let path = Path::new(OsStr::from_bytes(value.unwrap_or_default()));
        path.strip_prefix("~").map_or_else(|_| relative_to.join(path), |rest| home.join(rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_everything_but_credentials() {
        let config = "[remote \"origin\"]\n\turl = https://me:p@ss@example.test/a@b.git\n\tpushurl = ssh://git@example.test/a\n\
                      [http \"https://example.test/\"]\n\textraHeader = AUTHORIZATION: basic \\\n c2VjcmV0\n\tversion = HTTP/2\n\
                      [url \"https://t0ken@example.test/\"] insteadOf = ex:\n[github] token = abc\n[branch \"fix-token\"]\n\tmerge = refs/heads/fix-token\n";
        let expected = "[remote \"origin\"]\n\turl = https://example.test/a@b.git\n\tpushurl = ssh://git@example.test/a\n\
                        [http \"https://example.test/\"]\n\tversion = HTTP/2\n\
                        [url \"https://example.test/\"] insteadOf = ex:\n[github]\n[branch \"fix-token\"]\n\tmerge = refs/heads/fix-token\n";
        assert_eq!(String::from_utf8(without_credentials(config.as_bytes())).unwrap(), expected);
    }
}
