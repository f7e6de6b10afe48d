//! The project's targets, and whether a run met them.

use super::Results;
use super::matrix::Subject::{self, *};
use crate::harness::workload::Workload::{self, *};
use crate::report::figure::{self, or_absent};
use crate::report::verdict::Goal::*;
use crate::report::verdict::Verdict;
use crate::report::{Measurement, Table, median};

const CONSUMER_KIB_MAX: f64 = 32.0;

/// How to get a figure from a measurement, and how to show it.
type Figure = (fn(&Measurement) -> Option<f64>, fn(f64) -> String);
const RATE: Figure = (|measured| Some(measured.per_second), figure::number);
const CPU: Figure = (|measured| measured.broker_cpu_us_per_message, figure::time);
const P50: Figure = (|measured| measured.latency.micros_at(0.5), figure::time);
const END_TO_END_P99: Figure = (|measured| measured.end_to_end.as_ref()?.micros_at(0.99), figure::time);

fn figures(
    results: &Results,
    (workload, sides, figure): (Workload, [Subject; 2], Figure),
) -> [Option<f64>; 2] {
    sides.map(|subject| results.sound(subject, workload).and_then(figure.0))
}

/// A measurement with any fault counts for nothing, on either side.
#[rustfmt::skip]
pub fn verdicts(results: &Results) -> Vec<Verdict> {
    let verdict = |name, title, what: (_, _, Figure), goal| Verdict::new((name, title), figures(results, what), goal, what.2.1);
    let launch = |figure| [OursSync, PeerAsync].map(|subject| results.launch(subject, figure));
    let consumer_kib = median(results.consumer_kib.iter().copied());
    vec![
        verdict("send-128", "128 B sends a second, against the limit",
            (Send128, [OursSync, Limit], RATE), AtLeastPercent(85.0)),
        verdict("send-1k", "1 KiB sends a second, against the limit",
            (Send1k, [OursSync, Limit], RATE), AtLeastPercent(85.0)),
        verdict("cpu-us", "Broker CPU per 128 B message",
            (Send128, [OursSync, PeerAsync], CPU), AtMostOneIn(25.0)),
        verdict("p50-sync-us", "One send in flight, p50, against the limit",
            (OneInFlight, [OursSync, Limit], P50), AtMostTimes(1.2)),
        verdict("p50-async-us", "One send in flight, p50, both ASYNC_FLUSH",
            (OneInFlight, [OursAsync, PeerAsync], P50), AtMostTimes(0.75)),
        verdict("p50-busy-poll-us", "One send in flight, p50, both ASYNC_FLUSH, with busy polling",
            (OneInFlight, [OursBusyPoll, PeerAsync], P50), AtMostOneIn(2.0)),
        verdict("end-to-end-us", "End-to-end p99 at 10,000 a second, both ASYNC_FLUSH",
            (FixedRate, [OursAsync, PeerAsync], END_TO_END_P99), AtMostOneIn(10.0)),
        verdict("crossing-cpu-us", "CPU per message when every send crosses cores, against none",
            (Crossing, [OursCrossing, OursLocal], CPU), AtMostTimes(1.4)),
        verdict("connections", "Sends a second on 1,000 connections, one in flight on each",
            (Connections, [OursSync, PeerAsync], RATE), AtLeastTimes(4.0)),
        Verdict::new(("consumer-kib", "Memory for each of 10,000 idle consumers, against the bound"),
            [consumer_kib, consumer_kib.and(Some(CONSUMER_KIB_MAX))], AtMostTimes(1.0), figure::kibibytes),
        verdict("beside-idle", "Sends a second beside those consumers, against without",
            (IdleConsumers, [OursBesideIdle, OursSync], RATE), AtLeastPercent(90.0)),
        verdict("drain", "Recent 1 KiB messages drained a second",
            (Drain, [OursSync, PeerAsync], RATE), AtLeastTimes(3.0)),
        Verdict::new(("launch-us", "Launch to first answer"),
            launch(|launch| launch.first_answer_us), AtMostOneIn(50.0), figure::time),
        Verdict::new(("idle-mib", "Anonymous memory when idle"),
            launch(|launch| launch.idle_anonymous_mib), AtMostOneIn(10.0), figure::mebibytes),
    ]
}

/// What the targets set against the limit, set against the peer.
pub fn peer_table(results: &Results) -> Table {
    let rows = [
        ("128 B sends a second", (Send128, [OursSync, PeerAsync], RATE)),
        ("1 KiB sends a second", (Send1k, [OursSync, PeerAsync], RATE)),
        ("One send in flight, p50, both SYNC_FLUSH", (OneInFlight, [OursSync, PeerSync], P50)),
        (
            "End-to-end p99 at 10,000 a second, both SYNC_FLUSH",
            (FixedRate, [OursSync, PeerSync], END_TO_END_P99),
        ),
    ];
    let row = |(title, what): (&str, (_, _, Figure))| {
        let [ours, theirs] = figures(results, what);
        let ratio = match ours? / theirs? {
            ratio if ratio >= 1.0 => format!("{}x", figure::number(ratio)),
            ratio => format!("1/{}", figure::number(1.0 / ratio)),
        };
        Some(vec![title.into(), or_absent(ours, what.2.1), or_absent(theirs, what.2.1), ratio])
    };
    Table {
        title: "Further ratios to RocketMQ".into(),
        note: "Flush modes are as for the targets.".into(),
        columns: vec!["Measure", "rmq-shard", "RocketMQ", "Ratio"],
        text_columns: 1,
        rows: rows.into_iter().filter_map(row).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Run;

    #[test]
    fn our_synced_rate_is_set_against_the_limit_unless_a_run_had_a_fault() {
        let measured = |subject: Subject, messages, undelivered| {
            let run = Run { messages, seconds: 1.0, undelivered, ..Run::default() };
            Measurement::new(Send128.label(), subject.label(), vec![run])
        };
        let first_verdict = |undelivered| {
            let measurements = vec![
                measured(PeerAsync, 1, 0),
                measured(Limit, 1000, 0),
                measured(OursSync, 849, undelivered),
            ];
            let verdict = verdicts(&Results { measurements, ..Results::default() }).remove(0);
            (verdict.ours, verdict.base, verdict.met)
        };
        assert_eq!(first_verdict(0), (Some(849.0), Some(1000.0), Some(false)));
        assert_eq!(first_verdict(1), (None, Some(1000.0), None));
    }
}
