//! Fetching files from the master: all of a log, or one segment.

use rmq_store::replication::{Intake, Part};
use rmq_store::{Disk, LogId, Machine, Position, Store, StoreId};

use super::{Following, Meeting};
use crate::link::{PATIENCE, within};
use crate::message::{Down, Up, Wish};
use crate::{Host, LinkError};

impl Following {
    pub(super) async fn copy_files<H: Host, D: Disk>(
        &self,
        disk: D,
        log: LogId,
        Meeting { mut link, welcome }: Meeting<H>,
    ) -> Result<(), LinkError> {
        let intake = Intake::begin(
            disk,
            StoreId(welcome.store),
            log,
            welcome.reign,
            welcome.shared_end,
            &welcome.segments,
        )
        .await?;
        link.writer.send(&Up::Kept(intake.kept.clone())).await?;
        let mut arrival = None;
        loop {
            let (message, bytes) = link.reader.receive(PATIENCE).await?;
            if let Some(whole) = arrival.take_if(|_| matches!(message, Down::File(_) | Down::Done { .. })) {
                intake.keep(whole).await?;
            }
            match (message, &mut arrival) {
                (Down::File(part), _) => arrival = Some(intake.arrival(part).await?),
                (Down::Bytes, Some(arrival)) => arrival.write(bytes).await?,
                (Down::Done { catalog, .. }, _) => {
                    self.await_catalog::<H>(log, welcome.reign, catalog).await?;
                    return Ok(intake.finish().await?);
                }
                _ => return Err(LinkError::Malformed),
            }
        }
    }

    pub(super) async fn await_catalog<H: Host>(
        &self,
        log: LogId,
        reign: u64,
        end: Position,
    ) -> Result<(), LinkError> {
        let pass = async {
            if log != LogId::CATALOG {
                self.gate.pass(reign, end).await;
            }
            Ok(())
        };
        within::<H, _>(PATIENCE / 10, pass).await
    }

    /// Replaces a damaged sealed segment of a running log by the master's. False if it cannot yet, or need not.
    pub async fn mend<H: Host, D: Disk, M: Machine>(
        &self,
        store: &Store<D, M>,
        segment: Position,
    ) -> Result<bool, LinkError> {
        let mut link = self.call::<H>(store.log_id(), Some(store.id()), Wish::Segment(segment)).await?;
        match link.reader.receive(PATIENCE).await?.0 {
            Down::File(part) if part == Part::Segment(segment) => {}
            Down::Refused(reason) => return Err(LinkError::Refused(reason)),
            _ => return Err(LinkError::Malformed),
        }
        let mut arrival = store.replacement(segment).await?;
        let logged = loop {
            match link.reader.receive(PATIENCE).await? {
                (Down::Bytes, bytes) => arrival.write(bytes).await?,
                (Down::Done { logged, .. }, _) => break logged,
                _ => return Err(LinkError::Malformed),
            }
        };
        let level = async {
            store.committed(logged).await;
            Ok(())
        };
        within::<H, _>(PATIENCE, level).await?;
        Ok(store.replace_segment(arrival).await?)
    }
}
