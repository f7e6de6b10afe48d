//! Sends and commits, byte for byte.

use crate::load::body::Bodies;
use crate::load::reply::Reply;
use crate::load::request::{Send, SendEncoder};
use crate::load::{Kind, Target};

#[test]
fn a_patched_send_reads_like_the_java_clients() {
    let address = ([127, 0, 0, 1], 0).into();
    let target = Target::new(address, "order-x", 16, None);
    let encoder = SendEncoder::new(&target, Bodies { seed: 0xABCD_0000, size: 20 }, 1, Kind::Plain);
    let send = Send {
        topic: 0,
        queue: 12,
        opaque: 1_000_000_042,
        sequence: 255,
        start_ns: 0,
        born_ms: 1_700_000_000_123,
    };
    let mut frame = Vec::new();
    encoder.write(&mut frame, &send);
    let header = concat!(
        r#"{"code":310,"extFields":{"a":"rmq-bench","b":"order-x","c":"TBW102","d":"4","e":"12","f":"0","#,
        r#""g":"1700000000123","h":"0","i":"KEYS\u0001order-0000000000FF\u0002"#,
        r#"UNIQ_KEY\u00017F00000100000000ABCD0000000000FF\u0002WAIT\u0001true\u0002TAGS\u0001TagA\u0002","#,
        r#""j":"0","k":"false","m":"false","n":"broker-a"},"flag":0,"language":"JAVA","#,
        r#""opaque":1000000042,"serializeTypeCurrentRPC":"JSON","version":513}"#
    );
    assert_eq!(str::from_utf8(&frame[8..frame.len() - 20]).unwrap(), header);
    assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
    assert_eq!(frame[4..8], (header.len() as u32).to_be_bytes());
}

#[test]
fn a_commit_reads_like_the_java_clients_and_asks_for_no_reply() {
    let address = ([127, 0, 0, 1], 0).into();
    let target = Target::new(address, "T", 1, None);
    let encoder = SendEncoder::new(&target, Bodies { seed: 0xABCD_0000, size: 20 }, 1, Kind::Transaction);
    let header = br#"{"code":0,"extFields":{"msgId":"7F00000100002A9F0080000000000100","queueOffset":"7","transactionId":"AB"},"flag":1,"opaque":5}"#;
    let reply = [&[0, 0, 0, header.len() as u8], &header[..]].concat();
    let mut frame = Vec::new();
    encoder.write_commit(&mut frame, "T", 255, &Reply::parse(&reply).unwrap().unwrap()).unwrap();
    let expected = concat!(
        r#"{"code":37,"extFields":{"producerGroup":"rmq-bench","bname":"broker-a","#,
        r#""commitLogOffset":"36028797018964224","topic":"T","msgId":"7F00000100000000ABCD0000000000FF","#,
        r#""tranStateTableOffset":"7","commitOrRollback":"8","transactionId":"AB","#,
        r#""fromTransactionCheck":"false"},"flag":2,"language":"JAVA","opaque":5,"#,
        r#""serializeTypeCurrentRPC":"JSON","version":513}"#
    );
    assert_eq!(str::from_utf8(&frame[8..]).unwrap(), expected);
}
