use std::net::Ipv6Addr;

use super::*;
use crate::audit::{Figures, Kind, Outcome, Subject};

const LIMITS: Limits = Limits {
    window: Duration::from_secs(60),
    export_messages: 1000,
    export_bytes: 1 << 30,
    denials: 10,
    traffic_factor: 10,
    traffic_rate_min: 100,
    deletions: 3,
    lag_messages: 500,
    disk_percent: 85,
    certificate_days: 14,
};

/// A watch whose clock moves a second at a time.
struct Stage {
    watch: Watch,
    readings: Readings,
    seconds: u64,
}

impl Stage {
    fn new(limits: Limits) -> Self {
        Self { watch: Watch::new(limits, Duration::ZERO), readings: Readings::default(), seconds: 0 }
    }

    /// Gives `records` every second, and tells of each notice as "second status rule subject".
    fn run(&mut self, seconds: u64, records: &[Record]) -> Vec<String> {
        let mut told = Vec::new();
        for _ in 0..seconds {
            self.seconds += 1;
            self.watch.observe(records);
            let notices = self.watch.check(&self.readings, Duration::from_secs(self.seconds));
            let tell =
                |it: Notice| format!("{} {} {} {}", self.seconds, it.status(), it.rule.name(), it.subject);
            told.extend(notices.into_iter().map(tell));
        }
        told
    }
}

const NONE: [&str; 0] = [];

fn record(kind: Kind, from: u128, topic: &str, count: u64) -> Record {
    let subject = Subject::on_topic(kind, "", "u", Ipv6Addr::from(from).into(), topic);
    Record { count, bytes: 10 * count, ..Record::new(subject, Outcome::Ok) }
}

#[test]
fn repeated_denials_fire_once_and_again_only_after_they_are_resolved() {
    let (mut stage, denial) = (Stage::new(LIMITS), [record(Kind::Denial, 1, "t", 1)]);
    assert_eq!(stage.run(600, &denial), ["10 firing unauthorized_access ::1"]);
    assert_eq!(stage.watch.figures(Rule::UnauthorizedAccess), RuleFigures { firing: 1, fired: 1 });
    assert_eq!(stage.run(200, &[]), ["719 resolved unauthorized_access ::1"]);
    assert_eq!(stage.run(20, &denial), ["810 firing unauthorized_access ::1"]);
}

#[test]
fn denials_that_are_seldom_or_from_many_addresses_do_not_add_up() {
    let mut stage = Stage::new(LIMITS);
    for _ in 0..50 {
        assert_eq!(stage.run(1, &[record(Kind::Denial, 1, "t", 1), record(Kind::Denial, 2, "t", 1)]), NONE);
        assert_eq!(stage.run(9, &[]), NONE);
    }
}

#[test]
fn a_flood_of_subjects_is_bounded_in_notices_and_in_memory() {
    let mut stage = Stage::new(LIMITS);
    let flood = Vec::from_iter((0..20_000).map(|from| record(Kind::Denial, from, "t", 10)));
    assert_eq!(stage.run(2, &flood).len(), board::SUBJECTS_MAX + 1);
    assert_eq!(stage.watch.activity.key_count(), activity::KEYS_MAX + 1);
    stage.seconds += 1000;
    assert_eq!(stage.run(1, &[]).len(), board::SUBJECTS_MAX + 1);
    assert_eq!(stage.watch.activity.key_count(), 0);
}

#[test]
fn a_backlog_is_an_export_and_keeping_up_is_none() {
    let mut stage = Stage::new(LIMITS);
    let live = [record(Kind::Send, 1, "t", 50_000), record(Kind::Consume, 2, "t", 50_000)];
    assert_eq!(stage.run(100, &live), NONE);
    let spread = [record(Kind::Consume, 3, "a", 100), record(Kind::Consume, 3, "b", 100)];
    assert_eq!(stage.run(10, &[live, spread].concat()), ["105 firing bulk_export u@::3"]);

    let large = Record { bytes: 1 << 30, ..record(Kind::Consume, 4, "a", 1) };
    assert_eq!(stage.run(1, &[large]), ["111 firing bulk_export u@::4"]);
}

#[test]
fn only_deletions_that_happened_count() {
    let (mut stage, deletion) = (Stage::new(LIMITS), record(Kind::Delete, 1, "t", 1));
    let others = [Outcome::Begun, Outcome::Failed].map(|outcome| Record { outcome, ..deletion.clone() });
    assert_eq!(stage.run(5, &others), NONE);
    assert_eq!(stage.run(5, &[deletion]), ["8 firing frequent_deletions u@::1"]);
}

#[test]
fn traffic_is_abnormal_when_it_surges_or_collapses_and_then_becomes_usual() {
    let after_learning = |before: u64, after: u64| {
        let mut stage = Stage::new(LIMITS);
        assert_eq!(stage.run(1200, &[record(Kind::Send, 1, "t", before)]), NONE);
        let told = stage.run(3600, &[record(Kind::Send, 1, "t", after)]);
        Vec::from_iter(told.iter().map(|line| line.split_once(' ').unwrap().1.to_owned()))
    };
    let once = ["firing abnormal_traffic Topic:t", "resolved abnormal_traffic Topic:t"];
    for (before, after) in [(200, 4000), (200, 0), (0, 200)] {
        assert_eq!(after_learning(before, after), once, "{before} to {after}");
    }
    for (before, after) in [(200, 1000), (200, 40), (1, 90), (90, 0)] {
        assert_eq!(after_learning(before, after), NONE, "{before} to {after}");
    }
}

#[test]
fn a_change_of_role_or_a_pause_is_no_abnormal_traffic() {
    let (mut stage, sends) = (Stage::new(LIMITS), [record(Kind::Send, 1, "t", 500)]);
    assert_eq!(stage.run(1200, &sends), NONE);
    stage.watch.change_role();
    assert_eq!(stage.run(1200, &[]), NONE);
    stage.watch.change_role();
    assert_eq!(stage.run(1200, &sends), NONE);
    stage.seconds += 300;
    assert_eq!(stage.run(1200, &sends), NONE);
}

#[test]
fn lag_must_last_and_a_flapping_one_fires_once() {
    let mut stage = Stage::new(LIMITS);
    let mut lag_for = |messages, seconds| {
        stage.readings.lags = vec![Lag { group: "g".into(), topic: "t".into(), messages }];
        stage.run(seconds, &[])
    };
    assert_eq!([lag_for(500, 59), lag_for(499, 1)].concat(), NONE);
    assert_eq!(lag_for(500, 100), ["121 firing consumer_lag g/t"]);
    assert_eq!([lag_for(0, 59), lag_for(900, 1), lag_for(0, 59)].concat(), NONE);
    assert_eq!(lag_for(0, 1), ["280 resolved consumer_lag g/t"]);
}

#[test]
fn each_state_of_the_broker_has_its_alert() {
    let told = |readings| Stage { readings, ..Stage::new(LIMITS) }.run(100, &[]);
    let disk = |used_percent, refuses_sends| {
        told(Readings {
            disks: vec![Disk { folder: "/d".into(), used_percent, refuses_sends }],
            ..Readings::default()
        })
    };
    assert_eq!(disk(84, false), NONE);
    assert_eq!(disk(85, true), ["1 firing disk_space /d", "1 firing disk_space sends"]);

    let certificate = |days: i64| {
        let certificates = vec![Certificate { name: "c".into(), seconds_left: days * 86_400 }];
        told(Readings { certificates, ..Readings::default() })
    };
    assert_eq!(certificate(14), NONE);
    assert_eq!(certificate(13), ["1 firing certificate c"]);
    assert_eq!(certificate(-1), ["1 firing certificate c", "1 firing certificate c (expired)"]);
    assert_eq!(
        told(Readings { reload_fault: Some("bad".into()), ..Readings::default() }),
        ["1 firing certificate reload"]
    );

    let replicas = |replicas| told(Readings { replicas, ..Readings::default() });
    assert_eq!(replicas(Replicas::Follower { is_linked: true }), NONE);
    assert_eq!(replicas(Replicas::Follower { is_linked: false }), ["31 firing replication master"]);
    assert_eq!(replicas(Replicas::Master { in_sync: 2, wanted: 2, is_stalled: false }), NONE);
    assert_eq!(
        replicas(Replicas::Master { in_sync: 0, wanted: 2, is_stalled: true }),
        ["31 firing replication followers", "31 firing replication sends"]
    );

    let trail = Figures { stored: 0, waiting: 1, lost: 0 };
    assert_eq!(told(Readings { trail, ..Readings::default() }), ["31 firing audit_trail trail"]);
}

#[test]
fn a_master_misses_a_slave_that_no_key_named() {
    let mut stage = Stage::new(LIMITS);
    let mut with = |in_sync| {
        stage.readings.replicas = Replicas::Master { in_sync, wanted: 0, is_stalled: false };
        stage.run(100, &[])
    };
    assert_eq!([with(0), with(1), with(0)].concat(), ["231 firing replication followers"]);
}

#[test]
fn a_limit_of_zero_turns_its_test_off() {
    let mut stage = Stage::new(Limits { window: LIMITS.window, ..Limits::default() });
    stage.readings.lags = vec![Lag { group: "g".into(), topic: "t".into(), messages: 1 << 40 }];
    stage.readings.disks = vec![Disk { folder: "/d".into(), used_percent: 100, refuses_sends: false }];
    stage.readings.certificates = vec![Certificate { name: "c".into(), seconds_left: 1 }];
    assert_eq!(stage.run(1000, &[]), NONE);
    let records = [(Kind::Send, "s"), (Kind::Consume, "t"), (Kind::Denial, "t"), (Kind::Delete, "t")];
    assert_eq!(stage.run(100, &records.map(|(kind, topic)| record(kind, 1, topic, 1 << 30))), NONE);
}
