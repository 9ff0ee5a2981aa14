//! Holds a built-in tool's arguments to its flat schema, so that no transition repeats it.

use serde_json::Value;
use world_core::{diagnostic::nearest, escape};

pub fn check(schema: &Value, args: &Value) -> Result<(), String> {
    let names = || schema["properties"].as_object().into_iter().flatten().map(|(name, _)| &**name);
    for (name, value) in args.as_object().into_iter().flatten() {
        let (fits, wanted) = match schema["properties"][name]["type"].as_str() {
            Some("string") => (value.is_string(), "a string"),
            Some("integer") => (
                value.as_f64().is_some_and(|number| number.fract() == 0.0 && number.abs() < 9e15),
                "a whole number",
            ),
            Some("boolean") => (value.is_boolean(), "true or false"),
            Some("array") => (value.is_array(), "a list"),
            _ => {
                let help = match nearest(name, names()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => {
                        format!("the arguments are: {}", names().collect::<Vec<_>>().join(", "))
                    }
                };
                return Err(format!("unknown argument `{}`; {help}", escape::line(name)));
            }
        };
        // Some clients send null for what a model left out.
        if !fits && !value.is_null() {
            return Err(format!("`{name}` must be {wanted}"));
        }
    }
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    required
        .find(|name| args[name].is_null())
        .map_or(Ok(()), |name| Err(format!("`{name}` is missing")))
}
