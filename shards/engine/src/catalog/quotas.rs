//! The quotas that are set. One is kept by name, so it may come before its subject and outlasts it.

use std::collections::BTreeMap;

use imbl::OrdMap;
use rmq_wire::body::{Measure, Quota, QuotaEdit, QuotaSubject};

use super::{Catalog, CatalogError, Change};

const QUOTAS_MAX: usize = 10_000;

#[derive(Clone, Debug, Default, Eq)]
pub struct QuotaBook {
    limits: OrdMap<QuotaSubject, BTreeMap<Measure, u64>>,
    revision: u64,
}

impl PartialEq for QuotaBook {
    fn eq(&self, other: &Self) -> bool {
        self.limits == other.limits
    }
}

impl QuotaBook {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.limits.is_empty()
    }

    /// Grows with every change since the catalog was opened.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn iter(&self) -> impl Iterator<Item = Quota> {
        self.limits.iter().map(|(subject, limits)| Quota { subject: subject.clone(), limits: limits.clone() })
    }

    pub(super) fn apply(&mut self, Quota { subject, limits }: Quota) {
        self.revision += 1;
        if limits.is_empty() {
            self.limits.remove(&subject)
        } else {
            self.limits.insert(subject, limits)
        };
    }
}

impl Catalog {
    #[inline]
    pub fn quotas(&self) -> &QuotaBook {
        &self.quotas
    }

    pub fn edit_quota(&self, edit: QuotaEdit) -> Result<Option<Change>, CatalogError> {
        let old = self.quotas.limits.get(&edit.subject).cloned().unwrap_or_default();
        let mut quota = Quota { subject: edit.subject, limits: old.clone() };
        for (measure, limit) in edit.limits {
            match limit {
                Some(limit) => quota.limits.insert(measure, limit),
                None => quota.limits.remove(&measure),
            };
        }
        quota.check().map_err(CatalogError::Invalid)?;
        if quota.limits == old {
            Ok(None)
        } else if old.is_empty() && self.quotas.limits.len() >= QUOTAS_MAX {
            Err(CatalogError::Full { what: "quotas", limit: QUOTAS_MAX })
        } else {
            Ok(Some(Change::Quota(quota)))
        }
    }
}

#[test]
fn an_edit_changes_only_the_limits_that_it_names() {
    use Measure::*;

    let mut catalog = Catalog::default();
    let edit = |catalog: &mut Catalog, limits: &[(Measure, Option<u64>)]| {
        let subject = QuotaSubject { kind: rmq_wire::body::SubjectKind::Group, name: "g".into() };
        let change = catalog.edit_quota(QuotaEdit { subject, limits: limits.iter().copied().collect() })?;
        change.inspect(|change| catalog.apply(&change.encode()).unwrap());
        Ok::<_, CatalogError>(Vec::from_iter(catalog.quotas().iter().flat_map(|quota| quota.limits)))
    };
    edit(&mut catalog, &[(ConsumeBytes, Some(9)), (Connections, Some(1))]).unwrap();
    let limits = edit(&mut catalog, &[(ConsumeMessages, Some(5)), (Connections, None)]);
    assert_eq!(limits, Ok(vec![(ConsumeMessages, 5), (ConsumeBytes, 9)]));
    assert!(edit(&mut catalog, &[(SendBytes, Some(1))]).is_err());
    assert!(edit(&mut catalog, &[(Connections, Some(0))]).is_err());

    let mut rebuilt = Catalog::default();
    catalog.changes().for_each(|change| rebuilt.apply(&change.encode()).unwrap());
    assert_eq!(rebuilt, catalog);
    edit(&mut catalog, &Measure::ALL.map(|measure| (measure, None))).unwrap();
    assert!(catalog.quotas().is_empty());
}
