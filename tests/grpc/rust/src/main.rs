//! The official Rust client. Usage: scenarios SCENARIO ENDPOINT

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{MessageBuilder, MessageView};
use rocketmq::model::transaction::{Transaction, TransactionResolution};
use rocketmq::{Producer, SimpleConsumer};

async fn messages_arrive_intact() {
    let (producer, body) = (producer("Normal").await, "0123456789".repeat(100_000));
    producer.send(message("Normal", "filtered out").set_tag("other").build().unwrap()).await.unwrap();
    let properties = HashMap::from([("colour".to_owned(), "grün".to_owned())]);
    let sent = message("Normal", &body).set_tag("wanted").set_keys(vec!["k1", "k2"]);
    let receipt = producer.send(sent.set_properties(properties.clone()).build().unwrap()).await.unwrap();
    println!("sent {}", receipt.message_id());
    let received = receive("Normal", "Simple", "wanted", 1).await;
    let [got] = &received[..] else { panic!("{} messages", received.len()) };
    assert_eq!((got.message_id(), got.tag()), (receipt.message_id(), Some("wanted")));
    assert_eq!((got.body(), got.properties()), (body.as_bytes(), &properties));
    assert_eq!(got.keys(), ["k1", "k2"]);
    producer.shutdown().await.unwrap();
}

async fn fifo_messages_arrive_in_order() {
    let (producer, sent) = (producer("Fifo").await, Vec::from_iter((0..20).map(|n| n.to_string())));
    for body in &sent {
        producer.send(message("Fifo", body).set_message_group("order-1").build().unwrap()).await.unwrap();
    }
    assert_eq!(bodies(&receive("Fifo", "Ordered", "*", 20).await), sent);
}

async fn a_delayed_message_waits() {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let (producer, due) = (producer("Delay").await, now() + 3);
    producer.send(message("Delay", "kept").set_delivery_timestamp(due).build().unwrap()).await.unwrap();
    assert_eq!(bodies(&receive("Delay", "Simple", "*", 1).await), ["kept"]);
    assert!(now() >= due);
}

async fn transactions_follow_their_verdicts() {
    let check = |_, half: MessageView| match half.body() {
        b"orphan" => TransactionResolution::COMMIT,
        _ => TransactionResolution::UNKNOWN,
    };
    let mut producer =
        Producer::new_transaction_producer(topics("Transaction"), client(), Box::new(check)).unwrap();
    producer.start().await.unwrap();
    for body in ["rollback", "commit", "orphan"] {
        let half = message("Transaction", body).enable_transaction().build().unwrap();
        let transaction = producer.send_transaction_message(half).await.unwrap();
        match body {
            "commit" => transaction.commit().await.unwrap(),
            "rollback" => transaction.rollback().await.unwrap(),
            _ => {}
        }
    }
    let mut got = bodies(&receive("Transaction", "Simple", "*", 2).await);
    got.sort();
    assert_eq!(got, ["commit", "orphan"]);
}

async fn a_message_comes_again_when_its_invisible_time_ends() {
    producer("Normal").await.send(message("Normal", "again").build().unwrap()).await.unwrap();
    let (consumer, all) = (consumer("Normal", "Simple").await, FilterExpression::new(FilterType::Tag, "*"));
    let first = consumer.receive_with("Normal", &all, 1, Duration::from_secs(10)).await.unwrap();
    let second = receive("Normal", "Simple", "*", 1).await;
    assert_eq!((second[0].message_id(), second[0].delivery_attempt()), (first[0].message_id(), 2));
}

fn client() -> ClientOption {
    let mut option = ClientOption::default();
    option.set_access_url(std::env::args().nth(2).unwrap());
    if let Some((name, password)) = std::env::var("APPLICATION_KEYS").unwrap_or_default().split_once(':') {
        option.set_access_key(name);
        option.set_secret_key(password);
        option.set_enable_tls(true);
    }
    option
}

fn topics(topic: &str) -> ProducerOption {
    let mut option = ProducerOption::default();
    option.set_topics(vec![topic]);
    option
}

async fn producer(topic: &str) -> Producer {
    let mut producer = Producer::new(topics(topic), client()).unwrap();
    producer.start().await.unwrap();
    producer
}

async fn consumer(topic: &str, group: &str) -> SimpleConsumer {
    let mut option = SimpleConsumerOption::default();
    option.set_topics(vec![topic]);
    option.set_consumer_group(group);
    let mut consumer = SimpleConsumer::new(option, client()).unwrap();
    consumer.start().await.unwrap();
    consumer
}

fn message(topic: &str, body: &str) -> MessageBuilder {
    MessageBuilder::builder().set_topic(topic).set_body(body.into())
}

async fn receive(topic: &str, group: &str, tags: &str, count: usize) -> Vec<MessageView> {
    let (consumer, mut received) = (consumer(topic, group).await, Vec::new());
    while received.len() < count {
        for got in consumer.receive(topic, &FilterExpression::new(FilterType::Tag, tags)).await.unwrap() {
            consumer.ack(&got).await.unwrap();
            received.push(got);
        }
    }
    received
}

fn bodies(messages: &[MessageView]) -> Vec<String> {
    messages.iter().map(|got| String::from_utf8_lossy(got.body()).into_owned()).collect()
}

#[tokio::main]
async fn main() {
    match &*std::env::args().nth(1).unwrap() {
        "messages_arrive_intact" => messages_arrive_intact().await,
        "fifo_messages_arrive_in_order" => fifo_messages_arrive_in_order().await,
        "a_delayed_message_waits" => a_delayed_message_waits().await,
        "transactions_follow_their_verdicts" => transactions_follow_their_verdicts().await,
        "a_message_comes_again_when_its_invisible_time_ends" => {
            a_message_comes_again_when_its_invisible_time_ends().await;
        }
        other => panic!("no scenario {other}"),
    }
}
