//! Tells requests apart by their kind and outcome. No client can add to the kinds.

use std::hash::{Hash, Hasher};

use rmq_wire::code::{request, response};
use rmq_wire::grpc::Code;

use crate::grpc::Failure;

/// Compared by its address, which costs no look at its text. Readers merge those that are equal.
#[derive(Clone, Copy, Eq)]
pub(crate) struct Name(&'static str);

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Response {
    /// The client gave up, or the proxy passed on a one-way request, or could not say what became of one.
    None,
    Remoting(i32),
    /// A [`Code`].
    Status(i32),
    Failed(Failure),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Called {
    pub is_grpc: bool,
    pub request: Name,
    pub response: Response,
    pub is_long_polling: bool,
    pub is_one_way: bool,
}

/// In the words of RocketMQ's labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallKind {
    pub protocol: &'static str,
    pub request: String,
    pub response: String,
    pub is_long_polling: bool,
    pub result: &'static str,
}

impl Called {
    pub const UNKNOWN: &str = "UNKNOWN";

    #[inline]
    pub fn remoting(code: i32, is_one_way: bool, response: Response) -> Self {
        let request = Name(request::request_name(code).unwrap_or(Self::UNKNOWN));
        Self { is_grpc: false, request, response, is_long_polling: false, is_one_way }
    }

    pub fn grpc(method: &'static str) -> Self {
        Self {
            is_grpc: true,
            request: Name(method),
            response: Response::None,
            is_long_polling: false,
            is_one_way: false,
        }
    }

    pub fn kind(self) -> CallKind {
        CallKind {
            protocol: if self.is_grpc { "grpc" } else { "remoting" },
            request: snake_case(self.request.0),
            response: match self.response {
                Response::None => "none".into(),
                Response::Remoting(code) => {
                    response::response_name(code).map_or_else(|| code.to_string(), snake_case)
                }
                Response::Status(code) => {
                    snake_case(&format!("{:?}", Code::try_from(code).unwrap_or_default()))
                }
                Response::Failed(failure) => snake_case(&format!("Grpc{failure:?}")),
            },
            is_long_polling: self.is_long_polling,
            result: match self.response {
                _ if self.is_one_way => "oneway",
                Response::None if self.is_grpc => "cancelled",
                Response::None => "process_request_failed",
                _ => "success",
            },
        }
    }
}

/// From `SendMessage` or `SEND_MESSAGE`.
fn snake_case(name: &str) -> String {
    let (mut text, mut follows_small) = (String::new(), false);
    for letter in name.chars() {
        if std::mem::replace(&mut follows_small, letter.is_ascii_lowercase()) && letter.is_ascii_uppercase() {
            text.push('_');
        }
        text.push(letter.to_ascii_lowercase());
    }
    text
}

#[test]
fn kinds_are_named_as_in_rocketmq_and_unknown_requests_share_one() {
    let names = |called: Called| (called.kind().request, called.kind().response);
    let answered = |code| Called::remoting(code, false, Response::Remoting(response::PULL_NOT_FOUND));
    assert_eq!(names(answered(310)), ("send_message_v2".into(), "pull_not_found".into()));
    assert_eq!(answered(-5).kind(), answered(99_999).kind());
    let called =
        Called { response: Response::Status(Code::TopicNotFound as i32), ..Called::grpc("SendMessage") };
    assert_eq!(names(called), ("send_message".into(), "topic_not_found".into()));
}
