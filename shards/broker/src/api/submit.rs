//! Takes sends to their shard. All that one read has for one shard crosses in one piece, and comes back with its receipts.

use std::rc::Rc;
use std::time::Instant;

use rmq_store::{Drafts, Position, Receipt};

use super::send::Sender;
use crate::logical::Lane;
use crate::shard::Shard;
use crate::{BrokerError, Core, host};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Committed,
    /// The disk was too slow. The messages have their offsets, and may or may not survive.
    Unknown,
    /// The followers were too slow, with the same consequence.
    SlaveTimeout,
    /// They are committed, but on fewer replicas than the configuration asks for.
    NoSlave,
}

/// Sends for one shard, each with the caller's token for it.
pub struct Sends<T> {
    pub(crate) shard: u8,
    /// Of the last. A client's are never mixed with the broker's own.
    pub(super) sender: Sender,
    lane: Option<Lane>,
    pub(super) drafts: Drafts,
    pub(crate) tokens: Vec<T>,
}

impl<T> Sends<T> {
    pub fn byte_count(&self) -> usize {
        self.drafts.byte_count()
    }
}

/// Sends that have been checked, but not yet submitted.
pub struct Outgoing<T> {
    shards: Vec<Sends<T>>,
    bytes_expected: usize,
}

impl<T> Outgoing<T> {
    /// `bytes_expected` is about how much will be staged in all, so that buffers are sized once.
    pub fn expecting(bytes_expected: usize) -> Self {
        Self { shards: Vec::new(), bytes_expected }
    }

    pub fn into_sends(self) -> impl Iterator<Item = Sends<T>> {
        self.shards.into_iter().filter(|sends| !sends.tokens.is_empty())
    }

    #[inline]
    pub(super) fn for_shard(&mut self, shard: u8, lane: Option<Lane>, shard_count: usize) -> &mut Sends<T> {
        let is_same = |sends: &Sends<T>| sends.shard == shard && sends.lane == lane;
        let index = self.shards.iter().position(is_same).unwrap_or_else(|| {
            self.shards.push(Sends {
                shard,
                sender: Sender::Client,
                lane,
                drafts: Drafts::with_capacity(lane.map_or(self.bytes_expected / shard_count, |_| 0)),
                tokens: Vec::with_capacity(16),
            });
            self.shards.len() - 1
        });
        &mut self.shards[index]
    }
}

/// What became of one shard's sends.
pub struct Stored<T> {
    drafts: Drafts,
    tokens: Vec<T>,
    lane: Option<Lane>,
    pub(crate) outcome: Result<Durability, BrokerError>,
    /// When it came back to the caller's core.
    pub ended: Instant,
}

impl<T> Stored<T> {
    pub fn send_count(&self) -> usize {
        self.tokens.len()
    }

    pub fn tokens(&self) -> &[T] {
        &self.tokens
    }

    pub fn outcome(&self) -> Result<Durability, &BrokerError> {
        self.outcome.as_ref().copied()
    }

    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(&T, Result<(Receipt, Durability), &BrokerError>)) {
        match &self.outcome {
            Ok(durability) => {
                self.tokens
                    .iter()
                    .zip(self.drafts.receipts().map(|it| self.lane.map_or(it, |lane| lane.translate(it))))
                    .for_each(|(token, receipt)| visit(token, Ok((receipt, *durability))));
            }
            Err(error) => self.tokens.iter().for_each(|token| visit(token, Err(error))),
        }
    }
}

impl Core {
    /// The sends take their place in their queues in the order of these calls, awaited or not.
    pub fn submit<T>(self: &Rc<Self>, sends: Sends<T>) -> impl Future<Output = Stored<T>> + use<T> {
        self.submit_with(sends, Shard::append)
    }

    #[inline]
    pub(crate) fn submit_with<T, A>(
        self: &Rc<Self>,
        sends: Sends<T>,
        append: A,
    ) -> impl Future<Output = Stored<T>> + use<T, A>
    where
        A: FnOnce(&Shard, &mut Drafts) -> Result<Position, BrokerError> + Send + 'static,
    {
        let (Sends { shard, sender, lane, mut drafts, tokens }, core, began) =
            (sends, self.clone(), host::now());
        let stored = self.call_shard(shard, move |shard| {
            let appended = lane
                .map_or(Ok(()), |lane| lane.check_fence(&shard))
                .and_then(|()| append(&shard, &mut drafts));
            let owed_end = drafts.may_dispatch().then(|| shard.store.owed_end());
            async move {
                match appended {
                    Ok(end) if let Some(owed_end) = owed_end => {
                        (drafts, Ok(Box::pin(shard.await_dispatch(end, owed_end)).await))
                    }
                    Ok(end) => (drafts, Ok(shard.await_durability(end).await)),
                    Err(error) => (drafts, Err(error)),
                }
            }
        });
        async move {
            let (drafts, outcome) = stored.await;
            let ended = host::now();
            if sender == Sender::Client && outcome.is_ok() {
                core.count_sends(&drafts, ended - began);
            }
            Stored { drafts, tokens, lane, outcome, ended }
        }
    }
}
