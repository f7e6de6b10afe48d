//! Clients that pop: they receive, acknowledge, ask for more time, or let messages lapse.

use std::time::Duration;

use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_wire::message::Message;

use super::leases::{Delivery, Group, Place, Ticket};
use super::letter::Address;
use super::model::Sighting;
use super::process::Process;
use crate::{BrokerError, Filter, Handle, Order, Receive, Source, Start};

/// No consumer asks for a longer invisible time.
pub const INVISIBLE_MS_MAX: i64 = 30_000;
const TICKETS_MAX: usize = 64;

impl Process {
    pub async fn receive_some(&self) {
        let world = &self.world;
        let (group, address) = (world.pick(&Group::ALL), world.pick(&self.run.addresses.borrow()));
        let attempt = if world.one_in(2) { world.number(..).to_string() } else { String::new() };
        let received = async {
            let source =
                self.source(group, &address.topic, world.one_in(3).then_some(address.queue), &attempt);
            let (source, invisible_ms) = (source.await?, self.draw_invisible_ms());
            if world.one_in(4) {
                let woken = async { self.core().await_offer(&source, &address.topic).await };
                if woken.or(async { (self.pause(40).await, None).1 }).await.is_some() {
                    world.count("long polls woken");
                }
            }
            if world.one_in(8) {
                // Its reply is lost. A repeat by an earlier clock would leave the deliveries with no order.
                let era = self.clock.era();
                self.core().receive(&source, &self.terms(group, invisible_ms), 1 << 20).await?;
                if self.clock.era() != era {
                    return Ok(Vec::new());
                }
            }
            self.receive(group, &address.topic, &source, invisible_ms).await
        };
        match received.await {
            Ok(tickets) => {
                let kept = &mut self.model().leases.tickets;
                kept.extend(tickets);
                kept.drain(..kept.len().saturating_sub(TICKETS_MAX));
            }
            Err(_) if self.model().is_deleted(&address) => {}
            Err(error) => self.excuse(&error),
        }
    }

    fn draw_invisible_ms(&self) -> i64 {
        if self.world.one_in(4) { INVISIBLE_MS_MAX } else { self.span_ms(400) }
    }

    pub async fn source(
        &self,
        group: Group,
        topic: &str,
        queue: Option<i32>,
        attempt: &str,
    ) -> Result<Source, BrokerError> {
        let order = if group == Group::Ordered { Order::Queue { attempt } } else { Order::Any };
        self.core().source(group.name(), topic, queue, order).await
    }

    fn terms(&self, group: Group, invisible_ms: i64) -> Receive {
        let filter = match group {
            Group::Tagged if self.run.filters_by_sql => Filter::parse(crate::SQL92, "TAGS = 'A'"),
            Group::Tagged => Filter::parse("TAG", "A"),
            _ => Ok(Filter::All),
        };
        Receive {
            count_max: self.world.pick(&[1, 3, 32]),
            invisible: Duration::from_millis(invisible_ms as u64),
            start: Start::First,
            filter: filter.expect("a filter"),
        }
    }

    pub async fn receive(
        &self,
        group: Group,
        topic: &str,
        source: &Source,
        invisible_ms: i64,
    ) -> Result<Vec<Ticket>, BrokerError> {
        let (asked, asked_ms, era) = (self.world.now(), self.clock.now_ms(), self.clock.era());
        let bytes_granted = self.world.pick(&[8 << 10, 1 << 20]);
        let received = self.core().receive(source, &self.terms(group, invisible_ms), bytes_granted).await?;
        assert!(received.popped_at_ms >= asked_ms, "an invisible time that began before its receive");
        let (mut model, mut tickets) = (self.model(), Vec::new());
        for batch in received.batches {
            let address = Address { topic: topic.into(), queue: batch.queue_id as i32 };
            if model.is_deleted(&address) {
                break;
            }
            let mut rest = &batch.messages[..];
            for (index, &offset) in batch.offsets.iter().enumerate() {
                let message = Message::decode(&mut rest).expect("a message for each offset");
                assert_eq!(message.queue_offset, offset);
                let key = model.see(&address, &message);
                let place = Place { group, address: address.clone(), offset };
                self.world.trace(format_args!("popped {place:?} at {}", received.popped_at_ms));
                assert!(group.wants(key), "the filter does not want {key:?}");
                if group == Group::Ordered {
                    let is_open = |&(&offset, seen): &(&u64, &Sighting)| {
                        !batch.offsets[..index].contains(&offset)
                            && !self.may_have_expired(seen)
                            && !model.leases.may_be_acked(&Place { offset, ..place.clone() })
                    };
                    let passed = model.queues[&address].range(..offset).rev().take(40).find(is_open);
                    assert!(passed.is_none(), "{place:?} overtook {passed:?}");
                }
                let delivery = Delivery {
                    popped_at_ms: received.popped_at_ms,
                    hidden_until_ms: received.popped_at_ms + invisible_ms,
                    reconsume_times: message.reconsume_times,
                    era,
                    may_be_excused: false,
                    assured: (group == Group::Ordered).then(|| self.world.now()),
                    is_void: false,
                };
                self.world.count(match (group, message.reconsume_times) {
                    (Group::Ordered, 0) => "ordered deliveries",
                    (Group::Ordered, _) => "ordered redeliveries",
                    (_, 0) => "deliveries",
                    (_, _) => "redeliveries",
                });
                tickets.push(model.leases.deliver(place, delivery, asked));
            }
        }
        Ok(tickets)
    }

    fn take_ticket(&self) -> Option<Ticket> {
        let tickets = &mut self.model().leases.tickets;
        let last = tickets.len().checked_sub(1)?;
        Some(tickets.remove(last - self.world.skewed(last as u64) as usize))
    }

    pub async fn ack_some(&self) {
        let tickets = Vec::from_iter((0..=self.world.skewed(8)).map_while(|_| self.take_ticket()));
        join_all(tickets.iter().map(|ticket| self.ack(ticket))).await;
        if self.world.one_in(8) {
            self.model().leases.tickets.extend(tickets);
        }
    }

    pub async fn ack(&self, ticket: &Ticket) {
        self.model().leases.history(&ticket.place).ack.ask();
        let outcome = self.core().ack(handle(ticket)).await;
        self.world.trace(format_args!("ack {ticket:?}: {outcome:?}"));
        let mut model = self.model();
        if model.is_deleted(&ticket.place.address) {
            return;
        }
        let history = model.leases.history(&ticket.place);
        let Err(error) = outcome else {
            self.world.count("acks");
            return history.ack.confirm(self.world.now());
        };
        history.ack.refuse();
        let BrokerError::StaleHandle = error else { return self.excuse(&error) };
        let delivery = &history.deliveries[ticket.index];
        let may_be_anothers = ticket.place.group == Group::Ordered && self.may_have_lapsed(delivery);
        assert!(delivery.is_void || may_be_anothers, "an ack was refused: {ticket:?} {history:?}");
        self.world.count("stale acks");
    }

    fn may_have_lapsed(&self, delivery: &Delivery) -> bool {
        self.clock.peak_ms(delivery.era) >= delivery.hidden_until_ms
    }

    pub async fn renew_one(&self) {
        let Some(mut ticket) = self.take_ticket() else { return };
        let (invisible_ms, excused) = (self.draw_invisible_ms(), self.world.one_in(4));
        let (asked_ms, era) = (self.clock.now_ms(), self.clock.era());
        let before = self.model().leases.history(&ticket.place).deliveries[ticket.index];
        if before.is_void {
            return self.model().leases.tickets.push(ticket);
        }
        // Until the answer, either time may hold.
        self.model().leases.history(&ticket.place).deliveries[ticket.index] = Delivery {
            hidden_until_ms: before.hidden_until_ms.min(before.popped_at_ms + invisible_ms),
            may_be_excused: before.may_be_excused || excused,
            assured: None,
            ..before
        };
        let invisible = Duration::from_millis(invisible_ms as u64);
        let outcome = self.core().change_invisible_time(handle(&ticket), invisible, excused).await;
        self.world.trace(format_args!("renew {ticket:?} for {invisible_ms}: {outcome:?}"));

        let mut model = self.model();
        if model.is_deleted(&ticket.place.address) {
            return;
        }
        let seen = model.queues[&ticket.place.address][&ticket.place.offset];
        let history = model.leases.history(&ticket.place);
        history.deliveries[ticket.index] = match outcome {
            Ok(renewal) => {
                let hidden_until_ms = renewal.popped_at_ms + renewal.invisible_ms;
                let is_in_full = hidden_until_ms >= asked_ms + invisible_ms || self.clock.era() != era;
                assert!(is_in_full, "{renewal:?} is shorter than was asked");
                ticket.popped_at_ms = renewal.popped_at_ms;
                self.world.count("changes of invisible time");
                Delivery {
                    hidden_until_ms,
                    may_be_excused: excused,
                    assured: Some(self.world.now()),
                    ..before
                }
            }
            Err(BrokerError::StaleHandle) => {
                let may_be_done = history.ack.is_possible() || self.may_have_expired(&seen);
                assert!(
                    may_be_done || self.may_have_lapsed(&before),
                    "a lease is gone: {ticket:?} {history:?}"
                );
                before
            }
            Err(error) => {
                self.excuse(&error);
                before
            }
        };
        history.check(&ticket.place, ticket.index);
        model.leases.tickets.push(ticket);
    }
}

fn handle(Ticket { place, popped_at_ms, .. }: &Ticket) -> Handle<'_> {
    Handle {
        group: place.group.name(),
        topic: &place.address.topic,
        queue_id: place.address.queue,
        offset: place.offset,
        popped_at_ms: *popped_at_ms,
        ordered: place.group == Group::Ordered,
    }
}
