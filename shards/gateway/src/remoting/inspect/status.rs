//! Request 28: the broker's state, under RocketMQ's names.

use std::collections::BTreeMap;

use rmq_broker::{Figures, Flow, Status, Totals, Window};
use rmq_runtime::Latencies;
use rmq_runtime::now_ms;
use serde_json::json;

use super::runtime::VERSION;
use crate::remoting::Session;
use crate::remoting::reply::{Outcome, Reply};

/// There are no thread pools, no lock on the page cache and no buffers before it, and no index lags its log.
const ALWAYS_ZERO: &str = "
    sendThreadPoolQueueSize sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills
    pullThreadPoolQueueSize pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills
    queryThreadPoolQueueSize queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills
    ackThreadPoolQueueSize ackThreadPoolQueueCapacity ackThreadPoolQueueHeadWaitTimeMills
    pageCacheLockTimeMills remainTransientStoreBufferNumbs dispatchBehindBytes dispatchMaxBuffer
    timerOffsetBehind startAcceptSendRequestTimeStamp";
/// They have no counterpart, and rocketmq-exporter cannot do without them. RocketMQ writes an unknown figure so.
const UNKNOWN: [&str; 2] = ["commitLogMinOffset", "getMessageEntireTimeMax"];
/// Each with its end in milliseconds.
const SEND_TIMES: [(&str, u64); 13] = [
    ("<=0ms", 1),
    ("0~10ms", 10),
    ("10~50ms", 50),
    ("50~100ms", 100),
    ("100~200ms", 200),
    ("200~500ms", 500),
    ("500ms~1s", 1000),
    ("1~2s", 2000),
    ("2~3s", 3000),
    ("3~4s", 4000),
    ("4~5s", 5000),
    ("5~10s", 10_000),
    ("10s~", u64::MAX),
];

#[derive(Default)]
struct Table(BTreeMap<&'static str, String>);

impl Table {
    fn put(&mut self, key: &'static str, value: impl ToString) {
        self.0.insert(key, value.to_string());
    }
}

pub(in crate::remoting) async fn show(Session { core, .. }: Session<'_>) -> Outcome {
    let (mut table, totals, status) = (Table::default(), core.totals().await, core.status().await);
    let minutes = (now_ms() - totals.started_ms).max(0) / 60_000;
    table.put("brokerVersion", VERSION.0);
    table.put("brokerVersionDesc", VERSION.1);
    table.put("rmqShardVersion", env!("CARGO_PKG_VERSION"));
    table.put("brokerActive", !core.is_follower() || core.is_acting_master());
    table.put("bootTimestamp", totals.started_ms);
    table.put(
        "runtime",
        format!("[ {} days, {} hours, {} minutes ]", minutes / 1440, minutes / 60 % 24, minutes % 60),
    );
    table.put("commitLogMaxOffset", core.replication().await.bytes);
    ALWAYS_ZERO.split_whitespace().for_each(|key| table.put(key, 0));
    UNKNOWN.into_iter().for_each(|key| table.put(key, -1));
    add_traffic(&mut table, totals, core.traffic(Flow::Missed).await);
    add_latency(&mut table, &status);
    add_store(&mut table, &status);
    for (key, flow) in [("timerEnqueueTps", Flow::TimersSet), ("timerDequeueTps", Flow::TimersFired)] {
        table.put(key, format!("{:.2}", core.traffic(flow).await.minute.messages_per_second()));
    }
    Reply::json(&json!({ "table": table.0 }))
}

fn add_traffic(
    table: &mut Table,
    Totals { sent, consumed, mornings: [today, yesterday], .. }: Totals,
    missed: Figures,
) {
    let rates = |all: &[Figures], count: fn(Window) -> u64| {
        let windows: [fn(&Figures) -> Window; 3] = [|it| it.ten_seconds, |it| it.minute, |it| it.ten_minutes];
        let rate = |window: fn(&Figures) -> Window| {
            all.iter().map(window).map(|it| count(it) as f64 / it.seconds).sum::<f64>()
        };
        windows.map(|window| format!("{:.2}", rate(window))).join(" ")
    };
    table.put("putTps", rates(&[sent], |it| it.amount.messages));
    // RocketMQ 4 has the second spelling.
    for key in ["getTransferredTps", "getTransferedTps"] {
        table.put(key, rates(&[consumed], |it| it.amount.messages));
    }
    table.put("getFoundTps", rates(&[consumed], |it| it.amount.requests));
    table.put("getMissTps", rates(&[missed], |it| it.amount.requests));
    table.put("getTotalTps", rates(&[consumed, missed], |it| it.amount.requests));
    table.put("putMessageTimesTotal", sent.total.messages);
    table.put("putMessageSizeTotal", sent.total.bytes);
    table.put(
        "putMessageAverageSize",
        format!("{:.1}", sent.total.bytes as f64 / sent.total.messages.max(1) as f64),
    );
    table.put("msgPutTotalTodayNow", sent.total.messages);
    table.put("msgPutTotalTodayMorning", today[0]);
    table.put("msgPutTotalYesterdayMorning", yesterday[0]);
    table.put("msgGetTotalTodayNow", consumed.total.messages);
    table.put("msgGetTotalTodayMorning", today[1]);
    table.put("msgGetTotalYesterdayMorning", yesterday[1]);
}

/// The end of the bucket that holds this share of the sends, or the start of the last, which has none.
fn quantile_ms(latency: &Latencies, share: f64) -> f64 {
    let (mut left, finite) =
        ((latency.count() as f64 * share).ceil(), &Latencies::BOUNDS_US[..latency.counts.len() - 1]);
    let mut end_us = 0;
    for (&bound_us, count) in finite.iter().zip(latency.counts) {
        if left > 0.0 {
            (end_us, left) = (bound_us, left - count as f64);
        }
    }
    end_us as f64 / 1000.0
}

fn distribution(latency: &Latencies) -> String {
    let mut buckets = Latencies::BOUNDS_US.into_iter().zip(latency.counts).peekable();
    let show = |(name, end_ms): (&str, u64)| {
        let within =
            std::iter::from_fn(|| buckets.next_if(|&(bound_us, _)| bound_us <= end_ms.saturating_mul(1000)));
        format!("[{name}]:{} ", within.map(|(_, count)| count).sum::<u64>().min(i32::MAX as u64))
    };
    SEND_TIMES.map(show).concat()
}

fn add_latency(table: &mut Table, status: &Status) {
    table.put("putMessageDistributeTime", distribution(&status.recent_send_latency));
    table.put("putLatency99", format!("{:.2}", quantile_ms(&status.recent_send_latency, 0.99)));
    table.put("putLatency999", format!("{:.2}", quantile_ms(&status.recent_send_latency, 0.999)));
    table.put("putMessageEntireTimeMax", quantile_ms(&status.send_latency, 1.0) as u64);
}

fn show_bytes(bytes: u64) -> String {
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}iB",
            bytes as f64 / 1024_f64.powi(power as i32),
            char::from(b" KMGTPE"[power as usize])
        ),
    }
}

fn add_store(table: &mut Table, status: &Status) {
    let disks = || status.disks.values().map(|disk| (disk.used_bytes + disk.free_bytes, disk.free_bytes));
    let (total, free) = disks().fold((0, 0), |sum, disk| (sum.0 + disk.0, sum.1 + disk.1));
    let fullest = disks().map(|(total, free)| 1.0 - free as f64 / total.max(1) as f64).fold(0.0, f64::max);
    table.put("commitLogDirCapacity", format!("Total : {}, Free : {}.", show_bytes(total), show_bytes(free)));
    // The indexes lie beside their segments.
    for key in ["commitLogDiskRatio", "consumeQueueDiskRatio"] {
        table.put(key, format!("{fullest:.2}"));
    }
    table.put("remainHowManyDataToFlush", show_bytes(status.unsynced_bytes));
    table.put("earliestMessageTimeStamp", status.oldest_stored_ms.unwrap_or_else(now_ms));
    table.put("timerCongestNum", status.timers);
    table.put("timerReadBehind", status.timers_overdue_ms / 1000);
}

#[test]
fn times_and_sizes_are_written_as_rocketmq_writes_them() {
    let mut latency = Latencies::default();
    for (micros, count) in [(400, 98), (8000, 1), (4_500_000, 1)] {
        latency.note(std::time::Duration::from_micros(micros), count);
    }
    let shown = distribution(&latency);
    assert!(
        shown.starts_with("[<=0ms]:98 [0~10ms]:1 [10~50ms]:0 ")
            && shown.ends_with("[4~5s]:1 [5~10s]:0 [10s~]:0 "),
        "{shown}"
    );
    assert_eq!([0.5, 0.99, 1.0].map(|share| quantile_ms(&latency, share)), [0.5, 10.0, 5000.0]);
    assert_eq!(quantile_ms(&Latencies::default(), 1.0), 0.0);
    assert_eq!([0, 1023, 1536, u64::MAX].map(show_bytes), ["0 B", "1023 B", "1.5 KiB", "16.0 EiB"]);
}
