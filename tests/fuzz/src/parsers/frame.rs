//! A Remoting frame: a byte for its encoding, its header, and its body as a second part.

use std::collections::BTreeMap;

use rmq_client::NewMessage;
use rmq_guard::access::Credentials;
use rmq_wire::frame::{self, Encoding, FRAME_BYTES_MAX, Frame, FrameWriter, SignedFields};
use rmq_wire::header::{PopScope, PullHeader, ReceiptHeader, SendFrame, SendHeader};
use serde::Deserialize;

use crate::input::{cut, join};

/// A JSON header that leaves nothing to leniency.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Strict {
    code: i32,
    flag: i32,
    opaque: i32,
    #[serde(default)]
    version: i32,
    remark: Option<String>,
    ext_fields: BTreeMap<String, String>,
}

pub fn play(input: &[u8]) -> bool {
    if let Ok(Some(length)) = frame::length(input, FRAME_BYTES_MAX) {
        _ = input.get(..length).map(Frame::decode);
    }
    let Some((&encoding, rest)) = input.split_first() else { return false };
    let (header, body) = cut(rest);
    let lengths = [4 + header.len() + body.len(), usize::from(encoding & 1) << 24 | header.len()];
    let bytes = &[lengths.map(|it| (it as u32).to_be_bytes()).as_flattened(), header, body].concat();
    assert_eq!(frame::length(bytes, FRAME_BYTES_MAX), Ok(Some(bytes.len())));

    let mut signed = SignedFields::default();
    let (frame, send) = (Frame::decode(bytes), SendFrame::decode_signed(bytes, &mut signed));
    // Without a backslash, no name has two spellings.
    let is_plain = !header.contains(&b'\\') && str::from_utf8(header).is_ok();
    let strict =
        serde_json::from_slice::<Strict>(header).ok().filter(|_| encoding & 1 == 0 && header[0] == b'{');
    let Ok(frame) = frame else {
        assert!(strict.is_none() || header.len() > 1024, "only too many fields may be refused");
        return false;
    };
    if let Some(Strict { code, flag, opaque, version, remark, ext_fields }) =
        strict.filter(|_| !has_escaped_name(header))
    {
        assert_eq!([frame.code, frame.flag, frame.opaque, frame.version], [code, flag, opaque, version]);
        assert_eq!(frame.remark.as_deref(), remark.as_deref());
        assert_eq!(ext_fields, frame.fields.iter().map(|it| (it.0.to_string(), it.1.to_string())).collect());
    }
    if let Ok(Some(send)) = send {
        assert_eq!((send.code, send.opaque, send.body), (frame.code, frame.opaque, &*frame.body));
        if is_plain {
            let shown =
                |it: SendHeader| format!("{:?}", (it.template(), it.queue_id, it.topic, it.properties));
            assert_eq!(send.header.map(shown), SendHeader::of_frame(&frame).map(shown));
            let (mut quick, mut usual) = (Vec::new(), Vec::new());
            if signed.write_values(&mut quick) {
                assert!(SignedFields::of_frame(&frame).write_values(&mut usual));
                assert_eq!(quick, usual);
            }
        }
    }
    _ = (PullHeader::decode(&frame), PopScope::decode(&frame), ReceiptHeader::decode(&frame));
    frame::language(bytes, frame.encoding);
    check_writing(&frame);
    true
}

/// The scanner does not undo escapes in the header's own keys, which no client has.
fn has_escaped_name(header: &[u8]) -> bool {
    let has = |name: &str| memchr::memmem::find(header, format!("\"{name}\"").as_bytes()).is_some();
    header.contains(&b'\\')
        && !["code", "flag", "opaque", "version", "remark", "extFields"].into_iter().all(has)
}

fn check_writing(frame: &Frame) {
    let is_identifier =
        |name: &str| name.len() < 100 && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let fields =
        Vec::from_iter(frame.fields.iter().filter(|(name, _)| is_identifier(name)).take(200).cloned());
    for encoding in [Encoding::Json, Encoding::Binary] {
        let (mut bytes, keys) = (Vec::new(), Credentials::new("user", "secret"));
        let writer = FrameWriter::request(&mut bytes, encoding, 10, frame.opaque);
        fields.iter().fold(writer, |writer, (name, value)| writer.field(name, value)).finish(&frame.body);
        let again = Frame::decode(&bytes).unwrap();
        assert_eq!((&again.fields, &again.body, again.opaque), (&fields, &frame.body, frame.opaque));
        if encoding == frame.encoding && SignedFields::of_frame(&again).write_values(&mut Vec::new()) {
            let mut signed = keys.sign_frame(&bytes).unwrap();
            assert!(keys.has_signed(&Frame::decode(&signed).unwrap()));
            signed.push(0);
            assert!(!keys.has_signed(&Frame::decode(&signed).unwrap()));
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let send = NewMessage::new("orders", 1, b"body").tag("é\"").request();
    let consume = (rmq_client::Request::new(11).field("consumerGroup", "g").field("topic", "t"))
        .field("queueId", 0)
        .field("queueOffset", 5)
        .field("maxMsgNums", 32)
        .field("sysFlag", 7)
        .field("commitOffset", 4)
        .field("suspendTimeoutMillis", 15000)
        .field("offset", 3)
        .field("extraInfo", "0 1700000000000 60000 0 0 broker-a 0 3");
    let mut seeds = Vec::new();
    for request in [send.clone().signed(&Credentials::new("user", "secret")), send, consume] {
        for encoding in [Encoding::Json, Encoding::Binary] {
            let mut bytes = Vec::new();
            request.write(FrameWriter::request(&mut bytes, encoding, request.code, 7));
            let header = &bytes[8..bytes.len() - request.body.len()];
            seeds.push(join([&[&[encoding as u8], header].concat(), &request.body]));
        }
    }
    let java = r#"{"code":310,"extFields":{"b":"t","e":"1","m":"true"},"flag":0,"language":"JAVA","opaque":1,"serializeTypeCurrentRPC":"JSON","version":479}"#;
    let loose =
        r#"{ "flag" : 2, "code":10, "x":[{"]":null}], "extFields":{"topic":"t","queueId":-1,"n":null} }"#;
    let escaped =
        r#"{"code":1,"flag":1,"opaque":-5,"remark":"\ud83d\ude00\n\/","extFields":{"\u0062":"\u0001"}}"#;
    seeds.extend([java, loose, escaped].map(|header| format!("\0{header}").into_bytes()));
    seeds
}
