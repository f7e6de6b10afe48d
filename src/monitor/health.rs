//! `/healthz` says whether a restart would help, and `/readyz` whether clients should come. An error is the reason.

use std::time::Duration;

use hyper::StatusCode;
use rmq_gateway::meters::Probe;
use rmq_guard::alert::Replicas;
use tokio::time::timeout;

use super::http::{self, Reply};
use super::{Monitor, readings};

/// A core's turn takes well under a millisecond.
const CORE_PATIENCE: Duration = Duration::from_secs(5);
/// More than a proxy waits for news before it goes by what it knew.
const LOOKUP_PATIENCE: Duration = Duration::from_millis(800);

pub type Health = Result<(), String>;

pub fn reply(health: Health) -> Reply {
    match health {
        Ok(()) => http::text(StatusCode::OK, "text/plain", "ok\n".into()),
        Err(reason) => http::refusal(StatusCode::SERVICE_UNAVAILABLE, &reason),
    }
}

pub async fn in_time<T>(asked: impl Future<Output = T>) -> Result<T, String> {
    timeout(CORE_PATIENCE, asked).await.map_err(|_| format!("a core has not answered in {CORE_PATIENCE:?}"))
}

/// A broker that is recovering its store, or waiting for a role, is alive.
pub(super) async fn live(monitor: &Monitor) -> Reply {
    reply(in_time(monitor.while_serving(async |broker, _| broker.ping().await)).await.map(drop))
}

pub(super) async fn ready(monitor: &Monitor) -> Reply {
    let replicas = monitor.while_serving(async |broker, _| {
        readings::replicas(
            &monitor.config.replication.mode,
            broker.is_follower(),
            &broker.replication().await,
        )
    });
    reply(in_time(replicas).await.and_then(|replicas| of_role(replicas.unwrap_or(Replicas::Waiting))))
}

/// A master with a full disk is ready, as its consumers must still come.
pub(super) fn of_role(replicas: Replicas) -> Health {
    match replicas {
        Replicas::Waiting => Err("it is opening its store, waiting for a role, or stopping".into()),
        Replicas::Follower { is_linked: false } => Err("it is a follower with no link to a master".into()),
        Replicas::Master { is_stalled: true, .. } => {
            Err("its disk or its followers are not taking writes".into())
        }
        _ => Ok(()),
    }
}

/// The brokers that it knew last stand while no name server answers, as they do for its clients.
pub async fn of_proxy(probe: &Probe) -> Health {
    let known = timeout(LOOKUP_PATIENCE, probe.brokers()).await;
    known.map_err(|_| "no name server has answered yet; check the proxy's namesrvAddr".to_owned())?.map(drop)
}
