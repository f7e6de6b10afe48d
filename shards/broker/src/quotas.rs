//! The catalog's quotas, and the meters that follow them. The gateway applies them, since it holds the replies.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::catalog::Catalog;
use rmq_guard::quota::Meters;
use rmq_wire::body::{QuotaEdit, QuotaUse};

use crate::{Broker, BrokerError, Core};

impl Broker {
    pub fn quota_uses(&self) -> Vec<QuotaUse> {
        let catalog = self.catalog();
        self.shared.quotas.at(catalog.quotas().revision(), || catalog.quotas().iter()).list()
    }
}

impl Core {
    /// `None` while no quota is set. Like the catalog, they are not to be held across a wait.
    #[inline]
    pub fn meters(&self, catalog: &Catalog) -> Option<impl Deref<Target = Arc<Meters>> + use<>> {
        let book = catalog.quotas();
        (!book.is_empty()).then(|| self.shared.quotas.at(book.revision(), || book.iter()))
    }

    /// Says whether anything changed.
    pub async fn edit_quota(self: &Rc<Self>, edit: QuotaEdit) -> Result<bool, BrokerError> {
        let changed = self.change_catalog(|catalog| catalog.edit_quota(edit)).await?;
        // Even if none is left, so that one that is set again starts without its debt.
        let catalog = self.catalog();
        self.shared.quotas.at(catalog.quotas().revision(), || catalog.quotas().iter());
        Ok(changed)
    }
}
