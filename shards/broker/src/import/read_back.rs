//! Reads an imported store from its files, with the checks of `store verify`.

use std::io;
use std::ops::Range;

use rmq_engine::catalog::Catalog;
use rmq_engine::shard_state::ShardState;
use rmq_store::offline::{Finding, Log, Observer, Site};
use rmq_store::{LogId, Machine, QueueKey};
use rmq_wire::message::Message;

use super::{Target, TargetError};
use crate::catalog::CatalogMachine;
use crate::shard::ShardMachine;

/// What a broker would find, beside the messages.
pub struct ReadBack {
    pub catalog: Catalog,
    /// By shard.
    pub states: Vec<ShardState>,
    /// The offsets of every queue that has had a message.
    pub queues: Vec<(QueueKey, Range<u64>)>,
}

impl Target {
    /// Shows `visit` every message that is served or waits. The writer must have finished.
    pub fn read_back(&self, visit: &mut dyn FnMut(QueueKey, &Message)) -> Result<ReadBack, TargetError> {
        let (site, mut reader) = (Site::of(self.root()), Reader { visit, fault: None });
        let CatalogMachine(catalog) = std::mem::take(&mut *reader.read(&site, LogId::CATALOG)?.machine_mut());
        let (mut states, mut queues) = (Vec::new(), Vec::new());
        for shard in 0..catalog.shard_count() {
            let mut log = reader.read::<ShardMachine>(&site, LogId(shard as u8))?;
            queues.extend(log.queues().into_iter().filter(|(queue, _)| !queue.is_held()));
            states.push(std::mem::take(&mut log.machine_mut().0));
        }
        Ok(ReadBack { catalog, states, queues })
    }
}

struct Reader<'a> {
    visit: &'a mut dyn FnMut(QueueKey, &Message),
    fault: Option<String>,
}

impl Reader<'_> {
    fn read<M: Machine + Default>(&mut self, site: &Site, id: LogId) -> Result<Log<M>, TargetError> {
        let mut log = Log::survey(site, id, M::default(), &|_| None)?;
        log.audit(&[], self)?;
        self.fault.take().map_or(Ok(log), |fault| Err(TargetError::Mismatch(fault)))
    }
}

impl Observer for Reader<'_> {
    fn finding(&mut self, finding: Finding) -> io::Result<()> {
        if let Finding::Damage { path, what, .. } = finding {
            self.fault.get_or_insert(format!("{}: {what}", path.display()));
        }
        Ok(())
    }

    fn message(&mut self, queue: QueueKey, message: &Message, removed: bool) -> io::Result<()> {
        if !removed || queue.is_held() {
            (self.visit)(queue, message);
        }
        Ok(())
    }
}
