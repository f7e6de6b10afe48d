//! The home core keeps a master's in-sync set: it looks at every log, and tells them all whom to wait for.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_engine::member::Member;
use rmq_replica::{Roster, Standing};

use super::{CommitRule, MasterRole, Proposal};
use crate::{Core, host};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const JOIN_INTERVAL: Duration = Duration::from_millis(10);
const REFUSAL_PAUSE: Duration = Duration::from_millis(200);

pub(super) fn start(home: &Rc<Core>) {
    if let Some(role) = home.shared.replication.awaiting_followers() {
        host::spawn(keep(home.clone(), role.clone()));
    }
}

async fn keep(home: Rc<Core>, role: MasterRole) {
    let replication = &home.shared.replication;
    let leading = replication.leading.get().expect("a master that has opened its logs");
    let (mut followers, copies_min) = match &role.commit {
        CommitRule::Elected { in_sync, copies_min, .. } => (in_sync.clone(), *copies_min),
        _ => (Vec::new(), 1),
    };
    followers.retain(|&member| member != role.me);
    replication.in_sync.store(Arc::new(followers.clone()));
    let mut roster = Roster::new(followers, copies_min.saturating_sub(1), role.lag_max, host::now());
    let (mut decision, mut was_stalled) = (None, false);
    loop {
        let links_changed = leading.links_changed.listen();
        let (counted, is_stalled) = (roster.counted(), roster.is_stalled());
        let look = move |tally: &rmq_replica::Tally| {
            tally.count(counted.clone());
            tally.is_stalled.set(is_stalled);
            tally.standings(host::now())
        };
        let standings = Standing::over_all(&home.on_every_tally(look).await);
        if let Some(followers) = roster.observe(&standings, host::now()) {
            decision = Some(Box::pin(propose(&role, followers)));
        }
        if std::mem::replace(&mut was_stalled, is_stalled) != is_stalled && is_stalled {
            tracing::warn!("too few replicas are in sync; sends are refused until {copies_min} are");
        }

        let interval = if roster.is_changing(&standings) { JOIN_INTERVAL } else { LOOK_INTERVAL };
        let pause = async {
            links_changed.or(host::sleep(interval.min(role.lag_max / 4))).await;
            None
        };
        let decided = match &mut decision {
            Some(decision) => async { Some(decision.await) }.or(pause).await,
            None => pause.await,
        };
        if let Some(is_accepted) = decided {
            decision = None;
            roster.decide(is_accepted);
            if is_accepted {
                let ids = Vec::from_iter(roster.in_sync().iter().map(|member| member.id));
                tracing::info!("the followers in sync are now {ids:?}");
                replication.in_sync.store(Arc::new(roster.in_sync().to_vec()));
            }
        }
    }
}

async fn propose(role: &MasterRole, mut in_sync: Vec<Member>) -> bool {
    let CommitRule::Elected { proposals, .. } = &role.commit else { return true };
    in_sync.push(role.me);
    in_sync.sort_unstable();
    let (decided, decision) = async_channel::bounded(1);
    let _ = proposals.send(Proposal { in_sync, decided }).await;
    match decision.recv().await {
        Ok(true) => true,
        Ok(false) => {
            host::sleep(REFUSAL_PAUSE).await;
            false
        }
        // With the outcome unknown both sets stay counted, until the broker is dropped.
        Err(_) => std::future::pending().await,
    }
}
