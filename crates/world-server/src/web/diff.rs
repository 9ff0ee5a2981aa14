//! Changes, a page at a time. Whatever is left out is said to be, with a link to it.

use maud::{Html, html};
use world_core::{Raw, escape, prose::count, size};
use world_kernel::{Content, FileChange, Hunk, Project, unified::remark, words::kind_name};
use world_store::Change;

use super::{
    Result,
    asked::{Link, Params, encoded},
    parts::warnings,
};

const FILES_MAX: usize = 50;
const ROWS_MAX: usize = 1500;
/// These three bound a file among others. Alone, it is shown whole, over as many pages as it takes.
const FILE_ROWS_MAX: usize = 300;
const FILE_BYTES_MAX: u64 = 256 << 10;
const LINE_BYTES_MAX: usize = 1000;

pub struct Diff<'a> {
    pub project: &'a Project,
    pub changes: &'a [Change],
    /// The page that it is on.
    pub here: Link,
    /// In which the lines of each side are traced.
    pub workspaces: [&'a str; 2],
    pub is_split: bool,
    /// The id of a form to which each file adds a tick box.
    pub form: Option<&'a str>,
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    sign: char,
    /// Before and after, from 1.
    numbers: [Option<usize>; 2],
    bytes: &'a [u8],
    /// The line that it replaces, or that replaces it.
    partner: Option<&'a [u8]>,
}

enum Row<'a> {
    Skip(usize),
    Whole(Cell<'a>),
    Split([Option<Cell<'a>>; 2]),
}

impl Diff<'_> {
    pub fn render(&self, params: &Params) -> Result<Html> {
        if let Some(path) = params.all("file").next() {
            return self.alone(path, params.optional("row")?.unwrap_or(0));
        }
        let filter = params.text("path").unwrap_or_default();
        let is_wanted = |change: &&Change| change.path.to_string_lossy().contains(&*filter);
        let matching: Vec<_> = self.changes.iter().filter(is_wanted).collect();
        let from = params.optional("from")?.unwrap_or(0).min(matching.len());
        let (mut files, mut rows) = (Vec::new(), 0);
        for change in matching[from..].iter().take(FILES_MAX) {
            if rows >= ROWS_MAX {
                break;
            }
            let (file, shown) = self.among_others(change)?;
            rows += shown;
            files.push(file);
        }
        let (end, here) = (from + files.len(), self.here.with("path", &filter));
        let is_part = files.len() < self.changes.len();
        Ok(html! {
            .bar {
                h2 #changes { (count(self.changes.len(), "changed file")) }
                @if is_part {
                    span.muted { @if files.is_empty() { "none is shown" } @else { "showing " (from + 1) "–" (end) } " of " (matching.len()) @if !filter.is_empty() { " that match" } }
                }
                @if is_part || files.len() > 5 {
                    form.push action=(self.here.path) {
                        @for (name, value) in &self.here.fields { input type="hidden" name=(name) value=(String::from_utf8_lossy(value)); }
                        input type="search" name="path" value=(filter) aria-label="Filter by path" placeholder="Filter by path";
                    }
                }
            }
            @for file in files { (file) }
            @if from > 0 || end < matching.len() {
                nav.pager aria-label="More files" {
                    @if from > 0 { a href=(here) { "First files" } }
                    @if end < matching.len() { a href=(here.with("from", end)) { "Next files (" (matching.len() - end) " left)" } }
                }
            }
        })
    }

    /// With how many rows it took.
    fn among_others(&self, change: &Change) -> Result<(Html, usize)> {
        let whole = self.here.with_bytes("file", change.path.bytes());
        let sizes = [change.before, change.after].map(|node| node.map_or(0, |node| node.size));
        let bytes = sizes[0].max(sizes[1]);
        if bytes > FILE_BYTES_MAX {
            let body =
                html! { p.more { a href=(whole) { "Show this file of " (size::format(bytes)) } } };
            return Ok((self.file(change, None, body), 1));
        }
        let content = self.project.compare_content(change)?;
        let rows = rows(&content, self.is_split);
        let shown = &rows[..rows.len().min(FILE_ROWS_MAX)];
        let body = html! {
            (self.lines(change, shown, Some(&whole)))
            @if shown.len() < rows.len() {
                p.more { a href=(whole.with("row", shown.len())) { (count(rows.len() - shown.len(), "more line")) } }
            }
        };
        // A large file takes long to compare, however little of it has changed.
        Ok((self.file(change, Some(&content), body), shown.len() + bytes as usize / 2048))
    }

    fn alone(&self, path: &[u8], from: usize) -> Result<Html> {
        let mut files = Vec::new();
        // There are two if a file has become a folder or a link.
        for change in self.changes.iter().filter(|change| change.path.bytes() == path) {
            let content = self.project.compare_content(change)?;
            let rows = rows(&content, self.is_split);
            let (from, end) = (from.min(rows.len()), from.saturating_add(ROWS_MAX).min(rows.len()));
            let page = |row| self.here.with_bytes("file", path).with("row", row);
            let body = html! {
                @if from > 0 { p.more { a href=(page(from.saturating_sub(ROWS_MAX))) { (count(from, "earlier line")) } } }
                (self.lines(change, &rows[from..end], None))
                @if end < rows.len() { p.more { a href=(page(end)) { (count(rows.len() - end, "more line")) } } }
            };
            files.push(self.file(change, Some(&content), body));
        }
        Ok(html! {
            .bar { h2 #changes { "One file" } a href=(self.here) { "All " (count(self.changes.len(), "changed file")) } }
            @if files.is_empty() { p.muted { "That file is not among the changes." } }
            @for file in files { (file) }
        })
    }

    fn file(&self, change: &Change, content: Option<&Content>, body: Html) -> Html {
        let lines = |sign| {
            let all = content.into_iter().flat_map(hunks).flat_map(|hunk| &hunk.lines);
            all.filter(|line| line.sign == sign).count()
        };
        let note = content
            .map_or(kind_name(FileChange::from(change).kind).into(), |it| remark(change, it));
        html! {
            .file {
                .name {
                    @if let Some(form) = self.form {
                        label.tick.pick { input type="checkbox" form=(form) name="only" value=(encoded(change.path.bytes())); span.unseen { "Approve " (change.path) } }
                    }
                    h3 { (change.path) }
                    span.muted { (note) }
                    span.push.counts {
                        @for (sign, class) in [('+', "good"), ('-', "bad")] {
                            @if lines(sign) > 0 { span class=(class) { (sign) (lines(sign)) } }
                        }
                    }
                }
                (body)
            }
        }
    }

    /// With `whole`, a long line is cut, and links there.
    fn lines(&self, change: &Change, rows: &[Row], whole: Option<&Link>) -> Html {
        let why = [(change.before, self.workspaces[0]), (change.after, self.workspaces[1])].map(
            |(node, name)| {
                let link = Link::to("/why")
                    .with_bytes("path", change.path.bytes())
                    .with("workspace", name);
                node.map_or_default(|node| link.with("version", node.digest).to_string())
            },
        );
        let mut is_first = true;
        let mut line = |cell: &Cell, side: usize| {
            let class = match cell.sign {
                '+' => "line added",
                '-' => "line removed",
                _ => "line",
            };
            // The arrow keys go on from the first, so that a file is one stop of the tab key.
            let stop = if std::mem::take(&mut is_first) { "0" } else { "-1" };
            let number = cell.numbers[side].unwrap_or_default();
            html! {
                div class=(class) {
                    a href={ (why[side]) "&line=" (number) } tabindex=(stop) data-row { span.unseen { "why line " } (number) }
                    span.sign { (cell.sign) }
                    code { (cell.text(whole)) }
                }
            }
        };
        html! {
            @for row in rows {
                @match row {
                    Row::Skip(lines) => .gap { (count(lines, "unchanged line")) },
                    Row::Whole(cell) => (line(cell, usize::from(cell.sign != '-'))),
                    Row::Split(cells) => .split {
                        @for (side, cell) in cells.iter().enumerate() {
                            @if let Some(cell) = cell { (line(cell, side)) } @else { .absent {} }
                        }
                    },
                }
            }
        }
    }
}

pub fn auto_run(files: &[(Raw, &str)]) -> Html {
    warnings(files.iter().map(|(path, tool)| {
        html! { "Look closely at " code { (path) } ": it is run or obeyed by " (tool) ", outside the sandbox." }
    }))
}

impl Cell<'_> {
    fn text(&self, whole: Option<&Link>) -> Html {
        let ending = |bytes: &[u8]| match bytes {
            [.., b'\r', b'\n'] => 2,
            [.., b'\n'] => 1,
            _ => 0,
        };
        let own = ending(self.bytes);
        // A line's ending is shown only if that is what changed.
        let is_news = own == 2 && self.partner.is_some_and(|other| ending(other) != 2);
        let bytes = &self.bytes[..self.bytes.len() - own + usize::from(is_news)];
        if let Some(whole) = whole.filter(|_| bytes.len() > LINE_BYTES_MAX) {
            let rest = size::format((bytes.len() - LINE_BYTES_MAX) as u64);
            return html! { (escape::text(&bytes[..LINE_BYTES_MAX])) "… " a href=(whole) { (rest) " more" } };
        }
        let text = escape::text(bytes);
        let other = self.partner.map(|other| escape::text(&other[..other.len() - ending(other)]));
        let [start, changed, end] = other.map_or([&*text, "", ""], |other| apart(&text, &other));
        html! {
            (start) @if !changed.is_empty() { mark { (changed) } } (end)
            @if own == 0 { span.muted { " (no newline)" } }
        }
    }
}

/// The start and the end that two lines share, and what lies between.
fn apart<'a>(text: &'a str, other: &str) -> [&'a str; 3] {
    fn shared(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
        one.zip(other).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    }
    // A word is marked whole.
    let start =
        text[..shared(text.chars(), other.chars())].trim_end_matches(char::is_alphanumeric).len();
    let end = text.len() - shared(text[start..].chars().rev(), other[start..].chars().rev());
    let end = text.len() - text[end..].trim_start_matches(char::is_alphanumeric).len();
    let is_rewritten = text[..start].trim().len() + (text.len() - end) < 3;
    if is_rewritten { [text, "", ""] } else { [&text[..start], &text[start..end], &text[end..]] }
}

fn hunks(content: &Content) -> &[Hunk] {
    if let Content::Text(hunks) = content { hunks } else { &[] }
}

fn rows(content: &Content, is_split: bool) -> Vec<Row<'_>> {
    let (mut rows, mut passed) = (Vec::new(), 0);
    for hunk in hunks(content) {
        rows.extend((hunk.before.start > passed).then(|| Row::Skip(hunk.before.start - passed)));
        passed = hunk.before.end;
        let mut last = [hunk.before.start, hunk.after.start];
        let cells = hunk.lines.iter().map(|line| {
            let numbers = [(0, '+'), (1, '-')].map(|(side, lacks)| {
                last[side] += usize::from(line.sign != lacks);
                (line.sign != lacks).then_some(last[side])
            });
            Cell { sign: line.sign, numbers, bytes: &line.bytes, partner: None }
        });
        let mut cells: Vec<_> = cells.collect();
        for block in
            cells.chunk_by_mut(|a, b| matches!((a.sign, b.sign), ('-', '-' | '+') | ('+', '+')))
        {
            let (removed, added) = block.split_at_mut(block.partition_point(|it| it.sign == '-'));
            if removed.len() == added.len() {
                for (old, new) in removed.iter_mut().zip(&mut *added) {
                    (old.partner, new.partner) = (Some(new.bytes), Some(old.bytes));
                }
            }
            match added {
                _ if !is_split => {
                    rows.extend(removed.iter().chain(&*added).map(|&it| Row::Whole(it)))
                }
                [same] if same.sign == ' ' => rows.push(Row::Split([Some(*same); 2])),
                _ => rows.extend(
                    (0..removed.len().max(added.len()))
                        .map(|at| Row::Split([removed.get(at).copied(), added.get(at).copied()])),
                ),
            }
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use world_kernel::Line;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_side_shows_its_own_lines_with_their_numbers(signs in "[ +-]{0,30}", is_split: bool) {
            let signs: Vec<_> = signs.chars().zip(0u8..).collect();
            let lines = signs.iter().map(|&(sign, byte)| Line { sign, bytes: vec![byte] }).collect();
            let content = Content::Text(vec![Hunk { before: 4..4, after: 9..9, lines }]);
            for (side, lacks, first) in [(0, '+', 5), (1, '-', 10)] {
                let shown = rows(&content, is_split).into_iter().filter_map(|row| match row {
                    Row::Skip(_) => None,
                    Row::Whole(cell) => Some((cell.bytes[0], cell.numbers[side]?)),
                    Row::Split(cells) => cells[side].map(|it| (it.bytes[0], it.numbers[side].unwrap())),
                });
                let own = signs.iter().filter(|(sign, _)| *sign != lacks).map(|(_, byte)| *byte);
                prop_assert_eq!(Vec::from_iter(shown), Vec::from_iter(own.zip(first..)));
            }
        }

        #[test]
        fn a_line_is_shown_whole_and_opens_no_tag(pair in vec("[<>&\"éèa\u{202e}]{0,12}", 2)) {
            let bytes = format!("{}\n", pair[0]);
            let cell = Cell { sign: '+', numbers: [None; 2], bytes: bytes.as_bytes(), partner: Some(pair[1].as_bytes()) };
            let shown = cell.text(None).into_string().replace("<mark>", "").replace("</mark>", "");
            prop_assert!(!shown.contains(['<', '\u{202e}']), "{}", shown);
            prop_assert_eq!(shown, html! { (escape::text(&pair[0])) }.into_string());
        }
    }
}
