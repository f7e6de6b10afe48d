//! POP, which only version 5 of the Java client has.

use rmq_client::Connection;
use rmq_wire::body::TopicConfig;

use crate::java::{Java, V5, VERSION_5};
use crate::name_server::NameServer;
use crate::support::PATIENCE;
use crate::support::broker::Broker;

fn play(client: &Java, scenario: &str, broker: &Broker) {
    client.play(scenario, broker.name_server_address(), broker.address());
}

macro_rules! scenarios {
    ($module:ident: $client:expr, $($scenario:ident),+) => {
        mod $module {
            $(fn $scenario(shards: usize) {
                super::play(&$client, stringify!($scenario), &super::Broker::new(shards).started());
            })+
            crate::plain_and_secured!($client; $($scenario),+);
        }
    };
}

scenarios!(java_5: crate::java::V5,
    a_pop_consumer_gets_old_and_new_messages,
    a_failed_pop_comes_again_and_holds_up_no_other,
    a_pop_consumer_reads_a_light_queue,
    two_pop_consumers_share_one_queue,
    sql_selects_messages_for_a_pop_consumer,
    a_running_group_switches_between_pull_and_pop,
    a_batch_ack_leaves_only_the_others_to_return,
    an_ordered_pop_waits_for_its_acks_or_its_own_attempt,
    a_notification_and_a_peek_take_nothing
);
scenarios!(java_5_binary_vip: crate::java::V5_BINARY_VIP,
    a_pop_consumer_gets_old_and_new_messages,
    a_batch_ack_leaves_only_the_others_to_return
);
scenarios!(spring: crate::java::SPRING,
    a_failed_pop_comes_again_and_holds_up_no_other,
    sql_selects_messages_for_a_pop_consumer
);

crate::on_one_and_two_shards!(a_pop_group_goes_on_after_a_crash);

fn a_pop_group_goes_on_after_a_crash(shards: usize) {
    let mut broker = Broker::new(shards).started();
    play(&V5, "a_pop_consumer_fails_every_other_message", &broker);
    broker.kill();
    broker.start();
    play(&V5, "only_failed_and_new_messages_are_popped", &broker);
}

#[test]
fn an_assignment_covers_every_broker_that_apaches_name_server_knows() {
    let name_server = NameServer::start(VERSION_5, "");
    let brokers = [("broker-a", 1), ("broker-b", 2)].map(|(name, shards)| {
        let broker = name_server.broker(shards).set("brokerName", name);
        let broker = broker.set("defaultMessageRequestMode", "POP").started();
        let mut admin = Connection::connect(&broker.address().to_string(), PATIENCE).unwrap();
        admin.create_topic(&TopicConfig::new("lasting-topic", 2)).unwrap();
        broker
    });
    V5.play("a_pop_consumer_reads_from_every_broker", name_server.address, brokers[0].address());
}
