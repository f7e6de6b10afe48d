//! The Remoting clients that have joined groups, by what they say that they are.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::membership::ConnectionId;
use rmq_wire::body::ConsumeType;
use rustc_hash::FxHashMap;

use crate::{Broker, Core, Introduction};

/// A language and a version.
type Make = (&'static str, i32);

/// A connection counts once for each of its groups.
#[derive(Debug, Default)]
pub struct Connections {
    pub producers: BTreeMap<Make, u64>,
    /// In the order of their groups.
    pub consumers: Vec<(Arc<str>, ConsumeType, BTreeMap<Make, u64>)>,
}

impl Broker {
    pub async fn connections(&self) -> Connections {
        let list = async |core: Rc<Core>| {
            Vec::from_iter(
                core.clients.borrow().iter().map(|(&number, client)| (number, client.introduction())),
            )
        };
        let cores = Vec::from_iter(self.on_every_core(list).await.into_iter().map(FxHashMap::from_iter));
        let tally = |connections: &mut dyn Iterator<Item = ConnectionId>| {
            let mut counts = BTreeMap::new();
            let found = connections.filter_map(|it| cores[usize::from(it.core)].get(&it.number));
            // A gRPC producer is enlisted too, but has sent no heartbeat.
            for &Introduction { language, version, .. } in found.filter(|it| it.heard_ms != 0) {
                *counts.entry((language, version)).or_default() += 1;
            }
            counts
        };
        let membership = self.shared.membership.load_full();
        let mut consumers = Vec::from_iter(membership.iter().map(|(name, group)| {
            (name.clone(), group.style.consume_type, tally(&mut group.members.keys().copied()))
        }));
        consumers.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let producers = self.shared.producers.load().all();
        Connections {
            producers: tally(&mut producers.into_iter().map(|(.., connection)| connection)),
            consumers,
        }
    }
}
