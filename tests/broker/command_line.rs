//! The command line against the real broker. `topic create`, `send` and `consume` are here.

mod daily;
mod dead_letters;
mod doctor;

use std::io::Write;
use std::process::{Command, Stdio};

use miniz_oxide::deflate::compress_to_vec_zlib;
use rmq_client::{Connection, NewMessage};
use rmq_wire::message::sys_flag;
use serde_json::{Value, json};

use crate::support::broker::Broker;
use crate::support::ports::Ports;
use crate::support::process::{Process, rmq_shard, run, run_refused};
use crate::support::{PATIENCE, wait_until};

/// `line` is split at spaces.
fn command(broker: &Broker, line: &str) -> Command {
    let mut command = rmq_shard();
    command.env("NAMESRV_ADDR", broker.name_server_address().to_string()).args(line.split(' '));
    command
}

#[track_caller]
fn output(broker: &Broker, line: &str) -> String {
    let finished = run(&mut command(broker, line));
    assert!(finished.status.success(), "{line}: {finished:?}");
    finished.stdout
}

#[track_caller]
fn assert_refused(command: &mut Command, remedy: &str) {
    let message = run_refused(command);
    assert!(message.contains(remedy), "{remedy:?} is not in:\n{message}");
}

#[track_caller]
fn assert_exit(broker: &Broker, line: &str, status: i32, remedy: &str) {
    let finished = run(&mut command(broker, line));
    assert!(
        finished.status.code() == Some(status) && finished.stderr.contains(remedy),
        "{line}: {finished:?}"
    );
}

/// What a command prints with `--json`.
#[track_caller]
fn document(broker: &Broker, line: &str) -> Value {
    serde_json::from_str(&output(broker, &format!("{line} --json"))).unwrap()
}

/// One member of each object in a list.
fn members(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|object| object[name].clone()).collect()
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn the_first_five_minutes() {
    let broker = Broker::new(2).started();
    assert_eq!(output(&broker, "topic list"), "");
    let sent = output(&broker, "send orders hello world");
    assert!(sent.starts_with("sent id=") && sent.ends_with(" offset=1\n"), "{sent}");
    assert_eq!(output(&broker, "topic list"), "orders\n");
    assert!(output(&broker, "topic list --all").contains("TBW102\n"));
    for _ in 0..2 {
        assert_eq!(output(&broker, "consume orders"), "hello\nworld\n");
    }
}

#[test]
fn a_topic_is_created_once_and_never_changed() {
    let broker = Broker::new(2)
        .set("autoCreateTopicEnable", false)
        .set("autoCreateSubscriptionGroup", false)
        .started();
    assert_refused(&mut command(&broker, "send t x"), "rmq-shard topic create t");
    assert_eq!(output(&broker, "topic create t --queues 3"), "created t on broker-a with 3 queues\n");
    assert_eq!(output(&broker, "topic create t"), "t already exists on broker-a with 3 queues\n");
    assert_refused(&mut command(&broker, "topic create t --queues 2"), "already exists");
    assert_refused(&mut command(&broker, "send t x --queue 3"), "from 0 to 2");
    output(&broker, "send t x --queue 2");
    assert_eq!(output(&broker, "consume t"), "x\n");
}

#[test]
fn lines_from_standard_input_arrive_in_order() {
    let broker = Broker::new(2).started();
    let lines: Vec<_> = (0..100).map(|number| format!("line {number}")).collect();
    let mut send = command(&broker, "send t").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    write!(send.stdin.take().unwrap(), "\u{feff}{}", lines.join("\r\n\r\n")).unwrap();
    assert!(send.wait().unwrap().success());
    assert_eq!(output(&broker, "consume t").lines().collect::<Vec<_>>(), lines);
}

#[test]
fn a_group_goes_on_where_it_stopped_in_every_queue() {
    let broker = Broker::new(2).started();
    for line in ["send t -q 0 a b", "send t -q 1 c d", "send t -q 3 e"] {
        output(&broker, line);
    }
    assert_eq!(output(&broker, "consume t --group g --count 3"), "a\nb\nc\n");
    assert_eq!(output(&broker, "consume t --group g"), "d\ne\n");
    assert_eq!(output(&broker, "consume t --group g"), "");
    assert_eq!(output(&broker, "consume t --group other --count 1"), "a\n");
}

#[test]
fn tags_filter_by_text_and_json_shows_them_with_the_keys() {
    let broker = Broker::new(1).started();
    // The two tags have the same Java hash.
    output(&broker, "send t -q 1 --tag Aa skipped");
    output(&broker, "send t -q 1 --tag BB --key k1 --key k2 wanted");
    let message: Value =
        serde_json::from_str(&output(&broker, "consume t --tag BB||C --format json")).unwrap();
    let shown = ["body", "tag", "keys", "queue", "offset"].map(|name| message[name].clone());
    assert_eq!(shown, [json!("wanted"), json!("BB"), json!(["k1", "k2"]), json!(1), json!(1)]);
}

#[test]
fn follow_waits_for_the_topic_and_for_messages_in_any_queue() {
    let broker = Broker::new(2).started();
    let mut follower = Process::spawn(&mut command(&broker, "consume t --follow --count 3 --group g"));
    wait_until("the follower to wait", || follower.stderr().contains("waiting for the topic t"));
    output(&broker, "send t -q 0 a");
    wait_until("the first message", || follower.stdout() == "a\n");
    output(&broker, "send t -q 1 b");
    output(&broker, "send t -q 2 c");
    let finished = follower.wait();
    assert!(finished.status.success(), "{finished:?}");
    assert_eq!(sorted(&finished.stdout), ["a", "b", "c"]);
    assert_eq!(output(&broker, "consume t --group g"), "");
}

#[test]
fn bodies_are_inflated_and_cannot_steer_the_terminal() {
    let broker = Broker::new(1).started();
    let mut producer = Connection::connect(&broker.address().to_string(), PATIENCE).unwrap();
    let text = "订单\u{1b}[2J\u{9b}\n";
    let deflated = compress_to_vec_zlib(text.as_bytes(), 5);
    producer
        .send(&NewMessage { sys_flag: sys_flag::COMPRESSED, ..NewMessage::new("t", 0, &deflated) })
        .unwrap();
    producer.send(&NewMessage::new("t", 0, b"\xff\x00")).unwrap();

    assert_eq!(output(&broker, "consume t"), "订单\\u{1b}[2J\\u{9b}\\n\n\\xff\\u{0}\n");
    assert_eq!(output(&broker, "consume t --format raw --count 1"), format!("{text}\n"));
    let json = output(&broker, "consume t --format json");
    assert!(!json.contains(|character: char| character.is_control() && character != '\n'), "{json:?}");
    let objects: Vec<Value> = json.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&objects[0]["body"], &objects[1]["bodyHex"]), (&json!(text), &json!("ff00")));
}

#[test]
fn a_closed_pipe_ends_consume_quietly_and_commits_nothing_unread() {
    let broker = Broker::new(1).started();
    output(&broker, "send t a");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    // A child that another test forks holds the reading end until it execs.
    wait_until("the pipe to break", || (&writer).write(b"x").is_err());
    let finished = command(&broker, "consume t --group g").stdout(writer).output().unwrap();
    assert!(finished.status.success() && finished.stderr.is_empty(), "{finished:?}");
    assert_eq!(output(&broker, "consume t --group g"), "a\n");
}

#[test]
fn each_mistake_is_answered_with_its_remedy() {
    let broker = Broker::new(1).set("maxMessageSize", 1024).started();
    let unused = Ports::reserve();
    let nobody = format!("127.0.0.1:{}", unused.name_server());
    for (line, remedy) in [
        (format!("topic list -n {nobody}"), "Start a broker with `rmq-shard`"),
        (format!("topic list -n {}", broker.address()), "a name server's port, not a broker's"),
        (format!("send t {}", "x".repeat(2000)), "maxMessageSize"),
        ("topic list -n localhost".into(), "is not host:port"),
        ("topic create a.b".into(), "use only letters, digits"),
        ("topic create t --cluster other".into(), "the name server knows DefaultCluster"),
        ("consume missing".into(), "rmq-shard topic list"),
        ("-c broker.conf topic list".into(), "point a command at one with -n"),
    ] {
        assert_refused(&mut command(&broker, &line), remedy);
    }
    output(&broker, &format!("-n {nobody};{} topic list", broker.name_server_address()));
}
