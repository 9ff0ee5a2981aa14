//! Takes the credentials out of a tool's settings, so that the rest can be shown to a sandbox.

use serde_json::Value;

use super::is_secret_name;

/// For files of `name = value` lines: TOML, INI, `.npmrc` and their like.
pub fn settings(text: &[u8]) -> Vec<u8> {
    let assigns_secret = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        line.match_indices('=').any(|(at, _)| {
            let name = line[..at]
                .trim_end_matches([' ', '\t', '"', '\''])
                .rsplit([' ', '{', ',', '/', '"', '\''])
                .next()
                .unwrap_or_default();
            // A limit on tokens is no token, and `env_key` names a variable.
            is_secret_name(name)
                && name != "env_key"
                && line[at + 1..].trim().replace('_', "").parse::<u32>().is_err()
        })
    };
    text.split_inclusive(|&byte| byte == b'\n')
        .filter(|line| !assigns_secret(line))
        .flat_map(without_user_info)
        .collect()
}

/// For Maven's `settings.xml`: drops the elements in which it keeps passwords.
pub fn maven(text: &[u8]) -> Vec<u8> {
    let mut text = String::from_utf8_lossy(text).into_owned();
    for element in ["servers", "proxies", "properties"] {
        let closing = format!("</{element}>");
        while let Some(start) = text.find(&format!("<{element}>")) {
            text.replace_range(
                start
                    ..text[start..]
                        .find(&closing)
                        .map_or(text.len(), |end| start + end + closing.len()),
                "",
            );
        }
    }
    without_user_info(text.as_bytes())
}

/// Drops each text whose key suggests a secret, at any depth.
pub fn json(text: &[u8]) -> Vec<u8> {
    fn scrub(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, value| !(value.is_string() && is_secret_name(name)));
                fields.values_mut().for_each(scrub);
            }
            Value::Array(items) => items.iter_mut().for_each(scrub),
            _ => {}
        }
    }
    let mut value =
        serde_json::from_slice(text).unwrap_or_else(|_| Value::Object(Default::default()));
    scrub(&mut value);
    without_user_info(format!("{value:#}\n").as_bytes())
}

/// A token may stand as the user or as the password of a web address, so both go.
pub fn without_user_info(mut rest: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    while let Some((before, _, after)) = split_at_user_info(rest) {
        kept.extend(before);
        rest = after;
    }
    kept.extend(rest);
    kept
}

/// What comes before the first `user:password@` in an address, that itself, and what follows.
pub fn split_at_user_info(text: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    memchr::memmem::find_iter(text, "://").filter(|&at| !text[..at].ends_with(b"ssh")).find_map(
        |at| {
            let (before, after) = text.split_at(at + 3);
            let authority = after.split(|byte| b"/\"<> \t\r\n".contains(byte)).next()?;
            let (user_info, after) =
                after.split_at(authority.iter().rposition(|&byte| byte == b'@')? + 1);
            Some((before, user_info, after))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_keep_all_but_credentials() {
        let kept = "[registry]\nindex = \"https://example.test/\"\ntoken_limit = 10_000\nenv_key = \"MY_API_KEY\"\ninit-author=A\n";
        let dropped = "token = \"CANARY\"\n//example.test/:_authToken=CANARY\n_password=CANARY\nenv = { A = \"1\", \"GH_TOKEN\" = \"CANARY\" }\n";
        assert_eq!(
            settings(format!("{}{dropped}", kept.replace("://", "://me:CANARY@")).as_bytes()),
            kept.as_bytes()
        );
    }

    #[test]
    fn maven_keeps_its_mirrors() {
        let text = "<settings><servers>\n<password>CANARY</password></servers><url>https://a:CANARY@example.test</url></settings>";
        assert_eq!(maven(text.as_bytes()), b"<settings><url>https://example.test</url></settings>");
    }
}
