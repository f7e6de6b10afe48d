//! The container's answer to each request.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rmq_wire::code::{request, response};
use rmq_wire::frame::Frame;

use super::Container;
use super::brokers::lock;
use crate::config::container::{BrokerId, load_broker};
use crate::service::{Answer, ConnectionId, Outcome, Refusal, Service};

impl Service for Container {
    const NAME: &str = "the container";
    const REQUEST_BYTES_MAX: usize = 64 << 10;
    const PUBLIC: &[i32] = &[];

    async fn answer(&self, frame: &Frame<'_>, _: ConnectionId) -> Outcome {
        let done = match frame.code {
            request::ADD_BROKER => self.add(frame.required("configPath")?.into()).await,
            request::REMOVE_BROKER => {
                let (cluster, name) = (frame.required("brokerClusterName")?, frame.required("brokerName")?);
                let id =
                    BrokerId { cluster: cluster.into(), name: name.into(), id: frame.number("brokerId")? };
                let missing = || format!("the container has no such broker, only these: {}", self.names());
                self.brokers
                    .remove(&id)
                    .ok_or_else(|| Refusal::new(response::BROKER_NOT_EXIST, missing()))?
                    .await
            }
            request::GET_BROKER_CONFIG => {
                let settings = lock(&self.config).settings.listing();
                return Ok(Answer::body(format!("{settings}runningBrokers={}\n", self.names())));
            }
            request::UPDATE_BROKER_CONFIG => Ok(lock(&self.config).settings.update(&frame.body)?),
            code => {
                let remark = format!(
                    "request code {code} is not supported by a container; send it to a broker's port"
                );
                return Err(Refusal::new(response::REQUEST_CODE_NOT_SUPPORTED, remark));
            }
        };
        done.map(|()| Answer::default()).map_err(|cause| Refusal::error(format!("{cause:#}")))
    }
}

impl Container {
    async fn add(&self, asked: PathBuf) -> Result<()> {
        let (listed, folder) = {
            let config = lock(&self.config);
            (config.listed.clone(), config.folder.clone())
        };
        let file =
            tokio::task::spawn_blocking(move || allowed_file(&asked, &listed, folder.as_deref())).await?;
        // One answer for all, so that a request cannot tell which other files exist.
        let file =
            file.context("configPath must be one of brokerConfigPaths, or a file in brokerConfigFolder")?;
        let sources = lock(&self.config).sources_for(&file);
        let broker = tokio::task::spawn_blocking(move || load_broker(&sources)).await??;
        tracing::info!("on request, adding {} from {file:?}", broker.id);
        self.brokers.add(broker)?.await
    }

    fn names(&self) -> String {
        Vec::from_iter(self.brokers.ids().iter().map(BrokerId::to_string)).join(";")
    }
}

/// A relative path starts from the working folder, as upstream's does, or else from `folder`.
fn allowed_file(asked: &Path, listed: &[PathBuf], folder: Option<&Path>) -> Option<PathBuf> {
    let real = |path: &Path| path.canonicalize().ok();
    let folder = folder.and_then(real);
    let is_allowed = |file: &PathBuf| {
        folder.as_ref().is_some_and(|folder| file.starts_with(folder))
            || listed.iter().any(|path| real(path).as_ref() == Some(file))
    };
    let candidates = [real(asked), folder.as_ref().and_then(|folder| real(&folder.join(asked)))];
    candidates.into_iter().flatten().find(|file| is_allowed(file) && file.is_file())
}
