//! An MQTT topic, and filters. The tree of filters must match just what each filter does alone.

use std::collections::BTreeSet;

use rmq_engine::mqtt::filters::Filters;
use rmq_engine::mqtt::topic::{self, light_name};

use crate::input::text;

pub fn play(input: &[u8]) -> bool {
    let input = text(input);
    let mut lines = input.split('\n');
    let name = lines.next().unwrap_or_default();
    topic::topic_of_light(name);
    if topic::check_topic(name).is_err() {
        return false;
    }
    let light = &light_name(name);
    assert_eq!(rmq_wire::name::check_light(light), Ok(()));
    assert_eq!((topic::topic_of_light(light).as_deref(), rmq_wire::lite::split(light)), (Some(name), None));

    let filters = lines.filter(|written| topic::check_filter(written).is_ok()).map(topic::unshared);
    let filters = BTreeSet::from_iter(filters.filter(|filter| topic::has_wildcard(filter)));
    let (mut tree, mut found) = (Filters::default(), BTreeSet::new());
    filters.iter().for_each(|&filter| tree.add(&light_name(filter), filter));
    tree.visit_matches(topic::parent_of(name), light, &mut |filter| assert!(found.insert(filter)));
    assert_eq!(found, filters.iter().copied().filter(|filter| topic::matches(filter, name)).collect());
    for filter in found {
        assert!(name.starts_with(topic::fixed_prefix(filter)));
        assert!(topic::parent_of_filter(filter).is_none_or(|parent| parent == topic::parent_of(name)));
    }
    filters.iter().for_each(|filter| tree.remove(&light_name(filter)));
    tree.is_empty()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "a/b/c\na/+/c\n#\n$share/g/a/#\n+/+\na/b/c/#",
        "$SYS/%,\\/\n+/#\n$SYS/+/\n$SYS/%,\\/+",
        "a\n+\na/#\n/+",
    ];
    Vec::from(seeds.map(Vec::from))
}
