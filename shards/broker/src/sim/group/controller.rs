//! One controller that never loses its state, in place of Raft. The rules are the product's own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use rmq_engine::election::{Command, Decision, Groups, Outcome, Reason, Report, Rules, Watch};
use rmq_engine::member::Member;
use rmq_sim::Host;

use super::Group;
use crate::Flush;

pub const CONTROLLER: Host = 0;
pub const GROUP_NAME: &str = "broker";
const LOOK_PERIOD: Duration = Duration::from_millis(200);

pub struct Controller {
    groups: RefCell<Groups>,
    watch: RefCell<Watch>,
    /// Each node's last, and when it was sent.
    reports: RefCell<BTreeMap<usize, (Duration, Report)>>,
    heard: Event,
}

impl Default for Controller {
    fn default() -> Self {
        let (groups, reports, heard) = Default::default();
        Self { groups, watch: Watch::new(Rules::default()).into(), reports, heard }
    }
}

impl Controller {
    pub fn in_sync(&self) -> Vec<Member> {
        self.groups.borrow().get(GROUP_NAME).map_or(Vec::new(), |group| group.in_sync.clone())
    }

    pub fn term(&self) -> u64 {
        self.groups.borrow().get(GROUP_NAME).map_or(0, |group| group.term)
    }

    pub fn describe(&self) -> String {
        format!("{:?}", self.groups.borrow().get(GROUP_NAME))
    }

    pub fn close(&self, run: u64) {
        self.watch.borrow_mut().close(GROUP_NAME, run);
        self.heard.notify(1);
    }

    /// As a Raft leader that has just started knows nobody.
    pub fn forget_voices(&self) {
        self.watch.replace(Watch::new(Rules::default()));
    }
}

impl Group {
    pub async fn control(self: Rc<Self>) {
        let controller = &self.controller;
        loop {
            let heard = controller.heard.listen();
            let commands =
                controller.watch.borrow_mut().commands(&controller.groups.borrow(), self.world.now());
            if commands.is_empty() {
                heard.or(self.world.sleep(LOOK_PERIOD)).await;
            }
            for command in commands {
                // Raft takes its time, and a proposal may come first.
                self.pause(20).await;
                self.apply(&command);
            }
        }
    }

    /// An operator asks for this master, or for any other.
    pub fn elect(self: &Rc<Self>, id: Option<u64>) {
        let Controller { groups, watch, .. } = &self.controller;
        let election = watch.borrow().elect(&groups.borrow(), GROUP_NAME, id, self.world.now());
        if let Ok(election) = election {
            self.apply(&Command::Elect(election));
        }
    }

    fn apply(self: &Rc<Self>, command: &Command) -> Outcome {
        let size = self.controller.in_sync().len();
        let outcome = self.controller.groups.borrow_mut().apply(command);
        self.world.trace(format_args!("CONTROL {command:?}: {outcome:?}"));
        match (command, &outcome) {
            (Command::Elect(election), Outcome::Done) => self.note_election(election.reason),
            (Command::Propose { .. }, _) if self.controller.in_sync().len() < size => {
                self.world.count("laggards removed")
            }
            _ => {}
        }
        (0..self.nodes.len()).for_each(|index| self.tell(index));
        outcome
    }

    fn note_election(&self, reason: Reason) {
        self.world.count(match reason {
            Reason::Failover => "failovers",
            Reason::Handover | Reason::Operator => "planned changes of master",
            Reason::Vacated => "terms without a master",
            Reason::BestSuspect => "elections among suspects",
            _ => "other elections",
        });
        if reason == Reason::BestSuspect && self.shape.flush != Flush::Sync {
            self.lose_unsynced();
        }
    }

    /// A node's reports never overtake each other, since they share a connection.
    pub fn report(self: &Rc<Self>, index: usize, report: Report) {
        let (group, sent_at) = (self.clone(), self.world.now());
        self.network.post(self.nodes[index].host, CONTROLLER, move || {
            let Controller { groups, watch, reports, heard } = &group.controller;
            if reports.borrow().get(&index).is_none_or(|(last, _)| *last < sent_at) {
                reports.borrow_mut().insert(index, (sent_at, report.clone()));
                let _ = watch.borrow_mut().hear(&groups.borrow(), &report, group.world.now());
                heard.notify(1);
                group.tell(index);
            }
        });
    }

    fn tell(self: &Rc<Self>, index: usize) {
        let Controller { groups, reports, .. } = &self.controller;
        let assignment =
            reports.borrow().get(&index).and_then(|(_, report)| groups.borrow().assignment(report));
        let (Some(assignment), group) = (assignment, self.clone()) else { return };
        // A late copy may reach the node's next process, as a deposed controller's word can.
        self.network.post(CONTROLLER, self.nodes[index].host, move || {
            group.nodes[index].supervisor().inspect(|supervisor| supervisor.assign(&assignment));
        });
    }

    pub fn propose(
        self: &Rc<Self>,
        from: Host,
        command: Command,
        answer: async_channel::Sender<(Decision, u64)>,
    ) {
        let group = self.clone();
        self.network.post(from, CONTROLLER, move || {
            let Outcome::Decided { decision, version } = group.apply(&command) else {
                unreachable!("a proposal")
            };
            let answer = answer.clone();
            group.network.post(CONTROLLER, from, move || _ = answer.try_send((decision, version)));
        });
    }
}
