//! A JSON body, after a byte that chooses its type.

use std::fmt::Debug;

use rmq_wire::body::access::{AclInfo, UserInfo};
use rmq_wire::body::*;
use rmq_wire::lite::LiteSync;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

type Check = fn(&[u8]) -> bool;

/// Each with a body as fastjson may write it.
const BODIES: &[(Check, &str)] = &[
    (reads_as_serde_json, r#"{"a":[1,-2.5e3,true,{"b":"\"\\"}],"c":{},"d":[[]]}"#),
    (reads_as_serde_json, r#"{"a":null,"b":[null,1,null],"c":{"d":null}}"#),
    (
        survives::<HeartbeatData>,
        r#"{"clientID":"c","producerDataSet":[{"groupName":"p"},{"$ref":"$.x"}],"consumerDataSet":[{"groupName":"g",
        "consumeType":1,"messageModel":"clustering","subscriptionDataSet":[{"topic":"t","subVersion":"17"}]}]}"#,
    ),
    (
        survives::<SubscriptionGroupConfig>,
        r#"{"groupName":"g","groupRetryPolicy":{"type":"EXPONENTIAL","exponentialRetryPolicy":{"max":5},
        "customizedRetryPolicy":{"next":[1,2]}},"subscriptionDataSet":null,"attributes":{"+a":"b"}}"#,
    ),
    (survives::<LockBatchRequestBody>, r#"{"clientId":"c","mqSet":[{"topic":"t","queueId":1}]}"#),
    (survives::<MappingDetail>, r#"{"epoch":5,"hostedQueues":{3:[{"bname":"b","gen":1,"logicOffset":-1}]}}"#),
    (survives::<BatchAckMessageRequestBody>, r#"{"acks":[{"so":10,"b":"gQAC"},{"bitSet":[-127,0,2]}]}"#),
    (
        survives::<TopicRouteData>,
        r#"{"brokerDatas":[{"brokerAddrs":{0:"a:1",-1:""}}],"queueDatas":[{"perm":6}]}"#,
    ),
    (
        survives::<RegisterBrokerBody>,
        r#"{"topicConfigSerializeWrapper":{"topicConfigTable":{"t":{"order":true}}}}"#,
    ),
    (survives::<QueryAssignmentRequestBody>, r#"{"topic":"t","messageModel":"BROADCASTING"}"#),
    (survives::<UserInfo>, r#"{"username":"u","password":"p","userType":"Super"}"#),
    (survives::<AclInfo>, r#"{"subject":"User:u","policies":[{"entries":[{"actions":["Pub"]}]}]}"#),
    (survives::<Quota>, r#"{"subject":{"kind":"user","name":"u"},"limits":{"send-bytes":5}}"#),
    (survives::<LiteSync>, r#"{"action":"Add","liteTopics":"a,b","seek":{"Offset":3}}"#),
];

pub fn play(input: &[u8]) -> bool {
    input.split_first().is_some_and(|(&kind, json)| BODIES[usize::from(kind) % BODIES.len()].0(json))
}

fn survives<T: Serialize + DeserializeOwned + PartialEq + Debug>(json: &[u8]) -> bool {
    let Ok(body) = decode::<T>(json) else { return false };
    for written in [encode(&body), encode_with_bare_keys(&body)] {
        match decode::<T>(&written) {
            Err(BodyError::TooDense) => {}
            again => assert_eq!(again.unwrap(), body),
        }
    }
    true
}

/// Standard JSON means what it says, but that a null stands for nothing.
fn reads_as_serde_json(json: &[u8]) -> bool {
    let (ours, theirs) = (decode::<Value>(json), serde_json::from_slice::<Value>(json));
    let Ok(mut theirs @ Value::Object(_)) = theirs else { return false };
    let count_nulls = |json| memchr::memmem::find_iter(json, b"null").count();
    let written = encode(&theirs);
    // A null that follows a value of the same name leaves that value.
    let is_unambiguous = count_nulls(json) == 0 || written.len() == json.len();
    if is_unambiguous && !json.contains(&b'$') && !matches!(ours, Err(BodyError::TooDense)) {
        drop_nulls(&mut theirs);
        assert_eq!(ours.unwrap(), theirs);
    }
    true
}

fn drop_nulls(value: &mut Value) {
    let keep = |inner: &mut Value| {
        drop_nulls(inner);
        !inner.is_null()
    };
    match value {
        Value::Object(members) => members.retain(|_, inner| keep(inner)),
        Value::Array(items) => items.retain_mut(keep),
        _ => {}
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(BODIES).map(|(kind, (_, json))| [&[kind], json.as_bytes()].concat()).collect()
}
