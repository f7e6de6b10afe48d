//! Writes the broker's deliveries to a client. Those of one read leave in one write.

use std::time::Instant;

use mqtt_proto::v5::DisconnectReasonCode as Reason;
use rmq_broker::mqtt::{Outlet, Parcel, topic};
use rmq_guard::quota::Usage;

use super::packet::PUBREL;
use super::{Client, End};
use crate::memory::Charge;

/// A slow client's messages wait in their queues, and not here.
const UNSENT_BYTES_MAX: usize = 64 << 10;
/// What most PUBLISHes have beside topic and payload.
const HEADER_BYTES: usize = 12;

impl Outlet for Client<'_> {
    type Charge = Charge;

    fn count_max(&self) -> usize {
        match self.connection.site.core.catalog().quotas().is_empty() {
            true => usize::MAX,
            false => self.paced_count_max.get().max(1),
        }
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.connection.replies.has_room(bytes)
    }

    async fn room_for(&self, bytes: usize) {
        if let Some(resume_at) = self.resume_at.take() {
            rmq_runtime::sleep_until(resume_at).await;
        }
        self.connection.replies.drained_to(UNSENT_BYTES_MAX).await;
        self.connection.replies.room_for(bytes).await;
    }

    fn charge(&self, bytes: usize) -> Charge {
        self.connection.replies.charge(bytes)
    }

    #[inline]
    fn admits(&self, parcel: &Parcel) -> bool {
        (self.packet_bytes_max == usize::MAX || self.version.publish_length(parcel) <= self.packet_bytes_max)
            && self.access.may_read(|| topic::parent_of(&parcel.letter.topic))
    }

    fn is_barred(&self, written: &str) -> bool {
        self.access.is_barred(written)
    }

    fn send(&self, parcels: &[Parcel]) {
        let bytes = parcels.iter().map(|it| HEADER_BYTES + it.letter.topic.len() + it.letter.body.len());
        let mut out = Vec::with_capacity(bytes.sum());
        parcels.iter().for_each(|parcel| self.version.write_publish(&mut out, parcel));
        self.pipe.send(out);

        let (site, catalog) = (&self.connection.site, self.connection.site.core.catalog());
        if catalog.quotas().is_empty() && site.core.settings().security.trail.is_none() {
            return;
        }
        fn parent<'a>(parcel: &'a Parcel) -> &'a str {
            topic::parent_of(&parcel.letter.topic)
        }
        for run in parcels
            .chunk_by(|one, other| one.letter.topic == other.letter.topic || parent(one) == parent(other))
        {
            let usage = Usage { messages: run.len(), bytes: run.iter().map(|it| it.letter.body.len()).sum() };
            site.warden.note_shown(&self.access.visitor(), "Deliver", parent(&run[0]), usage);
            match self.access.pace(&catalog, parent(&run[0]), true) {
                Ok(pace) => {
                    self.paced_count_max.set(pace.count_max);
                    let resume_at = (!pace.delay.is_zero()).then(|| Instant::now() + pace.delay);
                    self.resume_at.update(|known| known.max(resume_at));
                }
                Err(exceeded) => self.fail(End::Fault(Reason::QuotaExceeded, exceeded.to_string())),
            }
        }
    }

    fn release(&self, id: u16) {
        let mut out = Vec::new();
        self.version.write_ack(&mut out, PUBREL, id, 0);
        self.pipe.send(out);
    }
}
