//! What a follower does for clients.

mod acting;
mod java_clients;
mod relay;
mod serving;

use rmq_client::{Connection, NewMessage, Pull, Reply, Request};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::code::request::*;
use rmq_wire::code::response::{POLLING_TIMEOUT, SUCCESS};
use rmq_wire::message::Message;
use serde_json::{Value, json};

use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::name_server::NameServer;
use crate::support::{PATIENCE, wait_until};

const TOPIC: &str = "orders";
const GROUP: &str = "readers";
const ACTING: &[(&str, &str)] = &[("enableSlaveActingMaster", "true")];

/// A master and its slave, with [`TOPIC`] and [`GROUP`]. The slave has fewer cores.
struct Pair {
    master: Broker,
    slave: Broker,
    names: NameServer,
}

impl Pair {
    fn start(keys: &[(&str, &str)]) -> Self {
        let names = NameServer::new().set("supportActingMaster", true).started();
        let keys = [keys, &[("memoryBudget", "128MiB"), ("mappedFileSizeCommitLog", "8MiB")]].concat();
        let member =
            |cores| keys.iter().fold(names.broker(cores), |broker, (key, value)| broker.set(key, value));
        let master = member(2).set("brokerRole", "SYNC_MASTER").started();
        prepare(&master);
        let slave = member(1).set("brokerRole", "SLAVE").set("brokerId", 1).started();
        let pair = Self { master, slave, names };
        pair.await_slave();
        pair
    }

    fn await_slave(&self) {
        wait_until("the slave to be in sync", || status(&self.master)["inSyncSlaveNums"] == 1);
        self.names.await_group(BROKER_NAME, |group| (group.broker_addrs.len() == 2).then_some(()));
    }

    /// Once the slave has all that the master has committed, and knows that.
    fn kill_master(&mut self) {
        let (mut master, mut slave) = (connect(&self.master), connect(&self.slave));
        // Each shard has one of the queues, so nothing logged before these is left behind.
        for queue in 0..2 {
            let offset = master.send(&NewMessage::new("marks", queue, b"mark")).unwrap().queue_offset;
            wait_until("the slave's copy", || slave.max_offset("marks", queue).unwrap() > offset);
        }
        self.master.kill();
        self.names.await_group(BROKER_NAME, |group| group.master_address().is_none().then_some(()));
        wait_until("the link to end", || status(&self.slave)["haClientRuntimeInfo"]["activated"] == false);
    }

    fn await_acting(&self) {
        let mut slave = connect(&self.slave);
        wait_until("the slave to act", || {
            call(&mut slave, locks(UNLOCK_BATCH_MQ, "nobody", 0)).code == SUCCESS
        });
    }
}

fn prepare(master: &Broker) {
    let mut master = connect(master);
    master.create_topic(&TopicConfig::new(TOPIC, 2)).unwrap();
    master.create_topic(&TopicConfig::new("marks", 2)).unwrap();
    master.create_group(&SubscriptionGroupConfig::new(GROUP)).unwrap();
}

fn connect(broker: &Broker) -> Connection {
    Connection::connect(&broker.address().to_string(), PATIENCE).unwrap()
}

fn call(connection: &mut Connection, request: Request) -> Reply {
    connection.call(&request).unwrap()
}

fn status(broker: &Broker) -> Value {
    connect(broker).call_json(&Request::new(GET_BROKER_HA_STATUS)).unwrap()
}

fn send_all(connection: &mut Connection, bodies: &[&str]) {
    bodies.iter().for_each(|body| _ = connection.send(&NewMessage::new(TOPIC, 0, body.as_bytes())).unwrap());
}

fn bodies_in(mut records: &[u8]) -> Vec<String> {
    let messages = std::iter::from_fn(|| Message::decode(&mut records));
    messages.map(|message| String::from_utf8_lossy(message.body).into_owned()).collect()
}

/// Of both queues, sorted.
fn stored(broker: &Broker) -> Vec<String> {
    let mut connection = connect(broker);
    let mut pull = |queue| bodies_in(&connection.pull(&Pull::new(GROUP, TOPIC, queue, 0)).unwrap().records);
    let mut bodies = [pull(0), pull(1)].concat();
    bodies.sort();
    bodies
}

fn on_queue(code: i32) -> Request {
    Request::new(code).field("consumerGroup", GROUP).field("topic", TOPIC).field("queueId", 0)
}

/// A pull that does not wait, with the group's progress riding on it.
fn pull_with_progress(offset: u64) -> Request {
    on_queue(PULL_MESSAGE)
        .field("queueOffset", offset)
        .field("maxMsgNums", 1)
        .field("sysFlag", 5)
        .field("commitOffset", offset)
        .field("subscription", "*")
}

fn locks(code: i32, client: &str, queue: u32) -> Request {
    let queue = json!({ "topic": TOPIC, "brokerName": BROKER_NAME, "queueId": queue });
    Request::new(code).json(&json!({ "consumerGroup": GROUP, "clientId": client, "mqSet": [queue] }))
}

fn gets_lock(connection: &mut Connection, client: &str, queue: u32) -> bool {
    connection.call_json::<Value>(&locks(LOCK_BATCH_MQ, client, queue)).unwrap()["lockOKMQSet"] != json!([])
}

fn pop_request(count: u32, invisible_ms: u64) -> Request {
    on_queue(POP_MESSAGE).field("maxMsgNums", count).field("invisibleTime", invisible_ms)
}

/// The bodies, and the time for their receipts.
fn pop(connection: &mut Connection, count: u32, invisible_ms: u64) -> (Vec<String>, i64) {
    let reply = call(connection, pop_request(count, invisible_ms));
    assert!(matches!(reply.code, SUCCESS | POLLING_TIMEOUT), "{reply:?}");
    (bodies_in(&reply.body), reply.number("popTime").unwrap())
}

fn ack(connection: &mut Connection, offset: u64, popped_at_ms: i64) {
    let handle = format!("{offset} {popped_at_ms} 1 0 0 {BROKER_NAME} 0 {offset}");
    connection.call_ok(&on_queue(ACK_MESSAGE).field("offset", offset).field("extraInfo", handle)).unwrap();
}

fn producer_heartbeat() -> Request {
    Request::new(HEART_BEAT)
        .json(&json!({ "clientID": "writer", "producerDataSet": [{ "groupName": "writers" }] }))
}

/// Gives the half message's position.
fn send_half(connection: &mut Connection, body: &str) -> u64 {
    let half = NewMessage { sys_flag: 4, ..NewMessage::new(TOPIC, 0, body.as_bytes()) };
    let sent = connection.send(&half.property("TRAN_MSG", "true").property("PGROUP", "writers")).unwrap();
    rmq_wire::message::position_in_offset_id(&sent.message_id).unwrap()
}

fn verdict(position: u64, commit: bool) -> Request {
    Request::new(END_TRANSACTION)
        .field("producerGroup", "writers")
        .field("commitLogOffset", position)
        .field("commitOrRollback", if commit { 8 } else { 12 })
}

fn await_check(connection: &mut Connection, position: u64) {
    wait_until("a check of the transaction", || {
        let request = connection.server_request(PATIENCE).unwrap().expect("a request from the broker");
        request.code == CHECK_TRANSACTION_STATE && request.number("commitLogOffset") == Ok(position)
    });
}
