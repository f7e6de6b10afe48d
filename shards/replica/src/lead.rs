//! The master's end of a link.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use rmq_store::replication::{Cursor, Holdings, ShipError, Source};
use rmq_store::{Disk, LogId, Machine, Position, Store, StoreId};

use crate::link::{HEARTBEAT, PATIENCE, SILENCE_MAX, Writer, within};
use crate::message::{Batches, Down, Hello, Plan, SEGMENTS_LISTED_MAX, Up, Welcome, Wish};
use crate::{Host, Link, LinkError, Tally};

/// Of one log. Each holds a buffer of a few MiB.
const CALLS_MAX: usize = 16;
/// Under load, word of a commit rides on the next batches.
const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(2);
/// After a frame this large, the core's other work gets its turn.
pub(crate) const TURN_BYTES: usize = 128 << 10;

/// What all logs of a master share.
pub struct Leading {
    pub group: String,
    pub term: u64,
    pub store: StoreId,
    /// The id of its epoch.
    pub reign: u64,
    pub shard_count: u8,
    /// Where it serves clients.
    pub address: SocketAddr,
    /// Whether shards commit only what is synced. The catalog always does.
    pub syncs: bool,
    /// The shards depend on nothing in the catalog after this.
    pub catalog_end: AtomicU64,
    /// Notified when a follower's stream begins or ends.
    pub links_changed: Event,
}

impl Leading {
    /// Serves one follower until its link ends. It is `Ok` if the follower asked for files, or must cut its log.
    pub async fn serve<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        tally: &Tally,
        mut link: Link<H>,
        peer: SocketAddr,
    ) -> Result<(), LinkError> {
        let (Up::Hello(hello), _) = link.reader.receive(SILENCE_MAX).await? else {
            return Err(LinkError::Malformed);
        };
        if let Some(reason) = self.objection(&hello, tally) {
            return link.writer.send(&Down::Refused(reason)).await.map(drop);
        }
        tally.call_count.update(|count| count + 1);
        let outcome = match &hello.wish {
            Wish::Follow(holdings) => self.lead(store, tally, link, peer, &hello, holdings.as_ref()).await,
            &Wish::Segment(start) => self.send_segment(store, &mut link.writer, start).await,
        };
        tally.call_count.update(|count| count - 1);
        self.links_changed.notify(usize::MAX);
        outcome
    }

    /// For a broker that has nothing to ship.
    pub async fn refuse<H: Host>(mut link: Link<H>, reason: &str) -> Result<(), LinkError> {
        link.reader.receive::<Up>(SILENCE_MAX).await?;
        link.writer.send(&Down::Refused(reason.into())).await.map(drop)
    }

    fn objection(&self, hello: &Hello, tally: &Tally) -> Option<String> {
        Some(if hello.group != self.group {
            format!("it is the master of {}; check brokerName and haMasterAddress", self.group)
        } else if (hello.term == 0) != (self.term == 0) {
            "only one of the two is under DLedger or a controller; give all of a group the same mode".into()
        } else if hello.term != self.term {
            format!("it leads term {}, not {}", self.term, hello.term)
        } else if hello.store.is_some_and(|store| store != self.store.0) {
            "its store and this one are not copies of each other, so this one stays untouched. If the master has lost \
             its disk, make this broker the master. Otherwise stop this broker, move its store away, and start it again"
                .into()
        } else if tally.call_count.get() >= CALLS_MAX {
            format!("it has {CALLS_MAX} followers already")
        } else {
            return None;
        })
    }

    async fn lead<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        tally: &Tally,
        mut link: Link<H>,
        peer: SocketAddr,
        hello: &Hello,
        holdings: Option<&Holdings>,
    ) -> Result<(), LinkError> {
        let shared_end = holdings.map_or(0, |holdings| store.shared_end(holdings));
        let cursor = match store.cursor(shared_end).await {
            Ok(cursor) => Some(cursor),
            Err(ShipError::Gone) => None,
            Err(error) => return Err(error.into()),
        };
        let plan = match cursor.as_ref().zip(holdings) {
            Some((cursor, has)) if shared_end == has.end && *cursor.segment() == has.segment => Plan::Stream,
            Some((_, has)) if (has.cut_min..has.end).contains(&shared_end) => Plan::Cut,
            _ => Plan::Copy,
        };
        let Self { reign, shard_count, address, .. } = *self;
        let wants_sync = self.syncs || LogId::of(store.appended()) == Some(LogId::CATALOG);
        let sealed = std::iter::successors(store.sealed_from(0), |&start| store.sealed_from(start + 1));
        let sealed = sealed.filter(|&start| store.is_unthinned(start));
        let segments = sealed.take(if plan == Plan::Copy { SEGMENTS_LISTED_MAX } else { 0 }).collect();
        let welcome = Welcome {
            store: self.store.0,
            reign,
            shard_count,
            address,
            wants_sync,
            shared_end,
            plan,
            segments,
        };
        link.writer.send(&Down::Welcome(welcome)).await?;
        if plan == Plan::Cut {
            return Ok(());
        }
        match (link.reader.receive(PATIENCE).await?.0, cursor.filter(|_| plan == Plan::Stream)) {
            (Up::Kept(kept), None) => {
                let mut image = within::<H, _>(PATIENCE, async { Ok(store.image(&kept).await?) }).await?;
                while let Some(source) = store.next_source(&mut image).await? {
                    send_file(&mut link.writer, source).await?;
                }
                self.send_done(store, &mut link.writer).await
            }
            (Up::Holds(first), Some(cursor)) if first <= shared_end => {
                let linked = tally.link(hello.member, peer, hello.is_learner);
                linked.hold(first);
                self.links_changed.notify(usize::MAX);
                let sent = Cell::new(shared_end);
                let count = async {
                    loop {
                        match link.reader.receive(SILENCE_MAX).await?.0 {
                            Up::Holds(held) if held <= sent.get() => linked.hold(held).then_some(()),
                            _ => return Err(LinkError::Malformed),
                        }
                        .ok_or(LinkError::Closed)?;
                    }
                };
                let Err(error) = count.or(self.ship(store, &mut link.writer, cursor, &sent)).await;
                Err(error)
            }
            _ => Err(LinkError::Malformed),
        }
    }

    /// It never waits for the follower's answers, so a distant one costs latency and no throughput.
    async fn ship<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        writer: &mut Writer<H>,
        mut cursor: Cursor,
        sent: &Cell<Position>,
    ) -> Result<Infallible, LinkError> {
        loop {
            let next_capacity = store.read_batches(&mut cursor, writer.payload()).await?;
            sent.set(cursor.position());
            let (committed, durable) = (store.commit_point(), store.durable_point());
            let catalog = self.catalog_end.load(Ordering::Acquire);
            if writer.send(&Down::Batches(Batches { catalog, committed, durable, next_capacity })).await?
                >= TURN_BYTES
            {
                H::yield_now().await;
            }
            let commit_moved = async {
                store.committed(committed + 1).await;
                H::sleep(COMMIT_NOTICE_DELAY).await;
            };
            store.closed_past(&cursor).or(commit_moved).or(H::sleep(HEARTBEAT)).await;
        }
    }

    async fn send_segment<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        writer: &mut Writer<H>,
        start: Position,
    ) -> Result<(), LinkError> {
        send_file(writer, store.sealed_source(start).await?).await?;
        self.send_done(store, writer).await
    }

    async fn send_done<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        writer: &mut Writer<H>,
    ) -> Result<(), LinkError> {
        let done = Down::Done { logged: store.appended(), catalog: self.catalog_end.load(Ordering::Acquire) };
        writer.send(&done).await.map(drop)
    }
}

async fn send_file<H: Host, D: Disk>(writer: &mut Writer<H>, mut source: Source<D>) -> Result<(), LinkError> {
    writer.send(&Down::File(source.part)).await?;
    while source.read(writer.payload()).await? {
        writer.send(&Down::Bytes).await?;
    }
    Ok(())
}
