//! What mqadmin and dashboards ask about a broker that runs.

pub(super) mod connections;
pub(super) mod lite;
pub(super) mod progress;
pub(super) mod runtime;
pub(super) mod status;

use std::fmt::{self, Display, Write};

use rmq_wire::code::response;
use serde_json::{Value, json};

use super::Session;
use super::reply::{BODY_BYTES_MAX, Outcome, Refusal, Reply};

fn queue_name(session: Session, topic: &str, queue_id: usize) -> Value {
    json!({ "brokerName": session.core.settings().broker_name, "queueId": queue_id, "topic": topic })
}

/// A map whose keys are queues. As fastjson does, it writes them as objects, which is not standard JSON.
#[derive(Default)]
pub(super) struct ByQueue(String);

impl ByQueue {
    pub fn add(&mut self, session: Session, topic: &str, queue_id: usize, value: impl Display) {
        let comma = if self.0.is_empty() { "" } else { "," };
        let _ = write!(self.0, "{comma}{}:{value}", queue_name(session, topic, queue_id));
    }
}

impl Display for ByQueue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{{{}}}", self.0)
    }
}

fn check_size(bytes: usize) -> Result<(), Refusal> {
    let remark = "the answer is larger than any client accepts; ask for one group and topic at a time";
    if bytes > BODY_BYTES_MAX { Err(Refusal::new(response::SYSTEM_ERROR, remark)) } else { Ok(()) }
}

pub(super) fn body(text: String) -> Outcome {
    check_size(text.len()).map(|()| Reply::Body(text.into_bytes()))
}
