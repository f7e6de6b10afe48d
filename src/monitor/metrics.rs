//! `/metrics`, in Prometheus's text format. `docs/alerts.md` lists them.

use std::fmt::{Display, Write};

use rmq_guard::alert::Rule;

use super::Monitor;
use super::webhook::Webhook;

#[derive(Default)]
struct Page(String);

impl Page {
    /// A name that ends in `_total` is a counter's. Each sample has the value of `label`, if there is one.
    fn add<T: Display>(
        &mut self,
        (name, label): (&str, &str),
        help: &str,
        samples: impl IntoIterator<Item = (String, T)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP rmq_shard_{name} {help}\n# TYPE rmq_shard_{name} {kind}");
        for (text, value) in samples {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels = if label.is_empty() { String::new() } else { format!("{{{label}=\"{text}\"}}") };
            let _ = writeln!(self.0, "rmq_shard_{name}{labels} {value}");
        }
    }

    fn add_one(&mut self, name: &str, help: &str, value: u64) {
        self.add((name, ""), help, [(String::new(), value)]);
    }
}

pub(super) fn page(monitor: &Monitor) -> String {
    let (mut page, readings) = (Page::default(), monitor.read());
    let rules = monitor
        .watch
        .iter()
        .flat_map(|watch| Rule::ALL.map(|rule| (rule.name(), watch.borrow().figures(rule))));
    let rules = Vec::from_iter(rules);
    page.add(
        ("alerts_firing", "rule"),
        "Alerts that stand now.",
        rules.iter().map(|&(name, it)| (name.into(), it.firing)),
    );
    page.add(
        ("alerts_total", "rule"),
        "Alerts that have fired.",
        rules.iter().map(|&(name, it)| (name.into(), it.fired)),
    );
    let lost = monitor.webhook.as_ref().map_or(0, Webhook::lost_count);
    page.add_one("webhook_lost_total", "Notices that never reached the webhook.", lost);
    page.add_one("denials_total", "Requests and handshakes that were denied.", monitor.denial_count.get());
    page.add_one("audit_stored_total", "Audit records that were stored.", readings.trail.stored);
    page.add_one("audit_waiting", "Audit records that wait in memory.", readings.trail.waiting);
    page.add_one("audit_lost_total", "Audit records that could not wait.", readings.trail.lost);
    let certificates = readings.certificates.into_iter().map(|it| (it.name, it.seconds_left));
    page.add(("certificate_seconds_left", "file"), "Until a certificate expires.", certificates);

    let quotas = monitor.broker.borrow().upgrade().map(|broker| broker.quota_uses()).unwrap_or_default();
    let each = |value: fn(&rmq_wire::body::QuotaUse) -> u64| {
        quotas
            .iter()
            .map(move |it| (format!("{:?}:{}", it.quota.subject.kind, it.quota.subject.name), value(it)))
    };
    page.add(("quota_slowed_total", "subject"), "Requests that a quota has held back.", each(|it| it.slowed));
    page.add(("quota_refused_total", "subject"), "Requests that a quota has refused.", each(|it| it.refused));
    page.0
}

#[test]
fn a_users_text_stays_one_label() {
    let mut page = Page::default();
    page.add(("x", "file"), "", [("a\"} 1\nb\\".to_owned(), 2)]);
    assert_eq!(page.0.lines().last(), Some(r#"rmq_shard_x{file="a\"} 1\nb\\"} 2"#));
}
