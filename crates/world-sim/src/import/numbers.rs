//! The cells of a table that are numbers or booleans, however their digits are grouped.

use std::borrow::Cow;

use super::{Log, evidence::Evidence};

/// The cell as a literal of a scenario, unless it is text.
pub fn typed<'a>(
    cell: &'a str,
    line: u32,
    log: &Log,
    evidence: &mut Evidence,
) -> Option<Cow<'a, str>> {
    if !cell.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '.') {
        return ["true", "false"]
            .into_iter()
            .find(|it| it.eq_ignore_ascii_case(cell))
            .map(Cow::from);
    }
    let with_point = number(cell, '.', ',');
    if !cell.contains(['.', ',']) {
        return with_point;
    }
    let with_comma = number(cell, ',', '.');
    match (log.has_decimal_comma, with_point, with_comma) {
        (Some(true), _, number) | (Some(false), number, _) => number,
        (None, Some(number), Some(_)) => {
            let ambiguous = if cell.contains(',') {
                &mut evidence.comma_either
            } else {
                &mut evidence.point_either
            };
            ambiguous.note(line, cell);
            Some(number)
        }
        (None, Some(number), None) => {
            evidence.decimal_point.note(line, cell);
            Some(number)
        }
        // Without a comma it could be a version or an address, unless other cells say otherwise.
        (None, None, Some(number)) if cell.contains(',') => {
            evidence.decimal_comma.note(line, cell);
            Some(number)
        }
        (None, None, Some(_)) => {
            evidence.point_either.note(line, cell);
            None
        }
        (None, None, None) => None,
    }
}

/// `007` stays text, as it does in a scenario.
fn number(cell: &str, decimal: char, grouping: char) -> Option<Cow<'_, str>> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let (sign, unsigned) = cell.split_at(usize::from(cell.starts_with('-')));
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) =
        mantissa.split_once(decimal).map_or((mantissa, None), |(a, b)| (a, Some(b)));
    // `12e4` is more likely a piece of a hash.
    let is_exponent = match exponent.get(1..).map(|it| (it, it.strip_prefix(['-', '+']))) {
        None => true,
        Some((_, Some(power))) => is_digits(power),
        Some((power, None)) => is_digits(power) && fraction.is_some(),
    };
    let groups = || whole.split([grouping, ' ', '\'', '\u{a0}', '\u{202f}']);
    let (first, count) = (groups().next()?, groups().count());
    let is_whole = match count {
        1 if whole.is_empty() => fraction.is_some(),
        1 => is_digits(first) && (first == "0" || !first.starts_with('0')),
        // An IP address.
        4 if grouping == '.' && fraction.is_none() => false,
        _ => {
            first.len() <= 3
                && !first.starts_with('0')
                && groups().all(is_digits)
                && groups().skip(1).all(|it| it.len() == 3)
        }
    };
    if !is_whole || !is_exponent || !fraction.is_none_or(is_digits) {
        return None;
    } else if count == 1 && (decimal == '.' || fraction.is_none()) {
        return Some(cell.into());
    }
    let fraction = fraction.map_or_default(|it| format!(".{it}"));
    Some(format!("{sign}{}{fraction}{exponent}", groups().collect::<String>()).into())
}
