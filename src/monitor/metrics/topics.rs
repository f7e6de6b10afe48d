//! RocketMQ's metrics by topic and group.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rmq_broker::{Catalog, Counted, GroupLag, MessageKind, Spread, WaitGauges};
use rmq_wire::name::RETRY_PREFIX;

use super::shards::storage_labels;
use super::text::{Age, Buckets, Labels, Page, flag};

/// Between yields.
const SLICE_ROWS: usize = 2048;

pub(super) fn is_system_group(name: &str) -> bool {
    name.get(..12).is_some_and(|start| start.eq_ignore_ascii_case("CID_RMQ_SYS_"))
}

/// Its methods give `None` for what has been deleted.
struct Names<'a>(&'a Catalog);

impl Names<'_> {
    fn topic(&self, id: u32) -> Option<&str> {
        Some(&self.0.topic_by_id(id)?.config.topic_name)
    }

    fn of_topic(&self, id: u32) -> Option<Labels> {
        Some(Labels::of([("topic", self.topic(id)?)]))
    }

    fn of_timers(&self, id: u32) -> Option<Labels> {
        Some(storage_labels().and("topic", self.topic(id)?))
    }

    fn of_reader(&self, topic: u32, group: u32, tells_retries: bool) -> Option<Labels> {
        let (topic, group) = (self.topic(topic)?, &*self.0.group_by_id(group)?.config.group_name);
        let is_system = flag(self.0.is_system_topic(topic) || is_system_group(group));
        let is_retry = tells_retries.then(|| ("is_retry", flag(topic.starts_with(RETRY_PREFIX))));
        Some(Labels::of(
            [("consumer_group", group), ("topic", topic), ("is_system", is_system)]
                .into_iter()
                .chain(is_retry),
        ))
    }

    fn of_counted(&self, what: Counted) -> Option<Labels> {
        match what {
            _ if what.ids()[0] == Some(Counted::OTHERS) => Some(Labels::overflow()),
            Counted::Sent { topic, kind } => {
                let kind = match kind {
                    MessageKind::Normal => "normal",
                    MessageKind::Fifo => "fifo",
                    MessageKind::Delay => "delay",
                    MessageKind::Transaction => "transaction",
                };
                let topic = self.topic(topic)?;
                let is_system = flag(self.0.is_system_topic(topic));
                Some(Labels::of([("topic", topic), ("message_type", kind), ("is_system", is_system)]))
            }
            Counted::Consumed { topic, group } => self.of_reader(topic, group, true),
            Counted::DeadLetter { topic, group } => self.of_reader(topic, group, false),
            Counted::SentBack { .. } | Counted::Missed => None,
            Counted::Commit { topic } | Counted::Rollback { topic } => self.of_topic(topic),
            Counted::TimerSet { topic } | Counted::TimerFired { topic } => self.of_timers(topic),
            Counted::TopicPut { succeeded } | Counted::GroupPut { succeeded } => {
                Some(Labels::one("invocation_status", if succeeded { "success" } else { "failure" }))
            }
        }
    }
}

async fn labelled<T: Copy>(rows: &[T], labels: impl Fn(&T) -> Option<Labels>) -> Vec<(Labels, T)> {
    let mut labelled = Vec::with_capacity(rows.len());
    for slice in rows.chunks(SLICE_ROWS) {
        labelled.extend(slice.iter().filter_map(|row| Some((labels(row)?, *row))));
        tokio::task::yield_now().await;
    }
    labelled
}

/// What one metric shows of its [`Spread`].
enum Part {
    Count,
    Sum,
    /// With how many of its units make one of the page's.
    Buckets(f64),
}

const SENT: Counted = Counted::Sent { topic: 0, kind: MessageKind::Normal };
const CONSUMED: Counted = Counted::Consumed { topic: 0, group: 0 };
const COMMIT: Counted = Counted::Commit { topic: 0 };
const TIMER_SET: Counted = Counted::TimerSet { topic: 0 };

/// Each with a sample of what it counts.
#[rustfmt::skip]
const COUNTED: [(&str, &str, Counted, Part); 14] = [
    ("rocketmq_messages_in_total", "Messages that clients have sent.", SENT, Part::Count),
    ("rocketmq_throughput_in_total", "Bytes of those messages, as stored.", SENT, Part::Sum),
    ("rocketmq_message_size", "Bytes of each message, as stored.", SENT, Part::Buckets(1.0)),
    ("rocketmq_messages_out_total", "Messages given to consumers.", CONSUMED, Part::Count),
    ("rocketmq_throughput_out_total", "Bytes given to consumers.", CONSUMED, Part::Sum),
    ("rocketmq_send_to_dlq_messages_total", "Messages that became dead letters.", Counted::DeadLetter { topic: 0, group: 0 }, Part::Count),
    ("rocketmq_commit_messages_total", "Transactions that were committed.", COMMIT, Part::Count),
    ("rocketmq_rollback_messages_total", "Transactions that producers rolled back.", Counted::Rollback { topic: 0 }, Part::Count),
    ("rocketmq_finish_message_latency[ms][milliseconds]", "From a half message to its commit. In seconds, as in RocketMQ.", COMMIT, Part::Buckets(1.0)),
    ("rocketmq_timer_enqueue_total", "Timers that were set.", TIMER_SET, Part::Count),
    ("rocketmq_timer_dequeue_total", "Timers that have fired.", Counted::TimerFired { topic: 0 }, Part::Count),
    ("rocketmq_delay_message_latency[seconds]", "How far ahead timers were set.", TIMER_SET, Part::Buckets(1.0)),
    ("rocketmq_topic_create_execution_time[milliseconds]", "To create or update a topic.", Counted::TopicPut { succeeded: true }, Part::Buckets(1e3)),
    ("rocketmq_consumer_group_create_execution_time[milliseconds]", "To create or update a group.", Counted::GroupPut { succeeded: true }, Part::Buckets(1e3)),
];

/// Past the bound, the oldest topics keep their own series.
pub(super) async fn counters(page: &mut Page, catalog: &Catalog, counters: &[(Counted, Spread)]) {
    let all = labelled(counters, |&(what, _)| Names(catalog).of_counted(what)).await;
    for (name, help, sample, part) in COUNTED {
        let is_of_kind = |what: &Counted| std::mem::discriminant(what) == std::mem::discriminant(&sample);
        let rows =
            all.iter().filter(|(_, (what, _))| is_of_kind(what)).map(|(labels, (_, it))| (labels, *it));
        match part {
            Part::Count => page.add(name, help, rows.map(|(labels, it)| (labels, it.count()))).await,
            Part::Sum => page.add(name, help, rows.map(|(labels, it)| (labels, it.sum))).await,
            Part::Buckets(per_unit) => {
                let buckets = Buckets { bounds: sample.bounds(), shown: sample.bounds(), per_unit };
                page.histogram(name, help, buckets, rows).await;
            }
        }
    }
}

/// Past the bound, those that are furthest behind keep their own series.
pub(super) async fn lags(page: &mut Page, catalog: &Catalog, mut lags: Vec<GroupLag>) {
    if lags.len() >= page.series_max() {
        lags.select_nth_unstable_by_key(page.series_max() - 1, |lag| {
            (Reverse(lag.messages()), lag.group, lag.topic)
        });
    }
    let rows = labelled(&lags, |lag| Names(catalog).of_reader(lag.topic, lag.group, true)).await;
    let each = |value: fn(&GroupLag) -> u64| rows.iter().map(move |(labels, lag)| (labels, value(lag)));
    let ages = |value| each(value).map(|(labels, age)| (labels, Age(age)));
    page.add("rocketmq_consumer_lag_messages", "Ready and in flight.", each(GroupLag::messages)).await;
    page.add("rocketmq_consumer_ready_messages", "Not yet given to a consumer.", each(|it| it.ready)).await;
    let help = "Given to a consumer, and not yet acknowledged.";
    page.add("rocketmq_consumer_inflight_messages", help, each(|it| it.in_flight)).await;
    let help = "The age of the oldest message that is not acknowledged.";
    page.add("rocketmq_consumer_lag_latency[milliseconds]", help, ages(|it| it.lag_ms)).await;
    let help = "The age of the oldest message that is ready.";
    page.add("rocketmq_consumer_queueing_latency[milliseconds]", help, ages(|it| it.ready_ms)).await;
}

pub(super) async fn waits(page: &mut Page, catalog: &Catalog, waits: &WaitGauges) {
    let names = Names(catalog);
    let rows = |counts: &BTreeMap<u32, u64>, labels: &dyn Fn(u32) -> Option<Labels>| {
        Vec::from_iter(counts.iter().filter_map(|(&topic, &count)| Some((labels(topic)?, count))))
    };
    let halves = rows(&waits.halves, &|topic| names.of_topic(topic));
    page.add("rocketmq_half_messages", "Transactions that wait for a verdict.", halves).await;
    let timers = rows(&waits.timers, &|topic| names.of_timers(topic));
    page.add("rocketmq_timing_messages", "Timers that wait.", timers).await;
    let help = "Timers that are due, and have not fired.";
    page.add("rocketmq_timer_dequeue_lag", help, [(storage_labels(), waits.overdue_timers)]).await;
    let help = "How late the earliest of them is.";
    page.add("rocketmq_timer_dequeue_latency[milliseconds]", help, [(storage_labels(), waits.overdue_ms)])
        .await;
}
