use rmq_sim::seeds::Simulation;

use super::*;
use crate::sim::{Bug, hunt};

const SIMULATION: Simulation =
    Simulation { package: "rmq-broker", test: "lite_topics_and_priority", simulate };

#[test]
fn lite_topics_and_priority_keep_their_order_through_crashes() {
    let events = [
        "deliveries by priority",
        "deliveries from lite topics",
        "drains",
        "lost replies",
        "power losses",
        "takeovers",
    ];
    SIMULATION.check(0..24, &events);
}

#[test]
fn announcing_a_lite_message_before_it_commits_is_caught() {
    hunt(&SIMULATION, 200, Bug::AnnounceLiteEarly);
}

#[test]
fn a_lite_topic_expires_only_when_it_has_had_no_message_for_so_long() {
    begin_life(&Run::new(0, false)).finish(async |process| {
        assert!(process.start().await);
        let clients = Clients { process: process.clone(), book: Rc::default() };
        clients.furnish().await;
        let attributes = [("+lite.topic.expiration".into(), "10".into())].into();
        process.core().put_topic(TopicConfig { attributes, ..TopicConfig::new(PARENT, 4) }).await.unwrap();
        for lite_topics in [&["abandoned", "alive"][..], &["alive"]] {
            for name in lite_topics {
                clients.send(name).await;
            }
            process.model().step_clock(6 * 60_000);
        }
        clients.sync("one", Action::Add, "abandoned,alive").await;
        let client = LiteClient { group: GROUP, topic: PARENT, client_id: "one" };
        let source = process.core().lite_source(client, "").await.unwrap();
        let take = async || {
            let receive =
                Receive { count_max: 32, invisible: LONG, start: Start::First, filter: Filter::All };
            let batches = process.core().receive(&source, &receive, 1 << 20).await.unwrap().batches;
            Vec::from_iter(
                batches.iter().map(|it| format!("{} {:?}", it.light_queue.as_deref().unwrap(), numbers(it))),
            )
        };
        assert_eq!(take().await, ["%LMQ%$parent$alive [0, 1]"]);
        clients.send("abandoned").await;
        assert_eq!(take().await, ["%LMQ%$parent$abandoned [1]"]);
    });
}

#[test]
fn a_seek_to_where_the_group_stands_ends_its_leases_too() {
    begin_life(&Run::new(0, false)).finish(async |process| {
        assert!(process.start().await);
        let clients = Clients { process: process.clone(), book: Rc::default() };
        clients.furnish().await;
        clients.send("a").await;
        for client_id in ["one", "two"] {
            let client = LiteClient { group: GROUP, topic: PARENT, client_id };
            let sync = LiteSync { seek: lite::Seek::First, ..LiteSync::new(Action::Add, "a") };
            process.core().sync_lite(client, &sync).await.unwrap();
            let source = process.core().lite_source(client, "").await.unwrap();
            let Received { batches, .. } = clients.receive(&source, LONG).await;
            assert_eq!(Vec::from_iter(batches.iter().flat_map(numbers)), [0], "{client_id}");
        }
    });
}
