//! Requests to a broker, of every code that it serves.

use rmq_wire::code::request::*;
use rmq_wire::message::batch::BatchItem;

use super::stage::{on_stage, send, topic};
use super::talk::{converse, request};
use crate::input::{join, properties};

pub fn play(input: &[u8]) -> bool {
    on_stage(|ports| converse(ports.broker(), input))
}

pub fn seeds() -> Vec<Vec<u8>> {
    [of_clients(), of_operators()].concat()
}

fn ask(code: i32, fields: &str) -> Vec<u8> {
    request(code, fields, "")
}

/// A proxy passes these on too.
pub(super) fn of_clients() -> Vec<Vec<u8>> {
    let queue = "bname=b consumerGroup=g topic=t queueId=0";
    let heartbeat = r#"{"clientID":"c","producerDataSet":[{"groupName":"p"}],"consumerDataSet":[{"groupName":"g",
        "subscriptionDataSet":[{"topic":"t","subString":"a","subVersion":1,"expressionType":"TAG"}]}]}"#;
    let pull = format!("{queue} queueOffset=0 maxMsgNums=32 maxMsgBytes=9999 commitOffset=0 subVersion=1");
    let pop = format!("{queue} maxMsgNums=8 invisibleTime=5000 initMode=0 expType=TAG exp=*");
    let locks =
        r#"{"consumerGroup":"g","clientId":"c","mqSet":[{"topic":"t","brokerName":"b","queueId":0}]}"#;
    vec![
        join([
            request(HEART_BEAT, "", heartbeat),
            ask(GET_CONSUMER_LIST_BY_GROUP, queue),
            ask(UNREGISTER_CLIENT, "clientID=c consumerGroup=g"),
        ]),
        ask(PULL_MESSAGE, &format!("{pull} sysFlag=5 expressionType=SQL92 subscription=TAGS~=~'a'")),
        ask(LITE_PULL_MESSAGE, &format!("{pull} sysFlag=6 suspendTimeoutMillis=100 subscription=b||c")),
        ask(POP_MESSAGE, &format!("{pop} pollTime=100 order=true attemptId=x")),
        join(
            [UPDATE_CONSUMER_OFFSET, QUERY_CONSUMER_OFFSET]
                .map(|code| ask(code, &format!("{queue} commitOffset=0"))),
        ),
        join([GET_MIN_OFFSET, GET_MAX_OFFSET].map(|code| ask(code, queue))),
        join([LOCK_BATCH_MQ, UNLOCK_BATCH_MQ].map(|code| request(code, "bname=b", locks))),
        request(
            SEND_MESSAGE,
            "bname=b producerGroup=p topic=t queueId=-1 sysFlag=1 bornTimestamp=1 flag=0 reconsumeTimes=0",
            "body",
        ),
    ]
}

fn of_operators() -> Vec<Vec<u8>> {
    let mut items = Vec::new();
    for pairs in ["UNIQ_KEY=A;KEYS=k", "UNIQ_KEY=B;TAGS=a"] {
        BatchItem { flag: 0, body: b"{}", properties: properties(pairs).as_bytes() }.encode(&mut items);
    }
    let batch = |topic| {
        request(SEND_BATCH_MESSAGE, &format!("b={topic} e=0 m=true i={}", properties("UNIQ_KEY=W")), &items)
    };
    let pull = |topic, queue| {
        ask(
            PULL_MESSAGE,
            &format!("consumerGroup=g topic={topic} queueId={queue} queueOffset=0 maxMsgNums=9 sysFlag=4"),
        )
    };
    let pop = |topic| {
        ask(
            POP_MESSAGE,
            &format!("consumerGroup=g topic={topic} queueId=-1 maxMsgNums=32 invisibleTime=9000"),
        )
    };
    let receipt =
        "consumerGroup=g topic=mixed queueId=0 offset=$queueOffset extraInfo=0~$popTime~9000~0~0~b~0~0";
    let (queue, lite) = (
        "consumerGroup=g group=g topic=t queueId=0",
        "consumerGroup=l group=l topic=lite parentTopic=lite liteTopic=room clientId=c",
    );
    let each = |codes: &[i32], fields: &str| join(codes.iter().map(|&code| ask(code, fields)));
    let mapping = r#"{"bname":"b","topic":"s","epoch":1,"totalQueues":2,"hostedQueues":{1:[{"bname":"b","gen":0,"queueId":0,"logicOffset":0}]}}"#;
    let group = r#"{"groupName":"h","retryMaxTimes":2,"retryQueueNums":1,"groupRetryPolicy":{"type":"EXPONENTIAL","exponentialRetryPolicy":{"initial":1,"max":9,"multiplier":2}}}"#;
    let acl = r#"{"subject":"User:u","policies":[{"entries":[{"resource":"Topic:t*","actions":["Pub"],"sourceIps":["10.0.0.0/8"],"decision":"Allow"}]}]}"#;
    let quota = |limit| {
        request(
            UPDATE_QUOTA,
            "",
            format!(r#"{{"subject":{{"kind":"user","name":"u"}},"limits":{{"send-bytes":{limit}}}}}"#),
        )
    };
    vec![
        join([send("new", "TAGS=a;DELAY=1", "body"), ask(DELETE_TOPIC_IN_BROKER, "topic=new")]),
        join([send("t", "TIMER_DELAY_MS=99999;UNIQ_KEY=T", ""), ask(RECALL_MESSAGE, "topic=t recallHandle=$recallHandle")]),
        join([send("t", "TRAN_MSG=true;PGROUP=p;CHECK_IMMUNITY_TIME_IN_SECONDS=9", "half"), ask(END_TRANSACTION, "producerGroup=p commitLogOffset=$position commitOrRollback=8")]),
        join([send("masked", "KEYS=k", r#"{"card":1}"#), ask(CONSUMER_SEND_MSG_BACK, "group=g offset=$position delayLevel=1 maxReconsumeTimes=5"), ask(VIEW_MESSAGE_BY_ID, "offset=$position")]),
        join([send("%RETRY%g", "RETRY_TOPIC=t;RECONSUME_TIME=1;MAX_RECONSUME_TIMES=3;DELAY=3", "again")]),
        join([send("compacted", "KEYS=k", ""), send("priority", "_SYS_MSG_PRIORITY_=1", "body"), pop("priority")]),
        join([batch("batches"), batch("t"), pull("batches", 0), pop("batches"), pull("%LMQ%a", 0), pop("%LMQ%a")]),
        join([send("mixed", "", "body"), pop("mixed"), ask(CHANGE_MESSAGE_INVISIBLETIME, &format!("{receipt} invisibleTime=9000 suspend=true")), ask(ACK_MESSAGE, receipt)]),
        request(BATCH_ACK_MESSAGE, "", r#"{"acks":[{"c":"g","t":"t","so":0,"q":0,"rq":0,"pt":1,"b":"AQ=="}]}"#),
        each(&[PEEK_MESSAGE, NOTIFICATION, POLLING_INFO], &format!("{queue} maxMsgNums=4")),
        join([
            request(SYNC_LITE_TOPICS, lite, r#"{"action":"Add","liteTopics":"room,b","seek":{"Back":1}}"#),
            each(&[AWAIT_LITE_TOPICS, POP_LITE_TOPICS], &format!("{lite} queueId=-1 maxMsgNums=4 invisibleTime=9000")),
        ]),
        each(&Vec::from_iter(GET_BROKER_LITE_INFO..=TRIGGER_LITE_DISPATCH), &format!("{lite} maxCount=5 topK=5")),
        join([SET_MESSAGE_REQUEST_MODE, QUERY_ASSIGNMENT].map(|code| {
            request(code, "", r#"{"topic":"t","consumerGroup":"g","clientId":"c","mode":"POP","popShareQueueNum":1,"strategyName":"AVG"}"#)
        })),
        request(CHECK_CLIENT_CONFIG, "", r#"{"subscriptionData":{"topic":"t","subString":"a>1","expressionType":"SQL92"}}"#),
        ask(QUERY_MESSAGE, "topic=t key=k maxNum=8 beginTimestamp=0 endTimestamp=9000000000000"),
        each(&[SEARCH_OFFSET_BY_TIMESTAMP, GET_EARLIEST_MSG_STORETIME], &format!("{queue} timestamp=1 boundaryType=UPPER")),
        ask(INVOKE_BROKER_TO_RESET_OFFSET, &format!("{queue} timestamp=1 offset=-1 isForce=true")),
        ask(REDRIVE_DEAD_LETTERS, &format!("{queue} endOffset=1 maxNum=1 isForce=true")),
        ask(QUERY_CONSUME_QUEUE, &format!("{queue} index=0 count=9")),
        each(&[GET_TOPIC_STATS_INFO, GET_CONSUME_STATS, GET_BROKER_CONSUME_STATS, QUERY_CONSUME_TIME_SPAN, QUERY_TOPIC_CONSUME_BY_WHO, QUERY_TOPICS_BY_CONSUMER], queue),
        each(&[GET_TOPIC_CONFIG, GET_SUBSCRIPTIONGROUP_CONFIG, GET_ALL_TOPIC_CONFIG, GET_ALL_SUBSCRIPTIONGROUP_CONFIG], &format!("{queue} topicSeq=0 maxTopicNum=3 groupSeq=0 maxGroupNum=3")),
        each(&[GET_BROKER_RUNTIME_INFO, GET_ALL_PRODUCER_INFO, GET_BROKER_HA_STATUS, GET_SYSTEM_TOPIC_LIST_FROM_BROKER, CLEAN_UNUSED_TOPIC], ""),
        ask(VIEW_BROKER_STATS_DATA, "statsName=TOPIC_PUT_NUMS statsKey=t"),
        each(&[GET_CONSUMER_RUNNING_INFO, CONSUME_MESSAGE_DIRECTLY], &format!("{queue} clientId=c msgId=7F00000100002A9F0000000000001030")),
        request(SEND_REPLY_MESSAGE, &format!("topic=t queueId=0 properties={}", properties("REPLY_TO_CLIENT=c;TTL=9")), "reply"),
        join([topic("other", "+reserve.time=5m,+mask.property.x=drop"), request(UPDATE_AND_CREATE_TOPIC_LIST, "", r#"{"topicConfigList":[{"topicName":"other","readQueueNums":3}]}"#)]),
        join([request(UPDATE_AND_CREATE_STATIC_TOPIC, "topic=s perm=6 readQueueNums=1 writeQueueNums=1 force=true", mapping), request(SEND_MESSAGE_V2, "b=s e=1", "body"), pull("s", 1)]),
        join([request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, "", group), send("t", "", "body"), ask(CONSUMER_SEND_MSG_BACK, "group=h offset=$position delayLevel=0"), ask(DELETE_SUBSCRIPTIONGROUP, "groupName=h cleanOffset=true")]),
        join([
            request(AUTH_CREATE_USER, "", r#"{"username":"u","password":"p"}"#),
            request(AUTH_CREATE_ACL, "", acl),
            each(&[AUTH_GET_USER, AUTH_LIST_USER, AUTH_GET_ACL, AUTH_LIST_ACL, AUTH_DELETE_ACL, AUTH_DELETE_USER], "username=u subject=User:u"),
        ]),
        join([quota("5"), ask(LIST_QUOTAS, ""), quota("null")]),
        join([request(UPDATE_BROKER_CONFIG, "", "timerMaxDelaySec=259200\nmessageDelayLevel=1s 5s 1m\ntransactionTimeOut=6000"), ask(GET_BROKER_CONFIG, "")]),
    ]
}
