//! A span of time across a figure. Places are percentages, so that a figure fits any width and its text keeps its size.

use maud::{Html, html};
use world_sim::time::{self, MILLISECOND, SECOND, Time};

const TICKS_MAX: Time = 5;

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub from: Time,
    pub to: Time,
    /// What the ticks count from.
    pub origin: Time,
}

impl Axis {
    /// From 0 to 100 within the span.
    pub fn share(&self, time: Time) -> f64 {
        let length = self.to.saturating_sub(self.from).max(1);
        (100.0 * time.saturating_sub(self.from) as f64 / length as f64).clamp(-1e4, 1e4)
    }

    pub fn x(&self, time: Time) -> String {
        format!("{:.2}%", self.share(time))
    }

    /// Lines from the top down to `y`, with their labels below.
    pub fn grid(&self, y: usize) -> Html {
        html! {
            @for tick in self.ticks() {
                @let (at, x) = (self.share(self.origin + tick), self.x(self.origin + tick));
                line.grid x1=(x) x2=(x) y1="0" y2=(y) {}
                text.tick x=(x) y=(y + 14) text-anchor=(anchor(at, 6.0)) { @if tick == 0 { "0" } @else { (time::exact(tick)) } }
            }
        }
    }

    fn ticks(&self) -> impl Iterator<Item = Time> {
        let (from, to) =
            (self.from.saturating_sub(self.origin), self.to.saturating_sub(self.origin));
        let decimal = |unit: Time, decades| {
            (0..decades).flat_map(move |it| [1, 2, 5].map(|by| by * 10i64.pow(it) * unit))
        };
        let clock =
            [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21_600, 43_200];
        let mut steps = (decimal(1, 9).chain(clock.map(|it| it * SECOND)))
            .chain(decimal(86_400_000 * MILLISECOND, 5));
        let step =
            steps.find(|step| to.saturating_sub(from) / step < TICKS_MAX).unwrap_or(Time::MAX);
        let first = from.div_euclid(step) + Time::from(from.rem_euclid(step) > 0);
        (first..=to.div_euclid(step)).map(move |tick| tick * step)
    }
}

/// Keeps a label within the figure. `margin` is about half its width, in percent.
pub fn anchor(share: f64, margin: f64) -> &'static str {
    match share {
        _ if share < margin => "start",
        _ if share > 100.0 - margin => "end",
        _ => "middle",
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use world_sim::time::TIME_MAX;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_span_has_a_few_ticks_and_all_lie_in_it(from in 0..TIME_MAX, length in 0..TIME_MAX, shift in 0..63u32, part in 1..9i64) {
            let axis = Axis { from, to: from + (length >> shift), origin: from + (length >> shift) / part };
            let ticks: Vec<_> = axis.ticks().take(10).collect();
            prop_assert!((1..=5).contains(&ticks.len()), "{:?}", ticks);
            prop_assert!(ticks.iter().all(|tick| (axis.from..=axis.to).contains(&(axis.origin + tick))));
        }
    }
}
