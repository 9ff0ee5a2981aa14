//! RFC 8785 canonical JSON: the one spelling of a value, so that it can be hashed.

use serde::Serialize;
use serde_json::Value;

/// RFC 8785 writes numbers as doubles, so larger integers would round and share a hash.
pub const INTEGER_MAX: u64 = (1 << 53) - 1;

#[derive(Debug, thiserror::Error)]
pub enum CanonicalError {
    #[error("the integer {0} is too large for canonical JSON; write it as a string")]
    IntegerTooLarge(serde_json::Number),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub fn to_string(value: &impl Serialize) -> Result<String, CanonicalError> {
    let value = serde_json::to_value(value)?;
    Ok(match is_plain(&value)? {
        true => serde_json::to_string(&value)?,
        false => serde_json_canonicalizer::to_string(&value)?,
    })
}

/// Whether ordinary JSON, which is several times faster to write, is canonical already.
fn is_plain(value: &Value) -> Result<bool, CanonicalError> {
    let and = |so_far: bool, value| Ok(is_plain(value)? && so_far);
    match value {
        Value::Number(number) => match number.as_i128() {
            Some(integer) if integer.unsigned_abs() > INTEGER_MAX.into() => {
                Err(CanonicalError::IntegerTooLarge(number.clone()))
            }
            integer => Ok(integer.is_some()),
        },
        Value::Array(items) => items.iter().try_fold(true, and),
        Value::Object(fields) => {
            let is_in_order = fields.keys().all(|key| key.is_ascii()) && fields.keys().is_sorted();
            fields.values().try_fold(is_in_order, and)
        }
        _ => Ok(true),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sorts_keys_by_utf16_units() {
        let value = json!({"\u{ff5e}": 1.50, "😀": [true], "é": null});
        assert_eq!(to_string(&value).unwrap(), "{\"é\":null,\"😀\":[true],\"\u{ff5e}\":1.5}");
    }

    #[test]
    fn plain_values_are_spelled_as_the_canonicalizer_spells_them() {
        for c in ('\0'..='\u{a0}').chain(['\u{2028}', '\u{ffff}', '😀']) {
            let value =
                json!({c: [c, -1, 0, INTEGER_MAX], "\"": null, "A": {"": 1e3, format!("a{c}"): c}});
            for part in [&value, &value[c.to_string()], &json!({c: 1, "!": 2, "\n": 3, "a": 4})] {
                assert_eq!(
                    to_string(part).unwrap(),
                    serde_json_canonicalizer::to_string(part).unwrap()
                );
            }
        }
    }

    #[test]
    fn refuses_integers_that_would_round() {
        assert_eq!(to_string(&INTEGER_MAX).unwrap(), "9007199254740991");
        assert!(to_string(&json!({"a": [INTEGER_MAX + 1]})).is_err());
        assert!(to_string(&i64::MIN).is_err());
    }
}
