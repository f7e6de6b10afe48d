//! Writes an import's logs. The caller's thread encodes parcels of records, and one core appends them to all shards.

use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use futures_lite::FutureExt;
use rmq_engine::catalog::Catalog;
use rmq_engine::shard_state::ShardRecord;
use rmq_engine::waits::{Half, WaitRecord, bucket_of};
use rmq_store::{Epoch, LogId, Machine, Options, QueueKey, Store, StoreError};
use rmq_wire::message::Message;

use super::{Target, TargetError};
use crate::catalog::CatalogMachine;
use crate::runtime::executor;
use crate::shard::ShardMachine;
use crate::storage::Storage;
use crate::waits::HALVES;
use crate::{Settings, host};

const PARCEL_BYTES: usize = 4 << 20;
const PARCELS_QUEUED_MAX: usize = 2;
const UNSEALED_SEGMENTS_MAX: usize = 2;
/// Nothing reads the logs' tails.
const LOG_CACHE_BYTES_MAX: usize = 8 << 20;

/// A queue and its shard.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub shard: u8,
    pub queue: QueueKey,
}

enum Item {
    Message(QueueKey),
    /// A message that only stands for the offsets that its queue has used up.
    Placeholder {
        queue: QueueKey,
        end: u64,
    },
    Half(Half),
    State,
}

#[derive(Default)]
struct Parcel {
    bytes: Vec<u8>,
    items: Vec<(u8, Item, Range<usize>)>,
}

/// Each queue's messages must come in the order of their offsets. After an error it is of no further use.
pub struct Writer {
    parcel: Parcel,
    parcels: async_channel::Sender<Parcel>,
    outcome: mpsc::Receiver<Result<(), TargetError>>,
    core: Option<JoinHandle<()>>,
}

impl Target {
    /// Makes the logs. Call it once.
    pub fn writer(&self, catalog: Catalog) -> Result<Writer, TargetError> {
        let (settings, storage) = (self.settings.clone(), self.storage.clone());
        let ((parcels, received), (report, outcome)) =
            (async_channel::bounded(PARCELS_QUEUED_MAX), mpsc::channel());
        let (core, started) = executor::spawn(0, settings.cores[0], move || async move {
            let (fail, failures) = async_channel::bounded(1);
            let logs = Logs { settings, storage, fail };
            let failed = async { Err(failures.recv().await.expect("the logs hold a sender").into()) };
            let _ = report.send(logs.fill(&catalog, received).or(failed).await);
        })?;
        started.recv().expect("a core reports before it ends")?;
        Ok(Writer { parcel: Parcel::default(), parcels, outcome, core: Some(core) })
    }
}

impl Writer {
    pub fn message(&mut self, place: Place, message: &Message) -> Result<(), TargetError> {
        self.add(place.shard, Item::Message(place.queue), |bytes| message.encode(bytes))
    }

    /// Leaves a queue that has no messages empty, with its next offset right after `placeholder`, which is never served.
    pub fn spent_queue(&mut self, place: Place, placeholder: &Message) -> Result<(), TargetError> {
        let item = Item::Placeholder { queue: place.queue, end: placeholder.queue_offset + 1 };
        self.add(place.shard, item, |bytes| placeholder.encode(bytes))
    }

    /// It is due at its `prepared_position`.
    pub fn timer(&mut self, place: Place, message: &Message) -> Result<(), TargetError> {
        let queue = QueueKey::held(place.queue.topic, bucket_of(message.prepared_position as i64));
        self.message(Place { queue, ..place }, message)
    }

    /// Its next check is at its `prepared_position`.
    pub fn half(&mut self, place: Place, message: &Message, check_count: u32) -> Result<(), TargetError> {
        let (topic, check_at_ms) = (place.queue.topic, message.prepared_position as i64);
        let half = Half { topic, length: 0, check_at_ms, check_count, is_abandoned: false };
        self.add(place.shard, Item::Half(half), |bytes| message.encode(bytes))
    }

    pub fn state(&mut self, shard: u8, record: &ShardRecord) -> Result<(), TargetError> {
        self.add(shard, Item::State, |bytes| bytes.extend(record.encode()))
    }

    /// Ends when all is synced and indexed, and the logs are closed.
    pub fn finish(mut self) -> Result<(), TargetError> {
        self.send()?;
        self.close()
    }

    fn add(&mut self, shard: u8, item: Item, write: impl FnOnce(&mut Vec<u8>)) -> Result<(), TargetError> {
        let start = self.parcel.bytes.len();
        write(&mut self.parcel.bytes);
        self.parcel.items.push((shard, item, start..self.parcel.bytes.len()));
        if self.parcel.bytes.len() >= PARCEL_BYTES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<(), TargetError> {
        let next = Parcel { bytes: Vec::with_capacity(PARCEL_BYTES + (64 << 10)), items: Vec::new() };
        match self.parcels.send_blocking(std::mem::replace(&mut self.parcel, next)) {
            Ok(()) => Ok(()),
            Err(_) => Err(self.close().expect_err("a core that stops early has failed")),
        }
    }

    fn close(&self) -> Result<(), TargetError> {
        self.parcels.close();
        self.outcome.recv().expect("a core reports before it ends")
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.parcels.close();
        // A core that panicked has printed why.
        let _ = self.core.take().map(JoinHandle::join);
    }
}

struct Logs {
    settings: Settings,
    storage: Arc<Storage>,
    fail: async_channel::Sender<StoreError>,
}

type ShardLog = Store<host::Disk, ShardMachine>;

impl Logs {
    async fn fill(
        &self,
        catalog: &Catalog,
        parcels: async_channel::Receiver<Parcel>,
    ) -> Result<(), TargetError> {
        let (id, epoch) = (self.storage.id(), Epoch { counter: 1, id: host::random_id() });
        let names = self.open::<CatalogMachine>(self.settings.catalog_options(id, true), epoch).await?;
        for change in catalog.changes() {
            names.append_state(&change.encode())?;
        }
        close(&names).await?;

        let mut shards = Vec::new();
        for shard in 0..catalog.shard_count() {
            let mut options =
                self.settings.shard_options(id, LogId(shard as u8), true, catalog.shard_count());
            options.log_cache_bytes = options.log_cache_bytes.min(LOG_CACHE_BYTES_MAX);
            shards.push(self.open::<ShardMachine>(options, epoch).await?);
        }
        let mut scratch = Vec::new();
        while let Ok(Parcel { bytes, items }) = parcels.recv().await {
            let ends = Vec::from_iter(shards.iter().map(|shard| shard.appended()));
            for (shard, item, range) in items {
                append(&shards[usize::from(shard)], item, &bytes[range], &mut scratch)?;
            }
            // One parcel is on its way to the disk while the next is appended.
            host::yield_now().await;
            for (shard, end) in shards.iter().zip(ends) {
                shard.await_imported(end, UNSEALED_SEGMENTS_MAX).await?;
            }
        }
        for shard in &shards {
            close(shard).await?;
        }
        Ok(())
    }

    async fn open<M: Machine + Default>(
        &self,
        options: Options,
        epoch: Epoch,
    ) -> Result<Rc<Store<host::Disk, M>>, StoreError> {
        let disk = self.storage.open(&options, &self.settings, 0)?;
        let store = Rc::new(Store::open(disk, M::default(), options).await?);
        let (running, fail) = (store.clone(), self.fail.clone());
        host::spawn(async move { drop(fail.try_send(running.run().await)) });
        store.begin_epoch(epoch);
        Ok(store)
    }
}

fn append(log: &ShardLog, item: Item, bytes: &[u8], scratch: &mut Vec<u8>) -> Result<(), TargetError> {
    match item {
        Item::Message(queue) => _ = log.append_imported(queue, bytes, scratch)?,
        Item::Placeholder { queue, end } => {
            log.append_imported(queue, bytes, scratch)?;
            log.start_queue_at(queue, end)?;
        }
        Item::Half(half) => {
            let held = log.append_imported(QueueKey::held(half.topic, HALVES), bytes, scratch)?;
            let record =
                WaitRecord::Half { position: held.position, half: Half { length: held.length, ..half } };
            log.append_state(&ShardRecord::Wait(record).encode())?;
        }
        Item::State => _ = log.append_state(bytes)?,
    }
    Ok(())
}

async fn close<M: Machine>(log: &Store<host::Disk, M>) -> Result<(), TargetError> {
    log.await_imported(log.appended(), 0).await?;
    Ok(log.flush().await?)
}
