//! The project's targets, and whether a run met them.

use super::Results;
use super::matrix::Subject::{self, OursAsync, OursSync, PeerAsync, PeerSync};
use crate::harness::workload::Workload::{self, Drain, OneInFlight, Send1k, Send128};
use crate::report::verdict::{self, Goal, Verdict};
use crate::report::{Measurement, Table, figure};

/// A measurement with any fault counts for nothing, on either side.
pub fn verdicts(results: &Results) -> Vec<Verdict> {
    use Goal::{AtLeastTimes, AtMostOneIn};
    let figures = |pair: [Subject; 2], workload: Workload, figure: fn(&Measurement) -> Option<f64>| {
        pair.map(|subject| results.sound(subject, workload).and_then(figure))
    };
    let defaults = [OursSync, PeerAsync];
    let rate = |label, workload, times| {
        let rates = figures(defaults, workload, |measured| Some(measured.per_second));
        Verdict::new(label, rates, AtLeastTimes(times), figure::number)
    };
    let p50 = |label, pair, parts| {
        let times = figures(pair, OneInFlight, |measured| measured.latency.micros_at(0.5));
        Verdict::new(label, times, AtMostOneIn(parts), figure::time)
    };
    let cpu = figures(defaults, Send128, |measured| measured.broker_cpu_us_per_message);
    let launch = defaults.map(|subject| results.launch(subject, |launch| launch.first_answer_us));
    let memory = defaults.map(|subject| results.launch(subject, |launch| launch.idle_anonymous_mib));
    vec![
        rate(("send-128", "128 B sends a second"), Send128, 10.0),
        rate(("send-1k", "1 KiB sends a second"), Send1k, 6.0),
        Verdict::new(("cpu-us", "Broker CPU per 128 B message"), cpu, AtMostOneIn(15.0), figure::time),
        p50(("p50-sync-us", "One send in flight, p50, both SYNC_FLUSH"), [OursSync, PeerSync], 3.0),
        p50(("p50-async-us", "One send in flight, p50, both ASYNC_FLUSH"), [OursAsync, PeerAsync], 1.0),
        rate(("drain", "Recent 1 KiB messages drained a second"), Drain, 3.0),
        Verdict::new(("launch-us", "Launch to first answer"), launch, AtMostOneIn(50.0), figure::time),
        Verdict::new(
            ("idle-mib", "Anonymous memory when idle"),
            memory,
            AtMostOneIn(10.0),
            figure::mebibytes,
        ),
    ]
}

pub fn table(verdicts: &[Verdict]) -> Table {
    let note = "Each broker has one core. Unless a row says otherwise, rmq-shard syncs before it acknowledges \
                (SYNC_FLUSH) and RocketMQ does not (ASYNC_FLUSH).";
    verdict::table(verdicts, ["rmq-shard", "RocketMQ"], note)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Run;

    #[test]
    fn our_synced_rate_is_set_against_the_peers_unsynced_one_unless_a_run_had_a_fault() {
        let measured = |subject: Subject, messages, undelivered| {
            let run = Run { messages, seconds: 1.0, undelivered, ..Run::default() };
            Measurement::new(Send128.label(), subject.label(), vec![run])
        };
        let first_verdict = |undelivered| {
            let measurements = vec![
                measured(PeerSync, 1, 0),
                measured(PeerAsync, 100, 0),
                measured(OursSync, 900, undelivered),
            ];
            let verdict = verdicts(&Results { measurements, ..Results::default() }).remove(0);
            (verdict.ours, verdict.base, verdict.met)
        };
        assert_eq!(first_verdict(0), (Some(900.0), Some(100.0), Some(false)));
        assert_eq!(first_verdict(1), (None, Some(100.0), None));
    }
}
