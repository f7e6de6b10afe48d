use super::*;
use crate::filter::Filter;
use crate::membership::Roster;

const GRACE: Duration = Duration::from_secs(120);
const PERIOD: Duration = Duration::from_secs(30);

/// A connection's number, its client id, and its subscriptions as `topic:tags`, separated by commas.
type Consumer<'a> = (u64, &'a str, &'a str);

struct Scene {
    roster: Roster,
    now: Instant,
    broadcasting: bool,
    log_is_open: bool,
}

fn connection(number: u64) -> ConnectionId {
    ConnectionId { core: 0, number }
}

impl Scene {
    fn new() -> Self {
        Self { roster: Roster::default(), now: Instant::now(), broadcasting: false, log_is_open: true }
    }

    /// Lets the consumers send their heartbeats so many times, and gives what is logged.
    fn run(&mut self, periods: u32, consumers: &[Consumer]) -> Vec<String> {
        let mut log = Vec::new();
        for _ in 0..periods {
            self.now += PERIOD;
            self.roster.expire(self.now, GRACE);
            for &(number, client_id, subscriptions) in consumers {
                let subscription = |(topic, tags): (&str, &str)| {
                    (
                        topic.into(),
                        Subscription { version: number as i64, filter: Filter::parse("TAG", tags) },
                    )
                };
                let subscriptions = subscriptions.split(',').filter_map(|text| text.split_once(':'));
                let beat = Heartbeat {
                    style: Default::default(),
                    group: "g".into(),
                    client_id: client_id.into(),
                    broadcasting: self.broadcasting,
                    subscriptions: Some(subscriptions.map(subscription).collect()),
                };
                let found =
                    self.roster.conflicts(connection(number), &beat, self.now, GRACE, || self.log_is_open);
                log.extend(
                    found.iter().map(|conflict| conflict.explain(conflict.connections.map(|id| id.number))),
                );
                self.roster.heartbeat(connection(number), beat, self.now).unwrap();
            }
        }
        log
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_shared_client_id_is_reported_after_the_grace_and_then_every_ten_minutes() {
    let (mut scene, twins) = (Scene::new(), [(1, "pod@1", "t:*"), (2, "pod@1", "t:*"), (3, "other", "t:*")]);
    assert_eq!(scene.run(4, &twins), NOTHING);
    let log = scene.run(20, &twins);
    assert!(log.len() == 1 && log[0].contains(r#"at 2 and 1, have the same client id "pod@1""#), "{log:?}");
    assert_eq!(scene.run(1, &twins).len(), 1);
}

#[test]
fn a_report_that_finds_the_log_busy_is_not_lost() {
    let (mut scene, twins) =
        (Scene { log_is_open: false, ..Scene::new() }, [(1, "a", "t:*"), (2, "a", "t:*")]);
    assert_eq!(scene.run(10, &twins), NOTHING);
    scene.log_is_open = true;
    assert_eq!(scene.run(1, &twins).len(), 1);
}

#[test]
fn a_reconnect_is_no_clash_even_if_the_old_connection_lingers() {
    let mut scene = Scene::new();
    assert_eq!(scene.run(10, &[(1, "a", "t:*")]), NOTHING);
    assert_eq!(scene.run(1, &[(2, "a", "t:*"), (1, "a", "t:*")]), NOTHING);
    assert_eq!(scene.run(30, &[(2, "a", "t:*")]), NOTHING);
}

#[test]
fn broadcasting_members_may_share_an_id_but_not_differ() {
    let mut scene = Scene { broadcasting: true, ..Scene::new() };
    assert_eq!(scene.run(10, &[(1, "a", "t:x"), (2, "a", "t:x")]), NOTHING);
    assert_eq!(scene.run(10, &[(1, "a", "t:x"), (2, "a", "t:y")]).len(), 1);
}

#[test]
fn a_report_names_the_topic_and_both_filters() {
    for (first, second, expected) in [
        (
            "s:*,t:A",
            "s:*,t:B || C",
            r#""t", the first wants "A" and the group's subscription is now "B || C""#,
        ),
        ("t:*,u:*", "t:*", r#""u", the first wants nothing and the group's subscription is now "*""#),
    ] {
        let log = Scene::new().run(10, &[(1, "a", first), (2, "b", second)]);
        assert!(log.len() == 1 && log[0].contains(expected), "{log:?}");
    }
}

#[test]
fn spelling_retry_topics_and_members_without_subscriptions_are_no_difference() {
    let mut scene = Scene::new();
    assert_eq!(scene.run(30, &[(1, "a", "t:A||B,%RETRY%g:*"), (2, "b", "t: B || A"), (3, "c", "")]), NOTHING);
    assert!(scene.roster.disputes().is_empty());
}

#[test]
fn a_rolling_change_is_no_conflict_however_long_it_takes_in_all() {
    let mut scene = Scene::new();
    let ids: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    let mut consumers: Vec<Consumer> =
        (0..10).map(|number| (number as u64, &*ids[number], "t:old")).collect();
    assert_eq!(scene.run(10, &consumers), NOTHING);
    for number in 0..10 {
        // Some are restarted, and some subscribe again in place.
        if number % 2 == 0 {
            scene.roster.disconnect(connection(number as u64));
            consumers[number] = (number as u64 + 10, &ids[number + 10], "t:new");
        }
        consumers[number].2 = "t:new";
        assert_eq!(scene.run(4, &consumers), NOTHING);
        assert_eq!(scene.roster.disputes().contains_key("g"), number < 9);
    }
    assert_eq!(scene.run(30, &consumers), NOTHING);
}

#[test]
fn nothing_is_kept_of_a_group_that_has_left() {
    let (mut watch, now) = (ConflictWatch::default(), Instant::now());
    for (number, topic) in [(1, "t"), (2, "u")] {
        let subscriptions =
            Some([(topic.into(), Subscription { version: 0, filter: Ok(Filter::All) })].into());
        let beat = Heartbeat {
            style: Default::default(),
            group: "g".into(),
            client_id: "a".into(),
            broadcasting: false,
            subscriptions,
        };
        watch.heartbeat(connection(number), &beat, now);
    }
    assert_eq!(watch.disputes.len(), 1);
    [1, 2].into_iter().for_each(|number| watch.leave(connection(number), &"g".into()));
    assert!(watch.groups.is_empty() && watch.disputes.is_empty());
}

#[test]
fn a_clients_text_is_escaped_and_cut_short() {
    let id = format!("a\nWARN \u{1b}[2J{}", "长".repeat(10_000));
    let log = Scene::new().run(10, &[(1, &id, "t\n:\u{7f}\nx"), (2, &id, "t\n:y")]);
    assert_eq!(log.len(), 2);
    assert!(log.iter().all(|line| line.len() < 1500 && !line.contains(char::is_control)), "{log:?}");
}
