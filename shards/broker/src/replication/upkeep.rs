//! What a follower does to its own files: it removes what its master has, and replaces what is damaged.

use std::rc::Rc;
use std::sync::Arc;

use rmq_replica::Following;
use rmq_store::{Machine, Position, Store};

use super::Net;
use crate::shard::Shard;
use crate::{Core, host};

pub(super) fn start(home: &Rc<Core>, following: Arc<Following>, shard_count: usize) {
    let catalog = home.clone();
    host::spawn(async move { remove_like_master(&catalog, &catalog.catalog_writer().store).await });
    for index in 0..shard_count {
        let following = following.clone();
        home.post(home.core_of(index as u8), move |core| {
            let (shard, there) = (core.shard(index as u8), core.clone());
            host::spawn(shard.clone().scrub(following, shard_count));
            host::spawn(async move { remove_like_master(&there, &shard.store).await });
        });
    }
}

async fn remove_like_master<M: Machine>(core: &Core, store: &Store<host::Disk, M>) {
    let faults = rmq_runtime::Throttle::default();
    loop {
        host::sleep(core.settings().retention.period).await;
        if let Some(error) = store.clean_copy().await.error.filter(|_| faults.allows()) {
            tracing::error!("the clean-up will try again: {error}");
        }
    }
}

impl Shard {
    /// Checks the sealed segments in turn, the broker as a whole one in each period of the clean-up, and starts over after
    /// this many periods of rest: a week, by default. A segment in which a read has met damage comes first.
    async fn scrub(self: Rc<Self>, following: Arc<Following>, shard_count: usize) {
        const PERIODS_PER_PASS: usize = 60_480;
        let mut next = 0;
        for period in (usize::from(self.log.0)..).map(|period| period % PERIODS_PER_PASS) {
            host::sleep(self.shared.settings.retention.period).await;
            if period == 0 && self.store.sealed_from(next).is_none() {
                next = 0;
            }
            let in_turn = || {
                let segment = self.store.sealed_from(next).filter(|_| period % shard_count == 0)?;
                next = segment + 1;
                Some(segment)
            };
            let Some(segment) = self.damaged_segment.get().or_else(in_turn) else { continue };
            let is_sound = self.make_sound(&following, segment).await;
            let other = self.damaged_segment.get().filter(|&known| known != segment);
            self.damaged_segment.set(if is_sound { other } else { Some(segment) });
        }
    }

    /// False if it is still damaged.
    async fn make_sound(&self, following: &Following, segment: Position) -> bool {
        let Err(damage) = self.store.check_segment(segment).await else { return true };
        tracing::error!("{damage}. This broker is a follower, and fetches that from its master instead");
        let mended = following.mend::<Net, _, _>(&self.store, segment).await;
        match &mended {
            Ok(true) => {
                tracing::info!("shard {}: repaired segment {segment:016x} from the master", self.log.0)
            }
            Ok(false) => {}
            Err(error) => {
                tracing::warn!("shard {}: cannot repair segment {segment:016x} yet: {error}", self.log.0)
            }
        }
        matches!(mended, Ok(true))
    }
}
