//! A target's run, drawn. Where nothing was measured there is no line, and never a zero.

use std::fmt::Write;

use jiff::Timestamp;
use maud::{Html, html};
use world_core::{
    prose::{count, cut},
    size,
};
use world_kernel::{
    target::{Command, Gap, Run, Timeline},
    words::shell_line,
};
use world_sandbox::Load;
use world_sim::time::Time;

use super::axis::Axis;

const HEIGHT: usize = 64;
const ROW: usize = 24;
const ROWS_MAX: usize = 8;

/// From a sample and the one before, with the seconds between them.
type Measure = fn(Load, Load, f64) -> f64;

pub fn run(run: &Run, timeline: &Timeline) -> Html {
    let axis =
        Axis { from: nanos(timeline.from), to: nanos(timeline.to), origin: nanos(run.started) };
    let figure = Figure { run, timeline, axis };
    html! {
        (figure.commands())
        .plots {
            (figure.plot("CPU", |now, last, seconds| now.cpu_us.saturating_sub(last.cpu_us) as f64 / 1e4 / seconds, |it| format!("{it:.0}%")))
            (figure.plot("Memory", |now, _, _| now.memory_bytes as f64, |it| size::format(it as u64)))
            (figure.plot("Processes", |now, _, _| now.processes as f64, |it| format!("{it:.0}")))
        }
    }
}

struct Figure<'a> {
    run: &'a Run,
    timeline: &'a Timeline,
    axis: Axis,
}

impl Figure<'_> {
    fn commands(&self) -> Html {
        let (mut ends, mut bars): (Vec<Timestamp>, _) = Default::default();
        for command in &self.timeline.commands {
            let free = ends.iter().position(|end| *end <= command.started);
            let row = free.unwrap_or(ends.len().min(ROWS_MAX - 1));
            ends.resize(ends.len().max(row + 1), command.started);
            ends[row] = self.end(command);
            let tone = match (command.ended, command.exit_status) {
                (None, _) if self.run.ended.is_none() => "note",
                (_, Some(0)) => "plain",
                _ => "bad",
            };
            let span = (command.started, self.end(command));
            Vec::push(&mut bars, self.bar(span, row, tone, &shell_line(&command.argv, 200)));
        }
        let rows = ends.len();
        let gaps = self.run.gaps.iter().take(ROWS_MAX);
        let height = (rows + gaps.len()).max(1) * ROW + 8;
        let label = format!(
            "{}, {} and {} over time",
            count(bars.len(), "command"),
            count(self.run.gaps.len(), "gap"),
            count(self.run.incidents.len(), "incident")
        );
        html! {
            figure {
                figcaption { "Commands" span.muted { " · time since the run began · hatched: a gap in the record · red line: an incident" } }
                svg.figure height=(height + 20) role="img" aria-label=(label) {
                    defs {
                        pattern #hatch width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" { line y2="6" {} }
                    }
                    (self.axis.grid(height))
                    @for bar in bars { (bar) }
                    @for (row, gap) in gaps.enumerate() {
                        (self.bar(self.span_of(gap), rows + row, "hatched", &format!("gap in {}: {}", gap.signal, gap.cause)))
                    }
                    (self.incidents(height))
                }
            }
        }
    }

    fn bar(
        &self,
        (from, to): (Timestamp, Timestamp),
        row: usize,
        class: &str,
        label: &str,
    ) -> Html {
        let (x, width) = self.extent(from, to);
        html! {
            svg class={ "span " (class) } x=(x) y=(4 + row * ROW) width=(width) height=(ROW - 4) {
                title { (label) }
                rect width="100%" height="100%" rx="3" {}
                text x="6" y="14" { (cut(label, 120)) }
            }
        }
    }

    /// A line for each command, since each is measured apart.
    fn plot(&self, name: &str, measure: Measure, format: fn(f64) -> String) -> Html {
        let series: Vec<_> =
            self.timeline.commands.iter().map(|it| self.levels(it, measure)).collect();
        let peak = series.iter().flatten().map(|(_, _, level)| *level).reduce(f64::max);
        let summary = peak.map_or("not measured".into(), |peak| format!("peak {}", format(peak)));
        let top = peak.unwrap_or(0.0).max(1.0) * 1.1;
        html! {
            figure {
                figcaption { (name) span.muted { " · " (summary) } }
                svg.figure height=(HEIGHT + 20) role="img" aria-label={ (name) " over time, " (summary) } {
                    (self.axis.grid(HEIGHT))
                    line.grid x2="100%" y1=(HEIGHT) y2=(HEIGHT) {}
                    @for gap in self.run.gaps.iter().filter(|gap| ["usage", "log"].contains(&&*gap.signal)).take(ROWS_MAX) {
                        @let (from, to) = self.span_of(gap);
                        @let (x, width) = self.extent(from, to);
                        g.hatched { rect x=(x) width=(width) height=(HEIGHT) {} }
                    }
                    svg viewBox="0 0 100 100" preserveAspectRatio="none" height=(HEIGHT) {
                        @for levels in series.iter().filter(|levels| !levels.is_empty()) {
                            @let steps = levels.iter().fold(String::new(), |mut path, (from, to, level)| {
                                let _ = write!(path, " {from:.2},{y:.1} {to:.2},{y:.1}", y = 100.0 - 100.0 * level / top);
                                path
                            });
                            polygon.area points={ (format!("{:.2},100", levels[0].0)) (steps) (format!(" {:.2},100", levels[levels.len() - 1].1)) } {}
                            polyline.level points=(steps) {}
                        }
                    }
                    (self.incidents(HEIGHT))
                }
            }
        }
    }

    /// Each sample tells of the second before it. Until the next, the command's load stayed as it was.
    fn levels(&self, command: &Command, measure: Measure) -> Vec<(f64, f64, f64)> {
        let share = |time: Time| self.axis.share(time).clamp(0.0, 100.0);
        let (mut levels, mut samples) =
            (Vec::new(), command.samples.iter().map(|(time, load)| (nanos(*time), *load)));
        // If the start was not read, the first sample is only something to count from.
        let start = (command.started >= self.timeline.from)
            .then(|| (nanos(command.started), Load::default()));
        let Some((mut since, mut last)) = start.or_else(|| samples.next()) else { return levels };
        for (time, load) in samples {
            if time - since > 2 * world_sim::time::SECOND && !levels.is_empty() {
                let changed = time - world_sim::time::SECOND;
                levels.push((share(since), share(changed), measure(last, last, 1.0)));
                since = changed;
            }
            levels.push((
                share(since),
                share(time),
                measure(load, last, (time - since).max(1) as f64 / 1e9),
            ));
            (since, last) = (time, load);
        }
        // Only a sample that was due and did not come says that nothing changed.
        let end = nanos(self.end(command));
        if !levels.is_empty() && end - since > 3 * world_sim::time::SECOND && self.is_whole(command)
        {
            levels.push((share(since), share(end), measure(last, last, 1.0)));
        }
        levels
    }

    fn is_whole(&self, command: &Command) -> bool {
        self.run
            .gaps
            .iter()
            .all(|gap| gap.signal != "usage" || gap.within.is_some_and(|it| it != command.entry))
    }

    fn incidents(&self, height: usize) -> Html {
        html! {
            @for (logged, &time) in self.run.incidents.iter().zip(&self.timeline.incidents).filter(|(_, time)| **time >= self.timeline.from) {
                @let x = self.axis.x(nanos(time.min(self.timeline.to)));
                g.incident {
                    title { (logged.incident.class.name()) ": " (logged.incident.cause) }
                    line x1=(x) x2=(x) y2=(height) {}
                    circle cx=(x) cy="3" r="3.5" {}
                }
            }
        }
    }

    /// A gap is known to lie within its command, or else only within the run.
    fn span_of(&self, gap: &Gap) -> (Timestamp, Timestamp) {
        let within =
            self.timeline.commands.iter().find(|command| Some(command.entry) == gap.within);
        within.map_or((self.timeline.from, self.timeline.to), |it| (it.started, self.end(it)))
    }

    fn end(&self, command: &Command) -> Timestamp {
        command.ended.unwrap_or(self.timeline.to)
    }

    fn extent(&self, from: Timestamp, to: Timestamp) -> (String, String) {
        let [from, to] = [from, to].map(|time| self.axis.share(nanos(time)).clamp(0.0, 100.0));
        (format!("{:.2}%", from.min(99.5)), format!("{:.2}%", (to - from).max(0.5)))
    }
}

fn nanos(time: Timestamp) -> Time {
    time.as_nanosecond() as Time
}
