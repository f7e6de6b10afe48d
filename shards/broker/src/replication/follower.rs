//! A follower's start. It opens the master's shards on whatever cores it has, and appends nothing of its own.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{join_all, try_join_all};
use rmq_engine::member::Progress;
use rmq_replica::{Ending, Following, Meeting, Opened};
use rmq_store::{LogId, Machine, Options, Store, StoreError, StoreId};

use super::{FollowerRole, Net, upkeep};
use crate::broker::run_store;
use crate::catalog::{CatalogMachine, CatalogWriter};
use crate::settings::CATALOG_MEMORY_BYTES;
use crate::shard::Shard;
use crate::{Core, StartError, host};

/// On the home core. It never ends for a follower that has no master and no whole store.
pub(crate) async fn open(home: &Rc<Core>, role: &FollowerRole) -> Result<(), StartError> {
    let (settings, storage, replication) = (home.settings(), &home.shared.storage, &home.shared.replication);
    let FollowerRole { term, me, master, may_repair, is_learner } = *role;
    let following = Arc::new(Following::new(
        settings.broker_name.clone(),
        term,
        me,
        is_learner,
        master,
        settings.security.perimeter.clone(),
    ));
    let report = |progress| {
        replication.progress.get_or_init(|| progress);
        replication.changed.notify(usize::MAX);
    };

    let options = settings.catalog_options(storage.id(), true);
    let disk = storage.open(&options, settings, CATALOG_MEMORY_BYTES)?;
    let has_store = !rmq_store::Disk::list(&disk).await.is_ok_and(|names| names.is_empty());
    let opened = following.open::<Net, _, CatalogMachine>(&disk, options, has_store, may_repair).await?;
    let Some(Opened { store, id, meeting }) = opened else {
        report(Progress::default());
        return std::future::pending().await;
    };
    let known = store.machine().0.shard_count();
    let shard_count = meeting.as_ref().map_or(known, Meeting::shard_count).max(known);
    let plan = ShardPlan { id, known: if has_store { known } else { 0 }, shard_count, may_repair };
    // The catalog's epoch grows at every start of a master, but a shard's only once that master's set has answered.
    let mut progress = Progress { epoch: store.epoch().counter.min(1), bytes: length(&store) };
    home.shared.catalog.store(Arc::new(store.machine().0.clone()));
    let store = follow(home, &following, store, shard_count, meeting);
    assert!(home.catalog_writer.set(CatalogWriter::new(store)).is_ok());

    let open = |core| {
        let following = following.clone();
        home.call(core, move |core| open_shards(core, following, plan))
    };
    for shards in
        join_all((0..settings.cores.len()).map(open)).await.into_iter().collect::<Result<Vec<_>, _>>()?
    {
        let Some(shards) = shards else {
            report(Progress::default());
            return std::future::pending().await;
        };
        progress = Progress { epoch: progress.epoch.max(shards.epoch), bytes: progress.bytes + shards.bytes };
    }
    report(progress);
    host::spawn(publish_catalog(home.clone()));
    upkeep::start(home, following, shard_count);
    Ok(())
}

#[derive(Clone, Copy)]
struct ShardPlan {
    id: StoreId,
    /// This many must be on the disk.
    known: usize,
    shard_count: usize,
    may_repair: bool,
}

/// Says how much they hold, unless one must wait for a master.
async fn open_shards(
    core: Rc<Core>,
    following: Arc<Following>,
    plan: ShardPlan,
) -> Result<Option<Progress>, StoreError> {
    let (settings, ShardPlan { id, known, shard_count, may_repair }) = (core.settings(), plan);
    let open = async |shard: usize| {
        let options = settings.shard_options(id, LogId(shard as u8), shard >= known, shard_count);
        let memory_bytes = settings.memory_store(shard_count).capacity_bytes;
        let disk =
            core.shared.storage.open(&Options { create: true, ..options.clone() }, settings, memory_bytes)?;
        let opened = following.open::<Net, _, _>(&disk, options, true, may_repair).await?;
        Ok::<_, StoreError>(opened.map(|Opened { store, meeting, .. }| {
            Shard::new(&core, follow(&core, &following, store, shard_count, meeting), disk)
        }))
    };
    let shards = try_join_all((core.index()..shard_count).step_by(settings.cores.len()).map(open));
    let Some(shards) = shards.await?.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    join_all(shards.iter().map(Shard::open_ledger)).await;
    let bytes = shards.iter().map(|shard| length(&shard.store)).sum();
    let epoch = shards.iter().map(|shard| shard.store.epoch().counter).max().unwrap_or(0);
    assert!(core.shards.set(shards).is_ok());
    Ok(Some(Progress { epoch, bytes }))
}

fn length<M: Machine>(store: &Store<host::Disk, M>) -> u64 {
    store.appended() - store.log_id().first_position()
}

/// Runs the log, and its link to the master.
fn follow<M: Machine>(
    core: &Core,
    following: &Arc<Following>,
    store: Store<host::Disk, M>,
    shard_count: usize,
    meeting: Option<Meeting<Net>>,
) -> Rc<Store<host::Disk, M>> {
    let store = run_store(core, store);
    let (following, shared, log) = (following.clone(), core.shared.clone(), store.clone());
    host::spawn(async move {
        let replication = &shared.replication;
        let linked = |address: Option<_>| {
            if log.log_id() == LogId::CATALOG {
                replication.master_address.store(address.map(Arc::new));
            }
        };
        match following.follow(&log, shard_count, meeting, linked).await {
            Ending::Failed(error) => shared.fail(error),
            Ending::Reopen => {
                replication.wants_relaunch.store(true, Ordering::Release);
                replication.changed.notify(usize::MAX);
            }
        }
    });
    store
}

async fn publish_catalog(home: Rc<Core>) {
    let writer = home.catalog_writer();
    loop {
        let seen = writer.store.commit_point();
        writer.publish(&home.shared).await;
        writer.store.committed(seen + 1).await;
    }
}
