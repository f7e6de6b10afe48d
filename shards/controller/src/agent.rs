//! A broker's side. It reports to every controller, so that whichever leads next already knows who is alive.

use std::sync::Arc;
use std::time::Duration;

use rmq_engine::election::{Assignment, Decision, Report};
use rmq_engine::member::Member;
use rmq_guard::Perimeter;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::caller::Caller;
use crate::printable;
use crate::protocol::{Reply, Request, Status};

const REPORT_PATIENCE: Duration = Duration::from_secs(2);
const PROPOSAL_PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(100);
/// Longer than an election takes.
const VACANCY_MAX: Duration = Duration::from_secs(5);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

/// Dropping it closes its connections, which the controllers take for the broker's death.
pub struct Agent {
    shared: Arc<Shared>,
    proposer: Mutex<Proposer>,
    _reporters: JoinSet<()>,
}

struct Shared {
    reports: watch::Receiver<Report>,
    amendments: watch::Sender<Amendments>,
    assignments: watch::Sender<Option<Assignment>>,
    active: watch::Sender<Option<Active>>,
}

/// What the agent adds to the broker's report.
#[derive(Clone, Copy, Default, PartialEq)]
struct Amendments {
    is_leaving: bool,
    term_seen: u64,
}

/// The controller that last said it was the active one.
#[derive(Clone, Copy, PartialEq)]
struct Active {
    index: usize,
    has_successor: bool,
}

struct Proposer {
    callers: Vec<Caller>,
    /// The term and version after the last decision, which the assignment may not show yet.
    decided: (u64, u64),
}

impl Agent {
    /// `addresses` are the `host:port` of all controllers.
    pub fn start(addresses: Vec<String>, perimeter: &Perimeter, reports: watch::Receiver<Report>) -> Self {
        let shared = Arc::new(Shared {
            reports,
            amendments: watch::Sender::default(),
            assignments: watch::Sender::default(),
            active: watch::Sender::default(),
        });
        let mut reporters = JoinSet::new();
        for (index, address) in addresses.iter().enumerate() {
            reporters.spawn(report_to(
                shared.clone(),
                index,
                Caller::new(address.clone(), None, perimeter.clone(), REPORT_PATIENCE),
            ));
        }
        reporters.spawn(warn_of_vacancies(shared.active.subscribe(), addresses.join(", ")));
        let callers = addresses
            .into_iter()
            .map(|address| Caller::new(address, None, perimeter.clone(), PROPOSAL_PATIENCE))
            .collect();
        Self { shared, proposer: Mutex::new(Proposer { callers, decided: (0, 0) }), _reporters: reporters }
    }

    /// Terms never go back. Within a term only the set changes. With no controller, the last one stands.
    pub fn assignments(&self) -> watch::Receiver<Option<Assignment>> {
        self.shared.assignments.subscribe()
    }

    /// Whether the active controller answers.
    pub fn has_controller(&self) -> bool {
        self.shared.active.borrow().is_some()
    }

    /// Asks, as the master of `term`, for a new in-sync set. It tries until it knows the outcome.
    pub async fn propose(&self, term: u64, in_sync: Vec<Member>) -> Decision {
        let mut proposer = self.proposer.lock().await;
        let mut assignments = self.assignments();
        let assigned = assignments.borrow().as_ref().map(|it| (it.term, it.version));
        let Some((_, version)) = assigned.max(Some(proposer.decided)).filter(|known| known.0 == term) else {
            return Decision::Superseded;
        };
        let group = self.shared.reports.borrow().broker_name.clone();
        let request = Request::Propose { group, term, version, in_sync };
        tokio::select! {
            (decision, version) = proposer.insist(&request, self.shared.active.subscribe()) => {
                if decision != Decision::Superseded {
                    proposer.decided = (term, version);
                }
                decision
            }
            () = term_ends(&mut assignments, term) => Decision::Superseded,
        }
    }

    /// Withdraws the broker from elections for good. If it is the master, and another member of the set can take
    /// over, this waits a few seconds at most for that to happen.
    pub async fn leave(&self) {
        self.shared.amendments.send_modify(|amendments| amendments.is_leaving = true);
        let (mut assignments, mut active) = (self.assignments(), self.shared.active.subscribe());
        let run = self.shared.reports.borrow().run;
        let is_master =
            |assignment: &Assignment| assignment.master.as_ref().is_some_and(|seat| seat.run == run);
        let handover = async {
            tokio::select! {
                _ = assignments.wait_for(|assignment| !assignment.as_ref().is_some_and(is_master)) => {}
                _ = active.wait_for(|active| !active.is_some_and(|active| active.has_successor)) => {}
            }
        };
        if timeout(HANDOVER_TIMEOUT, handover).await.is_err() {
            tracing::warn!(
                "no other member took over in time; the controller will elect one when this one stops"
            );
        }
    }
}

async fn term_ends(assignments: &mut watch::Receiver<Option<Assignment>>, term: u64) {
    let _ = assignments.wait_for(|assignment| assignment.as_ref().is_some_and(|it| it.term > term)).await;
}

/// A standby answers without an error, so nothing else would say why the broker waits.
async fn warn_of_vacancies(mut active: watch::Receiver<Option<Active>>, addresses: String) {
    while active.wait_for(Option::is_none).await.is_ok() {
        if timeout(VACANCY_MAX, active.wait_for(Option::is_some)).await.is_err() {
            tracing::warn!(
                "none of the controllers at {addresses} is the active one; list them all, and check that a majority is up"
            );
            let _ = active.wait_for(Option::is_some).await;
        }
    }
}

impl Proposer {
    async fn insist(
        &mut self,
        request: &Request,
        mut active: watch::Receiver<Option<Active>>,
    ) -> (Decision, u64) {
        loop {
            let asked = active.borrow().map(|active| active.index);
            let attempt = async {
                let Some(index) = asked else { return std::future::pending().await };
                loop {
                    if let Ok(Reply::Decided { decision, version }) = self.callers[index].call(request).await
                    {
                        return (decision, version);
                    }
                    sleep(RETRY).await;
                }
            };
            let another_leads = async {
                let _ =
                    active.wait_for(|active| active.is_some_and(|active| Some(active.index) != asked)).await;
            };
            tokio::select! {
                outcome = attempt => return outcome,
                () = another_leads => {}
            }
        }
    }
}

async fn report_to(shared: Arc<Shared>, index: usize, mut caller: Caller) {
    let (mut reports, mut amendments) = (shared.reports.clone(), shared.amendments.subscribe());
    let mut refusal = None;
    loop {
        let Amendments { is_leaving, term_seen } = *amendments.borrow_and_update();
        let mut report = reports.borrow_and_update().clone();
        report.may_lead &= !is_leaving;
        report.term_seen = report.term_seen.max(term_seen);
        let request = Request::Report(report);
        let reply = tokio::select! {
            biased;
            reply = caller.call(&request) => reply,
            Ok(()) = reports.changed() => continue,
            Ok(()) = amendments.changed() => continue,
        };
        let Ok(Reply::Status(status)) = reply else {
            shared.take(index, Status::default());
            sleep(RETRY).await;
            continue;
        };
        if let Some(new) = status.refusal.as_ref().filter(|new| refusal.as_ref() != Some(*new)) {
            tracing::error!("the controller refuses this broker: {}", printable(&new.to_string()));
        }
        refusal.clone_from(&status.refusal);
        shared.take(index, status);
    }
}

impl Shared {
    fn take(&self, index: usize, status: Status) {
        if let Some(assignment) = status.assignment {
            self.adopt(assignment);
        }
        self.active.send_if_modified(|active| {
            let before = *active;
            let claim = status.is_active.then_some(Active { index, has_successor: status.has_successor });
            *active = claim.or(before.filter(|active| active.index != index));
            *active != before
        });
    }

    fn adopt(&self, new: Assignment) {
        // A controller that has been deposed may not know it yet, and the broker may have restarted since.
        if new.term < self.reports.borrow().term_seen {
            return;
        }
        let mut term_seen = new.term;
        self.assignments.send_if_modified(|held| {
            // Only controllers that lost their state give one term to two masters. This makes them move on.
            if held.as_ref().is_some_and(|held| held.term == new.term && held.master != new.master) {
                term_seen = term_seen.saturating_add(1);
                return false;
            }
            let is_news =
                |held: &Assignment| (new.term, new.version) >= (held.term, held.version) && new != *held;
            held.as_ref().is_none_or(is_news) && {
                *held = Some(new);
                true
            }
        });
        self.amendments.send_if_modified(|amendments| {
            let is_higher = term_seen > amendments.term_seen;
            amendments.term_seen = amendments.term_seen.max(term_seen);
            is_higher
        });
    }
}
