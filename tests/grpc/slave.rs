//! A slave's own gRPC port.

use rmq_client::Connection;
use rmq_wire::grpc::Code;

use crate::frames::Peer;
use crate::programs::Program;
use crate::stage::furnish;
use crate::support::PATIENCE;
use crate::support::cluster::Group;

#[test]
fn a_slave_refuses_sends_and_receives_with_the_cause() {
    let group = Group::fixed("ASYNC_MASTER", 1, 1).started();
    let connect = |index: usize| Connection::connect(&group[index].address().to_string(), PATIENCE).unwrap();
    furnish(&mut connect(0));
    connect(0).create_group(&rmq_wire::body::SubscriptionGroupConfig::new("Simple")).unwrap();
    connect(0).create_topic(&rmq_wire::body::TopicConfig::new("Last", 1)).unwrap();
    crate::support::wait_until("the slave's catalog", || connect(1).topic_config("Last").unwrap().is_some());

    let printed = Program::Python("proxying.py").play("send_one", group[1].grpc_address(), &["refused"]);
    assert!(printed.starts_with("INTERNAL_SERVER_ERROR this broker is a slave"), "{printed}");
    let mut peer = Peer::connect(group[1].grpc_address());
    let receive = peer.start_receive("FromRemoting");
    assert_eq!(peer.code(receive), Code::InternalServerError);
}
