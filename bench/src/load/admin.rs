//! Blocking calls that set a run up.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::Target;
use super::net::{SILENCE_MAX, connect};
use super::reply::{OFFSET, Reply, frame_bytes};
use super::request::write_request;

const CREATE_TOPIC: i32 = 17;
const GET_MAX_OFFSET: i32 = 30;
const GET_MIN_OFFSET: i32 = 31;
const GET_TOPIC_CONFIG: i32 = 351;
const NOT_SUPPORTED: i32 = 3;
const TOPIC_NOT_EXIST: i32 = 17;

pub struct Admin {
    stream: TcpStream,
    frame: Vec<u8>,
}

impl Admin {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let stream = connect(address)?;
        stream.set_read_timeout(Some(SILENCE_MAX))?;
        Ok(Self { stream, frame: Vec::new() })
    }

    /// Succeeds on any reply, whatever its code.
    pub fn ping(&mut self) -> Result<()> {
        self.call(GET_MAX_OFFSET, format_args!(r#""topic":"TBW102","queueId":"0""#)).map(drop)
    }

    /// Creates the topic if it is missing. One that exists is left as it is.
    pub fn ensure_topic(&mut self, target: &Target) -> Result<()> {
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
            TOPIC_NOT_EXIST | NOT_SUPPORTED => {
                let fields = format_args!(
                    r#""topic":"{topic}","defaultTopic":"TBW102","readQueueNums":"{queues}","writeQueueNums":"{queues}","perm":"6","topicFilterType":"SINGLE_TAG","topicSysFlag":"0","order":"false""#
                );
                let reply = self.call(CREATE_TOPIC, fields)?;
                ensure!(reply.code == 0, "the broker refused to create topic {topic}: {}", reply.refusal());
            }
            _ => anyhow::bail!("the broker refused to describe topic {topic}: {}", reply.refusal()),
        }
        Ok(())
    }

    /// The offsets that each queue holds.
    pub fn stored_ranges(&mut self, target: &Target) -> Result<Vec<Range<u64>>> {
        let topic = &target.topic;
        let mut offset = |code, queue| {
            let reply = self.call(code, format_args!(r#""topic":"{topic}","queueId":"{queue}""#))?;
            ensure!(reply.code == 0, "no offsets for queue {queue} of topic {topic}: {}", reply.refusal());
            reply.field(&OFFSET)
        };
        let range = |queue| Ok(offset(GET_MIN_OFFSET, queue)?..offset(GET_MAX_OFFSET, queue)?);
        (0..target.queues).map(range).collect()
    }

    fn call(&mut self, code: i32, fields: std::fmt::Arguments) -> Result<Reply<'_>> {
        let no_answer = || format!("no answer to request {code}; is this a broker's Remoting port?");
        self.frame.clear();
        write_request(&mut self.frame, code, 0, fields);
        self.stream.write_all(&self.frame).with_context(no_answer)?;
        let mut prefix = [0; 4];
        self.stream.read_exact(&mut prefix).with_context(no_answer)?;
        self.frame.resize(frame_bytes(prefix)? - 4, 0);
        self.stream.read_exact(&mut self.frame).with_context(no_answer)?;
        Reply::parse(&self.frame)?.with_context(no_answer)
    }
}
