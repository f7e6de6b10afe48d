//! The stand-alone proxy in front of our own broker: the scenarios that the broker's port passes, and failures.

mod apache;
mod config;
mod watching;

use std::fs;

use rmq_client::{Connection, Request};
use rmq_wire::body::SubscriptionGroupConfig;
use rmq_wire::code::request;
use rustix::process::{Pid, Signal, kill_process};

use crate::calls::{CONSUMING, PRODUCING};
use crate::programs::{Program, build_java, java};
use crate::stage::{QUEUES, Stage, broker};
use crate::support::ports::Ports;
use crate::support::process::Process;
use crate::support::proxy::Proxy;
use crate::support::wait_until;

const JAVA_VERSION: &str = "5.2.2";
const JAVA: Program = Program::Java(JAVA_VERSION);
const PROXYING: Program = Program::Python("proxying.py");

fn stage() -> Stage {
    let stage = Stage::new(broker());
    allow_dead_letters(&mut stage.remoting());
    stage
}

pub fn allow_dead_letters(broker: &mut Connection) {
    for name in ["Retrying", "Ordered"] {
        let request = Request::new(request::GET_SUBSCRIPTIONGROUP_CONFIG).field("group", name);
        let group = broker.call_json(&request).unwrap();
        broker.create_group(&SubscriptionGroupConfig { retry_queue_nums: 1, ..group }).unwrap();
    }
}

fn proxy(stage: &Stage) -> Proxy {
    Proxy::new(stage.broker.name_server_address(), 1)
}

macro_rules! through_two_proxies {
    ($($scenario:ident),+) => {
        mod java_sends_through_one_proxy_and_receives_through_another {
            use super::*;
            $(#[test]
            fn $scenario() {
                let stage = stage();
                let [first, second] = [(); 2].map(|()| proxy(&stage).started());
                JAVA.play(stringify!($scenario), first.grpc_address(), &[&second.grpc_address().to_string()]);
            })+
        }
    };
}

through_two_proxies!(
    messages_arrive_intact,
    fifo_messages_arrive_in_order,
    a_delayed_message_waits_unless_recalled,
    transactions_follow_their_verdicts,
    a_push_consumer_retries_and_then_gives_up,
    an_ordered_push_consumer_retries_in_place
);

/// A test for each scenario, with the proxy's settings that it needs.
macro_rules! calls {
    ($program:expr; $($scenario:ident $(($key:literal = $value:expr))?),+ $(,)?) => {
        $(#[test]
        fn $scenario() {
            let stage = stage();
            let proxy = Proxy::new(stage.broker.name_server_address(), 2)$(.set($key, $value))?.started();
            $program.play(stringify!($scenario), proxy.grpc_address(), &[]);
        })+
    };
}

calls!(PRODUCING;
    a_route_echoes_the_endpoints_that_the_client_used,
    settings_come_back_with_the_servers,
    bad_sends_get_rocketmqs_codes,
    a_batch_keeps_its_order_and_gets_a_result_for_each_message,
    large_sends_share_a_connection_and_a_small_budget("memoryBudget" = "64MiB"),
    the_first_verdict_wins_from_any_connection,
    a_producer_is_asked_about_a_topic_that_its_settings_left_out,
);

calls!(CONSUMING;
    an_idle_receive_wakes_for_any_queue,
    bad_receives_and_receipts_get_rocketmqs_codes,
    filters_select_what_is_received_and_pulled,
    a_message_is_a_dead_letter_once_its_attempts_are_used_up,
    a_stalled_queue_holds_up_no_other,
    a_push_consumers_message_is_renewed_and_its_handle_stays_valid("defaultInvisibleTimeMills" = 3000),
    a_pull_reads_from_any_offset_and_waits_at_the_end,
    offsets_are_stored_and_found,
);

calls!(PROXYING; a_cancelled_receive_hides_nothing);

#[test]
fn a_dead_letter_that_a_broker_would_drop_is_refused() {
    let stage = Stage::new(broker());
    let proxy = proxy(&stage).started();
    assert_eq!(PROXYING.play("forward_one", proxy.grpc_address(), &[]), "FORBIDDEN");
    assert_eq!(stage.remoting().query_offset("Retrying", "FromRemoting", 0).unwrap(), Some(0));
}

#[test]
fn one_proxy_acks_what_another_handed_out() {
    let stage = Stage::new(broker());
    let [first, second] = [(); 2].map(|()| proxy(&stage).started());
    let offset = || stage.remoting().query_offset("Simple", "FromRemoting", 0).unwrap();
    let handle = CONSUMING.play("take_one", first.grpc_address(), &[]);
    assert_eq!(offset(), Some(0));
    CONSUMING.play("ack_one", second.grpc_address(), &[&handle]);
    assert_eq!(offset(), Some(1));
}

/// The second proxy starts only once the first has handed everything out.
#[test]
fn a_java_client_acks_and_commits_through_another_proxy_when_its_own_is_killed() {
    let stage = Stage::new(broker());
    let (mut first, mut second) = (proxy(&stage).started(), proxy(&stage));
    let (home, endpoints) =
        (stage.broker.folder(), format!("{};{}", first.grpc_address(), second.grpc_address()));
    let mut client = Process::spawn(
        java(&build_java(JAVA_VERSION), home).args(["scenarios.Failover", &endpoints]).current_dir(home),
    );
    wait_until("the client to hold its messages", || {
        assert_eq!(client.exit_status(), None);
        client.stdout().contains("holding")
    });
    first.kill();
    second.start();
    fs::write(home.join("killed"), "").unwrap();
    assert!(client.wait().status.success());

    let mut remoting = stage.remoting();
    let acked = (0..QUEUES).map(|queue| remoting.query_offset("Simple", "Mixed", queue).unwrap().unwrap());
    assert_eq!(acked.sum::<u64>(), 12);
}

#[test]
fn a_send_is_refused_only_if_it_is_not_stored() {
    let mut stage = Stage::new(broker());
    let proxy = proxy(&stage).started();
    let send = |body| PROXYING.play("send_one", proxy.grpc_address(), &[body]);
    assert_eq!(send("before"), "OK");

    let pid = Pid::from_raw(stage.broker.pid().cast_signed()).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    let answer = send("unknown");
    assert!(answer.starts_with("PROXY_TIMEOUT") && answer.contains("may or may not"), "{answer}");

    stage.broker.kill();
    let answer = send("refused");
    assert!(answer.starts_with("INTERNAL_SERVER_ERROR") && answer.contains("cannot reach"), "{answer}");

    stage.broker.start();
    assert_eq!(send("after"), "OK");
    let mut stored = stage.read("Normal", |message| String::from_utf8_lossy(message.body).into_owned());
    stored.sort();
    assert_eq!(stored, ["after", "before"]);
}

#[test]
fn a_proxy_starts_before_its_name_servers_and_needs_only_one_of_them() {
    let (broker, absent) = (broker(), Ports::reserve());
    let name_servers =
        format!("127.0.0.1:{};localhost:{}", absent.name_server(), broker.name_server_address().port());
    let proxy = Proxy::new(name_servers, 1).started();
    let send = || PROXYING.play("send_one", proxy.grpc_address(), &["body"]);
    let answer = send();
    assert!(answer.starts_with("INTERNAL_SERVER_ERROR no name server answers"), "{answer}");
    let _stage = Stage::new(broker);
    assert_eq!(send(), "OK");
}
