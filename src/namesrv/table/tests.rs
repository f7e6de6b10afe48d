use super::*;

const READ_WRITE: u32 = PERM_READ | PERM_WRITE;

/// A member of the group `a` with the topics `t` and `u`. Its connection is numbered as its port.
fn member(id: i64, port: u64, term: i64) -> Enrolment {
    let queues = Queues { perm: READ_WRITE, read_queue_nums: 4, write_queue_nums: 4, topic_sys_flag: 0 };
    Enrolment {
        cluster: "c".into(),
        broker_name: "a".into(),
        id,
        address: format!("h:{port}"),
        ha_address: format!("ha:{port}"),
        acting_master: Some(false),
        inactive_after: Duration::from_secs(10),
        topics: Topics {
            data_version: DataVersion { state_version: term, ..DataVersion::default() },
            queues: [("t".into(), queues), ("u".into(), queues)].into(),
            ..Topics::default()
        },
        ..Enrolment::default()
    }
}

fn acting(id: i64, port: u64) -> Enrolment {
    Enrolment { acting_master: Some(true), ..member(id, port, 0) }
}

fn register(table: &mut Table, enrolment: Enrolment) -> Result<(), TableError> {
    let connection = ConnectionId(enrolment.address[2..].parse().unwrap());
    table.register(enrolment, false, connection, Instant::now())
}

fn table_of(members: impl IntoIterator<Item = Enrolment>) -> Table {
    let mut table = Table::default();
    members.into_iter().for_each(|member| register(&mut table, member).unwrap());
    table
}

/// Each group's permission and members.
fn shown(table: &Table, promotes: bool) -> String {
    let route = table.route("t", promotes, None).unwrap_or_default();
    let groups = route.queue_datas.iter().zip(&route.broker_datas);
    groups.map(|(queues, broker)| format!("{} {:?}", queues.perm, broker.broker_addrs)).collect()
}

#[test]
fn a_promoted_slave_replaces_the_master_and_the_old_one_cannot_return() {
    let mut table = table_of([member(0, 1, 1), member(2, 2, 1), member(0, 2, 2)]);
    assert_eq!(shown(&table, false), r#"6 {0: "h:2"}"#);
    assert_eq!(
        register(&mut table, member(0, 1, 1)),
        Err(TableError::Stale { holder: "h:2".into(), term: 2 })
    );
    table.disconnect(ConnectionId(1));
    table.unregister("a", "h:1");
    register(&mut table, member(1, 1, 2)).unwrap();
    assert_eq!(shown(&table, false), r#"6 {0: "h:2", 1: "h:1"}"#);
    assert_eq!(table.master("a"), Some(("h:2", "ha:2")));
}

#[test]
fn the_end_of_an_earlier_connection_does_not_remove_a_broker() {
    let mut table = table_of([member(0, 1, 0)]);
    table.register(member(0, 1, 0), false, ConnectionId(9), Instant::now()).unwrap();
    table.disconnect(ConnectionId(1));
    assert_eq!(shown(&table, false), r#"6 {0: "h:1"}"#);
    table.disconnect(ConnectionId(9));
    assert!(table.route("t", false, None).is_none());
    assert_eq!(table.cluster_info(), Default::default());
}

#[test]
fn only_silent_brokers_expire() {
    let (mut table, start) = (table_of([member(0, 1, 0), member(1, 2, 0)]), Instant::now());
    table.hear_from("a", "h:2", start + Duration::from_secs(5)).unwrap();
    table.expire(start + Duration::from_secs(11));
    assert_eq!(shown(&table, true), r#"6 {1: "h:2"}"#);
}

#[test]
fn the_lowest_slave_stands_in_read_only_and_the_group_is_told() {
    let mut table = table_of([acting(0, 1), acting(1, 2), acting(2, 3)]);
    assert_eq!(table.take_notices(), []);
    table.disconnect(ConnectionId(1));
    assert_eq!(shown(&table, true), r#"4 {0: "h:2", 2: "h:3"}"#);
    assert_eq!(shown(&table, false), r#"4 {1: "h:2", 2: "h:3"}"#);
    assert_eq!(Vec::from_iter(table.members("c", "a").broker_addrs.into_keys()), [1, 2]);
    register(&mut table, acting(0, 1)).unwrap();
    assert_eq!(shown(&table, true), r#"6 {0: "h:1", 1: "h:2", 2: "h:3"}"#);
    let notice = |lowest_id, lowest: &str, cause| Notice {
        broker_name: "a".into(),
        lowest_id,
        lowest_address: lowest.into(),
        cause,
        recipients: vec!["h:2".into(), "h:3".into()],
    };
    let (left, joined) = (Cause::Left { address: "h:1".into() }, Cause::Joined { ha_address: "ha:1".into() });
    assert_eq!(table.take_notices(), [notice(1, "h:2", left), notice(0, "h:1", joined)]);
}

#[test]
fn a_slaves_topics_count_only_while_there_is_no_master() {
    let (mut table, mut slave) = (table_of([member(0, 1, 0)]), member(1, 2, 0));
    slave.topics.queues.insert("v".into(), Queues::default());
    register(&mut table, slave.clone()).unwrap();
    assert_eq!(table.topics(|_, _| true).topic_list, ["t", "u"]);
    table.unregister("a", "h:1");
    register(&mut table, slave).unwrap();
    assert_eq!(table.topics(|_, _| true).topic_list, ["t", "u", "v"]);
}

#[test]
fn a_wiped_permission_stands_until_the_brokers_topics_change() {
    let mut table = table_of([member(0, 1, 0)]);
    assert_eq!(table.set_writable("a", false), 2);
    let mut again = member(0, 1, 0);
    register(&mut table, again.clone()).unwrap();
    assert_eq!(shown(&table, false), r#"4 {0: "h:1"}"#);
    again.topics.data_version.counter += 1;
    register(&mut table, again).unwrap();
    assert_eq!(shown(&table, false), r#"6 {0: "h:1"}"#);
}

#[test]
fn a_single_topic_is_an_update_unless_registrations_are_whole() {
    let (mut table, mut single) = (Table::default(), member(0, 1, 0));
    single.topics.queues.remove("u");
    assert_eq!(register(&mut table, single.clone()), Err(TableError::UpdateFromStranger));
    register(&mut table, member(0, 1, 0)).unwrap();
    register(&mut table, single.clone()).unwrap();
    assert_eq!(table.topics(|_, _| true).topic_list, ["t", "u"]);
    table.register(single, true, ConnectionId(1), Instant::now()).unwrap();
    assert_eq!(table.topics(|_, _| true).topic_list, ["t"]);
}

#[test]
fn zones_and_clusters_select_groups() {
    let other =
        Enrolment { broker_name: "b".into(), cluster: "d".into(), zone: "East".into(), ..member(0, 2, 0) };
    let mut table = table_of([member(0, 1, 0), other]);
    assert_eq!(table.route("t", false, Some("east")).unwrap().queue_datas[0].broker_name, "b");
    table.delete_topic("t", Some("d"));
    assert_eq!(shown(&table, false), r#"6 {0: "h:1"}"#);
    assert_eq!(table.topics(|cluster, _| cluster == "d").topic_list, ["u"]);
}

#[test]
fn a_full_table_refuses_newcomers_and_keeps_its_members() {
    let mut table = table_of([member(0, 0, 0)]);
    (1..BROKERS_MAX as u64).for_each(|port| register(&mut table, member(port as i64, port, 0)).unwrap());
    assert_eq!(register(&mut table, member(9999, 9999, 0)), Err(TableError::Full));
    assert_eq!(register(&mut table, member(0, 0, 0)), Ok(()));
    assert_eq!(table.check_room(ROUTES_MAX - 1), Err(TableError::Full));
}
