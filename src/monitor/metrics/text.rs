//! Prometheus's text format, with a bound on the series of each metric.

use rmq_runtime::{Histogram, Latencies};

use crate::config::Metrics;

/// Between yields. The control thread has heartbeats to send.
const SLICE_BYTES: usize = 256 << 10;

/// Escaped, and each with a comma before it.
#[derive(Clone, Default)]
pub(super) struct Labels(String);

impl Labels {
    pub fn of<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut text = String::with_capacity(96);
        for (name, value) in pairs {
            text.extend([",", name, "=\""]);
            match value.contains(['\\', '"', '\n']) {
                true => text.push_str(&value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")),
                false => text.push_str(value),
            }
            text.push('"');
        }
        Self(text)
    }

    pub fn one(name: &str, value: impl ToString) -> Self {
        Self::of([(name, &*value.to_string())])
    }

    pub fn and(&self, name: &str, value: impl ToString) -> Self {
        Self(self.0.clone() + &Self::one(name, value).0)
    }

    /// As OpenTelemetry, and so RocketMQ, marks the series that stands for all past the bound.
    pub fn overflow() -> Self {
        Self::one("otel_metric_overflow", true)
    }

    fn is_overflow(&self) -> bool {
        self.0 == r#",otel_metric_overflow="true""#
    }
}

pub(super) fn flag(is_set: bool) -> &'static str {
    if is_set { "true" } else { "false" }
}

pub(super) trait Number: Copy {
    fn write(self, text: &mut String);
    fn plus(self, other: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Number for $type {
            fn write(self, text: &mut String) {
                text.push_str(itoa::Buffer::new().format(self));
            }

            fn plus(self, other: Self) -> Self {
                self.saturating_add(other)
            }
        }
    )+};
}
integers!(u64, i64, usize);

impl Number for f64 {
    fn write(self, text: &mut String) {
        text.push_str(&self.to_string());
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }
}

/// Of several, the greatest stands for all.
#[derive(Clone, Copy)]
pub(super) struct Age(pub u64);

impl Number for Age {
    fn write(self, text: &mut String) {
        self.0.write(text);
    }

    fn plus(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

/// Which of a histogram's bounds are shown, and how many of its own units make one of the page's.
pub(super) struct Buckets<'a> {
    pub bounds: &'a [u64],
    pub shown: &'a [u64],
    pub per_unit: f64,
}

impl Buckets<'_> {
    pub const SECONDS: Self =
        Self { bounds: &Latencies::BOUNDS_US, shown: &Latencies::BOUNDS_US, per_unit: 1e6 };
}

/// A name that ends in `_total` is a counter's. In `name[unit]` the unit is optional, and both spellings are served.
pub(super) struct Page {
    text: String,
    /// They come first in every series, without the comma.
    common: String,
    series_max: usize,
    yielded_at: usize,
}

impl Page {
    pub fn new(settings: &Metrics, bytes_expected: usize) -> Self {
        let common = Labels::of(settings.labels.iter().map(|(name, value)| (&**name, &**value))).0;
        Self {
            text: String::with_capacity(bytes_expected),
            common: common.trim_start_matches(',').into(),
            series_max: settings.series_max,
            yielded_at: 0,
        }
    }

    pub fn series_max(&self) -> usize {
        self.series_max
    }

    /// For the metrics that follow.
    pub fn drop_common_labels(&mut self) {
        self.common.clear();
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub async fn one(&mut self, name: &str, help: &str, value: impl Number) {
        self.add(name, help, [(Labels::default(), value)]).await;
    }

    pub async fn add<L: std::borrow::Borrow<Labels>, N: Number>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (L, N)>,
    ) {
        let (rows, rest) = bounded(rows, self.series_max, |sum, more| *sum = sum.plus(more));
        let overflow = Labels::overflow();
        for name in spellings(name) {
            self.head(&name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
            for (labels, value) in
                rows.iter().map(|it| (it.0.borrow(), it.1)).chain(rest.map(|it| (&overflow, it)))
            {
                self.line([&name, ""], [&labels.0, ""], value);
                self.rest().await;
            }
        }
    }

    pub async fn histogram<L: std::borrow::Borrow<Labels>, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        Buckets { bounds, shown, per_unit }: Buckets<'_>,
        rows: impl IntoIterator<Item = (L, Histogram<N>)>,
    ) {
        // With a point, as RocketMQ writes them, since queries compare them as text.
        let label = |bound: u64| match bound as f64 / per_unit {
            whole if whole.fract() == 0.0 => Labels::one("le", format_args!("{whole:.1}")),
            part => Labels::one("le", part),
        };
        let limits = bounds.iter().map(|&it| (it < u64::MAX && shown.contains(&it)).then(|| label(it)));
        let (limits, last, overflow) =
            (Vec::from_iter(limits), Labels::one("le", "+Inf"), Labels::overflow());
        let rows_max = self.series_max / (limits.iter().flatten().count() + 3);
        let (rows, rest) = bounded(rows, rows_max, |sum, more| *sum += &more);
        for name in spellings(name) {
            self.head(&name, "histogram", help);
            let rows =
                rows.iter().map(|it| (it.0.borrow(), &it.1)).chain(rest.iter().map(|it| (&overflow, it)));
            for (Labels(labels), histogram) in rows {
                let mut count = 0;
                for (limit, more) in limits.iter().zip(histogram.counts) {
                    count += more;
                    limit.iter().for_each(|limit| self.line([&name, "_bucket"], [labels, &limit.0], count));
                }
                self.line([&name, "_bucket"], [labels, &last.0], count);
                self.line([&name, "_sum"], [labels, ""], histogram.sum as f64 / per_unit);
                self.line([&name, "_count"], [labels, ""], count);
                self.rest().await;
            }
        }
    }

    fn head(&mut self, name: &str, kind: &str, help: &str) {
        self.text.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
    }

    fn line(&mut self, name: [&str; 2], [own, limit]: [&str; 2], value: impl Number) {
        self.text.extend(name);
        match (&*self.common, own) {
            ("", "") => {}
            ("", _) => self.text.extend(["{", &own[1..], limit, "}"]),
            (common, _) => self.text.extend(["{", common, own, limit, "}"]),
        }
        self.text.push(' ');
        value.write(&mut self.text);
        self.text.push('\n');
    }

    async fn rest(&mut self) {
        if self.text.len() >= self.yielded_at + SLICE_BYTES {
            self.yielded_at = self.text.len();
            tokio::task::yield_now().await;
            // This thread may share its CPU with a core.
            std::thread::yield_now();
        }
    }
}

/// The first rows, and the sum of the others. Together they are at most `count_max`, or one.
fn bounded<L: std::borrow::Borrow<Labels>, V>(
    rows: impl IntoIterator<Item = (L, V)>,
    count_max: usize,
    add: impl Fn(&mut V, V),
) -> (Vec<(L, V)>, Option<V>) {
    let (mut kept, mut rest) = (Vec::new(), None);
    for (labels, value) in rows {
        match &mut rest {
            _ if kept.len() + 1 < count_max && !labels.borrow().is_overflow() => kept.push((labels, value)),
            Some(sum) => add(sum, value),
            None => rest = Some(value),
        }
    }
    (kept, rest)
}

fn spellings(name: &str) -> Vec<String> {
    let mut parts = name.split(['[', ']']).filter(|part| !part.is_empty());
    let bare = parts.next().unwrap_or_default();
    [bare.to_owned()].into_iter().chain(parts.map(|unit| format!("{bare}_{unit}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(series_max: usize) -> Page {
        Page::new(&Metrics { labels: vec![("node_id".into(), "a".into())], series_max }, 0)
    }

    fn samples(page: Page) -> Vec<String> {
        page.finish().lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[tokio::test]
    async fn a_users_text_stays_one_label() {
        let mut page = page(9);
        page.drop_common_labels();
        page.add("x", "", [(Labels::one("file", "a\"} 1\nb\\"), 2u64)]).await;
        assert_eq!(samples(page), [r#"x{file="a\"} 1\nb\\"} 2"#]);
    }

    #[tokio::test]
    async fn series_past_the_bound_share_one_in_each_spelling() {
        let mut page = page(2);
        let rows = [(Labels::overflow(), 9), (Labels::one("t", 1), 5), (Labels::one("t", 2), 7)];
        page.add("x[ms]", "", rows.map(|(labels, age)| (labels, Age(age)))).await;
        let of = |name| {
            [
                format!(r#"{name}{{node_id="a",t="1"}} 5"#),
                format!(r#"{name}{{node_id="a",otel_metric_overflow="true"}} 9"#),
            ]
        };
        assert_eq!(samples(page), [of("x"), of("x_ms")].concat());
    }

    #[tokio::test]
    async fn a_bound_that_is_not_shown_counts_in_the_next() {
        let mut page = page(100);
        let buckets = Buckets { bounds: &[5, 7, 10, u64::MAX], shown: &[5, 10], per_unit: 10.0 };
        page.histogram("x", "", buckets, [(Labels::default(), Histogram { counts: [1, 2, 3, 4], sum: 125 })])
            .await;
        assert_eq!(
            samples(page).join(" ").replace("node_id=\"a\"", ""),
            r#"x_bucket{,le="0.5"} 1 x_bucket{,le="1.0"} 6 x_bucket{,le="+Inf"} 10 x_sum{} 12.5 x_count{} 10"#
        );
    }
}
