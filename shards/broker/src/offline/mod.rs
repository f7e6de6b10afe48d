//! The offline tools over a whole store: its catalog and its shards, with the names that users know.

mod catalog;
mod report;

use std::path::{Path, PathBuf};

use catalog::SalvagedCatalog;
use report::Narrator;
pub use report::{Audience, Verdict};
pub use rmq_store::offline::OfflineError;
use rmq_store::offline::{Log, Site, loose_files, read_loose_file};
use rmq_store::{LogId, QueueKey};

use crate::shard::ShardMachine;

/// A stopped store that has been read from end to end, and stays locked.
pub struct Inspection {
    /// `None` if it is sound.
    catalog: Option<Log<SalvagedCatalog>>,
    /// The damaged ones.
    shards: Vec<Log<ShardMachine>>,
    _site: Site,
}

impl Inspection {
    /// Tells `audience` of every message and of all that is wrong. It changes nothing.
    pub fn of(
        root: &Path,
        shard_parents: &[PathBuf],
        audience: &mut dyn Audience,
    ) -> Result<Self, OfflineError> {
        let site = Site::open(root, shard_parents)?;
        let mut catalog = Log::survey(&site, LogId::CATALOG, SalvagedCatalog::default(), &|_| None)?;
        let mut shards = Vec::new();
        let known = catalog.machine().shard_count();
        for id in (0..known.max(site.shard_count())).map(|shard| LogId(shard as u8)) {
            // A start that was killed can leave shards that the catalog has not heard of, and any of them unmade.
            if usize::from(id.0) < known || site.has_files(id) || catalog.unexplained_bytes() > 0 {
                let topic_name = |topic| catalog.machine().topic_name(topic).map(String::from);
                shards.push((id, Log::survey(&site, id, ShardMachine::default(), &topic_name)?));
            }
        }
        let is_damaged = catalog.audit(&[], &mut Narrator::new(audience, None))?;
        let is_behind =
            catalog::reconcile(&mut catalog, site.folder(LogId::CATALOG), &shards, is_damaged, audience)?;

        let mut damaged = Vec::new();
        for (id, mut shard) in shards {
            let names = catalog.machine();
            let placed: Vec<QueueKey> = names.queues_on(id).collect();
            if shard.audit(&placed, &mut Narrator::new(audience, Some(&names)))? {
                damaged.push(shard);
            }
        }
        Ok(Self { catalog: (is_damaged || is_behind).then_some(catalog), shards: damaged, _site: site })
    }

    pub fn is_sound(&self) -> bool {
        self.catalog.is_none() && self.shards.is_empty()
    }

    /// Says what [`Inspection::repair`] would do, or why it must not be tried.
    pub fn plan(&self, audience: &mut dyn Audience) -> Result<(), OfflineError> {
        let narrator = &mut Narrator::new(audience, None);
        self.catalog.iter().try_for_each(|log| log.plan(narrator))?;
        self.shards.iter().try_for_each(|log| log.plan(narrator))
    }

    /// Gives the folders that hold the originals. The catalog goes first, since the shards rest on it.
    pub fn repair(mut self) -> Result<Vec<PathBuf>, OfflineError> {
        self.catalog.iter_mut().map(Log::repair).chain(self.shards.iter_mut().map(Log::repair)).collect()
    }
}

/// Reads an archive, a folder of segments or a single one, and counts the files.
pub fn inspect_files(path: &Path, audience: &mut dyn Audience) -> Result<usize, OfflineError> {
    let files = loose_files(path);
    if files.is_empty() {
        return Err(OfflineError::NoStore(path.into()));
    }
    files.iter().try_for_each(|file| read_loose_file(file, &mut Narrator::new(audience, None)))?;
    Ok(files.len())
}
