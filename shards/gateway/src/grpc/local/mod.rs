//! The back end of a broker's own gRPC port: its API, on the same core.

mod enlisted;
mod gathering;
mod status;

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rmq_broker::{
    Boundary, BrokerError, Core, Filter, Handle, LiteClient, Order, PullStatus, Receive, Source, Start,
    Verdict, Woken,
};
use rmq_wire::grpc::{Code, Lease, ReceiptHandle, Status, TransactionId};
use rmq_wire::header::ORDERED_REVIVE_QUEUE;
use rmq_wire::lite::LiteSync;
use rmq_wire::message::{Stamp, size};

use self::enlisted::Enlisted;
use self::gathering::Gathering;
use self::status::{committed, refusal};
use super::backend::*;

/// What watching one queue takes, on its shard.
const WATCH_BYTES: usize = 256;

pub(super) struct Local {
    core: Rc<Core>,
    name: Rc<str>,
    gathering: Rc<Gathering>,
}

impl Local {
    pub fn new(core: Rc<Core>) -> Self {
        Self { name: core.settings().broker_name.as_str().into(), core, gathering: Rc::default() }
    }

    fn authorizes(&self) -> bool {
        self.core.settings().security.access.authorizes
    }

    /// A client that names no broker means this one.
    fn check_broker(&self, broker: &str, code: Code) -> Answer<()> {
        if broker.is_empty() || broker == &*self.name {
            return Ok(());
        }
        Err(Status::new(code, format!("this is the broker {}, and the request is for another", self.name)))
    }

    fn queue(&self, queue: Queue) -> Answer<rmq_broker::Queue> {
        self.check_broker(queue.broker, Code::BadRequest)?;
        self.core.queue(queue.topic, queue.id).map_err(refusal)
    }

    fn handle<'a>(&self, Receipt { group, topic, handle }: Receipt<'a>) -> Answer<Handle<'a>> {
        let ReceiptHandle {
            broker,
            light_queue,
            lease: lease @ Lease { queue_id, offset, popped_at_ms, .. },
        } = handle;
        self.check_broker(broker, Code::InvalidReceiptHandle)?;
        let topic = light_queue.unwrap_or(topic);
        Ok(Handle { group, topic, queue_id, offset, popped_at_ms, ordered: lease.is_ordered() })
    }

    async fn source(&self, take: &Take<'_>) -> Answer<Source> {
        self.check_broker(take.queue.broker, Code::BadRequest)?;
        if let Some(client_id) = take.lite_client {
            let client = LiteClient { group: take.group, topic: take.queue.topic, client_id };
            return Box::pin(self.core.lite_source(client, take.ordered.unwrap_or_default()))
                .await
                .map_err(refusal);
        }
        let order = take.ordered.map_or(Order::Any, |attempt| Order::Queue { attempt });
        let queue_id = Some(take.queue.id).filter(|&id| id >= 0);
        self.core.source(take.group, take.queue.topic, queue_id, order).await.map_err(refusal)
    }

    async fn resolve(&self, pull: &Pull<'_>, filter: Filter) -> Answer<rmq_broker::Pull> {
        self.check_broker(pull.queue.broker, Code::BadRequest)?;
        let consumer =
            self.core.consumer(pull.group, pull.queue.topic, pull.queue.id).await.map_err(refusal)?;
        Ok(rmq_broker::Pull { consumer, offset: pull.offset as i64, count_max: pull.count_max, filter })
    }
}

/// A caller was checked for the topic that it named, and may have put any position beside that.
fn check_topic(own: &str, named: &str) -> Result<(), BrokerError> {
    match own == named {
        true => Ok(()),
        false => Err(BrokerError::Forbidden("the message is not of the topic that the request names".into())),
    }
}

impl Backend for Local {
    type Woken = Woken;
    type Seat = Enlisted;

    async fn route(&self, topic: &str) -> Answer<Route> {
        let catalog = self.core.catalog();
        let config = &catalog.topic(topic).ok_or_else(|| refusal(BrokerError::NoTopic(topic.into())))?.config;
        let permission = config.perm & self.core.tunables().permission;
        let queues =
            Queues::new(self.name.clone(), permission, config.read_queue_nums, config.write_queue_nums);
        Ok(Route {
            accepted_types: Route::accepted_types(config),
            is_compacted: config.is_compacted(),
            brokers: vec![queues],
        })
    }

    async fn group(&self, name: &str) -> Answer<Group> {
        self.core.ensure_group(name).await.map_err(refusal)?;
        let group = self.core.catalog().group(name).map(|group| Group::from(&group.config));
        group.ok_or_else(|| refusal(BrokerError::NoGroup(name.into())))
    }

    fn filter(&self, Expression { kind, text }: Expression) -> Answer<Filter> {
        self.core.filter(kind, text).map_err(|error| refusal(error.into()))
    }

    async fn send(&self, send: Outbound<'_>) -> Answer<Sent> {
        self.gathering.send(&self.core, send).await
    }

    async fn recall(&self, topic: &str, handle: &str) -> Answer<String> {
        self.core.recall(topic, handle).await.map_err(refusal)
    }

    async fn end_transaction(
        &self,
        topic: &str,
        id: TransactionId<'_>,
        message_id: &str,
        verdict: Verdict,
        _: bool,
    ) -> Answer<()> {
        self.check_broker(id.broker, Code::InvalidTransactionId)?;
        // After a loss of power, a position may name another half message.
        let unique_key = Some(message_id).filter(|id| !id.is_empty());
        let ended = async {
            if self.authorizes() {
                check_topic(&self.core.topic_of_half(id.position).await?, topic)?;
            }
            self.core.end_transaction(id.position, unique_key, topic, verdict).await
        };
        ended.await.map_err(|error| match error {
            BrokerError::TooLate(text) => Status::new(Code::InvalidTransactionId, text),
            error => refusal(error),
        })
    }

    fn producer(&self, peer: SocketAddr, on_check: Box<dyn Fn(Check)>) -> Enlisted {
        Enlisted::producer(&self.core, self.name.clone(), peer, on_check)
    }

    async fn announce(&self, producer: &Enlisted, client_id: &str, topics: &[&str]) -> Answer<()> {
        let groups = topics.iter().map(|&topic| topic.into()).collect();
        self.core.producer_heartbeat(producer.id, client_id.into(), groups).await.map_err(refusal)
    }

    async fn show_consumer(&self, shown: Shown<'_>) -> Option<Enlisted> {
        Enlisted::consumer(&self.core, shown).await
    }

    async fn sync_lite(&self, client: LiteClient<'_>, sync: &LiteSync) -> Answer<Vec<String>> {
        self.core.sync_lite(client, sync).await.map_err(refusal)
    }

    async fn take(&self, take: &Take<'_>, woken: Option<Woken>, bytes_granted: usize) -> Answer<Taken> {
        let (&Take { count_max, invisible, .. }, mut source) = (take, self.source(take).await?);
        let watch_bytes = source.queue_count() * WATCH_BYTES;
        if let Some(woken) = woken {
            source = source.narrowed_to(woken);
        }
        let receive =
            Receive { count_max, invisible, start: Start::Last, filter: self.filter(take.expression)? };
        let received = self.core.receive(&source, &receive, bytes_granted).await.map_err(refusal)?;
        let mut taken = Taken { bytes_needed: received.bytes_needed, watch_bytes, ..Taken::default() };
        for batch in received.batches {
            let mut rest = &batch.messages[..];
            while let Some(stamp) = size(rest).and_then(|size| rest.split_off(..size)).and_then(Stamp::read) {
                taken.light_queues.extend(batch.light_queue.clone());
                taken.leases.push(Lease {
                    start_offset: batch.offsets[0],
                    popped_at_ms: received.popped_at_ms,
                    invisible_ms: invisible.as_millis() as i64,
                    revive_queue: take.ordered.map_or(0, |_| ORDERED_REVIVE_QUEUE),
                    retry_kind: 0,
                    queue_id: batch.queue_id as i32,
                    offset: stamp.queue_offset,
                    position: stamp.position,
                });
            }
            taken.records.push(batch.messages);
        }
        Ok(taken)
    }

    async fn await_offer(&self, take: &Take<'_>, _: Instant) -> Answer<Option<Woken>> {
        Ok(self.core.await_offer(&self.source(take).await?, take.queue.topic).await)
    }

    fn ack(&self, receipt: Receipt<'_>) -> impl Future<Output = Answer<()>> {
        let acked = self.handle(receipt).map(|handle| self.core.ack(handle));
        async { acked?.await.map_err(refusal) }
    }

    async fn hide(&self, receipt: Receipt<'_>, invisible: Duration, excused: bool) -> Answer<Lease> {
        let renewal = self.core.change_invisible_time(self.handle(receipt)?, invisible, excused).await;
        let rmq_broker::Renewal { popped_at_ms, invisible_ms } = renewal.map_err(refusal)?;
        Ok(Lease { popped_at_ms, invisible_ms, ..receipt.handle.lease })
    }

    async fn is_unchanged(&self, receipt: Receipt<'_>) -> Answer<bool> {
        let until_ms = self.core.hidden_until_ms(self.handle(receipt)?).await.map_err(refusal)?;
        Ok(until_ms == Some(receipt.handle.lease.hidden_until_ms()))
    }

    async fn bury(&self, receipt: Receipt<'_>) -> Answer<()> {
        let handle = self.handle(receipt)?;
        match self.core.hidden_until_ms(handle).await {
            Ok(Some(_)) => {}
            // A repeat makes no second copy.
            Ok(None) => return Ok(()),
            Err(error) => return Err(refusal(error)),
        }
        let position = receipt.handle.lease.position;
        if self.authorizes() {
            self.core
                .topic_at(position)
                .await
                .and_then(|own| check_topic(&own, receipt.topic))
                .map_err(refusal)?;
        }
        committed(self.core.dead_letter(receipt.group, position).await.map_err(refusal)?)?;
        self.ack(receipt).await
    }

    async fn pull(&self, pull: &Pull<'_>, bytes_granted: usize) -> Answer<Pulled> {
        let pull = self.resolve(pull, self.filter(pull.expression)?).await?;
        let pulled = self.core.pull(&pull, bytes_granted).await.map_err(refusal)?;
        Ok(match pulled.status {
            PullStatus::NeedsGrant(bytes) => Pulled::NeedsGrant(bytes),
            PullStatus::OffsetMoved => Pulled::Moved { nearest: pulled.next_offset },
            _ => Pulled::Records { records: pulled.messages, next_offset: pulled.next_offset },
        })
    }

    async fn await_message(&self, pull: &Pull<'_>, _: Instant) -> Answer<()> {
        self.core.await_message(&self.resolve(pull, Filter::All).await?).await;
        Ok(())
    }

    async fn group_offset(&self, group: &str, queue: Queue<'_>) -> Answer<Option<u64>> {
        // An old offset would move the consumer back.
        if self.core.is_follower() && self.core.may_have_master() {
            return Err(refusal(BrokerError::NotMaster));
        }
        Ok(self.core.group_offset(group, self.queue(queue)?, false).await)
    }

    async fn commit_offset(&self, group: &str, queue: Queue<'_>, offset: u64) -> Answer<()> {
        let queue = self.queue(queue)?;
        self.core.ensure_group(group).await.map_err(refusal)?;
        self.core.commit_offset(group, queue, offset).await.map_err(refusal)
    }

    async fn offset(&self, queue: Queue<'_>, place: Place) -> Answer<u64> {
        let queue = self.queue(queue)?;
        match place {
            Place::First => Ok(self.core.bounds(queue).await.min_offset),
            Place::End => Ok(self.core.bounds(queue).await.max_offset),
            Place::Time(ms) => self.core.offset_at_time(queue, ms, Boundary::Lower).await.map_err(refusal),
        }
    }
}
