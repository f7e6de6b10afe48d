//! Blocking calls that set a run up.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::body::Bodies;
use super::net::connect;
use super::reply::{OFFSET, Record, Reply, frame_bytes};
use super::request::{GROUP, PULL, Pull, SEND, SEND_OPAQUE_MIN, Send, SendEncoder, write_with_body};
use super::shield::{Keys, Security, Shield};
use super::{Kind, Target};
use crate::interrupt;

const QUERY_CONSUMER_OFFSET: i32 = 14;
const UPDATE_CONSUMER_OFFSET: i32 = 15;
const CREATE_TOPIC: i32 = 17;
const GET_MAX_OFFSET: i32 = 30;
const GET_MIN_OFFSET: i32 = 31;
const GET_ROUTE: i32 = 105;
const CREATE_GROUP: i32 = 200;
const GET_TOPIC_CONFIG: i32 = 351;
const GET_SYNC_STATE: i32 = 1006;
const CREATE_USER: i32 = 3001;
const CREATE_ACL: i32 = 3006;
const NOT_SUPPORTED: i32 = 3;
const TOPIC_NOT_EXIST: i32 = 17;

pub struct Admin {
    stream: TcpStream,
    shield: Shield,
    frame: Vec<u8>,
}

impl Admin {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        Self::open(address, &Security::default())
    }

    pub fn of(target: &Target) -> Result<Self> {
        Self::open(target.address, &target.security)
    }

    pub fn open(address: SocketAddr, security: &Security) -> Result<Self> {
        let (stream, shield) = connect(address, security)?;
        Ok(Self { stream, shield, frame: Vec::new() })
    }

    pub(super) fn into_link(self) -> (TcpStream, Shield) {
        (self.stream, self.shield)
    }

    /// Succeeds on any reply, whatever its code.
    pub fn ping(&mut self) -> Result<()> {
        self.call(GET_MAX_OFFSET, format_args!(r#""topic":"TBW102","queueId":"0""#)).map(drop)
    }

    /// Creates the topics that are missing. One that exists is left as it is.
    pub fn ensure_topics(&mut self, target: &Target) -> Result<()> {
        (0..target.topic_count()).try_for_each(|number| {
            interrupt::check()?;
            self.ensure_topic(&target.part(number), "")
        })
    }

    /// Creates one topic with these `attributes`, if it is missing.
    pub fn ensure_topic(&mut self, target: &Target, attributes: &str) -> Result<()> {
        let Target { topic, queues, .. } = target;
        let reply = self.call(GET_TOPIC_CONFIG, format_args!(r#""topic":"{topic}","lo":"true""#))?;
        match reply.code {
            0 => {
                let config: serde_json::Value =
                    serde_json::from_slice(reply.body).context("the topic's settings are not JSON")?;
                let count = |key| config.get(key).and_then(serde_json::Value::as_u64).unwrap_or(0);
                let found = count("writeQueueNums").min(count("readQueueNums"));
                ensure!(
                    found >= *queues as u64,
                    "topic {topic} has {found} queues, not {queues}; lower --queues or name a new --topic"
                );
            }
            // A 4.x broker cannot be asked about one topic.
            TOPIC_NOT_EXIST | NOT_SUPPORTED => self.put_topic(target, attributes)?,
            _ => anyhow::bail!("the broker refused to describe topic {topic}: {}", reply.refusal()),
        }
        Ok(())
    }

    /// Creates or updates one topic. `attributes` are edits, such as `+reserve.time=1s`.
    pub fn put_topic(&mut self, target: &Target, attributes: &str) -> Result<()> {
        let Target { topic, queues, .. } = target;
        let edits =
            if attributes.is_empty() { String::new() } else { format!(r#","attributes":"{attributes}""#) };
        let fields = format_args!(
            r#""topic":"{topic}","defaultTopic":"TBW102","readQueueNums":"{queues}","writeQueueNums":"{queues}","perm":"6","topicFilterType":"SINGLE_TAG","topicSysFlag":"0","order":"false"{edits}"#
        );
        let reply = self.call(CREATE_TOPIC, fields)?;
        ensure!(reply.code == 0, "the broker refused to create or change topic {topic}: {}", reply.refusal());
        Ok(())
    }

    /// Creates the generator's own group, with default settings.
    pub fn put_group(&mut self) -> Result<()> {
        self.put_named_group(GROUP)
    }

    pub fn put_named_group(&mut self, group: &str) -> Result<()> {
        let reply = self.call_with_body(CREATE_GROUP, format_args!(r#"{{"groupName":"{group}"}}"#))?;
        ensure!(reply.code == 0, "the broker refused to create group {group}: {}", reply.refusal());
        Ok(())
    }

    pub fn set_group_offset(&mut self, target: &Target, queue: usize, offset: u64) -> Result<()> {
        self.set_offset_of(GROUP, target, queue, offset)
    }

    pub fn set_offset_of(&mut self, group: &str, target: &Target, queue: usize, offset: u64) -> Result<()> {
        let (topic, queue) = target.locate(queue);
        let topic = target.topic_name(topic);
        let fields = format_args!(
            r#""topic":"{topic}","queueId":"{queue}","consumerGroup":"{group}","commitOffset":"{offset}""#
        );
        let reply = self.call(UPDATE_CONSUMER_OFFSET, fields)?;
        ensure!(reply.code == 0, "the broker refused an offset for topic {topic}: {}", reply.refusal());
        Ok(())
    }

    /// The offsets that each queue holds.
    pub fn stored_ranges(&mut self, target: &Target) -> Result<Vec<Range<u64>>> {
        let range =
            |queue| Ok(self.offset(GET_MIN_OFFSET, target, queue, "")?..self.max_offset(target, queue)?);
        (0..target.all_queues()).map(range).collect()
    }

    /// Where the queue's readable messages end.
    pub fn max_offset(&mut self, target: &Target, queue: usize) -> Result<u64> {
        self.offset(GET_MAX_OFFSET, target, queue, "")
    }

    /// How far the generator's own group has consumed the queue.
    pub fn group_offset(&mut self, target: &Target, queue: usize) -> Result<u64> {
        self.offset(QUERY_CONSUMER_OFFSET, target, queue, &format!(r#","consumerGroup":"{GROUP}""#))
    }

    fn offset(&mut self, code: i32, target: &Target, queue: usize, more_fields: &str) -> Result<u64> {
        let (topic, queue) = target.locate(queue);
        let topic = target.topic_name(topic);
        let reply = self.call(code, format_args!(r#""topic":"{topic}","queueId":"{queue}"{more_fields}"#))?;
        ensure!(reply.code == 0, "no offsets for queue {queue} of topic {topic}: {}", reply.refusal());
        reply.field(&OFFSET)
    }

    /// Succeeds if the broker acknowledges a message to the first queue.
    pub fn send_one(&mut self, target: &Target, body_bytes: usize) -> Result<()> {
        let encoder =
            SendEncoder::new(target, Bodies { seed: fastrand::u64(..), size: body_bytes }, 1, Kind::Plain);
        let born_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let send = Send { topic: 0, queue: 0, opaque: SEND_OPAQUE_MIN, sequence: 0, start_ns: 0, born_ms };
        self.frame.clear();
        encoder.write(&mut self.frame, &send);
        let reply = self.exchange(SEND)?;
        ensure!(reply.code == 0, "the broker refused a send: {}", reply.refusal());
        Ok(())
    }

    /// Whether the first queue begins with a whole batch in one record.
    pub fn has_packed_batch(&mut self, target: &Target) -> Result<bool> {
        let pull = Pull::first(&target.topic, 1000);
        Ok(Record::take(&mut self.pull(&pull)?.body).is_some_and(|record| record.is_packed))
    }

    pub(super) fn pull(&mut self, pull: &Pull) -> Result<Reply<'_>> {
        self.frame.clear();
        pull.write(&mut self.frame);
        self.exchange(PULL)
    }

    /// Of a name server: the members of the topic's first broker group, by id. The master's is 0.
    pub fn route(&mut self, topic: &str) -> Result<BTreeMap<u64, SocketAddr>> {
        let reply = self.call(GET_ROUTE, format_args!(r#""topic":"{topic}""#))?;
        ensure!(reply.code == 0, "no route for topic {topic}: {}", reply.refusal());
        let route: serde_json::Value = serde_json::from_slice(reply.body).context("the route is not JSON")?;
        serde_json::from_value(route["brokerDatas"][0]["brokerAddrs"].clone())
            .context("the route has no addresses")
    }

    /// Of the active controller: how many members of the group are in sync, the master included.
    pub fn in_sync_count(&mut self, broker_name: &str) -> Result<usize> {
        let reply = self.call_with_body(GET_SYNC_STATE, format_args!(r#"["{broker_name}"]"#))?;
        ensure!(reply.code == 0, "the controller did not give the in-sync set: {}", reply.refusal());
        let state: serde_json::Value = serde_json::from_slice(reply.body).context("the set is not JSON")?;
        Ok(state["replicasInfoTable"][broker_name]["inSyncReplicas"].as_array().map_or(0, Vec::len))
    }

    /// Creates an ordinary user, who may send to the target's topic and read it as the generator's group.
    pub fn admit(&mut self, keys: &Keys, target: &Target) -> Result<()> {
        let Keys { access, secret } = keys;
        let user = json!({ "username": access, "password": secret, "userType": "Normal" });
        let entries = [format!("Topic:{}", target.topic), format!("Group:{GROUP}")].map(|resource| {
            json!({ "resource": resource, "actions": ["Pub", "Sub", "Get"], "sourceIps": ["127.0.0.0/8"], "decision": "Allow" })
        });
        let subject = format!("User:{access}");
        let acl = json!({ "subject": subject, "policies": [{ "policyType": "Custom", "entries": entries }] });
        for (code, name, value, body) in
            [(CREATE_USER, "username", access, user), (CREATE_ACL, "subject", &subject, acl)]
        {
            let reply =
                self.call_with(code, format_args!(r#""{name}":"{value}""#), format_args!("{body}"))?;
            ensure!(reply.code == 0, "the broker refused to set up the user {access}: {}", reply.refusal());
        }
        Ok(())
    }

    fn call_with_body(&mut self, code: i32, body: std::fmt::Arguments) -> Result<Reply<'_>> {
        self.call_with(code, format_args!(""), body)
    }

    fn call_with(
        &mut self,
        code: i32,
        fields: std::fmt::Arguments,
        body: std::fmt::Arguments,
    ) -> Result<Reply<'_>> {
        self.frame.clear();
        write_with_body(&mut self.frame, code, 0, fields, body);
        self.exchange(code)
    }

    fn call(&mut self, code: i32, fields: std::fmt::Arguments) -> Result<Reply<'_>> {
        self.call_with(code, fields, format_args!(""))
    }

    /// Sends the request in `frame`, and reads the reply over it.
    fn exchange(&mut self, code: i32) -> Result<Reply<'_>> {
        let no_answer = || format!("no answer to request {code}; is this a broker's Remoting port?");
        let mut wire = Vec::new();
        self.shield.seal(&self.frame, &mut wire)?;
        self.stream.write_all(&wire).with_context(no_answer)?;
        let mut read_exact = |mut buffer: &mut [u8]| {
            while !buffer.is_empty() {
                let count = self.shield.read(&mut self.stream, buffer)?;
                ensure!(count > 0, "the connection was closed");
                buffer = &mut buffer[count..];
            }
            Ok(())
        };
        let mut prefix = [0; 4];
        read_exact(&mut prefix).with_context(no_answer)?;
        self.frame.resize(frame_bytes(prefix)? - 4, 0);
        read_exact(&mut self.frame).with_context(no_answer)?;
        Reply::parse(&self.frame)?.with_context(no_answer)
    }
}
