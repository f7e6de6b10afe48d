//! The catalog's one writer. A change is published to the cores only once it is synced and committed.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::catalog::{Catalog, CatalogError, Change};
use rmq_replica::Tally;
use rmq_store::{Machine, Store};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::name;

use crate::api::find_topic;
use crate::broker::Shared;
use crate::core::HOME;
use crate::sensitive::check_rules;
use crate::{BrokerError, Core, Counted, host};

#[derive(Default)]
pub(crate) struct CatalogMachine(pub Catalog);

impl Machine for CatalogMachine {
    fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        self.0.apply(record)
    }

    fn dump(&self, emit: &mut dyn FnMut(&[u8])) {
        self.0.changes().for_each(|change| emit(&change.encode()));
    }
}

pub(crate) struct CatalogWriter {
    pub store: Rc<Store<host::Disk, CatalogMachine>>,
    pub tally: Tally,
    publishing: Cell<bool>,
}

impl CatalogWriter {
    pub fn new(store: Rc<Store<host::Disk, CatalogMachine>>) -> Self {
        Self { tally: Tally::new(store.clone()), store, publishing: Cell::new(false) }
    }

    /// `decide` sees every earlier change, published or not.
    pub fn append(
        &self,
        decide: impl FnOnce(&Catalog) -> Result<Option<Change>, CatalogError>,
    ) -> Result<(), BrokerError> {
        let change = decide(&self.store.machine().0)?;
        if let Some(change) = change {
            self.store.append_state(&change.encode())?;
        }
        Ok(())
    }

    /// Ends when all that has been appended is visible to every core. Callers share one copy for each
    /// sync, since the first change after a copy has to copy its path through every map.
    /// It must run to its end, or no later change is published.
    pub async fn publish(&self, shared: &Shared) {
        let wanted = self.store.machine().0.version();
        while shared.catalog.load().version() < wanted {
            if self.publishing.replace(true) {
                shared.catalog_changed.listen().await;
                continue;
            }
            let (catalog, end) = (self.store.machine().0.clone(), self.store.appended());
            self.store.committed(end).await;
            shared.replication.depend_on_catalog(end);
            shared.catalog.store(Arc::new(catalog));
            self.publishing.set(false);
            shared.catalog_changed.notify(usize::MAX);
        }
    }
}

impl Core {
    pub fn topic_config(&self, topic: &str) -> Result<TopicConfig, BrokerError> {
        match find_topic(&self.catalog(), topic) {
            Ok(found) => Ok(found.config.clone()),
            Err(error) => self.light_instead(topic, 0, error).map(|_| TopicConfig::new(topic, 1)),
        }
    }

    /// Creates or updates a topic. Its attributes are edits, as `+key` or `-key`.
    pub async fn put_topic(self: &Rc<Self>, config: TopicConfig) -> Result<(), BrokerError> {
        let has_key = self.settings().sensitive.hash_key.is_some();
        let change = self.change_catalog(move |catalog| check_rules(catalog.put_topic(config)?, has_key));
        self.timed(|succeeded| Counted::TopicPut { succeeded }, change).await.map(drop)
    }

    pub async fn put_group(self: &Rc<Self>, config: SubscriptionGroupConfig) -> Result<(), BrokerError> {
        let change = self.change_catalog(|catalog| catalog.put_group(config));
        self.timed(|succeeded| Counted::GroupPut { succeeded }, change).await.map(drop)
    }

    /// Says whether there was such a topic.
    pub async fn delete_topic(self: &Rc<Self>, topic: &str) -> Result<bool, BrokerError> {
        let topic = topic.to_owned();
        self.change_catalog(move |catalog| catalog.delete_topic(&topic)).await
    }

    /// Says whether there was anything to delete. The group's retry topic stays, as in RocketMQ.
    pub async fn delete_group(
        self: &Rc<Self>,
        group: &str,
        clean_offsets: bool,
    ) -> Result<bool, BrokerError> {
        let group = group.to_owned();
        self.change_catalog(move |catalog| catalog.delete_group(&group, clean_offsets)).await
    }

    /// Ends when the committed catalog meets `condition`.
    pub async fn await_catalog(&self, condition: impl Fn(&Catalog) -> bool) {
        loop {
            let changed = self.shared.catalog_changed.listen();
            if condition(&self.catalog()) {
                return;
            }
            changed.await;
        }
    }

    /// Creates a topic that a send did not find, if `template` allows it or it is a group's retry topic.
    pub async fn create_topic_for_send(
        self: &Rc<Self>,
        topic: &str,
        template: &str,
        queue_count: u32,
    ) -> Result<(), BrokerError> {
        let inherited = self.catalog().inherit_topic(topic, template, queue_count);
        let retry_topic = || topic.starts_with(name::RETRY_PREFIX).then(|| TopicConfig::new(topic, 1));
        self.ensure_topic(
            inherited.or_else(retry_topic).ok_or_else(|| BrokerError::NoTopic(topic.to_owned()))?,
        )
        .await
    }

    pub(crate) async fn ensure_topic(self: &Rc<Self>, config: TopicConfig) -> Result<(), BrokerError> {
        if self.catalog().topic(&config.topic_name).is_some() {
            return Ok(());
        }
        self.change_catalog(|catalog| catalog.ensure_topic(config)).await.map(drop)
    }

    /// Creates a group on its first use, if the settings allow that or it is named like a light queue.
    pub async fn ensure_group(self: &Rc<Self>, group: &str) -> Result<(), BrokerError> {
        if self.catalog().group(group).is_some() {
            return Ok(());
        }
        name::check_group(group)?;
        let group = group.to_owned();
        if !(self.tunables().auto_create_groups || name::is_light(&group)) || self.is_follower() {
            return Err(BrokerError::NoGroup(group));
        }
        self.change_catalog(move |catalog| catalog.ensure_group(&group)).await.map(drop)
    }

    pub(crate) fn catalog_writer(&self) -> &CatalogWriter {
        self.catalog_writer.get().expect("the home core of a started broker")
    }

    /// Says whether anything changed.
    pub(crate) async fn change_catalog(
        self: &Rc<Self>,
        decide: impl FnOnce(&Catalog) -> Result<Option<Change>, CatalogError> + Send + 'static,
    ) -> Result<bool, BrokerError> {
        if self.is_follower() {
            return Err(BrokerError::NotMaster);
        }
        self.call(HOME, |home| async move {
            if home.catalog_writer().tally.is_stalled.get() {
                return Err(BrokerError::ReplicasStalled);
            }
            let mut changed = false;
            home.catalog_writer().append(|catalog| {
                let Some(change) = decide(catalog)? else { return Ok(None) };
                catalog.check_room(&change, home.settings().catalog_bytes_max())?;
                changed = true;
                Ok(Some(change))
            })?;
            // A task of its own, so that the change is published even if the caller goes away.
            let (report, published) = futures_channel::oneshot::channel();
            host::spawn(async move {
                home.catalog_writer().publish(&home.shared).await;
                let _ = report.send(());
            });
            let _ = published.await;
            Ok(changed)
        })
        .await
    }
}
