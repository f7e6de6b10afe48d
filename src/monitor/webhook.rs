//! Posts alerts to the operator's URL, in order, from a thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result};
use rmq_guard::alert::Notice;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Error};

use crate::config::{self, Config};

/// Further notices are dropped, and counted.
const WAITING_MAX: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The waits double from the first, so the tries span about eight minutes.
const TRIES_MAX: u32 = 11;
const FIRST_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Webhook {
    waiting: SyncSender<String>,
    lost_count: Arc<AtomicU64>,
}

impl Webhook {
    pub fn start(settings: &config::Webhook) -> Result<Self> {
        let ((waiting, notices), lost_count) =
            (mpsc::sync_channel::<String>(WAITING_MAX), Arc::<AtomicU64>::default());
        let (agent, url, lost) = (agent(settings)?, settings.url.clone(), lost_count.clone());
        let deliver_all = move || {
            for notice in notices {
                if !deliver(&agent, url.expose(), &notice) {
                    lost.fetch_add(1, Ordering::Relaxed);
                }
            }
        };
        std::thread::Builder::new().name("webhook".into()).spawn(deliver_all)?;
        Ok(Self { waiting, lost_count })
    }

    pub fn post(&self, notice: &Notice, config: &Config) {
        let body = serde_json::json!({
            "rule": notice.rule.name(),
            "status": notice.status(),
            "subject": notice.subject,
            "text": notice.text,
            "broker": config.broker_name,
            "node": config.advertised_address,
            "timeMs": rmq_runtime::now_ms(),
        });
        if self.waiting.try_send(body.to_string()).is_err() {
            self.lost_count.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn lost_count(&self) -> u64 {
        self.lost_count.load(Ordering::Relaxed)
    }
}

fn agent(settings: &config::Webhook) -> Result<Agent> {
    let mut tls = TlsConfig::builder();
    if let Some(pem) = &settings.roots {
        let items = ureq::tls::parse_pem(pem)
            .collect::<Result<Vec<_>, _>>()
            .context("cannot read alertWebhookTrustCertPath")?;
        let roots = items.into_iter().filter_map(|item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        });
        tls = tls.root_certs(RootCerts::new_with_certs(&Vec::from_iter(roots)));
    }
    let config =
        Agent::config_builder().timeout_global(Some(TIMEOUT)).max_redirects(0).http_status_as_error(false);
    Ok(config.proxy(None).tls_config(tls.build()).build().into())
}

fn deliver(agent: &Agent, url: &str, notice: &str) -> bool {
    for attempt in 0..TRIES_MAX {
        let cause = match agent.post(url).content_type("application/json").send(notice) {
            Ok(response) if response.status().is_success() => return true,
            Ok(response) => format!("it answers {}", response.status()),
            // The other errors may quote the URL.
            Err(error @ (Error::Io(_) | Error::Timeout(_) | Error::HostNotFound | Error::Rustls(_))) => {
                error.to_string()
            }
            Err(_) => "the call failed".into(),
        };
        if attempt + 1 == TRIES_MAX {
            tracing::error!("giving up on an alert for alertWebhookUrl: {cause}");
            break;
        } else if attempt == 0 {
            tracing::warn!("cannot post an alert to alertWebhookUrl: {cause}. Trying again");
        }
        std::thread::sleep(FIRST_WAIT * (1 << attempt));
    }
    false
}
