//! Opens a follower's log, after cutting it or copying it anew if its master says so.

use std::time::Duration;

use rmq_store::disk::BLOCK_BYTES;
use rmq_store::replication::order_cut;
use rmq_store::{Disk, LogId, Machine, Options, Store, StoreError, StoreId};

use super::{Following, Meeting};
use crate::message::Plan;
use crate::{Host, LinkError};

/// A log that can be read is opened without its master after this long.
const MASTER_WAIT: Duration = Duration::from_secs(1);

pub struct Opened<H: Host, D: Disk, M> {
    /// It is not running yet.
    pub store: Store<D, M>,
    pub id: StoreId,
    pub meeting: Option<Meeting<H>>,
}

impl Following {
    /// `None` if there is no master, and nothing that can be opened. Unless it `may_repair`, damage is an error.
    ///
    /// `options.store` counts only if the follower `has_store`; an empty one takes its master's id. With `options.create`
    /// the log may be absent, and a shard half copied. It is then copied, never made.
    pub async fn open<H: Host, D: Disk + Clone, M: Machine + Default>(
        &self,
        disk: &D,
        options: Options,
        has_store: bool,
        may_repair: bool,
    ) -> Result<Option<Opened<H, D, M>>, StoreError> {
        let (log, mut id) = (options.log, has_store.then_some(options.store));
        let (mut has_shed_damage, mut is_own) = (false, true);
        loop {
            let opened = match id {
                Some(store) => {
                    let options = Options { store, create: false, ..options.clone() };
                    Store::open_replicated(disk.clone(), M::default(), options).await.map(Some)
                }
                None => Ok(None),
            };
            let is_absent = options.create && is_own && disk.list().await.is_ok_and(|names| names.is_empty());
            let (store, damage) = match opened {
                Ok(store) => (store, None),
                Err(error) if error.is_damage() && is_absent => (None, None),
                Err(StoreError::Incomplete { .. }) if options.create && log != LogId::CATALOG => (None, None),
                Err(error) if error.is_damage() && (may_repair || !is_own) => {
                    if !matches!(error, StoreError::Incomplete { .. }) {
                        tracing::error!(
                            "{error}. This broker is a follower, and fetches that from its master instead"
                        );
                    }
                    (None, Some(error))
                }
                Err(error) => return Err(error),
            };

            // However long the reading took, the master is asked: only here can the log be cut.
            let read_at = H::now();
            let meeting = loop {
                if self.master.is_none() || (store.is_some() && H::now() - read_at >= MASTER_WAIT) {
                    break None;
                }
                match self.meet::<H, D, M>(log, id, store.as_ref(), false).await {
                    Ok(meeting) => break Some(meeting),
                    Err(error) => self.back_off::<H>(&error, read_at).await,
                }
            };
            let meeting = match meeting {
                Some(meeting) if meeting.welcome.plan != Plan::Stream => meeting,
                meeting => return Ok(store.zip(id).map(|(store, id)| Opened { store, id, meeting })),
            };

            let (shared_end, store_id) = (meeting.welcome.shared_end, StoreId(meeting.welcome.store));
            let path = disk.path("");
            if let Some(store) = store.filter(|store| store.appended() > shared_end) {
                let bytes = store.appended() - shared_end;
                if store.durable_point() > shared_end {
                    tracing::warn!(
                        "{}: giving up {bytes} bytes, some committed, as the election says",
                        path.display()
                    );
                } else {
                    tracing::info!(
                        "{}: giving up {bytes} bytes that the master does not have",
                        path.display()
                    );
                }
            }
            let damaged = damage.and_then(|error| error.damaged_segment()).filter(|_| !has_shed_damage);
            if let Some(segment) = damaged {
                has_shed_damage = true;
                order_cut(disk.clone(), store_id, segment + BLOCK_BYTES).await?;
            } else if meeting.welcome.plan == Plan::Cut {
                order_cut(disk.clone(), store_id, shared_end).await?;
            } else {
                id = Some(store_id);
                tracing::debug!("{}: copying the master's files", path.display());
                match self.copy_files(disk.clone(), log, meeting).await {
                    Ok(()) if is_own => {}
                    // What was copied before did not open, or this would not have been needed.
                    Ok(()) => H::sleep(MASTER_WAIT).await,
                    Err(LinkError::Store(error)) => return Err(error),
                    Err(error) => {
                        tracing::warn!(
                            "{}: the copy of the master's files was interrupted: {error}",
                            path.display()
                        );
                        H::sleep(MASTER_WAIT / 4).await;
                    }
                }
                is_own = false;
            }
        }
    }
}
