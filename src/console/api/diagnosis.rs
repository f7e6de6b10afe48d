//! Why a group is behind, or loses messages.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering;
use std::time::Duration;

use rmq_broker::{Catalog, GroupLag};
use rmq_engine::catalog::Group;
use rmq_engine::conflicts::Disputes;
use rmq_engine::membership::ConsumerGroup;
use rmq_wire::name::RETRY_PREFIX;
use serde::Serialize;
use tokio::time::Instant;

/// Of one kind, in one group.
const FINDINGS_MAX: usize = 5;
const QUOTED_CHARACTERS_MAX: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    Disabled,
    NoConsumers,
    ClashingIds,
    ConflictingSubscriptions,
    BadFilter,
    StuckQueue,
    Unsubscribed,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub kind: Kind,
    pub text: String,
    pub topic: Option<String>,
    /// Of a stuck queue, with the offset of the message at its head.
    pub queue: Option<u32>,
    pub offset: Option<u64>,
}

/// Since when each group has stood at its oldest message of a topic. The broker does not record when an offset last
/// moved, and a group that works through a backlog has old messages too, so this takes two readings.
#[derive(Default)]
pub(in crate::console) struct Standstills(RefCell<HashMap<(u32, u32), (Place, Instant)>>);

/// A queue, and an offset in it.
type Place = (u32, u64);

impl Standstills {
    /// Give it the lags of all groups that have consumers. It forgets the others.
    pub(super) fn observe<'a>(&self, lags: impl Iterator<Item = &'a GroupLag>) {
        let (earlier, now) = (self.0.take(), Instant::now());
        let note = |lag: &GroupLag| {
            let (key, place) = ((lag.group, lag.topic), (lag.slowest_queue, lag.slowest_offset));
            (key, earlier.get(&key).copied().filter(|known| known.0 == place).unwrap_or((place, now)))
        };
        self.0.replace(lags.filter(|lag| lag.messages() > 0).map(note).collect());
    }

    /// Its oldest message has waited for half of `window`, and has been seen there for a quarter.
    fn is_stuck(&self, lag: &GroupLag, window: Duration) -> bool {
        Duration::from_millis(lag.lag_ms) >= window / 2
            && self
                .0
                .borrow()
                .get(&(lag.group, lag.topic))
                .is_some_and(|known| known.1.elapsed() >= window / 4)
    }
}

pub(super) struct Doctor<'a> {
    pub catalog: &'a Catalog,
    pub disputes: &'a Disputes,
    pub standstills: &'a Standstills,
    pub window: Duration,
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", String::from_iter(text.chars().take(QUOTED_CHARACTERS_MAX)))
}

impl Doctor<'_> {
    /// The gravest first. `lags` are the group's.
    pub fn examine(&self, group: &Group, online: Option<&ConsumerGroup>, lags: &[GroupLag]) -> Vec<Finding> {
        let finding = |kind, text: String| Finding { kind, text, topic: None, queue: None, offset: None };
        let behind = || lags.iter().filter(|lag| lag.messages() > 0);
        if !group.config.consume_enable {
            return vec![finding(
                Kind::Disabled,
                "The group may not consume. Set its consumeEnable to true.".into(),
            )];
        }
        let Some(online) = online else {
            let text = "Messages wait, and no consumer has joined the group on this broker. Start one, or check that it \
                        can reach the broker and may subscribe.";
            return Vec::from_iter(behind().next().map(|_| finding(Kind::NoConsumers, text.into())));
        };

        let (mut findings, mut seen) = (Vec::new(), BTreeSet::new());
        let shared = BTreeSet::from_iter(online.members.values().filter(|&id| !seen.insert(id)));
        // Broadcasting members do not divide queues by their ids.
        findings.extend(shared.into_iter().filter(|_| !online.broadcasting).take(FINDINGS_MAX).map(|id| {
            let text = format!(
                "Several connections have the client id {}. Unless one client has just reconnected, they take the same \
                 queues, and messages are consumed twice. Give each process its own instanceName.",
                quoted(id)
            );
            finding(Kind::ClashingIds, text)
        }));
        findings.extend(self.disputes.get(&*group.config.group_name).map(|skipped| {
            let text = format!(
                "The members subscribe differently, so queues go unread or messages are skipped; the broker has filtered \
                 out {} since they began to differ. Unless a rollout is under way, give all members the same topics and \
                 filters, or give each kind a group of its own.",
                skipped.load(Ordering::Relaxed)
            );
            finding(Kind::ConflictingSubscriptions, text)
        }));
        let refused =
            online.subscriptions.iter().filter_map(|(topic, it)| Some((topic, it.filter.as_ref().err()?)));
        findings.extend(refused.take(FINDINGS_MAX).map(|(topic, error)| {
            finding(Kind::BadFilter, format!("The filter for {} is refused: {error}.", quoted(topic)))
        }));

        let named = || {
            behind().filter_map(|lag| Some((lag, &self.catalog.topic_by_id(lag.topic)?.config.topic_name)))
        };
        // A consumer that assigns its own queues subscribes to nothing.
        let subscribes = online.subscriptions.keys().any(|topic| !topic.starts_with(RETRY_PREFIX));
        let is_read = |topic: &str| !subscribes || online.subscriptions.contains_key(topic);
        let stuck =
            named().filter(|(lag, topic)| is_read(topic) && self.standstills.is_stuck(lag, self.window));
        findings.extend(stuck.filter(|_| !online.broadcasting).take(FINDINGS_MAX).map(|(lag, topic)| {
            let cause = match lag.is_slowest_given {
                false => "No consumer is fetching from it. Check that one of them has been given the queue, and is not paused.",
                true => "Consumers have fetched messages and not finished them. Look for a listener that hangs or keeps \
                      failing on the message at its head.",
            };
            let (queue, offset) = (lag.slowest_queue, lag.slowest_offset);
            let text = format!("Queue {queue} of {topic} stands still at offset {offset}. {cause}");
            Finding { kind: Kind::StuckQueue, text, topic: Some(topic.clone()), queue: Some(queue), offset: Some(offset) }
        }));
        findings.extend(named().filter(|(_, topic)| !is_read(topic)).take(FINDINGS_MAX).map(|(_, topic)| {
            let text = format!("The group is behind in {topic}, to which no member subscribes. Subscribe again, or reset it to the latest.");
            Finding { topic: Some(topic.clone()), ..finding(Kind::Unsubscribed, text) }
        }));
        findings
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_works_through_an_old_backlog_is_not_stuck() {
    let (standstills, window) = (Standstills::default(), Duration::from_secs(60));
    let lag = |group, slowest_offset, lag_ms| GroupLag {
        group,
        ready: 9,
        lag_ms,
        slowest_offset,
        ..GroupLag::default()
    };
    let look = |lags: [GroupLag; 3]| {
        standstills.observe(lags.iter());
        lags.map(|lag| standstills.is_stuck(&lag, window))
    };
    assert_eq!(look([lag(0, 5, 900_000), lag(1, 5, 900_000), lag(2, 5, 0)]), [false; 3]);
    tokio::time::advance(window / 4).await;
    assert_eq!(look([lag(0, 5, 915_000), lag(1, 6, 915_000), lag(2, 5, 15_000)]), [true, false, false]);
}
