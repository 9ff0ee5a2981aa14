//! Which values of variables and settings are taken for secrets.

use world_core::Raw;
use world_sandbox::files::Folder;

use super::scrub::split_at_user_info;

const SECRET_WORDS: [&str; 9] = [
    "token",
    "secret",
    "password",
    "passwd",
    "apikey",
    "credential",
    "authorization",
    "bearer",
    "cookie",
];
const SECRET_PARTS: [&str; 5] = ["key", "auth", "pass", "pat", "dsn"];
/// The last words of names whose values are no secrets themselves.
const DESCRIBING: &str = "algorithm audience dir domain endpoint file host issuer method model name provider type uri url";
/// A shorter value would be found in ordinary text too. One that the user points out may be shorter.
pub const GUESSED_LENGTH_MIN: usize = 12;
pub const GIVEN_LENGTH_MIN: usize = 6;

/// Whether a variable or setting of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || name.split(['_', '-', '.', ':']).any(|part| SECRET_PARTS.contains(&part))
}

/// Whether a value only tells of a secret, as those of `AUTH_URL`, `KEY_FILE` and `COOKIE_NAME` do. A webhook's address holds one.
fn is_about_a_secret(name: &str, value: &[u8], host: &Folder) -> bool {
    let (path, last_word) =
        (Raw::from_bytes(value), name.rsplit(['_', '-', '.']).next().unwrap_or(name));
    let exists = if path.is_absolute() {
        path.exists()
    } else {
        matches!(host.status_at(&path), Ok(Some(_)))
    };
    let (lower, runs) =
        (name.to_ascii_lowercase(), value.split(|byte| !byte.is_ascii_alphanumeric()));
    let is_plain =
        !value.iter().any(|byte| b"?@#=".contains(byte)) && runs.into_iter().all(is_word);
    let describes = DESCRIBING.split(' ').any(|it| it.eq_ignore_ascii_case(last_word));
    let is_harmless = match value.strip_prefix(b"https://").or(value.strip_prefix(b"http://")) {
        Some(address) if !address.trim_suffix(b"/").contains(&b'/') => true,
        Some(_) if describes => !lower.contains("secret"),
        Some(_) => !SECRET_WORDS.iter().any(|word| lower.contains(word)),
        None => describes,
    };
    exists || (is_plain && is_harmless)
}

/// As `oauth2`, `CustomUser` and `RS256` are, and `x7Kq` is not.
fn is_word(run: &[u8]) -> bool {
    let letters = &run[..run.iter().take_while(|byte| byte.is_ascii_alphabetic()).count()];
    let mut parts = letters.split(u8::is_ascii_uppercase).skip(1);
    let is_acronym = letters.len() <= 5 && letters.iter().all(u8::is_ascii_uppercase);
    letters.len() <= 16
        && matches!(&run[letters.len()..], digits if digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit))
        && (is_acronym || parts.all(|part| part.len() >= 2))
}

/// The value itself if its name says so, and the password of an address whatever the name.
pub fn secrets_in(name: &[u8], value: &[u8], length_min: usize, host: &Folder) -> Vec<Vec<u8>> {
    let name = String::from_utf8_lossy(name);
    let is_one = is_secret_name(&name)
        && value.len() >= length_min
        && !is_about_a_secret(&name, value, host);
    let mut secrets = Vec::from_iter(is_one.then(|| value.to_vec()));
    if let Some((_, user_info, _)) = split_at_user_info(value)
        && let Some(colon) = user_info.iter().position(|&byte| byte == b':')
    {
        // A short one may be a common word, so it counts only between its colon and its `@`.
        let (marked, password) = (&user_info[colon..], &user_info[colon + 1..user_info.len() - 1]);
        secrets.extend(
            Some(if password.len() >= GUESSED_LENGTH_MIN { password } else { marked }.to_vec())
                .filter(|secret| secret.len() > 2),
        );
    }
    secrets
}

/// The `NAME=value` lines of a `.env` or settings file.
pub fn assignments(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b'=')?);
        let value = match value[1..].trim_ascii() {
            [quote @ (b'"' | b'\''), rest @ ..] => rest.split(|byte| byte == quote).next()?,
            bare => bare.split(u8::is_ascii_whitespace).next()?,
        };
        Some((name.trim_ascii().rsplit(u8::is_ascii_whitespace).next()?, value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_secret_from_what_is_said_about_one() {
        let scratch = tempfile::tempdir().unwrap();
        let host = Folder::open(scratch.path()).unwrap();
        let is_secret = |line: &str| {
            let (name, value) = line.split_once('=').unwrap();
            !secrets_in(name.as_bytes(), value.as_bytes(), GUESSED_LENGTH_MIN, &host).is_empty()
        };
        for line in [
            "AUTH_URL=http://localhost:3000/api/auth",
            "AUTH_SERVER=https://login.example.test/",
            "TOKEN_ENDPOINT=https://example.test/oauth2/token",
            "AUTH_USER_MODEL=accounts.CustomUser",
            "AUTH_DOMAIN=myproject123.example.test",
            "AUTH_API=http://localhost:3000/api",
        ] {
            assert!(!is_secret(line), "{line}");
        }
        for line in [
            "HOOK_SECRET=https://example.test/topic",
            "TOKEN_URL=https://example.test?token=abc",
            "TOKEN_URL=https://example.test/x7Kq2mP9vLw4Rt",
            "HOOK_SECRET=https://eo1x7kq2mp9v.example.test",
            "API_KEY_MODEL=x7Kq2mP9vLw4Rt",
            "TOKEN_URL=https://example.test/x7Kq-2mP9-vLw4",
            "SECRET_URL=https://example.test/topic",
            "AUTH_HEADER=Bearer some words",
        ] {
            assert!(is_secret(line), "{line}");
        }
    }
}
