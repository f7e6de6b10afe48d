//! What a resumed session had in flight goes first, in its order and with its packet ids.

use rmq_engine::mqtt::window::{Ack, Flight, Source};
use rmq_wire::message::Message;

use super::link::Link;
use super::retained::is_live;
use super::{Outlet, Parcel, Qos, Retained, topic};
use crate::BrokerError;
use crate::shard::now_ms;

impl Link {
    pub(super) async fn resend(&self, outlet: &impl Outlet) -> Result<(), BrokerError> {
        let ids =
            Vec::from_iter(self.state.borrow().window.flights().map(|flight| (flight.id, flight.awaits)));
        for (id, as_saved) in ids {
            self.until(|state| state.window.may_resend(id)).await;
            let Some(flight) = self.state.borrow().window.get(id).cloned() else { continue };
            if flight.awaits != Ack::Completed && self.resend_message(&flight, outlet).await? {
                continue;
            }
            // The client may be holding the id of a QoS 2 message that can no longer be sent.
            if self.note_receipt(id) {
                if as_saved != Ack::Completed {
                    self.save().await?;
                }
                outlet.release(id);
            } else {
                self.acknowledge(id, Ack::Taken);
            }
        }
        self.state.borrow_mut().parted.clear();
        self.go_on();
        Ok(())
    }

    /// False if the message has gone or been replaced, or its subscription has gone, or the client may no longer have it.
    async fn resend_message(&self, flight: &Flight, outlet: &impl Outlet) -> Result<bool, BrokerError> {
        let subscription = {
            let (state, number) = (self.state.borrow(), &flight.subscription);
            state.feeds.get(number).map(|feed| &feed.subscription).or(state.parted.get(number)).cloned()
        };
        let Some(subscription) = subscription else { return Ok(false) };
        let send = |mut parcel: Parcel| {
            parcel.letter.qos = if flight.awaits == Ack::Taken { Qos::AtLeastOnce } else { Qos::ExactlyOnce };
            let is_admitted = outlet.admits(&parcel);
            // The client may have answered from memory meanwhile, and a message must not follow its PUBREL.
            if is_admitted && self.state.borrow().window.get(flight.id) == Some(flight) {
                outlet.send(&[Parcel { id: flight.id, is_duplicate: true, ..parcel }]);
            }
            if is_admitted || !outlet.is_barred(&subscription.filter) {
                return Ok(is_admitted);
            }
            Err(BrokerError::Forbidden("the user or one of its permissions has gone".into()))
        };
        match &flight.source {
            &Source::Queued(offset) | &Source::Shared(offset) => {
                let queue = self.core.queue_of_filter(&subscription.filter)?;
                let (pulled, _charge) = self.read(queue, offset, 1, outlet).await?;
                let message =
                    Message::decode(&mut &pulled.messages[..]).filter(|it| it.queue_offset == offset);
                let parcel = message.and_then(|message| {
                    let filter = topic::unshared(&subscription.filter);
                    let mut parcel = Parcel::of_message(&message, filter, subscription.options)?;
                    parcel.letter.age(now_ms() - message.stored_at_ms);
                    Some(parcel)
                });
                parcel.map_or(Ok(false), send)
            }
            Source::Retained(label) => {
                let found = self
                    .core
                    .retained_matches(&Retained::topic_of_label(label).into(), "")
                    .await?
                    .messages
                    .pop();
                // One that has taken its place comes through the queue, with an id of its own.
                let found =
                    found.filter(|it| it.has_label(label) && is_live(&self.core.catalog(), it, now_ms()));
                let Some(retained) = found else { return Ok(false) };
                outlet.room_for(retained.byte_count()).await;
                send(Parcel::of_retained(&retained, subscription.options, now_ms()))
            }
        }
    }
}
