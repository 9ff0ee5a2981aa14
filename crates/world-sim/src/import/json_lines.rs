//! JSON Lines: one object a line. A column is a key, or a path such as `event.kind`.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::{
    Log,
    columns::{self, Cells, Maker},
    evidence::Evidence,
    json::{Json, Object, Text, nested, object},
    rows::{EVENTS_MAX, Payload, Row, too_much},
};

const LINES_PER_TASK: usize = 8192;
/// A usual key that first comes after so many lines makes the log be read again.
const LINES_SAMPLED: usize = 1000;

pub fn read(text: &str, file: u32, log: &Log) -> Result<(Vec<Row>, Evidence), String> {
    let lines =
        (1..).zip(text.lines()).map(|(number, line)| (number, line.trim_start_matches('\u{feff}')));
    let lines: Vec<_> =
        lines.filter(|(_, line)| !line.trim().is_empty()).take(4 * EVENTS_MAX + 1).collect();
    if lines.len() > 4 * EVENTS_MAX {
        return Err(too_much("8 million rows"));
    }
    let mut names = names(&lines, log)?;
    loop {
        let (rows, evidence, unforeseen) =
            read_with(&lines, &Vec::from_iter(names.clone()), file, log)?;
        if unforeseen.is_empty() {
            return Ok((rows, evidence));
        }
        names.extend(unforeseen);
    }
}

/// `names` is sorted. Also returns the usual keys that it lacks, for purposes that have no column.
fn read_with(
    lines: &[(u32, &str)],
    names: &[String],
    file: u32,
    log: &Log,
) -> Result<(Vec<Row>, Evidence, BTreeSet<String>), String> {
    let purposes = columns::find(names, log)?.map(|it| it.map(|it| &*names[it]));
    let chosen = log.payload.iter().flatten().map(|name| columns::position(names, name));
    let chosen: Vec<_> = chosen.map(|it| it.map(|it| &*names[it])).collect::<Result<_, _>>()?;
    let stretch = |lines: &[(u32, &str)]| {
        let (mut maker, mut rows) = (Maker::new(log, file), Vec::with_capacity(lines.len()));
        let mut unforeseen = BTreeSet::new();
        for &(number, line) in lines {
            let mut row = || {
                let (mut object, mut kept) = (object(line)?, Object::new());
                for &name in &chosen {
                    let key = name.rsplit('.').next().filter(|_| !object.contains_key(name));
                    let key = key.unwrap_or(name);
                    if let Some(value) = get(&mut object, name)
                        && kept.insert(Text(key.into()), value).is_some()
                    {
                        return Err(format!("two columns of `payload` are named `{key}`"));
                    }
                }
                let mut cells = Cells::default();
                for (purpose, (cell, name)) in cells.iter_mut().zip(purposes).enumerate() {
                    let Some(name) = name else { continue };
                    let value = take(&mut object, name).map(Json::into_cell).transpose();
                    *cell = value.map_err(|cause| unfit(name, purpose, cause))?.flatten();
                }
                for Text(key) in object.keys() {
                    if names.binary_search_by(|name| (**name).cmp(key)).is_err()
                        && columns::usual_purpose(key)
                            .is_some_and(|it| purposes[it].is_none() && log.columns[it].is_none())
                    {
                        unforeseen.insert(key.to_string());
                    }
                }
                let mut payload = Payload::default();
                for (Text(key), value) in nested(if log.payload.is_some() { kept } else { object })
                {
                    payload.add_json(Payload::key(&key), value)?;
                }
                maker.row(number, cells, payload)
            };
            rows.push(row().map_err(|cause| format!("line {number}: {cause}"))?);
        }
        Ok::<_, String>((rows, maker.evidence, unforeseen))
    };
    let (mut rows, mut evidence) = (Vec::with_capacity(lines.len()), Evidence::default());
    let mut unforeseen = BTreeSet::new();
    for read in lines.par_chunks(LINES_PER_TASK).map(stretch).collect::<Vec<_>>() {
        let (more, seen, keys) = read?;
        unforeseen.extend(keys);
        rows.extend(more);
        evidence.add(seen);
    }
    Ok((rows, evidence, unforeseen))
}

fn unfit(name: &str, purpose: usize, cause: String) -> String {
    let hint = columns::PURPOSES.get(purpose).map_or_default(|(key, _)| {
        format!("; name a part of it with --map {key}={name}.KEY, or no column with --map {key}=")
    });
    format!("in `{name}`: {cause}{hint}")
}

/// The keys near the top, and whatever else is wanted and occurs further down or further in.
fn names(lines: &[(u32, &str)], log: &Log) -> Result<BTreeSet<String>, String> {
    let mut names = BTreeSet::new();
    for &(number, line) in lines.iter().take(LINES_SAMPLED) {
        let object = object(line).map_err(|cause| format!("line {number}: {cause}"))?;
        names.extend(object.into_keys().map(|Text(key)| key.into_owned()).take(LINES_SAMPLED));
    }
    let wanted = log
        .columns
        .iter()
        .flatten()
        .chain(log.payload.iter().flatten())
        .map(|it| &**it)
        .filter(|it| !it.is_empty());
    for name in wanted.chain(["corrects", columns::ACKNOWLEDGES]) {
        let last = format!("{}\"", name.rsplit('.').next().unwrap_or(name));
        let has = |(_, line): &(u32, &str)| {
            line.contains(&last) && object(line).is_ok_and(|mut it| get(&mut it, name).is_some())
        };
        if !names.contains(name) && lines.par_iter().any(has) {
            names.insert(name.into());
        }
    }
    Ok(names)
}

fn get<'a>(object: &mut Object<'a>, path: &str) -> Option<Json<'a>> {
    object.get(path).cloned().or_else(|| {
        let (first, rest) = path.split_once('.')?;
        get(object.get_mut(first)?.as_object()?, rest)
    })
}

fn take<'a>(object: &mut Object<'a>, path: &str) -> Option<Json<'a>> {
    object.remove(path).or_else(|| {
        let (first, rest) = path.split_once('.')?;
        let inner = object.get_mut(first)?.as_object()?;
        let value = take(inner, rest);
        if inner.is_empty() {
            object.remove(first);
        }
        value
    })
}
