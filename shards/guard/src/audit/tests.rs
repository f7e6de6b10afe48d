use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use rmq_wire::name::AUDIT_TOPIC;

use super::sums::*;
use super::*;

fn address(number: u64) -> IpAddr {
    Ipv6Addr::from(u128::from(number)).into()
}

fn trail() -> Trail {
    Trail::new(Settings { node: "node".into(), is_stored: true, period: Duration::from_secs(1) }).0
}

fn denial<'a>(user: &'a str, from: u64, topic: &'a str) -> Subject<'a> {
    Subject::on_topic(Kind::Denial, "Pull", user, address(from), topic)
}

fn total(records: &[Record]) -> u64 {
    records.iter().map(|record| record.count).sum()
}

#[test]
fn a_record_keeps_its_bytes() {
    let line = r#"{"v":1,"id":"a-1","timeMs":5,"node":"n","kind":"consume","action":"Pull","outcome":"ok","user":"u","claimed":"c","address":"::1","resource":"Topic:t","group":"g","count":2,"bytes":3,"detail":"d\n","begun":"a-0"}"#;
    assert_eq!(Record::decode(line.as_bytes()).unwrap().encode(), line.as_bytes());
    for kind in Kind::KNOWN {
        assert_eq!(serde_json::to_value(kind).unwrap(), kind.name());
    }
    for outcome in Outcome::ALL {
        assert_eq!(serde_json::to_value(outcome).unwrap(), outcome.name());
    }
}

#[test]
fn additions_are_read_and_another_version_is_named() {
    let record = Record::decode(br#"{"v":1,"kind":"new","outcome":"new","new":1,"count":7}"#).unwrap();
    assert_eq!((record.kind, record.outcome, record.count), (Kind::Other, Outcome::Unknown, 7));
    assert!(matches!(Record::decode(br#"{"v":2,"count":"7"}"#), Err(RecordError::Version(2))));
    assert!(matches!(Record::decode(b"{}"), Err(RecordError::Malformed(_))));
}

#[test]
fn sends_are_summed_by_user_address_topic_and_outcome() {
    let mut sums = Sums::default();
    for (user, from, topic, outcome) in [
        ("u", 1, "t", Outcome::Ok),
        ("u", 1, "t", Outcome::Ok),
        ("u", 1, "t", Outcome::Failed),
        ("v", 1, "t", Outcome::Ok),
        ("v", 2, "t", Outcome::Ok),
        ("v", 2, "s", Outcome::Ok),
        ("u", 1, "t", Outcome::Ok),
    ] {
        sums.send(user, address(from), topic, || true).unwrap().add(outcome, 1, 10);
    }
    let show = |it: Record| {
        format!(
            "{} {} {} {} {} {}",
            it.user,
            it.address.unwrap(),
            it.resource,
            it.outcome.name(),
            it.count,
            it.bytes
        )
    };
    let mut lines = Vec::from_iter(sums.drain(false).into_iter().map(show));
    lines.sort();
    let expected = [
        "u ::1 Topic:t failed 1 10",
        "u ::1 Topic:t ok 3 30",
        "v ::1 Topic:t ok 1 10",
        "v ::2 Topic:s ok 1 10",
        "v ::2 Topic:t ok 1 10",
    ];
    assert_eq!(lines, expected);
    assert_eq!((sums.drain(false).len(), sums.subject_count()), (0, 0));
}

#[test]
fn only_a_new_subject_asks_whether_its_topic_exists() {
    let mut sums = Sums::default();
    assert!(sums.send("u", address(1), "made-up", || false).is_none());
    assert_eq!(sums.subject_count(), 0);
    for topic in ["t", "s"] {
        sums.send("u", address(1), topic, || true).unwrap();
    }
    for topic in ["s", "t"] {
        sums.send("u", address(1), topic, || unreachable!()).unwrap();
    }
}

#[test]
fn a_send_that_outlasts_periods_is_still_counted() {
    let mut sums = Sums::default();
    let meter = sums.send("u", address(1), "t", || true).unwrap();
    assert!(sums.drain(false).is_empty() && sums.drain(false).is_empty());
    meter.add(Outcome::Unknown, 1, 5);
    assert_eq!(total(&sums.drain(false)), 1);
}

#[test]
fn traffic_past_the_table_loses_its_names_and_keeps_its_count() {
    let (mut sums, count) = (Sums::default(), 2 * TRAFFIC_SUBJECTS_MAX as u64);
    for number in 0..count {
        sums.send("", address(number), "t", || true).unwrap().add(Outcome::Ok, 1, 0);
    }
    let records = sums.drain(false);
    assert_eq!((records.len(), total(&records)), (TRAFFIC_SUBJECTS_MAX + TRAFFIC_CALLERS_MAX + 1, count));
}

#[test]
fn denials_with_ever_new_names_add_few_records_and_hide_no_user() {
    let (mut sums, mut number) = (Sums::default(), 0);
    for period in 0..20 {
        for _ in 0..1000 {
            number += 1;
            sums.refuse(denial("", number, &format!("{number}{}", "é".repeat(1000))), 1, 0);
        }
        sums.refuse(denial("alice", 0, "salaries"), 1, 0);
        let records = sums.drain(false);
        let allowed = match period {
            0 => REFUSED_SUBJECTS.burst + REFUSED_CALLERS.burst,
            _ => REFUSED_SUBJECTS.each_period + REFUSED_CALLERS.each_period,
        };
        assert_eq!((records.len(), total(&records)), (allowed + 2, 1001));
        assert!(records.iter().all(|record| record.encode().len() < 512));
        assert!(records.iter().any(|it| it.user == "alice" && it.resource == "Topic:salaries"));
    }
    assert_eq!(sums.subject_count(), 0);
}

#[test]
fn one_callers_flood_still_names_the_caller() {
    let mut sums = Sums::default();
    for _ in 0..100 {
        (0..200).for_each(|number| sums.refuse(denial("", 7, &number.to_string()), 1, 0));
        assert!(sums.drain(false).iter().all(|record| record.address == Some(address(7))));
    }
}

#[test]
fn following_the_trail_adds_one_record_a_minute() {
    let mut sums = Sums::default();
    let mut read = |is_last| {
        sums.traffic(Subject::on_topic(Kind::Consume, "Pull", "u", address(1), AUDIT_TOPIC)).add(
            Outcome::Ok,
            1,
            0,
        );
        total(&sums.drain(is_last))
    };
    let counts = Vec::from_iter((0..=TRAIL_READ_PERIODS + 1).map(|_| read(false)).filter(|&count| count > 0));
    assert_eq!(counts, [1, u64::from(TRAIL_READ_PERIODS)]);
    assert_eq!(read(true), 2);
}

#[test]
fn a_full_backlog_drops_sums_first_and_says_how_many() {
    let trail = trail();
    let mut backlog = Backlog::new(trail.clone());
    let sum = Record::new(denial("", 1, "t"), Outcome::Denied);
    let count = backlog::SUMS_BYTES_MAX / sum.weight() + 5;
    let deletion = Record::new(Subject { kind: Kind::Delete, ..Subject::default() }, Outcome::Ok);
    backlog.extend(std::iter::repeat_n(sum, count).chain([deletion]));
    assert_eq!(trail.figures(), Figures { stored: 0, waiting: count as u64 - 4, lost: 5 });

    let mut stored = Vec::new();
    while !backlog.is_empty() {
        let batch = backlog.next_batch();
        backlog.confirm(batch.len());
        stored.extend(batch);
    }
    let last = Vec::from_iter(stored[count - 5..].iter().map(|record| (record.kind, record.count)));
    assert_eq!((last, trail.figures().waiting), (vec![(Kind::Delete, 1), (Kind::Gap, 5)], 0));
}

#[test]
fn what_a_core_has_not_confirmed_goes_to_the_next() {
    let trail = trail();
    let records = trail.publish(vec![Record::new(denial("", 1, "t"), Outcome::Denied); 2]);
    assert_ne!(records[0].id, records[1].id);
    let mut backlog = Backlog::new(trail.clone());
    backlog.extend(records.clone());
    assert_eq!(backlog.next_batch(), records);
    drop(backlog);
    assert_eq!(trail.figures().waiting, 2);
    assert_eq!((trail.take_left(), trail.take_left(), trail.figures().waiting), (Some(records), None, 0));
}

#[test]
fn a_full_inbox_ends_in_a_gap() {
    let trail = trail();
    (0..1030).for_each(|_| trail.post(Record::default()));
    let last = std::iter::from_fn(|| trail.take_left()).last().unwrap();
    assert_eq!((last[0].kind, last[0].count, trail.figures().lost), (Kind::Gap, 6, 6));
}
