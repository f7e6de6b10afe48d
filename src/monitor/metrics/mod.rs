//! `/metrics`, of a broker or a proxy. `docs/metrics.md` lists them.

mod clients;
mod mqtt;
mod security;
mod shards;
mod text;
mod topics;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use hyper::StatusCode;
use rmq_broker::{Broker, Catalog, Connections, Counted, Gauges, GroupLag, Spread, WaitGauges};
use rmq_gateway::meters::{GatewayGauges, Probe};
use rmq_guard::alert::{Certificate, Replicas};
use rmq_wire::body::QuotaUse;
use text::{Labels, Page};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::http::{self, Reply};
use super::{Monitor, health, readings};
use crate::config::Metrics;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// For the parts that may read indexes. Prometheus waits 10 s, and the rest of the page is worth more than none.
const INDEX_PATIENCE: Duration = Duration::from_secs(6);

/// Makes one page at a time, so that many scrapes cost the cores no more than one.
pub struct Scraper {
    settings: Metrics,
    started_seconds: u64,
    turn: Mutex<()>,
    last_bytes: Cell<usize>,
}

impl Scraper {
    pub fn new(settings: &Metrics) -> Self {
        let started_seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { settings: settings.clone(), started_seconds, turn: Mutex::default(), last_bytes: Cell::new(0) }
    }

    async fn page(&self, write: impl AsyncFnOnce(&mut Page)) -> Reply {
        let _turn = self.turn.lock().await;
        let mut page = Page::new(&self.settings, self.last_bytes.get() * 9 / 8);
        let version = Labels::one("version", env!("CARGO_PKG_VERSION"));
        page.add("rmq_shard_build_info", "Always 1.", [(version, 1u64)]).await;
        page.one("rmq_shard_start_time_seconds", "When it started, since 1970.", self.started_seconds).await;
        if let Some(bytes) = resident_bytes() {
            page.one("rmq_shard_resident_memory_bytes", "Of the whole process.", bytes).await;
        }
        write(&mut page).await;
        let text = page.finish();
        self.last_bytes.set(text.len());
        http::text(StatusCode::OK, CONTENT_TYPE, text)
    }

    /// `lost_records` is the access log's count, if there is one.
    pub async fn proxy_page(
        &self,
        probe: &Probe,
        lost_records: Option<&AtomicU64>,
        certificates: Vec<Certificate>,
    ) -> Reply {
        self.page(async |page| {
            page.add("rocketmq_proxy_up", "Always 1.", [(Labels::one("proxy_mode", "cluster"), 1u64)]).await;
            ready(page, health::of_proxy(probe).await.is_ok()).await;
            if let Some(gauges) = probe.gauges().await {
                clients::write(page, &gauges, Default::default()).await;
            }
            if let Some(count) = lost_records {
                let help = "Records of the access log that could not be written.";
                page.one("rmq_shard_access_log_lost_total", help, count.load(Ordering::Relaxed)).await;
            }
            page.drop_common_labels();
            security::certificates(page, certificates).await;
        })
        .await
    }
}

/// Between two roles, it has only what outlasts a life.
pub(super) async fn page(monitor: &Monitor) -> Reply {
    let write = async |page: &mut Page| {
        let read = monitor.while_serving(async |broker, probe| Reading::of(broker, probe).await).await;
        ready(page, read.as_ref().is_some_and(|it| health::of_role(it.replicas(monitor)).is_ok())).await;
        let mut quotas = Vec::new();
        if let Some(mut read) = read {
            quotas = std::mem::take(&mut read.quotas);
            shards::replicas(page, read.replicas(monitor)).await;
            if !monitor.config.mqtt.is_empty() {
                mqtt::write(page, read.mqtt).await;
            }
            read.write(page).await;
        }
        security::write(page, monitor, quotas).await;
    };
    monitor.scraper.page(write).await
}

async fn ready(page: &mut Page, is_ready: bool) {
    page.one("rmq_shard_ready", "1 while /readyz succeeds.", u64::from(is_ready)).await;
}

/// All that the cores are asked. It does not keep the broker alive while the page is written.
struct Reading {
    catalog: Arc<Catalog>,
    permission: u32,
    is_follower: bool,
    gauges: Gauges,
    gateway: Option<GatewayGauges>,
    connections: Connections,
    counters: Vec<(Counted, Spread)>,
    /// Only a master has these two, so that a sum over a group's members counts each message once.
    lags: Vec<GroupLag>,
    waits: Option<WaitGauges>,
    /// Those two were not ready in time.
    is_partial: bool,
    quotas: Vec<QuotaUse>,
    mqtt: rmq_broker::mqtt::Totals,
}

impl Reading {
    /// One part after another, so that a core has one slice to do in each of its turns.
    async fn of(broker: &Broker, probe: &Probe) -> Self {
        let is_follower = broker.is_follower();
        let indexed = async {
            (
                if is_follower { Vec::new() } else { broker.lags_with_lite_topics().await },
                broker.waits().await,
            )
        };
        let indexed = timeout(INDEX_PATIENCE, indexed).await;
        let (is_partial, (lags, waits)) = (indexed.is_err(), indexed.unwrap_or_default());
        Self {
            gauges: broker.gauges().await,
            gateway: probe.gauges().await,
            connections: broker.connections().await,
            counters: broker.counters().await,
            lags,
            waits,
            is_partial,
            quotas: broker.quota_uses(),
            mqtt: broker.run_on(0, async |core| core.mqtt_totals().await).await,
            catalog: broker.catalog(),
            permission: broker.settings().tuning.get().permission,
            is_follower,
        }
    }

    fn replicas(&self, monitor: &Monitor) -> Replicas {
        readings::replicas(&monitor.config.replication.mode, self.is_follower, &self.gauges.replication)
    }

    async fn write(self, page: &mut Page) {
        let catalog = &self.catalog;
        page.one("rocketmq_broker_permission", "4 to read, and 2 to write.", u64::from(self.permission))
            .await;
        page.one("rocketmq_topic_number", "Topics.", catalog.topic_count()).await;
        page.one("rocketmq_consumer_group_number", "Consumer groups.", catalog.group_count()).await;
        let help = "1 if this page lacks the lags and waits, which took too long.";
        page.one("rmq_shard_scrape_partial", help, u64::from(self.is_partial)).await;
        shards::write(page, &self.gauges).await;
        if let Some(gateway) = &self.gateway {
            clients::write(page, gateway, self.connections).await;
        }
        topics::counters(page, catalog, &self.counters).await;
        topics::lags(page, catalog, self.lags).await;
        if let Some(waits) = &self.waits {
            topics::waits(page, catalog, waits).await;
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
