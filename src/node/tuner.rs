//! Answers the cores' requests to show and change the settings, one at a time, through all of a node's lives.

use std::convert::Infallible;

use async_channel::Receiver;
use rmq_broker::Tuning;
use rmq_gateway::SettingsRequest;

use super::life::off_this_thread;
use crate::cli::printable;
use crate::config::Changes;

pub async fn serve(mut changes: Changes, tuning: Tuning, requests: Receiver<SettingsRequest>) -> Infallible {
    let kept = changes.kept.clone();
    off_this_thread(move || kept.forget_overruled()).await;
    while let Ok(SettingsRequest { change, answer }) = requests.recv().await {
        let outcome = async {
            if let Some(text) = change {
                changes = save(changes.with(&text)?).await?;
                tuning.set(changes.tunables());
                let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
                tracing::info!("changed on request: {}", printable(lines.join(", ").as_bytes()));
            }
            Ok(changes.properties())
        };
        let _ = answer.try_send(outcome.await);
    }
    std::future::pending().await
}

async fn save(changes: Changes) -> Result<Changes, String> {
    off_this_thread(move || changes.kept.save().map(|()| changes)).await
}
