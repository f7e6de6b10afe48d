//! `topic`, `group`, `message`, `user` and `cluster status`.

use rmq_client::Request;
use rmq_wire::code::request::HEART_BEAT;
use serde_json::{Value, json};

use super::{assert_exit, command, document, members, output};
use crate::support::broker::Broker;
use crate::support::process::{rmq_shard, run};
use crate::support::{security, wait_until};

/// Each line with single spaces.
fn squeezed(text: &str) -> String {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
}

#[test]
fn a_topic_is_shown_and_updated_without_hiding_a_message() {
    let broker = Broker::new(2).started();
    let created = document(&broker, "topic create t --queues 4 --attribute message.type=NORMAL");
    assert_eq!(created, json!([{ "topic": "t", "broker": "broker-a", "result": "created", "queues": 4 }]));
    output(&broker, "send t -q 3 a b");
    output(&broker, "consume t --group g");
    let shown = document(&broker, "topic show t");
    assert_eq!((&shown["messages"], &shown["groups"]), (&json!(2), &json!(["g"])));
    assert_eq!(members(&shown["queues"], "maxOffset"), json!([0, 0, 0, 2]));
    assert!(squeezed(&output(&broker, "topic show t")).contains("\nbroker-a 2 0 0 0 -\nbroker-a 3 0 2 2 20"));

    for _ in 0..2 {
        let updated = &document(&broker, "topic update t --queues 2 --reserve-time 90m")[0];
        assert_eq!((&updated["writeQueues"], &updated["readQueues"]), (&json!(2), &json!(4)));
        assert_eq!(updated["attributes"], json!({ "message.type": "NORMAL", "reserve.time": "90m" }));
    }
    assert_eq!(output(&broker, "consume t"), "a\nb\n");
    output(&broker, "topic update t --perm R --remove-attribute message.type");
    assert_eq!(
        squeezed(&output(&broker, "topic list --long")),
        "TOPIC BROKER WRITE-QUEUES READ-QUEUES PERM ATTRIBUTES\nt broker-a 2 4 r reserve.time=90m\n"
    );
    assert_eq!(output(&broker, "topic list --cluster DefaultCluster"), "t\n");

    assert_exit(&broker, "topic update t --attribute colour=red", 1, "use only queue.type");
    assert_exit(&broker, "topic update t", 2, "--queues");
    assert_exit(&broker, "topic update missing --queues 1", 3, "rmq-shard topic list");
    assert_exit(&broker, "topic show missing", 3, "rmq-shard topic list");
    assert_eq!(members(&document(&broker, "topic delete t"), "result"), json!(["deleted"]));
    assert_eq!(document(&broker, "topic list"), json!([]));
}

#[test]
fn a_groups_lag_is_shown_and_a_reset_does_what_its_preview_said() {
    let broker = Broker::new(2).started();
    assert_exit(&broker, "group show g", 3, "rmq-shard group list");
    assert_eq!(output(&broker, "group create g --retries 3"), "created g on broker-a\n");
    assert_eq!(output(&broker, "group create g"), "g already exists on broker-a\n");
    assert_exit(&broker, "group create g --retries 4", 1, "other settings");
    assert_exit(&broker, "group reset g --to earliest", 3, "--topic");
    output(&broker, "topic create t --queues 2");
    output(&broker, "send t -q 0 a b c");
    let stored_ms = |place: &str| {
        document(&broker, &format!("message offset t {place}"))[0]["storedAtMs"].as_u64().unwrap()
    };
    let (oldest_ms, last_ms, now_ms) =
        (stored_ms("0 1"), stored_ms("0 2"), || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64);
    wait_until("a later millisecond", || now_ms() > last_ms);
    output(&broker, "send t -q 1 d e");
    output(&broker, "consume t --group g --count 1");

    let (before_ms, shown) = (now_ms(), document(&broker, "group show g"));
    assert_eq!((&shown["lag"], &shown["retries"], &shown["consumers"]), (&json!(4), &json!(3), &json!([])));
    assert!((before_ms..=now_ms()).contains(&(oldest_ms + shown["lagMs"].as_u64().unwrap())), "{shown}");
    assert_eq!(members(&shown["queues"], "lag"), json!([2, 2]));
    assert!(
        squeezed(&output(&broker, "group list")).starts_with("GROUP CONSUMERS LAG OLDEST TOPICS\ng 0 4 ")
    );
    output(&broker, "group show g --max-lag 4");
    assert_exit(&broker, "group show g --max-lag 3", 6, "4 messages behind");

    let offsets = || members(&document(&broker, "group show g")["queues"], "offset");
    assert!(
        output(&broker, "group reset g --to latest")
            .ends_with("skip 4. Nothing has changed; add --execute.\n")
    );
    let time = humantime::format_rfc3339_millis(
        std::time::UNIX_EPOCH + std::time::Duration::from_millis(last_ms + 1),
    );
    for (target, expected, replays, skips) in [
        ("--to latest", [3, 2], 0, 4),
        (&format!("--to {time}"), [3, 0], 2, 0),
        ("--to 1h --topic t --queue 0", [0, 0], 3, 0),
        ("--offset 1 --topic t --queue 1", [0, 1], 0, 1),
        ("--to earliest", [0, 0], 1, 0),
    ] {
        let (before, mut preview) = (offsets(), document(&broker, &format!("group reset g {target}")));
        assert_eq!(
            (offsets(), &preview["replays"], &preview["skips"]),
            (before, &json!(replays), &json!(skips))
        );
        preview["executed"] = true.into();
        assert_eq!(document(&broker, &format!("group reset g {target} --execute")), preview);
        assert_eq!(offsets(), json!(expected), "{target}");
    }
    assert_exit(&broker, "group reset g --offset 3 -t t -q 1 --execute", 1, "from 0 to 2");
    assert_exit(&broker, "group reset g --to latest -t t -q 2", 3, "topic show t");
    assert_exit(&broker, "group reset g --to 2026-03-01T09:30:00", 2, "with its zone");
    assert_exit(&broker, "group reset other --to latest -t t", 3, "rmq-shard group list");
    assert_eq!(output(&broker, "consume t --group g --count 2"), "a\nb\n");

    let mut consumer = broker.connect();
    for (group, model) in [("g", "CLUSTERING"), ("fresh", "CLUSTERING"), ("wide", "BROADCASTING")] {
        let subscriptions = json!([{ "topic": "t", "subString": "paid" }]);
        let data =
            json!([{ "groupName": group, "messageModel": model, "subscriptionDataSet": subscriptions }]);
        let beat = json!({ "clientID": "app\u{1b}[2J", "consumerDataSet": data });
        consumer.call_ok(&Request::new(HEART_BEAT).json(&beat)).unwrap();
    }
    let listed = document(&broker, "group list");
    assert_eq!(
        (members(&listed, "lag"), members(&listed, "consumerCount")),
        (json!([5, 3, null]), json!([1, 1, 1]))
    );
    let text = squeezed(&output(&broker, "group show g"));
    assert!(text.contains("t=paid") && text.contains("\napp\\u{1b}[2J 127.0.0.1:"), "{text}");
    assert_exit(&broker, "group reset wide --to latest -t t", 1, "broadcasts");
    assert_exit(&broker, "group delete g", 1, "--force");
    assert_eq!(output(&broker, "group delete g --force --keep-offsets"), "deleted g on broker-a\n");
    assert_eq!(output(&broker, "consume t --group g --count 1"), "c\n");
    output(&broker, "group delete g --force");
    assert_eq!(output(&broker, "group delete g --force"), "g does not exist on broker-a\n");
    assert_eq!(output(&broker, "consume t --group g --count 1"), "a\n");
}

#[test]
fn a_message_is_found_by_either_id_by_key_and_by_offset() {
    let broker = Broker::new(2).started();
    output(&broker, "send other --key k unrelated");
    output(&broker, "send t -q 1 --key k first");
    let sent = output(&broker, "send t -q 1 --key k --key only --tag paid second\u{1b}[2J");
    let id = sent.strip_prefix("sent id=").unwrap().split(' ').next().unwrap();
    let found = document(&broker, "message offset t 1 1");
    assert_eq!((&found[0]["id"], &found[0]["body"]), (&json!(id), &json!("second\u{1b}[2J")));
    let offset_id = found[0]["offsetId"].as_str().unwrap();
    for way in [&format!("id {id}"), &format!("id {id} --topic t"), &format!("id {offset_id}"), "key t only"]
    {
        assert_eq!(document(&broker, &format!("message {way}")), found, "{way}");
        let text = output(&broker, &format!("message {way}"));
        assert!(text.contains("paid") && text.ends_with("second\\u{1b}[2J\n"), "{text}");
    }
    assert_eq!(members(&document(&broker, "message key t k --since 1h"), "offset"), json!([0, 1]));
    for absent in [
        "key t k --until 1h",
        "key missing k",
        "offset t 1 2",
        "offset t 9 0",
        "offset t 1 0 --broker other",
        &format!("id {id} --topic other"),
        &format!("id 7F000002{}", &offset_id[8..]),
        "id é",
    ] {
        assert_exit(&broker, &format!("message {absent}"), 3, "error: ");
    }
}

#[test]
fn the_status_says_whether_the_cluster_was_unreachable_or_said_no() {
    security::turn_on_but_allow_cleartext();
    let mut broker = Broker::new(1).started();
    let signed = |user: &str, line: &str| {
        run(command(&broker, line)
            .env("RMQ_ACCESS_KEY", user)
            .env("RMQ_SECRET_KEY", security::password(user)))
    };
    let document = |line| serde_json::from_str::<Value>(&signed(security::OPERATOR, line).stdout).unwrap();
    let status = document("cluster status --json");
    assert_eq!(status["healthy"], true, "{status}");
    assert_eq!(members(&status["members"], "address"), json!([broker.address()]));
    assert_eq!(members(&status["members"], "version"), json!([env!("CARGO_PKG_VERSION")]));
    assert!(
        members(&document("user list --json"), "username")
            .as_array()
            .unwrap()
            .contains(&json!("application"))
    );
    assert_eq!(
        document("acl grant User:application Topic:x Get --deny --json"),
        json!([{ "broker": "broker-a", "result": "done" }])
    );
    let user = squeezed(&signed(security::OPERATOR, "user show application").stdout);
    assert!(
        user.contains("application broker-a Normal enable\n") && user.contains("Topic:x Deny Get -\n"),
        "{user}"
    );
    assert!(signed(security::OPERATOR, "user list -l").stdout.starts_with("USER "));
    assert_eq!(signed(security::OPERATOR, "user show nobody").status.code(), Some(3));

    // An application may look at what it consumes, though it may list nothing.
    for line in ["topic create t", "send t a b"] {
        assert!(signed(security::OPERATOR, line).status.success());
    }
    for (line, status) in [
        ("consume t --group g --count 1", 0),
        ("group show g --max-lag 0", 6),
        ("topic show t", 0),
        ("group list", 5),
        ("cluster status", 5),
        ("topic delete t --json", 5),
        ("topic delete t", 1),
    ] {
        let finished = signed(security::APPLICATION, line);
        assert_eq!(finished.status.code(), Some(status), "{line}: {finished:?}");
    }
    broker.terminate();
    for (line, status) in
        [("group list", 4), ("cluster status", 4), ("topic list --json", 4), ("topic list", 1)]
    {
        assert_exit(&broker, line, status, "Start a broker");
    }
    assert_exit(&broker, "cluster", 2, "--local");
    assert_exit(&broker, "cluster --port 1 status", 1, "with -n");
}

#[test]
fn bash_completes_a_subcommand() {
    let script = run(rmq_shard().args(["completions", "bash"])).stdout;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("script"), script).unwrap();
    let typed = r#". ./script; COMP_WORDS=(rmq-shard group re); COMP_CWORD=2; _rmq__shard rmq-shard re group; echo "${COMPREPLY[@]}""#;
    let completed = run(std::process::Command::new("bash").args(["-c", typed]).current_dir(folder.path()));
    assert_eq!(completed.stdout, "reset\n", "{completed:?}");
}
