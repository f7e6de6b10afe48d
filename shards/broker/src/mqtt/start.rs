//! What a new master does with the sessions in its logs.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::mqtt::filters::Filters;
use rmq_engine::mqtt::session::{Cursor, SessionChange};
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
    let (mut filters, mut shares, mut queues) = (Filters::default(), Vec::new(), BTreeMap::new());
    for written in written.into_iter().flatten() {
        let route = (written.clone(), home.queue_of_filter(&written).expect("a filter that had a queue"));
        add_filter(&mut filters, &route);
        queues.insert(written.clone(), route.1);
        shares.extend(topic::is_shared(&written).then_some(route));
    }
    let (written, queues): (Vec<_>, Vec<_>) = queues.into_iter().unzip();
    let ends = Arc::new(BTreeMap::from_iter(written.into_iter().zip(home.ends_of(&queues).await)));
    home.on_shards(move |shard| shard.rewind_cursors(ends.clone())).await;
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
    /// A queue that has lost its unsynced tail gives those offsets again, and a cursor past them would miss new messages.
    /// `ends` are by filter. On a full disk a cursor is put right when it is next used.
    async fn rewind_cursors(self: Rc<Self>, ends: Arc<BTreeMap<Arc<str>, u64>>) {
        let mut changes = Vec::new();
        for (client, session) in self.mqtt_state().sessions_from("") {
            let lost = session.subscriptions.iter().filter(|(_, it)| it.cursor.offset > ends[&it.filter]);
            let rewound =
                lost.map(|(&number, it)| (number, Cursor { offset: ends[&it.filter], ..it.cursor.clone() }));
            let cursors = Vec::from_iter(rewound);
            if !cursors.is_empty() {
                changes.push((
                    client.clone(),
                    SessionChange::Progress { cursors, flights: session.flights.clone() },
                ));
            }
        }
        let before = self.store.appended();
        changes.into_iter().for_each(|(client, change)| _ = self.change_session(&client, change));
        for (name, &end) in ends.iter().filter(|(name, _)| topic::is_shared(name)) {
            if self.mqtt_state().share_floor(name) > Some(end) {
                let _ = self.log_mqtt(MqttRecord::Share { name, floor: Some(end) });
            }
        }
        if self.store.appended() > before {
            self.store.sync_to(self.store.appended()).await;
        }
    }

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
