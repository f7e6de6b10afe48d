//! Changes of subscriptions. The home core decides on each, and its orders reach every shard in the order of its decisions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rmq_engine::catalog::LiteRules;
use rmq_engine::lite::{LiteError, Roll, Subscriber};
use rmq_engine::shard_state::GroupQueue;
use rmq_store::Bounds;
use rmq_wire::lite::{self, Action, LiteSync, Seek};

use super::LiteClient;
use crate::core::HOME;
use crate::shard::{Shard, queue_of};
use crate::{Boundary, BrokerError, Core, Queue, host};

/// For one call to a shard.
const ORDERS_MAX: usize = 256;
const EXPIRY_PERIOD_MAX: Duration = Duration::from_secs(10);

/// Used only on [`HOME`].
#[derive(Default)]
pub(crate) struct Registrar {
    pub(super) roll: RefCell<Roll>,
    is_expiring: Cell<bool>,
}

/// For the shard of one lite topic.
struct Order {
    subscriber: Subscriber,
    name: Arc<str>,
    watches: bool,
    /// Never a time.
    seek: Seek,
}

struct Request {
    subscriber: Subscriber,
    group: Box<str>,
    rules: LiteRules,
    action: Action,
    /// By light queue.
    seeks: BTreeMap<Arc<str>, Seek>,
}

impl Core {
    /// Ends when the client's receives see the change, and any offset that it has moved is committed. Gives the lite
    /// topics that the client has listed as its own, and that another has taken over.
    pub async fn sync_lite(
        self: &Rc<Self>,
        client: LiteClient<'_>,
        sync: &LiteSync,
    ) -> Result<Vec<String>, BrokerError> {
        let ((subscriber, rules), action) = (self.subscriber(client)?, sync.action);
        if matches!(action, Action::Add | Action::Replace) {
            self.consumer(client.group, client.topic, 0).await?;
        }
        if rules.is_wildcard {
            let refusal = || LiteError::Wildcard(client.group.to_owned()).into();
            return if action == Action::Add { Err(refusal()) } else { Ok(Vec::new()) };
        }
        let mut seeks = BTreeMap::new();
        for (count, lite_topic) in (1..).zip(sync.lite_topics.split_terminator(',')) {
            if count > LiteRules::QUOTA_MAX {
                return Err(LiteError::ClientQuota(rules.quota).into());
            }
            lite::check(lite_topic, lite::NAME_BYTES_MAX).map_err(LiteError::from)?;
            let name = lite::light_queue(client.topic, lite_topic);
            let seek = match (action, sync.seek) {
                (Action::Add, Seek::Time(ms)) => {
                    Seek::Offset(self.offset_at_time(self.light_queue(&name)?, ms, Boundary::Lower).await?)
                }
                (Action::Add, seek) => seek,
                _ => Seek::Stay,
            };
            seeks.insert(name.into(), seek);
            if count % ORDERS_MAX == 0 {
                host::yield_now().await;
            }
        }
        let request = Request { subscriber, group: client.group.into(), rules, action, seeks };
        self.call(HOME, move |home| home.register(request)).await
    }

    async fn register(self: Rc<Self>, request: Request) -> Result<Vec<String>, BrokerError> {
        let Request { subscriber, group, rules, action, seeks } = request;
        let (names, roll) = (BTreeSet::from_iter(seeks.keys().cloned()), &self.pop.registrar.roll);
        let limits = (&rules, self.tunables().lite_subscriptions_max);
        let edits = roll.borrow_mut().sync(&subscriber, (action, &names), limits, host::now())?;
        self.watch_subscribers();

        let rewind_if = |resets| if resets { Seek::First } else { Seek::Stay };
        let mut orders = Vec::new();
        for (client_id, name) in edits.ousted {
            self.tell_of_loss(&group, &client_id, &name);
            let subscriber = Subscriber { audience: subscriber.audience, client_id };
            orders.push(Order {
                subscriber,
                name,
                watches: false,
                seek: rewind_if(rules.resets_on_takeover),
            });
        }
        let own = |name, watches, seek| Order { subscriber: subscriber.clone(), name, watches, seek };
        let on_leaving = rewind_if(action == Action::Remove && rules.resets_on_unsubscribe);
        orders.extend(edits.removed.into_iter().map(|name| own(name, false, on_leaving)));
        orders.extend(edits.added.into_iter().map(|name| own(name.clone(), true, seeks[&name])));
        if let Err(refusal) = self.give_orders(orders).await {
            // A client that is refused does not count them as its own, and must not be sent their messages.
            if action == Action::Add {
                let undone =
                    roll.borrow_mut().sync(&subscriber, (Action::Remove, &names), limits, host::now())?;
                self.give_orders(undone.removed.into_iter().map(|name| own(name, false, Seek::Stay))).await?;
            }
            return Err(refusal);
        }
        Ok(edits.denied.iter().map(|name| lite_topic(name).to_owned()).collect())
    }

    /// They are on their way when this returns.
    fn give_orders<I: IntoIterator<Item = Order>>(
        self: &Rc<Self>,
        orders: I,
    ) -> impl Future<Output = Result<(), BrokerError>> + use<I> {
        let mut by_shard = BTreeMap::<u8, Vec<Vec<(Queue, Order)>>>::new();
        for order in orders {
            let queue = self.light_queue(&order.name).expect("a name that was checked");
            let calls = by_shard.entry(queue.shard).or_default();
            match calls.last_mut().filter(|last| last.len() < ORDERS_MAX) {
                Some(last) => last.push((queue, order)),
                None => calls.push(vec![(queue, order)]),
            }
        }
        let calls =
            by_shard.into_iter().flat_map(|(shard, calls)| calls.into_iter().map(move |it| (shard, it)));
        let calls =
            join_all(calls.map(|(shard, orders)| self.call_shard(shard, move |shard| shard.obey(orders))));
        async move { calls.await.into_iter().collect() }
    }

    /// If this does not reach the client, it is told when it next lists the lite topic.
    fn tell_of_loss(self: &Rc<Self>, group: &str, client_id: &str, name: &Arc<str>) {
        let guests = self.shared.guests.load();
        let members = guests.get(group).into_iter().flat_map(|group| group.members.iter());
        for (&connection, _) in members.filter(|(_, id)| ***id == *client_id) {
            let name = name.clone();
            self.with_client(connection, move |client| client.lose_lite_topic(lite_topic(&name)));
        }
    }

    /// Starts the task that dismisses silent subscribers. It runs only while there are any.
    fn watch_subscribers(self: &Rc<Self>) {
        if self.pop.registrar.is_expiring.replace(true) {
            return;
        }
        let home = self.clone();
        host::spawn(async move {
            let Registrar { roll, is_expiring } = &home.pop.registrar;
            while roll.borrow().count() > 0 {
                let period = (home.tunables().lite_timeout / 4).min(EXPIRY_PERIOD_MAX);
                host::sleep(period).await;
                let (now, timeout) = (host::now(), home.tunables().lite_timeout);
                let is_silent = |synced_at| now.saturating_duration_since(synced_at) >= timeout;
                let silent = Vec::from_iter(
                    roll.borrow()
                        .members()
                        .filter(|(_, it)| is_silent(it.synced_at))
                        .map(|(who, _)| who.clone()),
                );
                for subscriber in silent {
                    if roll.borrow().member(&subscriber).is_some_and(|it| is_silent(it.synced_at)) {
                        let order = |name| Order {
                            subscriber: subscriber.clone(),
                            name,
                            watches: false,
                            seek: Seek::Stay,
                        };
                        let names = roll.borrow_mut().dismiss(&subscriber);
                        // Only a seek can fail.
                        let _ = home.give_orders(names.into_iter().map(order)).await;
                        host::yield_now().await;
                    }
                }
            }
            is_expiring.set(false);
        });
    }
}

pub(super) fn lite_topic(light_queue: &str) -> &str {
    lite::split(light_queue).expect("a lite topic's light queue").1
}

impl Shard {
    /// It acts at once, so that no receive comes between a seek and its subscription.
    fn obey(self: Rc<Self>, orders: Vec<(Queue, Order)>) -> impl Future<Output = Result<(), BrokerError>> {
        let (mut outcome, mut has_sought) = (Ok(()), false);
        for (queue, Order { subscriber, name, watches, seek }) in orders {
            has_sought |= seek != Seek::Stay;
            let sought = self.seek(queue.for_group(subscriber.audience.group), seek);
            if !watches {
                self.pop.inboxes.unwatch(&subscriber, queue.key);
            } else if sought.is_ok() {
                self.pop.inboxes.watch(&subscriber, queue.key, name);
                // A pointer may be on its way to the disk.
                self.announce_to_lite_subscribers(queue.key);
            }
            outcome = outcome.and(sought);
        }
        async move {
            if has_sought {
                self.settled().await;
            }
            outcome
        }
    }

    fn seek(&self, key: GroupQueue, seek: Seek) -> Result<(), BrokerError> {
        let Bounds { min_offset, max_offset } = self.store.bounds(queue_of(key));
        let stored = self.progress_in(key).offset(key);
        let target = match seek {
            Seek::Stay | Seek::Time(_) => return Ok(()),
            Seek::First => min_offset,
            Seek::End => max_offset,
            Seek::Offset(offset) => offset,
            Seek::Back(count) => stored.unwrap_or(max_offset).saturating_sub(count),
        };
        let has_leases = self.progress_in(key).leases.in_flight(key).is_some();
        match target.clamp(min_offset, max_offset) {
            // An empty lite topic is not given an offset.
            target if !has_leases && target == stored.unwrap_or(min_offset).max(min_offset) => Ok(()),
            target => self.reset(key, target, false).map(drop),
        }
    }
}
