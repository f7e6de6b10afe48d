use std::borrow::Cow;
use std::sync::Arc;

use rmq_wire::message::Message;
use rmq_wire::name;

use super::filters::Filters;
use super::letter::Letter;
use super::session::{Cursor, NEVER, Options, Session, SessionChange, Subscription, Will};
use super::share::Share;
use super::state::{MqttRecord, MqttState, Page, Retained};
use super::topic::{self, OTHER_TOPIC, TopicError};
use super::window::{Ack, Flight, Source, Window};
use super::*;
use crate::shard_state::{ShardRecord, ShardState};

fn random_name(random: &mut fastrand::Rng, levels: &[&str]) -> String {
    Vec::from_iter((0..random.usize(1..5)).map(|_| levels[random.usize(..levels.len())])).join("/")
}

#[test]
fn every_topic_has_a_legal_light_queue_of_its_own() {
    for (topic, light) in
        [("t/a/b", "%LMQ%t%a%b%"), ("t", "%LMQ%t"), ("t/", "%LMQ%t%%"), ("$a%,", "%LMQ%\\24a\\25\\2C")]
    {
        assert_eq!(topic::light_name(topic), light);
    }
    let random = &mut fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let topic =
            random_name(random, &["", "a", "a%b", "%", ",", "\\", "\\25", "\\5C", "$p$", "\\24", "é"]);
        if !topic.is_empty() {
            let light = topic::light_name(&topic);
            assert_eq!((name::check_light(&light), topic::topic_of_light(&light)), (Ok(()), Some(topic)));
        }
    }
    for other in ["%LMQ%t%a", "%LMQ%t%", "%LMQ%t%+%", "%LMQ%$p$x", "%LMQ%a/b", "%LMQ%", "t"] {
        assert_eq!(topic::topic_of_light(other), None, "{other}");
    }
    let longest = format!("{}/", ",".repeat(339));
    assert_eq!((topic::check_topic(&longest), topic::light_name(&longest).len()), (Ok(()), 1024));
    assert_eq!(topic::check_topic(&format!("{longest}x")), Err(TopicError::TooLong));
}

#[test]
fn a_first_level_that_names_no_plain_topic_is_stored_with_the_others() {
    assert_eq!(topic::parent_of("Home-1/a b"), "Home-1");
    for topic in
        ["/a", "my home/a", "%RETRY%g/a", "$SYS/x", "rmq_sys_audit", "TBW102/a", "厂/1", &"t".repeat(128)]
    {
        assert_eq!(topic::parent_of(topic), OTHER_TOPIC, "{topic}");
    }
}

#[test]
fn filters_follow_the_specification() {
    for (filter, topic, matches) in [
        ("a/#", "a", true),
        ("a/+", "a", false),
        ("a/+", "a/", true),
        ("+/+", "/a", true),
        ("+", "/a", false),
        ("a/b", "a/b/", false),
        ("#", "$SYS/a", false),
        ("+/a", "$SYS/a", false),
        ("$SYS/#", "$SYS/a", true),
    ] {
        assert_eq!(topic::matches(filter, topic), matches, "{filter} {topic}");
    }
    for illegal in
        ["", "a/#/b", "a+", "+a", "a/b#", "$share/g", "$share//a", "$share/+/a", "$share/g/", "a\u{1}"]
    {
        assert!(topic::check_filter(illegal).is_err(), "{illegal}");
    }
}

#[test]
fn the_table_finds_just_the_filters_that_match_as_they_come_and_go() {
    let (random, mut table, mut added) = (&mut fastrand::Rng::with_seed(2), Filters::default(), Vec::new());
    let number = |filter: &str| crc32fast::hash(filter.as_bytes());
    for _ in 0..3000 {
        let filter = random_name(random, &["", "a", "b", "$a", "%", "+", "+", "#"]);
        if added.len() > 40 {
            let gone: String = added.swap_remove(random.usize(..added.len()));
            table.remove(&topic::light_name(&gone));
        } else if topic::check_filter(&filter).is_ok() && topic::has_wildcard(&filter) {
            table.add(&topic::light_name(&filter), number(&filter));
            added.push(filter);
        }
        let (topic, mut found) = (random_name(random, &["", "a", "b", "$a", "%"]), Vec::new());
        let matching = added.iter().filter(|filter| !topic.is_empty() && topic::matches(filter, &topic));
        assert!(matching.clone().all(|filter| topic.starts_with(topic::fixed_prefix(filter))));
        table.visit_matches(topic::parent_of(&topic), &topic::light_name(&topic), &mut |it| found.push(it));
        found.sort_unstable();
        let expected = std::collections::BTreeSet::from_iter(matching.map(|filter| number(filter)));
        assert_eq!(found, Vec::from_iter(expected), "{topic} among {added:?}");
        table.visit_matches("another", &topic::light_name(&topic), &mut |_| panic!("through another topic"));
    }
    added.iter().for_each(|filter| table.remove(&topic::light_name(filter)));
    assert!(table.is_empty());
}

#[test]
fn a_letter_is_read_back_only_from_its_own_parent() {
    let letter = Letter {
        topic: "t/a%".into(),
        body: b"on"[..].into(),
        qos: Qos::AtLeastOnce,
        retain: true,
        client: "lamp".into(),
        expiry_seconds: Some(9),
        extra: "".into(),
    };
    let (mut properties, host) = (String::new(), ([127, 0, 0, 1], 1).into());
    letter.push_properties(&mut properties);
    let (queue_id, flag, queue_offset, position, sys_flag, born_at_ms, stored_at_ms) = Default::default();
    let message = Message {
        queue_id,
        flag,
        queue_offset,
        position,
        sys_flag,
        born_at_ms,
        born_host: host,
        stored_at_ms,
        store_host: host,
        reconsume_times: 0,
        prepared_position: 0,
        body: b"on",
        topic: "t",
        properties: &properties,
    };
    assert_eq!(Letter::of(&message, "t/+"), Some(letter));
    assert_eq!(Letter::of(&message, "t/b"), None);
    assert_eq!(Letter::of(&Message { topic: "other", ..message }, "#"), None);

    let properties = "INNER_MULTI_DISPATCH\u{1}%LMQ%t%+%,%LMQ%t%a%,%LMQ%t%b%";
    let from_producer = Letter::of(&Message { properties, ..message }, "+/b").unwrap();
    assert_eq!((&*from_producer.topic, from_producer.qos), ("t/b", Qos::ExactlyOnce));
}

#[test]
fn an_id_is_never_given_again_while_it_is_in_flight() {
    let mut window = Window::new(Vec::new(), 2);
    let stuck = window.send(Ack::Received, 0, Source::Queued(0));
    for offset in 1..u64::from(u16::MAX) {
        assert_eq!(window.room(), 1);
        let id = window.send(Ack::Taken, 0, Source::Queued(offset));
        assert!(window.end(id, Ack::Taken).is_some());
    }
    assert_eq!(window.room(), 0);
    assert!(window.end(stuck, Ack::Completed).is_none() && window.release(stuck));
    assert!(window.end(stuck, Ack::Completed).is_some());
    assert_eq!((window.room(), window.send(Ack::Taken, 0, Source::Queued(0))), (2, 1));
}

#[test]
fn a_share_lends_again_what_a_member_leaves_with() {
    let (mut share, stored) = (Share::new(0), 10..20);
    assert_eq!((share.lend(1, 4, &stored), share.lend(2, 2, &stored)), (10..14, 14..16));
    [(1, 10), (2, 11), (2, 14)].into_iter().for_each(|(holder, offset)| share.settle(holder, offset));
    share.recall(1, &[12]);
    assert_eq!((share.floor(), share.available(&stored)), (11, 6));
    assert_eq!([0; 4].map(|_| share.lend(3, 9, &stored)), [11..12, 13..14, 16..20, 20..20]);
}

fn retained(topic: &str) -> MqttRecord<'static> {
    let letter = Letter { topic: topic.to_owned().into(), body: vec![7].into(), ..Letter::default() };
    MqttRecord::Retained(Arc::new(Retained { letter, topic_id: 3, stored_at_ms: 4 }))
}

#[test]
fn a_label_names_one_retained_message_and_a_bare_topic_any() {
    let letter = Letter { topic: "t/é".into(), body: vec![7].into(), ..Letter::default() };
    let first = Retained { letter: letter.clone(), topic_id: 3, stored_at_ms: 4 };
    let later = Retained { stored_at_ms: 5, ..first.clone() };
    let other = Retained { letter: Letter { body: vec![8].into(), ..letter }, ..first.clone() };
    let label = first.label();
    assert_eq!(&*label, "t/é\u{0}2581d001");
    assert_eq!([&*label, "t/é"].map(Retained::topic_of_label), ["t/é"; 2]);
    assert_eq!([&first, &later, &other].map(|it| it.has_label(&label)), [true, false, false]);
    assert!(later.has_label("t/é"));
}

#[test]
fn pages_of_several_shards_give_each_retained_message_once_and_in_order() {
    let mut shards = [MqttState::default(), MqttState::default()];
    let topics = Vec::from_iter((10..60).map(|number| format!("t/{number}")));
    for (index, topic) in topics.iter().map(String::as_str).chain(["t", "t/10/x", "u/1"]).enumerate() {
        shards[usize::from(index % 5 == 0)].apply(retained(topic));
    }
    let (mut after, mut found) = (Some(String::new()), Vec::new());
    while let Some(last) = after {
        let page = Page::merge(shards.iter().map(|shard| shard.retained_matches("t/+", &last, 3)).collect());
        found.extend(page.messages.iter().map(|it| it.letter.topic.to_string()));
        after = page.resume_after;
    }
    assert_eq!(found, topics);
}

fn history() -> Vec<MqttRecord<'static>> {
    let letter = Letter { topic: "w".into(), ..Letter::default() };
    let will = Some(Arc::new(Will { letter, delay_seconds: 5, born_host: ([1, 2, 3, 4], 5).into() }));
    let cursor = |offset| Cursor { offset, retained_after: None };
    let subscribed = |offset| {
        let subscription =
            Subscription { filter: "#".into(), options: Options::default(), cursor: cursor(offset) };
        SessionChange::Subscribed(vec![(1, subscription)])
    };
    let flights = vec![Flight { id: 9, awaits: Ack::Received, subscription: 1, source: Source::Queued(7) }];
    let changes = [
        subscribed(6),
        SessionChange::Progress { cursors: vec![(1, cursor(8))], flights },
        subscribed(0),
        SessionChange::Unsubscribed(vec![2]),
        SessionChange::Resumed { expiry_seconds: NEVER, will },
        SessionChange::Left { at_ms: 1, expiry_seconds: 60, keeps_will: true },
    ];
    let opened =
        MqttRecord::Opened { client: "c", session: Cow::Owned(Session { id: 2, ..Session::default() }) };
    let others = [
        retained("r"),
        MqttRecord::Received { session: 2, ids: vec![3, 4] },
        MqttRecord::Released { session: 2, ids: vec![3] },
        MqttRecord::Share { name: "s", floor: Some(1) },
    ];
    [opened]
        .into_iter()
        .chain(changes.map(|change| MqttRecord::Changed { client: "c", change }))
        .chain(others)
        .collect()
}

#[test]
fn a_snapshot_rebuilds_the_state_and_its_timers() {
    let (mut first, mut state) = (ShardState::default(), ShardState::default());
    history().into_iter().for_each(|record| first.apply(&ShardRecord::Mqtt(record).encode()).unwrap());
    first.records().for_each(|record| state.apply(&record.encode()).unwrap());
    assert!(first.records().eq(state.records()));
    let mut state = state.mqtt;
    assert_eq!(
        (state.session("c").unwrap().subscriptions[&1].cursor.offset, state.receipts_of(2)),
        (8, vec![4])
    );

    let due = |state: &MqttState| Vec::from_iter(state.due().map(|it| it.0));
    assert_eq!(due(&state), [5001]);
    state.apply(MqttRecord::Changed { client: "c", change: SessionChange::WillSent });
    assert_eq!(due(&state), [60_001]);
    state.apply(MqttRecord::Ended { client: "c" });
    state.apply(MqttRecord::Unretained { topic: "r" });
    assert_eq!((due(&state), state.session_totals(), state.retained_totals()), (vec![], (0, 0), (0, 0)));
}

#[test]
fn a_subscription_that_has_ended_is_kept_while_it_has_flights() {
    let mut state = MqttState::default();
    history().into_iter().for_each(|record| state.apply(record));
    let mut counts_after = |change| {
        state.apply(MqttRecord::Changed { client: "c", change });
        state.session("c").map(|it| (it.subscriptions.len(), it.parted.len()))
    };
    assert_eq!(counts_after(SessionChange::Unsubscribed(vec![1])), Some((0, 1)));
    assert_eq!(counts_after(SessionChange::Progress { cursors: vec![], flights: vec![] }), Some((0, 0)));
}

#[test]
fn stored_mqtt_records_keep_their_bytes() {
    let bytes = Vec::from_iter(history().iter().flat_map(|record| postcard::to_allocvec(record).unwrap()));
    assert_eq!((bytes.len(), crc32fast::hash(&bytes)), (117, 3_462_087_970));
}
