//! A latency distribution. Runs are combined by merging these, never by averaging percentiles.

use std::fmt::Write;

use hdrhistogram::Histogram;
use serde::ser::SerializeMap;

const HOUR_NS: u64 = 3_600_000_000_000;

/// Takes nanoseconds, gives microseconds, to three significant digits.
#[derive(Clone)]
pub struct Latency(Histogram<u64>);

impl Default for Latency {
    fn default() -> Self {
        Self::new()
    }
}

impl Latency {
    pub fn new() -> Self {
        Self(Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid"))
    }

    pub fn merged<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::new();
        parts.into_iter().for_each(|part| all.0.add(&part.0).expect("all have the same bounds"));
        all
    }

    pub fn record(&mut self, ns: u64) {
        self.0.saturating_record(ns);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// `None` without samples.
    pub fn micros_at(&self, quantile: f64) -> Option<f64> {
        (self.count() > 0).then(|| self.0.value_at_quantile(quantile) as f64 / 1e3)
    }

    /// HdrHistogram's percentile distribution text, in milliseconds as its plotter expects.
    pub fn to_hgrm(&self) -> String {
        let ms = |ns: f64| ns / 1e6;
        let mut text = "       Value     Percentile TotalCount 1/(1-Percentile)\n\n".to_owned();
        let mut total = 0;
        for step in self.0.iter_quantiles(5) {
            total += step.count_since_last_iteration();
            let (value, quantile) = (ms(step.value_iterated_to() as f64), step.quantile_iterated_to());
            let _ = write!(text, "{value:12.4} {quantile:14.12} {total:10}");
            if quantile < 1.0 {
                let _ = write!(text, " {:14.2}", 1.0 / (1.0 - quantile));
            }
            text.push('\n');
        }
        let (mean, deviation, max) = (ms(self.0.mean()), ms(self.0.stdev()), ms(self.0.max() as f64));
        let _ = writeln!(text, "#[Mean    = {mean:12.4}, StdDeviation   = {deviation:12.4}]");
        let _ = writeln!(text, "#[Max     = {max:12.4}, Total count    = {total:12}]");
        text
    }
}

impl serde::Serialize for Latency {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &self.count())?;
        for (key, quantile) in [("p50_us", 0.5), ("p99_us", 0.99), ("p999_us", 0.999), ("max_us", 1.0)] {
            map.serialize_entry(key, &self.micros_at(quantile))?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_weighs_samples_and_not_runs() {
        let (mut fast, mut slow) = (Latency::new(), Latency::new());
        (0..995).for_each(|_| fast.record(1_000));
        (0..5).for_each(|_| slow.record(2_000));
        let all = Latency::merged([&fast, &slow]);
        assert_eq!((all.micros_at(0.99), all.micros_at(0.999)), (Some(1.0), Some(2.0)));
        assert!(all.to_hgrm().ends_with("#[Max     =       0.0020, Total count    =         1000]\n"));
    }
}
