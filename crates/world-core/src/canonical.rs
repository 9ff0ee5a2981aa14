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
    check_integers(&value)?;
    Ok(serde_json_canonicalizer::to_string(&value)?)
}

fn check_integers(value: &Value) -> Result<(), CanonicalError> {
    match value {
        Value::Number(number) => match number.as_i128() {
            Some(integer) if integer.unsigned_abs() > INTEGER_MAX.into() => {
                Err(CanonicalError::IntegerTooLarge(number.clone()))
            }
            _ => Ok(()),
        },
        Value::Array(items) => items.iter().try_for_each(check_integers),
        Value::Object(fields) => fields.values().try_for_each(check_integers),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn sorts_keys_by_utf16_units() {
        let value = json!({"\u{ff5e}": 1.50, "😀": [true], "é": null});
        assert_eq!(to_string(&value).unwrap(), "{\"é\":null,\"😀\":[true],\"\u{ff5e}\":1.5}");
    }

    #[test]
    fn refuses_integers_that_would_round() {
        assert_eq!(to_string(&INTEGER_MAX).unwrap(), "9007199254740991");
        assert!(to_string(&json!({"a": [INTEGER_MAX + 1]})).is_err());
        assert!(to_string(&i64::MIN).is_err());
    }
}
