//! What the broker keeps for the gateway's checks: users and roles, the audit trail, and whose message a position is.

use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use rmq_engine::catalog::{BuiltInTopic, CatalogError, RESERVE_TIME};
use rmq_guard::Perimeter;
use rmq_guard::access;
use rmq_guard::access::edit::{Edit, EditError};
use rmq_guard::audit::{Record, Trail};
use rmq_store::LogId;
use rmq_wire::body::{PERM_READ, TopicConfig};
use rmq_wire::message::property;
use rmq_wire::name;

use crate::catalog::CatalogWriter;
use crate::shard::now_ms;
use crate::waits::decode;
use crate::waits::transactions::CLOSED;
use crate::{BrokerError, Core, Delivery, Durability, Outgoing, Payload, SendRequest};

/// The default checks and records nothing.
#[derive(Clone, Debug, Default)]
pub struct SecuritySettings {
    pub perimeter: Perimeter,
    pub access: access::Settings,
    /// `None` if neither the audit trail nor the alerts want records.
    pub trail: Option<Trail>,
    /// How long the audit trail is kept, if there is one.
    pub audit_time: Option<Duration>,
}

impl SecuritySettings {
    /// While the trail is off, its topic is hidden and keeps its time.
    pub(crate) fn audit_topic(&self, old: Option<&TopicConfig>) -> Option<BuiltInTopic> {
        let Some(time) = self.audit_time else {
            return old.map(|old| BuiltInTopic { config: old.clone(), enabled: false });
        };
        let attributes = [(RESERVE_TIME.to_owned(), format!("{}ms", time.as_millis()))].into();
        let config = TopicConfig { perm: PERM_READ, attributes, ..TopicConfig::new(name::AUDIT_TOPIC, 1) };
        Some(BuiltInTopic { config, enabled: true })
    }

    /// A master's start.
    pub(crate) fn furnish(&self, writer: &CatalogWriter) -> Result<(), BrokerError> {
        writer.append(|catalog| {
            let topic = self.audit_topic(catalog.topic(name::AUDIT_TOPIC).map(|topic| &topic.config));
            topic.map_or(Ok(None), |topic| catalog.put_built_in(topic))
        })?;
        self.access.first_subjects.iter().try_for_each(|subject| {
            writer.append(|catalog| match catalog.subjects().contains_key(&*subject.name) {
                true => Ok(None),
                false => catalog.put_subject(&subject.name, Some(subject.clone())),
            })
        })
    }
}

impl Core {
    /// Says whether anything changed.
    pub async fn edit_subject(self: &Rc<Self>, edit: Edit, by_super: bool) -> Result<bool, BrokerError> {
        self.change_catalog(move |catalog| match edit.decide(catalog.subjects(), by_super) {
            Ok((name, subject)) => catalog.put_subject(&name, subject),
            Err(error @ EditError::NotSuper) => Err(CatalogError::Forbidden(error.to_string())),
            Err(EditError::Invalid(text)) => Err(CatalogError::Invalid(text)),
        })
        .await
    }

    /// Ends when the records are committed and, with `syncs`, synced in either flush mode. After an error they may be
    /// stored all the same.
    pub async fn append_audit(self: &Rc<Self>, records: &[Record], syncs: bool) -> Result<(), BrokerError> {
        let queue = self.queue(name::AUDIT_TOPIC, 0)?;
        let send = SendRequest {
            topic: name::AUDIT_TOPIC,
            queue_id: 0,
            sys_flag: 0,
            born_at_ms: now_ms(),
            born_host: self.settings().store_host,
            reconsume_times: 0,
            add_unique_key: true,
            delivery: Delivery::AtOnce,
        };
        let mut outgoing = Outgoing::expecting(0);
        for record in records {
            let mut properties = String::new();
            property::push(&mut properties, property::TAGS, record.kind.name());
            let payload = Payload { flag: 0, body: &record.encode(), properties: &properties };
            match self.stage(&mut outgoing, &self.catalog(), &send, [Ok(payload)], ()) {
                // Trying again would hold up all that follow it.
                Err(error @ BrokerError::IllegalMessage(_)) => {
                    tracing::error!("an audit record is lost: {error}")
                }
                staged => staged?,
            }
        }
        let Some(sends) = outgoing.into_sends().next() else { return Ok(()) };
        match self.submit(sends).await.outcome? {
            Durability::Unknown => return Err(BrokerError::DiskStalled),
            Durability::SlaveTimeout => return Err(BrokerError::ReplicasStalled),
            Durability::Committed | Durability::NoSlave => {}
        }
        if syncs {
            self.call_shard(
                queue.shard,
                |shard| async move { shard.store.sync_to(shard.store.appended()).await },
            )
            .await;
        }
        Ok(())
    }

    /// The topic of the half message that waits at `position`. It reads no message.
    pub async fn topic_of_half(self: &Rc<Self>, position: u64) -> Result<String, BrokerError> {
        let LogId(shard) = self.shard_of(position).ok_or(CLOSED)?;
        self.online().await;
        let id = self.call_shard(shard, move |shard| {
            ready(shard.store.machine().0.waits.halves().get(&position).map(|half| half.topic))
        });
        let id = id.await.ok_or(CLOSED)?;
        self.catalog().topic_by_id(id).map(|topic| topic.config.topic_name.clone()).ok_or(CLOSED)
    }

    /// The topic of the message at `position`. A transaction that was set aside still counts as its own topic's.
    pub async fn topic_at(self: &Rc<Self>, position: u64) -> Result<String, BrokerError> {
        let found = self.find_message(position).await?.ok_or(BrokerError::NoMessage(position))?;
        let message = decode(&found.message);
        let real = message.property(property::REAL_TOPIC).filter(|_| message.topic == name::UNDECIDED_TOPIC);
        Ok(real.unwrap_or(message.topic).to_owned())
    }
}
