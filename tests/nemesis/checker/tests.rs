//! Each test spoils a sound history in one way.

use super::Breach::{self, *};
use super::check;
use crate::history::parse;

/// The master moves from a to b. Of two sends in doubt, one was stored.
const SOUND: &str = "
    10 11 a ok create t
    12 13 a ok send 0 0 m0
    14 15 a ok pull 0 0 m0 0
    16 17 a ok commit 0 1
    18 19 a ok pop 0 0 m0
    20 23 a ok ack 0 0
    21 24 a ok pop 0 0 m0      # It began before the ack was answered.
    25 26 a unknown send 0 - m1
    27 28 a unknown send 0 - m2
    29 30 a failed send 0 - m3 # code 14
    31 32 b ok send 0 2 m4
    33 34 b ok query 0 1
    35 36 b unknown commit 0 2
    37 38 b ok commit 0 3
    39 40 b ok query 0 2       # The commit in doubt came late.
    41 42 b ok pop 0 1 m1
    41 42 b ok pop 0 2 m4
    43 44 b unknown ack 0 1
    45 46 b ok ack 0 2
    50 51 a ok final 0 0 m0 0
    50 51 a ok final 0 1 m1 1
    50 51 a ok final 0 2 m4 2
    52 53 b ok final 0 0 m0 0
    52 53 b ok final 0 1 m1 1
    52 53 b ok final 0 2 m4 2
    54 55 b ok listed t
";

fn breaches(history: &str) -> Vec<Breach> {
    let mut breaches = Vec::from_iter(check(&parse(history)).iter().map(|finding| finding.breach));
    breaches.sort();
    breaches.dedup();
    breaches
}

fn replacing(old: &str, new: &str) -> Vec<Breach> {
    assert!(SOUND.contains(old));
    breaches(&SOUND.replace(old, new))
}

fn without(text: &str) -> Vec<Breach> {
    breaches(&Vec::from_iter(SOUND.lines().filter(|line| !line.contains(text))).join("\n"))
}

fn adding(lines: &str) -> Vec<Breach> {
    breaches(&format!("{SOUND}{lines}"))
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(breaches(SOUND), []);
}

#[test]
fn finds_a_lost_message() {
    assert_eq!(without("final 0 2"), [Lost]);
    assert_eq!(without("final"), [Lost]);
}

#[test]
fn finds_a_message_that_one_member_lacks() {
    assert_eq!(without("a ok final 0 2"), [Lost]);
    assert_eq!(without("a ok final"), [Lost]);
}

#[test]
fn finds_a_message_that_moved() {
    assert!(replacing("send 0 2 m4", "send 0 3 m4").contains(&Lost));
}

#[test]
fn finds_a_read_of_what_never_committed() {
    assert_eq!(adding("28 29 a ok pull 0 2 m2 2"), [Lost, TwoValuesAtOneOffset]);
}

#[test]
fn finds_an_offset_acknowledged_twice() {
    assert_eq!(replacing("unknown send 0 - m2", "ok send 0 2 m2"), [Lost, TwoValuesAtOneOffset]);
}

#[test]
fn finds_a_refused_message() {
    assert_eq!(replacing("unknown send 0 - m1", "failed send 0 - m1"), [RefusedButStored]);
}

#[test]
fn finds_a_message_that_nobody_sent_to_its_queue() {
    assert_eq!(replacing("send 0 - m1", "send 0 - other"), [NeverSent]);
    assert_eq!(replacing("send 0 - m1", "send 1 - m1"), [NeverSent]);
}

#[test]
fn finds_a_message_stored_twice() {
    assert_eq!(
        adding("60 61 a ok final 0 3 m1 3\n60 61 b ok final 0 3 m1 3\n62 63 b ok ack 0 3"),
        [StoredTwice]
    );
}

#[test]
fn finds_a_gap() {
    assert_eq!(adding("60 61 b ok pull 0 2 m4 1"), [Gap]);
}

#[test]
fn finds_a_delivery_after_an_ack() {
    assert_eq!(adding("60 61 b ok pop 0 0 m0"), [DeliveredAfterAck]);
    assert_eq!(adding("60 61 b ok pop 0 1 m1"), [], "its ack is in doubt");
}

#[test]
fn finds_a_message_that_stopped_coming() {
    assert_eq!(without("ack 0 1"), [NotDelivered]);
    assert_eq!(replacing("unknown ack", "failed ack"), [NotDelivered]);
}

#[test]
fn finds_a_forgotten_commit() {
    assert_eq!(replacing("query 0 1", "query 0 0"), [CommitForgotten]);
    assert_eq!(replacing("query 0 2", "query 0 1"), [CommitForgotten]);
    assert_eq!(replacing("unknown commit", "failed commit"), [CommitForgotten]);
}

#[test]
fn finds_a_lost_topic() {
    assert_eq!(without("listed"), [TopicLost]);
}

#[test]
fn a_member_must_have_shown_what_retention_took() {
    let after_retention = |member: &str| {
        let floor = format!("{member} ok floor 0 1");
        replacing(&format!("{member} ok final 0 0 m0 0"), &floor)
    };
    assert_eq!((after_retention("a"), after_retention("b")), (vec![], vec![Lost]));
}

#[test]
fn a_stream_gives_what_was_put_and_no_more() {
    assert_eq!(adding("60 61 b ok put s v - 0\n62 62 b ok got s v\n63 63 b ok got s v"), []);
    assert_eq!(adding("60 61 b unknown put s v - 0\n60 61 b unknown put s w - 0\n62 62 b ok read s v"), []);
    assert_eq!(adding("60 61 b ok put s v - 0\n62 62 b ok got other v"), [Lost, NeverSent]);
    assert_eq!(adding("60 61 b failed put s v - 0\n62 62 b ok got s v"), [RefusedButStored]);
    assert_eq!(adding("60 61 b ok put s v - 0\n62 62 b ok read s v\n63 63 b ok read s v"), [StoredTwice]);
}

#[test]
fn a_message_waits_for_its_delay() {
    let arriving_at = |micros| adding(&format!("0 1 b ok put s v - 100\n{micros} {micros} b ok got s v"));
    assert_eq!((arriving_at(100_000), arriving_at(90_000)), (vec![], vec![Early]));
}

#[test]
fn only_a_lanes_first_arrivals_are_in_order() {
    let arriving = |lane: &str, values: &str| {
        let arrivals = String::from_iter(values.chars().map(|value| format!("\n64 64 b ok got s {value}")));
        adding(&format!("60 61 b ok put s v 0 0\n62 63 b ok put s w {lane} 0{arrivals}"))
    };
    assert_eq!([arriving("0", "vwv"), arriving("1", "wv"), arriving("-", "wv")], [[]; 3]);
    assert_eq!(arriving("0", "wv"), [OutOfOrder]);
}

#[test]
fn every_member_keeps_a_keys_newest_value() {
    let keeping = |kept: &str| {
        let sets = "60 61 b unknown set k late\n62 63 b ok set k old\n64 65 b ok set k new";
        adding(&format!("{sets}\n66 66 a ok kept k new\n66 66 b ok kept {kept}"))
    };
    assert_eq!([keeping("k new"), keeping("k late")], [[]; 2]);
    assert_eq!([keeping("k old"), keeping("other new")], [[StaleValue]; 2]);
}
