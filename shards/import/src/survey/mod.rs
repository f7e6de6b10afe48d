//! The first reading of the log, which finds out what it holds.

pub(crate) mod halves;
pub(crate) mod pop;
pub(crate) mod queues;
pub(crate) mod timers;
pub(crate) mod topics;

use std::collections::BTreeMap;
use std::time::Duration;

use halves::Halves;
use pop::{Leases, Pops};
use queues::{Fate, Queues};
use rmq_wire::message::{Message, property};
use rmq_wire::name;
use timers::Timers;
use topics::{HALVES_TOPIC, INDEXED_HALVES_TOPIC, LEVELS_TOPIC, POP_LOG_PREFIX, Role, TIMERS_TOPIC};

use crate::source::Source;
use crate::source::commit_log::Step;
use crate::source::config::Config;
use crate::{Findings, Meter, Phase, Progress, Result};

/// A message that has not reached its queue yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiting {
    pub position: u64,
    pub wait: Wait,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    Level { due_ms: i64 },
    Timer { due_ms: i64 },
    Verdict { check_count: u32 },
}

pub(crate) struct Survey {
    pub queues: Queues,
    /// In the order of the log.
    pub waiting: Vec<Waiting>,
    pub leases: Leases,
    /// The offset and position of every message in POP's retry topics, by topic and queue.
    pub pop_retries: BTreeMap<(String, i32), Vec<(u64, u64)>>,
    /// Just past the start of the last message.
    pub end: u64,
    pub body_bytes_max: usize,
}

struct Surveyor<'a> {
    source: &'a Source,
    config: &'a Config,
    levels: &'a [Duration],
    findings: &'a mut Findings,
    survey: Survey,
    timers: Timers,
    halves: Halves,
    pops: Pops,
}

impl Survey {
    /// `levels` are the delay levels, for a store that lacks the due times.
    pub fn of(
        source: &Source,
        config: &Config,
        levels: &[Duration],
        findings: &mut Findings,
        progress: Progress,
    ) -> Result<Self> {
        let queues = Queues::read(source, config, findings)?;
        let (start, end) = (source.log.start(), source.log.end());
        let used_end = if queues.listed_end > start { queues.listed_end.min(end) } else { end };
        let mut meter = Meter::start(progress, Phase::Survey, used_end - start);
        let (waiting, leases, pop_retries, timers, halves, pops) = Default::default();
        let survey = Self { queues, waiting, leases, pop_retries, end: start, body_bytes_max: 0 };
        let mut surveyor = Surveyor { source, config, levels, findings, survey, timers, halves, pops };
        source.log.scan(u64::MAX, &mut |step| match step {
            Step::Message(message) => {
                meter.reach(message.position - start);
                surveyor.take_message(&message)
            }
            Step::Hole { position, next, cause, .. } => {
                surveyor.take_hole(position, next, cause);
                Ok(())
            }
        })?;
        meter.finish();

        let Surveyor { mut survey, timers, halves, pops, .. } = surveyor;
        survey.queues.finish(findings);
        survey.body_bytes_max = survey.body_bytes_max.max(survey.queues.compacted_body_bytes_max);
        survey.waiting.extend(timers.into_waiting().chain(halves.into_waiting(config)));
        survey.waiting.sort_unstable_by_key(|waiting| waiting.position);
        Ok(Self { leases: pops.into_leases(), ..survey })
    }
}

impl Surveyor<'_> {
    fn take_hole(&mut self, position: u64, next: Option<u64>, cause: &str) {
        let (place, listed_end) = (self.source.log.locate(position), self.survey.queues.listed_end);
        let may_be_torn = position >= listed_end && (listed_end > 0 || self.source.has_crashed());
        match next {
            None if may_be_torn => self.findings.note(format!(
                "{place}: the log ends in a write that a crash cut short, which RocketMQ would drop too"
            )),
            None => self.findings.loss(format!("{place}: {cause}, and no whole message follows")),
            Some(next) => {
                self.findings.loss(format!(
                    "{place}: {cause}; the next whole message is {} bytes on",
                    next - position
                ));
            }
        }
    }

    fn take_message(&mut self, message: &Message) -> Result<()> {
        let Self { source, config, survey, findings, .. } = self;
        survey.end = message.position + 1;
        let fate = survey.queues.judge(message, (source, config), findings)?;
        let role = &survey.queues.topics[message.topic].role;
        if *role != Role::Halves {
            self.halves.note_message(message);
        }
        if !matches!(role, Role::Levels | Role::Timers | Role::Halves) {
            self.timers.note_message(message);
        }
        let Fate::Served(entry) = fate else { return Ok(()) };
        if role.is_copied() {
            survey.body_bytes_max = survey.body_bytes_max.max(message.body.len());
        }
        let is_for_pop = || destination(message).is_some_and(|(topic, _)| topic.starts_with(POP_LOG_PREFIX));
        match role {
            Role::PopLog | Role::Timers if is_for_pop() => {
                if self.pops.add(message, config).is_none() {
                    let place = source.log.locate(message.position);
                    findings.loss(format!("{place}: a record of a POP receive or ack cannot be understood"));
                }
            }
            Role::Levels => self.timers.add_level(message, entry, self.levels, config),
            Role::Timers => self.timers.add_timer(message, config),
            Role::Halves => self.halves.add_half(message),
            Role::Verdicts => self.halves.add_verdicts(message),
            Role::PopRetries { .. } => {
                let copies = survey.pop_retries.entry((message.topic.into(), message.queue_id)).or_default();
                copies.push((message.queue_offset, message.position));
            }
            Role::Ordinary | Role::PopLog | Role::Internal | Role::Batches => {}
        }
        Ok(())
    }
}

/// The topic and queue that a message is for, which for one that waits are in its properties.
pub(crate) fn destination<'a>(message: &Message<'a>) -> Option<(&'a str, i32)> {
    if !matches!(
        message.topic,
        LEVELS_TOPIC | TIMERS_TOPIC | HALVES_TOPIC | INDEXED_HALVES_TOPIC | name::UNDECIDED_TOPIC
    ) {
        return Some((message.topic, message.queue_id));
    }
    Some((message.property(property::REAL_TOPIC)?, message.property(property::REAL_QID)?.parse().ok()?))
}

pub(crate) fn number(message: &Message, name: &str) -> Option<i64> {
    message.property(name)?.parse().ok()
}
