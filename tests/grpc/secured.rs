//! The official clients again with TLS, users and an audit trail; and what each call refuses, on a broker and on a proxy.

use crate::programs::Program;
use crate::proxy::allow_dead_letters;
use crate::stage::{Stage, broker};
use crate::support::proxy::Proxy;
use crate::support::security::{self, create_user};

const GUARDING: Program = Program::Python("guarding.py");

fn stage() -> Stage {
    security::turn_on();
    Stage::new(broker())
}

scenarios!(python: Program::Python("scenarios.py"), stage(); every);
scenarios!(java_5_2: Program::Java("5.2.2"), stage(); every);
scenarios!(java_5_0: Program::Java("5.0.8"), stage(); every);
scenarios!(go: Program::Go, stage(); every);
scenarios!(node: Program::Node, stage(); every);
scenarios!(rust: Program::Rust, stage();
    messages_arrive_intact,
    fifo_messages_arrive_in_order,
    a_delayed_message_waits,
    transactions_follow_their_verdicts,
    a_message_comes_again_when_its_invisible_time_ends
);

/// A test `on_a_broker::name` and `on_a_proxy::name` for each.
macro_rules! on_both {
    ($($scenario:ident),+) => {
        mod on_a_broker {
            $(#[test] fn $scenario() { super::guard(stringify!($scenario), false) })+
        }
        mod on_a_proxy {
            $(#[test] fn $scenario() { super::guard(stringify!($scenario), true) })+
        }
    };
}

on_both!(
    every_call_needs_a_user_and_a_permission,
    a_user_reaches_only_its_own_topic,
    a_revocation_ends_polls_and_streams,
    a_certificate_is_an_identity_only_if_the_ca_stands_behind_it,
    a_quota_slows_its_tenant,
    lite_topics_count_under_their_parent_and_group,
    a_body_is_masked_or_refused
);

fn guard(scenario: &str, is_proxied: bool) {
    let stage = stage();
    crate::lite::furnish(&mut stage.remoting());
    create_user(&mut stage.remoting(), "idle", &[]);
    create_user(&mut stage.remoting(), "tenant", &[("Topic:Normal", "Pub,Sub"), ("Group:Simple", "Sub")]);
    let proxy = is_proxied.then(|| Proxy::new(stage.broker.name_server_address(), 1).started());
    let endpoint = proxy.as_ref().map_or(stage.endpoint(), Proxy::grpc_address);
    let strangers = security::strangers(stage.broker.folder()).map(|path| path.display().to_string());
    let names = stage.broker.name_server_address().to_string();
    GUARDING.play(
        scenario,
        endpoint,
        &[env!("CARGO_BIN_EXE_rmq-shard"), &names, &strangers[0], &strangers[1]],
    );
}

#[test]
fn java_plays_through_two_proxies() {
    for scenario in ["transactions_follow_their_verdicts", "a_push_consumer_retries_and_then_gives_up"] {
        let stage = stage();
        allow_dead_letters(&mut stage.remoting());
        let [first, second] = [(); 2].map(|()| Proxy::new(stage.broker.name_server_address(), 1).started());
        Program::Java("5.2.2").play(scenario, first.grpc_address(), &[&second.grpc_address().to_string()]);
    }
}

#[test]
fn a_proxy_that_cannot_check_refuses() {
    security::turn_on();
    let mut stage = Stage::new(broker().set("authorizationEnabled", false));
    let proxy = Proxy::new(stage.broker.name_server_address(), 1).started();
    GUARDING.play("nothing_is_served", proxy.grpc_address(), &["set its authorizationEnabled"]);
    stage.broker.kill();
    GUARDING.play("nothing_is_served", proxy.grpc_address(), &[""]);
}
