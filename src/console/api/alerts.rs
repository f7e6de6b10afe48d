//! The alerts that stand, and how often each rule has fired.

use rmq_guard::alert::Rule;
use serde_json::json;

use crate::console::refusal::Outcome;
use crate::console::request::Request;

pub(in crate::console) async fn list(request: &Request<'_>) -> Outcome {
    let Some((watch, now)) = request.monitor.watch() else {
        return Ok(json!({ "isEnabled": false, "firing": [], "rules": [] }));
    };
    let firing = watch.firing().map(|(notice, since)| {
        let for_ms = now.saturating_sub(since).as_millis() as u64;
        json!({ "rule": notice.rule.name(), "subject": notice.subject, "text": notice.text, "forMs": for_ms })
    });
    let rules = Rule::ALL.map(|rule| {
        let figures = watch.figures(rule);
        json!({ "rule": rule.name(), "firing": figures.firing, "fired": figures.fired })
    });
    Ok(json!({ "isEnabled": true, "firing": Vec::from_iter(firing), "rules": rules }))
}
