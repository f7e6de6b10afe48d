//! The catalog's records, each a part. What they add up to must outlast a snapshot.

use rmq_engine::catalog::{Catalog, CatalogError, Change, LiteRules};
use rmq_guard::access::{Authority, Credentials, Settings, edit};
use rmq_wire::body::{self, SubscriptionGroupConfig, TopicConfig};

use crate::input::{join, parts};

pub fn play(input: &[u8]) -> bool {
    let mut catalog = Catalog::default();
    if parts(input).any(|record| catalog.apply(record).is_err()) {
        return false;
    }
    for topic in catalog.topics() {
        _ = (
            catalog.retention_of(topic.id),
            topic.lite_expiration(),
            topic.mapping.as_ref().map(|it| it.info()),
        );
        let deletion = catalog.delete_topic(&topic.config.topic_name);
        deletion.into_iter().flatten().for_each(|change| catalog.clone().apply(&change.encode()).unwrap());
    }
    catalog.groups().for_each(|group| _ = LiteRules::of(&group.config));
    Authority::new(&Settings::default(), catalog.subjects().clone());
    assert_eq!(catalog.topics().count(), catalog.topic_count());

    let mut restored = Catalog::default();
    catalog.changes().for_each(|change| restored.apply(&change.encode()).unwrap());
    let counts = |catalog: &Catalog| (catalog.version(), catalog.topic_count(), catalog.group_count());
    assert_eq!(counts(&restored), counts(&catalog));
    assert!(catalog.topics().all(|topic| restored.topic(&topic.config.topic_name) == Some(topic)));
    assert!(catalog.groups().all(|group| restored.group(&group.config.group_name) == Some(group)));
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    type Decide = fn(&Catalog) -> Result<Option<Change>, CatalogError>;
    const MAPPING: &[u8] =
        br#"{"bname":"b","topic":"s","epoch":1,"totalQueues":2,"hostedQueues":{1:[{"bname":"b","logicOffset":0}]}}"#;
    const QUOTA: &[u8] = br#"{"subject":{"kind":"user","name":"u"},"limits":{"send-bytes":5}}"#;
    let steps: [Decide; 10] = [
        |catalog| Ok(catalog.grow_shards(2)),
        |catalog| catalog.put_topic(TopicConfig::new("t", 2)),
        |catalog| {
            let attributes = [("reserve.time".into(), "5m".into())].into();
            catalog.put_topic(TopicConfig { attributes, ..TopicConfig::new("t", 3) })
        },
        |catalog| catalog.put_static_topic(TopicConfig::new("s", 1), body::decode(MAPPING).unwrap(), false),
        |catalog| catalog.put_group(SubscriptionGroupConfig::new("g")),
        |catalog| catalog.put_subject("User:u", Some(edit::super_user(&Credentials::new("u", "p")))),
        |catalog| catalog.edit_quota(body::decode(QUOTA).unwrap()),
        |catalog| catalog.delete_topic("t"),
        |catalog| catalog.delete_group("g", false),
        |catalog| catalog.ensure_group("g"),
    ];
    let mut catalog = Catalog::default();
    let records = steps.map(|decide| {
        let record = decide(&catalog).unwrap().unwrap().encode();
        catalog.apply(&record).unwrap();
        record
    });
    // A snapshot's own order differs from run to run.
    let counters = catalog.changes().last().unwrap().encode();
    vec![join(&records[..3]), join(records.into_iter().chain([counters]))]
}
