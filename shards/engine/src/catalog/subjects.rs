//! Users and roles. The catalog keeps them, and leaves their meaning to the access check.

use std::sync::Arc;

use rmq_wire::body::access::Subject;

use super::{Catalog, CatalogError, Change};

const SUBJECTS_MAX: usize = 20_000;
const SUBJECT_BYTES_MAX: usize = 256 << 10;

/// By their names, with the prefix.
pub type Subjects = imbl::OrdMap<Arc<str>, Arc<Subject>>;

impl Catalog {
    #[inline]
    pub fn subjects(&self) -> &Subjects {
        &self.subjects
    }

    /// Without a `subject` it removes the one of that name.
    pub fn put_subject(&self, name: &str, subject: Option<Subject>) -> Result<Option<Change>, CatalogError> {
        let old = self.subjects.get(name).map(|old| &**old);
        if old == subject.as_ref() {
            return Ok(None);
        } else if old.is_none() && self.subjects.len() >= SUBJECTS_MAX {
            return Err(CatalogError::Full { what: "users and roles", limit: SUBJECTS_MAX });
        }
        let change = Change::Subject { name: name.into(), subject: subject.map(Arc::new) };
        if change.encode().len() > SUBJECT_BYTES_MAX {
            let text = format!("a subject's rules may take {SUBJECT_BYTES_MAX} bytes; use prefixes or roles");
            return Err(CatalogError::Invalid(text));
        }
        Ok(Some(change))
    }
}
