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
    assert!(matches!(catalog.put_topic(with("+queue.type", "BatchCQ")), Err(CatalogError::Unsupported(_))));
    assert!(matches!(catalog.put_topic(with("+colour", "red")), Err(CatalogError::Invalid(_))));
    change(&mut catalog, |catalog| catalog.put_topic(with("-message.type", "")));
    assert!(catalog.topic("t").unwrap().config.attributes.is_empty());
}
