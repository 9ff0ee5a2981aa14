//! Calls, grants, goals and requests, as labelled lines.

use std::io::{self, Write};

use world_core::escape;
use world_kernel::Checked;
pub use world_kernel::words::governed::*;

/// Every line is indented, so that no text of an agent's can pass for a field of its own.
pub fn write_fields(
    out: &mut impl Write,
    fields: impl IntoIterator<Item = (&'static str, String)>,
) -> io::Result<()> {
    fields.into_iter().try_for_each(|(label, value)| {
        writeln!(out, "  {label:10} {}", escape::text(value).replace('\n', "\n             | "))
    })
}

/// How a workspace stands with its goal.
pub fn standing(checks: &[Checked], breach: &Option<String>) -> Vec<(&'static str, String)> {
    checks.iter().map(checked).chain(breach.clone().map(|it| ("breach", it))).collect()
}
