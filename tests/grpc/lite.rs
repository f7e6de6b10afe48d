//! Lite topics and priority: the official clients that have them, and the API call by call in `python/lite.py`.

use rmq_client::{Connection, NewMessage};
use rmq_wire::body::{CustomizedRetryPolicy, SubscriptionGroupConfig, TopicConfig};
use rmq_wire::message::property;

use crate::programs::{Program, build_java, java};
use crate::stage::{QUEUES, Stage, broker};
use crate::support::cluster::Group;
use crate::support::process::run;
use crate::support::proxy::Proxy;
use crate::support::{PATIENCE, security};

const CALLS: Program = Program::Python("lite.py");
const SCENARIO: &str = "lite_topics_and_priority";

/// The parent `Lite`, whose lite topic `old` has a message from a Remoting producer, and groups that try twice.
pub fn furnish(remoting: &mut Connection) {
    let attributes = [("message.type".into(), "LITE".into())].into();
    remoting.create_topic(&TopicConfig { attributes, ..TopicConfig::new("Lite", QUEUES) }).unwrap();
    remoting.create_topic(&TopicConfig::new("%DLQ%Shared", 1)).unwrap();
    for (name, own) in [
        ("Shared", &[][..]),
        ("Exclusive", &[("lite.sub.model", "Exclusive"), ("lite.sub.client.quota", "3")]),
        ("Wildcard", &[("lite.sub.wildcard", "true")]),
        (
            "Rewinding",
            &[
                ("lite.sub.model", "Exclusive"),
                ("lite.sub.reset.offset.exclusive", "true"),
                ("lite.sub.reset.offset.unsubscribe", "true"),
            ],
        ),
    ] {
        let mut group = SubscriptionGroupConfig::new(name);
        (group.consume_message_orderly, group.retry_max_times) = (true, 1);
        group.group_retry_policy.customized_retry_policy = Some(CustomizedRetryPolicy { next: vec![100] });
        let attributes = own.iter().chain(&[("lite.bind.topic", "Lite")]);
        group.attributes.extend(attributes.map(|&(key, value)| (format!("+{key}"), value.into())));
        remoting.create_group(&group).unwrap();
    }
    remoting.send(&NewMessage::new("Lite", 0, b"remoting").property(property::LITE_TOPIC, "old")).unwrap();
}

fn stage() -> Stage {
    let stage = Stage::new(broker());
    furnish(&mut stage.remoting());
    stage
}

#[test]
fn java_plays_under_access_control() {
    security::turn_on();
    let (built, stage) = (build_java("5.2.2"), stage());
    let mut command = java(&built, stage.broker.folder());
    let finished =
        run(command.args(["scenarios.Lite", &stage.endpoint().to_string()]).envs(security::environment()));
    assert!(finished.status.success(), "{}{}", finished.stdout, finished.stderr);
}

#[test]
fn go_plays() {
    let stage = stage();
    Program::Go.play(SCENARIO, stage.endpoint(), &[]);
}

#[test]
fn node_plays() {
    let stage = stage();
    Program::Node.play(SCENARIO, stage.endpoint(), &[]);
}

#[test]
fn python_plays_through_a_proxy_under_access_control() {
    security::turn_on();
    let stage = stage();
    let proxy = Proxy::new(stage.broker.name_server_address(), 1).started();
    Program::Python("scenarios.py").play(SCENARIO, proxy.grpc_address(), &[]);
}

#[test]
fn every_call_works_on_a_broker() {
    let stage = stage();
    CALLS.play("every_call", stage.endpoint(), &["broker"]);
}

#[test]
fn every_call_works_through_a_proxy() {
    let stage = stage();
    let proxy = Proxy::new(stage.broker.name_server_address(), 2).started();
    CALLS.play("every_call", proxy.grpc_address(), &["proxy"]);
}

#[test]
fn a_silent_subscriber_makes_room_for_another() {
    let stage = Stage::new(
        broker().set("maxLiteSubscriptionCount", 2).set("liteSubscriptionCheckTimeoutMills", 1000),
    );
    furnish(&mut stage.remoting());
    CALLS.play("a_silent_subscriber_makes_room_for_another", stage.endpoint(), &[]);
}

#[test]
fn offsets_and_leases_outlast_a_failover() {
    let mut group = Group::dledger(3, 2).started();
    let first = group.master();
    furnish(&mut Connection::connect(&group[first].address().to_string(), PATIENCE).unwrap());
    let handle = CALLS.play("begin_to_consume", group[first].grpc_address(), &[]);
    group[first].kill();
    CALLS.play("go_on_consuming", group[group.master()].grpc_address(), &[&handle]);
}
