use super::*;

fn read<T: DeserializeOwned>(json: &str) -> T {
    decode(json.as_bytes()).unwrap()
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

const JAVA_HEARTBEAT: &str = r#"{"clientID":"10.0.0.7@41#1","consumerDataSet":[{"consumeFromWhere":
    "CONSUME_FROM_FIRST_OFFSET","consumeType":"CONSUME_ACTIVELY","groupName":"g","messageModel":"BROADCASTING",
    "subscriptionDataSet":[{"classFilterMode":false,"codeSet":[65,66],"expressionType":"TAG",
    "subString":"A || \"B\": null","subVersion":1700000000000,"tagsSet":["A","B"],"topic":"t"}],"unitMode":false}],
    "heartbeatFingerprint":0,"producerDataSet":[{"groupName":"p"}],"withoutSub":false}"#;

#[test]
fn a_java_heartbeat_is_read_whole() {
    let heartbeat: HeartbeatData = read(JAVA_HEARTBEAT);
    assert_eq!(heartbeat.client_id, "10.0.0.7@41#1");
    assert_eq!(heartbeat.producer_data_set[0].group_name, "p");
    let consumer = &heartbeat.consumer_data_set[0];
    assert_eq!(consumer.consume_type, ConsumeType::Actively);
    assert_eq!(consumer.message_model, MessageModel::Broadcasting);
    assert_eq!(consumer.consume_from_where, ConsumeFromWhere::FirstOffset);
    assert_eq!(consumer.subscription_data_set[0].sub_string, "A || \"B\": null");
    assert_eq!(decode::<HeartbeatData>(&encode(&heartbeat)).unwrap(), heartbeat);
}

#[test]
fn a_go_heartbeat_is_read_despite_its_quirks() {
    let heartbeat: HeartbeatData = read(
        r#"{"clientID":"c","producerDataSet":[],"consumerDataSet":[{"groupName":"g","consumeFromWhere":"UNKNOWN",
        "messageModel":"BroadCasting","subscriptionDataSet":[{"topic":"t","subString":"A","codeSet":["65"],
        "subVersion":1700000000000000000,"expressionType":""}]},{"groupName":"h","subscriptionDataSet":null}]}"#,
    );
    let consumer = &heartbeat.consumer_data_set[0];
    assert_eq!(consumer.message_model, MessageModel::Broadcasting);
    assert_eq!(consumer.consume_from_where, ConsumeFromWhere::LastOffset);
    assert_eq!(consumer.subscription_data_set[0].expression_type, "");
    assert_eq!(consumer.subscription_data_set[0].sub_version, 1_700_000_000_000_000_000);
    assert_eq!(heartbeat.consumer_data_set[1].subscription_data_set, []);
}

#[test]
fn enums_may_be_ordinals_and_versions_may_be_strings() {
    let consumer: ConsumerData =
        read(r#"{"messageModel":0,"consumeType":-1,"subscriptionDataSet":[{"subVersion":"17"}]}"#);
    assert_eq!(consumer.message_model, MessageModel::Broadcasting);
    assert_eq!(consumer.consume_type, ConsumeType::Passively);
    assert_eq!(consumer.subscription_data_set[0].sub_version, 17);
}

#[test]
fn nulls_and_back_references_take_the_default_wherever_they_stand() {
    let group: SubscriptionGroupConfig = read(
        r#"{"retryMaxTimes":null, "groupName":"g", "attributes":{ "$ref" : "$.a" }, "consumeEnable":null,
        "subscriptionDataSet":[null,{"$ref":"$.b"},{"topic":"t"},null], "groupRetryPolicy":null}"#,
    );
    let subscriptions = vec![SimpleSubscriptionData { topic: "t".into(), ..Default::default() }];
    let expected = SubscriptionGroupConfig {
        subscription_data_set: Some(subscriptions),
        ..SubscriptionGroupConfig::new("g")
    };
    assert_eq!(group, expected);
}

#[test]
fn a_group_keeps_its_retry_policy_and_attributes() {
    let policy = r#"{"type":"EXPONENTIAL","exponentialRetryPolicy":{"initial":1,"max":9,"multiplier":3}}"#;
    let group: SubscriptionGroupConfig =
        read(&format!(r#"{{"groupRetryPolicy":{policy},"attributes":{{"+a":"b"}}}}"#));
    let written = text(encode(&group));
    assert!(written.contains(policy), "{written}");
    assert!(written.contains(r#""attributes":{"+a":"b"}"#), "{written}");
}

#[test]
fn routes_are_read_and_written_with_bare_or_quoted_keys() {
    let bare = concat!(
        r#"{"brokerDatas":[{"brokerAddrs":{0:"10.0.0.1:10911",1:"[::1]:1"},"brokerName":"b","cluster":"","#,
        r#""enableActingMaster":false}],"filterServerTable":{"7":["\n"]},"queueDatas":[{"brokerName":"b","#,
        r#""perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}]}"#
    );
    let quoted = bare.replace("{0:", "{\"0\":").replace(",1:", ",\"1\":");
    let route: TopicRouteData = read(bare);
    assert_eq!(route.master_address("b"), Some("10.0.0.1:10911"));
    assert_eq!(read::<TopicRouteData>(&quoted), route);
    assert_eq!(text(encode_with_bare_keys(&route)), bare);
    assert_eq!(text(encode(&route)), quoted);
}

#[test]
fn lock_bodies_use_upstream_names() {
    let queues = r#"[{"topic":"t","brokerName":"b","queueId":3}]"#;
    let request: LockBatchRequestBody = read(&format!(r#"{{"clientId":"c","mqSet":{queues}}}"#));
    assert_eq!(request.client_id, "c");
    let reply = LockBatchResponseBody { lock_ok_mq_set: request.mq_set };
    assert_eq!(text(encode(&reply)), format!(r#"{{"lockOKMQSet":{queues}}}"#));
}

#[test]
fn malformed_bodies_are_refused() {
    let deep = format!(r#"{{"mqSet":{}"#, "[".repeat(200));
    for json in ["", "null", "{", "}", r#"{"clientId":"c"#, r#"{"mqSet":[{"queueId":1 2}]}"#, &deep] {
        assert!(decode::<LockBatchRequestBody>(json.as_bytes()).is_err(), "{json}");
    }
}

#[test]
fn a_body_cannot_grow_a_hundredfold_in_memory() {
    let json = format!(r#"{{"consumerDataSet":[{}{{}}]}}"#, "{},".repeat(10_000));
    assert!(matches!(decode::<HeartbeatData>(json.as_bytes()), Err(BodyError::TooDense)));
}

#[test]
fn a_damaged_body_is_read_or_refused_without_a_panic() {
    let clean = JAVA_HEARTBEAT.as_bytes();
    for index in 0..clean.len() {
        assert!(decode::<HeartbeatData>(&clean[..index]).is_err());
        for byte in *b"{}[],:\"\\\xff" {
            let mut damaged = clean.to_vec();
            damaged[index] = byte;
            let _ = decode::<HeartbeatData>(&damaged);
        }
    }
}
