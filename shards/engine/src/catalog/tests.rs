use rmq_wire::body::TopicConfig;

use super::*;

fn change(catalog: &mut Catalog, decide: impl FnOnce(&Catalog) -> Result<Option<Change>, CatalogError>) {
    let change = decide(catalog).unwrap().expect("a change");
    catalog.apply(&change.encode()).unwrap();
}

fn with_shards(count: u8) -> Catalog {
    let mut catalog = Catalog::default();
    change(&mut catalog, |catalog| Ok(catalog.grow_shards(count)));
    catalog
}

#[test]
fn queues_spread_evenly_and_never_move() {
    let mut catalog = with_shards(2);
    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("a", 3)));
    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("b", 1)));
    assert_eq!(catalog.topic("a").unwrap().placement, [0, 1, 0]);
    assert_eq!(catalog.topic("b").unwrap().placement, [1]);

    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("a", 1)));
    change(&mut catalog, |catalog| Ok(catalog.grow_shards(3)));
    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("a", 4)));
    assert_eq!(catalog.topic("a").unwrap().placement, [0, 1, 0, 2]);
    assert_eq!(catalog.put_topic(TopicConfig::new("a", 4)), Ok(None));
}

#[test]
fn a_snapshot_rebuilds_the_same_catalog() {
    let mut catalog = with_shards(2);
    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("a", 3)));
    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("a", 5)));
    change(&mut catalog, |catalog| catalog.ensure_group("g"));
    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("gone", 3)));
    change(&mut catalog, |catalog| catalog.delete_topic("gone"));
    for (group, clean_offsets) in [("kept", false), ("dropped", true)] {
        change(&mut catalog, |catalog| catalog.ensure_group(group));
        change(&mut catalog, |catalog| catalog.delete_group(group, clean_offsets));
    }
    let mut rebuilt = Catalog::default();
    catalog.changes().for_each(|change| rebuilt.apply(&change.encode()).unwrap());
    assert_eq!(rebuilt, catalog);
}

#[test]
fn a_built_in_topic_follows_only_the_settings() {
    let template =
        |enabled| BuiltInTopic { config: TopicConfig { perm: 7, ..TopicConfig::new("TBW102", 8) }, enabled };
    let mut catalog = with_shards(1);
    change(&mut catalog, |catalog| catalog.put_built_in(template(true)));
    let id = catalog.topic("TBW102").unwrap().id;
    assert_eq!(catalog.inherit_topic("t", "TBW102", 16), Some(TopicConfig::new("t", 8)));
    assert!(matches!(catalog.put_topic(TopicConfig::new("TBW102", 1)), Err(CatalogError::SystemTopic(_))));

    change(&mut catalog, |catalog| catalog.put_built_in(template(false)));
    assert_eq!((catalog.inherit_topic("t", "TBW102", 4), catalog.topics().count()), (None, 0));
    assert_eq!(catalog.topic_count(), 0);
    assert_eq!(catalog.retention_of(id), Retention::Default);
    assert!(catalog.delete_topic("TBW102").is_err());
    change(&mut catalog, |catalog| catalog.put_built_in(template(true)));
    assert_eq!(catalog.topic("TBW102").unwrap().id, id);
}

#[test]
fn attributes_are_edited_and_checked() {
    let with = |key: &str, value: &str| TopicConfig {
        attributes: [(key.into(), value.into())].into(),
        ..TopicConfig::new("t", 1)
    };
    let mut catalog = with_shards(1);
    change(&mut catalog, |catalog| catalog.put_topic(with("+message.type", "FIFO")));
    assert_eq!(catalog.put_topic(TopicConfig::new("t", 1)), Ok(None));
    assert!(matches!(catalog.put_topic(with("+queue.type", "RocksDBCQ")), Err(CatalogError::Invalid(_))));
    assert_eq!(catalog.put_topic(with("++message.type", "FIFO")), Ok(None));
    assert!(matches!(catalog.put_topic(with("+colour", "red")), Err(CatalogError::Invalid(_))));
    change(&mut catalog, |catalog| catalog.put_topic(with("-message.type", "")));
    assert!(catalog.topic("t").unwrap().config.attributes.is_empty());
}

#[test]
fn a_topic_made_again_has_a_new_id_and_the_old_one_is_deleted() {
    let mut catalog = with_shards(2);
    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("a", 3)));
    let (old, version) = (catalog.topic("a").unwrap().id, catalog.retention_version());
    change(&mut catalog, |catalog| catalog.delete_topic("a"));
    assert_ne!(catalog.retention_version(), version);
    assert_eq!((catalog.topic("a"), &catalog.shard_loads[..]), (None, &[0, 0][..]));
    assert_eq!(catalog.delete_topic("a"), Ok(None));

    change(&mut catalog, |catalog| catalog.put_topic(TopicConfig::new("a", 3)));
    let new = catalog.topic("a").unwrap().id;
    let retentions = [old, new, new + 1].map(|id| catalog.retention_of(id));
    assert_eq!(retentions, [Retention::Deleted, Retention::Default, Retention::Default]);
}

#[test]
fn a_deleted_group_keeps_its_id_until_its_offsets_are_cleaned() {
    let mut catalog = with_shards(1);
    change(&mut catalog, |catalog| catalog.ensure_group("g"));
    let id = catalog.group("g").unwrap().id;
    change(&mut catalog, |catalog| catalog.delete_group("g", false));
    assert_eq!((catalog.group("g"), catalog.is_group_dropped(id)), (None, false));
    assert_eq!(catalog.delete_group("g", false), Ok(None));
    change(&mut catalog, |catalog| catalog.ensure_group("g"));
    assert_eq!((catalog.group("g").unwrap().id, catalog.retention_version()), (id, 0));

    change(&mut catalog, |catalog| catalog.delete_group("g", false));
    change(&mut catalog, |catalog| catalog.delete_group("g", true));
    assert_eq!((catalog.is_group_dropped(id), catalog.is_group_dropped(id + 1)), (true, false));
    assert_eq!((catalog.delete_group("g", true), catalog.retention_version()), (Ok(None), 1));
    change(&mut catalog, |catalog| catalog.ensure_group("g"));
    assert_ne!(catalog.group("g").unwrap().id, id);
}

#[test]
fn the_retention_version_moves_only_with_a_retention() {
    let with = |name: &str, key: &str, value: &str| TopicConfig {
        attributes: [(key.into(), value.into())].into(),
        ..TopicConfig::new(name, 1)
    };
    let mut catalog = with_shards(1);
    for (config, version) in [
        (TopicConfig::new("a", 1), 0),
        (with("b", "+reserve.time", "2s"), 1),
        (TopicConfig::new("b", 2), 1),
        (with("a", "+reserve.time", "1"), 2),
        (with("a", "-reserve.time", ""), 3),
    ] {
        change(&mut catalog, |catalog| catalog.put_topic(config));
        assert_eq!(catalog.retention_version(), version);
    }
    let own = Retention::Own(std::time::Duration::from_secs(2));
    assert_eq!([0, 1].map(|id| catalog.retention_of(id)), [Retention::Default, own]);
    assert!(matches!(catalog.put_topic(with("a", "+reserve.time", "soon")), Err(CatalogError::Invalid(_))));
}

#[test]
fn counters_without_a_retention_version_still_read() {
    let mut catalog = Catalog::default();
    catalog.apply(br#"{"Counters":{"version":7,"next_id":3}}"#).unwrap();
    assert_eq!((catalog.version(), catalog.next_id), (7, 3));
}

#[test]
fn the_changed_topics_are_exactly_those_that_differ() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut catalog = with_shards(2);
    let names: Vec<String> = (0..1500).map(|number| format!("t{number}")).collect();
    for round in 0..300 {
        let earlier = catalog.clone();
        for _ in 0..random.usize(..[3, 20, 200][round % 3]) {
            let name = random.choice(&names).unwrap();
            let decision = match random.u32(..4) {
                0 => catalog.delete_topic(name),
                queues => catalog.put_topic(TopicConfig::new(name, queues)),
            };
            if let Some(change) = decision.unwrap() {
                catalog.apply(&change.encode()).unwrap();
            }
        }
        let differing =
            names.iter().map(String::as_str).filter(|name| catalog.topic(name) != earlier.topic(name));
        let named = std::collections::BTreeSet::from_iter(catalog.topics_changed_since(&earlier));
        assert_eq!(named, differing.collect(), "round {round}");
        assert_eq!(catalog.topic_count(), catalog.topics().count());
        for old in earlier.topics() {
            let lives = catalog.topic(&old.config.topic_name).is_some_and(|topic| topic.id == old.id);
            assert_eq!(catalog.retention_of(old.id) != Retention::Deleted, lives);
        }
    }
}
