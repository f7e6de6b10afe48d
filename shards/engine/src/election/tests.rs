use std::time::Duration;

use super::*;

const BEAT: Duration = Duration::from_millis(200);
pub(super) const GROUP: &str = "broker-a";

pub(super) fn report(id: u64, replicas: usize) -> Report {
    Report {
        broker_name: GROUP.into(),
        id: Some(id),
        copy: CopyId { disk: id, generation: 0 },
        run: id,
        address: format!("host-{id}:10911"),
        progress: Some(Progress::default()),
        replicas,
        ..Report::default()
    }
}

/// A leader whose commands commit at once, and the brokers that it hears.
struct Scene {
    groups: Groups,
    watch: Watch,
    now: Duration,
    brokers: Vec<Report>,
}

impl Scene {
    fn new(brokers: Vec<Report>) -> Self {
        Self { groups: Groups::default(), watch: Watch::new(Rules::default()), now: BEAT, brokers }
    }

    /// Broker 1 is the master, and all are in the set.
    fn in_sync(replicas: u64) -> Self {
        let mut scene = Self::new((1..=replicas).map(|id| report(id, replicas as usize)).collect());
        scene.pass(0.2);
        assert_eq!(scene.propose(&Vec::from_iter(1..=replicas)), Decision::Accepted);
        scene
    }

    fn pass(&mut self, seconds: f64) {
        for _ in 0..(seconds / BEAT.as_secs_f64()).round() as u32 {
            self.now += BEAT;
            for report in &self.brokers {
                let _ = self.watch.hear(&self.groups, report, self.now);
            }
            self.act();
        }
    }

    fn act(&mut self) {
        while let Some(command) = self.watch.commands(&self.groups, self.now).pop() {
            assert_eq!(self.groups.apply(&command), Outcome::Done);
        }
    }

    fn group(&self) -> &Group {
        self.groups.get(GROUP).unwrap()
    }

    fn state(&self) -> (Option<u64>, Vec<u64>) {
        let group = self.group();
        (group.master.as_ref().map(|seat| seat.member.id), group.in_sync.iter().map(|it| it.id).collect())
    }

    fn proposal(&self, ids: &[u64]) -> Command {
        let group = self.group();
        let in_sync = ids.iter().map(|&id| Member { id, copy: group.members[&id].copy }).collect();
        Command::Propose { group: GROUP.into(), term: group.term, version: group.version, in_sync }
    }

    fn decide(&mut self, proposal: &Command) -> Decision {
        let Outcome::Decided { decision, .. } = self.groups.apply(proposal) else { panic!("no decision") };
        decision
    }

    fn propose(&mut self, ids: &[u64]) -> Decision {
        self.decide(&self.proposal(ids))
    }

    fn freeze(&mut self, id: u64) -> Report {
        self.brokers.remove(self.brokers.iter().position(|report| report.id == Some(id)).unwrap())
    }

    fn kill(&mut self, id: u64) -> Report {
        let report = self.freeze(id);
        self.watch.close(GROUP, report.run);
        report
    }

    fn start(&mut self, report: Report, copy: CopyId, bytes: u64) {
        let progress = Some(Progress { epoch: u32::from(bytes > 0), bytes });
        self.brokers.push(Report { run: report.run + 100, copy, progress, ..report });
    }
}

fn suspect(id: u64) -> CopyId {
    CopyId { disk: id, generation: 1 }
}

fn wiped(id: u64) -> CopyId {
    CopyId { disk: id + 50, generation: 0 }
}

#[test]
fn the_floor_is_a_majority_from_three_replicas_on() {
    assert_eq!([1, 2, 3, 4, 5].map(|replicas| copies_min(replicas, 1)), [1, 1, 2, 3, 3]);
    assert_eq!(copies_min(2, 2), 2);
}

#[test]
fn a_closed_connection_fails_over_at_once_and_the_dead_stay_to_keep_the_floor() {
    let mut scene = Scene::in_sync(3);
    scene.kill(1);
    scene.act();
    assert_eq!(scene.state(), (Some(2), vec![2, 3]));
    scene.kill(2);
    scene.act();
    assert_eq!(scene.state(), (Some(3), vec![2, 3]));
}

#[test]
fn a_silent_master_is_replaced_after_its_limit_by_priority() {
    let mut scene = Scene::in_sync(3);
    scene.brokers[2].priority = 1;
    scene.freeze(1);
    scene.pass(1.8);
    assert_eq!(scene.state().0, Some(1));
    scene.pass(0.2);
    assert_eq!(scene.state(), (Some(3), vec![2, 3]));
}

#[test]
fn a_paused_controller_blames_nobody() {
    for pause_ms in (0..6000).step_by(100) {
        let mut scene = Scene::in_sync(3);
        scene.now += Duration::from_millis(pause_ms);
        scene.act();
        let master = scene.freeze(1);
        scene.pass(0.6);
        scene.brokers.push(master);
        scene.pass(5.0);
        assert_eq!(scene.group().term, 1, "after {pause_ms} ms");
    }
}

#[test]
fn a_new_run_takes_a_new_term_and_its_past_is_ignored() {
    let mut scene = Scene::in_sync(3);
    let (old, proposal) = (scene.brokers[0].clone(), scene.proposal(&[1, 2]));
    scene.brokers[0].run = 77;
    scene.pass(0.2);
    scene.brokers.push(old);
    scene.pass(1.0);
    assert_eq!((scene.group().term, scene.group().master.as_ref().unwrap().run), (2, 77));
    assert_eq!(scene.decide(&proposal), Decision::Superseded);
}

#[test]
fn a_retry_learns_the_outcome_and_a_late_copy_changes_nothing() {
    let mut scene = Scene::in_sync(3);
    let shrink = scene.proposal(&[1, 2]);
    assert_eq!([scene.decide(&shrink), scene.decide(&shrink)], [Decision::Accepted; 2]);
    let below = scene.proposal(&[1]);
    assert_eq!([scene.decide(&below), scene.decide(&below)], [Decision::Refused; 2]);
    assert_eq!(scene.propose(&[2, 3]), Decision::Refused);
    assert_eq!(scene.propose(&[1, 2, 3]), Decision::Accepted);
    scene.decide(&shrink);
    assert_eq!(scene.state().1, [1, 2, 3]);
}

#[test]
fn suspects_wait_for_the_whole_set_and_the_fullest_wins_alone() {
    let mut scene = Scene::in_sync(3);
    let [one, two, three] = [1, 2, 3].map(|id| scene.kill(id));
    scene.start(one, wiped(1), 0);
    scene.start(two, suspect(2), 500);
    scene.pass(10.0);
    assert_eq!(scene.state(), (None, vec![1, 2, 3]));
    scene.start(three, suspect(3), 900);
    scene.pass(0.2);
    assert_eq!(scene.state(), (Some(3), vec![3]));
}

#[test]
fn a_member_outside_the_set_needs_unclean_election() {
    let mut scene = Scene::in_sync(2);
    scene.propose(&[1]);
    scene.brokers[1].progress = Some(Progress { epoch: 1, bytes: 10 });
    let one = scene.kill(1);
    scene.start(one, wiped(1), 0);
    scene.pass(10.0);
    assert_eq!(scene.state().0, None);
    assert_eq!(
        scene.watch.elect(&scene.groups, GROUP, Some(2), scene.now),
        Err(ElectError::NotInSync { id: 2 })
    );
    scene.watch.rules.unclean_election = true;
    scene.pass(0.2);
    assert_eq!(scene.state(), (Some(2), vec![2]));
}

#[test]
fn a_founder_is_waited_for_only_if_it_brought_data() {
    for (bytes, master) in [(0, Some(2)), (900, None)] {
        let mut scene = Scene::new(vec![report(2, 3), report(3, 3)]);
        scene.start(Report { priority: 0, ..report(1, 3) }, report(1, 3).copy, bytes);
        scene.pass(0.2);
        scene.brokers[0].progress = Some(Progress { epoch: 1, bytes: 10 });
        scene.kill(1);
        scene.pass(10.0);
        assert_eq!(scene.state().0, master);
    }
}

#[test]
fn a_new_group_waits_a_moment_for_the_member_with_data() {
    let mut scene = Scene::new(vec![report(1, 3), report(2, 3)]);
    scene.pass(1.0);
    assert_eq!(scene.state().0, None);
    scene.start(report(3, 3), report(3, 3).copy, 900);
    scene.pass(0.2);
    assert_eq!(scene.state(), (Some(3), vec![3]));

    let mut scene = Scene::new(vec![report(1, 3), report(2, 3)]);
    scene.pass(2.4);
    assert_eq!(scene.state().0, Some(1));
}

#[test]
fn the_preferred_member_takes_over_after_a_while_in_the_set() {
    let mut scene = Scene::in_sync(3);
    scene.propose(&[1, 2]);
    scene.brokers[2].is_preferred = true;
    scene.pass(10.0);
    scene.propose(&[1, 2, 3]);
    scene.pass(2.0);
    assert_eq!(scene.state().0, Some(1));
    scene.pass(2.0);
    assert_eq!(scene.state(), (Some(3), vec![1, 2, 3]));
}

#[test]
fn a_stopping_master_hands_over_if_it_can() {
    let mut scene = Scene::in_sync(2);
    scene.brokers[0].may_lead = false;
    scene.pass(0.2);
    assert_eq!(scene.state(), (Some(2), vec![2]));
    scene.brokers[1].may_lead = false;
    scene.pass(5.0);
    assert_eq!(scene.state().0, Some(2));
}

#[test]
fn ids_are_issued_from_one_and_a_new_disk_inherits_that_of_its_address() {
    let unnamed = |id| Report { id: None, ..report(id, 1) };
    let mut scene = Scene::new(vec![unnamed(7), unnamed(9)]);
    scene.pass(0.2);
    scene.brokers.push(Report { copy: wiped(9), run: 5, ..unnamed(9) });
    scene.pass(1.0);
    let refusal = scene.watch.hear(&scene.groups, &scene.brokers[2], scene.now);
    assert!(matches!(refusal, Err(Refusal::IdInUse { .. })));
    scene.brokers.remove(1);
    scene.pass(1.2);
    let ids: Vec<_> = scene.brokers.iter().map(|it| scene.groups.assignment(it).unwrap().id).collect();
    assert_eq!(ids, [1, 2]);
}

#[test]
fn the_floor_follows_the_members_in_a_new_term() {
    let mut scene = Scene::in_sync(2);
    scene.propose(&[1]);
    scene.brokers.push(report(3, 2));
    scene.pass(1.0);
    assert_eq!((scene.group().term, scene.group().copies_min), (1, 1));
    scene.propose(&[1, 3]);
    scene.pass(0.2);
    assert_eq!((scene.group().term, scene.group().copies_min), (2, 2));
    scene.kill(2);
    scene.groups.apply(&Command::Clean { group: GROUP.into(), ids: vec![2] });
    scene.pass(0.2);
    assert_eq!((scene.group().term, scene.group().copies_min, scene.state().0), (3, 1, Some(1)));
}

#[test]
fn controllers_that_lost_their_state_go_on_above_the_brokers_term() {
    let mut scene =
        Scene::new((1..=3).map(|id| Report { term_seen: 8, progress: None, ..report(id, 3) }).collect());
    scene.pass(5.0);
    assert_eq!((scene.group().term, scene.state().0), (9, None));
    for (broker, bytes) in scene.brokers.iter_mut().zip([5, 9, 7]) {
        broker.progress = Some(Progress { epoch: 4, bytes });
    }
    scene.pass(0.2);
    assert_eq!((scene.group().term, scene.state().0), (10, Some(2)));
}

#[test]
fn reports_past_a_limit_are_refused() {
    let mut scene = Scene::new((1..=MEMBERS_MAX as u64).map(|id| report(id, 1)).collect());
    scene.pass(0.2);
    let mut hear = |report| scene.watch.hear(&scene.groups, &report, scene.now).unwrap_err();
    assert_eq!(hear(report(99, 1)), Refusal::TooManyMembers);
    assert_eq!(hear(Report { address: "a\nb".into(), ..report(1, 1) }), Refusal::BadText);
    assert_eq!(hear(Report { term_seen: u64::MAX, ..report(1, 1) }), Refusal::BadNumber);
    assert!(matches!(hear(Report { cluster: "other".into(), ..report(1, 1) }), Refusal::OtherCluster { .. }));
}

#[test]
fn a_copy_that_cannot_be_read_does_not_pass_for_an_empty_one() {
    // Beside it: empty disks, and then a copy from an old backup.
    for bytes in [0, 10] {
        let mut scene = Scene::in_sync(3);
        let [one, two, three] = [1, 2, 3].map(|id| scene.kill(id));
        scene.start(Report { has_damage: true, ..one }, suspect(1), 0);
        scene.start(two, suspect(2), bytes);
        scene.start(three, wiped(3), 0);
        scene.pass(10.0);
        assert_eq!(scene.state().0, None);
        scene.watch.rules.unclean_election = true;
        scene.pass(0.2);
        assert_eq!(scene.state().0, Some(2));
    }
    let mut scene = Scene::new(vec![Report { has_damage: true, ..report(1, 3) }, report(2, 3), report(3, 3)]);
    scene.pass(10.0);
    assert_eq!(scene.state().0, None);
}

#[test]
fn a_master_with_damage_steps_back_for_a_sound_member_only() {
    let mut scene = Scene::in_sync(3);
    scene.brokers[0].is_preferred = true;
    scene.brokers.iter_mut().for_each(|report| report.has_damage = true);
    scene.pass(5.0);
    assert_eq!(scene.group().term, 1);
    scene.brokers[2].has_damage = false;
    scene.pass(10.0);
    assert_eq!((scene.group().term, scene.state()), (2, (Some(3), vec![1, 2, 3])));
    scene.brokers[0].has_damage = false;
    scene.pass(0.2);
    assert_eq!(scene.state().0, Some(1));
}

#[test]
fn a_member_that_has_stalled_comes_last_however_preferred() {
    let mut scene = Scene::in_sync(3);
    (scene.brokers[1].is_preferred, scene.brokers[1].has_stalled) = (true, true);
    scene.pass(10.0);
    assert_eq!(scene.state().0, Some(1));
    scene.kill(1);
    scene.act();
    assert_eq!(scene.state().0, Some(3));
}

#[test]
fn neither_a_learner_nor_a_failover_raises_the_floor_out_of_reach() {
    let mut scene = Scene::in_sync(2);
    scene.brokers.push(Report { is_learner: true, may_lead: false, ..report(3, 2) });
    scene.pass(1.0);
    assert_eq!((scene.group().term, scene.group().copies_min), (1, 1));

    scene.propose(&[1]);
    scene.brokers[2].is_learner = false;
    scene.brokers[0].run = 77;
    scene.pass(1.0);
    assert_eq!((scene.group().term, scene.group().copies_min), (2, 1));
    scene.propose(&[1, 2]);
    scene.pass(0.2);
    assert_eq!(scene.group().copies_min, 2);
}
