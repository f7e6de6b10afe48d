//! MQTT against the real binary, with Eclipse Paho and mosquitto's command-line clients. Whatever the specification
//! settles is played against mosquitto too, which shows that the scenario is right.

#[path = "../support/mod.rs"]
mod support;

#[expect(dead_code, reason = "its sources are the Remoting clients'")]
#[path = "../clients/programs.rs"]
mod builds;

#[expect(dead_code, reason = "only its Python is needed, which has Paho too")]
#[path = "../grpc/programs.rs"]
mod programs;

mod mosquitto;
mod recovery;
mod server;
mod settings;
mod tools;

use rmq_wire::body::TopicConfig;

use crate::mosquitto::Mosquitto;
use crate::server::{Server, broker, play};
use crate::support::security::{self, create_user};

/// For each file in `python/`, the tests `ours::name` and `on_mosquitto::name`.
macro_rules! on_both_servers {
    ($($file:ident),+) => {
        mod ours {
            use super::*;
            $(#[test] fn $file() { play(&mut broker().started().scenarios(stringify!($file))) })+
        }
        mod on_mosquitto {
            use super::*;
            $(#[test] fn $file() { play(&mut Mosquitto::started().scenarios(stringify!($file))) })+
        }
    };
}

on_both_servers!(messages, retained, wills, sessions, shared, options, malformed);

#[test]
fn devices_and_rocketmq_clients_reach_each_other() {
    let broker = broker().started();
    for (name, kind) in [("Readings", "NORMAL"), ("Orders", "NORMAL"), ("Later", "DELAY")] {
        let mut topic = TopicConfig::new(name, 1);
        topic.attributes.insert("message.type".into(), kind.into());
        broker.connect().create_topic(&topic).unwrap();
    }
    play(broker.scenarios("bridge").env("GRPC_ENDPOINT", broker.grpc_address().to_string()));
}

#[test]
fn users_permissions_the_trail_and_quotas_hold() {
    security::turn_on();
    let broker = broker().started();
    create_user(&mut broker.connect(), "tenant", &[("Topic:Mine", "Pub,Sub")]);
    let names = broker.name_server_address().to_string();
    play(
        broker
            .scenarios("guarding")
            .env("RMQ_SHARD", env!("CARGO_BIN_EXE_rmq-shard"))
            .env("NAME_SERVER", names),
    );
}
