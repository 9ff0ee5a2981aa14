//! What a real program's decision may depend on. Its rule is only a claim about it, so nothing
//! that it is sent can be left out, and no order of arrival.

use super::{
    classes::Face,
    focus::{Focus, Part},
    space::Space,
};
use crate::{
    event::{EventIx, Field, Scalar},
    program::Setup,
    time::Time,
};

/// A program that is told the time may hold thresholds that no rule states. So many instants,
/// spread over the scenario, are tried besides, and shrinking then finds the threshold itself.
const PROBING_INSTANTS: Time = 8;

impl Space<'_> {
    /// Adds all that the program gets to what the rule reads. Returns the last instant at which
    /// an arrival can matter, given that of the decision.
    pub(super) fn widen(&self, focus: &mut Focus, setup: &Setup, rule: usize, at: Time) -> Time {
        let (scenario, lane) = (&self.model.scenario, &self.model.lanes[setup.role]);
        let wait = if setup.resolution.is_some() { setup.readings[&rule].wait } else { 0 };
        let corrects = Field::corrects();
        let part_of = |event: EventIx| {
            let content = &scenario.truth[event];
            let asks =
                setup.readings.keys().any(|&it| self.model.plans[it].fired_by(event).is_some());
            match setup.request_for(&content.kind) {
                None => asks.then_some(Part::Any),
                Some(_) if content.get(&corrects) != Scalar::Missing => Some(Part::Correction),
                Some(_) => Some(Part::Evidence),
            }
        };
        let own_trigger = focus.concerns.iter().find(|it| it.is_anchor).map(|it| it.event);
        for event in scenario.truth.indices() {
            let Some(part) = part_of(event) else { continue };
            let part = if own_trigger == Some(event) { Part::Any } else { part };
            focus.add([event], Some(part))[0].is_ranked = true;
            let receipt = lane.receipt(event);
            focus.cuts.constant(Face::Ranked, receipt);
            focus.cuts.constant(Face::Ranked, receipt.saturating_add(1));
            if let Some(longest) = self.tolerance.max_delay.filter(|_| setup.sees_time()) {
                focus.cuts.instant(Face::Arrival, receipt.saturating_add(longest));
            }
        }
        focus.cuts.relate(Face::Ranked, Face::Ranked, 0);
        for step in (1..=PROBING_INSTANTS).filter(|_| setup.sees_time()) {
            focus.cuts.instant(Face::Arrival, scenario.horizon / PROBING_INSTANTS * step);
        }
        if setup.sees_time() {
            // Whatever expires has done so by the last instant that the decision sees.
            focus.cuts.instant(Face::Arrival, at);
        }
        if setup.sees_stamps() {
            focus.reads_stamps = true;
            focus.cuts.relate(Face::Stamp, Face::Stamp, 0);
        }
        at.saturating_add(wait)
    }
}
