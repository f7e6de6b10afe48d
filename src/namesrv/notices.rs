//! Tells a group's members that its lowest id has changed (905).

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rmq_client::Request;
use rmq_guard::Perimeter;
use rmq_guard::tls::Tls;
use rmq_wire::code::request::NOTIFY_MIN_BROKER_ID_CHANGE;
use rmq_wire::frame::{Encoding, FrameWriter};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::table::{Cause, Notice};
use crate::link::Link;

/// Further notices are dropped. A broker also asks for its group's members every second.
pub const UNDER_WAY_MAX: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Notifier {
    places: Arc<Semaphore>,
    perimeter: Perimeter,
}

impl Notifier {
    pub fn new(perimeter: Perimeter) -> Self {
        Self { places: Arc::new(Semaphore::new(UNDER_WAY_MAX)), perimeter }
    }

    pub fn send(&self, notice: Notice) {
        let request = Request::new(NOTIFY_MIN_BROKER_ID_CHANGE)
            .field("brokerName", notice.broker_name)
            .field("minBrokerId", notice.lowest_id)
            .field("minBrokerAddr", notice.lowest_address);
        let request = match notice.cause {
            Cause::Joined { ha_address } => request.field("haBrokerAddr", ha_address),
            Cause::Left { address } => request.field("offlineBrokerAddr", address),
        };
        let mut frame = Vec::new();
        request.write(FrameWriter::one_way(&mut frame, Encoding::Json, request.code, 0));
        for address in notice.recipients {
            let Ok(place) = self.places.clone().try_acquire_owned() else { return };
            let (frame, tls) = (self.perimeter.signed(frame.clone()), self.perimeter.tls.clone());
            tokio::spawn(async move {
                if let Err(cause) = deliver(&address, &tls, frame).await {
                    tracing::debug!("cannot notify {address}: {cause}");
                }
                drop(place);
            });
        }
    }
}

async fn deliver(address: &str, tls: &Tls, frame: Vec<u8>) -> Result<()> {
    let send = async {
        let mut link = Link::dial(TcpStream::connect(address).await?, tls, 0).await?;
        link.output = frame;
        link.flush().await
    };
    Ok(timeout(TIMEOUT, send).await??)
}
