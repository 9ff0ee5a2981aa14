//! Takes the credentials out of a git configuration file before a sandbox or the store sees it.

use std::ffi::OsStr;

/// Settings whose names hold one of these words carry a credential, or need one that stays outside.
const DROPPED_WORDS: &[&str] =
    &["extraheader", "token", "pass", "secret", "cookie", "proxy", "gpgsign", "helper", "apikey"];

pub fn is_config_name(name: &OsStr) -> bool {
    name == "config" || name == "config.worktree"
}

pub fn without_credentials(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut dropping) = (Vec::new(), false);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        // A setting may follow its section's header on the same line.
        let header_length = match line.trim_ascii_start().starts_with(b"[") {
            true => line.iter().position(|&byte| byte == b']').map_or(0, |end| end + 1),
            false => 0,
        };
        let (header, setting) = line.split_at(header_length);
        let name =
            String::from_utf8_lossy(setting.split(|&byte| byte == b'=').next().unwrap_or_default())
                .to_ascii_lowercase();
        dropping |= DROPPED_WORDS.iter().any(|word| name.contains(word));
        kept.extend(without_user_info(header));
        match dropping {
            true => kept.extend(header.first().map(|_| b'\n')),
            false => kept.extend(without_user_info(setting)),
        }
        dropping &= line.trim_ascii_end().ends_with(b"\\");
    }
    kept
}

/// A token may stand as the user or as the password of a web address, so both go.
fn without_user_info(mut rest: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    while let Some(position) = rest.windows(3).position(|window| window == b"://") {
        let (before, after) = rest.split_at(position + 3);
        let authority = after.split(|byte| b"/\" \t\r\n".contains(byte)).next().unwrap_or_default();
        let user_info = authority
            .iter()
            .rposition(|&byte| byte == b'@')
            .filter(|_| !before.ends_with(b"ssh://"));
        kept.extend(before);
        rest = &after[user_info.map_or(0, |at| at + 1)..];
    }
    kept.extend(rest);
    kept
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
