//! Answers, and the one place where the broker's errors become response codes.

use std::time::Instant;

use rmq_broker::{BrokerError, CatalogError, FilterError, LiteError};
use rmq_guard::access::Denial;
use rmq_guard::quota::Exceeded;
use rmq_wire::body::{self, BodyError};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Encoding, FRAME_BYTES_MAX, FieldError, Frame, FrameWriter};
use rmq_wire::header::{PullReply, SendFrame};

use rmq_wire::message::Stamp;

use crate::connection::Connection;
use crate::meters::{Called, Response};

/// A remark may quote what the client sent, at any length.
const REMARK_BYTES_MAX: usize = 1024;
pub(super) const BODY_BYTES_MAX: usize = FRAME_BYTES_MAX - 4096;

pub(super) type Outcome = Result<Reply, Refusal>;

pub(super) enum Reply {
    Done,
    /// The handler has written its own answer.
    Answered,
    /// To a reply message that was handed over, and has no place in a queue.
    NotStored {
        queue_id: i32,
    },
    /// One header field.
    Number(&'static str, i64),
    Body(Vec<u8>),
    Table {
        total: (&'static str, i64),
        body: Vec<u8>,
    },
    Query {
        newest: Stamp,
        messages: Vec<u8>,
    },
    /// The pieces of the body are sent end to end.
    Fields {
        code: i32,
        fields: Vec<(&'static str, String)>,
        body: Vec<Vec<u8>>,
    },
    Pull {
        code: i32,
        header: PullReply,
        suggested_broker: i64,
        messages: Vec<u8>,
    },
}

impl Reply {
    pub fn json(value: &impl serde::Serialize) -> Outcome {
        match body::encode(value) {
            body if body.len() <= BODY_BYTES_MAX => Ok(Self::Body(body)),
            body => Err(Refusal::new(
                response::SYSTEM_ERROR,
                format!(
                    "the answer has {} bytes, which no client accepts; ask for one item at a time",
                    body.len()
                ),
            )),
        }
    }
}

pub(super) struct Refusal {
    pub code: i32,
    remark: String,
}

impl Refusal {
    pub fn new(code: i32, remark: impl ToString) -> Self {
        let mut remark = remark.to_string();
        remark.truncate(remark.floor_char_boundary(REMARK_BYTES_MAX));
        Self { code, remark }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.remark)
    }
}

impl From<FieldError> for Refusal {
    fn from(error: FieldError) -> Self {
        Self::new(response::INVALID_PARAMETER, error)
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::new(response::NO_PERMISSION, denial)
    }
}

impl From<Exceeded> for Refusal {
    fn from(exceeded: Exceeded) -> Self {
        Self::new(response::SYSTEM_BUSY, exceeded)
    }
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        Self::new(response::INVALID_PARAMETER, error)
    }
}

/// The code decides whether a client tries again, or tries another broker: it does on 1, 2, 14, 16 and 17.
impl From<BrokerError> for Refusal {
    fn from(error: BrokerError) -> Self {
        let code = match &error {
            BrokerError::Unsupported(_)
            | BrokerError::Filter(FilterError::Unsupported)
            | BrokerError::Catalog(CatalogError::Unsupported(_)) => response::REQUEST_CODE_NOT_SUPPORTED,
            BrokerError::Catalog(CatalogError::Full { .. } | CatalogError::NoRoom)
            | BrokerError::Filter(FilterError::SqlDisabled)
            | BrokerError::RosterFull(_)
            | BrokerError::Reply(_)
            | BrokerError::TooManyProducers(_)
            | BrokerError::StateFull(_)
            | BrokerError::LedgerFull(_)
            | BrokerError::NoMessage(_)
            | BrokerError::PeerFailed { .. }
            | BrokerError::Unreadable => response::SYSTEM_ERROR,
            BrokerError::Catalog(CatalogError::Forbidden(_)) => response::NO_PERMISSION,
            BrokerError::Name(_) | BrokerError::NoQueue { .. } | BrokerError::Catalog(_) => {
                response::INVALID_PARAMETER
            }
            BrokerError::NotLeader { .. } => response::NOT_LEADER_FOR_QUEUE,
            BrokerError::Lite(LiteError::ClientQuota(_) | LiteError::BrokerQuota(_)) => {
                response::LITE_SUBSCRIPTION_QUOTA_EXCEEDED
            }
            BrokerError::OutOfRange(_) | BrokerError::Lite(_) => response::INVALID_PARAMETER,
            BrokerError::StaleHandle => response::NO_MESSAGE,
            BrokerError::NoTopic(_) => response::TOPIC_NOT_EXIST,
            BrokerError::NoGroup(_) => response::SUBSCRIPTION_GROUP_NOT_EXIST,
            BrokerError::NoSubscription { .. } => response::SUBSCRIPTION_NOT_EXIST,
            BrokerError::StaleSubscription => response::SUBSCRIPTION_NOT_LATEST,
            BrokerError::Filter(_) => response::SUBSCRIPTION_PARSE_FAILED,
            BrokerError::Forbidden(_) => response::NO_PERMISSION,
            BrokerError::TooLate(_) => response::ILLEGAL_OPERATION,
            BrokerError::IllegalMessage(_)
            | BrokerError::InnerBatchFlags
            | BrokerError::Unmaskable { .. }
            | BrokerError::Delay(_) => response::MESSAGE_ILLEGAL,
            BrokerError::NoSpace(_)
            | BrokerError::DiskLimit(_)
            | BrokerError::NotMaster
            | BrokerError::Moving(_)
            | BrokerError::SensitiveElsewhere => response::SERVICE_NOT_AVAILABLE,
            BrokerError::DiskStalled | BrokerError::ReplicasStalled => response::SYSTEM_BUSY,
        };
        Self::new(code, error)
    }
}

/// What an answer needs to know of its request.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    pub code: i32,
    pub opaque: i32,
    pub encoding: Encoding,
    pub one_way: bool,
}

impl Asker {
    pub fn of(frame: &Frame) -> Self {
        let code = request::widened(frame.code, frame.encoding);
        Self { code, opaque: frame.opaque, encoding: frame.encoding, one_way: frame.is_one_way() }
    }

    pub fn of_send(frame: &SendFrame) -> Self {
        Self { code: frame.code, opaque: frame.opaque, encoding: frame.encoding, one_way: frame.one_way }
    }

    #[inline]
    pub fn called(self, response: i32) -> Called {
        Called::remoting(self.code, self.one_way, Response::Remoting(response))
    }

    /// Lets `fields` add to the header. A one-way request gets nothing.
    fn respond(
        self,
        connection: &Connection,
        code: i32,
        body: Vec<u8>,
        fields: impl FnOnce(FrameWriter) -> FrameWriter,
    ) {
        if !self.one_way {
            let mut outbox = connection.outbox();
            outbox.write(|out| {
                fields(FrameWriter::response(out, self.encoding, code, self.opaque, None))
                    .finish_before(body.len())
            });
            outbox.push(body);
        }
    }

    /// For a request that has only just been read.
    pub fn refuse(self, connection: &Connection, refusal: Refusal) {
        connection.site.meters.note(self.called(refusal.code), connection.last_active(), 1);
        connection.outbox().write(|out| self.write_refusal(out, connection, refusal));
    }

    pub fn write_refusal(
        self,
        out: &mut Vec<u8>,
        connection: &Connection,
        Refusal { code, remark }: Refusal,
    ) {
        tracing::debug!("refused a request from {} with code {code}: {remark:?}", connection.peer);
        if !self.one_way {
            FrameWriter::response(out, self.encoding, code, self.opaque, Some(&remark)).finish(&[]);
        }
    }

    /// The request was read at `since`.
    pub fn answer(self, connection: &Connection, outcome: Outcome, since: Instant, is_long_polling: bool) {
        let response = match &outcome {
            Ok(Reply::Answered) => return,
            Err(Refusal { code, .. }) | Ok(Reply::Fields { code, .. } | Reply::Pull { code, .. }) => *code,
            Ok(_) => response::SUCCESS,
        };
        connection.site.meters.note(Called { is_long_polling, ..self.called(response) }, since, 1);
        match outcome {
            Err(refusal) => connection.outbox().write(|out| self.write_refusal(out, connection, refusal)),
            Ok(Reply::Answered) => {}
            Ok(Reply::NotStored { queue_id }) => {
                self.respond(connection, response::SUCCESS, Vec::new(), |frame| {
                    frame.number("msgId", 0).number("queueId", queue_id).number("queueOffset", 0)
                })
            }
            Ok(Reply::Done) => self.respond(connection, response::SUCCESS, Vec::new(), |frame| frame),
            Ok(Reply::Number(name, value)) => {
                self.respond(connection, response::SUCCESS, Vec::new(), |frame| frame.number(name, value))
            }
            Ok(Reply::Body(body)) => self.respond(connection, response::SUCCESS, body, |frame| frame),
            Ok(Reply::Table { total: (name, total), body }) => {
                self.respond(connection, response::SUCCESS, body, |frame| frame.number(name, total))
            }
            Ok(Reply::Query { newest, messages }) => {
                self.respond(connection, response::SUCCESS, messages, |frame| {
                    frame
                        .number("indexLastUpdateTimestamp", newest.stored_at_ms)
                        .number("indexLastUpdatePhyoffset", newest.position)
                })
            }
            Ok(Reply::Fields { .. }) if self.one_way => {}
            Ok(Reply::Fields { code, fields, body }) => {
                let mut outbox = connection.outbox();
                outbox.write(|out| {
                    let frame = FrameWriter::response(out, self.encoding, code, self.opaque, None);
                    let frame = fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value));
                    frame.finish_before(body.iter().map(Vec::len).sum());
                });
                body.into_iter().for_each(|piece| outbox.push(piece));
            }
            Ok(Reply::Pull { code, header, suggested_broker, messages }) => {
                self.respond(connection, code, messages, |frame| {
                    header.write_suggesting(frame, suggested_broker)
                })
            }
        }
    }
}
