//! The model of POP: which deliveries consumers were given, and what they did with them.

use std::collections::BTreeMap;

use super::claim::{Claim, Moment};
use super::clock::Era;
use super::letter::{Address, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Any,
    /// It wants the tag `A`.
    Tagged,
    Ordered,
}

impl Group {
    pub const ALL: [Self; 3] = [Self::Any, Self::Tagged, Self::Ordered];

    pub fn name(self) -> &'static str {
        ["any", "tagged", "ordered"][self as usize]
    }

    pub fn wants(self, key: Key) -> bool {
        self != Self::Tagged || key.tag() == "A"
    }
}

/// One group's view of one message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub group: Group,
    pub address: Address,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub popped_at_ms: i64,
    /// At least.
    pub hidden_until_ms: i64,
    pub reconsume_times: i32,
    pub era: Era,
    pub may_be_excused: bool,
    /// When an answer said that its lease is committed. `None` too while it is being changed.
    pub assured: Option<Moment>,
    /// A crash may have taken its lease.
    pub is_void: bool,
}

/// What a consumer keeps, also while the broker restarts.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub place: Place,
    /// Among the place's deliveries.
    pub index: usize,
    pub popped_at_ms: i64,
}

#[derive(Debug, Default)]
pub struct History {
    pub deliveries: Vec<Delivery>,
    pub ack: Claim,
}

impl History {
    /// Answers come in any order, so deliveries are compared by their times.
    pub fn check(&self, place: &Place, index: usize) {
        let this = &self.deliveries[index];
        let others = self.deliveries.iter().enumerate().filter(|&(other, _)| other != index);
        for (_, other) in others.filter(|(_, other)| !other.is_void) {
            let (first, second) =
                if other.popped_at_ms <= this.popped_at_ms { (other, this) } else { (this, other) };
            let was_hidden = second.popped_at_ms < first.hidden_until_ms;
            assert!(!was_hidden, "delivered while it was invisible: {place:?} {first:?} {second:?}");
            let is_counted =
                second.reconsume_times >= first.reconsume_times + i32::from(!first.may_be_excused);
            assert!(is_counted, "a delivery was not counted: {place:?} {first:?} {second:?}");
        }
    }
}

#[derive(Default)]
pub struct Leases {
    pub histories: BTreeMap<Place, History>,
    /// Those that no consumer is using at the moment.
    pub tickets: Vec<Ticket>,
}

impl Leases {
    pub fn history(&mut self, place: &Place) -> &mut History {
        self.histories.entry(place.clone()).or_default()
    }

    pub fn may_be_acked(&self, place: &Place) -> bool {
        self.histories.get(place).is_some_and(|history| history.ack.is_possible())
    }

    /// `asked` is when the receive began.
    pub fn deliver(&mut self, place: Place, delivery: Delivery, asked: Moment) -> Ticket {
        let history = self.history(&place);
        let was_acked = history.ack.confirmed.is_some_and(|at| at < asked);
        assert!(!was_acked, "an acknowledged message came again: {place:?} {history:?}");
        let index = history.deliveries.len();
        history.deliveries.push(delivery);
        history.check(&place, index);
        Ticket { place, index, popped_at_ms: delivery.popped_at_ms }
    }

    /// What was answered from `lost_from` on may be lost, and so may the messages that are not `is_kept`.
    pub fn crash(&mut self, lost_from: Moment, is_kept: impl Fn(&Place) -> bool) {
        for history in self.histories.values_mut() {
            history.ack.doubt(lost_from);
            for delivery in &mut history.deliveries {
                delivery.is_void |= delivery.assured.is_none_or(|at| at >= lost_from);
            }
        }
        self.tickets.retain(|ticket| is_kept(&ticket.place));
    }
}
