//! Takes the master's batches as they come, and says how far the disk has got.

use std::convert::Infallible;
use std::net::SocketAddr;

use futures_lite::FutureExt;
use rmq_store::replication::CopyError;
use rmq_store::{Disk, LogId, Machine, Store, StoreError};

use super::{Following, Meeting};
use crate::lead::TURN_BYTES;
use crate::link::{HEARTBEAT, Reader, SILENCE_MAX, Writer};
use crate::message::{Down, Plan, Up, Welcome};
use crate::{Host, LinkError};

/// Why a log no longer follows.
#[derive(Debug)]
pub enum Ending {
    /// It must be cut or copied, or the master has more shards. That is done when the follower is opened.
    Reopen,
    Failed(StoreError),
}

impl Following {
    /// Follows the master, over one link after another. `store` must be running. `linked` is told where the master
    /// serves clients when a link begins, and `None` when it ends.
    pub async fn follow<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        shard_count: usize,
        mut first: Option<Meeting<H>>,
        linked: impl Fn(Option<SocketAddr>),
    ) -> Ending {
        if self.master.is_none() {
            return std::future::pending().await;
        } else if let Err(error) = store.begin_copying().await {
            return Ending::Failed(error);
        }
        let mut since = H::now();
        loop {
            let is_full = store.is_held_up_by_space();
            let meeting = match first.take() {
                Some(meeting) => Ok(meeting),
                None => self.meet(store.log_id(), Some(store.id()), Some(store), is_full).await,
            };
            let error = match meeting {
                Ok(meeting)
                    if meeting.welcome.plan != Plan::Stream || meeting.shard_count() > shard_count =>
                {
                    return Ending::Reopen;
                }
                // A link would keep the master's retention from passing it, after which a copy frees its space.
                Ok(meeting) if is_full || store.is_held_up_by_space() => {
                    drop(meeting);
                    LinkError::Full
                }
                Ok(Meeting { mut link, welcome }) => {
                    linked(Some(welcome.address));
                    let (began, report) = (H::now(), self.report(store, &mut link.writer, &welcome));
                    let Err(error) = self.append(store, &mut link.reader, welcome.reign).or(report).await;
                    linked(None);
                    if H::now() - began >= SILENCE_MAX {
                        since = H::now();
                    }
                    error
                }
                Err(error) => error,
            };
            match error {
                LinkError::Copy(CopyError::Store(error)) => return Ending::Failed(error),
                error => self.back_off::<H>(&error, since).await,
            }
        }
    }

    async fn append<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        reader: &mut Reader<H>,
        reign: u64,
    ) -> Result<Infallible, LinkError> {
        let (mut catalog_end, mut turn_bytes) = (0, 0);
        loop {
            let (Down::Batches(batches), mut bytes) = reader.receive(SILENCE_MAX).await? else {
                return Err(LinkError::Malformed);
            };
            store.follow_commit(batches.committed, batches.durable);
            if batches.catalog > catalog_end {
                self.await_catalog::<H>(store.log_id(), reign, batches.catalog).await?;
                catalog_end = batches.catalog;
            }
            while !bytes.is_empty() {
                let length = store.append_copy(bytes, batches.next_capacity).await?;
                (bytes, turn_bytes) = (&bytes[length..], turn_bytes + length);
                if turn_bytes >= 2 * TURN_BYTES {
                    turn_bytes = 0;
                    H::yield_now().await;
                }
            }
        }
    }

    async fn report<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        writer: &mut Writer<H>,
        welcome: &Welcome,
    ) -> Result<Infallible, LinkError> {
        let (mut last_held, mut moved_at) = (0, H::now());
        loop {
            let held = store.written();
            if held > last_held || !store.is_held_up_by_space() {
                (last_held, moved_at) = (held, H::now());
            } else if H::now() - moved_at >= SILENCE_MAX {
                // The master may have sent all that it has, and would then never end the link.
                return Err(LinkError::Full);
            }
            if welcome.wants_sync {
                store.sync_to(held).await;
            }
            if store.log_id() == LogId::CATALOG {
                self.gate.open_to(welcome.reign, held);
            }
            writer.send(&Up::Holds(held)).await?;
            store.written_past(held).or(H::sleep(HEARTBEAT)).await;
        }
    }
}
