//! The one place where the broker's answers become statuses.

use rmq_broker::{BrokerError, CatalogError, Durability, LiteError};
use rmq_wire::grpc::{Code, Status};
use rmq_wire::name::NameError;

use crate::grpc::backend::Answer;

pub(super) fn committed(durability: Durability) -> Answer<()> {
    match durability {
        Durability::Committed => Ok(()),
        Durability::SlaveTimeout => Err(Status::new(
            Code::SlavePersistenceTimeout,
            "the replicas took longer than slaveTimeout; the message may or may not be stored",
        )),
        Durability::NoSlave => Err(Status::new(
            Code::HaNotAvailable,
            "the message is stored, but on too few replicas; check the broker's slaves",
        )),
        Durability::Unknown => Err(Status::new(
            Code::MasterPersistenceTimeout,
            "the disk took longer than syncFlushTimeout; the message may or may not be stored",
        )),
    }
}

pub(super) fn refusal(error: BrokerError) -> Status {
    use BrokerError::*;
    let code = match &error {
        Name(
            NameError::Empty { kind: "group" }
            | NameError::TooLong { kind: "group", .. }
            | NameError::Character { kind: "group", .. },
        ) => Code::IllegalConsumerGroup,
        Lite(LiteError::Name(_)) => Code::IllegalLiteTopic,
        Lite(LiteError::ClientQuota(_) | LiteError::BrokerQuota(_)) => Code::LiteSubscriptionQuotaExceeded,
        Lite(LiteError::Wildcard(_)) => Code::BadRequest,
        Name(_) | Lite(_) => Code::IllegalTopic,
        NoTopic(_) => Code::TopicNotFound,
        NoGroup(_) => Code::ConsumerGroupNotFound,
        NoMessage(_) => Code::MessageNotFound,
        Filter(_) => Code::IllegalFilterExpression,
        Forbidden(_) => Code::Forbidden,
        Delay(_) => Code::IllegalDeliveryTime,
        StaleHandle => Code::InvalidReceiptHandle,
        Unsupported(_) | Catalog(CatalogError::Unsupported(_)) => Code::Unsupported,
        NoQueue { .. } | IllegalMessage(_) | Unmaskable { .. } | TooLate(_) | OutOfRange(_) => {
            Code::BadRequest
        }
        DiskStalled | ReplicasStalled | StateFull(_) | RosterFull(_) | TooManyProducers(_) => {
            Code::TooManyRequests
        }
        _ => Code::InternalServerError,
    };
    Status::new(code, error.to_string())
}
