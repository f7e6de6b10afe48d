//! Gives each packet of a connected client to what serves it.

use mqtt_proto::v5::{Disconnect, DisconnectReasonCode as Reason, Packet};
use rmq_broker::Catalog;
use rmq_broker::mqtt::{Ack, Farewell, Letter};

use super::inbox::Inbox;
use super::packet::{Frame, PUBCOMP, PUBREL};
use super::publish::{Answer, Round};
use super::{Client, End};
use crate::in_flight::InFlight;

/// What a PUBLISH may have beside its payload.
const PUBLISH_OVERHEAD_BYTES: usize = 20 << 10;
const ID_NOT_FOUND: u8 = 0x92;

/// What later packets wait for, to keep their order.
pub(super) enum Held {
    /// It is retained, or its topic must be created first.
    Publish(Box<Letter<'static>>, u16),
    Subscription(Box<Packet>),
}

impl Client<'_> {
    pub(super) fn publish_bytes_max(&self) -> usize {
        self.connection.site.core.settings().message_bytes_max + PUBLISH_OVERHEAD_BYTES
    }

    pub(super) async fn read_packets<'c>(&'c self, mut inbox: Inbox, in_flight: &InFlight<'c>) -> End {
        loop {
            let take = |bytes: &[u8]| self.take_packets(bytes, in_flight);
            match inbox.next(self.pipe, self.publish_bytes_max(), take).await.flatten() {
                Ok(None) => {}
                Ok(Some(held)) => Box::pin(self.serve_held(held, in_flight)).await,
                Err(end) => return end,
            }
            let core = &self.connection.site.core;
            if core.needs_rest() {
                Box::pin(core.rest()).await;
            }
            if !self.connection.pause.get().is_zero() {
                inbox.is_paced = true;
                rmq_runtime::sleep(self.connection.pause.take()).await;
            }
        }
    }

    async fn serve_held<'c>(&'c self, held: Held, in_flight: &InFlight<'c>) {
        match held {
            Held::Publish(letter, id) => self.publish_alone(*letter, id, in_flight).await,
            Held::Subscription(packet) => {
                // There it is served to its end, whatever becomes of the reader.
                let turn = self.turns.take();
                in_flight.add(async move {
                    self.turns.reach(turn).await;
                    self.change_subscriptions(*packet).await.unwrap_or_else(|end| self.fail(end));
                    self.turns.end();
                });
                self.turns.reach(turn + 1).await;
            }
        }
    }

    /// The messages among them are stored together. Gives the bytes that it has used.
    fn take_packets<'c>(
        &'c self,
        bytes: &[u8],
        in_flight: &InFlight<'c>,
    ) -> (usize, Result<Option<Held>, End>) {
        self.access.refresh();
        let catalog = self.connection.site.core.catalog();
        let (mut round, mut used, bytes_max) = (Round::expecting(bytes.len()), 0, self.publish_bytes_max());
        let outcome = loop {
            let taken = Frame::first(&bytes[used..], bytes_max).and_then(|frame| {
                let Some(frame) = frame else { return Ok(None) };
                used += frame.length;
                self.take_packet(frame, &catalog, &mut round).map(Some)
            });
            match taken {
                Ok(Some(None)) if !round.is_full() && self.connection.pause.get().is_zero() => {}
                taken => break taken.map(Option::flatten),
            }
        };
        if round.has_acks {
            self.link.go_on();
        }
        self.submit(round, in_flight);
        (used, outcome)
    }

    #[inline]
    fn take_packet(&self, frame: Frame, catalog: &Catalog, round: &mut Round) -> Result<Option<Held>, End> {
        if frame.is_publish() {
            return self.take_publish(frame.publish(self.version)?, catalog, round);
        }
        round.has_acks = true;
        if let Some(id) = frame.as_plain_puback() {
            self.link.acknowledge(id, Ack::Taken);
            return Ok(None);
        }
        let unless_found = |is_found| if is_found { 0 } else { ID_NOT_FOUND };
        match frame.decode(self.version)? {
            Packet::Puback(it) => self.link.acknowledge(it.pid.value(), Ack::Taken),
            Packet::Pubcomp(it) => self.link.acknowledge(it.pid.value(), Ack::Completed),
            Packet::Pubrec(it) if it.reason_code as u8 >= 0x80 => {
                self.link.acknowledge(it.pid.value(), Ack::Received)
            }
            Packet::Pubrec(it) => {
                let reason = unless_found(self.link.note_receipt(it.pid.value()));
                round.answers.push(Answer::new(PUBREL, it.pid.value(), reason));
                round.needs_save = true;
            }
            Packet::Pubrel(it) => {
                let reason = unless_found(self.link.has_receipt(it.pid.value()));
                round.answers.push(Answer::new(PUBCOMP, it.pid.value(), reason));
                round.released.push(it.pid.value());
            }
            Packet::Pingreq => self.send(&Packet::Pingresp),
            packet @ (Packet::Subscribe(_) | Packet::Unsubscribe(_)) => {
                return Ok(Some(Held::Subscription(packet.into())));
            }
            Packet::Disconnect(disconnect) => return Err(self.read_disconnect(disconnect)),
            packet => {
                return Err(End::violation(format!("a connected client sends no {}", packet.get_type())));
            }
        }
        Ok(None)
    }

    fn read_disconnect(&self, Disconnect { reason_code, properties }: Disconnect) -> End {
        match properties.session_expiry_interval {
            Some(1..) if !self.is_lasting => {
                End::violation("a session that began with no expiry cannot get one")
            }
            expiry_seconds => {
                End::Left(Farewell { drops_will: reason_code == Reason::NormalDisconnect, expiry_seconds })
            }
        }
    }
}
