//! Settings that are changed at run time, and clean-ups on demand.

use std::process::Command;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;

use crate::numbered::*;
use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::wait_until;

fn change(text: &str) -> Request {
    Request::new(UPDATE_BROKER_CONFIG).body(text)
}

fn shown(connection: &mut Connection) -> String {
    String::from_utf8_lossy(&connection.ok(&Request::new(GET_BROKER_CONFIG)).0.body).into()
}

#[test]
fn a_change_acts_at_once_and_outlasts_a_kill_until_the_file_is_edited() {
    let (mut broker, mut connection) =
        start_with_topic(Broker::new(2).set("maxTransferCountOnMessageInMemory", 4));
    (0..5).for_each(|_| _ = connection.ok(&send(0, "body")));
    connection.ok(&change(
        "\u{feff}#Java's date\r\nMaxTransferCountOnMessageInMemory = 2 \r\nautoCreateTopicEnable=FALSE",
    ));
    let check = |broker: &Broker, count: usize| {
        let mut connection = connect(broker);
        assert_eq!(connection.ok(&pull(0, 0)).bodies().len(), count);
        assert!(shown(&mut connection).contains(&format!("maxTransferCountOnMessageInDisk={count}\n")));
        Connection::open(broker.name_server_address()).call(&route("TBW102")).expect(TOPIC_NOT_EXIST);
    };
    check(&broker, 2);
    broker.kill();
    broker.start();
    check(&broker, 2);
    assert!(broker.log().contains("changed at run time: autoCreateTopicEnable=FALSE"), "{}", broker.log());

    broker.kill();
    broker.configure("maxTransferCountOnMessageInMemory", 3);
    broker.start();
    check(&broker, 3);
}

#[test]
fn a_change_that_is_refused_changes_nothing_and_says_why() {
    let (broker, mut connection) = start_with_topic(Broker::new(1));
    let before = shown(&mut connection);
    for (also, cause) in [
        ("flushDiskType=ASYNC_FLUSH", "set it in broker.conf, and restart"),
        ("storePathRootDir=/elsewhere", "set it in broker.conf, and restart"),
        ("initAuthenticationUser=hunter2", "set it in broker.conf, and restart"),
        ("fileReservedTim=1", "the nearest is fileReservedTime"),
        ("fileReservedTime=soon", "must be a whole number"),
        ("messageDelayLevel=often", "write whole numbers with s, m, h or d"),
        (&format!("deleteWhen={}", "4;".repeat(1000)), "shorten it"),
    ] {
        let reply = connection.call(&change(&format!("brokerPermission=4\n{also}"))).expect(SYSTEM_ERROR);
        assert!(reply.remark().contains(cause), "{}", reply.remark());
    }
    connection.call(&change("")).expect(SYSTEM_ERROR);
    connection.call(&change(&"#".repeat(20_000))).expect(INVALID_PARAMETER);
    assert_eq!(shown(&mut connection), before);
    assert!(!broker.log().contains("hunter2"));
}

#[test]
fn a_shorter_time_and_a_clean_up_on_demand_remove_old_messages_at_any_hour() {
    let hour = String::from_utf8(Command::new("date").arg("+%H").output().unwrap().stdout).unwrap();
    let other_hour = (hour.trim().parse::<u8>().unwrap() + 12) % 24;
    let broker = small_broker(2).set("deleteWhen", other_hour).set("logFlushInterval", 3_600_000).started();
    let mut connection = connect(&broker);
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.send_numbered(&[TOPIC], 0..40);
    connection.ok(&Request::new(DELETE_EXPIRED_COMMITLOG));
    connection.assert_holds(TOPIC, 0..40);

    connection.ok(&change("fileReservedTime=0"));
    wait_until("the old messages to go", || {
        connection.ok(&Request::new(DELETE_EXPIRED_COMMITLOG));
        connection.offsets(TOPIC, 0).start > 0
    });
}
