//! The metrics of alerts, the audit trail, certificates and quotas.

use rmq_guard::alert::{Certificate, Rule};
use rmq_wire::body::QuotaUse;

use super::text::{Labels, Page};
use crate::monitor::Monitor;
use crate::monitor::webhook::Webhook;

pub(super) async fn write(page: &mut Page, monitor: &Monitor, quotas: Vec<QuotaUse>) {
    page.drop_common_labels();
    let readings = monitor.read();
    let rules = monitor.watch.iter().flat_map(|watch| {
        Rule::ALL.map(|rule| (Labels::one("rule", rule.name()), watch.borrow().figures(rule)))
    });
    let rules = Vec::from_iter(rules);
    let (firing, fired) =
        (rules.iter().map(|it| (&it.0, it.1.firing)), rules.iter().map(|it| (&it.0, it.1.fired)));
    page.add("rmq_shard_alerts_firing", "Alerts that stand now.", firing).await;
    page.add("rmq_shard_alerts_total", "Alerts that have fired.", fired).await;
    let lost = monitor.webhook.as_ref().map_or(0, Webhook::lost_count);
    for (name, help, value) in [
        ("rmq_shard_webhook_lost_total", "Notices that never reached the webhook.", lost),
        ("rmq_shard_denials_total", "Requests and handshakes that were denied.", monitor.denial_count.get()),
        ("rmq_shard_audit_stored_total", "Audit records that were stored.", readings.trail.stored),
        ("rmq_shard_audit_waiting", "Audit records that wait in memory.", readings.trail.waiting),
        ("rmq_shard_audit_lost_total", "Audit records that could not wait.", readings.trail.lost),
    ] {
        page.one(name, help, value).await;
    }
    certificates(page, readings.certificates).await;

    let quotas = quotas.into_iter().map(|it| {
        (Labels::one("subject", format_args!("{:?}:{}", it.quota.subject.kind, it.quota.subject.name)), it)
    });
    let quotas = Vec::from_iter(quotas);
    let (slowed, refused) =
        (quotas.iter().map(|it| (&it.0, it.1.slowed)), quotas.iter().map(|it| (&it.0, it.1.refused)));
    page.add("rmq_shard_quota_slowed_total", "Requests that a quota has held back.", slowed).await;
    page.add("rmq_shard_quota_refused_total", "Requests that a quota has refused.", refused).await;
}

pub(super) async fn certificates(page: &mut Page, certificates: Vec<Certificate>) {
    let rows = certificates.into_iter().map(|it| (Labels::one("file", it.name), it.seconds_left));
    page.add("rmq_shard_certificate_seconds_left", "Until a certificate expires.", rows).await;
}
