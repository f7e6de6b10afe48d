//! Repeated runs of one workload on one broker, and the tables that show them.

use serde::Serialize;

use super::Table;
use super::figure::{self, ABSENT, or_absent};
use super::plot::{Curve, Plot};
use crate::latency::Latency;
use crate::load::Run;

#[derive(Serialize)]
pub struct Measurement {
    /// Names for programs and files.
    pub workload: &'static str,
    pub broker: String,
    /// Names for people.
    pub workload_title: String,
    pub broker_title: String,
    /// Medians of the runs.
    pub per_second: f64,
    pub broker_cpu_us_per_message: Option<f64>,
    pub broker_cpu_share: Option<f64>,
    pub load_cpu_share: f64,
    /// All runs merged.
    pub latency: Latency,
    pub end_to_end: Option<Latency>,
    pub timer_error: Option<Latency>,
    pub runs: Vec<Run>,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().filter(|value| value.is_finite()).collect();
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

impl Measurement {
    /// `workload` and `broker` are each a name and a title.
    pub fn new(workload: (&'static str, &str), broker: (&str, &str), runs: Vec<Run>) -> Self {
        let middle = |figure: fn(&Run) -> Option<f64>| median(runs.iter().filter_map(figure));
        let merged = |part: fn(&Run) -> Option<&Latency>| {
            runs.iter().find_map(part).map(|_| Latency::merged(runs.iter().filter_map(part)))
        };
        Self {
            workload: workload.0,
            broker: broker.0.into(),
            workload_title: workload.1.into(),
            broker_title: broker.1.into(),
            per_second: middle(|run| Some(run.per_second())).unwrap_or(0.0),
            broker_cpu_us_per_message: middle(|run| {
                Some(run.broker_cpu_seconds? * 1e6 / run.messages as f64)
            }),
            broker_cpu_share: middle(|run| Some(run.broker_cpu_seconds? / run.seconds)),
            load_cpu_share: middle(|run| Some(run.load_cpu_seconds / run.seconds)).unwrap_or(0.0),
            latency: Latency::merged(runs.iter().map(|run| &run.latency)),
            end_to_end: merged(|run| run.end_to_end.as_ref()),
            timer_error: merged(|run| run.timer_error.as_ref()),
            runs,
        }
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        let faults = self.runs.iter().flat_map(Run::faults);
        faults.map(|fault| format!("{}, {}: {fault}", self.workload_title, self.broker_title))
    }

    /// A measurement with a fault settles no target.
    pub fn sound(&self) -> Option<&Self> {
        self.faults().next().is_none().then_some(self)
    }

    pub fn sound_rate(&self) -> Option<f64> {
        Some(self.sound()?.per_second)
    }

    /// The rate as a share of `other`'s in the same round: the mean, and its standard error.
    pub fn paired_with(&self, other: &Self) -> (f64, Option<f64>) {
        let shares =
            self.runs.iter().zip(&other.runs).map(|(run, other)| run.per_second() / other.per_second());
        let count = shares.len() as f64;
        let mean = shares.clone().sum::<f64>() / count;
        let variance = shares.map(|share| (share - mean).powi(2)).sum::<f64>() / (count - 1.0);
        (mean, (count > 1.0).then(|| (variance / count).sqrt()))
    }

    /// Each distribution, with what its files' names end in, and the title of the plot that it belongs in.
    pub fn distributions(&self) -> impl Iterator<Item = (&'static str, String, &Latency)> {
        let all = [
            ("", "", Some(&self.latency)),
            (".end-to-end", ", end to end", self.end_to_end.as_ref()),
            (".error", ", error", self.timer_error.as_ref()),
        ];
        all.into_iter().filter_map(|(ending, words, latency)| {
            Some((ending, format!("{}{words}", self.workload_title), latency?))
        })
    }

    fn throughput_row(&self) -> Vec<String> {
        let rates = self.runs.iter().map(Run::per_second);
        let (low, high) = (rates.clone().fold(f64::MAX, f64::min), rates.fold(0.0, f64::max));
        let range = format!("{}–{}", figure::number(low), figure::number(high));
        let megabytes = median(self.runs.iter().map(|run| run.body_bytes as f64 / run.seconds / 1e6));
        let refused = self.runs.iter().flat_map(|run| run.refusals.values().chain(&run.consumer_failures));
        let intact: Option<u64> = self.runs.iter().map(|run| Some(run.read_back?.intact)).sum();
        let acknowledged: u64 = self.runs.iter().map(|run| run.messages).sum();
        vec![
            self.workload_title.clone(),
            self.broker_title.clone(),
            figure::number(self.per_second),
            if self.runs.len() > 1 { range } else { ABSENT.into() },
            or_absent(megabytes, figure::number),
            or_absent(self.broker_cpu_us_per_message, figure::time),
            or_absent(self.broker_cpu_share, figure::percent),
            figure::percent(self.load_cpu_share),
            figure::count(refused.map(|code| code.messages).sum()),
            match intact {
                None => ABSENT.into(),
                Some(intact) if intact == acknowledged => "all".into(),
                Some(intact) => format!("{} LOST", figure::count(acknowledged - intact)),
            },
        ]
    }
}

pub fn throughput_table(measurements: &[Measurement]) -> Table {
    Table {
        title: "Throughput".into(),
        note: "MB/s counts bodies only. CPU shares are of one core; where the load's is near 100%, the \
               generator may have been the limit."
            .into(),
        columns: vec![
            "Workload",
            "Broker",
            "Messages/s",
            "Range",
            "MB/s",
            "CPU/message",
            "Broker CPU",
            "Load CPU",
            "Errors",
            "Read back",
        ],
        text_columns: 2,
        rows: measurements.iter().map(Measurement::throughput_row).collect(),
    }
}

/// One plot for each kind of distribution, with a curve for each broker. A broker keeps its colour in all.
pub fn plots(measurements: &[Measurement]) -> Vec<Plot<'_>> {
    let (mut plots, mut brokers) = (Vec::<Plot>::new(), Vec::new());
    for measurement in measurements {
        let broker = measurement.broker_title.as_str();
        let colour = brokers.iter().position(|&other| other == broker).unwrap_or_else(|| {
            brokers.push(broker);
            brokers.len() - 1
        });
        for (ending, title, latency) in
            measurement.distributions().filter(|(.., latency)| latency.count() > 0)
        {
            let (name, curve) =
                (format!("{}{ending}", measurement.workload), Curve { broker, colour, latency });
            match plots.iter_mut().find(|plot| plot.title == title) {
                Some(plot) => plot.curves.push(curve),
                None => plots.push(Plot { name, title, curves: vec![curve] }),
            }
        }
    }
    plots
}

pub fn latency_table(measurements: &[Measurement]) -> Table {
    let mut rows = Vec::new();
    for plot in plots(measurements) {
        for Curve { broker, latency, .. } in plot.curves {
            let times = [0.5, 0.99, 0.999, 1.0].map(|at| or_absent(latency.micros_at(at), figure::time));
            rows.push([plot.title.clone(), broker.into()].into_iter().chain(times).collect());
        }
    }
    Table {
        title: "Latency".into(),
        note: "Of a send, or of a pull or a receive when consuming. At a fixed rate it counts from the scheduled time."
            .into(),
        columns: vec!["Workload", "Broker", "p50", "p99", "p99.9", "Maximum"],
        text_columns: 2,
        rows,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_takes_the_middle_and_ignores_undefined_figures() {
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([4.0, f64::NAN, 2.0]), Some(3.0));
        assert_eq!(median([]), None);
    }
}
