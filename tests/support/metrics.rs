//! A server's HTTP port, as Prometheus and a kubelet use it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::PATIENCE;

/// The status and the body; `None` if nothing listens. HTTP/1.0 keeps the body in one piece.
pub fn try_get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    let (mut socket, mut response) = (TcpStream::connect(address).ok()?, String::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect("a response");
    Some((head.split(' ').nth(1).unwrap().parse().unwrap(), body.into()))
}

pub fn get(address: SocketAddr, path: &str) -> (u16, String) {
    try_get(address, path).expect("an HTTP port")
}

pub struct Scrape(pub String);

impl Scrape {
    #[track_caller]
    pub fn of(address: SocketAddr) -> Self {
        let (status, page) = get(address, "/metrics");
        assert_eq!(status, 200, "{page}");
        Self(page)
    }

    /// The values of the series that match, as in `rocketmq_x topic=orders le=1.0`.
    pub fn all(&self, selector: &str) -> Vec<f64> {
        let mut words = selector.split(' ');
        let name = words.next().unwrap();
        let labels = Vec::from_iter(words.map(|pair| format!(",{}\"", pair.replacen('=', "=\"", 1))));
        let value = |line: &str| {
            let (own, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let own = if own.is_empty() { String::new() } else { format!(",{}", own.strip_prefix('{')?) };
            labels.iter().all(|label| own.contains(label)).then(|| value.parse().unwrap())
        };
        self.0.lines().filter_map(value).collect()
    }

    /// There must be a series.
    #[track_caller]
    pub fn sum(&self, selector: &str) -> f64 {
        let values = self.all(selector);
        assert!(!values.is_empty(), "no {selector} in:\n{}", self.0);
        values.iter().sum()
    }

    #[track_caller]
    pub fn assert(&self, expected: &[(&str, u64)]) {
        for &(selector, value) in expected {
            assert_eq!(self.sum(selector), value as f64, "{selector}");
        }
    }

    /// Those that have a series.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let lines = self.0.lines();
        let pairs = lines.clone().zip(lines.skip(1)).filter(|(_, next)| !next.starts_with('#'));
        pairs.filter_map(|(line, _)| line.strip_prefix("# TYPE ")?.split(' ').next())
    }
}
