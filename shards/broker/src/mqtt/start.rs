//! What a new master does with the sessions in its logs.

use std::collections::BTreeSet;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::mqtt::filters::Filters;
use rmq_engine::mqtt::session::SessionChange;
use rmq_engine::mqtt::state::MqttRecord;

use super::routes::{Route, add_filter};
use super::topic;
use crate::Core;
use crate::shard::{Shard, now_ms};

/// What the shards' sessions have in force.
pub(crate) struct Loaded {
    shares: Vec<Route>,
    sessions: BTreeSet<u64>,
}

/// On the home core, before any message is dispatched: the last master may have left some.
pub(crate) async fn load(home: &Rc<Core>) -> Loaded {
    let list = |shard: Rc<Shard>| {
        let state = shard.mqtt_state();
        let sessions = || state.sessions_from("").map(|(_, session)| session);
        let filters = sessions().flat_map(|it| it.subscriptions.values()).map(|it| it.filter.clone());
        ready((Vec::from_iter(filters), Vec::from_iter(sessions().map(|session| session.id))))
    };
    let (written, sessions): (Vec<_>, Vec<_>) = home.on_shards(list).await.into_iter().unzip();
    let (mut filters, mut shares) = (Filters::default(), Vec::new());
    for written in written.into_iter().flatten() {
        let route = (written.clone(), home.queue_of_filter(&written).expect("a filter that had a queue"));
        add_filter(&mut filters, &route);
        shares.extend(topic::is_shared(&written).then_some(route));
    }
    home.count_shares(&shares);
    home.shared.mqtt.filters.store(filters.into());
    shares.sort_by(|one, other| one.0.cmp(&other.0));
    shares.dedup();
    Loaded { shares, sessions: sessions.into_iter().flatten().collect() }
}

/// On the home core, once the logs take records, and before any client connects.
pub(crate) async fn start(home: &Rc<Core>, Loaded { shares, sessions }: Loaded) {
    // A loss of unsynced writes may have taken one. On a full disk its members are refused until the next start.
    let _ = home.open_shares(&shares).await;
    let alive = Arc::new((BTreeSet::from_iter(shares.into_iter().map(|(name, _)| name)), sessions));
    home.on_shards(move |shard| {
        let (shares, sessions) = &*alive;
        shard.drop_leftovers(shares, sessions);
        shard.dismiss_all();
        shard.watch_sessions();
        shard.watch_retained();
        ready(())
    })
    .await;
}

impl Shard {
    /// Of sessions that ended with the last master, or just before it. On a full disk they wait for the next start.
    fn drop_leftovers(&self, shares: &BTreeSet<Arc<str>>, sessions: &BTreeSet<u64>) {
        let ended = Vec::from_iter(
            self.mqtt_state().share_names().filter(|&it| !shares.contains(it)).map(String::from),
        );
        ended.iter().for_each(|name| self.close_share(name));
        let with_receipts = self.mqtt_state().sessions_with_receipts();
        with_receipts.difference(sessions).for_each(|&session| self.forget_receipts(session));
    }

    /// No connection has outlived the last master, so expiries and the delays of wills begin now.
    fn dismiss_all(&self) {
        let connected = Vec::from_iter(
            (self.mqtt_state().sessions_from(""))
                .filter(|(_, session)| session.left_at_ms.is_none())
                .map(|(client, session)| (client.clone(), session.expiry_seconds)),
        );
        for (client, expiry_seconds) in connected {
            let change = SessionChange::Left { at_ms: now_ms(), expiry_seconds, keeps_will: true };
            let _ = self.log_mqtt(MqttRecord::Changed { client: &client, change });
        }
    }
}
