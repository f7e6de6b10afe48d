//! Random faults against a model of the data path, in which a log is a list of unique numbers.

use std::time::Duration;

use fastrand::Rng;

use super::tests::{GROUP, report};
use super::*;

struct Node {
    report: Report,
    is_up: bool,
    /// Cut off from the controller, but not from the other nodes.
    is_unheard: bool,
    assignment: Option<Assignment>,
    /// As the master: its proposal, until it learns the decision.
    proposal: Option<Command>,
    log: Vec<u64>,
}

impl Node {
    fn member(&self) -> Member {
        Member { id: self.report.id.unwrap(), copy: self.report.copy }
    }

    fn term(&self) -> Option<u64> {
        Some(self.assignment.as_ref()?.term)
    }

    fn seat(&self) -> Option<&Seat> {
        self.assignment.as_ref()?.master.as_ref()
    }

    fn is_master(&self) -> bool {
        self.seat().is_some_and(|seat| seat.member == self.member() && seat.run == self.report.run)
    }
}

struct World {
    rng: Rng,
    groups: Groups,
    watch: Watch,
    now: Duration,
    nodes: Vec<Node>,
    /// Every command ever made. Any of them may be applied late, or again.
    commands: Vec<Command>,
    committed: Vec<u64>,
}

impl World {
    fn new(seed: u64) -> Self {
        let replicas = [2, 3, 3, 5][seed as usize % 4];
        let node = |id| Node {
            report: Report { is_preferred: id == 2 && seed.is_multiple_of(3), ..report(id, replicas) },
            is_up: true,
            is_unheard: false,
            assignment: None,
            proposal: None,
            log: Vec::new(),
        };
        Self {
            rng: Rng::with_seed(seed),
            groups: Groups::default(),
            watch: Watch::new(Rules::default()),
            now: Duration::ZERO,
            nodes: (1..=replicas as u64).map(node).collect(),
            commands: Vec::new(),
            committed: Vec::new(),
        }
    }

    fn disturb(&mut self) {
        let at = self.rng.usize(..self.nodes.len());
        // Disks are harmed only while the controller's set has another copy that is whole.
        let is_in_set =
            |node: &Node| self.groups.get(GROUP).is_some_and(|it| it.in_sync.contains(&node.member()));
        let is_whole = |node: &Node| is_in_set(node) && node.report.copy == CopyId { disk: 1, generation: 0 };
        let may_harm = at != 0 && self.nodes.iter().any(is_whole) && self.nodes.len() > 2;
        let node = &mut self.nodes[at];
        match self.rng.u8(..40) {
            0 if node.is_up => {
                (node.is_up, node.assignment, node.proposal) = (false, None, None);
                if self.rng.bool() {
                    self.watch.close(GROUP, node.report.run);
                }
            }
            1..=5 if !node.is_up => {
                (node.is_up, node.report.run) = (true, self.rng.u64(..));
                match self.rng.u8(..4) {
                    0 if may_harm => (node.report.copy.disk, node.log) = (self.rng.u64(..), Vec::new()),
                    1 if may_harm => {
                        node.report.copy.generation += 1;
                        node.log.truncate(node.log.len() / 2);
                    }
                    _ => {}
                }
            }
            6 => node.is_unheard = true,
            7..=9 => node.is_unheard = false,
            10 => self.watch = Watch::new(Rules::default()),
            11..=16 if !self.commands.is_empty() => {
                self.groups.apply(&self.commands[self.rng.usize(..self.commands.len())]);
            }
            _ => {}
        }
    }

    fn step(&mut self) {
        self.now += Duration::from_millis(200);
        for node in self.nodes.iter_mut().filter(|node| node.is_up && !node.is_unheard) {
            let progress = Progress { epoch: u32::from(!node.log.is_empty()), bytes: node.log.len() as u64 };
            node.report.progress = node.seat().is_none().then_some(progress);
            let _ = self.watch.hear(&self.groups, &node.report, self.now);
            let assignment = self.groups.assignment(&node.report);
            if assignment.as_ref().map(|it| it.term) > node.term() && self.rng.bool() {
                (node.assignment, node.proposal) = (assignment, None);
            }
        }
        for command in self.watch.commands(&self.groups, self.now) {
            if self.rng.u8(..4) > 0 {
                self.groups.apply(&command);
            }
            self.commands.push(command);
        }
        for at in 0..self.nodes.len() {
            if self.nodes[at].is_master() {
                self.lead(at);
            }
        }
    }

    fn lead(&mut self, at: usize) {
        let record = self.rng.u64(..);
        self.nodes[at].log.push(record);
        let (log, term) = (self.nodes[at].log.clone(), self.nodes[at].term());
        let mut holders = Vec::new();
        for node in self.nodes.iter_mut().filter(|node| node.term() == term) {
            node.log.clone_from(&log);
            holders.push(node.member());
        }
        let master = &mut self.nodes[at];
        let view = master.assignment.as_mut().unwrap();
        let proposed = match &master.proposal {
            Some(Command::Propose { in_sync, .. }) => in_sync.clone(),
            _ => Vec::new(),
        };
        let is_held = view.in_sync.iter().chain(&proposed).all(|member| holders.contains(member));
        if is_held && view.in_sync.len() >= view.copies_min {
            assert!(log.starts_with(&self.committed), "a committed record was lost");
            self.committed = log;
        }
        if let Some(proposal) = master.proposal.as_ref().filter(|_| !master.is_unheard) {
            let outcome = self.groups.apply(proposal);
            // The answer may be lost.
            if let (Outcome::Decided { decision, version }, true) = (outcome, self.rng.bool())
                && decision != Decision::Superseded
            {
                (master.proposal, view.version) = (None, version);
                if decision == Decision::Accepted {
                    view.in_sync = proposed;
                }
                assert_eq!(view.in_sync, self.groups.get(GROUP).unwrap().in_sync);
            }
        } else if master.proposal.is_none() && holders != view.in_sync {
            let (term, version) = (view.term, view.version);
            master.proposal = Some(Command::Propose { group: GROUP.into(), term, version, in_sync: holders });
            self.commands.extend(master.proposal.clone());
        }
    }

    fn has_a_whole_copy_in_the_set(&self) -> bool {
        let group = self.groups.get(GROUP);
        group.is_none_or(|it| {
            it.in_sync.is_empty() || self.nodes.iter().any(|node| it.in_sync.contains(&node.member()))
        })
    }
}

#[test]
fn no_committed_record_is_lost_and_a_healed_group_commits_again() {
    let mut terms = 0;
    'seeds: for seed in 0..120 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..400 {
            world.disturb();
            world.step();
            if !world.has_a_whole_copy_in_the_set() {
                // Every copy that the set names was harmed: more faults than the group can bear.
                continue 'seeds;
            }
        }
        for node in &mut world.nodes {
            node.report.run += u64::from(!node.is_up);
            (node.is_up, node.is_unheard) = (true, false);
        }
        (0..100).for_each(|_| world.step());
        let before = world.committed.len();
        (0..20).for_each(|_| world.step());
        assert!(world.committed.len() > before, "the healed group is stuck: {:?}", world.groups);
        terms += world.groups.get(GROUP).unwrap().term;
    }
    assert!(terms > 500, "only {terms} elections were tried");
}
