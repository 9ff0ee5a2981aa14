//! Changes as a unified diff in git's dialect.

use std::{
    io::{self, Write},
    ops::Range,
};

use anstyle::{AnsiColor, Style};
use world_core::{Raw, escape, raw::quoted, size};
use world_store::{Change, Kind, Node};

use crate::{Content, Line, Project, Result};

const HEADER: Style = Style::new().bold();
const RANGE: Style = AnsiColor::Cyan.on_default();
pub const REMOVED: Style = AnsiColor::Red.on_default();
pub const ADDED: Style = AnsiColor::Green.on_default();

pub struct Printer<W> {
    pub out: W,
    pub color: bool,
    pub raw: bool,
    /// Set once some content was escaped, so that the output is no longer an exact patch.
    pub escaped: bool,
}

impl Project {
    /// A raw printer gets a binary file whole, and not only the word that it differs.
    pub fn print_change(&self, printer: &mut Printer<impl Write>, change: &Change) -> Result<()> {
        let content = self.compare_content(change)?;
        let is_whole = printer.raw && matches!(content, Content::Binary);
        let binary = is_whole.then(|| self.binary_patch(change)).transpose()?;
        Ok(printer.write(change, &content, binary.as_deref())?)
    }

    /// As text to be read, so not exact, and whether it was cut short.
    pub fn patch(&self, changes: &[Change], bytes_max: usize) -> Result<(String, bool)> {
        let (mut printer, mut rest) =
            (Printer { out: Vec::new(), color: false, raw: true, escaped: false }, changes);
        while let [change, others @ ..] = rest
            && printer.out.len() < bytes_max
        {
            printer.change(change, &self.compare_content(change)?)?;
            rest = others;
        }
        let shown = &printer.out[..printer.out.len().min(bytes_max)];
        Ok((
            String::from_utf8_lossy(shown).into(),
            !rest.is_empty() || shown.len() < printer.out.len(),
        ))
    }
}

impl<W: Write> Printer<W> {
    pub fn change(&mut self, change: &Change, content: &Content) -> io::Result<()> {
        self.write(change, content, None)
    }

    fn write(
        &mut self,
        change: &Change,
        content: &Content,
        binary: Option<&[u8]>,
    ) -> io::Result<()> {
        let (old, new) = (side("a/", &change.path), side("b/", &change.path));
        let modes = match (&change.before, &change.after) {
            (None, Some(node)) => vec![("new file mode", node)],
            (Some(node), None) => vec![("deleted file mode", node)],
            (Some(before), Some(after)) if before.mode != after.mode => {
                vec![("old mode", before), ("new mode", after)]
            }
            _ => Vec::new(),
        };
        // What a patch cannot say goes in lines that git and patch pass over.
        let is_folder = modes.iter().any(|(_, node)| node.is_folder());
        let is_mode_unknown_to_git = matches!((&modes[..], content), ([(_, old), (_, new)], Content::Same) if (old.mode ^ new.mode) & 0o100 == 0);
        if is_folder || is_mode_unknown_to_git {
            let (path, slash) = (&change.path, if is_folder { "/" } else { "" });
            return self.styled(HEADER, &format!("# {path}{slash}: {}", remark(change, content)));
        }
        self.styled(HEADER, &format!("diff --git {old} {new}"))?;
        modes.iter().try_for_each(|(label, node)| {
            self.styled(HEADER, &format!("{label} {}", git_mode(node)))
        })?;

        let (old, new) = (
            change.before.map_or("/dev/null", |_| &old),
            change.after.map_or("/dev/null", |_| &new),
        );
        match content {
            Content::Same => Ok(()),
            Content::Binary => match binary {
                Some(patch) => self.out.write_all(patch),
                None => writeln!(self.out, "Binary files {old} and {new} differ"),
            },
            Content::Text(hunks) => {
                // `patch` needs the tab to find the end of a name with spaces.
                let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
                self.styled(HEADER, &format!("--- {old}{}", end(old)))?;
                self.styled(HEADER, &format!("+++ {new}{}", end(new)))?;
                hunks.iter().try_for_each(|hunk| {
                    self.styled(
                        RANGE,
                        &format!("@@ -{} +{} @@", range(&hunk.before), range(&hunk.after)),
                    )?;
                    hunk.lines.iter().try_for_each(|line| self.line(line))
                })
            }
        }
    }

    fn line(&mut self, Line { sign, bytes }: &Line) -> io::Result<()> {
        let style = self.pick(match sign {
            '+' => ADDED,
            '-' => REMOVED,
            _ => Style::new(),
        });
        // A carriage return just before the newline can overwrite nothing.
        let text =
            bytes.strip_suffix(b"\r\n").or_else(|| bytes.strip_suffix(b"\n")).unwrap_or(bytes);
        write!(self.out, "{style}{sign}")?;
        if self.raw {
            self.out.write_all(text)?;
        } else {
            let safe = escape::text(text);
            self.escaped |= safe.len() != text.len();
            self.out.write_all(safe.as_bytes())?;
        }
        write!(self.out, "{style:#}")?;
        match &bytes[text.len()..] {
            b"" => self.out.write_all(b"\n\\ No newline at end of file\n"),
            ending => self.out.write_all(ending),
        }
    }

    fn styled(&mut self, style: Style, text: &str) -> io::Result<()> {
        let style = self.pick(style);
        writeln!(self.out, "{style}{text}{style:#}")
    }

    pub fn pick(&self, style: Style) -> Style {
        if self.color { style } else { Style::new() }
    }
}

/// What a count of lines does not tell.
pub fn remark(change: &Change, content: &Content) -> String {
    let bytes = |node: Option<Node>| size::format(node.map_or(0, |node| node.size));
    let binary = matches!(content, Content::Binary)
        .then(|| format!("binary, {} -> {}", bytes(change.before), bytes(change.after)));
    let what = |node: Node| match node.kind {
        Kind::File => "file",
        Kind::Link => "link",
        Kind::Folder | Kind::LiveFolder => "folder",
    };
    let state = match (change.before, change.after) {
        (None, Some(node)) => Some(format!("new {}", what(node))),
        (Some(node), None) => Some(format!("deleted {}", what(node))),
        (Some(before), Some(after)) if before.mode != after.mode => {
            Some(format!("mode {:o} -> {:o}", before.mode, after.mode))
        }
        _ => None,
    };
    state.into_iter().chain(binary).collect::<Vec<_>>().join(", ")
}

fn side(prefix: &str, path: &Raw) -> String {
    let name = [prefix.as_bytes(), path.bytes()].concat();
    match str::from_utf8(&name) {
        Ok(plain) if escape::line(plain) == plain && !plain.contains('"') => plain.to_owned(),
        _ => quoted(&name),
    }
}

fn git_mode(node: &Node) -> String {
    if node.kind == Kind::Link { "120000".into() } else { format!("10{:04o}", node.mode) }
}

fn range(lines: &Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => lines.end.to_string(),
        length => format!("{},{length}", lines.start + 1),
    }
}
