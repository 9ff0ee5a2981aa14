//! Changes as a table of sizes.

use std::io::{self, Write};

use world_core::prose::count;
use world_kernel::{
    Content,
    unified::{ADDED, Printer, REMOVED, remark},
};
use world_store::Change;

const BAR_WIDTH_MAX: usize = 40;
const NAME_WIDTH_MAX: usize = 60;

pub struct Stat {
    name: String,
    pub added: usize,
    pub removed: usize,
    remark: String,
}

pub fn write_stats(printer: &mut Printer<impl Write>, stats: &[Stat]) -> io::Result<()> {
    let Some(most) = stats.iter().map(|stat| stat.added + stat.removed).max() else {
        return Ok(());
    };
    let width =
        stats.iter().map(|stat| stat.name.chars().count().min(NAME_WIDTH_MAX)).max().unwrap_or(0);
    let (digits, added, removed) =
        (most.to_string().len(), printer.pick(ADDED), printer.pick(REMOVED));
    let bar = |sign: &str, lines: usize| {
        sign.repeat((lines * BAR_WIDTH_MAX).div_ceil(most.max(BAR_WIDTH_MAX)))
    };
    for stat in stats {
        let bars = format!(
            "{added}{}{added:#}{removed}{}{removed:#}",
            bar("+", stat.added),
            bar("-", stat.removed)
        );
        let detail =
            [if stat.added + stat.removed > 0 { &bars[..] } else { "" }, &stat.remark].join(" ");
        writeln!(
            printer.out,
            "{}",
            format!(
                " {:width$} | {:digits$} {}",
                stat.name,
                stat.added + stat.removed,
                detail.trim()
            )
            .trim_end()
        )?;
    }
    let (added, removed): (usize, usize) =
        (stats.iter().map(|stat| stat.added).sum(), stats.iter().map(|stat| stat.removed).sum());
    writeln!(
        printer.out,
        " {} changed, {}(+), {}(-)",
        count(stats.len(), "file"),
        count(added, "insertion"),
        count(removed, "deletion")
    )
}

impl Stat {
    pub fn of(change: &Change, content: &Content) -> Self {
        let hunks = if let Content::Text(hunks) = content { &hunks[..] } else { &[] };
        let lines = |sign| {
            hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| line.sign == sign).count()
        };
        Self {
            name: change.path.to_string(),
            added: lines('+'),
            removed: lines('-'),
            remark: remark(change, content),
        }
    }
}
