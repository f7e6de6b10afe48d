//! About how much memory the catalog takes, so that it can refuse to grow before the process is killed.

use std::sync::Arc;

use imbl::OrdMap;

use super::{Catalog, CatalogError, Change};

/// Of a topic or a group, and of a queue that has messages.
const ENTRY_BYTES: usize = 1 << 10;
const QUEUE_BYTES: usize = 512;
/// [`ENTRY_BYTES`] covers a topic or a group whose record is no longer.
const PLAIN_RECORD_BYTES_MAX: usize = 1 << 10;
/// Short texts take several times their JSON, and a snapshot has a copy of it all.
const BYTES_PER_RECORD_BYTE: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    /// A topic or a group.
    Id(u32),
    Subject(Arc<str>),
}

/// The memory of users and roles, and of the topics and groups that have many settings or a long mapping.
#[derive(Clone, Debug, Default, Eq)]
pub(super) struct Bulk {
    by_owner: OrdMap<Owner, usize>,
    bytes: usize,
}

/// It follows how the records were written, which is no part of what a catalog says.
impl PartialEq for Bulk {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Catalog {
    /// Refuses a change that takes more memory, if all would then take more than about `bytes_max`.
    pub fn check_room(&self, change: &Change, bytes_max: usize) -> Result<(), CatalogError> {
        let entry_bytes = match change {
            Change::Topic(topic) => match self.topic_by_id(topic.id) {
                Some(old) => topic.placement.len().saturating_sub(old.placement.len()) * QUEUE_BYTES,
                None => ENTRY_BYTES + topic.placement.len() * QUEUE_BYTES,
            },
            Change::Group(group) if !self.groups_by_id.contains_key(&group.id) => ENTRY_BYTES,
            _ => 0,
        };
        // An owner keeps its room up to a whole KiB of record, so that a full catalog still takes most small changes.
        let bulk_bytes = self.bulk_after(change, change.encode().len()).map_or(0, |(owner, bytes)| {
            let granted = |old: &usize| old.next_multiple_of(PLAIN_RECORD_BYTES_MAX * BYTES_PER_RECORD_BYTE);
            bytes.saturating_sub(self.bulk.by_owner.get(&owner).map_or(0, granted))
        });
        let added_bytes = entry_bytes + bulk_bytes;
        let bytes = (self.topics.len() + self.groups_by_id.len()) * ENTRY_BYTES
            + self.queue_count() * QUEUE_BYTES
            + self.bulk.bytes;
        if added_bytes > 0 && bytes + added_bytes > bytes_max { Err(CatalogError::NoRoom) } else { Ok(()) }
    }

    /// Call before the change is applied.
    pub(super) fn weigh(&mut self, change: &Change, record_bytes: usize) {
        let Some((owner, bytes)) = self.bulk_after(change, record_bytes) else { return };
        let by_owner = &mut self.bulk.by_owner;
        let old = if bytes > 0 { by_owner.insert(owner, bytes) } else { by_owner.remove(&owner) };
        self.bulk.bytes = self.bulk.bytes + bytes - old.unwrap_or(0);
    }

    fn bulk_after(&self, change: &Change, record_bytes: usize) -> Option<(Owner, usize)> {
        let bytes = record_bytes * BYTES_PER_RECORD_BYTE;
        let unless_plain = if record_bytes > PLAIN_RECORD_BYTES_MAX { bytes } else { 0 };
        Some(match change {
            Change::Topic(topic) => (Owner::Id(topic.id), unless_plain),
            Change::Group(group) => (Owner::Id(group.id), unless_plain),
            Change::TopicDeleted { name } => (Owner::Id(self.topics.get(name.as_str())?.id), 0),
            Change::GroupDeleted { name, .. } => (Owner::Id(self.group(name)?.id), 0),
            Change::Subject { name, subject } => {
                (Owner::Subject(name.clone()), if subject.is_some() { bytes } else { 0 })
            }
            _ => return None,
        })
    }
}

#[test]
fn large_records_count_until_they_shrink_or_go() {
    use rmq_wire::body::SubscriptionGroupConfig;
    use rmq_wire::body::access::Subject;

    const ROOM: usize = 100 << 10;
    fn put(catalog: &mut Catalog, decide: impl Fn(&Catalog) -> super::rules::Decision) -> bool {
        let change = decide(catalog).unwrap().unwrap();
        catalog.check_room(&change, ROOM).inspect(|()| catalog.apply(&change.encode()).unwrap()).is_ok()
    }
    let group = |name: &str, note_bytes: usize| SubscriptionGroupConfig {
        attributes: [("note".into(), "x".repeat(note_bytes))].into(),
        ..SubscriptionGroupConfig::new(name)
    };
    let user = |is_disabled| Some(Subject { name: "x".repeat(8000), is_disabled, ..Subject::default() });

    let catalog = &mut Catalog::default();
    assert!(put(catalog, |it| it.put_group(group("a", 8000))));
    assert!(!put(catalog, |it| it.put_group(group("b", 8000))));
    assert!(!put(catalog, |it| it.put_subject("User:u", user(true))));
    assert!(put(catalog, |it| it.put_group(group("a", 1))));
    assert!(put(catalog, |it| it.put_subject("User:u", user(true))));
    let longer = catalog.put_subject("User:u", user(false)).unwrap().unwrap();
    assert_eq!(catalog.check_room(&longer, 0), Ok(()));
    assert!(put(catalog, |it| it.put_subject("User:u", None)));
    assert!(put(catalog, |it| it.put_group(group("b", 8000))));
    assert!(put(catalog, |it| it.delete_group("b", false)));
    assert_eq!((catalog.bulk.bytes, catalog.bulk.by_owner.len()), (0, 0));
}
