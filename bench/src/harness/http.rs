//! rmq-shard's HTTP port: the console's API and the metrics.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub const METRICS: &str = "/metrics";
const TIMEOUT: Duration = Duration::from_secs(30);

/// Copies the body of a successful response, and counts it.
pub fn get(address: SocketAddr, path: &str, body: &mut impl Write) -> Result<u64> {
    let mut get = || {
        let mut socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
        socket.write_all(request.as_bytes())?;
        let (mut response, mut line) = (BufReader::with_capacity(256 << 10, socket), String::new());
        response.read_line(&mut line)?;
        ensure!(line.starts_with("HTTP/1.1 200"), "the broker answers {:?}", line.trim());
        while !line.trim().is_empty() {
            line.clear();
            response.read_line(&mut line)?;
        }
        Ok(io::copy(&mut response, body)?)
    };
    get().with_context(|| format!("GET {path}"))
}

pub fn json(address: SocketAddr, path: &str) -> Result<serde_json::Value> {
    let mut body = Vec::new();
    get(address, path, &mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

/// One scrape.
pub struct Metrics(String);

impl Metrics {
    pub fn of(address: SocketAddr) -> Result<Self> {
        let mut body = Vec::new();
        get(address, METRICS, &mut body)?;
        Ok(Self(String::from_utf8(body)?))
    }

    /// The sum of those values of one of rmq-shard's own metrics that have the `label`, such as `cache="tail"`.
    pub fn total(&self, name: &str, label: &str) -> Result<f64> {
        let samples = self.samples(name)?;
        Ok(samples.iter().filter(|(labels, _)| labels.contains(&label)).map(|sample| sample.1).sum())
    }

    /// The values of one of rmq-shard's own metrics, by the number in its `label`.
    pub fn by(&self, name: &str, label: &str) -> Result<Vec<f64>> {
        let key = format!("{label}=\"");
        let number = |pair: &&str| pair.strip_prefix(&key)?.strip_suffix('"')?.parse::<usize>().ok();
        let numbered = |(labels, value): (Vec<&str>, f64)| Some((labels.iter().find_map(number)?, value));
        let values: Option<BTreeMap<_, _>> = self.samples(name)?.into_iter().map(numbered).collect();
        Ok(values.with_context(|| format!("rmq_shard_{name} has no label {label}"))?.into_values().collect())
    }

    /// Each with its labels.
    fn samples(&self, name: &str) -> Result<Vec<(Vec<&str>, f64)>> {
        let start = format!("rmq_shard_{name}{{");
        let samples = Vec::from_iter(self.0.lines().filter_map(|line| {
            let (labels, value) = line.strip_prefix(&start)?.rsplit_once("} ")?;
            Some((labels.split(',').collect(), value.parse().ok()?))
        }));
        ensure!(!samples.is_empty(), "the broker's metrics have no rmq_shard_{name}");
        Ok(samples)
    }
}

#[test]
fn a_metric_is_read_in_the_order_of_its_label() {
    let page = "# HELP rmq_shard_queues Queues\nrmq_shard_queues{node=\"a\",shard=\"10\"} 7\n\
                rmq_shard_queues_total{shard=\"0\"} 9\nrmq_shard_queues{shard=\"2\",node=\"a\"} 1.5\n";
    assert_eq!(Metrics(page.into()).by("queues", "shard").unwrap(), [1.5, 7.0]);
    assert_eq!(Metrics(page.into()).total("queues", "node=\"a\"").unwrap(), 8.5);
    assert!(Metrics(page.into()).by("queues", "core").is_err());
}
