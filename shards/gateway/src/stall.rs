//! Finds the clients that hold memory which others wait for, and do not move.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;

use crate::memory::{Account, Pool};

/// While others wait for memory, a client that holds some and stands still for this long is closed.
const STALL_MAX: Duration = Duration::from_secs(1);
/// Less than this is not progress, or a client could hold memory by trickling.
const PROGRESS_BYTES_MIN: usize = 64 << 10;

/// Since when we have been waiting for the client, and what it has moved since.
#[derive(Default)]
pub(crate) struct Stall(Cell<Option<(Instant, usize)>>);

impl Stall {
    pub fn begin(&self) {
        self.0.set(self.0.get().or_else(|| Some((Instant::now(), 0))));
    }

    pub fn moved(&self, bytes: usize) {
        self.0.update(|stall| {
            stall
                .map(|(since, moved)| (since, moved + bytes))
                .filter(|&(_, moved)| moved < PROGRESS_BYTES_MIN)
        });
    }

    pub fn end(&self) {
        self.0.set(None);
    }

    pub fn since(&self) -> Option<Instant> {
        self.0.get().map(|(since, _)| since)
    }
}

/// How a client is keeping others waiting, if it is. Each direction has its memory and its stall.
pub(crate) fn fault(
    now: Instant,
    requests: (&Account, &Stall),
    replies: (&Account, &Stall),
) -> Option<&'static str> {
    let is_in_the_way = |(account, stall): (&Account, &Stall)| {
        account.crowds_pool() && stall.since().is_some_and(|since| now - since >= STALL_MAX)
    };
    if is_in_the_way(replies) {
        Some("it does not read its replies, while others wait for its memory")
    } else if is_in_the_way(requests) {
        Some("it has stopped in the middle of a request, while others wait for its memory")
    } else {
        None
    }
}

/// Calls `look` every so often while either pool keeps somebody waiting, until it finds something.
pub(crate) async fn watch<T>(requests: &Pool, replies: &Pool, look: impl Fn(Instant) -> Option<T>) -> T {
    loop {
        requests.pressure.listen().or(replies.pressure.listen()).await;
        while requests.is_full() || replies.is_full() {
            if let Some(found) = look(Instant::now()) {
                return found;
            }
            rmq_runtime::sleep(STALL_MAX / 4).await;
        }
    }
}
