//! What a receive, a pull and a transaction's check share: turning stored records into responses.

use std::time::Instant;

use futures_lite::FutureExt;
use rmq_wire::grpc::{self, Delivered, Resource, Status, StatusResponse};
use rmq_wire::message::{Message, sys_flag};
use sha1::{Digest, Sha1};

use super::Front;
use super::call::{Call, Fault, Language};
use crate::memory::{ALLOWANCE_BYTES, Charge};

/// What a reply may hold, unless its one message is larger.
const GRANT_BYTES: usize = 256 << 10;
/// What the API's form of a message adds to the record's size.
const FIELD_BYTES: usize = 192;

/// Sets memory aside for a reply before it is read. While memory is short, replies are smaller.
pub(super) async fn grant(call: &mut Call<'_>, needed: Option<usize>) -> Result<Charge, Fault> {
    let replies = &call.flow.replies;
    let bytes =
        needed.unwrap_or(if replies.has_room(GRANT_BYTES) { GRANT_BYTES } else { ALLOWANCE_BYTES / 2 });
    call.room_for_reply(bytes).await?;
    Ok(replies.charge(bytes))
}

/// Waits for `work` as a long poll. `None` if the time is up, or the connection is ending.
pub(super) async fn poll<T>(
    call: &mut Call<'_>,
    until: Instant,
    work: impl Future<Output = Option<T>>,
) -> Result<Option<T>, Fault> {
    let closing = &call.flow.closing;
    let given_up = async {
        closing.wait().or(rmq_runtime::sleep_until(until)).await;
        None
    };
    call.unless_cancelled(given_up.or(work)).await
}

pub(super) fn messages(mut records: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || Message::decode(&mut records))
}

/// The responses of one call.
pub(super) struct Responses<'a, B> {
    front: &'a Front<B>,
    topic: &'a Resource,
    language: Language,
    pub bytes: Vec<u8>,
    scratch: Vec<u8>,
}

impl<'a, B> Responses<'a, B> {
    pub fn new(front: &'a Front<B>, call: &Call, topic: &'a Resource) -> Self {
        Self { front, topic, language: call.language, bytes: Vec::new(), scratch: Vec::new() }
    }

    /// Begins with `status`, and makes room for `count` records that take `bytes` in all.
    pub fn begin(mut self, status: Status, count: usize, bytes: usize) -> Self {
        self.bytes.reserve(bytes + (count + 1) * FIELD_BYTES);
        self.scratch.reserve(count.min(1) * 1024);
        grpc::push(&mut self.bytes, &StatusResponse::from(status));
        self
    }

    pub async fn push(&mut self, message: Message<'_>, receipt_handle: &str, invisible_ms: Option<i64>) {
        let body = self.rewrapped(&message).await;
        let delivered =
            Delivered { receipt_handle, invisible_ms, ..self.delivered(message, body.as_deref()) };
        delivered.push(&mut self.bytes, &mut self.scratch);
    }

    pub async fn push_check(&mut self, message: Message<'_>, transaction_id: &str) {
        let body = self.rewrapped(&message).await;
        self.delivered(message, body.as_deref()).push_check(&mut self.bytes, transaction_id);
    }

    fn delivered<'m>(&self, message: Message<'m>, body: Option<&'m [u8]>) -> Delivered<'m>
    where
        'a: 'm,
    {
        let message = Message { body: body.unwrap_or(message.body), ..message };
        let sha1 = Sha1::digest(message.body).into();
        Delivered { topic: self.topic, message, sha1, receipt_handle: "", invisible_ms: None }
    }

    /// The Java client tells every format by its first bytes.
    async fn rewrapped(&self, message: &Message<'_>) -> Option<Vec<u8>> {
        if message.sys_flag & sys_flag::COMPRESSED == 0 || self.language == Language::Java {
            return None;
        }
        Box::pin(self.front.inflater.to_gzip(message.body)).await
    }
}
