use crate::frame::{FieldError, Frame, FrameWriter};

/// Bits of a pull's `sysFlag`.
pub mod pull_flag {
    pub const COMMIT_OFFSET: i32 = 0x1;
    pub const MAY_WAIT: i32 = 0x2;
    pub const HAS_SUBSCRIPTION: i32 = 0x4;
}

/// The header of requests 11 and 361.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PullHeader<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue_id: i32,
    pub queue_offset: i64,
    pub count_max: i32,
    /// The group's progress, when it rides on the pull.
    pub commit_offset: Option<i64>,
    /// How long an empty pull may be held, if at all.
    pub wait_ms: Option<i64>,
    /// Without it, the subscription from the group's heartbeat applies.
    pub subscription: Option<&'a str>,
    pub subscription_version: i64,
    pub expression_type: &'a str,
}

impl<'a> PullHeader<'a> {
    pub fn decode(frame: &'a Frame) -> Result<Self, FieldError> {
        let flags: i32 = frame.number_or("sysFlag", 0)?;
        let number_if = |flag, name| (flags & flag != 0).then(|| frame.number(name)).transpose();
        Ok(Self {
            group: frame.required("consumerGroup")?,
            topic: frame.required("topic")?,
            queue_id: frame.number("queueId")?,
            queue_offset: frame.number("queueOffset")?,
            count_max: frame.number("maxMsgNums")?,
            commit_offset: number_if(pull_flag::COMMIT_OFFSET, "commitOffset")?,
            wait_ms: number_if(pull_flag::MAY_WAIT, "suspendTimeoutMillis")?,
            subscription: (flags & pull_flag::HAS_SUBSCRIPTION != 0)
                .then(|| frame.field("subscription").unwrap_or_default()),
            subscription_version: frame.number_or("subVersion", 0)?,
            expression_type: frame.field("expressionType").unwrap_or_default(),
        })
    }
}

/// The header that answers a pull, with or without messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PullReply {
    pub next_offset: u64,
    pub min_offset: u64,
    pub max_offset: u64,
}

impl PullReply {
    pub fn write<'a>(&self, frame: FrameWriter<'a>) -> FrameWriter<'a> {
        self.write_suggesting(frame, 0)
    }

    /// `broker_id` is the member of the group that the client should pull from next.
    pub fn write_suggesting<'a>(&self, frame: FrameWriter<'a>, broker_id: i64) -> FrameWriter<'a> {
        frame
            .number("nextBeginOffset", self.next_offset)
            .number("minOffset", self.min_offset)
            .number("maxOffset", self.max_offset)
            .number("suggestWhichBrokerId", broker_id)
    }
}
