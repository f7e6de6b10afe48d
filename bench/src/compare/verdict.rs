//! The project's targets, and whether a run met them.

use serde::Serialize;

use super::Results;
use super::matrix::Subject::{self, OursAsync, OursSync, PeerAsync, PeerSync};
use super::matrix::Workload::{self, Drain, OneInFlight, Send1k, Send128};
use crate::report::figure::{self, ABSENT, or_absent};
use crate::report::{Measurement, Table};

/// A bound on ours against the peer.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum Goal {
    AtLeastTimes(f64),
    AtMostOneIn(f64),
}

impl Goal {
    fn is_met(self, ours: f64, peer: f64) -> bool {
        match self {
            Self::AtLeastTimes(times) => ours >= peer * times,
            Self::AtMostOneIn(parts) => ours * parts <= peer,
        }
    }

    fn text(self) -> String {
        match self {
            Self::AtLeastTimes(times) => format!("{times}x or more"),
            Self::AtMostOneIn(1.0) => "1x or less".into(),
            Self::AtMostOneIn(parts) => format!("1/{parts} or less"),
        }
    }

    /// Rounds against ours, so that a near miss never reads as the target.
    fn ratio_text(self, ours: f64, peer: f64) -> String {
        let rounded = |value: f64, round: fn(f64) -> f64| {
            let scale = 10f64.powf(2.0 - value.log10().floor());
            figure::number(round(value * scale) / scale)
        };
        match self {
            Self::AtLeastTimes(_) => format!("{}x", rounded(ours / peer, f64::floor)),
            Self::AtMostOneIn(_) if ours >= peer => format!("{}x", rounded(ours / peer, f64::ceil)),
            Self::AtMostOneIn(_) => format!("1/{}", rounded(peer / ours, f64::floor)),
        }
    }
}

#[derive(Serialize)]
pub struct Verdict {
    name: &'static str,
    measure: &'static str,
    ours: Option<f64>,
    peer: Option<f64>,
    goal: Goal,
    /// Absent unless both were measured.
    met: Option<bool>,
    #[serde(skip)]
    show: fn(f64) -> String,
}

impl Verdict {
    fn new(
        label: (&'static str, &'static str),
        figures: [Option<f64>; 2],
        goal: Goal,
        show: fn(f64) -> String,
    ) -> Self {
        let [ours, peer] = figures.map(|figure| figure.filter(|&figure| figure > 0.0));
        let met = ours.zip(peer).map(|(ours, peer)| goal.is_met(ours, peer));
        Self { name: label.0, measure: label.1, ours, peer, goal, met, show }
    }

    fn row(&self) -> Vec<String> {
        vec![
            self.measure.into(),
            or_absent(self.ours, self.show),
            or_absent(self.peer, self.show),
            self.ours.zip(self.peer).map_or(ABSENT.into(), |(ours, peer)| self.goal.ratio_text(ours, peer)),
            self.goal.text(),
            self.met.map_or(ABSENT, |met| if met { "met" } else { "missed" }).into(),
        ]
    }
}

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
    let measured = verdicts.iter().filter(|verdict| verdict.ours.or(verdict.peer).is_some());
    Table {
        title: "Targets".into(),
        note:
            "Each broker has one core. Unless a row says otherwise, rmq-shard syncs before it acknowledges \
               (SYNC_FLUSH) and RocketMQ does not (ASYNC_FLUSH)."
                .into(),
        columns: vec!["Measure", "rmq-shard", "RocketMQ", "Ratio", "Target", "Result"],
        text_columns: 1,
        rows: measured.map(Verdict::row).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Run;

    fn outcome(ours: f64, peer: f64, goal: Goal) -> String {
        Verdict::new(("", ""), [Some(ours), Some(peer)], goal, figure::number).row()[3..].join("; ")
    }

    #[test]
    fn a_ratio_points_the_right_way_and_a_near_miss_reads_as_one() {
        assert_eq!(outcome(1000.0, 100.0, Goal::AtLeastTimes(10.0)), "10.0x; 10x or more; met");
        assert_eq!(outcome(999.9, 100.0, Goal::AtLeastTimes(10.0)), "9.99x; 10x or more; missed");
        assert_eq!(outcome(2.0, 30.0, Goal::AtMostOneIn(15.0)), "1/15.0; 1/15 or less; met");
        assert_eq!(outcome(2.001, 30.0, Goal::AtMostOneIn(15.0)), "1/14.9; 1/15 or less; missed");
        assert_eq!(outcome(76.01, 76.0, Goal::AtMostOneIn(1.0)), "1.01x; 1x or less; missed");
    }

    #[test]
    fn a_broker_that_did_nothing_settles_no_target() {
        assert_eq!(outcome(1000.0, 0.0, Goal::AtLeastTimes(10.0)), "–; 10x or more; –");
    }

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
            (verdict.ours, verdict.peer, verdict.met)
        };
        assert_eq!(first_verdict(0), (Some(900.0), Some(100.0), Some(false)));
        assert_eq!(first_verdict(1), (None, Some(100.0), None));
    }
}
