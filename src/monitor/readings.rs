//! The broker's own state, as the alerts want it.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use rmq_broker::{Broker, ReplicationStatus};
use rmq_gateway::meters::Probe;
use rmq_guard::alert::{Certificate, Readings, Replicas};
use rmq_guard::audit::Trail;
use rmq_guard::tls::{Expiry, Tls};

use super::Monitor;
use crate::config::{Config, Mode};

pub(super) fn without_a_life(config: &Config) -> Readings {
    let replicas =
        if config.replication.mode == Mode::AsyncMaster { Replicas::Alone } else { Replicas::Waiting };
    Readings { replicas, ..Readings::default() }
}

/// Forgets a life when it ends.
struct Attendance<'a>(&'a Monitor);

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        self.0.broker.replace(Weak::new());
        self.0.life_ended.notify_waiters();
        self.0.readings.replace(without_a_life(&self.0.config));
        self.0.watch.iter().for_each(|watch| watch.borrow_mut().change_role());
    }
}

impl Monitor {
    /// For as long as one life serves.
    pub async fn attend(&self, broker: &Arc<Broker>, probe: Probe) -> Infallible {
        let _attendance = Attendance(self);
        self.broker.replace(Arc::downgrade(broker));
        self.probe.replace(Some(probe));
        let Some(limits) = self.config.monitoring.alerts else { return std::future::pending().await };
        let lag_min = Some(limits.lag_messages).filter(|&limit| limit > 0 && !broker.is_follower());
        loop {
            // Also at first, so that a start has the cores to itself.
            tokio::time::sleep(self.reading_period()).await;
            let replicas =
                replicas(&self.config.replication.mode, broker.is_follower(), &broker.replication().await);
            let (disks, lags) = (broker.run_on(0, async move |core| {
                let lags = match lag_min {
                    Some(limit) => core.lags(limit).await,
                    None => Vec::new(),
                };
                (core.disk_readings().await, lags)
            }))
            .await;
            self.readings.replace(Readings { lags, disks, replicas, ..Readings::default() });
        }
    }

    /// `None` if no life serves, or if it ends first: a change of role waits for no reader.
    pub async fn while_serving<T>(&self, read: impl AsyncFnOnce(&Broker, &Probe) -> T) -> Option<T> {
        let (broker, probe) = self.broker.borrow().upgrade().zip(self.probe.borrow().clone())?;
        tokio::select! {
            biased;
            () = self.life_ended.notified() => None,
            read = read(&broker, &probe) => Some(read),
        }
    }

    pub(super) fn read(&self) -> Readings {
        let ports =
            || [&self.config.perimeter.tls].into_iter().chain(self.config.grpc.iter().map(|grpc| &grpc.tls));
        Readings {
            certificates: certificates(ports()),
            reload_fault: ports().find_map(Tls::fault).map(|fault| fault.to_string()),
            trail: self.trail().map(Trail::figures).unwrap_or_default(),
            ..self.readings.borrow().clone()
        }
    }
}

pub fn certificates<'a>(ports: impl IntoIterator<Item = &'a Tls>) -> Vec<Certificate> {
    let mut certificates = Vec::from_iter(ports.into_iter().flat_map(Tls::expiries).map(certificate));
    certificates.sort_by(|one, other| one.name.cmp(&other.name));
    certificates.dedup_by(|one, other| one.name == other.name);
    certificates
}

fn certificate(Expiry { path, at }: Expiry) -> Certificate {
    let seconds = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO).as_secs() as i64
    };
    Certificate { name: path.display().to_string(), seconds_left: seconds(at) - seconds(SystemTime::now()) }
}

pub(super) fn replicas(mode: &Mode, is_follower: bool, status: &ReplicationStatus) -> Replicas {
    let wanted = match mode {
        _ if is_follower => return Replicas::Follower { is_linked: status.is_linked },
        Mode::Elected(election) => election.replicas.saturating_sub(1),
        Mode::SyncMaster { copies } => (copies - 1).max(1),
        Mode::AsyncMaster | Mode::Slave { .. } => 0,
    };
    // An ASYNC_MASTER has no set, and a slave that is linked is all that it can ask for.
    let in_sync = status.followers.iter().filter(|it| it.is_in_sync || *mode == Mode::AsyncMaster).count();
    Replicas::Master { in_sync, wanted, is_stalled: status.is_stalled }
}
