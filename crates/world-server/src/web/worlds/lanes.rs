//! Worlds as lanes: one for the truth and one for each role, with a line from each event to its receipt.

use std::collections::HashSet;

use maud::{Html, html};
use world_core::prose::{count, cut};
use world_sim::{
    Decided, Fault, Model, World,
    event::EventIx,
    time::{Time, brief, exact, in_seconds},
};

use super::{case::Case, scene::Scene};
use crate::web::{
    axis::anchor,
    parts::{Tone, table},
};

const TRUTH_Y: usize = 48;
const LANE_HEIGHT: usize = 72;
/// About what one character takes of a narrow figure's width, in percent.
const CHARACTER: f64 = 2.4;

/// One world of a scene.
struct Frame {
    marks: Vec<Html>,
    /// What is decided in it, in words.
    outcome: Option<(Tone, String)>,
    receipts: Vec<String>,
}

/// The on-time world beside the case's. A delay gets a slider, each stop of which is a world that was played.
pub fn beside(model: &Model, case: &Case) -> Html {
    let stops = case.delay.map_or_default(|delay| delay.stops());
    let schedules: Vec<Vec<Fault>> = match case.delay {
        Some(delay) => stops.iter().map(|&by| vec![delay.by(by)]).collect(),
        None => vec![case.faults.clone()],
    };
    let chosen =
        stops.iter().position(|&by| case.delay.is_some_and(|it| it.threshold == by)).unwrap_or(0);
    // These schedules were played before, and one that fails leaves the on-time world.
    let mut world = World::new(model);
    let _ = world.play(&schedules[schedules.len() - 1]);
    let scene = Scene::new(model, case, &world);
    let mut play = |schedule: &[Fault], is_faulted: bool| {
        let _ = world.play(schedule);
        Frame::of(&scene, &world, is_faulted)
    };
    let frames: Vec<_> = schedules.iter().map(|schedule| play(schedule, true)).collect();
    let on_time = (!case.faults.is_empty()).then(|| play(&[], false));
    let title = if case.faults.is_empty() {
        "With no fault"
    } else if case.delay.is_some() {
        "Late"
    } else {
        "With the faults"
    };
    html! {
        .worlds {
            div class=(if on_time.is_some() { "pair" } else { "alone" }) {
                @if let Some(on_time) = &on_time { (figure(&scene, "On time", std::slice::from_ref(on_time), 0)) }
                (figure(&scene, title, &frames, chosen))
            }
            @if let Some(delay) = case.delay {
                @let name = &model.scenario.truth[delay.event].id;
                .slider {
                    label {
                        span { "Delay of " strong { (name) } }
                        input type="range" min="0" max=(stops.len() - 1) value=(chosen) autocomplete="off" aria-valuetext=(in_seconds(delay.threshold));
                    }
                    output { @for (stop, &by) in stops.iter().enumerate() { span data-stop=(stop) hidden[stop != chosen] { (in_seconds(by)) } } }
                    p.muted.small { "It flips at " (in_seconds(delay.threshold)) ", and not one nanosecond sooner. Each stop is a world that was played." }
                }
            }
            (legend(&scene))
            details {
                summary { "The same as a table" }
                (receipts(&scene, on_time.as_ref(), &frames[chosen]))
            }
        }
    }
}

/// The marks that all frames share are drawn once.
fn figure(scene: &Scene, title: &str, frames: &[Frame], chosen: usize) -> Html {
    let source = |mark: &Html| mark.clone().into_string();
    let sets: Vec<HashSet<_>> =
        frames.iter().map(|it| it.marks.iter().map(source).collect()).collect();
    let is_shared = |mark: &&Html| {
        let mark = source(mark);
        sets.iter().all(|set| set.contains(&mark))
    };
    let (bottom, stop) =
        (lane_y(scene.roles.len()) - 30, |stop: usize| (frames.len() > 1).then_some(stop));
    let names = scene.roles.iter().map(|&role| &*scene.model.scenario.roles[role].id);
    let lanes = [(TRUTH_Y, "truth")].into_iter().chain((0..).map(lane_y).zip(names));
    html! {
        figure.world {
            figcaption {
                strong { (title) }
                @for (index, frame) in frames.iter().enumerate() {
                    @if let Some((tone, text)) = &frame.outcome {
                        span class={ "outcome " (tone) } data-stop=[stop(index)] hidden[index != chosen] { (text) }
                    }
                }
            }
            svg.figure.lanes height=(bottom + 20) role="img" aria-label={ (title) ": messages from the truth to each role. The table below holds the same." } {
                (scene.axis.grid(bottom))
                @for (y, name) in lanes {
                    line.lane x2="100%" y1=(y) y2=(y) {}
                    text.lane-name x="-8" y=(y + 4) text-anchor="end" { title { (name) } (cut(name, 11)) }
                }
                svg {
                    @for mark in frames[0].marks.iter().filter(is_shared) { (mark) }
                    @for (index, frame) in frames.iter().enumerate().filter(|_| frames.len() > 1) {
                        g data-stop=(index) hidden[index != chosen] { @for mark in frame.marks.iter().filter(|it| !is_shared(it)) { (mark) } }
                    }
                }
            }
        }
    }
}

impl Frame {
    fn of(scene: &Scene, world: &World, is_faulted: bool) -> Self {
        let (case, mut decisions) = (scene.case, scene.decisions(world));
        if case.is_real && is_faulted {
            decisions
                .extend(case.role.zip(case.finding.and_then(|it| it.violation.decision.clone())));
        }
        let (mut marks, mut receipts) = (Vec::new(), Vec::new());
        // Backwards, so that the case's own lie on top.
        for (position, &event) in scene.events.iter().enumerate().rev() {
            for (lane, &role) in scene.roles.iter().enumerate().rev() {
                let (mark, receipt) =
                    message(scene, world, event, (lane, role), position < scene.own && lane == 0);
                marks.push(mark);
                receipts.push(receipt);
            }
        }
        receipts.reverse();
        marks.push(events(scene));
        let watched = scene.watched(&decisions);
        let mut labels: Vec<_> = scene.roles.iter().map(|_| Labels::default()).collect();
        let (own, others): (Vec<_>, Vec<_>) =
            decisions.iter().partition(|(_, it)| watched.is_some_and(|own| own.id == it.id));
        for (role, decided) in own.into_iter().chain(others) {
            let Some(lane) = scene.roles.iter().position(|known| known == role) else { continue };
            let is_own = watched.is_some_and(|own| own.id == decided.id);
            marks.push(decision(scene, decided, (lane_y(lane), is_own), &mut labels[lane]));
        }
        let outcome = match (case.subject().filter(|_| !case.is_real), watched) {
            (Some((subject, name)), _) if world.is_broken(subject) => {
                Some((Tone::Bad, format!("{name} fails")))
            }
            (Some((_, name)), _) => Some((Tone::Good, format!("{name} holds"))),
            (None, Some(decided)) => Some((tone(decided), choice(decided))),
            (None, None) => (case.decision.is_some() && !case.is_real)
                .then(|| (Tone::Plain, "that decision is not made".into())),
        };
        Self { marks, outcome, receipts }
    }
}

/// Its drawing, and when it arrives in words.
fn message(
    scene: &Scene,
    world: &World,
    event: EventIx,
    (lane, role): (usize, usize),
    is_own: bool,
) -> (Html, String) {
    let (scenario, axis, y) = (&scene.model.scenario, &scene.axis, lane_y(lane));
    let (source, fate, on_time) =
        (&scenario.truth[event], world.fate(role, event), scene.model.receipt(role, event));
    let is_changed = fate.arrivals[..] != *on_time.as_slice()
        || fate.altered.is_some()
        || fate.stamp != source.at;
    let class = if is_changed {
        "message faulted"
    } else if is_own {
        "message own"
    } else {
        "message"
    };
    let lags = fate
        .arrivals
        .iter()
        .take(3)
        .map(|arrival| format!("after {}", brief(arrival.saturating_sub(source.at))));
    let mut words: Vec<_> = lags.collect();
    words.extend((fate.arrivals.len() > 3).then(|| format!("{} more", fate.arrivals.len() - 3)));
    words.extend(fate.arrivals.is_empty().then(|| {
        if scenario.roles[role].sees(source) { "never" } else { "may not see it" }.into()
    }));
    words.extend(fate.altered.is_some().then(|| "corrupted".into()));
    words.extend(
        (fate.stamp != source.at).then(|| format!("dated {} off", brief(fate.stamp - source.at))),
    );
    let (words, from) = (words.join(", "), axis.x(source.at));
    let mark = html! {
        @if scenario.roles[role].sees(source) {
            g class=(class) {
                title { (source.id) " to " (scenario.roles[role].id) ": " (words) }
                @for (copy, &arrival) in fate.arrivals.iter().take(5).enumerate() {
                    line.copy[copy > 0] x1=(from) y1=(TRUTH_Y) x2=(axis.x(arrival)) y2=(y) {}
                    circle cx=(axis.x(arrival)) cy=(y) r=(3 + 2 * copy) {}
                }
                @if fate.arrivals.is_empty() {
                    @let end = axis.x(on_time.unwrap_or(source.at));
                    line.copy x1=(from) y1=(TRUTH_Y) x2=(end) y2=(y - 20) {}
                    svg.glyph x=(end) y=(y - 16) { path d="M-4-4 4 4M4-4-4 4" {} }
                }
            }
        }
    };
    (mark, words)
}

fn events(scene: &Scene) -> Html {
    let mut labels = Labels::default();
    html! {
        @for (position, event) in scene.events.iter().map(|&it| &scene.model.scenario.truth[it]).enumerate() {
            @let (x, is_own, name) = (scene.axis.x(event.at), position < scene.own, cut(&event.id, 20));
            g.event.own[is_own] {
                title { (event.id) ": " (event.kind) " from " (event.source) ", at " (exact(event.at)) }
                circle cx=(x) cy=(TRUTH_Y) r=(if is_own { 4 } else { 3 }) {}
                @if let Some((row, anchor)) = labels.place(scene.axis.share(event.at), &name).filter(|_| is_own || scene.events.len() <= 8) {
                    text x=(x) y=(TRUTH_Y - 11 - 14 * row) text-anchor=(anchor) { (name) }
                }
            }
        }
    }
}

fn decision(
    scene: &Scene,
    decided: &Decided,
    (y, is_own): (usize, bool),
    labels: &mut Labels,
) -> Html {
    let (at, name): (Time, _) = (decided.at_ns.0, cut(&decided.value, 20));
    html! {
        g class={ "decision " (tone(decided)) @if is_own { " own" } } {
            title { (decided.rule) ", at " (exact(at)) ": " (choice(decided)) }
            @if is_own { line x1=(scene.axis.x(at)) x2=(scene.axis.x(at)) y1=(TRUTH_Y) y2=(y) {} }
            svg.glyph x=(scene.axis.x(at)) y=(y) { path d=(if is_own { "M0-9 9 0 0 9-9 0Z" } else { "M0-5 5 0 0 5-5 0Z" }) {} }
            @if let Some((row, anchor)) = labels.place(scene.axis.share(at), &name) {
                text x=(scene.axis.x(at)) y=(y + 23 + 13 * row) text-anchor=(anchor) { (name) }
            }
        }
    }
}

fn tone(decided: &Decided) -> Tone {
    match decided.value == decided.truth_value {
        true => Tone::Good,
        false if decided.harmful => Tone::Bad,
        false => Tone::Unsure,
    }
}

fn choice(decided: &Decided) -> String {
    let Decided { actor, value, truth_value, .. } = decided;
    match tone(decided) {
        Tone::Good => format!("{actor} chooses {value}, as the truth does"),
        Tone::Bad => format!("{actor} chooses {value}, but the truth gives {truth_value}"),
        _ => format!("{actor} chooses {value}, harmlessly; the truth gives {truth_value}"),
    }
}

fn legend(scene: &Scene) -> Html {
    let scenario = &scene.model.scenario;
    let roles_left_out = scenario.roles.len() - scene.roles.len();
    html! {
        p.muted.small {
            "Lines run from an event to its receipt, and diamonds are decisions. "
            @if let Some(&first) = scene.events[..scene.own].first() { "Time counts from " (scenario.truth[first].id) ", at " (exact(scene.axis.origin)) ". " }
            @if scene.events_left_out > 0 { "Not drawn: " (count(scene.events_left_out, "other event")) " in this span. " }
            @if roles_left_out > 0 { "Not drawn: " (count(roles_left_out, "other role")) ". " }
            @if scene.case.is_real { "Of the program's decisions, only the wrong one is drawn." }
        }
    }
}

fn receipts(scene: &Scene, on_time: Option<&Frame>, faulted: &Frame) -> Html {
    let scenario = &scene.model.scenario;
    let deliveries =
        scene.events.iter().flat_map(|&event| scene.roles.iter().map(move |&role| (event, role)));
    let rows = html! {
        @for (index, (event, role)) in deliveries.enumerate() {
            tr {
                th scope="row" { (scenario.truth[event].id) }
                td { (exact(scenario.truth[event].at)) }
                td { (scenario.roles[role].id) }
                @for frame in on_time.into_iter().chain([faulted]) { td { (frame.receipts[index]) } }
            }
        }
    };
    let headings = ["Event", "At", "To", "Arrives", "With the faults"];
    table("Receipts", &headings[..4 + usize::from(on_time.is_some())], rows)
}

fn lane_y(lane: usize) -> usize {
    TRUTH_Y + (lane + 1) * LANE_HEIGHT
}

/// The stretches of two rows that are taken.
#[derive(Default)]
struct Labels([Vec<(f64, f64)>; 2]);

impl Labels {
    /// Its row and its anchor, or `None` if there is no room.
    fn place(&mut self, share: f64, text: &str) -> Option<(usize, &'static str)> {
        let width = (text.chars().count() + 1) as f64 * CHARACTER;
        let anchor = anchor(share, width / 2.0);
        let start = share
            - width
                * match anchor {
                    "start" => 0.0,
                    "end" => 1.0,
                    _ => 0.5,
                };
        let is_free = |taken: &Vec<(f64, f64)>| {
            taken.iter().all(|&(from, to)| to < start || start + width < from)
        };
        let row = self.0.iter().position(is_free).filter(|_| (0.0..=100.0).contains(&share))?;
        self.0[row].push((start, start + width));
        Some((row, anchor))
    }
}
