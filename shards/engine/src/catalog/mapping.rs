//! Static topics. A logical queue's history only moves forward: whatever order its lists come in, and however stale
//! they are, no broker takes back a queue that it has given up, and no offset changes its meaning.

use std::collections::BTreeMap;
use std::sync::Arc;

use rmq_wire::body::{MappingDetail, MappingInfo, MappingItem, TopicConfig};
use serde::{Deserialize, Serialize};

use super::rules::{Decision, TOPIC_QUEUES_MAX};
use super::{Catalog, CatalogError, Change, Origin, Topic};

/// About 10,000 items. It is written whole at each change.
const MAPPING_BYTES_MAX: usize = 1 << 20;
const NAME_BYTES_MAX: usize = 255;
/// It leaves room for any physical offset.
const START_MAX: i64 = 1 << 60;
/// A move leaves a gap of at least half of this, and starts at a multiple of it.
const BLOCK_OFFSETS: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub detail: MappingDetail,
    /// By physical queue. They outlast their items, since a timer may.
    logical_ids: BTreeMap<u32, u32>,
}

impl Mapping {
    /// The queue's history, if this broker leads it.
    pub fn led(&self, logical_id: u32) -> Option<&[MappingItem]> {
        let items = self.detail.hosted_queues.get(&logical_id)?;
        (items.last()?.bname == self.detail.bname).then_some(items)
    }

    /// The logical queues that this broker leads, each with its last item.
    pub fn leads(&self) -> impl Iterator<Item = (u32, &MappingItem)> {
        let last = self.detail.hosted_queues.iter().filter_map(|(&id, items)| Some((id, items.last()?)));
        last.filter(|(_, item)| item.bname == self.detail.bname)
    }

    pub fn logical_id(&self, queue_id: u32) -> Option<u32> {
        self.logical_ids.get(&queue_id).copied()
    }

    /// A fenced physical queue has had its last message.
    pub fn is_fenced(&self, queue_id: u32) -> bool {
        let is_last = |id| self.led(id).and_then(<[_]>::last).is_some_and(|item| item.queue_id == queue_id);
        self.logical_id(queue_id).is_some_and(|id| !is_last(id))
    }

    /// Each with its logical id.
    pub fn fenced_queues(&self) -> impl Iterator<Item = (u32, u32)> {
        self.logical_ids.iter().map(|(&queue_id, &id)| (queue_id, id)).filter(|it| self.is_fenced(it.0))
    }

    pub fn info(&self) -> MappingInfo {
        let MappingDetail { bname, epoch, scope, topic, total_queues, .. } = &self.detail;
        MappingInfo {
            bname: bname.clone(),
            curr_id_map: self.leads().map(|(id, item)| (id.into(), item.queue_id.into())).collect(),
            dirty: false,
            epoch: *epoch,
            scope: scope.clone(),
            topic: topic.clone(),
            total_queues: *total_queues as i32,
        }
    }

    /// Where an item starts when the one before it ends at `end`, as `mqadmin` reckons it.
    pub fn start_after(end: u64) -> u64 {
        ((end + BLOCK_OFFSETS / 2) / BLOCK_OFFSETS + 1) * BLOCK_OFFSETS
    }

    fn merge(&mut self, id: u32, told: &[MappingItem]) -> Result<(), CatalogError> {
        let invalid = |fault| CatalogError::Invalid(format!("the logical queue {id} {fault}"));
        if id >= self.detail.total_queues {
            return Err(invalid("is not below totalQueues"));
        }
        check_items(told).map_err(invalid)?;
        let known = self.detail.hosted_queues.remove(&id).unwrap_or_default();
        let is_new = |item: &&MappingItem| known.last().is_none_or(|last| item.generation > last.generation);
        for item in told.iter().filter(is_new).filter(|item| item.bname == self.detail.bname) {
            if self.logical_ids.insert(item.queue_id, id).is_some() {
                return Err(invalid("is given a physical queue that has been used; give it a new one"));
            }
        }
        let mut merged = BTreeMap::from_iter(told.iter().map(|item| (item.generation, item.clone())));
        for item in &known {
            let same = merged.entry(item.generation).or_insert_with(|| item.clone());
            if (&same.bname, same.queue_id) != (&item.bname, item.queue_id) {
                return Err(invalid("has already moved elsewhere; read the mapping again"));
            }
            same.logic_offset = item.start().map_or(same.logic_offset, |_| item.logic_offset);
        }
        // What either has dropped has expired.
        let first = told[0].generation.max(known.first().map_or(0, |item| item.generation));
        let merged = Vec::from_iter(merged.split_off(&first).into_values());
        check_items(&merged).map_err(invalid)?;
        self.detail.hosted_queues.insert(id, merged);
        Ok(())
    }
}

fn check_items(items: &[MappingItem]) -> Result<(), &'static str> {
    let is_sound = |item: &MappingItem| {
        item.start_offset == 0
            && item.logic_offset <= START_MAX
            && (1..=NAME_BYTES_MAX).contains(&item.bname.len())
    };
    let follows = |[one, next]: &[MappingItem; 2]| {
        one.generation.checked_add(1) == Some(next.generation)
            && one.start().is_some_and(|start| next.start().is_none_or(|later| later > start))
    };
    match items.first().and_then(MappingItem::start) {
        None => Err("needs a first item that has its logicOffset"),
        _ if !items.iter().all(is_sound) => {
            Err("needs items with a bname, a startOffset of 0 and a logicOffset below 2^60")
        }
        _ if !items.array_windows().all(follows) => {
            Err("needs items whose gen counts up and whose logicOffset rises")
        }
        _ => Ok(()),
    }
}

impl Catalog {
    /// While there are none, a request need not look for its topic's mapping.
    #[inline]
    pub fn has_static_topics(&self) -> bool {
        !self.static_ids.is_empty()
    }

    pub fn static_topics(&self) -> impl Iterator<Item = (&Topic, &Mapping)> {
        let topics = self.static_ids.iter().filter_map(|&id| self.topic_by_id(id));
        topics.filter_map(|topic| Some((topic, topic.mapping.as_deref()?)))
    }

    #[inline]
    pub fn mapping(&self, topic: &str) -> Option<&Arc<Mapping>> {
        self.has_static_topics().then(|| self.topic(topic)?.mapping.as_ref())?
    }

    /// Creates or updates a static topic, which keeps its attributes. `force` lets the epoch fall and the scope change.
    pub fn put_static_topic(&self, mut config: TopicConfig, told: MappingDetail, force: bool) -> Decision {
        let (name, invalid) = (config.topic_name.clone(), |text: String| Err(CatalogError::Invalid(text)));
        self.check_client_topic(&name)?;
        if told.topic != name || told.total_queues > TOPIC_QUEUES_MAX || told.scope.len() > NAME_BYTES_MAX {
            return invalid(format!(
                "the mapping must be of {name}, with at most {TOPIC_QUEUES_MAX} queues and a short scope"
            ));
        }
        let old = self.topic(&name);
        if name.starts_with('%') || old.is_some_and(|old| old.mapping.is_none()) {
            return invalid(format!(
                "{name} is an ordinary topic, and cannot become static; choose another name"
            ));
        }
        let mut mapping = Mapping { detail: told.clone(), logical_ids: BTreeMap::new() };
        mapping.detail.hosted_queues.clear();
        if let Some((old, known)) = old.and_then(|old| Some((old, old.mapping.as_deref()?))) {
            let MappingDetail { epoch, scope, total_queues, hosted_queues, .. } = &known.detail;
            if !force && (told.epoch < *epoch || told.scope != *scope) {
                return invalid(format!(
                    "{name} has the epoch {epoch} and the scope {scope}; read its mapping again"
                ));
            }
            let last = |items: &Vec<MappingItem>| items.last().map(|item| item.generation);
            let goes_back = |(id, items)| last(items) < hosted_queues.get(id).and_then(last);
            if told.total_queues < *total_queues || (force && told.hosted_queues.iter().any(goes_back)) {
                return invalid(format!(
                    "{name} cannot lose a queue or undo a move; move the queue back instead"
                ));
            }
            (mapping.detail.hosted_queues, mapping.logical_ids) =
                (hosted_queues.clone(), known.logical_ids.clone());
            config.read_queue_nums = config.read_queue_nums.max(old.config.read_queue_nums);
            config.write_queue_nums = config.write_queue_nums.max(old.config.write_queue_nums);
            config.attributes = old.config.attributes.clone();
        }
        told.hosted_queues.iter().try_for_each(|(&id, items)| mapping.merge(id, items))?;
        self.with_mapping(self.placed(config, Origin::Client)?, mapping)
    }

    /// Takes in what a broker has found out by itself. It gains no queue by that.
    pub fn amend_mapping(&self, topic_id: u32, told: &MappingDetail) -> Decision {
        let Some(topic) = self.topic_by_id(topic_id) else { return Ok(None) };
        let Some(known) = topic.mapping.as_deref() else { return Ok(None) };
        let mut mapping = known.clone();
        mapping.detail.epoch = known.detail.epoch.max(told.epoch);
        mapping.detail.total_queues = known.detail.total_queues.max(told.total_queues.min(TOPIC_QUEUES_MAX));
        for (&id, items) in
            told.hosted_queues.iter().filter(|(id, _)| known.detail.hosted_queues.contains_key(id))
        {
            mapping.merge(id, items)?;
        }
        if mapping.logical_ids != known.logical_ids {
            return Ok(None);
        }
        self.with_mapping(topic.clone(), mapping)
    }

    fn with_mapping(&self, topic: Topic, mapping: Mapping) -> Decision {
        if rmq_wire::body::encode(&mapping).len() > MAPPING_BYTES_MAX {
            return Err(CatalogError::Full {
                what: "bytes in a static topic's mapping",
                limit: MAPPING_BYTES_MAX,
            });
        }
        let topic = Topic { mapping: Some(Arc::new(mapping)), ..topic };
        topic.check_mapping()?;
        Ok((self.topic_by_id(topic.id) != Some(&topic)).then(|| Change::Topic(Arc::new(topic))))
    }
}

impl Topic {
    pub(super) fn check_mapping(&self) -> Result<(), CatalogError> {
        let (Some(mapping), config) = (&self.mapping, &self.config) else { return Ok(()) };
        let used = mapping.logical_ids.last_key_value().map_or(0, |(&last, _)| u64::from(last) + 1);
        let fault = if used > config.read_queue_nums.min(config.write_queue_nums).into() {
            format!("needs {used} read and write queues on this broker")
        } else if self.is_guarded() {
            "cannot be sensitive or masked, since its messages pass through other brokers".into()
        } else {
            return Ok(());
        };
        Err(CatalogError::Invalid(format!("the static topic {} {fault}", config.topic_name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each item is a generation, a broker, a physical queue and a start.
    type Items<'a> = &'a [(u32, &'a str, u32, i64)];

    fn detail(epoch: i64, items: Items) -> MappingDetail {
        let items = items.iter().map(|&(generation, bname, queue_id, logic_offset)| MappingItem {
            bname: bname.into(),
            generation,
            logic_offset,
            queue_id,
            start_offset: 0,
        });
        let (bname, topic, hosted_queues) = ("a".into(), "t".into(), [(0, items.collect())].into());
        MappingDetail { bname, epoch, hosted_queues, topic, total_queues: 1, ..MappingDetail::default() }
    }

    fn put(catalog: &mut Catalog, told: MappingDetail, force: bool) -> Result<(), String> {
        let change =
            catalog.put_static_topic(TopicConfig::new("t", 2), told, force).map_err(|it| it.to_string())?;
        change.iter().try_for_each(|change| catalog.apply(&change.encode()))
    }

    fn after(lists: &[Items]) -> Catalog {
        let mut catalog = Catalog::default();
        catalog.apply(&catalog.grow_shards(1).unwrap().encode()).unwrap();
        (1..).zip(lists).for_each(|(epoch, items)| put(&mut catalog, detail(epoch, items), false).unwrap());
        catalog
    }

    #[test]
    fn a_stale_list_takes_back_no_move_no_start_and_no_expired_item() {
        let (first, moved) = ((0, "b", 0, 0), (1, "a", 0, 10_000));
        let catalog =
            after(&[&[first, (1, "a", 0, -1)], &[moved, (2, "c", 0, -1)], &[first, (1, "a", 0, 20_000)]]);
        let mapping = catalog.mapping("t").unwrap();
        assert_eq!(mapping.detail, detail(3, &[moved, (2, "c", 0, -1)]));
        assert_eq!((mapping.led(0), Vec::from_iter(mapping.fenced_queues())), (None, vec![(0, 0)]));
    }

    #[test]
    fn a_queue_that_comes_back_leaves_its_old_physical_queue_fenced() {
        let catalog = after(&[&[(0, "a", 0, 0), (1, "b", 0, -1)], &[(2, "c", 0, 20_000), (3, "a", 1, -1)]]);
        let mapping = catalog.mapping("t").unwrap();
        assert_eq!([0, 1].map(|queue_id| mapping.is_fenced(queue_id)), [true, false]);
        assert_eq!(mapping.info().curr_id_map, [(0, 1)].into());
    }

    #[test]
    fn what_would_lose_messages_or_confuse_offsets_is_refused() {
        let (first, second) = ((0, "a", 0, 0), (1, "b", 0, 10_000));
        let before = after(&[&[first, second]]);
        let cases: [(i64, Items, bool, &str); 9] = [
            (0, &[first, second], false, "epoch"),
            (2, &[first], true, "undo a move"),
            (2, &[first, (1, "c", 0, -1)], false, "moved elsewhere"),
            (2, &[second, (2, "a", 0, -1)], false, "has been used"),
            (2, &[second, (2, "a", 2, -1)], false, "needs 3 read and write queues"),
            (2, &[second, (2, "c", 0, 10_000)], false, "rises"),
            (2, &[second, (3, "c", 0, -1)], false, "counts up"),
            (2, &[(1, "b", 0, i64::MAX)], false, "2^60"),
            (2, &[], false, "first item"),
        ];
        for (epoch, items, force, cause) in cases {
            let error = put(&mut before.clone(), detail(epoch, items), force).unwrap_err();
            assert!(error.contains(cause), "{items:?}: {error}");
        }
        assert!(before.put_topic(TopicConfig::new("t", 0)).is_err());
        let attributes = [("+sensitivity".into(), "internal".into())].into();
        assert!(before.put_topic(TopicConfig { attributes, ..TopicConfig::new("t", 2) }).is_err());
    }

    #[test]
    fn a_start_is_rounded_as_mqadmin_rounds_it() {
        assert_eq!([0, 4999, 5000, 10_000].map(Mapping::start_after), [10_000, 10_000, 20_000, 20_000]);
    }
}
