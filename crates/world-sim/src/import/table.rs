//! CSV as people export it: with any usual separator, below a title, and with empty rows.

use csv::{Reader, ReaderBuilder, StringRecord};

use super::{
    Log,
    columns::{self, Cells, Maker},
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

/// What a column of the payload holds.
#[derive(Clone, Default)]
struct Seen {
    has_literal: bool,
    text: First,
    /// Among its numbers, if commas also part the cells.
    has_comma: bool,
    point: First,
}

pub fn read(text: &str, file: u32, log: &Log) -> Result<(Vec<Row>, Evidence), String> {
    // Exports that were joined end to end repeat their byte order mark.
    let unmarked = text.contains("\n\u{feff}").then(|| text.replace("\n\u{feff}", "\n"));
    let text = unmarked.as_deref().unwrap_or(text);
    let header = header(text, log)?;
    let kept = payload_columns(&header, log)?;
    let plain_names = Vec::from_iter(header.names.iter().map(|name| columns::plain(name)));
    let date = plain_names.iter().position(|name| name == "date" && log.time_format.is_none());
    let mut unnamed = Vec::from_iter((0..plain_names.len()).filter(|&column| {
        plain_names[column].is_empty()
            && !header.purposes.contains(&Some(column))
            && log.payload.is_none()
    }));
    let (mut reader, mut record) = (reader(text, header.separator), StringRecord::new());
    reader.records().nth(header.row);
    let (mut maker, mut rows, mut lines) = (Maker::new(log, file), Vec::new(), Lines::of(text));
    let mut seen = vec![Seen::default(); kept.len()];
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
            for ((column, key, is_text), seen) in kept.iter().zip(&mut seen) {
                let Some(cell) = record.get(*column).map(str::trim).filter(|it| !it.is_empty())
                else {
                    continue;
                };
                let typed =
                    (!is_text).then(|| numbers::typed(cell, line, log, &mut maker.evidence));
                if let Some(literal) = typed.flatten() {
                    seen.has_literal = true;
                    if header.separator == b',' {
                        seen.has_comma |= cell.contains(',');
                        if cell.contains('.') {
                            seen.point.note(line, cell);
                        }
                    }
                    payload.add_literal(key, &literal);
                } else {
                    seen.text.note(line, cell);
                    payload.add_text(key, cell);
                }
            }
            for column in
                unnamed.extract_if(.., |it| record.get(*it).is_some_and(|it| !it.trim().is_empty()))
            {
                let remark = format!(
                    "column {} has no letter or digit for a name, and is left out",
                    column + 1
                );
                maker.evidence.remarks.push(remark);
            }
            let mut cells: Cells = header.purposes.map(|it| record.get(it?).map(Into::into));
            if let Some((time, date)) = cells[0].as_mut().zip(date.and_then(|it| record.get(it)))
                && time.trim().split_once(':').is_some_and(|(hour, _)| hour.len() <= 2)
            {
                *time = format!("{} {}", date.trim(), time.trim()).into();
            }
            maker.row(line, cells, payload)
        };
        rows.push(row().map_err(|cause| format!("line {line}: {cause}"))?);
        if rows.len() > 4 * EVENTS_MAX {
            return Err(too_much("8 million rows"));
        }
    }
    for ((_, key, _), Seen { has_literal, text, has_comma, point }) in kept.iter().zip(seen) {
        let First(lone_point) = &mut maker.evidence.lone_point;
        *lone_point = lone_point.take().or(point.0.filter(|_| !has_comma));
        let misfit = text.0.filter(|_| has_literal);
        maker.evidence.remarks.extend(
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
