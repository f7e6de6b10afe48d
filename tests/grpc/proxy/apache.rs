//! The proxy in front of Apache RocketMQ's own name server and broker. They are slow to start, so one test has them.

use rmq_client::Connection;
use rmq_wire::body::TopicConfig;

use super::{JAVA, PROXYING};
use crate::builds::start_apache;
use crate::calls::{CONSUMING, PRODUCING};
use crate::programs::Program;
use crate::stage::{QUEUES, furnish};
use crate::support::broker::Broker;
use crate::support::ports::Ports;
use crate::support::proxy::Proxy;
use crate::support::{PATIENCE, wait_until};

/// Small files, short waits, and no refusals on a busy machine.
const BROKER_SETTINGS: &str = "brokerName=broker-a brokerIP1=127.0.0.1 brokerIP2=127.0.0.1 \
    mappedFileSizeCommitLog=67108864 mappedFileSizeTimerLog=4194304 maxHashSlotNum=1000 maxIndexNum=40000 \
    brokerFastFailureEnable=false osPageCacheBusyTimeOutMills=60000 enableMixedMessageType=true \
    enablePropertyFilter=true recallMessageEnable=true transactionTimeOut=500 transactionCheckInterval=1000 \
    transactionCheckMax=1000";

type Scenario = (Program, &'static str);

/// The scenarios of one lane share its topic, and take turns.
const LANES: [(&str, &[Scenario]); 3] = [
    (
        "Normal",
        &[
            (JAVA, "messages_arrive_intact"),
            (JAVA, "a_message_comes_again_when_its_invisible_time_ends"),
            (JAVA, "a_push_consumer_retries_and_then_gives_up"),
            (JAVA, "a_compressed_remoting_message_arrives_intact"),
            (CONSUMING, "filters_select_what_is_received_and_pulled"),
        ],
    ),
    (
        "Fifo",
        &[
            (PRODUCING, "a_batch_keeps_its_order_and_gets_a_result_for_each_message"),
            (JAVA, "transactions_follow_their_verdicts"),
            (JAVA, "a_delayed_message_waits_unless_recalled"),
            (PROXYING, "a_topic_is_written_and_read_on_both_its_brokers"),
            (JAVA, "an_ordered_push_consumer_retries_in_place"),
        ],
    ),
    ("Mixed", &[(PROXYING, "what_another_proxy_acks_does_not_come_again")]),
];

#[test]
fn the_scenarios_pass_in_front_of_apaches_broker() {
    let (folder, ports) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), Ports::reserve());
    let [name_server, address] =
        [ports.name_server(), ports.broker()].map(|port| format!("127.0.0.1:{port}"));
    let _name_server = start_apache(
        "namesrv.NamesrvStartup",
        "-Xmx128m",
        folder.path(),
        &format!("listenPort={}", ports.name_server()),
    );
    let settings = format!(
        "{BROKER_SETTINGS} namesrvAddr={name_server} listenPort={} haListenPort={}",
        ports.broker(),
        ports.grpc()
    );
    let _broker = start_apache("broker.BrokerStartup", "-Xmx768m", folder.path(), &settings);
    let ours = Broker::new(1).set("brokerName", "broker-b").set("namesrvAddr", &name_server).started();

    let connect = |address: &str| Connection::connect(address, PATIENCE).unwrap();
    furnish(&mut connect(&address));
    super::allow_dead_letters(&mut connect(&address));
    for address in [&address, &ours.address().to_string()] {
        connect(address).create_topic(&TopicConfig::new("Spread", 1)).unwrap();
    }
    let mut names = connect(&name_server);
    for (topic, broker_count) in [("Normal", 1), ("Fifo", 1), ("%DLQ%Ordered", 1), ("Spread", 2)] {
        wait_until("a route", || {
            names.route(topic).unwrap().is_some_and(|route| route.queue_datas.len() == broker_count)
        });
    }

    let [first, second] =
        [(); 2].map(|()| Proxy::new(&name_server, 1).set("minInvisibleTimeMillsForRecv", 0).started());
    let (first_endpoint, second_endpoint) = (first.grpc_address(), second.grpc_address().to_string());
    std::thread::scope(|scope| {
        for (topic, scenarios) in LANES {
            let (address, second_endpoint) = (&address, &second_endpoint);
            scope.spawn(move || {
                for (program, scenario) in scenarios {
                    println!("playing {scenario}");
                    program.play(scenario, first_endpoint, &[second_endpoint]);
                    skip_what_is_left(&mut connect(address), topic);
                }
            });
        }
    });
}

/// So that the next scenario's groups see only its own messages.
fn skip_what_is_left(broker: &mut Connection, topic: &str) {
    for queue in 0..QUEUES {
        let end = broker.max_offset(topic, queue).unwrap();
        for group in ["Retrying", "Ordered"] {
            broker.commit_offset(group, topic, queue, end).unwrap();
        }
    }
}
