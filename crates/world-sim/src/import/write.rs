//! Writes the scenario file. Whatever comes from a log is quoted unless it is a plain word.

use std::fmt::Write;

use jiff::{Timestamp, fmt::temporal::DateTimePrinter};
use rayon::prelude::*;
use world_core::{
    escape,
    yaml::{Kind, Node},
};

use super::{
    Mapping, Provenance,
    json::Json,
    rows::{Row, Timeline},
};
use crate::{
    scenario::{Delivery, Role},
    time::{Time, exact},
};

const ROWS_PER_TASK: usize = 8192;

pub fn scenario(
    mapping: &Mapping,
    provenance: &Provenance,
    timeline: &Timeline,
    roles: &[Role],
    longest_delay: Option<Time>,
) -> String {
    let mut out = String::from("id: ");
    word(&mut out, mapping.id.as_deref().unwrap_or("imported"));
    let (start, horizon) =
        (timestamp(timeline.start), exact(timeline.horizon(longest_delay, mapping.wait)));
    let _ = write!(out, "\nclock: {{start: {start}, horizon: {horizon}}}\n\nprovenance:\n");
    let provenance = serde_json::json!(provenance);
    for key in ["sources", "recorded", "modelled", "notes"] {
        let items = provenance[key].as_array().map_or(&[][..], Vec::as_slice);
        out.extend(items.first().map(|_| format!("  {key}:\n")));
        for item in items {
            out += "    - ";
            let _ = Json::Spelled(&item.to_string()).write(&mut out, 0);
            out += "\n";
        }
    }
    out.extend(roles.first().map(|_| "\nroles:\n"));
    roles.iter().for_each(|it| role(&mut out, it));
    out += &mapping.passed.1;
    if let Some(longest) = longest_delay.filter(|&it| it > 0 && !mapping.has("faults")) {
        let _ = write!(
            out,
            "\n# The longest delay in the log.\nfaults: {{kinds: [delay], max_faults: 1, max_delay: {}}}\n",
            exact(longest)
        );
    }
    out += "\nevents:\n";
    let stretch = |rows: &[Row]| {
        let mut out = String::with_capacity(rows.len() * 192);
        rows.iter().for_each(|row| event(&mut out, row));
        out
    };
    let stretches: Vec<_> = timeline.rows.par_chunks(ROWS_PER_TASK).map(stretch).collect();
    out.reserve(stretches.iter().map(String::len).sum());
    out.extend(stretches);
    out
}

fn role(out: &mut String, role: &Role) {
    let link = |it: &Delivery| {
        let ordering = if it.fifo { "fifo" } else { "network" };
        format!(
            "{{latency: {}, jitter: {}, ordering: {ordering}}}\n",
            exact(it.latency),
            exact(it.jitter)
        )
    };
    *out += "  - id: ";
    word(out, &role.id);
    *out +=
        if role.is_recorded { "\n    recorded: true\n    delivery: " } else { "\n    delivery: " };
    *out += &link(&role.delivery);
    out.extend(role.links.keys().next().map(|_| "    links:\n"));
    for (source, delivery) in &role.links {
        *out += "      ";
        word(out, source);
        let _ = write!(out, ": {}", link(delivery));
    }
}

fn event(out: &mut String, row: &Row) {
    *out += "  - {id: ";
    word(out, row.id.as_deref().unwrap_or_default());
    for (key, time) in [(", at: ", Some(row.at)), (", received: ", row.received)] {
        if let Some(time) = time {
            *out += key;
            push_timestamp(out, time);
        }
    }
    for (key, name) in [(", source: ", &row.source), (", kind: ", &row.kind)] {
        *out += key;
        word(out, name);
    }
    if row.priority > 0 {
        let _ = write!(out, ", priority: {}", row.priority);
    }
    if !row.payload.text.is_empty() {
        out.extend([", payload: {", &row.payload.text, "}"]);
    }
    *out += "}\n";
}

pub fn timestamp(nanoseconds: i64) -> String {
    let mut out = String::new();
    push_timestamp(&mut out, nanoseconds);
    out
}

fn push_timestamp(out: &mut String, nanoseconds: i64) {
    let instant = Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default();
    let _ = DateTimePrinter::new().print_timestamp(&instant, out);
}

/// Text that reads back as that text, and that is safe on a terminal.
pub fn word(out: &mut String, text: &str) {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it))
        && !["true", "false", "null"].iter().any(|it| it.eq_ignore_ascii_case(text));
    if is_plain {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            ' '..='~' => out.push(c),
            _ if escape::is_unsafe(c) || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
                let _ = write!(out, "\\u{:04x}", u32::from(c));
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}

/// A part of the mapping, in block style, from just after its key's colon or its dash.
pub fn node(out: &mut String, node: &Node, indent: usize) {
    let is_scalar = |node: &Node| node.text().is_some();
    let line = |out: &mut String| _ = write!(out, "\n{:indent$}", "");
    match (&node.kind, node.entries()) {
        (Kind::Plain(text), _) if !node.to_value().is_string() => out.extend([" ", text]),
        (Kind::Plain(text) | Kind::Quoted(text), _) => {
            out.push(' ');
            word(out, text);
        }
        (Kind::List(items), _)
            if items.iter().all(is_scalar) && !items.iter().any(Node::is_null) =>
        {
            out.push_str(" [");
            for (position, item) in items.iter().enumerate() {
                let mut text = String::new();
                self::node(&mut text, item, 0);
                out.extend(if position == 0 { ["", &text[1..]] } else { [",", &text] });
            }
            out.push(']');
        }
        (Kind::List(items), _) => {
            for item in items.iter() {
                line(out);
                out.push('-');
                self::node(out, item, indent + 2);
            }
        }
        (_, None | Some([])) => out.push_str(" {}"),
        (_, Some(entries)) => {
            for [key, value] in entries {
                if out.ends_with('-') && out[..out.len() - 1].ends_with(' ') {
                    out.push(' ')
                } else {
                    line(out)
                }
                word(out, key.text().unwrap_or_default());
                out.push(':');
                self::node(out, value, indent + 2);
            }
        }
    }
}
