//! Turns what a client sent into what is stored: the properties, and whether the message must wait.

use std::cell::RefCell;

use rmq_engine::waits::bucket_of;
use rmq_engine::waits::delay::{Delays, Wait};
use rmq_store::Terms;
use rmq_wire::grpc::property::MESSAGE_GROUP;
use rmq_wire::message::{Message, PROPERTIES_BYTES_MAX, property, sys_flag};

use crate::shard::now_ms;
use crate::waits::HALVES;
use crate::{BrokerError, Core, Delivery, Settings};

/// What the broker may add to a waiting message's properties, then or later.
const LATER_PROPERTIES_BYTES: usize = 512;
/// Of them, what `DELAY` may take.
const LEVEL_BYTES: usize = 16;
/// A half message keeps those of its topic that follow it on the disk, so it may not wait for ever.
const IMMUNITY_SECONDS_MAX: i64 = 7 * 24 * 3600;

pub(super) struct Composed<'a> {
    pub properties: &'a str,
    pub terms: Terms<'a>,
    /// It has a property that can make it wait.
    pub may_wait: bool,
    /// It has a message group.
    pub is_ordered: bool,
    /// The names that it lists, between commas.
    pub light_queues: &'a str,
}

/// Where and how a message waits.
pub(super) struct Hold {
    /// Of the held queue.
    pub number: u32,
    pub mark: i64,
    pub properties: String,
}

impl Core {
    #[cold]
    pub(super) fn hold(&self, message: &Message, delivery: Delivery) -> Result<Option<Hold>, BrokerError> {
        let (settings, now_ms) = (&self.tunables().waits, now_ms());
        let wait = match delivery {
            Delivery::AtOnce => return Ok(None),
            Delivery::After { delay_ms } => Wait::Level { due_ms: now_ms + delay_ms },
            Delivery::AsAsked => {
                settings.delays.wait_of(message.properties, message.reconsume_times > 0, now_ms)?
            }
        };
        let flag = message.sys_flag & sys_flag::TRANSACTION_MASK;
        if wait == Wait::None && !matches!(flag, 0 | sys_flag::TRANSACTION_COMMIT) {
            return Err(BrokerError::IllegalMessage(
                "the sysFlag of a half message needs the property TRAN_MSG=true".into(),
            ));
        }

        let hold = match wait {
            Wait::None => return Ok(None),
            Wait::Verdict => self.hold_half(message, now_ms)?,
            Wait::Level { due_ms } => {
                use property::*;
                let last = settings.delays.levels.len();
                let level =
                    message.property(DELAY).and_then(|text| text.parse().ok()).unwrap_or(last).min(last);
                let properties = edited(
                    message.properties,
                    &[TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS],
                    &[(DELAY, &level.to_string())],
                );
                Hold { number: bucket_of(due_ms), mark: due_ms, properties }
            }
            Wait::Timer { due_ms } => {
                let properties = property::edited(
                    message.properties,
                    &[],
                    &[(property::TIMER_OUT_MS, &due_ms.to_string())],
                );
                Hold { number: bucket_of(due_ms), mark: due_ms, properties }
            }
        };
        let limit = match (delivery, wait) {
            (Delivery::After { .. }, _) => PROPERTIES_BYTES_MAX,
            (_, Wait::Level { .. }) => PROPERTIES_BYTES_MAX - LATER_PROPERTIES_BYTES + LEVEL_BYTES,
            _ => PROPERTIES_BYTES_MAX - LATER_PROPERTIES_BYTES,
        };
        check_length(&hold.properties, limit)?;
        Ok(Some(hold))
    }

    fn hold_half(&self, message: &Message, now_ms: i64) -> Result<Hold, BrokerError> {
        let settings = &self.tunables().waits;
        if !settings.transactions {
            return Err(BrokerError::Forbidden(
                "this broker takes no transactions (rejectTransactionMessage)".into(),
            ));
        }
        if message.property(property::PGROUP).is_none() {
            return Err(BrokerError::IllegalMessage(
                "a half message needs its producer group in the property PGROUP".into(),
            ));
        }
        let immunity = message
            .property(property::CHECK_IMMUNITY_TIME_IN_SECONDS)
            .and_then(|text| text.parse::<i64>().ok());
        let wait_ms = match immunity {
            Some(seconds @ 0..=IMMUNITY_SECONDS_MAX) => seconds * 1000,
            Some(1..) => {
                return Err(BrokerError::IllegalMessage(format!(
                    "CHECK_IMMUNITY_TIME_IN_SECONDS may be at most {IMMUNITY_SECONDS_MAX}"
                )));
            }
            _ => settings.check_after.as_millis() as i64,
        };
        Ok(Hold { number: HALVES, mark: now_ms + wait_ms, properties: message.properties.into() })
    }
}

pub(crate) struct Composer {
    pub(super) suffix: String,
    pub(crate) send_bytes_max: usize,
    pub(crate) properties: RefCell<String>,
}

/// What the broker adds to every message.
pub(crate) fn suffix(settings: &Settings, trace_on: bool) -> String {
    let mut suffix = String::new();
    property::push(&mut suffix, property::MSG_REGION, &settings.region_id);
    property::push(&mut suffix, property::TRACE_ON, if trace_on { "true" } else { "false" });
    property::push(&mut suffix, property::CLUSTER, &settings.cluster_name);
    suffix
}

impl Composer {
    pub fn new(settings: &Settings) -> Self {
        let suffix = suffix(settings, settings.trace_on);
        Self { suffix, send_bytes_max: settings.send_bytes_max(), properties: RefCell::default() }
    }

    #[inline]
    pub(super) fn compose<'a>(
        sent: &'a str,
        add_unique_key: bool,
        suffix: &str,
        stored: &'a mut String,
    ) -> Result<Composed<'a>, BrokerError> {
        let is_ours = |name| {
            use property::*;
            matches!(name, MSG_REGION | TRACE_ON | CLUSTER | POP_CK | SENSITIVE_HOME)
        };
        let (mut terms, mut light_queues) = (Terms::default(), "");
        let (mut as_sent, mut may_wait, mut is_ordered) = (true, false, false);
        for (name, value) in property::pairs(sent) {
            if !terms.note(name, value) && name != property::WAIT {
                if name == property::INNER_MULTI_DISPATCH {
                    light_queues = value;
                }
                may_wait |= Delays::concerns(name);
                is_ordered |= name == MESSAGE_GROUP;
                as_sent &= !is_ours(name);
            }
        }
        stored.clear();
        if as_sent {
            stored.push_str(sent);
            if sent.as_bytes().last().is_some_and(|&last| last != 2) {
                stored.push('\u{2}');
            }
        } else {
            property::pairs(sent)
                .filter(|&(name, _)| !is_ours(name))
                .for_each(|(name, value)| property::push(stored, name, value));
        }
        let add_unique_key = add_unique_key && terms.unique_key.is_empty();
        if add_unique_key {
            property::push(stored, property::UNIQ_KEY, &format!("{:032X}", fastrand::u128(..)));
        }
        stored.push_str(suffix);
        check_length(stored, PROPERTIES_BYTES_MAX)?;
        Ok(Composed {
            properties: stored,
            terms: if add_unique_key { Terms::of(stored) } else { terms },
            may_wait,
            is_ordered,
            light_queues,
        })
    }
}

pub(crate) fn check_length(properties: &str, limit: usize) -> Result<(), BrokerError> {
    if properties.len() <= limit {
        return Ok(());
    }
    Err(BrokerError::IllegalMessage(format!(
        "the properties take {} bytes with the broker's own; keep them to {limit}",
        properties.len()
    )))
}
