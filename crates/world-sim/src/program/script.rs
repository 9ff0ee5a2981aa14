//! One world as a program meets it: the messages that arrive and the decisions asked for, in order.

use world_core::{Digest, Hasher};

use super::{Setup, Via};
use crate::{
    engine::{Decision, Model, Slot, World},
    event::{Event, EventIx, Name},
    fault::Fault,
    scenario::Truth,
    time::{MILLISECOND, Time},
};

pub struct Script {
    /// One of the schedules that lead to it.
    pub schedule: Vec<Fault>,
    pub steps: Vec<Step>,
    /// The same for worlds that the program cannot tell apart.
    pub digest: Digest,
}

pub struct Step {
    /// Zero if the program is not told the time.
    pub at: Time,
    pub act: Act,
    /// What is sent, or what fired the rule.
    pub message: Option<Message>,
}

pub enum Act {
    Send,
    Decide { rule: usize, entity: Option<Name> },
}

pub struct Message {
    pub event: EventIx,
    /// The event's time as the receiver reads it.
    pub stamp: Time,
    altered: Option<Box<Event>>,
}

/// What comes first within one instant. A decision knows all that arrives at its instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Messages,
    MessagesThatAsk,
    Questions,
}

/// A decision that is the program's to make, as the model makes it.
pub(super) struct Due {
    pub slot: Slot,
    pub modelled: Decision,
    /// Its position among the script's decisions. `None` if its trigger never arrives.
    pub position: Option<usize>,
}

impl Message {
    pub fn content<'a>(&'a self, truth: &'a Truth) -> &'a Event {
        self.altered.as_deref().unwrap_or(&truth[self.event])
    }
}

impl Script {
    /// `world` has played the schedule.
    pub(super) fn of(
        (model, setup): (&Model, &Setup),
        world: &World,
        schedule: &[Fault],
    ) -> (Self, Vec<Due>) {
        let (scenario, sees_stamps) = (&model.scenario, setup.sees_stamps());
        let message = |event| {
            let fate = world.fate(setup.role, event);
            Message {
                event,
                stamp: if sees_stamps { fate.stamp } else { 0 },
                altered: fate.altered,
            }
        };
        let asks = |content: &Event| {
            setup.readings.iter().any(|(&rule, reading)| {
                matches!(reading.via, Via::Response) && scenario.rules[rule].is_fired_by(content)
            })
        };
        let (mut steps, mut dues) = (Vec::new(), Vec::new());
        for received in world.view(setup.role) {
            let (at, message) = (received.received_ns.0, message(received.event));
            let content = message.content(&scenario.truth);
            if setup.request_for(&content.kind).is_some() {
                let phase = if asks(content) { Phase::MessagesThatAsk } else { Phase::Messages };
                let step = Step { at, act: Act::Send, message: Some(message) };
                steps.push(((at, phase, received.event, received.copy, None), step));
            }
        }
        for (&rule, reading) in &setup.readings {
            for (slot, modelled) in world.slots(rule) {
                if modelled.option.is_some() {
                    let Decision { at, trigger, entity, .. } = modelled;
                    let entity = model.plans[rule].entities.name(entity).cloned();
                    let phase = match reading.via {
                        Via::Response => Phase::MessagesThatAsk,
                        _ => Phase::Questions,
                    };
                    let act = Act::Decide { rule, entity };
                    let step = Step { at, act, message: trigger.map(message) };
                    steps.push(((at, phase, slot.occasion, slot.nth, Some(dues.len())), step));
                }
                dues.push(Due { slot, modelled, position: None });
            }
        }
        steps.sort_by_key(|(order, _)| *order);
        for (position, due) in steps.iter().filter_map(|(order, _)| order.4).enumerate() {
            dues[due].position = Some(position);
        }
        let mut steps: Vec<_> = steps.into_iter().map(|(_, step)| step).collect();
        if setup.resolution.is_some() {
            steps.iter_mut().for_each(|step| step.at -= step.at % MILLISECOND);
        } else if !setup.sees_time() {
            steps.iter_mut().for_each(|step| step.at = 0);
        }
        (Self { schedule: schedule.into(), digest: digest(&steps), steps }, dues)
    }
}

fn digest(steps: &[Step]) -> Digest {
    let mut hasher = Hasher::default();
    for Step { at, act, message } in steps {
        let (rule, entity) = match act {
            Act::Send => (-1, ""),
            Act::Decide { rule, entity } => (*rule as i64, entity.as_deref().unwrap_or_default()),
        };
        let (event, stamp) = message.as_ref().map_or((-1, 0), |it| (it.event.into(), it.stamp));
        let altered = message.as_ref().and_then(|it| it.altered.as_ref());
        let altered = altered.map_or_default(|it| serde_json::json!(it).to_string());
        for number in [*at, rule, event, stamp, entity.len() as i64, altered.len() as i64] {
            hasher.update(number.to_le_bytes());
        }
        hasher.update(entity).update(altered);
    }
    hasher.finish()
}
