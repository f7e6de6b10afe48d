//! Tells consumers which queues to read, and whether to pull or to pop.

use std::rc::Rc;

use futures_channel::oneshot;
use rmq_engine::membership::Rebalance;
use rmq_engine::pop::assignment::{RequestMode, Strategy};
use rmq_wire::body::{MessageQueue, MessageQueueAssignment, MessageRequestMode, PERM_READ, QueueData};
use rmq_wire::name;

use crate::{Broker, BrokerError, Core};

/// More would not fit a reply.
const QUEUES_MAX: u64 = 1 << 17;

#[derive(Clone, Copy, Debug)]
pub struct AssignmentRequest<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub client_id: &'a str,
    /// RocketMQ's name for it.
    pub strategy: &'a str,
    pub broadcasting: bool,
}

/// Asks which brokers of the cluster hold a topic. Dropping it says that this is not known.
pub struct RouteQuery {
    pub topic: String,
    answer: oneshot::Sender<Vec<QueueData>>,
}

impl RouteQuery {
    pub fn answer(self, queues: Vec<QueueData>) {
        // The client may have gone.
        let _ = self.answer.send(queues);
    }
}

pub struct RouteQueries(async_channel::Receiver<RouteQuery>);

impl RouteQueries {
    /// `None` once the broker is gone.
    pub async fn next(&self) -> Option<RouteQuery> {
        self.0.recv().await.ok()
    }
}

impl Broker {
    /// From now on, assignments cover the queues that the answers to these queries name, not just this broker's.
    pub fn route_queries(&self) -> RouteQueries {
        // Each query is held by a request in flight, and those are bounded.
        let (sender, queries) = async_channel::unbounded();
        self.shared.route_queries.store(Some(sender.into()));
        RouteQueries(queries)
    }
}

impl Core {
    /// Tells the group's members to ask for their assignments again.
    pub async fn set_request_mode(
        self: &Rc<Self>,
        group: &str,
        topic: &str,
        mode: RequestMode,
    ) -> Result<(), BrokerError> {
        if topic.starts_with(name::RETRY_PREFIX) {
            return Err(BrokerError::Forbidden(
                "a retry topic is always pulled; name the original topic".into(),
            ));
        }
        self.topic_config(topic)?;
        self.ensure_group(group).await?;
        let (name, topic) = (group.to_owned(), topic.to_owned());
        if self.change_catalog(move |catalog| catalog.set_request_mode(&name, &topic, mode)).await? {
            let membership = self.shared.membership.load();
            let connections = membership.get(group).map(|group| group.members.keys().copied().collect());
            self.notify_members(Rebalance {
                group: group.into(),
                connections: connections.unwrap_or_default(),
            });
        }
        Ok(())
    }

    /// The client's share of the topic's [route](Core::route); `None` until the group has a member.
    pub fn assignment(
        &self,
        request: AssignmentRequest,
        mut brokers: Vec<QueueData>,
    ) -> Result<Option<Vec<MessageQueueAssignment>>, BrokerError> {
        let AssignmentRequest { group, topic, client_id, strategy, broadcasting } = request;
        let mode = self.request_mode(group, topic);
        brokers.retain(|broker| broker.perm & PERM_READ != 0 && broker.read_queue_nums > 0);
        brokers.sort_by(|one, other| one.broker_name.cmp(&other.broker_name));
        let assign = |broker: &QueueData, queue_id, mode| MessageQueueAssignment {
            message_queue: MessageQueue {
                topic: topic.into(),
                broker_name: broker.broker_name.clone(),
                queue_id,
            },
            mode,
        };

        let members = self.consumer_ids(group);
        if members.is_empty() && !broadcasting {
            return Ok(None);
        }
        if mode.shares_everything(members.len()) && !broadcasting {
            return Ok(Some(brokers.iter().map(|broker| assign(broker, -1, mode.mode)).collect()));
        }
        if brokers.iter().map(|broker| u64::from(broker.read_queue_nums)).sum::<u64>() > QUEUES_MAX {
            return Err(BrokerError::OutOfRange(format!(
                "the broker divides {QUEUES_MAX} queues at most; let the clients rebalance"
            )));
        }
        let queues =
            brokers.iter().flat_map(|broker| (0..broker.read_queue_nums as i32).map(move |id| (broker, id)));
        if broadcasting {
            // A lease would keep the message from the other members.
            return Ok(Some(
                queues.map(|(broker, id)| assign(broker, id, MessageRequestMode::Pull)).collect(),
            ));
        }
        let strategy = Strategy::from_name(strategy)
            .ok_or(BrokerError::Unsupported("strategies other than AVG and AVG_BY_CIRCLE"))?;
        let queues: Vec<_> = queues.collect();
        let member = members.iter().position(|member| member == client_id);
        let places = member.map(|member| mode.divide(strategy, member, members.len(), queues.len()));
        let share = places.into_iter().flatten().map(|place| queues[place]);
        Ok(Some(share.map(|(broker, id)| assign(broker, id, mode.mode)).collect()))
    }

    fn request_mode(&self, group: &str, topic: &str) -> RequestMode {
        if topic.starts_with(name::RETRY_PREFIX) {
            return RequestMode::default();
        }
        let own = self.catalog().group(group).and_then(|group| group.request_modes.get(topic).copied());
        own.unwrap_or(self.tunables().request_mode)
    }

    /// The topic's queues on all brokers, if they are known.
    pub async fn route(&self, topic: &str) -> Option<Vec<QueueData>> {
        // No name server knows a light queue.
        if let Some(queries) = self.shared.route_queries.load_full().filter(|_| !name::is_light(topic)) {
            name::check_topic(topic).ok()?;
            let (answer, answered) = oneshot::channel();
            queries.try_send(RouteQuery { topic: topic.to_owned(), answer }).ok()?;
            return answered.await.ok();
        }
        let (config, settings) = (self.topic_config(topic).ok()?, self.settings());
        Some(vec![QueueData {
            broker_name: settings.broker_name.clone(),
            perm: config.perm & self.tunables().permission,
            read_queue_nums: config.read_queue_nums,
            ..QueueData::default()
        }])
    }
}
