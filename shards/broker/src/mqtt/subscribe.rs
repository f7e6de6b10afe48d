//! Subscribing and unsubscribing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::OptionFuture;
use rmq_engine::mqtt::session::{Cursor, OVERHEAD_BYTES, Options, SessionChange, Subscription};
use rmq_engine::shard_state::StateFull;

use super::dealer::Member;
use super::link::{Feed, Link, State};
use super::{Qos, topic};
use crate::{BrokerError, Queue};

const SUBSCRIPTIONS_MAX: usize = 4096;
/// With the task that waits for its messages.
const FEED_BYTES: usize = 1024;
/// Of one request's filters, so many have their first retained messages fetched before it is answered.
const PREFETCHES_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendRetained {
    Always,
    IfNew,
    Never,
}

#[derive(Clone, Debug)]
pub struct Wish {
    /// As the client wrote it. It has been checked.
    pub filter: Arc<str>,
    pub options: Options,
    pub retained: SendRetained,
}

impl Wish {
    /// A share lends its messages again after a crash, so it cannot promise exactly once.
    pub fn granted(&self) -> Qos {
        self.options.qos.min(if topic::is_shared(&self.filter) { Qos::AtLeastOnce } else { Qos::ExactlyOnce })
    }
}

impl Link {
    /// Ends when all are in force on every core, and committed if the session is stored; after an error none is.
    /// Nothing is delivered for them before it returns. It must not be cancelled, or overlap another change.
    pub async fn subscribe(&self, wishes: Vec<Wish>) -> Result<(), BrokerError> {
        let (mut plans, first_new) = self.plan(wishes)?;
        let is_new = |number: &u32| *number >= first_new;
        let filters =
            Vec::from_iter(plans.iter().filter(|it| is_new(&it.0)).map(|(_, it)| it.filter.clone()));
        let text_bytes = filters.iter().map(|filter| filter.len()).sum::<usize>();
        if !filters.is_empty() {
            let bytes = self.core.mqtt.subscription_bytes.get() + filters.len() * FEED_BYTES + text_bytes;
            self.core.check_mqtt_bytes("bytes of MQTT subscriptions", bytes)?;
        }
        let queues = filters.iter().map(|it| self.core.queue_of_filter(it)).collect::<Result<Vec<_>, _>>()?;
        self.core.add_routes(filters.iter().cloned().zip(queues.iter().copied()).collect()).await?;
        let ends = self.core.ends_of(&queues).await;
        plans
            .iter_mut()
            .filter(|it| is_new(&it.0))
            .zip(ends)
            .for_each(|((_, it), end)| it.cursor.offset = end);
        if self.session.get().is_some() {
            let logged = self
                .log(SessionChange::Subscribed(plans.clone()), filters.len() * OVERHEAD_BYTES + text_bytes)
                .await;
            logged.inspect_err(|_| self.core.remove_routes(filters))?;
        }

        // So that what the client publishes next does not reach it twice, as retained and as new.
        let fetch = async |(_, it): &(u32, Subscription)| {
            self.core
                .retained_matches(&it.filter, it.cursor.retained_after.as_deref()?)
                .await
                .ok()
                .map(Into::into)
        };
        let pages = futures_util::future::join_all(plans.iter().take(PREFETCHES_MAX).map(fetch)).await;
        let (state, mut pages, mut queues) =
            (&mut *self.state.borrow_mut(), pages.into_iter(), queues.into_iter());
        for (number, subscription) in plans {
            let page = pages.next().flatten();
            if is_new(&number) {
                let end = subscription.cursor.offset;
                self.add_feed(state, number, subscription, queues.next().expect("a queue for each"), end)
                    .page = page;
                continue;
            }
            let feed = state.feeds.get_mut(&number).expect("a feed that nothing else removes");
            feed.subscription.options = subscription.options;
            if let Some(start) = subscription.cursor.retained_after {
                (feed.subscription.cursor.retained_after, feed.page) = (Some(start), page);
                if let Some(wait) = feed.wait.take() {
                    wait.abort();
                    state.ready.push_back(number);
                } else if let Some(place) = state.idle.iter().position(|&idle| idle == number) {
                    state.ready.push_back(state.idle.swap_remove(place));
                }
            }
        }
        self.changed.notify(usize::MAX);
        Ok(())
    }

    /// Numbers the subscriptions, each once, and gives the first number that is new.
    fn plan(&self, wishes: Vec<Wish>) -> Result<(Vec<(u32, Subscription)>, u32), BrokerError> {
        let state = &mut *self.state.borrow_mut();
        let (mut plans, first_new) = (Vec::<(u32, Subscription)>::new(), state.next_feed);
        let count_max = SUBSCRIPTIONS_MAX;
        let too_many = || StateFull { what: "subscriptions in one MQTT session", count_max }.into();
        if wishes.len() > count_max || first_new > u32::MAX - count_max as u32 {
            return Err(too_many());
        }
        let mut places = BTreeMap::new();
        for wish in wishes {
            let (known, options) =
                (state.numbers.get(&wish.filter).copied(), Options { qos: wish.granted(), ..wish.options });
            let wants_retained = match wish.retained {
                SendRetained::Always => true,
                SendRetained::IfNew => known.is_none(),
                SendRetained::Never => false,
            };
            let retained_after = (wants_retained && !topic::is_shared(&wish.filter)).then(String::new);
            let place = *places.entry(wish.filter.clone()).or_insert(plans.len());
            if let Some((_, earlier)) = plans.get_mut(place) {
                earlier.options = options;
                earlier.cursor.retained_after = earlier.cursor.retained_after.take().or(retained_after);
                continue;
            }
            let cursor = Cursor { offset: 0, retained_after };
            plans.push((
                known.unwrap_or(state.next_feed),
                Subscription { filter: wish.filter, options, cursor },
            ));
            state.next_feed += u32::from(known.is_none());
        }
        let count = state.feeds.len() + (state.next_feed - first_new) as usize;
        if count > count_max { Err(too_many()) } else { Ok((plans, first_new)) }
    }

    /// Says of each whether there was such a subscription. After an error the link must end.
    /// It must not be cancelled, or overlap another change.
    pub async fn unsubscribe(&self, filters: &[Arc<str>]) -> Result<Vec<bool>, BrokerError> {
        if filters.len() > SUBSCRIPTIONS_MAX {
            return Err(BrokerError::OutOfRange(format!(
                "unsubscribe from {SUBSCRIPTIONS_MAX} filters at a time"
            )));
        }
        let known =
            Vec::from_iter(filters.iter().map(|filter| self.state.borrow().numbers.get(filter).copied()));
        let numbers = BTreeSet::from_iter(known.iter().flatten().copied());
        self.go_on();
        // What they have in flight is logged before they end, so that it is sent again if need be.
        let saved = (!numbers.is_empty() && self.state.borrow().is_unsaved).then(|| self.save());
        let ended = Vec::from_iter(numbers.iter().map(|&number| self.end_feed(number)));
        if self.session.get().is_some() && !numbers.is_empty() {
            self.log(SessionChange::Unsubscribed(numbers.into_iter().collect()), 0).await?;
        }
        self.core.remove_routes(ended);
        OptionFuture::from(saved).await.transpose()?;
        Ok(known.iter().map(Option::is_some).collect())
    }

    /// Gives its filter. A share gets back all but what is in flight.
    fn end_feed(&self, number: u32) -> Arc<str> {
        let state = &mut *self.state.borrow_mut();
        if let Some(member) = state.members.remove(&number) {
            let kept = state.window.shared_offsets(number);
            state.members.extend((!kept.is_empty()).then(|| (number, member.clone())));
            member.give_back(&self.core, kept);
        }
        state.ready.retain(|&other| other != number);
        state.idle.retain(|&other| other != number);
        self.remove_feed(state, number)
    }

    /// `end` is that of its queue.
    pub(super) fn add_feed<'a>(
        &self,
        state: &'a mut State,
        number: u32,
        subscription: Subscription,
        queue: Queue,
        end: u64,
    ) -> &'a mut Feed {
        let (filter, cursor) = (&subscription.filter, &subscription.cursor);
        self.core.mqtt.subscription_bytes.update(|bytes| bytes + FEED_BYTES + filter.len());
        state.numbers.insert(filter.clone(), number);
        if topic::is_shared(filter) {
            let holder = self.core.shared.mqtt.last_holder.fetch_add(1, Ordering::Relaxed);
            state.members.insert(number, Member { name: filter.clone(), queue, holder });
        }
        match cursor.retained_after {
            Some(_) => state.ready.push_back(number),
            None => state.idle.push(number),
        }
        let feed = Feed {
            subscription,
            queue,
            live_from: end,
            has_moved: false,
            page: None,
            loan: 0..0,
            wait: None,
        };
        state.feeds.entry(number).or_insert(feed.into())
    }

    /// Gives its filter.
    pub(super) fn remove_feed(&self, state: &mut State, number: u32) -> Arc<str> {
        let feed = *state.feeds.remove(&number).expect("a feed that was found");
        feed.wait.inspect(|wait| wait.abort());
        state.numbers.remove(&feed.subscription.filter);
        self.core.mqtt.subscription_bytes.update(|bytes| bytes - FEED_BYTES - feed.subscription.filter.len());
        feed.subscription.filter
    }
}
