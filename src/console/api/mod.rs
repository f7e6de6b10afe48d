//! The routes' handlers, by subject. Each runs once its route's permission has been checked.

pub(super) mod alerts;
pub(super) mod audit;
pub(super) mod cluster;
pub(super) mod dead_letters;
mod diagnosis;
pub(super) mod groups;
pub(super) mod light;
mod lite;
pub(super) mod messages;
pub(super) mod mqtt;
pub(super) mod offsets;
pub(super) mod overview;
pub(super) mod pending;
pub(super) mod redrive;
pub(super) mod session;
mod shown;
pub(super) mod story;
pub(super) mod topics;
pub(super) mod users;

pub(super) use diagnosis::Standstills;
use rmq_broker::{Bookmark, BrokerError, Figures, Flow};
use rmq_engine::catalog::{Group, Topic};
use rmq_wire::name;
use serde_json::{Value, json};

use super::refusal::Refusal;
use super::request::Request;

/// Between yields.
const SLICE_FLOWS: usize = 256;

fn find_topic<'a>(request: &'a Request, topic: &str) -> Result<&'a Topic, BrokerError> {
    name::check_topic(topic)?;
    request.catalog.topic(topic).ok_or_else(|| BrokerError::NoTopic(topic.into()))
}

/// The one in the path.
fn find_group<'a>(request: &'a Request) -> Result<&'a Group, BrokerError> {
    name::check_group(request.group())?;
    request.catalog.group(request.group()).ok_or_else(|| BrokerError::NoGroup(request.group().into()))
}

/// A time, or a `next` that an earlier page gave.
fn bookmark(request: &Request, parameter: &str) -> Result<Option<Bookmark>, Refusal> {
    let read = |text: &str| {
        let (time, position) = text.split_once('_').unwrap_or((text, "0"));
        Some((time.parse().ok().filter(|&time_ms: &i64| time_ms >= 0)?, position.parse().ok()?))
    };
    let invalid = || {
        Refusal::invalid(format!("{parameter} must be milliseconds since 1970, or an earlier page's next"))
    };
    request.text(parameter).map(|text| read(text).ok_or_else(invalid)).transpose()
}

/// Takes `limit + 1` marks at most, and leaves a page. Gives the last of them if there are more.
fn cut<T: Copy>(marks: &mut Vec<T>, limit: usize) -> Option<T> {
    let has_more = marks.len() > limit;
    marks.truncate(limit);
    marks.last().copied().filter(|_| has_more)
}

fn next(mark: Option<Bookmark>) -> Value {
    json!(mark.map(|(time_ms, position)| format!("{time_ms}_{position}")))
}

/// Over the last ten seconds.
#[derive(Clone, Copy, Default)]
struct Rate {
    messages: f64,
    bytes: f64,
}

async fn rates(request: &Request<'_>, flows: Vec<Flow>) -> Result<Vec<Rate>, Refusal> {
    let read = async move |agent: rmq_gateway::Agent| {
        let mut rates = Vec::with_capacity(flows.len());
        for slice in flows.chunks(SLICE_FLOWS) {
            for &flow in slice {
                let Figures { ten_seconds: window, .. } = agent.core.traffic(flow).await;
                let bytes = window.amount.bytes as f64 / window.seconds.max(1.0);
                rates.push(Rate { messages: window.amount.messages as f64 / window.seconds.max(1.0), bytes });
            }
            rmq_runtime::yield_now().await;
        }
        Ok(rates)
    };
    request.on_core(read).await
}
