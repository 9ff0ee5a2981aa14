//! The values that several sections of `world.yaml` take.

use serde::Serialize;
use serde_json::Value;
use world_core::{Raw, escape, size};
use world_sandbox::net::{HostRule, parse_port};

use super::{Policy, parse_variable, shape::Shape};
use crate::target::parse_name;

pub const STRING: &[&str] = &["string"];
pub const INTEGER: &[&str] = &["integer"];
pub const BOOLEAN: &[&str] = &["boolean"];

pub const FLAG: Shape = Shape::One(BOOLEAN, flag);
pub const SIZE: Shape = Shape::One(STRING, |text| stored(size::parse(text)));
pub const PORT: Shape = Shape::One(INTEGER, |text| stored(parse_port(text)));
pub const PROCESSES: Shape = Shape::One(INTEGER, |text| stored(Policy::parse_processes(text)));
pub const HOSTS: Shape =
    Shape::Each(&Shape::One(STRING, |text| HostRule::parse_all(text).map(|_| text.into())));
pub const HOST_PATHS: Shape =
    Shape::Each(&Shape::One(STRING, |text| Ok(serde_json::json!(Raw::new(text)))));
pub const VARIABLES: Shape = Shape::Each(&Shape::One(STRING, |text| stored(parse_variable(text))));

/// A value that was read, in the form that its type is stored in.
pub fn stored<T: Serialize>(read: Result<T, impl ToString>) -> Result<Value, String> {
    serde_json::to_value(read.map_err(|error| error.to_string())?)
        .map_err(|error| error.to_string())
}

pub fn flag(text: &str) -> Result<Value, String> {
    stored(text.to_lowercase().parse::<bool>().map_err(|_| "write `true` or `false`"))
}

pub fn one_of(text: &str, known: &[&str]) -> Result<Value, String> {
    let unknown =
        || format!("`{}` is not known here; write one of {}", escape::line(text), known.join(", "));
    known.contains(&text).then(|| text.into()).ok_or_else(unknown)
}

pub fn check_name(text: &str) -> Result<(), String> {
    parse_name(text).map(drop)
}
