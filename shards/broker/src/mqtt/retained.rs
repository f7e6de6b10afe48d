//! Retained messages. Each is a copy in the log of the shard that has its topic's light queue.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rmq_engine::catalog::Catalog;
use rmq_engine::mqtt::state::{MqttRecord, Page, Retained};
use rmq_store::Position;

use super::{Letter, topic};
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, host};

/// From each shard.
pub(super) const PAGE_COUNT_MAX: usize = 64;
const PURGE_PERIOD: Duration = Duration::from_secs(60);

/// It is never shown once it has expired, or its parent has been deleted or made sensitive.
pub(super) fn is_live(catalog: &Catalog, retained: &Retained, now_ms: i64) -> bool {
    let parent = catalog.topic(topic::parent_of(&retained.letter.topic));
    parent.is_some_and(|parent| parent.id == retained.topic_id && !parent.is_guarded())
        && !retained.letter.has_expired(now_ms - retained.stored_at_ms)
}

impl Core {
    /// An empty body removes the topic's. Ends once it is appended, and gives where.
    pub(super) async fn retain(
        self: &Rc<Self>,
        letter: Letter<'static>,
    ) -> Result<(u8, Position), BrokerError> {
        let shard = self.queue_of_filter(&letter.topic)?.shard;
        let topic_id = crate::api::find_topic(&self.catalog(), topic::parent_of(&letter.topic))?.id;
        let retained = Retained { letter, topic_id, stored_at_ms: now_ms() };
        Ok((shard, self.call_shard(shard, move |shard| std::future::ready(shard.retain(retained))).await?))
    }

    /// The next of those that the filter matches. It shows only what is committed.
    pub(super) async fn retained_matches(
        self: &Rc<Self>,
        filter: &Arc<str>,
        after: &str,
    ) -> Result<Page, BrokerError> {
        let asked = Arc::new((filter.clone(), after.to_owned()));
        let read = async move |shard: Rc<Shard>, asked: Arc<(Arc<str>, String)>| {
            let page = shard.mqtt_state().retained_matches(&asked.0, &asked.1, PAGE_COUNT_MAX);
            if !page.messages.is_empty() {
                shard.settled().await;
            }
            page
        };
        Ok(if topic::has_wildcard(filter) {
            Page::merge(self.on_shards(move |shard| read(shard, asked.clone())).await)
        } else {
            self.call_shard(self.queue_of_filter(filter)?.shard, move |shard| read(shard, asked)).await
        })
    }
}

impl Shard {
    fn retain(self: &Rc<Self>, retained: Retained) -> Result<Position, BrokerError> {
        self.check_writable()?;
        let topic = &*retained.letter.topic;
        let old_bytes = self.mqtt_state().retained(topic).map(|old| old.byte_count());
        if retained.letter.body.is_empty() {
            old_bytes.map_or(Ok(()), |_| self.log_mqtt(MqttRecord::Unretained { topic }))?;
        } else {
            self.refusal.borrow().clone().map_or(Ok(()), Err)?;
            if let Some(more_bytes @ 1..) = retained.byte_count().checked_sub(old_bytes.unwrap_or(0)) {
                let bytes = self.mqtt_state().retained_totals().1 + more_bytes;
                self.running_core().check_mqtt_bytes("bytes of retained MQTT messages", bytes)?;
            }
            self.log_mqtt(MqttRecord::Retained(retained.into()))?;
            self.watch_retained();
        }
        Ok(self.store.appended())
    }

    /// Starts the task that removes those which are no longer shown. It runs only while there are any.
    pub(super) fn watch_retained(self: &Rc<Self>) {
        if self.mqtt_state().retained_totals().0 == 0 || self.mqtt.is_watching_retained.replace(true) {
            return;
        }
        let shard = self.clone();
        host::spawn(async move {
            while shard.mqtt_state().retained_totals().0 > 0 {
                host::sleep(PURGE_PERIOD).await;
                let mut after = Some(String::new());
                while let Some(last) = after {
                    after = shard.purge_retained(&last);
                    host::yield_now().await;
                }
            }
            shard.mqtt.is_watching_retained.set(false);
        });
    }

    /// One page. Gives where the next begins.
    fn purge_retained(&self, after: &str) -> Option<String> {
        let (catalog, now_ms) = (self.shared.catalog.load(), now_ms());
        let page =
            self.mqtt_state().retained_page(("", after), usize::MAX, |it| !is_live(&catalog, it, now_ms));
        for dead in page.messages {
            // On a full disk it stays until the next round.
            let _ = self.log_mqtt(MqttRecord::Unretained { topic: &dead.letter.topic });
        }
        page.resume_after
    }
}
