//! What each master does for its mappings, once in every period of the clean-up: it learns of moves that it has missed,
//! finishes those that `mqadmin` has left half done, and drops items whose messages have all expired.

use std::collections::BTreeMap;
use std::rc::Rc;

use rmq_engine::catalog::Mapping;
use rmq_runtime::Throttle;
use rmq_wire::body::{MappingDetail, MappingItem};

use super::{Inquiry, Peers, Site, logical, unanswered};
use crate::{BrokerError, Core, host};

type Lists = BTreeMap<u32, Vec<MappingItem>>;

impl Core {
    pub(super) async fn keep_mappings(self: &Rc<Self>, peers: &impl Peers) {
        let faults = Throttle::default();
        loop {
            host::sleep(self.settings().retention.period).await;
            for (topic, _) in self.shared.catalog.load_full().static_topics() {
                let site = || {
                    let mapping = self.catalog().topic_by_id(topic.id)?.mapping.clone()?;
                    Some(Site { core: self, peers, mapping })
                };
                let mut failures = Vec::new();
                if let Some(site) = site() {
                    site.catch_up(topic.id, &mut failures).await;
                }
                if let Some(site) = site() {
                    site.tend(topic.id, &mut failures).await;
                }
                if let Some(error) = failures.first().filter(|_| faults.allows()) {
                    tracing::warn!("the mapping of {} may be out of date: {error}", topic.config.topic_name);
                }
                host::yield_now().await;
            }
        }
    }
}

impl<P: Peers> Site<'_, P> {
    /// Takes each queue's history from its leader. `mqadmin` tells an old leader neither the new one's start nor of
    /// later moves, and refuses a topic whose brokers have different epochs.
    async fn catch_up(&self, topic_id: u32, failures: &mut Vec<BrokerError>) {
        let own = &self.mapping.detail;
        let route = match self.peers.route(self.topic()).await {
            Ok(route) => route,
            Err(cause) => return failures.push(unanswered("the name server")(cause)),
        };
        let is_hosted = |&id: &i64| u32::try_from(id).is_ok_and(|id| own.hosted_queues.contains_key(&id));
        for info in route.iter().filter(|it| it.bname != own.bname && it.scope == own.scope) {
            if info.epoch <= own.epoch && !info.curr_id_map.keys().any(is_hosted) {
                continue;
            }
            let learned = async {
                let mut told =
                    self.peers.mapping(&info.bname, self.topic()).await.map_err(unanswered(&info.bname))?;
                told.hosted_queues.retain(|_, items| items.last().is_some_and(|it| it.bname == info.bname));
                self.amend(topic_id, told).await
            };
            failures.extend(learned.await.err());
        }
    }

    async fn tend(&self, topic_id: u32, failures: &mut Vec<BrokerError>) {
        let (mut hosted_queues, mut silent) = (Lists::new(), Vec::new());
        for (id, _) in self.mapping.leads() {
            let items = &self.mapping.detail.hosted_queues[&id][..];
            // A broker that does not answer costs one timeout, and not one for each queue.
            if items.len() == 1 || items.iter().any(|item| silent.contains(&item.bname)) {
                continue;
            }
            let tended = match items[items.len() - 1].start() {
                None => self.decided(id, items).await,
                Some(_) => self.without_expired(items).await,
            };
            match tended {
                Ok(items) => hosted_queues.extend(items.map(|items| (id, items))),
                Err(error) => {
                    if let BrokerError::PeerFailed { broker, .. } = &error {
                        silent.push(broker.clone());
                    }
                    failures.push(error);
                }
            }
            host::yield_now().await;
        }
        if !hosted_queues.is_empty() {
            failures.extend(
                self.amend(topic_id, MappingDetail { hosted_queues, ..Default::default() }).await.err(),
            );
        }
    }

    /// Gives the last item the start that `mqadmin` would, once the old leader is fenced.
    async fn decided(&self, id: u32, items: &[MappingItem]) -> Result<Option<Vec<MappingItem>>, BrokerError> {
        let [earlier @ .., old, new] = items else { return Ok(None) };
        if !self.is_here(old) {
            let told = self.peers.mapping(&old.bname, self.topic()).await.map_err(unanswered(&old.bname))?;
            let last = told.hosted_queues.get(&id).and_then(|items| items.last());
            if last.is_none_or(|last| last.generation < new.generation) {
                return Ok(None);
            }
        }
        let start = Mapping::start_after(logical(old, self.offset(old, Inquiry::MaxOffset).await?));
        let new = MappingItem { logic_offset: start.try_into().unwrap_or(i64::MAX), ..new.clone() };
        Ok(Some([earlier, &[old.clone(), new]].concat()))
    }

    async fn without_expired(&self, items: &[MappingItem]) -> Result<Option<Vec<MappingItem>>, BrokerError> {
        let [first, next, ..] = items else { return Ok(None) };
        if self.offset(first, Inquiry::MinOffset).await? < self.offset(first, Inquiry::MaxOffset).await? {
            return Ok(None);
        }
        // A group whose only offset went with the item would pass for a new one, and might start at the queue's end.
        let groups = match self.is_here(first) {
            true => {
                Vec::from_iter(self.core.readers(None, Some(self.topic())).await.into_iter().map(|it| it.0))
            }
            false => {
                self.peers.readers(&first.bname, self.topic()).await.map_err(unanswered(&first.bname))?
            }
        };
        for group in &groups {
            if self.stored_offset(first, group).await?.is_some()
                && self.stored_offset(next, group).await?.is_none()
            {
                if self.is_here(next) {
                    // Where it cannot be made, it cannot read either.
                    let _ = self.core.ensure_group(group).await;
                }
                self.ask(next, Inquiry::Commit { group, offset: 0 }).await?;
            }
        }
        Ok(Some(items[1..].to_vec()))
    }

    async fn amend(&self, topic_id: u32, told: MappingDetail) -> Result<(), BrokerError> {
        if self.core.change_catalog(move |catalog| catalog.amend_mapping(topic_id, &told)).await? {
            tracing::info!("brought the mapping of the static topic {} up to date", self.topic());
        }
        Ok(())
    }
}
