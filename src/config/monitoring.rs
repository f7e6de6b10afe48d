//! The keys of the audit trail, the alerts and the HTTP port.

use std::net::SocketAddr;
use std::time::Duration;

use rmq_engine::catalog::Retention;
use rmq_guard::access::Secret;
use rmq_guard::alert::Limits;

use super::metrics::{self, Metrics};
use super::settings::Settings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monitoring {
    /// How long the audit trail is kept, if there is one.
    pub audit_time: Option<Duration>,
    pub alerts: Option<Limits>,
    pub webhook: Option<Webhook>,
    /// `None` if `metricsPromExporterPort` is 0.
    pub http: Option<SocketAddr>,
    pub metrics: Metrics,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webhook {
    /// It often has a token in it.
    pub url: Secret,
    /// In PEM form. Without them, the web's usual CAs are trusted.
    pub roots: Option<Vec<u8>>,
}

pub fn resolve(settings: &mut Settings) -> Monitoring {
    let audit_time = match Retention::parse(&settings.text("auditReserveTime")) {
        Some(Retention::Own(time)) => Some(time),
        _ => {
            settings.refuse("auditReserveTime", "must be hours, or a number with s, m, h or d, such as 90d");
            None
        }
    };
    let limits = Limits {
        window: Duration::from_secs(settings.integer("alertWindowSeconds")),
        export_messages: settings.integer("alertExportMessages"),
        export_bytes: settings.integer("alertExportBytes"),
        denials: settings.integer("alertDenials"),
        traffic_factor: settings.integer("alertTrafficFactor"),
        traffic_rate_min: settings.integer("alertTrafficRateMin"),
        deletions: settings.integer("alertDeletions"),
        lag_messages: settings.integer("alertLagMessages"),
        disk_percent: settings.integer("alertDiskPercent"),
        certificate_days: settings.integer("alertCertificateDays"),
    };
    let [cluster, name, host] =
        ["brokerClusterName", "brokerName", "brokerIP1"].map(|key| settings.text(key));
    let (http, metrics) = metrics::resolve(settings, [&cluster, "broker", &name], &host);
    Monitoring {
        audit_time: audit_time.filter(|_| settings.bool("auditEnable")),
        alerts: settings.bool("alertEnable").then_some(limits),
        webhook: webhook(settings),
        http,
        metrics,
    }
}

fn webhook(settings: &mut Settings) -> Option<Webhook> {
    const ROOTS_KEY: &str = "alertWebhookTrustCertPath";
    let url = Some(settings.text("alertWebhookUrl")).filter(|url| !url.is_empty())?;
    let is_web = |uri: hyper::Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    if !url.parse().is_ok_and(is_web) {
        settings.refuse("alertWebhookUrl", "must be a URL that begins with http:// or https://");
    }
    let roots = Some(settings.text(ROOTS_KEY)).filter(|path| !path.is_empty()).and_then(|path| {
        let text = super::sources::read(path.as_ref(), "certificates")
            .map_err(|fault| settings.problems.push(fault))
            .ok()?;
        if !text.contains("-----BEGIN CERTIFICATE-----") {
            settings.refuse(ROOTS_KEY, "holds no certificate in PEM form");
        }
        Some(text.into_bytes())
    });
    Some(Webhook { url: Secret::new(url), roots })
}
