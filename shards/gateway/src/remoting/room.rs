//! The memory that pulls and receives need: for their replies, and while they wait.

use rmq_broker::BrokerError;
use rmq_wire::code::response;

use super::reply::Refusal;
use super::{Request, Session};
use crate::memory::ALLOWANCE_BYTES;

/// Keeps a reply inside a frame, whatever the settings say.
const GRANT_BYTES_MAX: usize = 8 << 20;
/// A wait's timer and listeners, and its task on the queue's core.
const WAIT_BYTES: usize = 1 << 10;

/// Sets memory aside for a reply before it is read. While memory is short, replies are smaller.
/// `bytes_needed` tells of a read whose first message did not fit.
pub(super) async fn with_grant<T>(
    session: Session<'_>,
    read: impl AsyncFn(usize) -> Result<T, BrokerError>,
    bytes_needed: impl Fn(&T) -> Option<usize>,
) -> Result<T, Refusal> {
    let (replies, (from_memory, from_disk)) =
        (&session.connection.replies, session.core.tunables().pull_limits(0));
    let usual = from_memory.bytes.max(from_disk.bytes).min(GRANT_BYTES_MAX);
    let mut grant = if replies.has_room(usual) { usual } else { ALLOWANCE_BYTES / 2 };
    loop {
        replies.room_for(grant).await;
        if !session.connection.can_answer() {
            return Err(Refusal::new(response::SYSTEM_ERROR, "the client has gone"));
        }
        let _charge = replies.charge(grant);
        // Boxed, since a request that waits would otherwise hold its several KiB.
        let outcome = Box::pin(read(grant)).await?;
        match bytes_needed(&outcome) {
            Some(bytes) => grant = bytes,
            None => return Ok(outcome),
        }
    }
}

/// A request that waits gives back its place among those in flight, so that it holds up no other.
/// False if there is no room for it and its `extra_bytes` among those that wait.
#[must_use]
pub(super) fn park(session: Session, request: &Request, extra_bytes: usize) -> bool {
    let (parked, bytes) = (&session.connection.parked, request.bytes + WAIT_BYTES + extra_bytes);
    let has_room = parked.has_room(bytes);
    if has_room {
        request.charge.set(Some(parked.charge(bytes)));
        request.has_waited.set(true);
    }
    has_room
}
