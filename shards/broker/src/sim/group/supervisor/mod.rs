//! A node's process. It launches one life after another, by the rules of `src/node`.

mod agent;

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use rmq_engine::election::Assignment;
use rmq_engine::member::Progress;
use rmq_sim::Party;
use rmq_store::StoreError;

use super::life::Ending;
use super::node::{Node, Outage};
use super::{Group, Mode, draw_flush};
use crate::host::address_of;
use crate::sim::Bug;
use crate::{CommitRule, FollowerRole, MasterRole, Role, Settings, StartError};

const SLAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// What a life is for.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Duty {
    Wait,
    Follow { term: u64, master: SocketAddr },
    Lead(Assignment),
}

pub struct Supervisor {
    group: Rc<Group>,
    index: usize,
    pub party: Party,
    pub settings: Settings,
    run: Cell<u64>,
    progress: Cell<Option<Progress>>,
    /// It wants another member to lead.
    pub is_leaving: Cell<bool>,
    /// As the master, it has refused sends for too long.
    is_stuck: Cell<bool>,
    pub assignment: RefCell<Option<Assignment>>,
    /// When the controller was last heard.
    heard_at: Cell<Duration>,
    assigned: Event,
}

impl Supervisor {
    pub fn start(group: &Rc<Group>, index: usize, party: Party) -> Rc<Self> {
        let world = &group.world;
        let mut settings = group.run.draw_settings(group.tick);
        let is_slave = !group.is_elected() && !group.is_named_master(&group.nodes[index]);
        settings.flush = if is_slave { draw_flush(world) } else { group.shape.flush };
        settings.standby.is_elected = group.is_elected();
        settings.retention.period = Duration::from_millis(world.pick(&[200, 1000]));
        settings.store_host.set_ip(address_of(group.nodes[index].host).ip());
        let supervisor = Rc::new(Self {
            group: group.clone(),
            index,
            party,
            settings,
            run: world.number(..).into(),
            progress: Cell::default(),
            is_leaving: Cell::default(),
            is_stuck: Cell::default(),
            assignment: RefCell::default(),
            heard_at: Cell::default(),
            assigned: Event::new(),
        });
        if group.is_elected() {
            world.spawn_in(party, supervisor.clone().keep_reporting());
            world.spawn_in(party, supervisor.clone().take_part());
        } else {
            world.spawn_in(party, supervisor.clone().keep_role());
        }
        supervisor
    }

    pub fn node(&self) -> &Node {
        &self.group.nodes[self.index]
    }

    fn master(&self, term: u64, commit: CommitRule) -> Role {
        let (me, lag_max) = (self.node().member(), self.group.lag_max);
        Role::Master(MasterRole { term, me, commit, lag_max, slave_timeout: SLAVE_TIMEOUT })
    }

    fn follower(&self, term: u64, master: Option<SocketAddr>, may_repair: bool) -> Role {
        Role::Follower(FollowerRole { term, me: self.node().member(), master, may_repair, is_learner: false })
    }

    async fn end_life(&self) {
        self.group.end_life(self.node());
        self.group.pause(20).await;
    }

    fn exit(&self) {
        self.group.take_down(self.node(), Outage::Kill, Duration::from_millis(self.group.world.skewed(2000)));
    }

    async fn keep_role(self: Rc<Self>) {
        let (group, node) = (&self.group, self.node());
        node.raise_generation();
        loop {
            let role = match (group.is_named_master(node), group.shape.mode) {
                (true, Mode::Alone) => self.master(0, CommitRule::Alone),
                (true, _) => self.master(0, CommitRule::Fixed { copies: 2 }),
                (false, _) => self.follower(0, Some(address_of(group.named_master.get())), true),
            };
            let ending = group.live(node, &group.launch(&self, role)).await;
            match ending {
                Ending::Relaunch => group.world.count("relaunches"),
                Ending::Damaged(error) => panic!("refused to start: {error}"),
                Ending::Failed => return self.exit(),
            }
            self.end_life().await;
        }
    }

    async fn take_part(self: Rc<Self>) {
        let (group, node) = (&self.group, self.node());
        let (mut duty, mut may_repair) = (Duty::Wait, false);
        loop {
            // A member of the set was whole when it joined, so what is found from then on is new damage.
            may_repair &=
                !self.assignment.borrow().as_ref().is_some_and(|it| it.in_sync.contains(&node.member()));
            let (proposals, proposed) = async_channel::bounded(1);
            let role = match &duty {
                Duty::Wait => self.follower(0, None, may_repair),
                &Duty::Follow { term, master } => self.follower(term, Some(master), may_repair),
                Duty::Lead(Assignment { term, .. }) if Bug::CommitWithoutSet.is_planted() => {
                    self.master(*term, CommitRule::Elected { in_sync: Vec::new(), copies_min: 1, proposals })
                }
                &Duty::Lead(Assignment { term, ref in_sync, copies_min, .. }) => {
                    self.master(term, CommitRule::Elected { in_sync: in_sync.clone(), copies_min, proposals })
                }
            };
            if let Duty::Follow { term, .. } | Duty::Lead(Assignment { term, .. }) = duty {
                node.term.update(|kept| kept.max(term));
            }
            let life = group.launch(&self, role);
            let reassigned = async { Ok(self.next_duty(&duty).await) };
            let ended = async { Err(group.live(node, &life).await) };
            let resigned = async {
                self.watch_health(&life, &duty).await;
                group.world.count("resignations");
                self.run.set(group.world.number(..));
                Ok(Duty::Wait)
            };
            let turn = reassigned.or(ended).or(resigned).or(self.attend(&life, &duty, &proposed)).await;
            drop(life);
            self.progress.set(None);
            self.is_stuck.set(false);
            match turn {
                Ok(assigned) => duty = assigned,
                Err(Ending::Relaunch) => group.world.count("relaunches"),
                Err(Ending::Damaged(error)) => {
                    self.note_damage(&error);
                    (duty, may_repair) = (Duty::Wait, true);
                }
                Err(Ending::Failed) => return self.exit(),
            }
            self.end_life().await;
        }
    }

    fn note_damage(&self, error: &StartError) {
        let (group, node) = (&self.group, self.node());
        group.world.trace(format_args!("DAMAGE {error}"));
        let is_in_set = group.controller.in_sync().contains(&node.member());
        let is_provoked = match error {
            _ if node.is_wounded() => true,
            // A copy was cut short. A member of the set that can be elected must never be in that state.
            StartError::Store(StoreError::Incomplete { .. } | StoreError::Missing { .. }) => !is_in_set,
            _ => false,
        };
        assert!(is_provoked, "unprovoked: {error}");
        group.world.count(if node.is_wounded() {
            "starts that met damage"
        } else {
            "starts that met half a copy"
        });
        node.raise_generation();
        self.run.set(group.world.number(..));
    }

    async fn next_duty(&self, current: &Duty) -> Duty {
        loop {
            let assigned = self.assigned.listen();
            let duty = self.assignment.borrow().as_ref().map_or(Duty::Wait, |it| self.duty_for(it, current));
            if duty != *current {
                return duty;
            }
            assigned.await;
        }
    }

    fn duty_for(&self, assignment: &Assignment, current: &Duty) -> Duty {
        let me = self.node().member();
        match (&assignment.master, current) {
            (_, Duty::Lead(Assignment { term, .. }) | Duty::Follow { term, .. })
                if *term == assignment.term =>
            {
                current.clone()
            }
            (Some(seat), _) if seat.member == me && seat.run == self.run.get() => {
                Duty::Lead(assignment.clone())
            }
            (Some(seat), _) if seat.member.id != me.id => {
                Duty::Follow { term: assignment.term, master: seat.ha_address.parse().expect("an address") }
            }
            _ => Duty::Wait,
        }
    }
}
