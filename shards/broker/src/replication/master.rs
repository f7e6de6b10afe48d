//! A master's start, and how a follower's call reaches the log that it asks for.

use std::rc::Rc;
use std::sync::atomic::Ordering;

use event_listener::Event;
use futures_util::future::join_all;
use rmq_guard::tls::{Cipher, Secured};
use rmq_replica::{Leading, Link, LinkError};
use rmq_store::{Epoch, Flush, LogId, Machine, Options, Store, StoreError};
use rmq_wire::name;

use super::{MasterRole, Net, in_sync};
use crate::broker::run_store;
use crate::catalog::CatalogWriter;
use crate::core::HOME;
use crate::settings::CATALOG_MEMORY_BYTES;
use crate::shard::Shard;
use crate::{Core, StartError, cleanup, host, light, mqtt, waits};

/// Enough for all logs of several followers at once. Further callers are dropped, and call again.
const CALLERS_MAX: usize = 1024;

/// On the home core: the catalog first, then all shards at once, and only then the catalog's record of new shards.
pub(crate) async fn open(home: &Rc<Core>, role: &MasterRole) -> Result<(), StartError> {
    let (settings, storage, replication) = (home.settings(), &home.shared.storage, &home.shared.replication);
    let options = settings.catalog_options(storage.id(), !storage.has_shards());
    let disk = storage.open(&options, settings, CATALOG_MEMORY_BYTES)?;
    let writer = CatalogWriter::new(open_store(home, disk, options).await?);
    let epoch = Epoch { counter: writer.store.epoch().counter + 1, id: host::random_id() };
    let known = writer.store.machine().0.shard_count();
    assert!(home.catalog_writer.set(writer).is_ok());

    let (core_count, shard_count) = (settings.cores.len(), known.max(settings.cores.len()));
    let open_shards = move |core: Rc<Core>| async move {
        let (settings, storage, mut shards) = (core.settings(), &core.shared.storage, Vec::new());
        for shard in (core.index()..shard_count).step_by(core_count) {
            let options =
                settings.shard_options(storage.id(), LogId(shard as u8), shard >= known, shard_count);
            let disk = storage.open(&options, settings, settings.memory_store(shard_count).capacity_bytes)?;
            let store = open_store(&core, disk.clone(), options).await?;
            if store.epoch().counter >= epoch.counter {
                // The catalog is older than this shard, so it may give the shard's topic ids to other topics.
                return Err(StoreError::Stale { path: storage.log_folder(LogId::CATALOG) });
            }
            shards.push(Shard::new(&core, store, disk));
        }
        assert!(core.shards.set(shards).is_ok());
        Ok(())
    };
    let opened = join_all((0..core_count).map(|core| home.call(core, open_shards))).await;
    opened.into_iter().collect::<Result<(), _>>()?;

    // Not before the shards have been checked, or refused starts would bring a stale catalog up to their epoch.
    let writer = home.catalog_writer();
    let catalog_end = writer.store.begin_epoch(epoch);
    let leading = Leading {
        group: settings.broker_name.clone(),
        term: role.term,
        store: storage.id(),
        reign: epoch.id,
        shard_count: shard_count as u8,
        address: settings.store_host,
        syncs: settings.flush == Flush::Sync,
        catalog_end: catalog_end.into(),
        links_changed: Event::new(),
    };
    assert!(replication.leading.set(leading).is_ok());
    replication.changed.notify(usize::MAX);
    in_sync::start(home);
    writer.store.committed(catalog_end).await;

    // Every copy that can be elected then has the inherited tails, and the new shards before the catalog names them.
    let begin_epoch = move |core: Rc<Core>| async move {
        let shards = core.shards.get().into_iter().flatten();
        let ends = Vec::from_iter(shards.map(|shard| (shard, shard.store.begin_epoch(epoch))));
        for (shard, end) in
            ends.into_iter().filter(|_| core.shared.replication.awaiting_followers().is_some())
        {
            #[cfg(test)]
            let end = if crate::sim::Bug::ServeInheritedTail.is_planted() { 0 } else { end };
            shard.store.committed(end).await;
        }
        core.shards.get().into_iter().flatten().for_each(Shard::resume_locks);
    };
    join_all((0..core_count).map(|core| home.call(core, begin_epoch))).await;
    let light_queues = light::prepare(home, shard_count as u8).await;
    writer.append(|catalog| Ok(catalog.grow_shards(shard_count as u8)))?;
    writer.append(|catalog| Ok(catalog.put_light_queues(light_queues)))?;
    writer.append(|catalog| Ok(catalog.put_sensitivities(settings.sensitive.levels.clone())))?;
    settings.security.furnish(writer)?;
    for topic in settings.built_in_topics() {
        writer.append(|catalog| catalog.put_built_in(topic))?;
    }
    for group in name::BUILT_IN_GROUPS {
        writer.append(|catalog| catalog.ensure_group(group))?;
    }
    writer.publish(&home.shared).await;
    let sessions = mqtt::load(home).await;
    light::start(home).await;
    mqtt::start(home, sessions).await;
    cleanup::start(home).await;
    home.come_online(waits::start);
    Ok(())
}

async fn open_store<M: Machine + Default>(
    core: &Core,
    disk: host::Disk,
    options: Options,
) -> Result<Rc<Store<host::Disk, M>>, StoreError> {
    let store = match core.shared.replication.awaiting_followers() {
        Some(_) => Store::open_replicated(disk, M::default(), options).await?,
        None => Store::open(disk, M::default(), options).await?,
    };
    Ok(run_store(core, store))
}

/// On the home core, for a connection to the replication port.
pub(crate) async fn admit(home: Rc<Core>, socket: host::Socket) {
    let replication = &home.shared.replication;
    let greet = async {
        if replication.caller_count.fetch_add(1, Ordering::Relaxed) >= CALLERS_MAX {
            return Ok(None);
        }
        let mut stream = Net::answer(&home.settings().security.perimeter, host::stream(&socket)?).await?;
        let log = Link::<Net>::answer(&mut stream).await?;
        let reason = if replication.is_follower() {
            "it is a follower itself; name the group's master in haMasterAddress"
        } else {
            let leading = replication.until(|replication| replication.leading.get()).await;
            if log == LogId::CATALOG || log.0 < leading.shard_count {
                return Ok(Some((log, stream.into_cipher())));
            }
            "it has no such shard"
        };
        Leading::refuse(Link::<Net>::new(stream), reason).await.map(|()| None)
    };
    let greeted = greet.await;
    replication.caller_count.fetch_sub(1, Ordering::Relaxed);
    match (greeted, host::peer(&socket)) {
        (Ok(Some((log, cipher))), Ok(peer)) => {
            let core = if log == LogId::CATALOG { HOME } else { home.core_of(log.0) };
            home.post(core, move |core| host::spawn(serve(core.clone(), log, (socket, cipher), peer)));
        }
        (Err(error), Ok(peer)) if error.is_refusal() && home.link_notices.allows() => {
            tracing::warn!("refused {peer} on the replication port: {error}");
        }
        _ => {}
    }
}

async fn serve(
    core: Rc<Core>,
    log: LogId,
    (socket, cipher): (host::Socket, Cipher),
    peer: std::net::SocketAddr,
) {
    let Ok(link) = host::stream(&socket).map(|stream| Link::<Net>::new(Secured::new(stream, cipher))) else {
        return;
    };
    drop(socket);
    let leading = core.shared.replication.leading.get().expect("a master that has opened its logs");
    let served = if log == LogId::CATALOG {
        let writer = core.catalog_writer();
        leading.serve(&writer.store, &writer.tally, link, peer).await
    } else {
        let shard = core.shard(log.0);
        leading.serve(&shard.store, &shard.tally, link, peer).await
    };
    match served {
        Err(error @ (LinkError::Ship(_) | LinkError::Store(_) | LinkError::Malformed))
            if core.link_notices.allows() =>
        {
            tracing::warn!("dropped the follower at {peer}: {error}");
        }
        Err(error) => tracing::debug!("the link of log {} to {peer} ended: {error}", log.0),
        Ok(()) => {}
    }
}
