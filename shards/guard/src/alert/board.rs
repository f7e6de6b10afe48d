//! Which alerts stand. One fires once, and is resolved when its finding has been absent for a whole window.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Finding, Notice, Rule, RuleFigures};
use crate::audit::MANY;

/// For each rule. Further subjects share one alert, so a flood of them cannot flood the log or the webhook.
pub(super) const SUBJECTS_MAX: usize = 32;

struct Alert {
    first_found: Duration,
    last_found: Duration,
    is_firing: bool,
    text: String,
}

#[derive(Default)]
struct Column {
    alerts: BTreeMap<String, Alert>,
    fired: u64,
}

#[derive(Default)]
pub(super) struct Board([Column; Rule::ALL.len()]);

impl Board {
    pub fn update(&mut self, findings: Vec<Finding>, window: Duration, now: Duration) -> Vec<Notice> {
        for Finding { rule, mut subject, mut text } in findings {
            let alerts = &mut self.0[rule as usize].alerts;
            if alerts.len() >= SUBJECTS_MAX && !alerts.contains_key(&subject) {
                (subject, text) =
                    (MANY.into(), format!("there are more than {SUBJECTS_MAX}; for one, {text}"));
            }
            let new = || Alert { first_found: now, last_found: now, is_firing: false, text: String::new() };
            let alert = alerts.entry(subject).or_insert_with(new);
            (alert.last_found, alert.text) = (now, text);
        }
        let mut notices = Vec::new();
        for (rule, Column { alerts, fired }) in Rule::ALL.into_iter().zip(&mut self.0) {
            alerts.retain(|subject, alert| {
                let (stays, is_firing) = match alert.is_firing {
                    true => (now - alert.last_found < window, now - alert.last_found < window),
                    false if alert.last_found < now => (false, false),
                    false => (true, now - alert.first_found >= rule.patience(window)),
                };
                if std::mem::replace(&mut alert.is_firing, is_firing) != is_firing {
                    *fired += u64::from(is_firing);
                    notices.push(Notice {
                        rule,
                        subject: subject.clone(),
                        is_firing,
                        text: alert.text.clone(),
                    });
                }
                stays
            });
        }
        notices
    }

    pub fn firing(&self) -> impl Iterator<Item = (Notice, Duration)> {
        Rule::ALL.into_iter().zip(&self.0).flat_map(|(rule, column)| {
            column.alerts.iter().filter(|(_, alert)| alert.is_firing).map(move |(subject, alert)| {
                (
                    Notice { rule, subject: subject.clone(), is_firing: true, text: alert.text.clone() },
                    alert.first_found,
                )
            })
        })
    }

    pub fn figures(&self, rule: Rule) -> RuleFigures {
        let Column { alerts, fired } = &self.0[rule as usize];
        RuleFigures { firing: alerts.values().filter(|alert| alert.is_firing).count() as u64, fired: *fired }
    }
}
