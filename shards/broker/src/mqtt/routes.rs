//! Puts subscriptions in force. The home core writes the table of filters, which every shard's dispatcher reads.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use rmq_engine::mqtt::filters::Filters;
use rmq_engine::shard_state::StateFull;

use super::topic;
use crate::core::HOME;
use crate::{BrokerError, Core, Queue};

/// A filter as a client wrote it, with its light queue.
pub(super) type Route = (Arc<str>, Queue);

/// A plain filter needs none: its queue is the one that messages name.
fn needs_route(written: &str) -> bool {
    topic::has_wildcard(written) || topic::is_shared(written)
}

impl Core {
    /// Visits the queues of the filters that match a message which `parent` sends to the light queue `name`.
    #[inline]
    pub(crate) fn visit_mqtt_filters(&self, parent: &str, name: &str, visit: &mut impl FnMut(Queue)) {
        let filters = self.shared.mqtt.filters.load();
        #[cfg(test)]
        if crate::sim::Bug::DispatchBeforeFilters.is_planted() && self.mqtt.next_link.get() == 0 {
            return;
        }
        if !filters.is_empty() {
            filters.visit_matches(parent, name, visit);
        }
    }

    /// Once it ends, every later message that matches reaches these queues. It adds all or none.
    pub(super) async fn add_routes(self: &Rc<Self>, mut routes: Vec<Route>) -> Result<(), BrokerError> {
        routes.retain(|(written, _)| needs_route(written));
        if routes.is_empty() {
            return Ok(());
        }
        self.call(HOME, async move |home| {
            let count_max = home.settings().mqtt_filter_levels_max();
            let mut filters = Filters::clone(&home.shared.mqtt.filters.load());
            for route in &routes {
                add_filter(&mut filters, route);
                if filters.node_count() + home.mqtt.share_counts.borrow().len() > count_max {
                    return Err(StateFull { what: "levels of MQTT filters with wildcards", count_max }.into());
                }
            }
            home.shared.mqtt.filters.store(filters.into());
            home.count_shares(&routes);
            home.open_shares(&routes)
                .await
                .inspect_err(|_| home.remove_routes(routes.into_iter().map(|it| it.0)))
        })
        .await
    }

    /// On the home core.
    pub(super) fn count_shares(&self, routes: &[Route]) {
        for (written, _) in routes.iter().filter(|(written, _)| topic::is_shared(written)) {
            *self.mqtt.share_counts.borrow_mut().entry(written.clone()).or_default() += 1;
        }
    }

    /// On the home core, so that each share's shard hears of its beginnings and ends in order.
    pub(super) async fn open_shares(self: &Rc<Self>, routes: &[Route]) -> Result<(), BrokerError> {
        let shares = routes.iter().filter(|(written, _)| topic::is_shared(written)).cloned();
        let open =
            |(name, queue): Route| self.call_shard(queue.shard, move |shard| shard.open_share(&name, queue));
        join_all(shares.map(open)).await.into_iter().collect()
    }

    pub(super) fn remove_routes(self: &Rc<Self>, written: impl IntoIterator<Item = Arc<str>>) {
        let written = Vec::from_iter(written.into_iter().filter(|written| needs_route(written)));
        if written.is_empty() {
            return;
        }
        self.post(HOME, move |home| {
            let mut filters = Filters::clone(&home.shared.mqtt.filters.load());
            for written in written {
                if topic::has_wildcard(&written) {
                    filters.remove(&topic::light_name(topic::unshared(&written)));
                }
                if topic::is_shared(&written) {
                    home.discount_share(written);
                }
            }
            home.shared.mqtt.filters.store(filters.into());
        });
    }

    fn discount_share(self: &Rc<Self>, name: Arc<str>) {
        let counts = &mut *self.mqtt.share_counts.borrow_mut();
        let count = counts.get_mut(&name).expect("a share that was counted");
        *count -= 1;
        if *count == 0 {
            counts.remove(&name);
            let shard = self.queue_of_filter(&name).expect("a filter that had a queue").shard;
            self.post(self.core_of(shard), move |there| there.shard(shard).close_share(&name));
        }
    }
}

pub(super) fn add_filter(filters: &mut Filters<Queue>, (written, queue): &Route) {
    if topic::has_wildcard(written) {
        filters.add(&topic::light_name(topic::unshared(written)), *queue);
    }
}
