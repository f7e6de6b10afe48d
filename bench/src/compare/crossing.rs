//! Connections to a broker of two cores, whose sends all stay on their core, or all cross to the other.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::harness::http::{self, Metrics};
use crate::load::admin::Admin;
use crate::load::{Lane, Target};

const CORES: usize = 2;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Nothing is assumed about placement: the broker says where each queue and each connection went.
pub fn lanes(target: &Target, http: SocketAddr, count: usize, crosses: bool) -> Result<Vec<Lane>> {
    Admin::of(target)?.ensure_topics(target)?;
    let topic = http::json(http, &format!("/api/v1/topics/{}?limit={}", target.topic, target.queues))?;
    let queues_on = |shard: usize| {
        Vec::from_iter((0..target.queues).filter(|&queue| topic["items"][queue]["shard"] == shard))
    };
    ensure!(
        (0..CORES).all(|shard| queues_on(shard).len() * CORES == target.queues),
        "the queues are not spread evenly over {CORES} shards"
    );

    let (connections, started) = (|| Metrics::of(http)?.by("connections", "core"), Instant::now());
    let mut before = vec![0.0; CORES];
    while connections()? != before {
        ensure!(started.elapsed() < CLOSE_TIMEOUT, "the broker has connections that are not the load's");
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut lanes = Vec::new();
    for _ in 0..count {
        let (lane, now) = (Lane::open(target)?, connections()?);
        let core = (0..CORES).find(|&core| now[core] > before[core]).context("no core took a connection")?;
        // Shard n runs on core n.
        lanes.push(lane.only_to(queues_on((core + usize::from(crosses)) % CORES)));
        before = now;
    }
    ensure!(before[0] == before[1], "the connections are not spread evenly over {CORES} cores");
    Ok(lanes)
}
