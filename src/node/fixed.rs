//! Roles that the configuration gives.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use rmq_broker::{CommitRule, FollowerRole, MasterRole, Role};
use rmq_engine::member::{CopyId, Member};
use rmq_runtime::Throttle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::life::{Ending, Life, off_this_thread};
use super::{Node, Stop, look_up, member_file};
use crate::config::NameServer;
use crate::registration::{Group, Registration};
use crate::routes::Identity;

/// How often a slave without a link asks where its master is.
const SEARCH_PERIOD: Duration = Duration::from_secs(2);
/// A slave with data opens sooner, and then needs no scout.
const SCOUT_DELAY: Duration = Duration::from_millis(200);

pub async fn lead(mut node: Node, commit: CommitRule, stop: Stop<'_>) -> Result<()> {
    let news = (!matches!(commit, CommitRule::Alone)).then(|| "now the master, in term 0".into());
    let (lag_max, slave_timeout) = (node.config.replication.lag_max, node.config.replication.slave_timeout);
    let role = Role::Master(MasterRole { term: 0, me: Member::default(), commit, lag_max, slave_timeout });
    let mut identity = Identity::new(&node.config);
    if node.listeners.followers.is_none() {
        identity.ha_address.clear();
    }
    let life = Life::launch(&mut node, role, identity, news).await?;
    leave_elections(&node).await?;
    tokio::select! {
        () = stop => {}
        ending = life.run(&mut node) => return Err(life.fail(ending)),
    }
    drop(node);
    life.finish(Duration::MAX, async {}).await
}

/// `named` is `haMasterAddress`.
pub async fn follow(mut node: Node, named: Option<String>, mut stop: Stop<'_>) -> Result<()> {
    let (identity, name_server) = (Identity::new(&node.config), node.config.name_server.clone());
    // A master knows its slaves only while they are linked, so each process may be a copy of its own.
    let me =
        Member { id: identity.broker_id as u64, copy: CopyId { disk: fastrand::u64(..), generation: 0 } };
    let (is_named, wanted) = (named.is_some(), watch::Sender::new(named));
    let (mut master, mut is_first) = (None, true);
    loop {
        let role = Role::Follower(FollowerRole { term: 0, me, master, may_repair: true, is_learner: false });
        let news = master.map(|master| format!("now following {master}, in term 0"));
        let life = Life::launch(&mut node, role, identity.clone(), news).await?;
        if std::mem::take(&mut is_first) {
            leave_elections(&node).await?;
        }
        tokio::select! {
            () = &mut stop => {
                drop(node);
                return life.finish(Duration::MAX, async {}).await;
            }
            never = ask_name_servers(&life, &name_server, &identity, &wanted), if !is_named => match never {},
            found = master_moves(&life, master, wanted.subscribe()) => master = Some(found),
            ending = life.run(&mut node) => if !matches!(ending, Ending::Relaunch) {
                return Err(life.fail(ending));
            },
        }
        life.abandon().await?;
    }
}

/// A store that was once an elected member changes here behind its controller's back.
async fn leave_elections(node: &Node) -> Result<()> {
    let root = (!node.config.in_memory).then(|| node.config.store_root.clone());
    off_this_thread(move || root.map_or(Ok(()), |root| member_file::distrust(&root))).await
}

/// Keeps `wanted` at what the name servers say.
async fn ask_name_servers(
    life: &Life,
    name_server: &NameServer,
    identity: &Identity,
    wanted: &watch::Sender<Option<String>>,
) -> Infallible {
    let NameServer::External { addresses, .. } = name_server else {
        unreachable!("a slave has name servers")
    };
    let mut registered = life.group.subscribe();
    // An empty slave opens only once it has a master, and registers only once it has opened.
    let until_open = async {
        sleep(SCOUT_DELAY).await;
        let scout = Registration::scout(addresses, identity.clone());
        copy_master_address(life, scout.group(), wanted).await
    };
    let group = tokio::select! {
        biased;
        Ok(group) = registered.wait_for(Option::is_some) => group.clone().expect("a group"),
        never = until_open => match never {},
    };
    copy_master_address(life, group, wanted).await
}

async fn copy_master_address(
    life: &Life,
    mut group: Group,
    wanted: &watch::Sender<Option<String>>,
) -> Infallible {
    loop {
        if let Some(address) = group.master_ha_address.borrow_and_update().clone() {
            wanted.send_if_modified(|known| known.replace(address.clone()) != Some(address));
        }
        tokio::select! {
            Ok(()) = group.master_ha_address.changed() => {}
            () = sleep(SEARCH_PERIOD) => if !is_linked(life).await {
                group.ask_again();
            },
        }
    }
}

/// Ends when the master is no longer at `current`. Its name may also come to mean another address.
async fn master_moves(
    life: &Life,
    current: Option<SocketAddr>,
    mut wanted: watch::Receiver<Option<String>>,
) -> SocketAddr {
    let warnings = Throttle::default();
    loop {
        let name = wanted.borrow_and_update().clone();
        let addresses = match name {
            Some(name) => look_up(&name, &warnings).await,
            None => Vec::new(),
        };
        if let Some(&first) = addresses.first().filter(|_| current.is_none_or(|it| !addresses.contains(&it)))
        {
            return first;
        }
        while timeout(SEARCH_PERIOD, wanted.changed()).await.is_err() && is_linked(life).await {}
    }
}

async fn is_linked(life: &Life) -> bool {
    life.has_opened() && life.broker.replication().await.is_linked
}
