//! Watches one broker through all its roles, on the control thread: the alerts, and the HTTP port that shows them.

pub mod health;
pub mod http;
pub mod metrics;
mod readings;
mod routes;
mod webhook;

use std::cell::{Cell, Ref, RefCell};
use std::convert::Infallible;
use std::future::pending;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use async_channel::Receiver;
pub use readings::certificates;
use rmq_broker::Broker;
use rmq_gateway::meters::Probe;
use rmq_guard::alert::{Notice, Readings, Watch};
use rmq_guard::audit::{self, Kind, Outcome, Record, Subject, Sums, Trail};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use webhook::Webhook;

use crate::config::Config;
use crate::console::Console;

const AUDIT_PERIOD: Duration = Duration::from_secs(1);
/// The rules are checked once for all the records that come within this.
const GATHERING: Duration = Duration::from_millis(100);
const READINGS_PER_WINDOW: u32 = 12;
const READING_PERIOD_MAX: Duration = Duration::from_secs(5);

pub struct Monitor {
    config: Config,
    pub console: Console,
    /// With the records that the cores publish. `None` if neither the trail nor the alerts are on.
    trail: Option<(Trail, Receiver<Vec<Record>>)>,
    started: Instant,
    /// The life that serves now.
    broker: RefCell<Weak<Broker>>,
    probe: RefCell<Option<Probe>>,
    life_ended: Notify,
    scraper: metrics::Scraper,
    readings: RefCell<Readings>,
    watch: Option<RefCell<Watch>>,
    webhook: Option<Webhook>,
    /// The HTTP port's denials.
    sums: RefCell<Sums>,
    denial_count: Cell<u64>,
}

impl Monitor {
    pub fn new(config: &Config) -> Result<Rc<Self>> {
        let (settings, node) = (&config.monitoring, config.advertised_address.clone());
        let is_stored = settings.audit_time.is_some();
        let trail = audit::Settings { node, is_stored, period: AUDIT_PERIOD };
        Ok(Rc::new(Self {
            trail: (is_stored || settings.alerts.is_some()).then(|| Trail::new(trail)),
            started: Instant::now(),
            broker: RefCell::default(),
            probe: RefCell::default(),
            life_ended: Notify::new(),
            scraper: metrics::Scraper::new(&settings.metrics),
            readings: readings::without_a_life(config).into(),
            watch: settings.alerts.map(|limits| Watch::new(limits, Duration::ZERO).into()),
            webhook: settings.webhook.as_ref().map(Webhook::start).transpose()?,
            sums: RefCell::default(),
            denial_count: Cell::new(0),
            config: config.clone(),
            console: Console::default(),
        }))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The life that serves now. It cannot end while this is held.
    pub fn broker(&self) -> Option<Arc<Broker>> {
        self.broker.borrow().upgrade()
    }

    /// With the time by its clock. `None` while the alerts are off.
    pub fn watch(&self) -> Option<(Ref<'_, Watch>, Duration)> {
        self.watch.as_ref().map(|watch| (watch.borrow(), self.started.elapsed()))
    }

    pub fn trail(&self) -> Option<&Trail> {
        self.trail.as_ref().map(|(trail, _)| trail)
    }

    pub async fn run(&self, listener: Option<TcpListener>) -> Infallible {
        tokio::select! {
            never = self.keep_watch() => never,
            never = http::serve(self, &self.config.perimeter.tls, listener) => never,
        }
    }

    async fn keep_watch(&self) -> Infallible {
        let Some((trail, feed)) = &self.trail else { return pending().await };
        let access = &self.config.access;
        let settings = format!(
            "users={} permissions={} {}",
            access.authenticates, access.authorizes, self.config.perimeter.tls
        );
        self.post(Kind::Config, "Start", "", &settings);
        let files_version = || access.files.as_ref().map_or(0, |files| files.version());
        let mut seen_version = 0;
        loop {
            let first = timeout(self.reading_period(), feed.recv()).await.ok().and_then(Result::ok);
            if first.is_some() {
                sleep(GATHERING).await;
            }
            if std::mem::replace(&mut seen_version, files_version()) != seen_version {
                self.post(Kind::Permission, "ReloadAccounts", "", "");
            }
            trail.post_all(self.sums.borrow_mut().drain(false));
            for records in first.into_iter().chain(std::iter::from_fn(|| feed.try_recv().ok())) {
                let denials = records.iter().filter(|record| record.kind == Kind::Denial);
                self.denial_count.update(|count| count + denials.map(|record| record.count).sum::<u64>());
                self.watch.iter().for_each(|watch| watch.borrow_mut().observe(&records));
            }
            if let Some(watch) = &self.watch {
                let notices = watch.borrow_mut().check(&self.read(), self.started.elapsed());
                notices.iter().for_each(|notice| self.tell(notice));
            }
        }
    }

    /// How often the broker's state is read, and how long the rules go unchecked while there are no records.
    fn reading_period(&self) -> Duration {
        let period = self.config.monitoring.alerts.map(|limits| limits.window / READINGS_PER_WINDOW);
        period.map_or(READING_PERIOD_MAX, |period| period.min(READING_PERIOD_MAX))
    }

    fn tell(&self, notice: &Notice) {
        let (rule, text) = (notice.rule.name(), crate::cli::printable(notice.text.as_bytes()));
        match notice.is_firing {
            true => tracing::warn!("alert {rule}: {text}"),
            false => tracing::info!("alert {rule} is resolved; it was: {text}"),
        }
        self.post(Kind::Alert, rule, &notice.subject, &format!("{}: {}", notice.status(), notice.text));
        self.webhook.iter().for_each(|webhook| webhook.post(notice, &self.config));
    }

    fn post(&self, kind: Kind, action: &'static str, resource: &str, detail: &str) {
        let subject = Subject { kind, action, resource, ..Subject::default() };
        self.trail().inspect(|trail| trail.post(Record::new(subject, Outcome::Ok).with_detail(detail)));
    }
}
