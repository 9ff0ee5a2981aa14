//! CSV as people export it: with any usual separator, below a title, and with empty rows.

use csv::{Reader, ReaderBuilder, StringRecord};

use super::{
    Log,
    columns::{self, Maker},
    evidence::{Evidence, First},
    numbers,
    rows::{EVENTS_MAX, Payload, Row, too_much},
};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is sought among so many rows.
const TITLE_ROWS_MAX: usize = 50;
const COLUMNS_MAX: usize = 1000;

struct Header {
    /// Its position among the rows.
    row: usize,
    separator: u8,
    names: Vec<String>,
    purposes: [Option<usize>; 7],
}

pub fn read(text: &str, file: u32, log: &Log) -> Result<(Vec<Row>, Evidence), String> {
    let header = header(text, log)?;
    let kept = payload_columns(&header, log)?;
    let (mut reader, mut record) = (reader(text, header.separator), StringRecord::new());
    reader.records().nth(header.row);
    let (mut maker, mut rows, mut lines) = (Maker::new(log, file), Vec::new(), Lines::of(text));
    let mut seen = vec![(false, First::default()); kept.len()];
    while reader.read_record(&mut record).map_err(|error| error.to_string())? {
        let cells = || record.iter().map(str::trim);
        // Exports that were joined end to end repeat their header.
        if cells().all(str::is_empty) || cells().zip(&header.names).all(|(cell, name)| cell == name)
        {
            continue;
        }
        let (start, end) = (record.position().map_or(0, |it| it.byte()), reader.position().byte());
        let line = lines.at(start as usize);
        let mut row = || {
            if cells().skip(header.names.len()).any(|cell| !cell.is_empty()) {
                return Err(format!(
                    "it has {} cells, but the header has {}",
                    record.len(),
                    header.names.len()
                ));
            } else if record.len() < header.names.len()
                && header.purposes.iter().any(|it| *it >= Some(record.len()))
            {
                return Err(format!(
                    "it has only {} of the header's {} cells",
                    record.len(),
                    header.names.len()
                ));
            } else if is_left_open(&text[start as usize..end as usize], &record) {
                return Err("a quote is never closed, and would take in the lines below".into());
            }
            let mut payload = Payload::default();
            for ((column, key, is_text), (has_literal, first_text)) in kept.iter().zip(&mut seen) {
                let Some(cell) = record.get(*column).map(str::trim).filter(|it| !it.is_empty())
                else {
                    continue;
                };
                let typed =
                    (!is_text).then(|| numbers::typed(cell, line, log, &mut maker.evidence));
                if let Some(literal) = typed.flatten() {
                    *has_literal = true;
                    payload.add_literal(key, &literal);
                } else {
                    first_text.note(line, cell);
                    payload.add_text(key, cell);
                }
            }
            maker.row(line, header.purposes.map(|it| record.get(it?).map(Into::into)), payload)
        };
        rows.push(row().map_err(|cause| format!("line {line}: {cause}"))?);
        if rows.len() > 4 * EVENTS_MAX {
            return Err(too_much("8 million rows"));
        }
    }
    for ((_, key, _), (has_literal, First(text))) in kept.iter().zip(seen) {
        let misfit = text.filter(|_| has_literal);
        maker.evidence.misfits.extend(
            misfit.map(|it| format!("`{key}` holds numbers or booleans, but {it} is text")),
        );
    }
    Ok((rows, maker.evidence))
}

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// The reader lets an open quote swallow all up to the next one. A cell that is meant to span lines is quoted in due form.
fn is_left_open(raw: &str, record: &StringRecord) -> bool {
    let is_quoted = |cell: &str| raw.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
    let is_stray = |cell: &str| {
        cell.contains(['\n', '\r']) && !is_quoted(cell) && !is_quoted(cell.trim_end_matches(' '))
    };
    raw.contains('"') && record.iter().any(is_stray)
}

/// The first row that has the columns which are needed. If none has, the widest is complained of.
fn header(text: &str, log: &Log) -> Result<Header, String> {
    let top = &text[..text.floor_char_boundary(1 << 20)];
    let mut rows = Vec::new();
    for separator in SEPARATORS {
        for (row, record) in reader(top, separator).into_records().take(TITLE_ROWS_MAX).enumerate()
        {
            let names =
                record.iter().flatten().take(COLUMNS_MAX + 1).map(|it| it.trim().to_owned());
            rows.push((row, separator, names.collect::<Vec<_>>()));
        }
    }
    let width = |names: &[String]| names.iter().filter(|it| !it.is_empty()).count();
    rows.sort_by_key(|(row, _, names)| (*row, std::cmp::Reverse(width(names))));
    let mut complaint = (0, "it is empty".to_owned());
    for (row, separator, names) in rows {
        match columns::find(&names, log) {
            _ if names.len() > COLUMNS_MAX => {
                return Err(format!("it has more than {COLUMNS_MAX} columns"));
            }
            Ok(purposes) => return Ok(Header { row, separator, names, purposes }),
            Err(cause) if width(&names) > complaint.0 => complaint = (width(&names), cause),
            Err(_) => {}
        }
    }
    Err(complaint.1)
}

/// Each with its key, and whether it stays text.
fn payload_columns(header: &Header, log: &Log) -> Result<Vec<(usize, String, bool)>, String> {
    let Header { names, purposes, .. } = header;
    let positions = |wanted: &[crate::event::Name]| {
        wanted.iter().map(|name| columns::position(names, name)).collect::<Result<Vec<_>, _>>()
    };
    let (texts, chosen) =
        (positions(&log.text)?, log.payload.as_deref().map(positions).transpose()?);
    let keys: Vec<_> = names.iter().map(|name| columns::plain(name)).collect();
    let mut kept = Vec::new();
    for (column, key) in keys.iter().enumerate().filter(|(_, key)| !key.is_empty()) {
        let is_used = purposes.contains(&Some(column));
        let is_kept = chosen.as_ref().map_or(!is_used, |chosen| chosen.contains(&column));
        if (is_kept || is_used) && keys.iter().filter(|other| *other == key).count() > 1 {
            return Err(format!("two columns are named `{key}`; rename one"));
        }
        kept.extend(
            is_kept.then(|| (column, Payload::key(key).to_owned(), texts.contains(&column))),
        );
    }
    Ok(kept)
}

/// Counts lines as an editor does. The reader's own count leaves out the empty ones before a row.
struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: u32,
}

impl<'a> Lines<'a> {
    fn of(text: &'a str) -> Self {
        Self { text: text.as_bytes(), offset: 0, line: 1 }
    }

    fn at(&mut self, offset: usize) -> u32 {
        let offset =
            offset + self.text[offset..].iter().take_while(|it| b"\r\n".contains(it)).count();
        let count =
            |end| self.text[self.offset..offset].iter().filter(|&&it| it == end).count() as u32;
        (self.line, self.offset) = (self.line + count(b'\n').max(count(b'\r')), offset);
        self.line
    }
}
