//! The receiving end of an import: a new store that is filled, read back, and only then let out.
//!
//! No broker runs meanwhile, so no timer fires and nothing expires.

mod read_back;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use read_back::ReadBack;
use rmq_engine::catalog::{Catalog, CatalogError, Change};
use rmq_store::offline::OfflineError;
use rmq_store::{Flush, NoSpace, Root, RootError, StoreError, StoreId};
use rmq_wire::name;
pub use writer::{Place, Writer};

use crate::runtime::executor;
use crate::storage::Storage;
use crate::{Settings, StartError, host};

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("storeMsgTrue=false keeps nothing on disk, so there is no store to import into")]
    InMemory,
    #[error("the new store's disk is full; free some space, and run the import again")]
    NoSpace,
    #[error(
        "the new store does not read back as it was written ({0}); check its disk, and run the import again"
    )]
    Mismatch(String),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Root(#[from] RootError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Offline(#[from] OfflineError),
}

impl From<NoSpace> for TargetError {
    fn from(_: NoSpace) -> Self {
        Self::NoSpace
    }
}

/// Applies a decision to a catalog that is in no log yet.
pub fn amend(
    catalog: &mut Catalog,
    decide: impl FnOnce(&Catalog) -> Result<Option<Change>, CatalogError>,
) -> Result<(), CatalogError> {
    if let Some(change) = decide(catalog)? {
        catalog.apply(&change.encode()).expect("a catalog accepts its own changes");
    }
    Ok(())
}

/// The shards, topics and groups that a first start with these settings would make.
pub fn new_catalog(settings: &Settings) -> Result<Catalog, CatalogError> {
    let mut catalog = Catalog::default();
    amend(&mut catalog, |catalog| Ok(catalog.grow_shards(settings.cores.len() as u8)))?;
    for topic in settings.built_in_topics() {
        amend(&mut catalog, |catalog| catalog.put_built_in(topic))?;
    }
    for group in name::BUILT_IN_GROUPS {
        amend(&mut catalog, |catalog| catalog.ensure_group(group))?;
    }
    Ok(catalog)
}

/// A store that no broker opens before [`Target::finish`].
pub struct Target {
    settings: Settings,
    storage: Arc<Storage>,
}

impl Target {
    /// Gives early the refusals of [`Target::claim`] that need no change to find.
    pub fn check(settings: &Settings) -> Result<(), TargetError> {
        if settings.in_memory {
            return Err(TargetError::InMemory);
        }
        executor::probe_io_uring()?;
        Ok(Root::check_for_import(&settings.store_root)?)
    }

    /// It deletes what an unfinished import has left, and refuses any other store.
    pub fn claim(settings: &Settings) -> Result<Self, TargetError> {
        Self::check(settings)?;
        let id = StoreId(host::random_id());
        let root = Root::claim_for_import(&settings.store_root, &settings.commit_log_roots, id)?;
        let settings = Settings { flush: Flush::Sync, sync_spacing: Duration::ZERO, ..settings.clone() };
        Ok(Self { settings, storage: Storage::Folders(root, Default::default()).into() })
    }

    /// Gives the file that keeps `report`.
    pub fn finish(self, report: &str) -> Result<PathBuf, TargetError> {
        Ok(self.root().finish_import(report)?)
    }

    fn root(&self) -> &Root {
        match &*self.storage {
            Storage::Folders(root, _) => root,
            Storage::Memory(_) => unreachable!("a store in memory is refused"),
        }
    }
}
