//! A `SendMessageRequest`, which our reader must read as prost does.

use prost::Message as _;
use rmq_wire::grpc::{Resource, Time, sent_messages};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Send {
    #[prost(message, repeated, tag = "1")]
    pub messages: Vec<Message>,
}

/// A response of a receive or a pull.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Delivery {
    #[prost(message, optional, tag = "2")]
    pub message: Option<Message>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Message {
    #[prost(message, optional, tag = "1")]
    pub topic: Option<Resource>,
    /// An entry of a map has a resource's shape.
    #[prost(message, repeated, tag = "2")]
    pub user_properties: Vec<Resource>,
    #[prost(message, optional, tag = "3")]
    pub system: Option<System>,
    #[prost(bytes = "vec", tag = "4")]
    pub body: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct System {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(string, repeated, tag = "2")]
    pub keys: Vec<String>,
    #[prost(string, tag = "3")]
    pub id: String,
    #[prost(int32, tag = "5")]
    pub encoding: i32,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(message, optional, tag = "7")]
    pub born_at: Option<Time>,
    #[prost(string, tag = "8")]
    pub born_host: String,
    #[prost(message, optional, tag = "11")]
    pub deliver_at: Option<Time>,
    #[prost(string, tag = "12")]
    pub receipt_handle: String,
    #[prost(string, tag = "17")]
    pub group: String,
    #[prost(string, tag = "18")]
    pub trace_context: String,
    #[prost(message, optional, tag = "19")]
    pub recover_after: Option<Time>,
    #[prost(string, tag = "21")]
    pub lite_topic: String,
    #[prost(int32, optional, tag = "22")]
    pub priority: Option<i32>,
}

pub fn named(name: &str) -> Option<Resource> {
    Some(Resource { namespace: String::new(), name: name.into() })
}

pub fn play(input: &[u8]) -> bool {
    let ours = Vec::from_iter(sent_messages(input));
    ours.iter().flatten().for_each(|message| _ = (message.keys().count(), message.user_properties().count()));
    // Written again, it has each field once. prost would merge a message that comes twice, and we take the last.
    let Ok(theirs) = Send::decode(input) else { return false };
    let canonical = theirs.encode_to_vec();
    assert_eq!(sent_messages(&canonical).count(), theirs.messages.len());
    for (ours, theirs) in sent_messages(&canonical).zip(theirs.messages) {
        let system = theirs.system.unwrap_or_default();
        let Ok(ours) = ours else {
            assert!(!(0..=6).contains(&system.kind), "only an unknown type may be refused");
            continue;
        };
        assert_eq!((ours.topic, ours.body), (&*theirs.topic.unwrap_or_default().name, &*theirs.body));
        assert_eq!(
            [ours.tag, ours.id, ours.born_host, ours.group, ours.trace_context, ours.lite_topic],
            [
                &system.tag,
                &system.id,
                &system.born_host,
                &system.group,
                &system.trace_context,
                &system.lite_topic
            ],
        );
        assert_eq!(
            (ours.kind as i32, ours.priority, [ours.born_at, ours.deliver_at, ours.recover_after]),
            (system.kind, system.priority, [system.born_at, system.deliver_at, system.recover_after]),
        );
        assert!(ours.keys().map(Result::unwrap).eq(&system.keys));
        let pairs = theirs.user_properties.iter().map(|pair| (&*pair.namespace, &*pair.name));
        assert!(ours.user_properties().map(Result::unwrap).eq(pairs));
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let time = Some(Time::from_millis(1_700_000_000_001));
    let system = System {
        tag: "a".into(),
        keys: vec!["k1".into(), "k2".into()],
        id: "ID".into(),
        encoding: 1,
        kind: 3,
        born_at: time,
        born_host: "host".into(),
        deliver_at: time,
        receipt_handle: String::new(),
        group: "g".into(),
        trace_context: "c".into(),
        recover_after: time,
        lite_topic: "l".into(),
        priority: Some(-1),
    };
    let user_properties = vec![Resource { namespace: "name".into(), name: "value".into() }];
    let full = Message { topic: named("t"), user_properties, system: Some(system), body: b"body".into() };
    let sends = [vec![full.clone()], vec![Message::default(), full]];
    Vec::from(sends.map(|messages| Send { messages }.encode_to_vec()))
}
