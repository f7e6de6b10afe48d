//! Turns a message that waits in one of RocketMQ's own topics into one that waits in ours.

use std::collections::BTreeMap;

use rmq_broker::WaitSettings;
use rmq_engine::catalog::Catalog;
use rmq_wire::message::{Message, PROPERTIES_BYTES_MAX, property, sys_flag};

use crate::catalog::{place_of, widen};
use crate::survey::queues::QUEUE_IDS;
use crate::survey::{Survey, Wait, destination, halves, number, timers};
use crate::{Findings, Result, Source};

/// What RocketMQ adds to a message while it waits.
const ITS_OWN: &[&str] = &[
    property::REAL_TOPIC,
    property::REAL_QID,
    timers::ROLL_TIMES,
    timers::ROLL_LABEL,
    timers::ENQUEUE_MS,
    timers::DEQUEUE_MS,
];
const ITS_OWN_IN_A_HALF: &[&str] = &[
    property::REAL_TOPIC,
    property::REAL_QID,
    property::TRANSACTION_ID,
    property::TRANSACTION_CHECK_TIMES,
    halves::FIRST_OFFSET,
];
/// What the broker may add to the properties of a half message.
const LATER_PROPERTIES_BYTES: usize = 512;
/// The year 2248. Timers are filed by due time, which must stay within their numbering.
const DUE_MS_MAX: i64 = 1 << 43;
const IMMUNITY_SECONDS_MAX: i64 = 7 * 24 * 3600;

/// Keeps those of the survey's waiting messages that have a queue to go to, and names the rest.
pub(crate) fn admit(
    source: &Source,
    survey: &mut Survey,
    catalog: &mut Catalog,
    findings: &mut Findings,
) -> Result<()> {
    let (mut reader, mut homeless) = (source.log.reader(), BTreeMap::<String, u64>::new());
    for waiting in std::mem::take(&mut survey.waiting) {
        let message = reader.message_at(waiting.position)?;
        let mut lose = |why: &str| {
            findings.loss(format!(
                "{}: a waiting message is not carried, as {why}",
                source.log.locate(waiting.position)
            ));
        };
        let Some((topic, queue_id)) = destination(&message).filter(|(_, id)| QUEUE_IDS.contains(id)) else {
            lose("it names no queue");
            continue;
        };
        let is_half = matches!(waiting.wait, Wait::Verdict { .. });
        if catalog.topic(topic).is_none()
            && survey.queues.topics.get(topic).is_none_or(|it| it.queues.is_empty())
        {
            *homeless.entry(topic.into()).or_default() += 1;
        } else if is_half && message.properties.len() > PROPERTIES_BYTES_MAX - LATER_PROPERTIES_BYTES {
            lose("its properties leave no room for its verdict");
        } else if widen(catalog, topic, queue_id as u32 + 1).is_err()
            || place_of(catalog, topic, queue_id).is_none()
        {
            lose(&format!("queue {queue_id} of {topic} is not"));
        } else {
            survey.body_bytes_max = survey.body_bytes_max.max(message.body.len());
            survey.waiting.push(waiting);
        }
    }
    for (topic, count) in homeless {
        findings.note(format!(
            "{count} messages wait for the topic {topic}, which does not exist; they are left behind"
        ));
    }
    Ok(())
}

/// The properties with which a consumer is to see it.
pub(crate) fn properties(message: &Message, wait: Wait) -> String {
    let dropped = if matches!(wait, Wait::Verdict { .. }) { ITS_OWN_IN_A_HALF } else { ITS_OWN };
    property::edited(message.properties, dropped, &[])
}

/// For a message that was admitted. Its `prepared_position` is its due time, or that of its next check.
pub(crate) fn convert<'a>(
    message: &Message<'a>,
    wait: Wait,
    properties: &'a str,
    settings: &WaitSettings,
) -> Option<Message<'a>> {
    let (topic, queue_id) = destination(message)?;
    let (due_ms, sys_flag) = match wait {
        Wait::Level { due_ms } | Wait::Timer { due_ms } => (due_ms, message.sys_flag),
        Wait::Verdict { .. } => {
            let immunity = number(message, property::CHECK_IMMUNITY_TIME_IN_SECONDS).unwrap_or(0);
            let now_ms = rmq_runtime::now_ms();
            let immune_until_ms =
                message.born_at_ms.min(now_ms) + immunity.clamp(0, IMMUNITY_SECONDS_MAX) * 1000;
            let sys_flag = message.sys_flag & !sys_flag::TRANSACTION_MASK | sys_flag::TRANSACTION_PREPARED;
            (immune_until_ms.max(now_ms + settings.check_after.as_millis() as i64), sys_flag)
        }
    };
    Some(Message { topic, queue_id, sys_flag, properties, prepared_position: mark(due_ms), ..*message })
}

pub(crate) fn mark(due_ms: i64) -> u64 {
    due_ms.clamp(0, DUE_MS_MAX) as u64
}
