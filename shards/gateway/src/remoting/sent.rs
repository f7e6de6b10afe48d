//! Stores the sends of one read together, and answers them.

use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use rmq_broker::{Catalog, Durability, Outgoing, Receipt, Stored};
use rmq_guard::audit::{Meter, Outcome};
use rmq_wire::code::response;
use rmq_wire::header::SendReply;
use rmq_wire::message::{Message, property};

use super::Session;
use super::reply::{Asker, Refusal};
use crate::connection::Connection;
use crate::in_flight::InFlight;

const USUAL_REPLY_BYTES: usize = 224;

/// What a send leaves behind while it is stored.
pub(super) struct Token {
    pub asker: Asker,
    pub meter: Option<Meter>,
    pub body_bytes: u32,
    /// How long a quota holds its reply back.
    pub delay_ms: u16,
}

pub(super) fn submit<'a>(session: Session<'a>, outgoing: Outgoing<Token>, in_flight: &InFlight<'a>) {
    let Session { connection, core, .. } = session;
    for sends in outgoing.into_sends() {
        let mut charge = connection.requests.charge(sends.byte_count());
        let (stored, read_at) = (core.submit(sends), connection.last_active());
        in_flight.add(async move {
            let stored = stored.await;
            let held = answer(session, &stored);
            time(connection, &stored, read_at);
            // A quota bounds how many there are.
            charge.set(0);
            if !held.is_empty() {
                Box::pin(release(connection, held)).await;
            }
        });
    }
}

/// Gives the replies that a quota holds back, each with its delay in milliseconds.
fn answer(session: Session, stored: &Stored<Token>) -> Vec<(u16, Vec<u8>)> {
    let (catalog, mut held) = (session.core.catalog(), Vec::new());
    session.connection.outbox().write(|out| {
        out.reserve(stored.send_count() * USUAL_REPLY_BYTES);
        stored.for_each(|token, outcome| {
            if let Some(meter) = &token.meter {
                let (outcome, count) = match &outcome {
                    Ok((sent, Durability::Committed | Durability::NoSlave)) => (Outcome::Ok, sent.messages),
                    Ok((sent, _)) => (Outcome::Unknown, sent.messages),
                    Err(_) => (Outcome::Failed, 1),
                };
                meter.add(outcome, count, token.body_bytes.into());
            }
            let start = out.len();
            match outcome {
                Ok((receipt, durability)) => {
                    write_receipt(session, &catalog, out, token.asker, &receipt, durability)
                }
                Err(error) => token.asker.write_refusal(out, session.connection, error.clone().into()),
            }
            if token.delay_ms > 0 {
                held.push((token.delay_ms, out.split_off(start)));
            }
        });
    });
    held
}

/// Sends that were stored together have one outcome, and most have one request code too.
fn time(connection: &Connection, stored: &Stored<Token>, read_at: Instant) {
    let response = stored.outcome().map_or_else(|error| Refusal::from(error.clone()).code, code_of);
    let kind = |token: &Token| (token.asker.code, token.asker.one_way);
    let took = stored.ended.saturating_duration_since(read_at);
    for run in stored.tokens().chunk_by(|one, other| kind(one) == kind(other)) {
        connection.site.meters.note_time(run[0].asker.called(response), took, run.len() as u64);
    }
}

#[inline]
fn write_receipt(
    Session { connection, core, .. }: Session,
    catalog: &Catalog,
    out: &mut Vec<u8>,
    asker: Asker,
    receipt: &Receipt,
    durability: Durability,
) {
    let (code, recall_handle) = (code_of(durability), receipt.held.and_then(|_| core.recall_handle(receipt)));
    let reply = SendReply {
        positions: if receipt.batch.is_some() { &receipt.positions[..1] } else { receipt.positions },
        queue_id: receipt.queue_id,
        queue_offset: receipt.first_offset,
        recall_handle: recall_handle.as_deref(),
    };
    let replier = match catalog.has_guarded_topics() && catalog.is_guarded(receipt.queue.topic) {
        true => &connection.site.untraced_replier,
        false => &connection.site.send_replier,
    };
    let field = match receipt.batch {
        Some(mut batch) => Message::decode(&mut batch)
            .and_then(|batch| Some(("batchUniqId", batch.property(property::UNIQ_KEY)?))),
        None => receipt.held.and_then(|_| Some(("transactionId", core.transaction_id(receipt)?))),
    };
    match field {
        _ if asker.one_way => {}
        None => replier.write(out, asker.encoding, code, asker.opaque, reply),
        Some(field) => replier.write_with(out, asker.encoding, code, asker.opaque, reply, field),
    }
}

async fn release(connection: &Connection, mut held: Vec<(u16, Vec<u8>)>) {
    let (start, _charge) = (Instant::now(), connection.parked.charge(held.len() * USUAL_REPLY_BYTES));
    held.sort_by_key(|&(delay_ms, _)| delay_ms);
    for (delay_ms, reply) in held {
        connection
            .finishing()
            .or(rmq_runtime::sleep_until(start + Duration::from_millis(delay_ms.into())))
            .await;
        connection.outbox().push(reply);
    }
}

pub(super) fn code_of(durability: Durability) -> i32 {
    match durability {
        Durability::Committed => response::SUCCESS,
        Durability::Unknown => response::FLUSH_DISK_TIMEOUT,
        Durability::SlaveTimeout => response::FLUSH_SLAVE_TIMEOUT,
        Durability::NoSlave => response::SLAVE_NOT_AVAILABLE,
    }
}
