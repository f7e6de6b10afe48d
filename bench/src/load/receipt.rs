//! POP's requests as the Java client 5.5.0 writes them, and the receipt handles that it builds.

use std::fmt::Write;

use anyhow::{Context, Result};

use super::reply::{INVISIBLE_TIME, POP_TIME, REVIVE_QID, Record, Reply, START_OFFSET_INFO};
use super::request::{GROUP, write_request};

const RECEIVE: i32 = 200_050;
const ACK: i32 = 200_051;

/// With the push consumer's defaults, for a group that starts at the first message.
pub fn write_receive(out: &mut Vec<u8>, topic: &str, opaque: i32, born_ms: u64) {
    let fields = format_args!(
        r#""pollTime":"15000","invisibleTime":"60000","queueId":"-1","bornTime":"{born_ms}","maxMsgNums":"32","bname":"broker-a","topic":"{topic}","expType":"TAG","exp":"*","consumerGroup":"{GROUP}","initMode":"0","order":"false""#
    );
    write_request(out, RECEIVE, opaque, fields);
}

/// What one receive's reply says about the handles of its messages.
pub struct Receipts<'a> {
    topic: &'a str,
    /// Entries of `kind queue start`.
    starts: &'a str,
    pop_time: u64,
    invisible_time: u64,
    revive_queue: u64,
    /// The queue of the last message, and its handles up to their last word.
    queue: Option<usize>,
    stem: String,
}

impl<'a> Receipts<'a> {
    pub fn of(reply: &Reply<'a>, topic: &'a str) -> Result<Self> {
        Ok(Self {
            topic,
            starts: reply.text(&START_OFFSET_INFO).unwrap_or_default(),
            pop_time: reply.field(&POP_TIME)?,
            invisible_time: reply.field(&INVISIBLE_TIME)?,
            revive_queue: reply.field(&REVIVE_QID)?,
            queue: None,
            stem: String::new(),
        })
    }

    pub fn write_ack(&mut self, out: &mut Vec<u8>, record: &Record, opaque: i32) -> Result<()> {
        if let Some(handle) = record.property("POP_CK") {
            let (topic, queue, offset) = self
                .place_of(handle)
                .with_context(|| format!("the receipt handle {handle:?} is malformed"))?;
            write_ack(out, opaque, (&topic, queue, offset), format_args!("{handle}"));
            return Ok(());
        }
        let &Record { queue, offset, .. } = record;
        if self.queue != Some(queue) {
            let start =
                self.start_of(queue).with_context(|| format!("a receive gave no start for queue {queue}"))?;
            let Self { pop_time, invisible_time, revive_queue, .. } = *self;
            self.stem.clear();
            write!(self.stem, "{start} {pop_time} {invisible_time} {revive_queue} 0 broker-a {queue}")?;
            self.queue = Some(queue);
        }
        write_ack(out, opaque, (self.topic, queue, offset), format_args!("{} {offset}", self.stem));
        Ok(())
    }

    fn start_of(&self, queue: usize) -> Option<u64> {
        let mut entries =
            self.starts.split(';').filter_map(|entry| entry.strip_prefix("0 ")?.split_once(' '));
        entries.find(|entry| entry.0.parse() == Ok(queue))?.1.parse().ok()
    }

    /// A handle that comes with its message names the place to acknowledge, which may be in a retry topic.
    fn place_of(&self, handle: &str) -> Option<(String, usize, u64)> {
        let [_, _, _, _, kind, _, queue, offset] = handle.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let topic = match kind {
            "0" => self.topic.to_owned(),
            "1" => format!("%RETRY%{GROUP}_{}", self.topic),
            "2" => format!("%RETRY%{GROUP}+{}", self.topic),
            _ => return None,
        };
        Some((topic, queue.parse().ok()?, offset.parse().ok()?))
    }
}

fn write_ack(out: &mut Vec<u8>, opaque: i32, place: (&str, usize, u64), handle: std::fmt::Arguments) {
    let (topic, queue, offset) = place;
    let fields = format_args!(
        r#""queueId":"{queue}","offset":"{offset}","bname":"broker-a","topic":"{topic}","consumerGroup":"{GROUP}","extraInfo":"{handle}""#
    );
    write_request(out, ACK, opaque, fields);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ack(queue: usize, tail: &[u8]) -> Result<String> {
        let header = br#"{"code":0,"extFields":{"popTime":"77","invisibleTime":"60000","reviveQid":"3","startOffsetInfo":"1 2 5;0 12 8;0 2 40"},"flag":1,"opaque":0}"#;
        let frame = [&[0, 0, 0, header.len() as u8], &header[..]].concat();
        let record = Record {
            queue,
            offset: 41,
            size: 0,
            stored_ms: 0,
            reconsumed: 0,
            body: &[],
            tail,
            is_packed: false,
        };
        let mut out = Vec::new();
        Receipts::of(&Reply::parse(&frame)?.unwrap(), "T")?.write_ack(&mut out, &record, 9)?;
        Ok(String::from_utf8(out.split_off(8))?)
    }

    #[test]
    fn an_ack_reads_like_the_java_clients() {
        let expected = concat!(
            r#"{"code":200051,"extFields":{"queueId":"2","offset":"41","bname":"broker-a","topic":"T","#,
            r#""consumerGroup":"rmq-bench","extraInfo":"40 77 60000 3 0 broker-a 2 41"},"flag":0,"#,
            r#""language":"JAVA","opaque":9,"serializeTypeCurrentRPC":"JSON","version":513}"#
        );
        assert_eq!(ack(2, b"").unwrap(), expected);
        assert!(ack(1, b"").is_err());
    }

    #[test]
    fn a_retry_is_acknowledged_in_its_retry_topic_with_the_handle_that_it_brought() {
        let text = ack(2, b"\x01T\0\x20POP_CK\x015 70 9 1 1 broker-a 0 6\x02").unwrap();
        assert!(
            text.contains(r#""queueId":"0","offset":"6","bname":"broker-a","topic":"%RETRY%rmq-bench_T""#)
        );
        assert!(text.contains(r#""extraInfo":"5 70 9 1 1 broker-a 0 6""#));
        assert!(ack(2, b"POP_CK\x015 70\x02").is_err());
    }
}
