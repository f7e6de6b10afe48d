//! Gathers a connection's bytes into whole packets. It stops reading while the connection or its core holds too
//! much, which pushes back on the client through TCP.

use std::time::Instant;

use super::pipe::Pipe;
use super::{End, packet};
use crate::memory::ALLOWANCE_BYTES;
use crate::site::READ_BUFFER_BYTES;

/// What is read at a time while memory is short.
const SMALL_READ_BYTES: usize = ALLOWANCE_BYTES / 4;

/// It holds no memory while the client is idle.
#[derive(Default)]
pub struct Inbox {
    /// Bytes that were read and not yet taken, from `start` on.
    pub stash: Vec<u8>,
    start: usize,
    /// A quota has paused it. What it has read waits here through each pause, so it reads little from now on.
    pub is_paced: bool,
}

impl Inbox {
    /// Shows `take` bytes that begin with a whole packet. It says how many it has used, which must be that one at least.
    pub async fn next<T>(
        &mut self,
        pipe: &Pipe<'_>,
        publish_bytes_max: usize,
        mut take: impl FnMut(&[u8]) -> (usize, T),
    ) -> Result<T, End> {
        let connection = pipe.connection;
        loop {
            let length = packet::length(&self.stash[self.start..], publish_bytes_max)?;
            connection.requests.room_for(length.unwrap_or(SMALL_READ_BYTES)).await;
            pipe.awaited_since.set(Some(Instant::now()));
            connection.replies.room_for(0).await;
            let taken = match length {
                Some(length) => {
                    if self.stash.len() - self.start < length {
                        Box::pin(self.complete(pipe, length)).await?;
                    }
                    let (used, taken) = take(&self.stash[self.start..]);
                    self.start += used;
                    if self.start == self.stash.len() {
                        (self.stash, self.start) = Default::default();
                    }
                    Some(taken)
                }
                None => self.read_fresh(pipe, publish_bytes_max, &mut take).await?,
            };
            pipe.awaited_since.set(None);
            if let Some(taken) = taken {
                return Ok(taken);
            }
        }
    }

    /// The usual case: whole packets are taken straight from the core's read buffer.
    async fn read_fresh<T>(
        &mut self,
        pipe: &Pipe<'_>,
        publish_bytes_max: usize,
        take: &mut impl FnMut(&[u8]) -> (usize, T),
    ) -> Result<Option<T>, End> {
        if pipe.has_heard_close() {
            return Err(End::Closed);
        }
        self.stash = self.stash.split_off(std::mem::take(&mut self.start));
        let has_room = !self.is_paced && pipe.connection.requests.has_room(READ_BUFFER_BYTES);
        let read = |bytes: &[u8]| {
            let is_whole = || matches!(packet::Frame::first(bytes, publish_bytes_max), Ok(Some(_)));
            let taken = (self.stash.is_empty() && !pipe.is_websocket() && is_whole()).then(|| take(bytes));
            pipe.unwrap_into(&bytes[taken.as_ref().map_or(0, |&(used, _)| used)..], &mut self.stash)?;
            Ok(taken.map(|(_, taken)| taken))
        };
        let limit = if has_room { READ_BUFFER_BYTES } else { SMALL_READ_BYTES };
        pipe.connection.receive(limit, read).await.ok_or(End::Closed)?
    }

    /// All of the packet is charged before it arrives, so that connections with half a packet each can never wait
    /// for one another.
    async fn complete(&mut self, pipe: &Pipe<'_>, length: usize) -> Result<(), End> {
        let connection = pipe.connection;
        let _charge = connection.requests.charge(length);
        self.stash = self.stash.split_off(std::mem::take(&mut self.start));
        self.stash.reserve_exact(length - self.stash.len());
        while let missing @ 1.. = length.saturating_sub(self.stash.len()) {
            if pipe.has_heard_close() {
                return Err(End::Closed);
            }
            connection.receiving.begin();
            let read = |bytes: &[u8]| {
                connection.receiving.moved(bytes.len());
                pipe.unwrap_into(bytes, &mut self.stash)
            };
            connection.receive(missing, read).await.ok_or(End::Closed)??;
            pipe.awaited_since.set(Some(Instant::now()));
            if pipe.is_websocket() {
                // Its pings are answered meanwhile.
                connection.replies.room_for(0).await;
            }
        }
        connection.receiving.end();
        Ok(())
    }
}
