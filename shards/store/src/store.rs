//! A store's life and its write path. Reads are in `read.rs`.

use std::cell::{Cell, Ref, RefMut};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_wire::message::Stamp;

use crate::backlog::Backlog;
use crate::checkpoint::Derived;
use crate::disk::{Access, BLOCK_BYTES};
use crate::file::Folder;
use crate::light::WOKEN_WEIGHT;
use crate::log::CommitLog;
use crate::log::appender::Appender;
use crate::log::format::{MESSAGE_PREFIX_BYTES, state_record};
use crate::queue::index::Entry;
use crate::queue::{Contents, keys};
use crate::recovery::recover;
use crate::replication::Pins;
use crate::retention::Retention;
use crate::wait::Watermark;
use crate::{Disk, Drafts, Epoch, LogId, NoSpace, Place, Position, StoreError, StoreId};

/// Store times stand still while the clock is stepped back by less than this, so that a search
/// by time stays exact. A longer step is taken to correct a wrong clock, and is followed.
const CLOCK_STEP_MS_MAX: i64 = 60_000;

/// State that lives in a log beside the messages, such as consumer offsets.
pub trait Machine: 'static {
    /// Called for each state record in log order, both as it is appended and when it is replayed.
    fn apply(&mut self, record: &[u8]) -> Result<(), String>;
    /// Emits the records that bring a new machine to this one's state.
    fn dump(&self, emit: &mut dyn FnMut(&[u8]));
}

/// When a record commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Once it is synced: it survives power loss.
    Sync,
    /// Once the kernel holds it: it survives the process, and is synced within about `interval`.
    Async { interval: Duration },
}

impl Flush {
    pub(crate) fn access(self) -> Access {
        #[cfg(test)]
        if crate::sim::Bug::AnswerBeforeSync.is_planted() {
            return Access::WriteBuffered;
        }
        match self {
            Self::Sync => Access::WriteSynced,
            Self::Async { .. } => Access::WriteBuffered,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub store: StoreId,
    pub log: LogId,
    /// Whether an empty folder is a new log, or a lost one.
    pub create: bool,
    pub flush: Flush,
    /// For new segments; a multiple of [`BLOCK_BYTES`].
    pub segment_bytes: u64,
    /// A segment also rolls at this many messages, or four times as many keys, which bounds the entries in memory.
    pub segment_entries_max: usize,
    pub log_cache_bytes: usize,
    pub index_cache_bytes: usize,
    pub backlog_cache_bytes: usize,
}

impl Options {
    /// The most bytes that one group of [`Drafts`], or one state record, may take.
    pub fn append_bytes_max(segment_bytes: u64) -> usize {
        Appender::room_when_empty(segment_bytes) as usize
    }
}

/// One log and all that is derived from it. It belongs to one core.
///
/// An append takes effect at once and gives the position where it ends. Nothing may be promised to a
/// client, or shown to one, until [`Store::committed`] says that the position is reached.
pub struct Store<D: Disk, M> {
    pub(crate) log: CommitLog<D>,
    pub(crate) derived: Derived<D, M>,
    pub(crate) backlog: Backlog<D::File>,
    /// Held by a round.
    pub(crate) retention: async_lock::Mutex<Retention>,
    pub(crate) pins: Pins,
    pub(crate) options: Options,
    /// Where the segment after the one that was open at start begins.
    pub(crate) first_spare: Position,
    pub(crate) dispatched: Watermark,
    clock_ms: Cell<i64>,
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// Recovers the log into `machine`, which must be new. Nothing is written until [`Store::run`] runs.
    pub async fn open(disk: D, machine: M, options: Options) -> Result<Self, StoreError> {
        Self::open_as(disk, machine, options, true).await
    }

    /// The same for a log that does not commit alone. Its last records are in doubt until [`Store::limit_commit`] is called.
    pub async fn open_replicated(disk: D, machine: M, options: Options) -> Result<Self, StoreError> {
        Self::open_as(disk, machine, options, false).await
    }

    async fn open_as(disk: D, machine: M, options: Options, commits_alone: bool) -> Result<Self, StoreError> {
        assert!(options.segment_bytes.is_multiple_of(BLOCK_BYTES));
        let folder = Rc::new(Folder::new(disk, options.store));
        let derived = Derived::new(folder, machine, options.index_cache_bytes);
        let log = recover(&derived, &options, commits_alone).await?;
        let first_spare = log.appender.borrow().end().segment.end;
        let newest_ms = derived.newest_ms();
        let backlog = Backlog::new(options.backlog_cache_bytes);
        Ok(Self {
            log,
            derived,
            backlog,
            retention: Retention::default().into(),
            pins: Pins::default(),
            options,
            first_spare,
            dispatched: Watermark::new(0),
            clock_ms: Cell::new(newest_ms),
        })
    }

    /// Does the store's I/O. It ends only when the disk fails, and nothing commits after that.
    pub async fn run(&self) -> StoreError {
        let housekeeping = self.log.prepare_space(self.first_spare).or(self.log.sync_periodically());
        let housekeeping = housekeeping
            .or(self.log.mark_periodically())
            .or(self.log.prepare_memory())
            .or(self.log.zero_ahead())
            .or(self.save_checkpoints())
            .or(self.read_ahead());
        // The set polls only the future that was woken, so that an append does not poll the housekeeping.
        let tasks = [self.log.write_batches().boxed_local(), housekeeping.boxed_local()];
        let mut tasks: futures_util::stream::FuturesUnordered<_> = tasks.into_iter().collect();
        let Err(error) = futures_lite::StreamExt::next(&mut tasks).await.expect("two tasks");
        error
    }

    /// Syncs all that was appended, and marks it so. [`Store::run`] must be running.
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.log.sync_to(self.appended()).await;
        self.log.mark_now().await
    }

    /// The epoch of the last batch.
    pub fn epoch(&self) -> Epoch {
        self.log.appender.borrow().end().epoch
    }

    /// Call once, before the first append. It logs an empty batch, so that the epoch reaches the disk.
    pub fn begin_epoch(&self, epoch: Epoch) -> Position {
        self.log.appender.borrow_mut().set_epoch(epoch);
        self.derived.history.borrow_mut().note(epoch, self.appended());
        self.make_room(1);
        self.log.appender.borrow_mut().begin_append();
        self.log.wake_writer();
        self.appended()
    }

    /// The machine as of the last append, committed or not.
    pub fn machine(&self) -> Ref<'_, M> {
        self.derived.machine.borrow()
    }

    /// Only for state that may be lost: all other changes go through [`Store::append_state`].
    pub fn machine_mut(&self) -> RefMut<'_, M> {
        self.derived.machine.borrow_mut()
    }

    pub fn appended(&self) -> Position {
        self.log.appender.borrow().end().position
    }

    pub fn is_committed(&self, position: Position) -> bool {
        self.log.committed.get() >= position
    }

    pub async fn committed(&self, position: Position) {
        self.log.committed.reached(position).await;
    }

    /// Gives each message its queue offset, position and store time; [`Drafts::receipts`] then has them.
    pub fn append_messages(&self, drafts: &mut Drafts, now_ms: i64) -> Result<Position, NoSpace> {
        let stored_at_ms = self.admit(drafts, now_ms)?;
        self.derived.queues.borrow().warm(drafts.groups.iter().map(|group| group.queue));
        let mut next = 0;
        while let Some(first) = drafts.groups.get(next) {
            self.make_room(first.bytes);
            self.log.appender.borrow_mut().begin_append();
            let (room, batch_room) =
                (self.log.appender.borrow().room(), self.log.appender.borrow().batch_room());
            next = self.push_groups(drafts, next, stored_at_ms, |used, bytes, contents| {
                used < batch_room && used + bytes <= room && !self.is_full(contents)
            });
        }
        self.log.wake_writer();
        Ok(self.appended())
    }

    /// Appends messages and then state records, so that a crash leaves all of them or none.
    /// Together they must fit in [`Store::append_bytes_max`].
    pub fn append_together(
        &self,
        drafts: &mut Drafts,
        states: &[Vec<u8>],
        now_ms: i64,
    ) -> Result<Position, NoSpace> {
        let stored_at_ms = self.admit(drafts, now_ms)?;
        let mut records = Vec::from_iter(states.iter().map(|payload| state_record(payload)));
        self.make_room(drafts.record_bytes() + records.iter().map(Vec::len).sum::<usize>());
        self.log.appender.borrow_mut().begin_append();
        self.push_groups(drafts, 0, stored_at_ms, |_, _, _| true);
        #[cfg(test)]
        if crate::sim::Bug::SplitDelivery.is_planted() {
            self.log.appender.borrow_mut().split_batch();
        }
        for (payload, record) in states.iter().zip(&mut records) {
            self.derived.machine.borrow_mut().apply(payload).expect("a machine accepts its own records");
            self.log.appender.borrow_mut().push(record);
        }
        self.log.wake_writer();
        Ok(self.appended())
    }

    pub fn append_bytes_max(&self) -> usize {
        Options::append_bytes_max(self.options.segment_bytes)
    }

    /// Gives the store time for the drafts.
    #[inline]
    fn admit(&self, drafts: &mut Drafts, now_ms: i64) -> Result<i64, NoSpace> {
        // What is left of the open segment is kept for state records, so that consumers can go on.
        if self.log.is_out_of_space() {
            return Err(NoSpace);
        }
        self.log.sends_waiting.update(|count| count + drafts.groups.len());
        drafts.positions.reserve_exact(drafts.drafts.len());
        let counts = &mut *self.log.meter.counts.borrow_mut();
        counts.messages_appended += drafts.groups.iter().map(|group| group.messages).sum::<u64>();
        counts.message_bytes_appended += drafts.record_bytes() as u64;
        Ok(self.tick(now_ms))
    }

    /// Gives the store time.
    #[inline]
    pub(crate) fn tick(&self, now_ms: i64) -> i64 {
        self.clock_ms
            .update(|last| if (0..CLOCK_STEP_MS_MAX).contains(&(last - now_ms)) { last } else { now_ms });
        self.clock_ms.get()
    }

    /// Appends the group `first`, and each later one for as long as it `fits`, given the bytes so far and its own.
    /// Gives the first that is left. All are indexed before any is copied: the tail's memory is cold, and the
    /// processor would otherwise wait for each record's stores in turn.
    #[inline(always)]
    fn push_groups(
        &self,
        drafts: &mut Drafts,
        first: usize,
        stored_at_ms: i64,
        fits: impl Fn(u64, u64, &Contents) -> bool,
    ) -> usize {
        let (mut appender, mut queues) = (self.log.appender.borrow_mut(), self.derived.queues.borrow_mut());
        let (segment, start) = (appender.end().segment.start, appender.end().position);
        let Some(first_draft) = drafts.groups.get(first).map(|group| group.drafts.start) else {
            return first;
        };
        let (mut position, mut next, mut next_draft) = (start, first, first_draft);
        for group in &mut drafts.groups[first..] {
            if next > first && !fits(position - start, group.bytes as u64, &queues.contents) {
                break;
            }
            for (index, draft) in drafts.drafts[group.drafts.clone()].iter().enumerate() {
                let record = &mut drafts.bytes[draft.bytes.clone()];
                queues.push(group.queue, segment, |next_offset| {
                    let queue_offset = if group.queue.is_held() { position } else { next_offset };
                    let stamp = Stamp { queue_offset, position, stored_at_ms };
                    stamp.write(&mut record[MESSAGE_PREFIX_BYTES..]);
                    if index == 0 {
                        group.first_offset = queue_offset;
                    }
                    Entry::new(stamp, record.len(), draft.tag_hash).of_batch(draft.batch_count)
                });
                if draft.is_owed {
                    let stamp =
                        Stamp { queue_offset: group.first_offset + index as u64, position, stored_at_ms };
                    queues.light.owed.push_back(Place::new(group.queue, stamp, record.len()));
                }
                let hashes = &drafts.key_hashes[draft.keys.start as usize..draft.keys.end as usize];
                queues.contents.keys.extend(hashes.iter().map(|&hash| keys::item(hash, position - segment)));
                drafts.positions.push(position);
                position += record.len() as u64;
            }
            (next, next_draft) = (next + 1, group.drafts.end);
        }
        let pushed = &drafts.drafts[first_draft..next_draft];
        let records = &mut drafts.bytes[pushed[0].bytes.start..][..(position - start) as usize];
        appender.push_all(records, pushed.iter().map(|draft| draft.bytes.len()));
        next
    }

    /// Logs a record and applies it to the machine, which must accept it.
    pub fn append_state(&self, payload: &[u8]) -> Result<Position, NoSpace> {
        let mut record = state_record(payload);
        self.check_room_for_state(record.len())?;
        Ok(self.append_record(&mut record, || self.derived.machine.borrow_mut().apply(payload)))
    }

    pub(crate) fn check_room_for_state(&self, bytes: usize) -> Result<(), NoSpace> {
        // Retention logs what it removes, and if it had to roll for that, it would have no reserve left to rewrite in.
        let kept_back = self.options.segment_bytes as usize / 16;
        if self.log.is_out_of_space() && self.must_roll(bytes + kept_back) { Err(NoSpace) } else { Ok(()) }
    }

    /// `apply` runs after any roll, so that a snapshot holds exactly what comes before it.
    pub(crate) fn append_record(
        &self,
        record: &mut [u8],
        apply: impl FnOnce() -> Result<(), String>,
    ) -> Position {
        self.make_room(record.len());
        apply().expect("a record that a replay would accept");
        let mut appender = self.log.appender.borrow_mut();
        appender.begin_append();
        appender.push(record);
        self.log.wake_writer();
        appender.end().position
    }

    pub(crate) fn must_roll(&self, bytes: usize) -> bool {
        self.log.appender.borrow().room() < bytes as u64
            || self.is_full(&self.derived.queues.borrow().contents)
    }

    fn is_full(&self, contents: &Contents) -> bool {
        (contents.entry_count + WOKEN_WEIGHT * contents.woken_count).max(contents.keys.len() / 4)
            >= self.options.segment_entries_max
    }

    #[inline]
    pub(crate) fn make_room(&self, bytes: usize) {
        if self.must_roll(bytes) {
            assert!(
                bytes <= Options::append_bytes_max(self.options.segment_bytes),
                "the caller checks the size of an append"
            );
            self.roll();
        }
    }
}
