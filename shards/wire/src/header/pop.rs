use crate::frame::{FieldError, Frame};

/// The `reviveQid` that marks an ordered receive. Any other means nothing here.
pub const ORDERED_REVIVE_QUEUE: i32 = 999;

/// What requests 200050, 200052, 200054 and 200055 say of the queues that they are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PopScope<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// `None` for all of them.
    pub queue_id: Option<i32>,
    pub ordered: bool,
    /// Empty if there is none.
    pub attempt: &'a str,
}

impl<'a> PopScope<'a> {
    pub fn decode(frame: &'a Frame) -> Result<Self, FieldError> {
        Ok(Self {
            group: frame.required("consumerGroup")?,
            topic: frame.required("topic")?,
            queue_id: Some(frame.number("queueId")?).filter(|&id| id >= 0),
            ordered: frame.boolean("order").unwrap_or(false),
            attempt: frame.field("attemptId").unwrap_or_default(),
        })
    }
}

/// What requests 200051 and 200053 say of their message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiptHeader<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue_id: i32,
    pub offset: u64,
    pub popped_at_ms: i64,
    pub revive_queue_id: i32,
}

impl<'a> ReceiptHeader<'a> {
    pub fn decode(frame: &'a Frame) -> Result<Self, FieldError> {
        // startOffset popTime invisibleTime reviveQid retryKind brokerName queueId offset
        let handle = frame.required("extraInfo")?;
        let mut words = handle.split(' ');
        let (popped_at_ms, revive_queue_id) =
            (words.nth(1).unwrap_or(handle), words.nth(1).unwrap_or_default());
        Ok(Self {
            group: frame.required("consumerGroup")?,
            topic: frame.required("topic")?,
            queue_id: frame.number("queueId")?,
            offset: frame.number("offset")?,
            popped_at_ms: (popped_at_ms.parse())
                .map_err(|_| FieldError::not_a_number("extraInfo's popTime", popped_at_ms))?,
            revive_queue_id: (revive_queue_id.parse())
                .map_err(|_| FieldError::not_a_number("extraInfo's reviveQid", revive_queue_id))?,
        })
    }
}

/// The two fields of a receive's reply from which the Java client builds its receipt handles.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetInfo {
    /// `startOffsetInfo`
    pub starts: String,
    /// `msgOffsetInfo`
    pub offsets: String,
}

impl OffsetInfo {
    /// Adds a queue's offsets, which ascend as in the body. A queue may be added once.
    pub fn push(&mut self, topic: &str, queue_id: u32, offsets: &[u64]) {
        let Some((&first, rest)) = offsets.split_first() else { return };
        let mut number = itoa::Buffer::new();
        for text in [&mut self.starts, &mut self.offsets] {
            text.push_str(if text.is_empty() { "" } else { ";" });
            text.push_str(if topic.starts_with(crate::name::RETRY_PREFIX) { "1 " } else { "0 " });
            text.push_str(number.format(queue_id));
            text.push(' ');
            text.push_str(number.format(first));
        }
        for &offset in rest {
            self.offsets.push(',');
            self.offsets.push_str(number.format(offset));
        }
    }
}

#[test]
fn offsets_are_listed_as_the_java_client_reads_them() {
    let mut info = OffsetInfo::default();
    info.push("t", 3, &[5, 6, 9]);
    info.push("t", 1, &[]);
    info.push("t", 0, &[7]);
    assert_eq!((&*info.starts, &*info.offsets), ("0 3 5;0 0 7", "0 3 5,6,9;0 0 7"));
}
