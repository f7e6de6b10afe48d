//! All that the new store is to hold, decided before any of it is written.

pub(crate) mod positions;
pub(crate) mod waiting;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use positions::Positions;
use rmq_broker::Settings;
use rmq_broker::import::{Place, Target, new_catalog};
use rmq_engine::catalog::Catalog;
use rmq_store::QueueKey;

use crate::catalog::{add_groups, add_mappings, add_topics, place_of};
use crate::digest::Tally;
use crate::source::config::Config;
use crate::survey::{Survey, Wait};
use crate::{Findings, ImportError, Progress, Result, Source};

pub struct Plan {
    pub findings: Findings,
    pub(crate) source: Source,
    pub(crate) settings: Settings,
    pub(crate) survey: Survey,
    pub(crate) catalog: Catalog,
    /// Those that have had a message.
    pub(crate) queues: BTreeMap<QueueKey, PlannedQueue>,
    pub(crate) positions: Positions,
    totals: Totals,
}

pub(crate) struct PlannedQueue {
    pub place: Place,
    pub offsets: Range<u64>,
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    topics: usize,
    groups: usize,
    messages: u64,
    offsets: usize,
    delayed: usize,
    timers: usize,
    halves: usize,
    popped: usize,
}

pub struct Imported {
    pub findings: Findings,
    /// The file in the new store that keeps the findings and the totals.
    pub report: PathBuf,
}

impl Plan {
    /// Reads all of the source, and writes nothing.
    pub fn survey(source: Source, settings: Settings, progress: Progress) -> Result<Self> {
        let mut findings = Findings::default();
        let config = Config::read(&source, &mut findings)?;
        let levels = settings.tuning.get().waits.delays.levels.clone();
        let mut survey = Survey::of(&source, &config, &levels, &mut findings, progress)?;

        let mut catalog = new_catalog(&settings)?;
        add_mappings(&mut catalog, &config, &settings.broker_name, &mut findings);
        add_topics(&mut catalog, &config, &survey.queues, &mut findings);
        add_groups(&mut catalog, &config, &mut findings);
        waiting::admit(&source, &mut survey, &mut catalog, &mut findings)?;
        let mut queues = BTreeMap::new();
        for (name, topic) in survey.queues.topics.iter().filter(|(_, topic)| topic.role.is_copied()) {
            for (&id, queue) in &topic.queues {
                if let Some(place) = place_of(&catalog, name, id).filter(|_| queue.offsets.end > 0) {
                    queues.insert(
                        place.queue,
                        PlannedQueue { place, offsets: queue.offsets.clone(), tally: queue.tally },
                    );
                }
            }
        }
        let positions =
            Positions::plan((&source, &config), &mut survey, &mut catalog, &mut queues, &mut findings)?;
        if survey.body_bytes_max > settings.message_bytes_max {
            return Err(ImportError::MessageTooLarge(survey.body_bytes_max));
        }

        let mut totals = Totals {
            topics: survey.queues.topics.keys().filter(|name| catalog.topic(name).is_some()).count(),
            groups: config.groups.keys().filter(|name| catalog.group(name).is_some()).count(),
            messages: queues.values().map(|queue| queue.tally.count).sum(),
            offsets: positions.by_reader.len(),
            popped: positions.unacknowledged_count(),
            ..Totals::default()
        };
        for waiting in &survey.waiting {
            *match waiting.wait {
                Wait::Level { .. } => &mut totals.delayed,
                Wait::Timer { .. } => &mut totals.timers,
                Wait::Verdict { .. } => &mut totals.halves,
            } += 1;
        }
        Ok(Self { findings, source, settings, survey, catalog, queues, positions, totals })
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Makes the new store. Whatever stops it on the way leaves one that no broker opens, and that the next run replaces.
    pub fn carry_out(mut self, progress: Progress) -> Result<Imported> {
        self.source.check_target(&self.settings)?;
        let target = Target::claim(&self.settings)?;
        let waiting = self.copy(&target, progress)?;
        self.source.check_unchanged()?;
        self.verify(&target, &waiting, progress)?;

        let origin = format!("Imported from {}.", self.source.root.display());
        let lines = [origin, self.totals.to_string()].into_iter().chain(self.findings.lines());
        let report = String::from_iter(lines.map(|line| line.replace(char::is_control, "?") + "\n"));
        Ok(Imported { report: target.finish(&report)?, findings: self.findings })
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { topics, groups, messages, offsets, delayed, timers, halves, popped } = self;
        write!(
            out,
            "Topics: {topics}. Groups: {groups}. Messages: {messages}. Consumer offsets: {offsets}. Delayed: {delayed}. \
             Timers: {timers}. Half messages: {halves}. Popped and not acknowledged: {popped}."
        )
    }
}
