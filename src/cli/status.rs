//! The exit status of a command that failed.

use rmq_client::Error;
use rmq_wire::code::response;

/// clap gives 2 to a mistake in the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Failed = 1,
    NotFound = 3,
    Unreachable = 4,
    Denied = 5,
    /// The command worked, and what it checked is not well.
    Unhealthy = 6,
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Failure(Status, String);

impl Status {
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure(self, message.into()).into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        match (error.downcast_ref::<Failure>(), error.downcast_ref::<Error>()) {
            (Some(Failure(status, _)), _) => *status,
            (_, Some(Error::Connect { .. } | Error::Io(_) | Error::Closed | Error::Timeout(_))) => {
                Self::Unreachable
            }
            (_, Some(Error::Refused { code, .. })) => match *code {
                response::NO_PERMISSION => Self::Denied,
                response::TOPIC_NOT_EXIST | response::SUBSCRIPTION_GROUP_NOT_EXIST => Self::NotFound,
                _ => Self::Failed,
            },
            _ => Self::Failed,
        }
    }

    /// For the commands of which scripts expect status 1 for every failure.
    pub fn flatten(error: anyhow::Error) -> anyhow::Error {
        if error.is::<super::OutputClosed>() { error } else { Self::Failed.because(format!("{error:#}")) }
    }
}

pub fn no_topic(topic: &str) -> anyhow::Error {
    Status::NotFound.because(format!("the topic {topic} does not exist; see `rmq-shard topic list --all`"))
}

pub fn no_group(group: &str) -> anyhow::Error {
    Status::NotFound.because(format!("the group {group} does not exist; see `rmq-shard group list`"))
}

/// For a part of an answer that the user may be forbidden to see.
pub fn unless_denied<T>(outcome: rmq_client::Result<T>) -> rmq_client::Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == Some(response::NO_PERMISSION) => Ok(None),
        outcome => outcome.map(Some),
    }
}
