//! What has become of a lease, for a gateway that acts on a consumer's behalf.

use std::rc::Rc;

use rmq_engine::pop::AckVerdict;

use super::Handle;
use crate::{BrokerError, Core};

impl Core {
    /// When the message is due again; `None` if it is done with. It refuses the handles that an ack would.
    pub async fn hidden_until_ms(self: &Rc<Self>, handle: Handle<'_>) -> Result<Option<i64>, BrokerError> {
        let (shard, key, receipt) = self.locate(handle)?;
        self.call_shard(shard, move |shard| async move {
            let verdict = shard.progress_in(key).judge_ack(key, receipt);
            match verdict {
                AckVerdict::Accepted => Ok(shard
                    .progress_in(key)
                    .leases
                    .get(key, receipt.offset)
                    .map(|lease| lease.hidden_until_ms)),
                AckVerdict::DoneAlready => {
                    shard.settled().await;
                    Ok(None)
                }
                AckVerdict::Stale => Err(BrokerError::StaleHandle),
            }
        })
        .await
    }
}
