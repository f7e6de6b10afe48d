//! Why the API says no. Internal errors become statuses here, and nowhere else.

use hyper::StatusCode;
use rmq_broker::{BrokerError, CatalogError};
use rmq_guard::access::Denial;
use rmq_guard::quota::Exceeded;
use serde_json::{Value, json};

use crate::monitor::http::{self, Reply};

pub(super) type Outcome = Result<Value, Refusal>;

#[derive(Debug)]
pub(super) struct Refusal {
    status: StatusCode,
    pub cause: String,
    /// For the audit trail.
    pub denial: Option<Box<Denial>>,
}

impl Refusal {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self { status, cause: cause.to_string(), denial: None }
    }

    pub fn invalid(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn missing(cause: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub fn conflict(cause: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, cause)
    }

    pub fn not_serving() -> Self {
        let cause = "the broker is starting, stopping or changing its role; ask again, and check whether a change was made";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    pub fn into_reply(self) -> Reply {
        let reply = json(self.status, &json!({ "error": self.cause }));
        match self.status {
            // A browser would answer `Basic` with a dialog of its own, and then keep the password.
            StatusCode::UNAUTHORIZED => {
                http::with_header(reply, "www-authenticate", "Bearer realm=\"rmq-shard\"")
            }
            _ => reply,
        }
    }
}

pub(super) fn json(status: StatusCode, value: &Value) -> Reply {
    http::text(status, "application/json", value.to_string() + "\n")
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self { status: http::status_of(&denial), cause: denial.to_string(), denial: Some(denial.into()) }
    }
}

impl From<Exceeded> for Refusal {
    fn from(exceeded: Exceeded) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, exceeded)
    }
}

impl From<BrokerError> for Refusal {
    fn from(error: BrokerError) -> Self {
        use BrokerError::*;
        let status = match &error {
            NoTopic(_) | NoGroup(_) | NoQueue { .. } | NoMessage(_) => StatusCode::NOT_FOUND,
            Catalog(CatalogError::Forbidden(_)) => StatusCode::FORBIDDEN,
            Name(_) | OutOfRange(_) | Catalog(_) => StatusCode::BAD_REQUEST,
            NoSpace(_) | DiskLimit(_) | DiskStalled | ReplicasStalled => StatusCode::SERVICE_UNAVAILABLE,
            Unreadable => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, error)
    }
}
